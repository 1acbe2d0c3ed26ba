/* The stats's paths that read a clock. */
#include "stats/counters.h"

#include <stdio.h>

#include "stats/trace.h"

/* One kind of call is timed about once in this long, or more often ... */
#define SAMPLE_EVERY (50 * TT_MICROSECOND)
/* ... and a prime number of calls apart at most, so that a loop's calls all get their turn. */
#define MAX_SKIPS 126

/* A shorter wait is no rank's lateness. */
#define MIN_DELAY (100 * TT_MICROSECOND)

static void take_sample(tt_tally *tally, int64_t now, uint64_t duration)
{
    int64_t apart = TT_MAX((now - tally->timed_at) / (tally->skips + 1), 1);
    /* A sample in which the thread lost its core must not stand for many calls. */
    tally->estimate = TT_MIN(duration, (uint64_t)TT_MIN(apart, SAMPLE_EVERY));
    /* Slowly, so that a short burst does not cost the slow calls after it their timing. */
    tally->skips = TT_MIN(TT_MIN(SAMPLE_EVERY / apart, 2 * tally->skips + 1), MAX_SKIPS);
    tally->skips_left = tally->skips;
    tally->timed_at = now;
}

void tt_delays_add(tt_delays *delays, tt_delay delay)
{
    if (delay.nanoseconds < MIN_DELAY || delay.peer < 0)
        return;
    uint64_t count = tt_counter_read(&delays->count);
    tt_seqlock_write(delays->entries[count % TT_RECENT_DELAYS].words, &delay, sizeof delay);
    tt_counter_set(&delays->count, count + 1);
}

void tt_stats_measure(tt_stats *stats, tt_span span, tt_work work)
{
    tt_meter *meter = &stats->meter;
    const tt_call *call = work.calls;
    uint64_t waited = tt_counter_read(&meter->total) - span.waited_before;
    int peer = waited && meter->longest ? meter->longest_peer : -1;
    meter->longest = 0;
    if (tt_kind_is_collective(call->signature.kind))
        tt_delays_add(&stats->delays[TUTTI_MEMORY_HOST],
                      (tt_delay){call->signature.number, waited, peer});
    if (!span.began) {
        tt_counter_add(&span.tally->sum.time, waited);
        return;
    }
    int64_t now = tt_now();
    uint64_t duration = (uint64_t)(now - span.began);
    tt_counter_add(&span.tally->sum.time, duration);
    if (stats->trace)
        tt_trace_add(stats->trace, &(tt_event){work, span.began, now, waited, peer});
    else if (work.count == 1 && call->count * call->unit < TT_ALWAYS_TIMED_BYTES)
        take_sample(span.tally, now, duration - TT_MIN(waited, duration));
}

tt_span tt_stats_open_fused(tt_stats *stats, const tt_call *calls, size_t count)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += calls[i].count * calls[i].unit;
    tt_span span = {tt_stats_tally(stats, calls), tt_now(), tt_counter_read(&stats->meter.total)};
    tt_stats_count(stats, &span, calls, bytes);
    tt_counter_add(&span.tally->sum.calls, count - 1);
    return span;
}

static void profile_wait(tt_stats *stats, tt_sum *channel)
{
    tt_meter *meter = &stats->meter;
    uint64_t now = tt_cycles();
    if (meter->mark)
        tt_counter_add(&channel->time, now - meter->mark_cycles);
    else
        tt_counter_add(&channel->calls, 1);
    meter->mark_cycles = now;
}

void tt_stats_look(tt_stats *stats, int peer, int channel, int64_t since)
{
    tt_meter *meter = &stats->meter;
    meter->spins_left = meter->spins_per_look;
    if (stats->profiles)
        profile_wait(stats, &stats->channels[channel]);
    int64_t now = tt_now();
    if (!meter->mark)
        meter->mark = meter->began = since ? since : now;
    uint64_t waited = (uint64_t)(now - meter->mark);
    meter->mark = now;
    tt_counter_add(&meter->total, waited);
    if (peer < 0)
        return;
    tt_counter_add(&stats->waited[peer], waited);
    if (waited > meter->longest) {
        meter->longest = waited;
        meter->longest_peer = peer;
    }
}

void tt_stats_settle(tt_stats *stats)
{
    tt_meter *meter = &stats->meter;
    meter->mark = 0;
    if (meter->published)
        tt_seqlock_write(stats->holdup.words, &(tt_holdup){0}, sizeof(tt_holdup));
    meter->published = false;
}

void tt_stats_publish_wait(tt_stats *stats, const tt_span *span, tt_work work, int peer)
{
    tt_meter *meter = &stats->meter;
    tt_holdup holdup = {work.calls->signature, peer, meter->mark - meter->began};
    tt_seqlock_write(stats->holdup.words, &holdup, sizeof holdup);
    meter->published = true;
    if (stats->trace && span)
        tt_trace_hold(stats->trace,
                      &(tt_event){work, span->began, meter->mark,
                                  tt_counter_read(&meter->total) - span->waited_before, peer});
}

void tt_stats_enqueue(tt_stats *stats, const tt_call *call)
{
    tt_sum_add(&stats->tallies[TT_BY_KERNELS][call->signature.kind].sum,
               tt_call_bytes(call, stats->size), 0);
    tt_enqueued enqueued = {call->signature, tt_counter_read(stats->current.words)};
    tt_seqlock_write(stats->enqueued.words, &enqueued, sizeof enqueued);
    if (!stats->trace)
        return;
    int64_t now = tt_now();
    tt_trace_add(stats->trace, &(tt_event){{call, 1}, now, now, .peer = -1, .enqueued = true});
}

static void clear_sums(tt_sum *sums, size_t count)
{
    for (tt_sum *sum = sums; sum < sums + count; sum++) {
        tt_counter_set(&sum->calls, 0);
        tt_counter_set(&sum->bytes, 0);
        tt_counter_set(&sum->time, 0);
    }
}

void tt_stats_clear(tt_stats *stats)
{
    for (int kind = 0; kind < TT_KIND_COUNT; kind++) {
        clear_sums(&stats->tallies[TT_ON_HOST][kind].sum, 1);
        stats->tallies[TT_ON_HOST][kind].skips_left = 0;
    }
    clear_sums(stats->primitives, TT_PRIMITIVES);
    clear_sums(stats->channels, TT_HOST_CHANNELS);
    for (int via = 0; via < TT_VIA_COUNT; via++) {
        tt_counter_set(&stats->sent[via], 0);
        tt_counter_set(&stats->received[via], 0);
    }
    for (int rank = 0; rank < stats->size; rank++)
        tt_counter_set(&stats->waited[rank], 0);
    tt_seqlock_write(stats->current.words, &(tt_signature){0}, sizeof(tt_signature));
}

void tt_stats_show_circle(tt_stats *stats, const char *description)
{
    tt_circle_text circle = {{0}};
    snprintf(circle.text, sizeof circle.text, "%s", description);
    tt_seqlock_write(stats->circle.words, &circle, sizeof circle);
}

void tt_stats_fail(tt_stats *stats, const char *error)
{
    snprintf(stats->error, sizeof stats->error, "%.*s", (int)strcspn(error, "\n"), error);
    atomic_store_explicit(&stats->phase, TT_STATS_FAILED, memory_order_release);
}
