/* One rank's counters for one communicator. `tutti status` reads them from outside (stats/file.h),
 * and tutti_stats from any thread.
 *
 * Every counter has one writer at a time and stands alone, so all of them are relaxed. */
#ifndef TT_STATS_COUNTERS_H
#define TT_STATS_COUNTERS_H

#include <stdalign.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/seqlock.h"
#include "base/settings.h"
#include "control/attributes.h"
#include "control/state.h"
#include "plan/call.h"
#include "stats/totals.h"

#define TT_RECENT_DELAYS 256
#define TT_GPU_DELAY_INTERVAL (200 * TT_MILLISECOND)
#define TT_ALWAYS_TIMED_BYTES ((uint64_t)256 << 10)

/* A wait reads the clock only after this many spins, so the shortest waits never do. */
#define TT_SPINS_PER_CLOCK_READ 16

typedef _Atomic uint64_t tt_counter;

typedef struct {
    tt_counter calls;
    tt_counter bytes;
    tt_counter time;
} tt_sum;

/* One kind of call. When calls come fast, only a sample is timed, and the rest are estimated. */
typedef struct {
    alignas(TT_CACHE_LINE) tt_sum sum;
    uint64_t estimate; /* a call's time, without its measured waits */
    int64_t untimed_left;
    int64_t untimed;
    int64_t timed_at;
} tt_op_counters;

/* A long wait in a collective. Those of all ranks show which rank came last. */
typedef struct {
    uint64_t key; /* the call's number; for kernels, tt_now() / TT_GPU_DELAY_INTERVAL */
    uint64_t nanoseconds;
    int64_t peer;
} tt_delay;

typedef struct {
    tt_counter count;
    TT_SEQLOCK(tt_delay) entries[TT_RECENT_DELAYS];
} tt_delays;

typedef struct {
    char text[TT_ERROR_BYTES];
} tt_cycle_text;

/* The host executor's current wait. */
typedef struct {
    uint32_t spins_left;
    uint32_t spins_per_read;
    int64_t updated_at; /* counted up to this time; 0 until the clock is first read */
    uint64_t updated_cycles;
    tt_counter total; /* of all waits so far */
    int longest_peer;
    uint64_t longest; /* since the last call ended */
} tt_wait_timer;

typedef enum { TT_STATS_JOINING, TT_STATS_READY, TT_STATS_FAILED } tt_stats_phase;

enum { TT_ON_HOST, TT_BY_KERNELS, TT_EXECUTORS };

#define TT_HOST_CHANNELS 2

typedef struct tt_stats {
    /* These keep their place in every version. */
    tt_counter magic; /* releases the fields up to `phase` */
    uint64_t layout;

    int32_t rank;
    int32_t size;
    tt_counter communicator;
    uint64_t parent;
    _Atomic uint32_t phase; /* tt_stats_phase; releases `error` */
    char error[512];
    TT_SEQLOCK(tt_name) name;

    /* Of use only in its own process. */
    uint64_t offset;        /* in the file */
    struct tt_trace *trace; /* or NULL */
    tt_counter *waited;     /* per rank, by the host executor */
    bool profiles;

    /* Written by the thread that runs the host executor. The issuing thread writes `last_call` too,
     * and TT_BY_KERNELS. */
    alignas(TT_CACHE_LINE) tt_call_record last_call;
    tt_counter open_calls;
    tt_counter sent[TT_VIA_COUNT];
    tt_counter received[TT_VIA_COUNT];
    tt_wait_timer wait;
    tt_op_counters operations[TT_EXECUTORS][TT_KIND_COUNT];
    tt_sum primitives[TT_PRIMITIVES];
    tt_sum channels[TT_HOST_CHANNELS];

    /* Of sends and of receives with tags, under the lock of their layer. */
    struct {
        tt_sum sum;
        tt_counter traffic[TT_VIA_COUNT];
    } tagged[2];

    /* Written by tt_team_report_stall, since `tutti status` cannot open the segment. */
    tt_stall_record stalls[TT_STALL_SOURCES];

    tt_counter gpu_waited;           /* by the control thread */
    TT_SEQLOCK(tt_cycle_text) cycle; /* likewise */
    tt_delays delays[2];             /* per tutti_memory; the control thread writes the GPU's */
} tt_stats;

static inline uint64_t tt_counter_read(const tt_counter *counter)
{
    return atomic_load_explicit(counter, memory_order_relaxed);
}

static inline void tt_counter_set(tt_counter *counter, uint64_t value)
{
    atomic_store_explicit(counter, value, memory_order_relaxed);
}

static inline void tt_counter_add(tt_counter *counter, uint64_t amount)
{
    tt_counter_set(counter, tt_counter_read(counter) + amount);
}

/* The caller's size: for an all-gather one rank's part, for variable sizes the total. */
static inline uint64_t tt_call_bytes(const tt_call *call, int ranks)
{
    if (TT_LIKELY(!tt_kind_is_pairwise(call->signature.kind) || call->signature.skip))
        return tt_signature_bytes(&call->signature);
    return tt_call_pairwise_bytes(call, ranks);
}

/* The number, which is word 0, is 0 during the change. Release: pairs with read_last_call in
 * status.c. */
TT_ALWAYS_INLINE void tt_stats_set_last_call(tt_stats *stats, const tt_signature *call)
{
    _Atomic uint64_t *record = stats->last_call.words;
    uint64_t words[TT_COUNT_OF(stats->last_call.words)];
    memcpy(words, call, sizeof words);
    tt_counter_set(&record[0], 0);
#pragma GCC unroll 3
    for (size_t i = 1; i < TT_COUNT_OF(words); i++)
        atomic_store_explicit(&record[i], words[i], memory_order_release);
    atomic_store_explicit(&record[0], words[0], memory_order_release);
}

