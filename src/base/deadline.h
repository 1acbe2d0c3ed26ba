/* A limit on a wait. Time in which this process was stopped does not count, so that a job that is
 * suspended and resumed as a whole times nothing out. */
#ifndef TT_BASE_DEADLINE_H
#define TT_BASE_DEADLINE_H

#include <stdbool.h>

#include "base/clock.h"
#include "base/compiler.h"

/* A longer gap between two updates is taken to mean that this process was stopped. */
#define TT_MAX_ELAPSED (300 * TT_MILLISECOND)

typedef struct {
    int64_t timeout;      /* 0 never expires */
    int64_t next_warning; /* 0 never warns */
    int64_t waited;
    int64_t updated_at;
} tt_deadline;

static inline tt_deadline tt_deadline_start(int64_t timeout, int64_t warn_after)
{
    return (tt_deadline){timeout, warn_after, 0, tt_now()};
}

/* Adds the time since the last update to `waited`, and returns the sum. */
static inline int64_t tt_deadline_update(tt_deadline *deadline)
{
    int64_t now = tt_now();
    deadline->waited += TT_MIN(now - deadline->updated_at, TT_MAX_ELAPSED);
    deadline->updated_at = now;
    return deadline->waited;
}

static inline bool tt_deadline_has_expired(const tt_deadline *deadline)
{
    return deadline->timeout != 0 && deadline->waited >= deadline->timeout;
}

/* True once after `warn_after`, and then each time that the wait has doubled. */
static inline bool tt_deadline_take_warning(tt_deadline *deadline)
{
    bool due = deadline->next_warning != 0 && deadline->waited >= deadline->next_warning;
    if (due)
        deadline->next_warning *= 2;
    return due;
}

#endif
