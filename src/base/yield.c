#include "base/yield.h"

/* Below any time slice, and above the work of an interrupt or of the library's own threads. */
#define SLOW_YIELD (500 * TT_MICROSECOND)
/* A few time slices, by which one rank may be ahead of another. */
#define MAX_IMBALANCE (12 * TT_MILLISECOND)

_Thread_local tt_yield_history tt_yields;

/* Time that goes to other ranks is not lost. They are taken to work up to twice as long as this. */
static bool exceeds_other_ranks(tt_yield_history *history, int64_t took, int ranks_per_core)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    int64_t cpu_time = used.tv_sec * TT_SECOND + used.tv_nsec;
    int64_t excess = history->excess + took - 2 * (cpu_time - history->cpu_time) * ranks_per_core;
    history->cpu_time = cpu_time;
    history->excess = TT_MAX(TT_MIN(excess, MAX_IMBALANCE), -MAX_IMBALANCE);
    return excess >= MAX_IMBALANCE;
}

void tt_yield_judge(int64_t began, int ranks_per_core)
{
    tt_yield_history *history = &tt_yields;
    int64_t now = tt_now();
    if (now - began >= SLOW_YIELD) {
        history->quick = 0;
        if (ranks_per_core <= 1 || exceeds_other_ranks(history, now - began, ranks_per_core))
            tt_backoff_extend(&history->backoff, now);
    } else if (history->quick == TT_QUICK_YIELDS) {
        tt_backoff_reset(&history->backoff);
        history->excess = -MAX_IMBALANCE;
    }
}
