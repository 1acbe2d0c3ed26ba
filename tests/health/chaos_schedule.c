/* Draws a job's faults from its seed. */
#include <signal.h>

#include "health/chaos.h"

#define LARGE_JOB 8

const fault_traits traits_of[FAULT_KINDS] = {
    [FAULT_PAUSE] = {"pause", 6, 2, TUTTI_OK, .victim_acts = true},
    [FAULT_BRIEF_STOP] = {"brief stop", 6, 2, TUTTI_OK},
    [FAULT_JOB_STOP] = {"whole job stopped", 1, 2, TUTTI_OK},
    [FAULT_WRONG_SECRET] = {"wrong secret during init", 0, 2, TUTTI_OK, .shrinks_anyway = true},
    [FAULT_SKIPS_EVERYWHERE] = {"calls left out on all ranks", 2, 2, TUTTI_OK,
                                .calls = skip_on_all_ranks, .shrinks_anyway = true},
    [FAULT_WILDCARDS] = {"types and shapes by wildcard", 2, 2, TUTTI_OK,
                         .calls = describe_with_wildcards, .shrinks_anyway = true},
    [FAULT_LISTED_TWICE] = {"buffer listed twice", 2, 2, TUTTI_OK, .calls = list_buffer_twice,
                            .shrinks_anyway = true},
    [FAULT_LARGE_AVERAGE] = {"average near overflow", 2, 2, TUTTI_OK,
                             .calls = average_large_integers, .shrinks_anyway = true},
    [FAULT_FORK] = {"fork during a request", 2, 2, TUTTI_OK, .calls = fork_during_request,
                    .shrinks_anyway = true},
    [FAULT_RESET_ONE] = {"resets at one rank", 8, 2, TUTTI_OK, .shrinks_anyway = true},
    [FAULT_RESET_ALL] = {"resets at all ranks", 8, 2, TUTTI_OK, .shrinks_anyway = true},
    [FAULT_JOIN] = {"join", 6, 1, TUTTI_OK, .admits = true},
    [FAULT_KILL] = {"kill", 10, 2, TUTTI_ERR_PEER_LOST, "was killed", .removes_victim = true,
                    .signal = SIGKILL},
    [FAULT_DOUBLE_KILL] = {"kill, another in shrink", 4, 3, TUTTI_ERR_PEER_LOST, "was killed",
                           .removes_victim = true, .signal = SIGKILL},
    [FAULT_LONG_STOP] = {"long stop", 3, 3, TUTTI_ERR_PEER_LOST, "stopped or frozen",
                         .removes_victim = true, .signal = SIGSTOP,
                         .due_seconds = PEER_TIMEOUT_SECONDS},
    [FAULT_EARLY_EXIT] = {"early exit", 3, 2, TUTTI_ERR_PEER_LOST, "destroyed its communicator",
                          .removes_victim = true, .victim_acts = true},
    [FAULT_ABORT] = {"abort", 8, 2, TUTTI_ERR_ABORTED, "aborted the communicator"},
    [FAULT_WRONG_CALL] = {"wrong call", 8, 3, TUTTI_ERR_MISMATCH, "does not match",
                          .calls = make_wrong_call},
    [FAULT_LATENESS] = {"late beyond the timeout", 1, 2, TUTTI_ERR_TIMEOUT, "alive, but late",
                        .victim_acts = true, .due_seconds = TIMEOUT_SECONDS},
    [FAULT_CYCLE] = {"cycle through communicators", 2, 2, TUTTI_ERR_MISMATCH,
                     "in different communicators, in a circle", "which is the first",
                     wait_in_a_cycle, .due_seconds = PEER_TIMEOUT_SECONDS},
    [FAULT_EMPTY_CALL] = {"empty call on one rank", 2, 2, TUTTI_ERR_MISMATCH, "does not match",
                          "called allreduce(count=0", skip_on_one_rank},
    [FAULT_REFUSED_CALL] = {"refused call on one rank", 2, 2, TUTTI_ERR_MISMATCH, "does not match",
                            "called allreduce(refused)", skip_on_one_rank},
    [FAULT_SKIPPED_CALL] = {"skipped call on one rank", 2, 2, TUTTI_ERR_MISMATCH, "does not match",
                            "called allreduce(skipped)", skip_on_one_rank},
    [FAULT_ABSENT_TENSORS] = {"absent tensors on one rank", 2, 2, TUTTI_ERR_MISMATCH,
                              "does not match", "called allreduce(no tensors)", skip_on_one_rank},
    [FAULT_TYPES_DIFFER] = {"types differ", 2, 3, TUTTI_ERR_MISMATCH, "on int32", "on float32",
                            describe_differently},
    [FAULT_SHAPES_DIFFER] = {"shapes differ", 2, 3, TUTTI_ERR_MISMATCH, "of shape (3, 2)",
                             "of shape (2, 3)", describe_differently},
    [FAULT_NEWCOMER_KILLED] = {"join, newcomer killed", 4, 1, TUTTI_ERR_PEER_LOST, "was killed",
                               .removes_victim = true, .signal = SIGKILL, .admits = true},
    [FAULT_NEWCOMER_STOPPED] = {"join, newcomer stopped", 2, 2, TUTTI_ERR_PEER_LOST,
                                "stopped or frozen", .removes_victim = true, .signal = SIGSTOP,
                                .admits = true},
    [FAULT_MEMBER_KILLED] = {"join, member killed", 6, 2, TUTTI_ERR_PEER_LOST, "was killed",
                             .removes_victim = true, .signal = SIGKILL, .admits = true},
    [FAULT_MEMBER_STOPPED] = {"join, member stopped", 2, 3, TUTTI_ERR_PEER_LOST,
                              "stopped or frozen", .removes_victim = true, .signal = SIGSTOP,
                              .admits = true}};

