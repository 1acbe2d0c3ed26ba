/* The survivors agree on who they are, and then meet as a new communicator. */
#include "comm/shrink.h"

#include "base/log.h"
#include "comm/worker.h"
#include "control/history.h"
#include "control/mesh/mesh.h"

/* How long this rank's unfinished work may wait, when it may be waiting for an excluded rank. */
#define PATIENCE_WITH_EXCLUDED (500 * TT_MILLISECOND)

static void retire(const tutti_comm *comm, const char *how)
{
    tt_verdict verdict;
    tt_verdict_start(&verdict, TUTTI_ERR_ABORTED);
    tt_text_add(&verdict.text, "the communicator %s, and can only be destroyed", how);
    tt_verdict_raise(&verdict, &comm->team);
}

static void end_own_work(tutti_comm *comm, bool excluding)
{
    const tt_team *team = &comm->team;
    tt_waiter waiter = tt_waiter_start(team);
    waiter.max_nap = TT_MILLISECOND;
    while (!tt_comm_idle(comm) && !tt_team_failed(team)) {
        tt_wait wait;
        if (tt_waiter_pause(&waiter) && excluding && tt_wait_read(team, comm->rank, &wait) &&
            tt_now() - wait.stall.since > PATIENCE_WITH_EXCLUDED)
            retire(comm, "is being shrunk");
    }
    tt_waiter_finish(&waiter);
    tt_worker_drain(comm);
    if (comm->host && !excluding)
        tt_host_settle(comm->host);

    /* Read before the release, which lets unfinished calls fall through. */
    uint64_t on_gpu = comm->gpu ? tt_gpu_completed(comm->gpu) : 0;
    uint64_t on_host = atomic_load(&team->own->completed);
    uint64_t finished = TT_MAX(on_gpu, on_host);
    /* A skip is complete as soon as the calls before it are. */
    for (tt_signature next; tt_history_collective(team->own, finished + 1, &next) && next.skip;)
        finished++;
    atomic_store(&team->own->finished, finished);
    if (tt_team_failed(team))
        tt_comm_note_fault(comm);
    tt_comm_release_gpu(comm);
}

tutti_status tt_shrink_left_out(const tutti_comm *comm, bool by_name)
{
    return TT_FAIL(TUTTI_ERR_ABORTED, "rank %d was left out of the shrunk communicator: %s",
                   comm->rank, by_name ? "it was excluded" : "the others found it silent");
}

static void describe_wait(const tt_rank_set *awaited, int64_t waited, tt_verdict *verdict)
{
    tt_verdict_start(verdict, TUTTI_ERR_TIMEOUT);
    verdict->fault.culprits = *awaited;
    tt_text_add(&verdict->text, "tutti_shrink has waited %.1f s for ", (double)waited / TT_SECOND);
    tt_text_add_culprits(&verdict->text, awaited);
    tt_text_add(&verdict->text, " to call it");
}

static tutti_status give_up(const tutti_comm *comm, tt_verdict *verdict)
{
    tt_verdict_raise(verdict, &comm->team);
    return TT_FAIL(verdict->fault.status, "%s", verdict->fault.message);
}

tutti_status tt_shrink_lack_majority(tutti_comm *comm, const tt_rank_set *rivals)
{
    comm->shrink_is_over = false;
    tt_verdict verdict;
    tt_verdict_start(&verdict, TUTTI_ERR_PEER_LOST);
    verdict.fault.culprits = *rivals;
    tt_text_add(&verdict.text, "cannot shrink without a majority: ");
    tt_text_add_culprits(&verdict.text, rivals);
    tt_text_add(&verdict.text, " fell silent, and could go on as a second job; end those processes "
                               "or let them continue, then shrink again");
    return give_up(comm, &verdict);
}

tt_vigil tt_vigil_start(const tutti_comm *comm)
{
    return (tt_vigil){.waiter = tt_waiter_start(&comm->team),
                      .last_look = tt_now(),
                      .next_warning = comm->options.settings.warn_after};
}

tutti_status tt_vigil_keep(tt_vigil *vigil, const tutti_comm *comm, const tt_rank_set *awaited)
{
    if (atomic_load(&comm->aborted))
        return TT_FAIL(TUTTI_ERR_ABORTED, "rank %d aborted its shrink", comm->rank);
    tt_waiter_pause(&vigil->waiter);
    int64_t now = tt_now();
    int64_t timeout = comm->options.settings.timeout;
    vigil->waited += TT_MIN(now - vigil->last_look, TT_MAX_ELAPSED);
    vigil->last_look = now;
    bool overdue = timeout != 0 && vigil->waited >= timeout;
    if (!overdue && (vigil->next_warning == 0 || vigil->waited < vigil->next_warning))
        return TUTTI_OK;
    tt_verdict verdict;
    describe_wait(awaited, vigil->waited, &verdict);
    if (overdue)
        return give_up(comm, &verdict);
    tt_log(TT_LOG_WARN, comm->rank, "%s", verdict.fault.message);
    vigil->next_warning *= 2;
    return TUTTI_OK;
}