/* ---- Calls in the host executor: begin, count and end, in this order. They may overlap. ---- */

typedef struct {
    tt_op_counters *counters;
    int64_t began; /* 0 if it is not timed */
    uint64_t waited_before;
} tt_call_timer;

static inline tt_op_counters *tt_stats_counters_of(tt_stats *stats, const tt_call *call)
{
    return &stats->operations[TT_ON_HOST][call->signature.kind];
}

TT_ALWAYS_INLINE tt_call_timer tt_stats_begin(tt_stats *stats, const tt_call *call)
{
    tt_op_counters *counters = tt_stats_counters_of(stats, call);
    bool timed = --counters->untimed_left < 0 || call->count * call->unit >= TT_ALWAYS_TIMED_BYTES;
    return (tt_call_timer){counters, TT_UNLIKELY(timed) ? tt_now() : 0,
                           tt_counter_read(&stats->wait.total)};
}

/* Separate from tt_stats_begin, so that a short call can count while its message travels. */
TT_ALWAYS_INLINE void tt_stats_count(tt_stats *stats, const tt_call_timer *timer,
                                     const tt_call *call, uint64_t bytes)
{
    tt_sum *sum = &timer->counters->sum;
    tt_counter_add(&sum->calls, 1);
    tt_counter_add(&sum->bytes, bytes);
    tt_counter_add(&sum->time, timer->began ? 0 : timer->counters->estimate);
    tt_stats_set_last_call(stats, &call->signature);
    tt_counter_add(&stats->open_calls, 1);
}

static inline tt_call_timer tt_stats_open(tt_stats *stats, const tt_call *call)
{
    tt_call_timer timer = tt_stats_begin(stats, call);
    tt_stats_count(stats, &timer, call, tt_call_bytes(call, stats->size));
    return timer;
}

/* The calls that were timed. */
typedef struct {
    const tt_call *calls;
    size_t count;           /* more than one if they were fused */
    tt_algorithm algorithm; /* TT_ALGO_AUTO if there was none */
    bool failed;
} tt_work;

void tt_stats_measure(tt_stats *stats, tt_call_timer timer, tt_work work);

TT_ALWAYS_INLINE void tt_stats_end(tt_stats *stats, const tt_call_timer *timer, tt_work work)
{
    if (TT_UNLIKELY(timer->began || timer->waited_before != tt_counter_read(&stats->wait.total)))
        tt_stats_measure(stats, *timer, work);
    tt_counter_add(&stats->open_calls, UINT64_MAX);
}

/* For calls of one kind that run as one. */
tt_call_timer tt_stats_open_fused(tt_stats *stats, const tt_call *calls, size_t count);

/* ---- Waits ---- */

void tt_stats_update_wait(tt_stats *stats, int peer, int channel, int64_t since);

/* Before each pause. A profile counts even the first. */
TT_ALWAYS_INLINE void tt_stats_pausing(tt_stats *stats, int channel)
{
    if (TT_UNLIKELY(stats->profiles) && !stats->wait.updated_at)
        tt_stats_update_wait(stats, -1, channel, 0);
}

/* After each pause. `peer` may be -1; `since` is the waiter's, and not 0 once it has stopped
 * spinning. */
TT_ALWAYS_INLINE void tt_stats_paused(tt_stats *stats, int peer, int channel, int64_t since)
{
    if (TT_UNLIKELY(--stats->wait.spins_left == 0 || since))
        tt_stats_update_wait(stats, peer, channel, since);
}

/* Ends a wait, if there is one. */
TT_ALWAYS_INLINE void tt_stats_resume(tt_stats *stats)
{
    tt_wait_timer *wait = &stats->wait;
    if (TT_UNLIKELY(wait->updated_at))
        wait->updated_at = 0;
    wait->spins_left = wait->spins_per_read;
}

/* Shows a stalled call in the trace, until it ends. `timer` may be NULL. */
void tt_stats_trace_wait(tt_stats *stats, const tt_call_timer *timer, tt_work work, int peer);

/* ---- The profile ---- */

static inline uint64_t tt_cycles(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return (uint64_t)tt_now();
#endif
}

static inline void tt_sum_add(tt_sum *sum, uint64_t bytes, uint64_t time)
{
    tt_counter_add(&sum->calls, 1);
    tt_counter_add(&sum->bytes, bytes);
    tt_counter_add(&sum->time, time);
}

/* Counts a primitive that has run since tt_cycles() was `began`. */
static inline void tt_stats_profile(tt_stats *stats, unsigned primitive, uint64_t bytes,
                                    uint64_t began)
{
    tt_sum_add(&stats->primitives[primitive], bytes, tt_cycles() - began);
}

/* ---- Others ---- */

/* Counts a call that kernels will run. */
void tt_stats_enqueue(tt_stats *stats, const tt_call *call);

/* Adds the bytes and primitives that another thread has counted apart, and clears them there. */
void tt_stats_move_traffic(tt_stats *stats, tt_stats *apart);

void tt_delays_add(tt_delays *delays, tt_delay delay);

/* Forgets the host's calls so far. Only during init, when no other thread reads these counters. */
void tt_stats_clear(tt_stats *stats);

/* Describes the cycle (health/cycle.h) that this rank waits in; "" if there is none. */
void tt_stats_show_cycle(tt_stats *stats, const char *description);

/* One thread at a time. */
static inline void tt_stats_set_name(tt_stats *stats, const tt_name *name)
{
    tt_seqlock_write(stats->name.words, name, sizeof *name);
}

/* Marks the rank as failed. Call it once. */
void tt_stats_fail(tt_stats *stats, const char *error);

#endif
