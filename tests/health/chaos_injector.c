/* The process that signals a job's ranks, tries to join with a wrong secret, and adds the job to
 * the totals. */
#include <signal.h>
#include <stdlib.h>

#include "health/chaos.h"

/* For a newcomer to reach the job, so that the first ask usually finds it. */
#define TIME_TO_CALL_MS 20

static void signal_all(const rank_context *self, uint64_t ranks, int signal)
{
    for (int rank = 0; rank < MAX_PROCESSES; rank++)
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
    if (traits_of[trial->kind].admits) {
        await_count(&state->prepared, count_of(trial->members | trial->newcomers));
        sleep_ms(TIME_TO_CALL_MS);
        raise_count(&state->may_ask);
    }
    sleep_microseconds(trial->delay_microseconds);
    if (trial->kind == FAULT_BRIEF_STOP)
        stop_for(self, RANK(trial->victim), trial->duration_ms);
    if (trial->kind == FAULT_JOB_STOP)
        stop_for(self, trial->members,
                 (long)(1000 * trial->patience * PEER_TIMEOUT_SECONDS) + trial->duration_ms);
    if (traits_of[trial->kind].signal) {
        state->injected_at = seconds_now();
        job_signal_rank(self, trial->victim, traits_of[trial->kind].signal);
    }
    state->injected = 1;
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
    raise_count(&progress_of(self, 0)->outsider_refused);
}

static void add_sample(samples sets[SAMPLE_SETS], int ranks, double seconds)
{
    for (sample_set set = 0; set <= (ranks == MAX_RANKS ? OF_MAX_RANKS : OF_ANY_SIZE); set++) {
        long index = sets[set].count++;
        if (index < MAX_SAMPLES)
            sets[set].seconds[index] = seconds;
    }
}

static void add_to_totals(const fault_trial *trial, const trial_progress *state,
                          chaos_totals *totals)
{
    const fault_traits *traits = &traits_of[trial->kind];
    totals->faults[trial->kind]++;
    totals->faults_with_resets += trial->resetters != 0;
    if (trial->kind == FAULT_KILL && !trial->resetters)
        add_sample(totals->recoveries, count_of(trial->members),
                   state->last_sum_return_at - state->injected_at);
    if (trial->kind == FAULT_JOIN && !trial->resetters && count_of(trial->newcomers) == 1)
        add_sample(totals->admissions, count_of(trial->survivors),
                   state->last_admitted_at - state->last_ask_at);
    if (traits->admits || (traits->status == TUTTI_OK && !traits->shrinks_anyway))
        return;
    if (traits->status != TUTTI_OK)
        raise_to(&totals->worst_detection[trial->kind], state->last_notified_at -
                                                            state->injected_at -
                                                            trial->patience * traits->due_seconds);
    double shrink = state->last_shrink_return_at - state->last_shrink_call_at;
    raise_to(&totals->worst_shrink[trial->kind], shrink);
    if (count_of(trial->members) == MAX_RANKS) {
        totals->large_shrinks++;
        raise_to(&totals->worst_large_shrink, shrink);
    }
}

static void log_trial(const rank_context *self, const schedule *job, const fault_trial *trial)
{
    const char *level = getenv("TUTTI_LOG");
    if (!level || strcmp(level, "off") == 0)
        return;
    char processes[16 * MAX_PROCESSES] = "";
    for (int rank = 0, at = 0; rank < job->processes; rank++)
        if ((trial->members | trial->newcomers) & RANK(rank))
            at += sprintf(processes + at, " %d%c%s%s", rank, 'a' + job->machines[rank],
                          trial->newcomers & RANK(rank) ? "(new)" : "",
                          trial->resetters & RANK(rank) ? "(reset)" : "");
    fprintf(stderr, "job %ld: %s; victim %d; processes and machines:%s\n", job_argument(self),
            traits_of[trial->kind].name, trial->victim, processes);
}

void chaos_inject(const rank_context *self, const schedule *job, chaos_totals *totals)
{
    if (job->trials[0].kind == FAULT_WRONG_SECRET)
        try_to_join(self, job, totals);
    for (int index = 0; index < job->trial_count; index++) {
        const fault_trial *trial = &job->trials[index];
        trial_progress *state = progress_of(self, index);
        await_count(&state->ready, count_of(trial->members));
        log_trial(self, job, trial);
        send_signals(self, trial, state);
        await_count(&state->recovered, count_of(trial->survivors));
        if (traits_of[trial->kind].signal == SIGSTOP)
            job_signal_rank(self, trial->victim, trial->victim_returns ? SIGCONT : SIGKILL);
        add_to_totals(trial, state, totals);
        totals->placed[job->placement]++;
        /* The ranks wait for this, so that the next fault does not come while a signal is due. */
        raise_count(&state->recovered);
    }
}
