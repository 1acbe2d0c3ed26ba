/* A rank that never comes to a split's or a shrink's meeting shows only in the parent. */
#include "comm/comm.h"

/* Turns a report about the parent's ranks into one about this communicator's. */
static bool inherit(const tutti_comm *comm, const tt_fault *cause, tt_fault *fault)
{
    tt_error_set("in the parent communicator, %s", cause->message);
    *fault = tt_fault_from_error(cause->status, -1);
    for (int rank = 0; rank < comm->size; rank++)
        if (tt_rank_set_has(&cause->culprits, comm->parent_ranks[rank]))
            tt_rank_set_add(&fault->culprits, rank);
    return true;
}

static bool member_is_out(const tutti_comm *comm, tt_fault *fault)
{
    tt_rank_set lost = {{0}};
    for (int rank = 0; rank < comm->size; rank++)
        if (tt_liveness_is_out(comm->parent, comm->parent_ranks[rank]))
            tt_rank_set_add(&lost, comm->parent_ranks[rank]);
    if (tt_rank_set_count(&lost) == 0)
        return false;
    tt_verdict verdict;
    tt_verdict_start(&verdict, TUTTI_ERR_PEER_LOST);
    tt_liveness_describe(comm->parent, &lost, &verdict);
    return inherit(comm, &verdict.fault, fault);
}

/* The fault may have reached a member before its ballots did, and then it never comes. */
static bool split_has_failed(const tutti_comm *comm, tt_fault *fault)
{
    const tt_fault *cause = tt_team_fault(&comm->parent->team);
    return cause && inherit(comm, cause, fault);
}

static bool round_has_passed(const tutti_comm *comm, tt_fault *fault)
{
    /* Sequentially consistent, as all of shrink.c. */
    for (int rank = 0; rank < comm->size; rank++) {
        const tt_rank_state *seat = &comm->parent->team.states[comm->parent_ranks[rank]];
        if (atomic_load(&seat->shrink_round) <= comm->shrink_round)
            continue;
        tt_error_set("rank %d has gone on to the shrink's next round", rank);
        *fault = tt_fault_from_error(TUTTI_ERR_PEER_LOST, rank);
        return true;
    }
    return false;
}

bool tt_parent_rules_out(const tutti_comm *comm, tt_fault *fault)
{
    /* Across machines, a shrink's members are final before they meet. */
    if (comm->shrink_round != 0 && comm->parent->team.mesh)
        return false;
    if (comm->shrink_round != 0)
        return member_is_out(comm, fault) || round_has_passed(comm, fault);
    return split_has_failed(comm, fault) || member_is_out(comm, fault);
}

tt_peer_state tt_parent_fate(const tutti_comm *comm, int rank)
{
    int old = comm->parent_ranks[rank];
    if (rank == comm->rank || !tt_liveness_is_out(comm->parent, old))
        return TT_PEER_JOINED;
    tt_peer_state state = tt_team_state(&comm->parent->team, old);
    return state == TT_PEER_DEAD || state == TT_PEER_EXITED ? TT_PEER_DEAD : TT_PEER_UNREACHABLE;
}
