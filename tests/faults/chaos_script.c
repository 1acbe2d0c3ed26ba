/* Draws a job's faults from its seed. */
#include "faults/chaos.h"

const fault_traits traits_of[FAULT_KINDS] = {
    [FAULT_PAUSE] = {"pause", 6, 2, TUTTI_OK, .victim_acts = true},
    [FAULT_BRIEF_STOP] = {"brief stop", 6, 2, TUTTI_OK},
    [FAULT_JOB_STOP] = {"whole job stopped", 1, 2, TUTTI_OK},
    [FAULT_KILL] = {"kill", 10, 2, TUTTI_ERR_PEER_LOST, "was killed", .removes_victim = true},
    [FAULT_DOUBLE_KILL] = {"kill, another in shrink", 4, 3, TUTTI_ERR_PEER_LOST, "was killed",
                           .removes_victim = true},
    [FAULT_LASTING_STOP] = {"lasting stop", 3, 3, TUTTI_ERR_PEER_LOST, "stopped or frozen",
                            .removes_victim = true, .due_seconds = PEER_TIMEOUT_SECONDS},
    [FAULT_EARLY_EXIT] = {"early exit", 3, 2, TUTTI_ERR_PEER_LOST, "destroyed its communicator",
                          .removes_victim = true, .victim_acts = true},
    [FAULT_ABORT] = {"abort", 8, 2, TUTTI_ERR_ABORTED, "aborted the communicator"},
    [FAULT_WRONG_CALL] = {"wrong call", 8, 3, TUTTI_ERR_MISMATCH, "does not match",
                          .victim_acts = true},
    [FAULT_LATENESS] = {"late beyond the timeout", 1, 2, TUTTI_ERR_TIMEOUT, "alive, but late",
                        .victim_acts = true, .due_seconds = TIMEOUT_SECONDS}};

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
        int rank = (int)random_below(random, MOST_RANKS);
        if (ranks & RANK(rank))
            return rank;
    }
}

static episode draw_episode(uint64_t *random, uint64_t members)
{
    episode drawn = {.members = members, .survivors = members, .second_victim = NOBODY};
    drawn.kind = draw_kind(random, count_of(members));
    drawn.victim = draw_rank(random, members);
    drawn.victim_returns = drawn.kind == FAULT_LASTING_STOP && random_one_in(random, 2);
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

script script_draw(uint64_t seed, int most_episodes)
{
    static const int sizes[] = {2, 3, 4, 4, 5, 6, 7, 8, MOST_RANKS};
    uint64_t random = random_fork(seed, 0);
    script job = {.size = RANDOM_PICK(&random, sizes)};
    uint64_t members = RANK(job.size) - 1;
    while (job.episode_count < most_episodes && job.episode_count < MAX_EPISODES &&
           count_of(members) > 1) {
        episode *next = &job.episodes[job.episode_count++];
        *next = draw_episode(&random, members);
        if (next->kind != FAULT_EARLY_EXIT && !next->victim_returns)
            job.doomed |= members & ~next->survivors;
        members = next->survivors;
    }
    return job;
}
