/* On one machine, shrinking goes in rounds. Each rank that stays offers itself for the round.
 * Whoever sees all others offered or lost proposes the members, and one compare-and-swap picks the
 * proposal that holds. The members then meet; if one is lost on the way, that fails for all, and
 * the next round begins. */
#include "comm/shrink.h"

static tt_rank_set awaited_ranks(const tutti_comm *comm, uint32_t round)
{
    tt_rank_set awaited = {{0}};
    for (int rank = 0; rank < comm->size; rank++)
        if (atomic_load(&comm->team.states[rank].shrink_round) < round &&
            !tt_liveness_is_out(comm, rank))
            tt_rank_set_add(&awaited, rank);
    return awaited;
}

/* The silent ranks, if they are enough to go on as a job of their own; else none. */
static tt_rank_set rival_ranks(const tutti_comm *comm)
{
    tt_rank_set silent = {{0}};
    int may_run = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        may_run += !tt_team_gone(&comm->team, rank);
        if (tt_liveness_is_silent(comm, rank))
            tt_rank_set_add(&silent, rank);
    }
    return 2 * tt_rank_set_count(&silent) >= may_run ? silent : (tt_rank_set){{0}};
}

/* False if a silent rank has just come back, and must be waited for after all. */
static bool draw_up(const tutti_comm *comm, uint32_t round, tt_survivors *proposal)
{
    const tt_team *team = &comm->team;
    *proposal = (tt_survivors){.calls = UINT64_MAX};
    for (int rank = 0; rank < comm->size; rank++) {
        if (tt_liveness_is_out(comm, rank))
            continue;
        if (atomic_load(&team->states[rank].shrink_round) < round)
            return false;
        tt_rank_set_add(&proposal->members, rank);
        uint64_t finished = atomic_load(&team->states[rank].finished);
        proposal->calls = TT_MIN(proposal->calls, finished);
    }
    return true;
}

/* Decides the round, unless another rank is quicker or it turns out to be too early. */
static tutti_status propose(tutti_comm *comm, uint32_t round, uint64_t last_decision)
{
    const tt_team *team = &comm->team;
    if (!draw_up(comm, round, &team->own->proposal))
        return TUTTI_OK;
    tt_rank_set rivals = rival_ranks(comm);
    if (tt_rank_set_count(&rivals) > 0)
        return tt_shrink_lack_majority(comm, &rivals);
    atomic_compare_exchange_strong(&team->header->shrink_decision, &last_decision,
                                   (uint64_t)round << 32 | (uint32_t)comm->rank);
    tt_wake(team, TT_EVERY_RANK);
    return TUTTI_OK;
}

tutti_status tt_shrink_agree_here(tutti_comm *comm, uint32_t round, tt_vigil *vigil,
                                  tt_survivors *outcome)
{
    const tt_team *team = &comm->team;
    uint64_t decision;
    while ((decision = atomic_load(&team->header->shrink_decision)) >> 32 < round) {
        tt_rank_set awaited = awaited_ranks(comm, round);
        TT_TRY(tt_rank_set_count(&awaited) == 0 ? propose(comm, round, decision)
                                                : tt_vigil_keep(vigil, comm, &awaited));
    }
    /* A proposal is rewritten only in a later round, which leaves out any rank this far behind. */
    *outcome =
        decision >> 32 == round ? team->states[(uint32_t)decision].proposal : (tt_survivors){0};
    return TUTTI_OK;
}
