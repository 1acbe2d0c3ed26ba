/* The survivors agree on who they are, and then join a new communicator.
 *
 * A grow ends in the same agreement, since a death can send some ranks on to the grown communicator
 * and the others into a shrink. A rank's vote says whether it is ready for the grown one, and that
 * is kept only if all survivors are. */
#include "base/log.h"
#include "comm/comm.h"
#include "comm/worker.h"
#include "control/history.h"
#include "control/votes.h"
#include "control/waiter.h"

/* How long this rank's unfinished work may wait, when it may be waiting for an excluded rank. */
#define EXCLUDED_STALL_TIMEOUT (500 * TT_MILLISECOND)

static void mark_shrunk(const tutti_comm *comm, const char *how)
{
    tt_diagnosis diagnosis;
    tt_diagnosis_start(&diagnosis, TUTTI_ERR_ABORTED);
    tt_text_add(&diagnosis.text, "the communicator %s, and can only be destroyed", how);
    tt_diagnosis_raise(&diagnosis, &comm->team);
}

/* Returns the last collective that this rank has finished. */
static uint64_t end_own_work(tutti_comm *comm, bool excluding)
{
    const tt_team *team = &comm->team;
    tt_waiter waiter = tt_waiter_start(team);
    waiter.max_sleep = TT_MILLISECOND;
    while (!tt_comm_idle(comm) && !tt_team_failed(team)) {
        tt_wait wait;
        if (tt_waiter_pause(&waiter) && excluding && tt_wait_read(team, comm->rank, &wait) &&
            tt_now() - wait.stall.since > EXCLUDED_STALL_TIMEOUT)
            mark_shrunk(comm, "is being shrunk");
    }
    tt_waiter_finish(&waiter);
    tt_worker_drain(comm);
    /* In a grow, no rank votes before it has all that it needs, so acknowledgements can wait. */
    if (!excluding && !comm->grown)
        tt_comm_flush_transport(comm);

    /* Read before the release, which lets unfinished calls fall through. */
    uint64_t on_gpu = comm->gpu ? tt_gpu_completed(comm->gpu) : 0;
    uint64_t on_host = atomic_load(&team->own->completed);
    uint64_t finished = TT_MAX(on_gpu, on_host);
    /* A skip is complete as soon as the calls before it are. */
    for (tt_signature next; tt_history_collective(team->own, finished + 1, &next) && next.skip;)
        finished++;
    if (tt_team_failed(team))
        tt_comm_note_fault(comm);
    tt_comm_release_gpu(comm);
    return finished;
}

static tutti_status fail_as_left_out(const tutti_comm *comm)
{
    bool by_name = tt_votes_marks(&comm->team, comm->rank) & TT_MARK_NAMED;
    return TT_FAIL(TUTTI_ERR_ABORTED, "rank %d was left out of the shrunk communicator: %s",
                   comm->rank, by_name ? "it was excluded" : "the others found it silent");
}

static tutti_status give_up(const tutti_comm *comm, tt_diagnosis *diagnosis)
{
    tt_diagnosis_raise(diagnosis, &comm->team);
    return TT_FAIL(diagnosis->fault.status, "%s%s", tt_attributes_prefix(&comm->attributes).text,
                   diagnosis->fault.message);
}

/* Nothing is decided and this rank's vote stands, so the shrink can be called again. */
static tutti_status fail_for_majority(tutti_comm *comm, const tt_rank_set *silent)
{
    comm->shrink_is_over = false;
    tt_diagnosis diagnosis;
    tt_diagnosis_start(&diagnosis, TUTTI_ERR_PEER_LOST);
    diagnosis.fault.culprits = *silent;
    tt_text_add(&diagnosis.text, "cannot shrink without a majority: ");
    tt_text_add_each_rank(&diagnosis.text, silent);
    tt_text_add(&diagnosis.text,
                " fell silent, and could go on as a second job; end those processes "
                "or let them continue, then shrink again");
    return give_up(comm, &diagnosis);
}

