/* Creating, querying and destroying communicators. */
#include "api/call.h"
#include "bootstrap/launch/launch.h"
#include "comm/worker.h"
#include "control/history.h"

tutti_status tt_check_rank_and_size(const char *function, int rank, int size)
{
    if (size < 1)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: size is %d, but must be at least 1", function,
                       size);
    if (size > TT_MAX_RANKS)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "%s: size is %d, but the most is %d ranks", function,
                       size, TT_MAX_RANKS);
    if (rank < 0 || rank >= size)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s: rank is %d, but with size %d must be 0 to %d",
                       function, rank, size, size - 1);
    return TUTTI_OK;
}

static tutti_status start(tutti_comm **result, tutti_comm *comm)
{
    /* Release: another thread may read the handle, to abort it. */
    __atomic_store_n(result, comm, __ATOMIC_RELEASE);
    return tt_group_join(comm);
}

static tutti_status init(tutti_comm **result, const tt_options *options,
                         const tt_bootstrap_args *args)
{
    tutti_status status = tt_check_rank_and_size("init", args->rank, args->size);
    if (status != TUTTI_OK) {
        tt_handle_thread_release(args->source);
        return status;
    }
    tutti_comm *comm;
    TT_TRY(tt_comm_create(TT_FROM_INIT, options, args, NULL, NULL, &comm));
    return start(result, comm);
}

static tutti_status join(tutti_comm **result, const tt_options *options,
                         const tt_job_location *location)
{
    tutti_comm *comm;
    TT_TRY(tt_newcomer_create(options, location, &comm));
    return start(result, comm);
}

/* Its nth success joins what the first ranks' nth tutti_init made. */
static tutti_status init_as_newcomer(tutti_comm **result, const tt_options *options)
{
    /* Relaxed: the counter publishes no other data. */
    static _Atomic uint64_t joins;
    tt_job_location location;
    TT_TRY(tt_launcher_find_job(&options->settings,
                                atomic_load_explicit(&joins, memory_order_relaxed), &location));
    tutti_status status = join(result, options, &location);
    atomic_fetch_add_explicit(&joins, status <= TUTTI_IN_PROGRESS, memory_order_relaxed);
    return status;
}

static void clear(tutti_comm **handle)
{
    /* Atomic, since an aborting thread may read it; relaxed, as NULL publishes nothing. */
    __atomic_store_n(handle, NULL, __ATOMIC_RELAXED);
}

tutti_status tutti_init(tutti_comm **comm, const tutti_config *config)
{
    TT_REQUIRE(comm);
    clear(comm);
    tt_options options;
    TT_TRY(tt_options_read(config, &options));
    if (options.settings.join)
        return init_as_newcomer(comm, &options);
    tt_bootstrap_args args;
    TT_TRY(tt_launcher_read(&options.settings, &args));
    return init(comm, &options, &args);
}

tutti_status tutti_init_rank(tutti_comm **comm, const tutti_id *id, int rank, int size,
                             const tutti_config *config)
{
    TT_REQUIRE(comm);
    clear(comm);
    TT_REQUIRE(id);
    tt_bootstrap_args args = {.rank = rank, .size = size};
    TT_TRY(tt_handle_from_id(id, &args.handle));
    tt_options options;
    TT_TRY(tt_options_read(config, &options));
    return init(comm, &options, &args);
}

tutti_status tutti_join(tutti_comm **comm, const tutti_id *id, const tutti_config *config)
{
    TT_REQUIRE(comm);
    clear(comm);
    tt_options options;
    TT_TRY(tt_options_read(config, &options));
    tt_job_location location;
    TT_TRY(id ? tt_job_from_id(id, &location)
              : tt_launcher_find_job(&options.settings, 0, &location));
    return join(comm, &options, &location);
}

tutti_status tutti_job_id(tutti_comm *comm, tutti_id *id)
{
    TT_REQUIRE(comm);
    TT_REQUIRE(id);
    tutti_status status = tt_comm_status(comm);
    if (tt_comm_phase(comm) != TT_READY)
        return status;
    tt_job_to_id(&comm->job, id);
    return TUTTI_OK;
}

