#include "gpu/exec/stats.h"

#include <stdlib.h>

#include "base/clock.h"
#include "gpu/buffers.h"
#include "gpu/exec/rank.h"

tutti_status tt_gpu_books_add_ledger(tt_gpu *gpu)
{
    if (gpu->books.ledger_on_gpu)
        return TUTTI_OK;
    size_t bytes =
        gpu->settings.profile ? sizeof(tt_gpu_ledger) : offsetof(tt_gpu_ledger, profiles);
    tt_pinned memory;
    TT_TRY(tt_gpu_new_pinned(gpu, TT_ROUND_UP(bytes, TT_PAGE), &memory));
    gpu->books.ledger_on_gpu = (tt_gpu_ledger *)memory.on_gpu;
    /* Release: pairs with tt_gpu_read_totals, for the mapping. */
    atomic_store_explicit(&gpu->books.stats, (tt_gpu_ledger *)memory.on_host, memory_order_release);
    return TUTTI_OK;
}

tutti_status tt_gpu_books_open(tt_gpu *gpu)
{
    tt_gpu_books *books = &gpu->books;
    if (!books->waited)
        books->waited = calloc((size_t)gpu->team->local_size, sizeof *books->waited);
    if (!books->waited)
        return TT_FAIL_SYSTEM("cannot allocate a rank's GPU statistics");
    return gpu->settings.profile ? tt_gpu_books_add_ledger(gpu) : TUTTI_OK;
}

/* ---- The host's part ---- */

static void add(_Atomic uint64_t *sum, uint64_t more)
{
    atomic_store_explicit(sum, atomic_load_explicit(sum, memory_order_relaxed) + more,
                          memory_order_relaxed);
}

/* Siblings send no messages. What counts is the input that others use, or the output from them. */
static uint64_t bytes_shared(const tt_team *team, const tt_call *call, tt_space space)
{
    tt_kind kind = call->signature.kind;
    bool keeps_its_own = space == TT_IN ? kind == TT_REDUCE || kind == TT_GATHER
                                        : kind == TT_BROADCAST || kind == TT_SCATTER;
    if (!tt_gpu_has_blocks(call, space))
        return keeps_its_own && call->signature.root == team->rank
                   ? 0
                   : tt_gpu_block_of(call, team->size, space, 0).bytes;
    uint64_t bytes = 0;
    for (int rank = 0; rank < team->size; rank++)
        bytes += rank == team->rank ? 0 : tt_gpu_block_of(call, team->size, space, rank).bytes;
    return bytes;
}

/* In units, over all rounds. */
static uint64_t length_of(const tt_gpu_entry *entry, const tt_step *step, int ranks)
{
    const tt_call *call = entry->call;
    const tt_plan *plan = entry->route->plan;
    if (call->parts)
        return call->parts[step->measured * (uint32_t)ranks + step->block].count;
    if (!plan->split)
        return step->span * call->count;
    tt_layout layout = {call->count, entry->chunk, {NULL}, plan->blocks, entry->grain, true};
    uint64_t last = entry->rounds - 1;
    uint64_t stride = tt_layout_stride(&layout, last);
    return last * step->span * entry->chunk +
           tt_layout_piece(&layout, last, stride, TT_IN, step->block, step->span).count;
}

static unsigned unit_of(const tt_call *call, tt_operand message)
{
    bool wide = message.form == TT_PARTIAL ||
                (message.form == TT_RAW && call->signature.op == TT_OP_PREMUL_SUM);
    return wide ? tt_call_accumulator_size(call) : call->unit;
}

static void enter_messages(tt_gpu *gpu, const tt_gpu_entry *entry)
{
    const tt_gpu_cached_route *route = entry->route;
    const tt_plan *plan = route->plan;
    for (const tt_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        uint64_t length = length_of(entry, step, gpu->team->size);
        for (uint32_t i = 0; i < step->source_count + step->destination_count; i++) {
            tt_operand operand = route->operands[step->first_operand + i];
            bool sends = i >= step->source_count;
            if (operand.space != TT_PEER)
                continue;
            tt_via via = route->uses[operand.index].on_host[sends] ? TT_VIA_SHM : TT_VIA_GPU;
            add(&gpu->books.moved[sends][via], length * unit_of(entry->call, operand));
        }
    }
}

void tt_gpu_books_enter(const tt_gpu_turn *turn, int64_t since)
{
    tt_gpu *gpu = turn->gpu;
    const tt_team *team = gpu->team;
    if (turn->launcher != turn->rank)
        add(&gpu->books.waited[turn->launcher], (uint64_t)(tt_now() - since));
    for (const tt_gpu_queue *queue = turn->queues; queue < tt_gpu_turn_end(turn); queue++) {
        if (queue->peer == team->rank || team->size == 1)
            continue;
        for (const tt_gpu_entry *entry = queue->entries; entry < queue->entries + queue->count;
             entry++) {
            if (queue->way != TT_GPU_DIRECT) {
                enter_messages(gpu, entry);
                continue;
            }
            add(&gpu->books.moved[true][TT_VIA_GPU], bytes_shared(team, entry->call, TT_IN));
            add(&gpu->books.moved[false][TT_VIA_GPU], bytes_shared(team, entry->call, TT_OUT));
        }
    }
}

/* ---- Reading ---- */

/* Relaxed, like the host's sums. */
static uint64_t peek(const uint64_t *sum)
{
    return __atomic_load_n(sum, __ATOMIC_RELAXED);
}

static void add_total(tt_total *sum, const tt_total *more)
{
    sum->calls += peek(&more->calls);
    sum->bytes += peek(&more->bytes);
    sum->time += peek(&more->time);
}

void tt_gpu_read_totals(tt_gpu *gpu, tt_totals *sum)
{
    if (!tt_gpu_is_bound(gpu))
        return;
    const tt_gpu_books *books = &gpu->books;
    const tt_gpu_ledger *stats = atomic_load_explicit(&books->stats, memory_order_acquire);
    for (int kind = 0; kind < TT_KIND_COUNT; kind++)
        sum->operations[kind].time += peek(&gpu->page->times[kind]);
    for (int via = 0; via < TT_VIA_COUNT; via++) {
        sum->sent[via] += atomic_load_explicit(&books->moved[true][via], memory_order_relaxed);
        sum->received[via] += atomic_load_explicit(&books->moved[false][via], memory_order_relaxed);
    }
    for (int i = 0; i < gpu->team->local_size; i++)
        sum->waited[tt_team_local_peer(gpu->team, i)] +=
            atomic_load_explicit(&books->waited[i], memory_order_relaxed) +
            (stats ? peek(&stats->waited[i]) : 0);
    for (int i = 0; stats && gpu->settings.profile && i < TT_MAX_CHANNELS; i++) {
        add_total(&sum->channels[i], &stats->profiles[i].waits);
        for (int primitive = 0; primitive < TT_PRIMITIVES; primitive++)
            add_total(&sum->primitives[primitive], &stats->profiles[i].primitives[primitive]);
    }
}
