/* Monotonic time in nanoseconds, and the pause of a spin loop. */
#ifndef TT_BASE_CLOCK_H
#define TT_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define TT_MICROSECOND INT64_C(1000)
#define TT_MILLISECOND INT64_C(1000000)
#define TT_SECOND INT64_C(1000000000)

static inline int64_t tt_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * TT_SECOND + now.tv_nsec;
}

/* A spin loop's pause, which yields the core to its other hardware thread. */
static inline void tt_relax(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

#endif
