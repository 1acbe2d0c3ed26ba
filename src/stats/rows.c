#include "stats/rows.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"

static const char *const transports[TT_VIA_COUNT] = {"shm", "tcp", "fabric", "gpu"};

/* As in NCCL, a name omits the copy if the result goes nowhere else. */
static const char *const primitives[TT_PRIMITIVES] = {
    [TT_COPIES] = "copy",
    [TT_SENDS] = "send",
    [TT_COPIES | TT_SENDS] = "copy_send",
    [TT_RECEIVES | TT_COPIES] = "recv",
    [TT_RECEIVES | TT_SENDS] = "recv_send",
    [TT_RECEIVES | TT_COPIES | TT_SENDS] = "recv_copy_send",
    [TT_REDUCES | TT_COPIES] = "reduce",
    [TT_REDUCES | TT_SENDS] = "reduce_send",
    [TT_REDUCES | TT_COPIES | TT_SENDS] = "reduce_copy_send",
    [TT_RECEIVES | TT_REDUCES | TT_COPIES] = "recv_reduce",
    [TT_RECEIVES | TT_REDUCES | TT_SENDS] = "recv_reduce_send",
    [TT_RECEIVES | TT_REDUCES | TT_COPIES | TT_SENDS] = "recv_reduce_copy_send"};

typedef struct {
    tutti_stat_fn *visit;
    void *context;
    tutti_memory memory;
} visitor;

typedef enum { IN_NANOSECONDS, IN_CYCLES } unit;

static void add_row(const visitor *to, const char *group, const char *name, int index,
                    tt_total total, unit time)
{
    if (!name || (total.calls | total.bytes | total.time) == 0)
        return;
    to->visit(to->context,
              &(tutti_stat){sizeof(tutti_stat), group, name, index, to->memory, total.calls,
                            total.bytes, .nanoseconds = time == IN_NANOSECONDS ? total.time : 0,
                            .cycles = time == IN_CYCLES ? total.time : 0});
}

static tt_total plus(tt_total total, const tt_sum *sum)
{
    return (tt_total){total.calls + tt_counter_read(&sum->calls),
                      total.bytes + tt_counter_read(&sum->bytes),
                      total.time + tt_counter_read(&sum->time)};
}

static void add_traffic(const visitor *to, tt_via via, uint64_t sent, uint64_t received)
{
    add_row(to, "sent", transports[via], -1, (tt_total){.bytes = sent}, IN_NANOSECONDS);
    add_row(to, "received", transports[via], -1, (tt_total){.bytes = received}, IN_NANOSECONDS);
}

static void visit_host(const tt_stats *stats, const visitor *to)
{
    const tt_total none = {0};
    for (int kind = 0; kind < TT_KIND_COUNT; kind++)
        add_row(to, "operation", tt_kind_name(kind), -1,
                plus(none, &stats->operations[TT_ON_HOST][kind].sum), IN_NANOSECONDS);
    add_row(to, "operation", "isend", -1, plus(none, &stats->tagged[0].sum), IN_NANOSECONDS);
    add_row(to, "operation", "irecv", -1, plus(none, &stats->tagged[1].sum), IN_NANOSECONDS);
    for (int via = 0; via < TT_VIA_COUNT; via++)
        add_traffic(to, via,
                    tt_counter_read(&stats->sent[via]) +
                        tt_counter_read(&stats->tagged[0].traffic[via]),
                    tt_counter_read(&stats->received[via]) +
                        tt_counter_read(&stats->tagged[1].traffic[via]));
    for (int rank = 0; rank < stats->size; rank++)
        add_row(to, "wait", "rank", rank, (tt_total){.time = tt_counter_read(&stats->waited[rank])},
                IN_NANOSECONDS);
    for (int i = 0; i < TT_PRIMITIVES; i++)
        add_row(to, "primitive", primitives[i], -1, plus(none, &stats->primitives[i]), IN_CYCLES);
    for (int i = 0; i < TT_HOST_CHANNELS; i++)
        add_row(to, "channel", "wait", i, plus(none, &stats->channels[i]), IN_CYCLES);
}

static void visit_gpu(const tt_stats *stats, const tt_totals *kernels, const visitor *to)
{
    for (int kind = 0; kind < TT_KIND_COUNT; kind++)
        add_row(to, "operation", tt_kind_name(kind), -1,
                plus(kernels->operations[kind], &stats->operations[TT_BY_KERNELS][kind].sum),
                IN_NANOSECONDS);
    for (int via = 0; via < TT_VIA_COUNT; via++)
        add_traffic(to, via, kernels->sent[via], kernels->received[via]);
    for (int rank = 0; rank < stats->size; rank++)
        add_row(to, "wait", "rank", rank, (tt_total){.time = kernels->waited[rank]},
                IN_NANOSECONDS);
    for (int i = 0; i < TT_PRIMITIVES; i++)
        add_row(to, "primitive", primitives[i], -1, kernels->primitives[i], IN_CYCLES);
    for (int i = 0; i < TT_MAX_CHANNELS; i++)
        add_row(to, "channel", "wait", i, kernels->channels[i], IN_CYCLES);
}

void tt_stats_visit(const tt_stats *stats, const tt_totals *kernels, tutti_stat_fn *visit,
                    void *context)
{
    visit_host(stats, &(visitor){visit, context, TUTTI_MEMORY_HOST});
    visit_gpu(stats, kernels, &(visitor){visit, context, TUTTI_MEMORY_GPU});
}

void tt_stats_visit_reconnects(tt_via via, tt_total total, tutti_stat_fn *visit, void *context)
{
    add_row(&(visitor){visit, context, TUTTI_MEMORY_HOST}, "reconnect", transports[via], -1, total,
            IN_NANOSECONDS);
}

void tt_stats_log(void *context, const tutti_stat *stat)
{
    char line[256];
    tt_text text = tt_text_start(line, sizeof line);
    tt_text_add(&text, "%s %s %s", stat->memory == TUTTI_MEMORY_GPU ? "gpu" : "host", stat->group,
                stat->name);
    if (stat->index >= 0)
        tt_text_add(&text, " %d", stat->index);
    tt_text_add(&text, ":");
    if (stat->calls)
        tt_text_add(&text, " calls=%" PRIu64, stat->calls);
    if (stat->bytes)
        tt_text_add(&text, " bytes=%" PRIu64, stat->bytes);
    if (stat->nanoseconds)
        tt_text_add(&text, " seconds=%" PRIu64 ".%09" PRIu64, stat->nanoseconds / TT_SECOND,
                    stat->nanoseconds % TT_SECOND);
    if (stat->cycles)
        tt_text_add(&text, " cycles=%" PRIu64, stat->cycles);
    fprintf(stderr, "tutti[%d] stats: %s\n", *(const int *)context, line);
}
