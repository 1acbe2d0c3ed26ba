#include "common/sampling.h"

#include "common/timing.h"

#define MIN_TURNS 3
#define MAX_TURNS 1024
#define TURNS_PER_BUDGET 32

static double job_seconds_since(const turns *plan, int64_t start)
{
    double seconds = seconds_since(start);
    plan->keep_slowest(plan->context, &seconds, 1);
    return seconds;
}

static double try_turn(const turns *plan, int calls)
{
    int64_t start = clock_now();
    for (int side = 0; side < plan->sides; side++)
        plan->time_batch(plan->context, side, calls);
    return job_seconds_since(plan, start);
}

/* Warms up, and finds a batch length that fits many turns into the budget. */
static int choose_calls(const turns *plan)
{
    /* The first turn also pays for page faults and links, so it says nothing about the length. */
    try_turn(plan, 1);
    int calls = 1;
    while (calls < TURNS_MAX_CALLS && try_turn(plan, calls) < plan->budget / TURNS_PER_BUDGET)
        calls *= 2;
    return calls;
}

turns_result turns_take(const turns *plan)
{
    double times[2][MAX_TURNS] = {{0}};
    double ratios[MAX_TURNS];
    turns_result result = {.calls = choose_calls(plan)};
    int64_t start = clock_now();
    int turn = 0;
    for (; turn < MIN_TURNS || (turn < MAX_TURNS && job_seconds_since(plan, start) < plan->budget);
         turn++) {
        for (int i = 0; i < plan->sides; i++) {
            int side = (turn + i) % plan->sides;
            times[side][turn] = plan->time_batch(plan->context, side, result.calls);
        }
        ratios[turn] = times[0][turn] / times[plan->sides - 1][turn];
    }
    result.turns = turn;
    result.ratio = median(ratios, (size_t)turn);
    for (int side = 0; side < plan->sides; side++)
        result.seconds[side] = median(times[side], (size_t)turn);
    return result;
}