static tutti_status check_grow(tutti_comm *comm, int max_size, tutti_comm **grown)
{
    if (grown)
        clear(grown);
    if (!comm || !grown)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_grow: %s is NULL", comm ? "grown" : "comm");
    if (max_size < 0)
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "tutti_grow: max_size is %d, but must be a number of ranks, or 0 for any",
                       max_size);
    if (tt_group_is_open() || tt_group_holds(comm))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_grow: it cannot be grouped; end the group first");
    return tt_comm_usable(comm);
}

tutti_status tutti_grow(tutti_comm *comm, int max_size, tutti_comm **grown)
{
    TT_TRY(tt_call_end(comm, TT_BARRIER, check_grow(comm, max_size, grown)));
    TT_TRY(tt_call_skip(comm, (tt_signature){.kind = TT_BARRIER}, TT_SKIP_GROW));
    return tt_comm_grow(comm, max_size ? TT_MIN(max_size, TT_MAX_RANKS) : TT_MAX_RANKS, grown);
}

static tutti_status refuse_if_grouped(const tutti_comm *comm, const char *function)
{
    if (!tt_group_holds(comm))
        return TUTTI_OK;
    return TT_FAIL(TUTTI_ERR_ARGUMENT,
                   "%s: an open group has calls on this communicator; end it first", function);
}

tutti_status tutti_shrink(tutti_comm *comm, const int *exclude, int count, tutti_comm **survivors)
{
    TT_REQUIRE(survivors);
    TT_REQUIRE(comm);
    clear(survivors);
    if (count < 0)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_shrink: count is %d, but cannot be negative",
                       count);
    if (count > 0)
        TT_REQUIRE(exclude);
    tutti_status status = tt_comm_status(comm);
    if (tt_comm_phase(comm) != TT_READY)
        return status;
    for (int i = 0; i < count; i++)
        if (exclude[i] < 0 || exclude[i] >= comm->size)
            return TT_FAIL(TUTTI_ERR_ARGUMENT,
                           "tutti_shrink: exclude[%d] is %d, but the ranks are 0 to %d", i,
                           exclude[i], comm->size - 1);
    TT_TRY(refuse_if_grouped(comm, __func__));
    return tt_comm_shrink(comm, exclude, count, survivors);
}

tutti_status tutti_poll(tutti_comm *comm)
{
    TT_REQUIRE(comm);
    if (tt_comm_phase(comm) == TT_JOINING)
        return TUTTI_IN_PROGRESS;
    TT_TRY(tt_comm_report(comm));
    bool idle = tt_comm_idle(comm);
    /* Work in flight may not need a rank that has gone; the monitor decides that. */
    if (idle)
        tt_liveness_raise_any(&comm->monitor);
    TT_TRY(tt_comm_report(comm));
    return idle ? TUTTI_OK : TUTTI_IN_PROGRESS;
}

tutti_status tutti_sync(tutti_comm *comm)
{
    TT_REQUIRE(comm);
    TT_TRY(tt_comm_status(comm));
    tt_worker_drain(comm);
    tt_comm_await_gpu(comm);
    return tt_comm_report(comm);
}

tutti_status tutti_abort(tutti_comm *comm)
{
    TT_REQUIRE(comm);
    tt_comm_abort(comm);
    return TUTTI_OK;
}

tutti_status tutti_destroy(tutti_comm *comm)
{
    if (!comm)
        return TUTTI_OK;
    TT_TRY(refuse_if_grouped(comm, __func__));
    return tt_comm_destroy(comm);
}

/* A newcomer has no rank until it is admitted. */
static bool has_ranks(const tutti_comm *comm)
{
    return comm && (comm->origin != TT_FROM_JOIN || tt_comm_phase(comm) != TT_JOINING);
}

