/* The members' side of tutti_grow.
 *
 * Once they know of newcomers, each machine's first rank claims its own, and rank 0 makes an id.
 * All then bootstrap as a first communicator does. If that fails anywhere, the members go on as
 * they were; if not, they commit to it through the agreement of a shrink (shrink.c). */
#include "base/log.h"
#include "bootstrap/launch/launch.h"
#include "bootstrap/root/root.h"
#include "comm/worker.h"

/* One member's part of the all-gather. */
typedef struct {
    tt_claims claims;
    int32_t max_size;
} member_info;

/* In place, on `bytes` for each rank. An all-reduce takes the greatest. */
static tutti_status exchange(tutti_comm *comm, tt_kind kind, void *data, size_t bytes)
{
    tt_call call = {.signature = {.count = bytes,
                                  .detail = TT_DETAIL_GROW,
                                  .kind = (uint8_t)kind,
                                  .type = TUTTI_U8,
                                  .op = kind == TT_ALLREDUCE ? TUTTI_MAX : 0},
                    .in = (char *)data + (kind == TT_ALLGATHER ? (size_t)comm->rank * bytes : 0),
                    .out = data,
                    .stream = TUTTI_HOST,
                    .count = bytes,
                    .in_place = true,
                    .unit = 1};
    return tt_comm_issue(comm, &call);
}

static tutti_status is_true_anywhere(tutti_comm *comm, bool own, bool *any)
{
    uint8_t flag = own;
    TT_TRY(exchange(comm, TT_ALLREDUCE, &flag, 1));
    *any = flag;
    return TUTTI_OK;
}

tutti_status tt_comm_grow_barrier(tutti_comm *grown)
{
    return is_true_anywhere(grown, true, &(bool){false});
}

tutti_comm *tt_comm_swap_grown(tutti_comm *comm, tutti_comm *grown)
{
    pthread_mutex_lock(&comm->join_lock);
    tutti_comm *earlier = comm->grown;
    comm->grown = grown;
    if (grown && atomic_load(&comm->aborted))
        tt_comm_raise_abort(grown);
    pthread_mutex_unlock(&comm->join_lock);
    return earlier;
}

void tt_comm_drop_grown(tutti_comm *comm)
{
    tutti_comm *grown = tt_comm_swap_grown(comm, NULL);
    if (grown)
        tt_comm_free(grown);
}

void tt_comm_expect_newcomers(tutti_comm *comm)
{
    /* A failure recurs in tt_comm_grow, which reports it. */
    tt_admission_open(&comm->team, &comm->job, &comm->admission);
}

tutti_status tt_grant_read(const tt_job *job, const tt_admission_grant *grant,
                           tt_bootstrap_args *entry, int **parent_ranks)
{
    *entry = (tt_bootstrap_args){.rank = grant->rank, .size = grant->size};
    TT_TRY(tt_handle_from_job(job, &grant->id, &entry->handle));
    entry->handle.spans_machines = grant->spans_machines;
    *parent_ranks = malloc((size_t)grant->size * sizeof **parent_ranks);
    if (!*parent_ranks)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    for (int rank = 0; rank < grant->size; rank++)
        (*parent_ranks)[rank] = rank < grant->parent_size ? rank : -1;
    return TUTTI_OK;
}

/* Fills in the grant for this rank's first newcomer, but for the id, and how many are its own. */
static tutti_status divide_ranks(tutti_comm *comm, const member_info *members,
                                 tt_admission_grant *grant, int *own_count)
{
    const tt_settings *settings = &comm->options.settings;
    *grant = (tt_admission_grant){.size = comm->size,
                                  .parent_size = comm->size,
                                  .spans_machines =
                                      comm->team.mesh && settings->transport < TT_TRANSPORT_TCP};
    for (int rank = 0; rank < comm->size; rank++) {
        const member_info *member = &members[rank];
        if (member->max_size != members[0].max_size) {
            tt_fault fault = tt_fault_from_error(
                TT_FAIL(TUTTI_ERR_MISMATCH,
                        "tutti_grow: rank %d has max_size %d, but rank 0 has %d", rank,
                        member->max_size, members[0].max_size),
                rank);
            tt_team_raise(&comm->team, &fault);
            return tt_comm_report(comm);
        }
        int count = TT_MIN(member->claims.count, member->max_size - grant->size);
        if (rank == comm->rank) {
            grant->rank = grant->size;
            *own_count = count;
        }
        grant->size += count;
        grant->spans_machines |= count > 0 && member->claims.spans_machines;
    }
    return TUTTI_OK;
}

static tutti_status claim_newcomers(tutti_comm *comm, int max_size, tt_admission_grant *grant,
                                    int *own_count)
{
    member_info *members = calloc((size_t)comm->size, sizeof *members);
    if (!members)
        return tt_team_raise_own(&comm->team, TT_FAIL_SYSTEM("cannot allocate a communicator"));
    members[comm->rank].max_size = max_size;
    if (comm->team.local_rank == 0)
        members[comm->rank].claims = tt_admission_claim(comm->admission, max_size - comm->size);
    tutti_status status = exchange(comm, TT_ALLGATHER, members, sizeof *members);
    if (status == TUTTI_OK)
        status = divide_ranks(comm, members, grant, own_count);
    free(members);
    return status;
}