static int draw_rank(uint64_t *random, uint64_t ranks)
{
    for (;;) {
        int rank = (int)random_below(random, MAX_PROCESSES);
        if (ranks & RANK(rank))
            return rank;
    }
}

/* A death amid resets may count against the majority, and must then leave one. */
static bool outlasts_resets(fault_kind kind, int ranks)
{
    return traits_of[kind].signal != SIGKILL || ranks > (kind == FAULT_DOUBLE_KILL ? 4 : 2);
}

static fault_kind draw_kind(uint64_t *random, const schedule *job, int ranks, bool after_resets)
{
    enum { HIGHEST_WEIGHT = 10 };
    for (;;) {
        fault_kind kind = (fault_kind)random_below(random, FAULT_KINDS);
        const fault_traits *traits = &traits_of[kind];
        bool resets = kind == FAULT_RESET_ONE || kind == FAULT_RESET_ALL;
        if (ranks >= traits->fewest_ranks && (!traits->admits || ranks < MAX_RANKS) &&
            (!resets || placement_has_connections(job->placement)) &&
            (!after_resets || outlasts_resets(kind, ranks)) &&
            random_below(random, HIGHEST_WEIGHT) < traits->weight)
            return kind;
    }
}

static void draw_newcomers(uint64_t *random, schedule *job, fault_trial *trial)
{
    bool several = trial->kind == FAULT_JOIN && random_one_in(random, 3);
    for (size_t left = several ? 2 + random_below(random, MAX_NEWCOMERS - 1) : 1;
         left > 0 && count_of(trial->members | trial->newcomers) < MAX_RANKS; left--)
        trial->newcomers |= RANK(job->processes++);
    if (trial->kind == FAULT_NEWCOMER_KILLED || trial->kind == FAULT_NEWCOMER_STOPPED)
        trial->victim = job->processes - 1;
    else if (random_one_in(random, 2))
        trial->victim = __builtin_ctzll(trial->members); /* rank 0, or admitted along with it */
    trial->delay_microseconds = draw_microseconds(random);
}

static uint64_t draw_resetters(uint64_t *random, const schedule *job, const fault_trial *trial)
{
    uint64_t all = trial->members | trial->newcomers;
    if (trial->kind == FAULT_RESET_ONE || trial->kind == FAULT_RESET_ALL)
        return trial->kind == FAULT_RESET_ALL ? all : RANK(trial->victim);
    if (!placement_has_connections(job->placement) ||
        !outlasts_resets(trial->kind, count_of(trial->members)) || !random_one_in(random, 4))
        return 0;
    return random_one_in(random, 2) ? all : RANK(draw_rank(random, all));
}

