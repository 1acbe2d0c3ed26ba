/* A rank that never joins a split, a shrink or a grow can be found lost only in the parent
 * communicator. */
#include "comm/comm.h"
#include "control/votes.h"

/* Turns a report about the parent's ranks into one about this communicator's. */
static bool inherit(const tutti_comm *comm, const tt_fault *cause, tt_fault *fault)
{
    tt_error_set("in the parent communicator, %s", cause->message);
    *fault = tt_fault_from_error(cause->status, -1);
    for (int rank = 0; rank < comm->size; rank++)
        if (comm->parent_ranks[rank] >= 0 &&
            tt_rank_set_has(&cause->culprits, comm->parent_ranks[rank]))
            tt_rank_set_add(&fault->culprits, rank);
    return true;
}

static bool member_is_out(const tutti_comm *comm, tt_fault *fault)
{
    if (comm->parent->size == 1) /* it has no monitor */
        return false;
    tt_monitor_request(&comm->parent->monitor);
    tt_rank_set lost = {{0}};
    for (int rank = 0; rank < comm->size; rank++)
        if (comm->parent_ranks[rank] >= 0 &&
            tt_liveness_is_out(&comm->parent->monitor, comm->parent_ranks[rank]))
            tt_rank_set_add(&lost, comm->parent_ranks[rank]);
    if (tt_rank_set_count(&lost) == 0)
        return false;
    tt_diagnosis diagnosis;
    tt_diagnosis_start(&diagnosis, TUTTI_ERR_PEER_LOST);
    tt_liveness_describe(&comm->parent->monitor, &lost, &diagnosis);
    return inherit(comm, &diagnosis.fault, fault);
}

/* A rank that got the parent's fault before the split's all-gather ended never joins. */
static bool split_has_failed(const tutti_comm *comm, tt_fault *fault)
{
    const tt_fault *cause = tt_team_fault(&comm->parent->team);
    return cause && inherit(comm, cause, fault);
}

/* Only this rank knows, so it waits until it has the segment, through which it can tell the rest.
 */
static bool newcomer_is_lost(const tutti_comm *comm, tt_fault *fault)
{
    bool can_tell = comm->origin == TT_FROM_GROW && comm->team.own;
    int rank = can_tell ? tt_admission_find_loss(comm->parent->admission) : -1;
    if (rank >= 0)
        *fault =
            tt_fault_from_error(TT_FAIL(TUTTI_ERR_PEER_LOST,
                                        "rank %d, a newcomer, was lost during its admission", rank),
                                rank);
    return rank >= 0;
}

bool tt_parent_has_failed(const tutti_comm *comm, tt_fault *fault)
{
    if (comm->origin != TT_FROM_SHRINK)
        return split_has_failed(comm, fault) || member_is_out(comm, fault) ||
               newcomer_is_lost(comm, fault);
    /* A shrink goes on without ranks that are lost, and the others may take this one for lost. */
    bool is_left_out = tt_votes_marks(&comm->parent->team, comm->parent->rank) != 0;
    if (is_left_out)
        *fault = tt_fault_from_error(
            TT_FAIL(TUTTI_ERR_ABORTED, "the others went on without rank %d", comm->rank),
            comm->rank);
    return is_left_out;
}

tt_peer_state tt_parent_peer_state(void *context, int rank)
{
    const tutti_comm *comm = context;
    int old = comm->parent_ranks[rank];
    tt_monitor_request(&comm->parent->monitor);
    if (rank == comm->rank || !tt_liveness_is_out(&comm->parent->monitor, old))
        return TT_PEER_JOINED;
    tt_peer_state state = tt_team_state(&comm->parent->team, old);
    /* If it is only stopped, it must find on waking that the others have gone on without it. */
    if (state == TT_PEER_JOINED)
        tt_votes_mark(&comm->parent->team, old, TT_MARK_SILENT);
    return state == TT_PEER_DEAD || state == TT_PEER_EXITED ? TT_PEER_DEAD : TT_PEER_UNREACHABLE;
}
