#include "gpu/exec/stats.h"

#include <stdlib.h>

#include "base/clock.h"
#include "gpu/buffers.h"
#include "gpu/exec/rank.h"

static size_t profile_bytes(const tt_gpu *gpu)
{
    return gpu->settings.profile ? TT_MAX_CHANNELS * sizeof(tt_gpu_profile) : 0;
}

static tt_gpu_kernel_stats kernel_stats_in(const tt_gpu *gpu, char *memory)
{
    if (!memory)
        return (tt_gpu_kernel_stats){0};
    return (tt_gpu_kernel_stats){(uint64_t *)(memory + profile_bytes(gpu)),
                                 gpu->settings.profile ? (tt_gpu_profile *)memory : NULL};
}

tutti_status tt_gpu_stats_init_kernels(tt_gpu *gpu)
{
    if (gpu->stats.on_gpu.waited)
        return TUTTI_OK;
    size_t bytes = profile_bytes(gpu) + (size_t)gpu->team->size * sizeof(uint64_t);
    tt_pinned memory;
    TT_TRY(tt_gpu_new_pinned(gpu, TT_ROUND_UP(bytes, TT_PAGE), &memory));
    gpu->stats.on_gpu = kernel_stats_in(gpu, memory.on_gpu);
    /* Release: pairs with tt_gpu_read_totals, for the mapping. */
    atomic_store_explicit(&gpu->stats.kernel_stats, memory.on_host, memory_order_release);
    return TUTTI_OK;
}

tutti_status tt_gpu_stats_init(tt_gpu *gpu)
{
    tt_gpu_stats *stats = &gpu->stats;
    if (!stats->waited)
        stats->waited = calloc((size_t)gpu->team->local_size, sizeof *stats->waited);
    if (!stats->waited)
        return TT_FAIL_SYSTEM("cannot allocate a rank's GPU statistics");
    return gpu->settings.profile ? tt_gpu_stats_init_kernels(gpu) : TUTTI_OK;
}

/* ---- The host's part ---- */

/* A direct launch has no messages. It counts the input that peers read, or the output from them. */
static uint64_t bytes_shared(const tt_team *team, const tt_call *call, tt_space space)
{
    tt_kind kind = call->signature.kind;
    bool root_only =
        space == TT_IN ? TT_KIND_HAS(kind, TT_KIND_TO_ROOT) : TT_KIND_HAS(kind, TT_KIND_FROM_ROOT);
    if (tt_kind_is_prefix(kind) && team->rank == (space == TT_IN ? team->size - 1 : 0))
        return 0;
    uint64_t bytes = 0;
    if (call->terms && space == TT_IN) {
        for (tt_gpu_input input = {0}; tt_gpu_next_input(call, team->size, &input);)
            bytes += input.range.bytes;
        return tt_gpu_has_blocks(call, space) ? bytes - bytes / (uint64_t)team->size : bytes;
    }
    if (!tt_gpu_has_blocks(call, space))
        return root_only && call->signature.root == team->rank
                   ? 0
                   : tt_gpu_block_of(call, team->size, space, 0).bytes;
    for (int rank = 0; rank < team->size; rank++)
        bytes += rank == team->rank ? 0 : tt_gpu_block_of(call, team->size, space, rank).bytes;
    return bytes;
}

/* In units, over all rounds. */
static uint64_t length_of(const tt_gpu_task *task, const tt_gpu_operand *message)
{
    const tt_layout *layout = &task->layout;
    if (layout->parts[message->measured])
        return layout->parts[message->measured][message->block].count;
    if (!layout->split)
        return message->span * layout->count;
    uint64_t last = task->rounds - 1;
    uint64_t stride = tt_layout_stride(layout, last);
    return last * message->span * layout->chunk +
           tt_layout_piece(layout, last, stride, TT_IN, message->block, message->span).count;
}

static unsigned unit_of(const tt_call *call, const tt_gpu_operand *message)
{
    return tt_gpu_is_wide(message, call->signature.op) ? tt_call_accumulator_size(call)
                                                       : call->unit;
}

static void count_messages(tt_gpu *gpu, const tt_gpu_task *task)
{
    const tt_gpu_cached_plan *cached = task->cached;
    for (uint32_t i = 0; i < cached->image.plan->operand_count; i++) {
        const tt_gpu_operand *operand = &cached->image.operands[i];
        if (operand->space == TT_PEER)
            tt_counter_add(&gpu->stats.moved[operand->is_destination][cached->vias[i]],
                           length_of(task, operand) * unit_of(task->call, operand));
    }
}

void tt_gpu_stats_add(const tt_gpu_task_list *list, int64_t since)
{
    tt_gpu *gpu = list->gpu;
    const tt_team *team = gpu->team;
    if (list->launcher != list->rank)
        tt_counter_add(&gpu->stats.waited[tt_team_local_index(team, list->launcher)],
                       (uint64_t)(tt_now() - since));
    for (const tt_gpu_queue *queue = list->queues; queue < tt_gpu_task_list_end(list); queue++) {
        if (queue->peer == team->rank || team->size == 1)
            continue;
        for (const tt_gpu_task *task = queue->tasks; task < queue->tasks + queue->count; task++) {
            if (queue->mode != TT_GPU_DIRECT) {
                count_messages(gpu, task);
                continue;
            }
            tt_counter_add(&gpu->stats.moved[true][TT_VIA_GPU],
                           bytes_shared(team, task->call, TT_IN));
            tt_counter_add(&gpu->stats.moved[false][TT_VIA_GPU],
                           bytes_shared(team, task->call, TT_OUT));
        }
    }
}

/* ---- Reading ---- */

/* Relaxed, like the host's sums. */
static uint64_t load_counter(const uint64_t *sum)
{
    return __atomic_load_n(sum, __ATOMIC_RELAXED);
}

static void add_total(tt_total *sum, const tt_total *more)
{
    sum->calls += load_counter(&more->calls);
    sum->bytes += load_counter(&more->bytes);
    sum->time += load_counter(&more->time);
}

void tt_gpu_read_totals(tt_gpu *gpu, tt_totals *sum)
{
    if (!tt_gpu_is_bound(gpu))
        return;
    const tt_gpu_stats *stats = &gpu->stats;
    tt_gpu_kernel_stats kernels =
        kernel_stats_in(gpu, atomic_load_explicit(&stats->kernel_stats, memory_order_acquire));
    for (int timer = 0; timer < TT_GPU_TIMERS; timer++)
        sum->operations[timer % TT_KIND_COUNT].time += load_counter(&gpu->page->times[timer]);
    for (int via = 0; via < TT_VIA_COUNT; via++) {
        sum->sent[via] += tt_counter_read(&stats->moved[true][via]);
        sum->received[via] += tt_counter_read(&stats->moved[false][via]);
    }
    for (int i = 0; i < gpu->team->local_size; i++)
        sum->waited[tt_team_local_peer(gpu->team, i)] += tt_counter_read(&stats->waited[i]);
    for (int rank = 0; kernels.waited && rank < gpu->team->size; rank++)
        sum->waited[rank] += load_counter(&kernels.waited[rank]);
    for (int i = 0; kernels.profiles && i < TT_MAX_CHANNELS; i++) {
        add_total(&sum->channels[i], &kernels.profiles[i].waits);
        for (int primitive = 0; primitive < TT_PRIMITIVES; primitive++)
            add_total(&sum->primitives[primitive], &kernels.profiles[i].primitives[primitive]);
    }
}
