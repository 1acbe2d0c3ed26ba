/* Yielding between polls is free on an idle core, and lets another rank run on a shared one. But
 * beside a busy process it gives a whole time slice away, where a sleeper is woken at once. */
#ifndef TT_BASE_YIELD_H
#define TT_BASE_YIELD_H

#include <sched.h>

#include "base/backoff.h"

/* So many quick yields in a row show that the core is free again. A few do not: the scheduler
 * ignores a yield while the other process has had more than its share. */
#define TT_QUICK_YIELDS 256
/* Ranks that share a core yield for every message, and reading the clock each time would show. */
#define TT_YIELDS_PER_TIMING 8

typedef struct {
    tt_backoff backoff;
    uint64_t quick;   /* yields since the last slow one */
    int64_t cpu_time; /* the thread's, at that one */
    int64_t excess;   /* of slow yields, over the time that other ranks may have used */
} tt_yield_history;

extern _Thread_local tt_yield_history tt_yields;

void tt_yield_judge(int64_t began, int ranks_per_core);

/* Yields, unless this thread has lately lost its core for long that way; the caller should then
 * sleep. `now` is tt_now(), and `ranks_per_core` as in a team. Inline, since every return is
 * mispredicted after a context switch. */
static inline bool tt_try_yield(int64_t now, int ranks_per_core)
{
    if (tt_backoff_is_active(&tt_yields.backoff, now))
        return false;
    uint64_t quick = ++tt_yields.quick;
    sched_yield();
    if (ranks_per_core <= 1 || quick <= TT_QUICK_YIELDS || quick % TT_YIELDS_PER_TIMING == 0)
        tt_yield_judge(now, ranks_per_core);
    return true;
}

#endif