static tutti_status agree_across_machines(tutti_comm *comm, tt_vigil *vigil, tt_survivors *outcome)
{
    tt_election_state state;
    while ((state = tt_election_advance(comm->team.mesh, outcome)) == TT_ELECTION_OPEN)
        TT_TRY(tt_vigil_keep(vigil, comm, &outcome->members));
    if (state == TT_ELECTION_HUNG)
        return tt_shrink_lack_majority(comm, &outcome->members);
    return state == TT_ELECTION_DECIDED ? TUTTI_OK
                                        : tt_shrink_left_out(comm, state == TT_ELECTION_EXCLUDED);
}

static tutti_status agree(tutti_comm *comm, uint32_t round, tt_survivors *outcome)
{
    const tt_team *team = &comm->team;
    atomic_store(&team->own->shrink_round, round);
    tt_vigil vigil = tt_vigil_start(comm);
    tutti_status status = team->mesh ? agree_across_machines(comm, &vigil, outcome)
                                     : tt_shrink_agree_here(comm, round, &vigil, outcome);
    tt_waiter_finish(&vigil.waiter);
    TT_TRY(status);
    retire(comm, "has been shrunk");
    return tt_rank_set_has(&outcome->members, comm->rank)
               ? TUTTI_OK
               : tt_shrink_left_out(comm, atomic_load(&team->own->excluded));
}

static void exclude_rank(const tt_team *team, int rank)
{
    if (team->mesh)
        tt_election_exclude(team->mesh, rank);
    else
        atomic_store(&team->states[rank].excluded, 1);
    tt_wake(team, TT_EVERY_RANK);
}

/* Machines have a segment each, but share the secret. */
static tt_bootstrap_id venue_of(const tt_team *team, uint32_t round, int size)
{
    if (!team->mesh)
        return (tt_bootstrap_id){team->header->serial, round};
    tt_bootstrap_id venue;
    memcpy(&venue, tt_secret_derive(&team->secret, "shrink", &size, sizeof size).bytes,
           sizeof venue);
    return venue;
}

static tutti_status meet(tutti_comm *comm, uint32_t round, const tt_survivors *outcome,
                         tutti_comm **survivors)
{
    int *members = calloc((size_t)comm->size, sizeof *members);
    if (!members)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    int size = 0;
    int rank = 0;
    TT_EACH_RANK (old, &outcome->members) {
        if (old == comm->rank)
            rank = size;
        members[size++] = old;
    }
    tutti_comm *shrunk;
    tt_bootstrap_args entry = {
        .rank = rank, .size = size, .ticket.venue = venue_of(&comm->team, round, size)};
    TT_TRY(tt_comm_create(&comm->options, &entry, comm, members, &shrunk));
    shrunk->parent_calls = outcome->calls;
    shrunk->shrink_round = round;
    /* A failed round is not yet an error worth logging. */
    atomic_store(&shrunk->fault_noted, true);
    tutti_status status = tt_comm_join(shrunk);
    if (status != TUTTI_OK) {
        tt_comm_free(shrunk);
        return status;
    }
    atomic_store(&shrunk->fault_noted, false);
    *survivors = shrunk;
    return TUTTI_OK;
}

static tutti_status run_rounds(tutti_comm *comm, tutti_comm **survivors)
{
    uint32_t offered = atomic_load(&comm->team.own->shrink_round);
    for (uint32_t round = TT_MAX(offered, 1);; round++) {
        tt_survivors outcome;
        TT_TRY(agree(comm, round, &outcome));
        tutti_status status = meet(comm, round, &outcome, survivors);
        bool peer_aborted = status == TUTTI_ERR_ABORTED && !atomic_load(&comm->aborted);
        if ((status != TUTTI_ERR_PEER_LOST && !peer_aborted) || comm->team.mesh)
            return status;
    }
}

tutti_status tt_comm_shrink(tutti_comm *comm, const int *exclude, int count, tutti_comm **survivors)
{
    const tt_team *team = &comm->team;
    if (comm->shrink_is_over)
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "tutti_shrink: it was already called on this communicator");
    comm->shrink_is_over = true;
    /* Only an abort from now on is meant for the shrink. */
    atomic_store(&comm->aborted, false);
    for (int i = 0; i < count; i++)
        exclude_rank(team, exclude[i]);
    if (atomic_load(&team->own->shrink_round) == 0)
        end_own_work(comm, count > 0);
    tutti_status status = run_rounds(comm, survivors);
    if (status == TUTTI_OK) {
        /* Now, or the monitor would note the loss after it has been forgotten. */
        tt_comm_note_fault(comm);
        tt_family_forget_loss(comm->family);
    }
    if (status == TUTTI_OK || !comm->shrink_is_over)
        return status;
    /* The others must not count on this rank. */
    tt_fault reason = tt_fault_from_error(status, comm->rank);
    exclude_rank(team, comm->rank);
    tt_team_raise(team, &reason);
    return TT_FAIL(status, "%s", reason.message);
}
