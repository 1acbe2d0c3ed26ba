/* The process that signals a job's ranks, plays the stranger, and adds the job to the tally. */
#include <signal.h>

#include "health/chaos.h"

static void signal_all(const rank_context *self, uint64_t ranks, int signal)
{
    for (int rank = 0; rank < MOST_RANKS; rank++)
        if (ranks & RANK(rank))
            job_signal_rank(self, rank, signal);
}

static void stop_for(const rank_context *self, uint64_t ranks, long milliseconds)
{
    signal_all(self, ranks, SIGSTOP);
    sleep_ms(milliseconds);
    signal_all(self, ranks, SIGCONT);
}

static void send_signals(const rank_context *self, const episode *plan, progress *state)
{
    sleep_microseconds(plan->delay_microseconds);
    if (plan->kind == FAULT_BRIEF_STOP)
        stop_for(self, RANK(plan->victim), plan->duration_ms);
    if (plan->kind == FAULT_JOB_STOP)
        stop_for(self, plan->members, (long)(1000 * PEER_TIMEOUT_SECONDS) + plan->duration_ms);
    if (traits_of[plan->kind].removes_victim && !traits_of[plan->kind].victim_acts) {
        state->inflicted_at = seconds_now();
        job_signal_rank(self, plan->victim, plan->kind == FAULT_LASTING_STOP ? SIGSTOP : SIGKILL);
    }
    if (plan->second_victim != NOBODY) {
        await_count(&state->second_victim_shrinks, 1);
        sleep_microseconds(plan->delay_microseconds / 20);
        job_signal_rank(self, plan->second_victim, SIGKILL);
    }
}

static void try_to_join(const rank_context *self, const script *job, tally *totals)
{
    const episode *plan = &job->episodes[0];
    placement_take_as_stranger(job);
    sleep_microseconds(plan->delay_microseconds);
    tutti_comm *comm;
    CHECK_STATUS(tutti_init_rank(&comm, self->id, plan->victim, job->size, NULL),
                 TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "TUTTI_SECRET");
    CHECK(faulty_ranks(comm) == RANK(plan->victim));
    CHECK_OK(tutti_destroy(comm));
    totals->reports++;
    progress_of(self, 0)->stranger_refused = 1;
}

static void add_to_tally(const episode *plan, const progress *state, tally *totals)
{
    const fault_traits *traits = &traits_of[plan->kind];
    totals->faults[plan->kind]++;
    if (traits->status == TUTTI_OK && !traits->shrinks_anyway)
        return;
    if (traits->status != TUTTI_OK)
        raise_to(&totals->worst_detection[plan->kind],
                 state->last_told_at - state->inflicted_at - traits->due_seconds);
    double shrink = state->last_shrink_return_at - state->last_shrink_call_at;
    raise_to(&totals->worst_shrink[plan->kind], shrink);
    if (count_of(plan->members) == MOST_RANKS) {
        totals->large_shrinks++;
        raise_to(&totals->worst_large_shrink, shrink);
    }
}

void chaos_direct(const rank_context *self, const script *job, tally *totals)
{
    if (job->episodes[0].kind == FAULT_STRANGER)
        try_to_join(self, job, totals);
    for (int index = 0; index < job->episode_count; index++) {
        const episode *plan = &job->episodes[index];
        progress *state = progress_of(self, index);
        await_count(&state->ready, count_of(plan->members));
        send_signals(self, plan, state);
        await_count(&state->recovered, count_of(plan->survivors));
        if (plan->kind == FAULT_LASTING_STOP)
            job_signal_rank(self, plan->victim, plan->victim_returns ? SIGCONT : SIGKILL);
        add_to_tally(plan, state, totals);
        totals->placed[job->placement]++;
        /* The ranks wait for this, so that the next fault does not come while a signal is due. */
        state->recovered++;
    }
}
