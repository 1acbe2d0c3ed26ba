/* The parts of counting that are off the hot path. */
#include "stats/counters.h"

#include <stdio.h>

#include "stats/trace.h"

/* One kind of call is timed about once in this long, or more often ... */
#define SAMPLE_EVERY (50 * TT_MICROSECOND)
/* ... and at least every 127th call: a prime, so that each call of a loop gets sampled. */
#define MAX_UNTIMED 126

/* A shorter wait does not count as a delay. */
#define MIN_DELAY (100 * TT_MICROSECOND)

static void take_sample(tt_op_counters *counters, int64_t now, uint64_t duration)
{
    int64_t apart = TT_MAX((now - counters->timed_at) / (counters->untimed + 1), 1);
    /* A sample in which the thread lost its core must not stand for many calls. */
    counters->estimate = TT_MIN(duration, (uint64_t)TT_MIN(apart, SAMPLE_EVERY));
    /* Grows slowly, so that slow calls after a short burst are still timed. */
    counters->untimed =
        TT_MIN(TT_MIN(SAMPLE_EVERY / apart, 2 * counters->untimed + 1), MAX_UNTIMED);
    counters->untimed_left = counters->untimed;
    counters->timed_at = now;
}

void tt_delays_add(tt_delays *delays, tt_delay delay)
{
    if (delay.nanoseconds < MIN_DELAY || delay.peer < 0)
        return;
    uint64_t count = tt_counter_read(&delays->count);
    tt_seqlock_write(delays->entries[count % TT_RECENT_DELAYS].words, &delay, sizeof delay);
    tt_counter_set(&delays->count, count + 1);
}

void tt_stats_measure(tt_stats *stats, tt_call_timer timer, tt_work work)
{
    tt_wait_timer *wait = &stats->wait;
    const tt_call *call = work.calls;
    uint64_t waited = tt_counter_read(&wait->total) - timer.waited_before;
    int peer = waited && wait->longest ? wait->longest_peer : -1;
    wait->longest = 0;
    if (tt_kind_is_collective(call->signature.kind))
        tt_delays_add(&stats->delays[TUTTI_MEMORY_HOST],
                      (tt_delay){call->signature.number, waited, peer});
    if (!timer.began) {
        tt_counter_add(&timer.counters->sum.time, waited);
        return;
    }
    int64_t now = tt_now();
    uint64_t duration = (uint64_t)(now - timer.began);
    tt_counter_add(&timer.counters->sum.time, duration);
    if (stats->trace)
        tt_trace_add(stats->trace, &(tt_event){work, timer.began, now, waited, peer});
    else if (work.count == 1 && call->count * call->unit < TT_ALWAYS_TIMED_BYTES)
        take_sample(timer.counters, now, duration - TT_MIN(waited, duration));
}

tt_call_timer tt_stats_open_fused(tt_stats *stats, const tt_call *calls, size_t count)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += calls[i].count * calls[i].unit;
    tt_call_timer timer = {tt_stats_counters_of(stats, calls), tt_now(),
                           tt_counter_read(&stats->wait.total)};
    tt_stats_count(stats, &timer, calls, bytes);
    tt_counter_add(&timer.counters->sum.calls, count - 1);
    return timer;
}

static void profile_wait(tt_stats *stats, tt_sum *channel)
{
    tt_wait_timer *wait = &stats->wait;
    uint64_t now = tt_cycles();
    if (wait->updated_at)
        tt_counter_add(&channel->time, now - wait->updated_cycles);
    else
        tt_counter_add(&channel->calls, 1);
    wait->updated_cycles = now;
}

void tt_stats_update_wait(tt_stats *stats, int peer, int channel, int64_t since)
{
    tt_wait_timer *wait = &stats->wait;
    wait->spins_left = wait->spins_per_read;
    if (stats->profiles)
        profile_wait(stats, &stats->channels[channel]);
    int64_t now = tt_now();
    if (!wait->updated_at)
        wait->updated_at = since ? since : now;
    uint64_t waited = (uint64_t)(now - wait->updated_at);
    wait->updated_at = now;
    tt_counter_add(&wait->total, waited);
    if (peer < 0)
        return;
    tt_counter_add(&stats->waited[peer], waited);
    if (waited > wait->longest) {
        wait->longest = waited;
        wait->longest_peer = peer;
    }
}

void tt_stats_trace_wait(tt_stats *stats, const tt_call_timer *timer, tt_work work, int peer)
{
    tt_wait_timer *wait = &stats->wait;
    if (stats->trace && timer)
        tt_trace_set_unfinished(
            stats->trace, &(tt_event){work, timer->began, wait->updated_at,
                                      tt_counter_read(&wait->total) - timer->waited_before, peer});
}

void tt_stats_enqueue(tt_stats *stats, const tt_call *call)
{
    tt_sum_add(&stats->operations[TT_BY_KERNELS][call->signature.kind].sum,
               tt_call_bytes(call, stats->size), 0);
    tt_stats_set_last_call(stats, &call->signature);
    if (!stats->trace)
        return;
    int64_t now = tt_now();
    tt_trace_add(stats->trace, &(tt_event){{call, 1}, now, now, .peer = -1, .enqueued = true});
}

void tt_stats_clear(tt_stats *stats)
{
    memset((void *)stats->operations[TT_ON_HOST], 0, sizeof stats->operations[TT_ON_HOST]);
    memset((void *)stats->primitives, 0, sizeof stats->primitives);
    memset((void *)stats->channels, 0, sizeof stats->channels);
    memset((void *)stats->sent, 0, sizeof stats->sent);
    memset((void *)stats->received, 0, sizeof stats->received);
    memset((void *)stats->waited, 0, (size_t)stats->size * sizeof *stats->waited);
    tt_stats_set_last_call(stats, &(tt_signature){0});
}

void tt_stats_show_cycle(tt_stats *stats, const char *description)
{
    tt_cycle_text cycle = {{0}};
    snprintf(cycle.text, sizeof cycle.text, "%s", description);
    tt_seqlock_write(stats->cycle.words, &cycle, sizeof cycle);
}

void tt_stats_fail(tt_stats *stats, const char *error)
{
    snprintf(stats->error, sizeof stats->error, "%.*s", (int)strcspn(error, "\n"), error);
    atomic_store_explicit(&stats->phase, TT_STATS_FAILED, memory_order_release);
}

static void move_counter(tt_counter *to, tt_counter *from)
{
    tt_counter_add(to, tt_counter_read(from));
    tt_counter_set(from, 0);
}

void tt_stats_move_traffic(tt_stats *stats, tt_stats *apart)
{
    move_counter(&stats->sent[TT_VIA_SHM], &apart->sent[TT_VIA_SHM]);
    move_counter(&stats->received[TT_VIA_SHM], &apart->received[TT_VIA_SHM]);
    for (size_t i = 0; stats->profiles && i < TT_PRIMITIVES; i++) {
        move_counter(&stats->primitives[i].calls, &apart->primitives[i].calls);
        move_counter(&stats->primitives[i].bytes, &apart->primitives[i].bytes);
        move_counter(&stats->primitives[i].time, &apart->primitives[i].time);
    }
}