/* `last` is NULL for a job's first trial. */
static fault_trial draw_trial(uint64_t *random, schedule *job, const fault_trial *last)
{
    uint64_t members = last ? last->survivors : RANK(job->size) - 1;
    bool after_resets = last && last->resetters;
    fault_trial drawn = {.members = members, .second_victim = NOBODY};
    /* Hundreds of handshakes at once take a while on a few busy cores. */
    drawn.patience = job->size >= LARGE_JOB && job->placement != PLACED_TOGETHER ? 3 : 1;
    if (!last && job->placement > PLACED_TOGETHER && random_one_in(random, 4))
        drawn.kind = FAULT_WRONG_SECRET;
    else if (last && last->members & ~members && count_of(members) < MAX_RANKS &&
             random_one_in(random, 4))
        drawn.kind = FAULT_JOIN;
    else
        drawn.kind = draw_kind(random, job, count_of(members), after_resets);
    drawn.victim = draw_rank(random, members);
    drawn.partner =
        drawn.kind == FAULT_CYCLE ? draw_rank(random, members & ~RANK(drawn.victim)) : NOBODY;
    drawn.step = (int)random_below(random, 8);
    drawn.delay_microseconds = (long)random_below(random, 20000);
    drawn.duration_ms = (long)random_below(random, 600);
    drawn.seed = random_next(random);
    if (traits_of[drawn.kind].admits)
        draw_newcomers(random, job, &drawn);
    drawn.resetters = draw_resetters(random, job, &drawn);
    drawn.may_be_broken = drawn.resetters || after_resets;
    /* With its connections broken, it would not learn why the others have left. */
    drawn.victim_returns =
        drawn.kind == FAULT_LONG_STOP && !drawn.may_be_broken && random_one_in(random, 2);
    drawn.survivors = members | drawn.newcomers;
    if (traits_of[drawn.kind].removes_victim)
        drawn.survivors &= ~RANK(drawn.victim);
    if (drawn.kind == FAULT_DOUBLE_KILL) {
        drawn.second_victim = draw_rank(random, drawn.survivors);
        drawn.survivors &= ~RANK(drawn.second_victim);
    }
    return drawn;
}

/* The machines are uneven and interleaved, and at least two are used. */
static void draw_placement(uint64_t random, placement best, schedule *job)
{
    static const placement placements[] = {PLACED_TOGETHER, PLACED_TOGETHER,
                                           PLACED_ON_EMULATED_MACHINES, PLACED_IN_NAMESPACES};
    placement drawn = RANDOM_PICK(&random, placements);
    job->placement = drawn < best ? drawn : best;
    size_t machines = 2 + random_below(&random, MAX_MACHINES - 1);
    for (bool spans = false; job->placement > PLACED_TOGETHER && !spans;) {
        for (int rank = 0; rank < MAX_PROCESSES; rank++) {
            job->machines[rank] = (int)random_below(&random, machines);
            spans |= rank < job->size && job->machines[rank] != job->machines[0];
        }
    }
}

schedule schedule_draw(uint64_t seed, int max_trials, placement best)
{
    static const int sizes[] = {2, 3, 4, 4, 5, 6, 7, 8, MAX_RANKS};
    uint64_t random = random_fork(seed, 0);
    schedule job = {.size = RANDOM_PICK(&random, sizes)};
    draw_placement(random_fork(seed, 1), best, &job);
    job.processes = job.size;
    for (const fault_trial *last = NULL;
         job.trial_count < max_trials && job.trial_count < MAX_TRIALS;) {
        fault_trial *next = &job.trials[job.trial_count++];
        *next = draw_trial(&random, &job, last);
        if (next->kind != FAULT_EARLY_EXIT && !next->victim_returns)
            job.killed |= (next->members | next->newcomers) & ~next->survivors;
        last = next;
    }
    return job;
}