/* Fails once the shrink is aborted or overdue. */
static tutti_status check_deadline(const tutti_comm *comm, tt_deadline *deadline,
                                   const tt_rank_set *awaited)
{
    if (atomic_load(&comm->aborted))
        return TT_FAIL(TUTTI_ERR_ABORTED, "rank %d aborted its shrink", comm->rank);
    deadline->timeout = tt_attributes_timeout(&comm->attributes);
    int64_t waited = tt_deadline_update(deadline);
    if (!tt_deadline_has_expired(deadline) && !tt_deadline_take_warning(deadline))
        return TUTTI_OK;

    tt_diagnosis diagnosis;
    tt_diagnosis_start(&diagnosis, TUTTI_ERR_TIMEOUT);
    diagnosis.fault.culprits = *awaited;
    tt_text_add(&diagnosis.text, "tutti_shrink has waited %.1f s for ", (double)waited / TT_SECOND);
    tt_text_add_each_rank(&diagnosis.text, awaited);
    tt_text_add(&diagnosis.text, " to call it");
    if (tt_deadline_has_expired(deadline))
        return give_up(comm, &diagnosis);
    tt_log(TT_LOG_WARN, comm->rank, "%s%s", tt_attributes_prefix(&comm->attributes).text,
           diagnosis.fault.message);
    return TUTTI_OK;
}

static bool is_silent(const void *monitor, int rank)
{
    return tt_liveness_is_silent(monitor, rank);
}

/* A vote's value is twice the finished collectives, plus 1 for a grown communicator. No rank gets
 * further than one that has that, so the least value is odd only if all are. */
static bool keeps_grown(const tt_agreement_result *agreed)
{
    return agreed->least_value & 1;
}

static tutti_status agree(tutti_comm *comm, bool excluding, tt_agreement_result *result)
{
    if (!comm->agreement) {
        uint64_t value = 2 * end_own_work(comm, excluding) + (comm->grown != NULL);
        comm->agreement = tt_agreement_create(&comm->team, value, is_silent, &comm->monitor);
    }
    if (!comm->agreement)
        return TT_FAIL_SYSTEM("cannot allocate a shrink");
    tt_deadline deadline = tt_deadline_start(0, comm->options.settings.warn_after);
    tt_waiter waiter = tt_waiter_start(&comm->team);
    tutti_status status = TUTTI_OK;
    tt_agreement_state state;
    while ((state = tt_agreement_advance(comm->agreement, result)) == TT_AGREEMENT_OPEN &&
           (status = check_deadline(comm, &deadline, &result->ranks)) == TUTTI_OK) {
        tt_monitor_request(&comm->monitor);
        tt_waiter_rest(&waiter);
    }
    tt_waiter_finish(&waiter);
    TT_TRY(status);
    if (state == TT_AGREEMENT_NO_MAJORITY)
        return fail_for_majority(comm, &result->ranks);
    if (state == TT_AGREEMENT_EXCLUDED)
        return fail_as_left_out(comm);
    mark_shrunk(comm, keeps_grown(result) ? "has grown" : "has been shrunk");
    return TUTTI_OK;
}

/* Machines have a segment each, but share the secret. */
static tt_bootstrap_id id_of_survivors(const tt_team *team, int size)
{
    if (!team->mesh)
        return (tt_bootstrap_id){team->segment->header->serial, (uint64_t)size};
    tt_bootstrap_id id;
    memcpy(&id, tt_secret_derive(&team->secret, "shrink", &size, sizeof size).bytes, sizeof id);
    return id;
}

static tutti_status join_survivors(tutti_comm *comm, const tt_agreement_result *agreed,
                                   tutti_comm **survivors)
{
    int *members = calloc((size_t)comm->size, sizeof *members);
    if (!members)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    int size = 0;
    int rank = 0;
    TT_EACH_RANK (old, &agreed->ranks) {
        if (old == comm->rank)
            rank = size;
        members[size++] = old;
    }

    tutti_comm *shrunk;
    tt_bootstrap_args args = {
        .rank = rank, .size = size, .handle.id = id_of_survivors(&comm->team, size)};
    tt_options options = tt_options_of(comm);
    TT_TRY(tt_comm_create(TT_FROM_SHRINK, &options, &args, comm, members, &shrunk));
    shrunk->parent_calls = agreed->least_value / 2;
    tutti_status status = tt_comm_join(shrunk);
    /* A rank that was stopped after its commit has been given up for lost meanwhile. */
    bool is_left_out = tt_votes_marks(&comm->team, comm->rank) != 0;
    if (status == TUTTI_OK && !is_left_out) {
        *survivors = shrunk;
        return TUTTI_OK;
    }
    tt_comm_free(shrunk);
    return is_left_out ? fail_as_left_out(comm) : status;
}

