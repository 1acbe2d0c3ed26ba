/* A pause from something that has just cost time, such as yielding to a busy process. It grows
 * while the loss recurs, so that trying again takes a vanishing share of the time. */
#ifndef TT_BASE_BACKOFF_H
#define TT_BASE_BACKOFF_H

#include <stdbool.h>

#include "base/clock.h"
#include "base/compiler.h"

/* In nanoseconds: about 2 ms and 0.5 s. */
#define TT_BACKOFF_FIRST (INT64_C(1) << 21)
#define TT_BACKOFF_MOST (INT64_C(1) << 29)

/* Starts as zeros. */
typedef struct {
    int64_t until;
    int64_t period; /* 0 if the next loss counts as the first */
} tt_backoff;

static inline bool tt_backoff_is_active(const tt_backoff *backoff, int64_t now)
{
    return now < backoff->until;
}

/* It ends at a multiple of its period, so ranks try again together and their losses overlap. */
static inline void tt_backoff_extend(tt_backoff *backoff, int64_t now)
{
    int64_t period = backoff->period;
    backoff->period = period = period ? TT_MIN(4 * period, TT_BACKOFF_MOST) : TT_BACKOFF_FIRST;
    backoff->until = TT_ROUND_UP(now + period, period);
}

static inline void tt_backoff_reset(tt_backoff *backoff)
{
    backoff->period = 0;
}

#endif