/* For rank 0. If it fails, the grant admits nobody. The caller releases the root. */
static tt_root *create_id(tutti_comm *comm, tt_admission_grant *grant)
{
    bool one_machine = !grant->spans_machines && (!comm->team.mesh || comm->team.loopback_only);
    tt_bootstrap_scope scope = tt_bootstrap_scope_of(&comm->options.settings, one_machine);
    /* Relaxed: see tt_world. */
    grant->parent_world_size =
        atomic_load_explicit(&comm->monitor.world->size, memory_order_relaxed);
    grant->needs_key = comm->job.needs_key;
    /* The broadcast and the all-reduce are yet to come. */
    grant->parent_calls = tt_counter_read(&comm->monitor.collectives) + 2;
    tt_bootstrap_handle handle;
    if (tt_id_create_for_job(&comm->job, scope, &grant->id) == TUTTI_OK &&
        tt_handle_from_job(&comm->job, &grant->id, &handle) == TUTTI_OK)
        return tt_root_hold(&handle);
    tt_log(TT_LOG_WARN, comm->rank, "cannot admit newcomers: %s", tutti_last_error());
    grant->size = comm->size;
    return NULL;
}

/* Sets `comm->grown`, unless it fails. */
static void join_grown(tutti_comm *comm, tt_admission_grant grant)
{
    grant.rank = comm->rank;
    tt_options options = tt_options_of(comm);
    tt_bootstrap_args entry;
    int *parent_ranks;
    tutti_comm *grown = NULL;
    tutti_status status = tt_grant_read(&comm->job, &grant, &entry, &parent_ranks);
    if (status == TUTTI_OK)
        status = tt_comm_create(TT_FROM_GROW, &options, &entry, comm, parent_ranks, &grown);
    if (status != TUTTI_OK) {
        tt_team_raise_own(&comm->team, status);
        return;
    }
    grown->parent_calls = grant.parent_calls;
    tt_attributes_set_timeout(&grown->attributes, tt_admission_timeout(&options.settings));
    if (tt_comm_join(grown) != TUTTI_OK) {
        tt_comm_free(grown);
        return;
    }
    /* A bootstrap can end without a rank that has arrived, and has since stopped or failed. */
    tt_comm_swap_grown(comm, grown);
    if (tt_comm_grow_barrier(grown) != TUTTI_OK)
        tt_comm_drop_grown(comm);
}

/* Leaves `comm->grown` set if all members have joined it. */
static tutti_status try_to_admit(tutti_comm *comm, tt_admission_grant grant, int own_count)
{
    int first_rank = grant.rank;
    TT_TRY(exchange(comm, TT_BROADCAST, &grant, sizeof grant));
    if (grant.size == comm->size)
        return TUTTI_OK;
    grant.rank = first_rank;
    tt_admission_grant_ranks(comm->admission, own_count, grant);
    int world_size = (grant.parent_world_size + grant.size - comm->size) % TT_MAX_RANKS;
    /* Relaxed: see tt_world. */
    atomic_store_explicit(&comm->monitor.world->size, world_size, memory_order_relaxed);

    join_grown(comm, grant);
    bool any_failed = true;
    tutti_status status = tt_comm_usable(comm);
    if (status == TUTTI_OK)
        status = is_true_anywhere(comm, !comm->grown, &any_failed);
    if (!any_failed)
        return TUTTI_OK;
    tt_comm_drop_grown(comm);
    if (status != TUTTI_OK)
        return tt_comm_report(comm);
    tt_world_forget_loss(comm->monitor.world);
    if (comm->rank == 0)
        tt_log(TT_LOG_WARN, comm->rank, "%san admission has failed; going on with %d ranks",
               tt_attributes_prefix(&comm->attributes).text, comm->size);
    return TUTTI_OK;
}

static tutti_status admit(tutti_comm *comm, int max_size, tutti_comm **grown)
{
    tt_admission_grant grant = {0};
    int own_count = 0;
    TT_TRY(claim_newcomers(comm, max_size, &grant, &own_count));
    if (grant.size == comm->size) {
        tt_admission_pause(comm->admission);
        return TUTTI_OK;
    }
    tt_root *root = comm->rank == 0 ? create_id(comm, &grant) : NULL;
    tutti_status status = try_to_admit(comm, grant, own_count);
    tt_root_release(root);
    TT_TRY(status);
    return comm->grown ? tt_comm_agree_to_grow(comm, grown) : TUTTI_OK;
}

tutti_status tt_comm_grow(tutti_comm *comm, int max_size, tutti_comm **grown)
{
    if (TT_UNLIKELY(!comm->admission)) {
        tutti_status status = tt_admission_open(&comm->team, &comm->job, &comm->admission);
        if (status != TUTTI_OK)
            return tt_team_raise_own(&comm->team, status);
    }
    bool one_machine = !comm->team.mesh;
    if (comm->size >= max_size || (one_machine && !tt_admission_ask(comm->admission)))
        return TUTTI_OK;
    /* On one machine this is only a barrier, so that no newcomer is claimed long before its grant.
     */
    bool waits = one_machine || (comm->team.local_rank == 0 && tt_admission_probe(comm->admission));
    TT_TRY(is_true_anywhere(comm, waits, &waits));
    if (!waits)
        return TUTTI_OK;
    tutti_status status = admit(comm, max_size, grown);
    /* If the agreement is still open, a shrink may yet keep the grown communicator. */
    if (comm->admission && !comm->grown)
        tt_admission_release(comm->admission);
    return status;
}