/* If the survivors have not kept the grown communicator, it is freed, and the result is NULL. */
static tutti_comm *take_grown(tutti_comm *comm, const tt_agreement_result *agreed)
{
    if (!comm->grown || !keeps_grown(agreed)) {
        tt_comm_drop_grown(comm);
        return NULL;
    }
    /* A failure from here on is the grown communicator's, and its first call reports it. So a rank
     * that stops is lost as in any call; only without a peer timeout does the limit stay. */
    int64_t timeout = tt_attributes_timeout(&comm->attributes);
    if (comm->options.settings.peer_timeout != 0)
        tt_attributes_set_timeout(&comm->grown->attributes, timeout);
    tt_comm_grow_barrier(comm->grown);
    tt_attributes_set_timeout(&comm->grown->attributes, timeout);
    return tt_comm_swap_grown(comm, NULL);
}

static void hand_over(tutti_comm *comm, tutti_comm *next)
{
    /* Now, or the monitor would record the loss after it has been cleared. */
    tt_comm_note_fault(comm);
    tt_world_forget_loss(comm->monitor.world);
    if (!comm->admission)
        return;
    tt_admission_close(comm->admission);
    comm->admission = NULL;
    tt_comm_expect_newcomers(next);
}

static tutti_status resign(tutti_comm *comm, tutti_status status)
{
    if (!comm->shrink_is_over)
        return status;
    /* The others must not count on this rank. */
    tt_fault reason = tt_fault_from_error(status, comm->rank);
    tt_votes_mark(&comm->team, comm->rank, TT_MARK_NAMED);
    tt_team_raise(&comm->team, &reason);
    tt_comm_drop_grown(comm);
    tt_admission_close(comm->admission);
    comm->admission = NULL;
    return TT_FAIL(status, "%s", reason.message);
}

tutti_status tt_comm_shrink(tutti_comm *comm, const int *exclude, int count, tutti_comm **survivors)
{
    if (comm->shrink_is_over)
        return TT_FAIL(
            TUTTI_ERR_ARGUMENT,
            "tutti_shrink: it was already called on this communicator, or that has grown");
    comm->shrink_is_over = true;
    /* Only an abort from now on is meant for the shrink. */
    atomic_store(&comm->aborted, false);
    for (int i = 0; i < count; i++)
        tt_votes_mark(&comm->team, exclude[i], TT_MARK_NAMED);
    tt_agreement_result agreed;
    tutti_status status = agree(comm, count > 0, &agreed);
    if (status == TUTTI_OK && !(*survivors = take_grown(comm, &agreed)))
        status = join_survivors(comm, &agreed, survivors);
    if (status != TUTTI_OK)
        return resign(comm, status);
    hand_over(comm, *survivors);
    return TUTTI_OK;
}

tutti_status tt_comm_agree_to_grow(tutti_comm *comm, tutti_comm **grown)
{
    comm->shrink_is_over = true;
    tt_agreement_result agreed;
    tutti_status status = agree(comm, false, &agreed);
    /* After a timeout or an abort the vote stands, and the caller's shrink goes on with it. */
    if ((status == TUTTI_ERR_TIMEOUT || status == TUTTI_ERR_ABORTED) &&
        !tt_votes_marks(&comm->team, comm->rank))
        comm->shrink_is_over = false;
    if (status != TUTTI_OK)
        return resign(comm, status);
    *grown = take_grown(comm, &agreed);
    if (*grown) {
        hand_over(comm, *grown);
        return TUTTI_OK;
    }
    /* Some rank is in tutti_shrink. This one's will find the decision made. */
    comm->shrink_is_over = false;
    return tt_comm_report(comm);
}
