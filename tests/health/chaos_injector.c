/* The process that signals a job's ranks, tries to join with a wrong secret, and adds the job to
 * the totals. */
#include <signal.h>

#include "health/chaos.h"

static void signal_all(const rank_context *self, uint64_t ranks, int signal)
{
    for (int rank = 0; rank < MAX_RANKS; rank++)
        if (ranks & RANK(rank))
            job_signal_rank(self, rank, signal);
}

static void stop_for(const rank_context *self, uint64_t ranks, long milliseconds)
{
    signal_all(self, ranks, SIGSTOP);
    sleep_ms(milliseconds);
    signal_all(self, ranks, SIGCONT);
}

static void send_signals(const rank_context *self, const fault_trial *trial, trial_progress *state)
{
    sleep_microseconds(trial->delay_microseconds);
    if (trial->kind == FAULT_BRIEF_STOP)
        stop_for(self, RANK(trial->victim), trial->duration_ms);
    if (trial->kind == FAULT_JOB_STOP)
        stop_for(self, trial->members, (long)(1000 * PEER_TIMEOUT_SECONDS) + trial->duration_ms);
    if (traits_of[trial->kind].removes_victim && !traits_of[trial->kind].victim_acts) {
        state->injected_at = seconds_now();
        job_signal_rank(self, trial->victim, trial->kind == FAULT_LONG_STOP ? SIGSTOP : SIGKILL);
    }
    if (trial->second_victim != NOBODY) {
        await_count(&state->second_victim_shrinks, 1);
        sleep_microseconds(trial->delay_microseconds / 20);
        job_signal_rank(self, trial->second_victim, SIGKILL);
    }
}

static void try_to_join(const rank_context *self, const schedule *job, chaos_totals *totals)
{
    const fault_trial *trial = &job->trials[0];
    placement_take_as_outsider(job);
    sleep_microseconds(trial->delay_microseconds);
    tutti_comm *comm;
    CHECK_STATUS(tutti_init_rank(&comm, self->id, trial->victim, job->size, NULL),
                 TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "TUTTI_SECRET");
    CHECK(faulty_ranks(comm) == RANK(trial->victim));
    CHECK_OK(tutti_destroy(comm));
    totals->reports++;
    progress_of(self, 0)->outsider_refused = 1;
}

static void add_to_totals(const fault_trial *trial, const trial_progress *state,
                          chaos_totals *totals)
{
    const fault_traits *traits = &traits_of[trial->kind];
    totals->faults[trial->kind]++;
    if (traits->status == TUTTI_OK && !traits->shrinks_anyway)
        return;
    if (traits->status != TUTTI_OK)
        raise_to(&totals->worst_detection[trial->kind],
                 state->last_notified_at - state->injected_at - traits->due_seconds);
    double shrink = state->last_shrink_return_at - state->last_shrink_call_at;
    raise_to(&totals->worst_shrink[trial->kind], shrink);
    if (count_of(trial->members) == MAX_RANKS) {
        totals->large_shrinks++;
        raise_to(&totals->worst_large_shrink, shrink);
    }
}

void chaos_inject(const rank_context *self, const schedule *job, chaos_totals *totals)
{
    if (job->trials[0].kind == FAULT_WRONG_SECRET)
        try_to_join(self, job, totals);
    for (int index = 0; index < job->trial_count; index++) {
        const fault_trial *trial = &job->trials[index];
        trial_progress *state = progress_of(self, index);
        await_count(&state->ready, count_of(trial->members));
        send_signals(self, trial, state);
        await_count(&state->recovered, count_of(trial->survivors));
        if (trial->kind == FAULT_LONG_STOP)
            job_signal_rank(self, trial->victim, trial->victim_returns ? SIGCONT : SIGKILL);
        add_to_totals(trial, state, totals);
        totals->placed[job->placement]++;
        /* The ranks wait for this, so that the next fault does not come while a signal is due. */
        state->recovered++;
    }
}