int tutti_rank(const tutti_comm *comm)
{
    return has_ranks(comm) ? comm->rank : -1;
}

int tutti_size(const tutti_comm *comm)
{
    return has_ranks(comm) ? comm->size : -1;
}

int tutti_local_rank(const tutti_comm *comm)
{
    return comm && tt_comm_phase(comm) == TT_READY ? comm->team.local_rank : -1;
}

tutti_status tutti_set_timeout(tutti_comm *comm, double seconds)
{
    TT_REQUIRE(comm);
    return tt_comm_set_timeout(comm, seconds);
}

double tutti_timeout(const tutti_comm *comm)
{
    return comm ? (double)tt_attributes_timeout(&comm->attributes) / TT_SECOND : -1;
}

tutti_status tutti_set_name(tutti_comm *comm, const char *name)
{
    TT_REQUIRE(comm);
    return tt_comm_set_name(comm, name);
}

size_t tutti_name(const tutti_comm *comm, char *text, size_t capacity)
{
    tt_text name = tt_text_start(text, text ? capacity : 0);
    if (comm)
        tt_text_add(&name, "%s", tt_attributes_name(&comm->attributes).text);
    return name.length;
}

static bool has_rank(const tutti_comm *comm, int rank)
{
    return rank >= 0 && rank < tutti_size(comm);
}

int tutti_parent_rank(const tutti_comm *comm, int rank)
{
    return has_rank(comm, rank) && comm->parent_ranks ? comm->parent_ranks[rank] : -1;
}

uint64_t tutti_parent_calls(const tutti_comm *comm)
{
    return has_ranks(comm) ? comm->parent_calls : 0;
}

tutti_status tutti_device_uuid(const tutti_comm *comm, int rank, unsigned char uuid[16])
{
    TT_REQUIRE(comm);
    TT_REQUIRE(uuid);
    if (!has_rank(comm, rank))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "tutti_device_uuid: rank is %d, but the ranks are 0 to %d", rank,
                       tutti_size(comm) - 1);
    if (tt_comm_phase(comm) != TT_READY)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "tutti_device_uuid: init has not succeeded");
    if (!tt_team_device(&comm->team, rank))
        tt_team_refresh(&comm->team, rank);
    const unsigned char *device = tt_team_device(&comm->team, rank);
    if (!device)
        return TT_FAIL(TUTTI_ERR_DEVICE, "rank %d has not chosen a GPU", rank);
    memcpy(uuid, device, 16);
    return TUTTI_OK;
}

int tutti_faulty_ranks(const tutti_comm *comm, int *ranks, int capacity)
{
    tt_phase phase = comm ? tt_comm_phase(comm) : TT_INHERITED;
    const tt_fault *fault = phase == TT_JOIN_FAILED ? &comm->join_fault : NULL;
    if (phase == TT_READY)
        fault = tt_team_fault(&comm->team);
    if (!fault)
        return 0;
    int count = 0;
    TT_EACH_RANK (rank, &fault->culprits) {
        if (ranks && count < capacity)
            ranks[count] = rank;
        count++;
    }
    return count;
}

size_t tutti_recent_calls(const tutti_comm *comm, int rank, char *text, size_t capacity)
{
    tt_text calls = tt_text_start(text, text ? capacity : 0);
    if (!has_rank(comm, rank) || tt_comm_phase(comm) != TT_READY)
        return 0;
    tt_team_refresh(&comm->team, rank);
    tt_history_describe(&comm->team.states[rank], TT_RECENT_CALLS, "", "\n", &calls);
    return calls.length;
}

tutti_status tutti_stats(tutti_comm *comm, tutti_stat_fn *visit, void *context)
{
    TT_REQUIRE(comm);
    TT_REQUIRE(visit);
    tt_phase phase = tt_comm_phase(comm);
    if (phase == TT_INHERITED)
        return tt_comm_report(comm);
    return phase == TT_READY ? tt_telemetry_visit(comm, visit, context) : TUTTI_OK;
}
