/* Draws a job's faults from its seed. */
#include "health/chaos.h"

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
    [FAULT_KILL] = {"kill", 10, 2, TUTTI_ERR_PEER_LOST, "was killed", .removes_victim = true},
    [FAULT_DOUBLE_KILL] = {"kill, another in shrink", 4, 3, TUTTI_ERR_PEER_LOST, "was killed",
                           .removes_victim = true},
    [FAULT_LONG_STOP] = {"long stop", 3, 3, TUTTI_ERR_PEER_LOST, "stopped or frozen",
                         .removes_victim = true, .due_seconds = PEER_TIMEOUT_SECONDS},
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
                             "of shape (2, 3)", describe_differently}};

static fault_kind draw_kind(uint64_t *random, int ranks)
{
    enum { HIGHEST_WEIGHT = 10 };
    for (;;) {
        fault_kind kind = (fault_kind)random_below(random, FAULT_KINDS);
        if (ranks >= traits_of[kind].fewest_ranks &&
            random_below(random, HIGHEST_WEIGHT) < traits_of[kind].weight)
            return kind;
    }
}

static int draw_rank(uint64_t *random, uint64_t ranks)
{
    for (;;) {
        int rank = (int)random_below(random, MAX_RANKS);
        if (ranks & RANK(rank))
            return rank;
    }
}

static fault_trial draw_trial(uint64_t *random, uint64_t members, bool during_init)
{
    fault_trial drawn = {.members = members, .survivors = members, .second_victim = NOBODY};
    drawn.kind = during_init && random_one_in(random, 4) ? FAULT_WRONG_SECRET
                                                         : draw_kind(random, count_of(members));
    drawn.victim = draw_rank(random, members);
    drawn.partner =
        drawn.kind == FAULT_CYCLE ? draw_rank(random, members & ~RANK(drawn.victim)) : NOBODY;
    drawn.victim_returns = drawn.kind == FAULT_LONG_STOP && random_one_in(random, 2);
    drawn.step = (int)random_below(random, 8);
    drawn.delay_microseconds = (long)random_below(random, 20000);
    drawn.duration_ms = (long)random_below(random, 600);
    drawn.seed = random_next(random);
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
        for (int rank = 0; rank < job->size; rank++) {
            job->machines[rank] = (int)random_below(&random, machines);
            spans |= job->machines[rank] != job->machines[0];
        }
    }
}

schedule schedule_draw(uint64_t seed, int max_trials, placement best)
{
    static const int sizes[] = {2, 3, 4, 4, 5, 6, 7, 8, MAX_RANKS};
    uint64_t random = random_fork(seed, 0);
    schedule job = {.size = RANDOM_PICK(&random, sizes)};
    draw_placement(random_fork(seed, 1), best, &job);
    uint64_t members = RANK(job.size) - 1;
    while (job.trial_count < max_trials && job.trial_count < MAX_TRIALS && count_of(members) > 1) {
        fault_trial *next = &job.trials[job.trial_count++];
        *next = draw_trial(&random, members, next == job.trials && job.placement > PLACED_TOGETHER);
        if (next->kind != FAULT_EARLY_EXIT && !next->victim_returns)
            job.killed |= members & ~next->survivors;
        members = next->survivors;
    }
    return job;
}
