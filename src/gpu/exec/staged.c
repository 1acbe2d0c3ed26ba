#include "gpu/exec/staged.h"

#include "control/peer_memory.h"
#include "gpu/buffers.h"
#include "gpu/exec/rank.h"

/* Zero copy saves a copy, but makes the sender wait; if it is time-sliced, for a context switch. */
#define MIN_ZERO_COPY ((size_t)64 << 10)
#define MIN_ZERO_COPY_TIME_SLICED ((size_t)256 << 20)

/* Of one round. Beyond this the general loop is faster, as it has more loads in flight. */
#define MAX_LOW_LATENCY_BYTES ((size_t)64 << 10)

/* An attempt that is not needed costs microseconds; one too few costs a time slice of spinning. */
#define SPARE_ATTEMPTS_FOR_PEERS 6
#define MAX_ATTEMPTS 512

static tt_gpu *leader_of(const tt_gpu_staged_launch *launch)
{
    return launch->group->lists[0]->gpu;
}

tutti_status tt_gpu_staged_start(tt_gpu_staged_launch *launch, const tt_gpu_launch_group *group)
{
    static _Atomic uint64_t serials; /* relaxed: they need only be unique */
    *launch = (tt_gpu_staged_launch){
        group, atomic_fetch_add_explicit(&serials, 1, memory_order_relaxed) + 1, .parks = true};
    TT_TRY(tt_gpu_order_join(group->lists, group->count, group->mode));
    return tt_gpu_work_start(leader_of(launch));
}

/* Where the peer's kernels see a buffer, or NULL. */
static char *address_at(const tt_gpu *gpu, int peer, const tt_call *call, tt_space space)
{
    char *buffer = space == TT_IN ? (char *)call->in : call->out;
    tt_gpu_range used = tt_gpu_span_of(call, gpu->team->size, space);
    if (!used.start)
        return NULL;
    if (tt_team_same_process(gpu->team, gpu->team->rank, peer))
        return tt_gpu_same_context(gpu, peer) || tt_cuda_is_exportable(used.start) ? buffer : NULL;
    uintptr_t at = tt_team_share_gpu(gpu->team, peer, used.start, used.bytes);
    return at ? (char *)(at - (uintptr_t)(used.start - buffer)) : NULL;
}

static tutti_status add_zero_copy(tt_gpu_work_buffer *work, const tt_gpu *gpu,
                                  const tt_gpu_task *task, uint32_t *at)
{
    const tt_gpu_cached_plan *cached = task->cached;
    size_t least = cached->shape.may_park ? MIN_ZERO_COPY_TIME_SLICED : MIN_ZERO_COPY;
    if (!cached->zero_copy || task->call->count * task->call->unit < least)
        return TUTTI_OK;
    char *addresses[2 * TT_MAX_LOCAL_RANKS];
    size_t count = 2 * (size_t)cached->image->connector_count;
    bool zero_copy[2] = {false, false};
    for (size_t i = 0; i < count; i++) {
        const tt_gpu_connector_use *use = &cached->uses[i / 2];
        addresses[i] = use->sends && !use->on_host[true]
                           ? address_at(gpu, (int)cached->connectors[i / 2].peer, task->call, i % 2)
                           : NULL;
        zero_copy[i % 2] |= addresses[i] != NULL;
    }
    for (tt_space space = TT_IN; gpu->list.capture && space <= TT_OUT; space++)
        if (zero_copy[space])
            TT_TRY(tt_gpu_memory_retain_in_graph(
                tt_gpu_span_of(task->call, gpu->team->size, space).start,
                gpu->list.streams[TT_GPU_DIRECT]));
    bool any = zero_copy[TT_IN] || zero_copy[TT_OUT];
    return any ? tt_gpu_work_add(work, addresses, count * sizeof *addresses, at) : TUTTI_OK;
}

/* Both ends of a message compute the same channel, and consecutive calls get different ones. */
static uint8_t first_channel_of(const tt_gpu *gpu, const tt_gpu_task *task)
{
    const tt_signature *call = &task->call->signature;
    int pair = tt_kind_is_collective(call->kind) ? 0 : gpu->team->rank + call->root;
    return (uint8_t)((call->number + (uint64_t)pair) % task->cached->shape.channels);
}

static tutti_status describe_call(const tt_gpu_staged_launch *launch, const tt_gpu *gpu,
                                  const tt_gpu_task *task, tt_gpu_call *described)
{
    tt_gpu_work_buffer *work = &leader_of(launch)->work;
    tt_gpu_cached_plan *cached = task->cached;
    const tt_call *call = task->call;
    if (cached->work_serial != launch->serial)
        TT_TRY(tt_gpu_work_add(work, cached->image, cached->image_bytes, &cached->work_offset));
    cached->work_serial = launch->serial;
    *described = (tt_gpu_call){.signature = call->signature,
                               .buffers = {(char *)call->in, call->out},
                               .scalar = call->scalar,
                               .count = call->count,
                               .chunk = task->chunk,
                               .rounds = task->rounds,
                               .plan = cached->work_offset,
                               .first_channel = first_channel_of(gpu, task),
                               .grain = (uint8_t)task->grain,
                               .wide_unit = (uint8_t)tt_call_accumulator_size(call),
                               .unit = call->unit,
                               .scalar_on_gpu = call->scalar_on_gpu,
                               .in_place = call->in_place};
    if (call->parts)
        TT_TRY(tt_gpu_work_add(work, call->parts, 2 * (size_t)gpu->team->size * sizeof(tt_extent),
                               &described->parts));
    return add_zero_copy(work, gpu, task, &described->zero_copy);
}

/* A run of independent calls ends at the next call that depends on an earlier one. */
static size_t end_of_run(const tt_gpu_task *tasks, size_t first, size_t count)
{
    size_t end = first + 1;
    while (end < count && !tasks[end].depends)
        end++;
    return end;
}

static void order_runs(tt_gpu_staged_launch *launch, tt_gpu_call *calls, const tt_gpu_task *tasks,
                       size_t count)
{
    uint32_t pieces = 0;
    uint64_t wakes = 0;
    for (size_t first = 0, end; first < count; first = end) {
        end = end_of_run(tasks, first, count);
        uint32_t after = pieces;
        double hops_per_channel = 0;
        uint32_t longest_chain = 0;
        for (size_t i = first; i < end; i++) {
            const tt_gpu_cached_plan *cached = tasks[i].cached;
            uint32_t hops = cached->plan->hops + (calls[i].zero_copy != 0);
            pieces += TT_MIN(tasks[i].rounds, cached->shape.channels);
            hops_per_channel += (double)hops * tasks[i].rounds / cached->shape.channels;
            longest_chain = TT_MAX(longest_chain, hops);
        }
        for (size_t i = first; i < end; i++) {
            calls[i].after = after;
            calls[i].until = end < count ? pieces : 0;
        }
        launch->counts_pieces |= end < count;
        wakes += longest_chain + (uint64_t)hops_per_channel + (end < count);
    }
    launch->wakes = TT_MAX(launch->wakes, wakes);
}

/* A stream can wait for only one doorbell, so a launch for several communicators spins. So does one
 * on a forked stream, whose wait could block the other streams in its hardware queue. */
static bool can_park(const tt_gpu_staged_launch *launch, const tt_gpu_task_list *list,
                     const tt_gpu_cached_plan *cached)
{
    return cached->shape.may_park && list->gpu->process == leader_of(launch)->process &&
           !list->forked &&
           (!tt_gpu_fifo_is_collective(cached->fifo_class) || list->gpu->sharing.time_sliced);
}

/* Calls that all start on one channel need only as many as they have rounds. */
static void add_channels(tt_gpu_staged_launch *launch, const tt_gpu_call *call, uint32_t channels)
{
    bool alike = launch->all_channels == 0 ||
                 (launch->all_channels == channels && launch->first_channel == call->first_channel);
    launch->all_channels = TT_MAX(launch->all_channels, channels);
    launch->first_channel = alike ? call->first_channel : 0;
    launch->channels =
        alike ? TT_MAX(launch->channels, TT_MIN(call->rounds, channels)) : launch->all_channels;
}

tutti_status tt_gpu_staged_add(tt_gpu_staged_launch *launch, const tt_gpu_task_list *list,
                               const tt_gpu_task *tasks, size_t count)
{
    const tt_gpu *gpu = list->gpu;
    tt_gpu *leader = leader_of(launch);
    tt_gpu_work_queue queue = {.state = gpu->state,
                               .pages = gpu->process->pages_on_gpu,
                               .stats = gpu->stats.kernel_stats_on_gpu,
                               .call_count = (uint32_t)count,
                               .rank = (uint16_t)gpu->team->rank,
                               .ranks = (uint16_t)gpu->team->size};
    if (tt_gpu_fifo_is_collective(tasks->cached->fifo_class)) {
        queue.scratch = gpu->plans.scratch;
        queue.scratch_bytes = TT_GPU_SCRATCH_BYTES / tasks->cached->shape.max_channels;
    }
    TT_TRY(tt_gpu_work_add(&leader->work, NULL, count * sizeof(tt_gpu_call), &queue.calls));
    for (size_t i = 0; i < count; i++) {
        tt_gpu_call described;
        TT_TRY(describe_call(launch, gpu, &tasks[i], &described));
        TT_GPU_AT(tt_gpu_call, leader->work.memory.data, queue.calls)[i] = described;
        add_channels(launch, &described, tasks[i].cached->shape.channels);
    }
    order_runs(launch, TT_GPU_AT(tt_gpu_call, leader->work.memory.data, queue.calls), tasks, count);
    launch->only_task = count == 1 && leader->items.used == 0 ? tasks : NULL;
    launch->parks &= can_park(launch, list, tasks->cached);
    uint32_t at;
    return tt_gpu_work_add(&leader->items, &queue, sizeof queue, &at);
}

/* Blocks that spin keep their multiprocessors, so all ranks on a GPU together take half at most. */
static unsigned blocks_for(const tt_gpu_staged_launch *launch, bool spins)
{
    const tt_gpu *gpu = leader_of(launch);
    unsigned blocks = (unsigned)gpu->context->device.sms;
    size_t ranks_on_gpu = (size_t)TT_MAX(gpu->sharing.ranks_on_gpu, 1);
    if (spins)
        blocks = (unsigned)(blocks / 2 * TT_MIN(launch->group->count, ranks_on_gpu) / ranks_on_gpu);
    return tt_gpu_limit_blocks(launch->group, TT_MIN(blocks, launch->channels));
}

static uint16_t attempts_for(const tt_gpu_staged_launch *launch)
{
    if (!launch->parks)
        return 1;
    uint64_t spare = (uint64_t)TT_MIN(leader_of(launch)->team->size - 2, SPARE_ATTEMPTS_FOR_PEERS);
    return (uint16_t)TT_MIN(2 + launch->wakes + launch->wakes / 2 + spare, MAX_ATTEMPTS);
}

/* Direct algorithms need no scratch memory, and reduce all ranks' inputs in one step. */
static bool can_use_low_latency(const tt_gpu_staged_launch *launch)
{
    const tt_gpu_task *task = launch->only_task;
    if (!task || task->cached->shape.may_park || leader_of(launch)->settings.profile)
        return false;
    const tt_call *call = task->call;
    const tt_plan *plan = task->cached->plan;
    bool is_few = plan->key.ranks <= TT_GPU_LOW_LATENCY_SOURCES ||
                  !tt_kind_is_collective(call->signature.kind);
    return plan->direct_phases > 0 && is_few && !call->parts &&
           call->signature.op != TT_OP_PREMUL_SUM && task->rounds == blocks_for(launch, true) &&
           (size_t)task->chunk * call->unit * plan->blocks <= MAX_LOW_LATENCY_BYTES;
}

tutti_status tt_gpu_staged_finish(tt_gpu_staged_launch *launch)
{
    const tt_gpu_launch_group *group = launch->group;
    tt_gpu *gpu = leader_of(launch);
    void *stream = group->lists[0]->streams[group->mode];
    size_t queues = gpu->items.used / sizeof(tt_gpu_work_queue);
    tt_gpu_work_needs needs = {sizeof(tt_gpu_work_queue),
                               queues * launch->channels * sizeof(tt_gpu_cursor),
                               launch->counts_pieces};
    tt_gpu_work_header *header = tt_gpu_work_header_of(&gpu->work);
    header->channels = launch->channels;
    header->first_channel = launch->first_channel;
    header->all_channels = launch->all_channels;
    header->low_latency = can_use_low_latency(launch);
    tt_gpu_arguments arguments;
    TT_TRY(tt_gpu_work_seal(group, needs, &arguments));

    uint64_t *doorbell = &tt_gpu_page_on_gpu(gpu)->doorbell;
    arguments.attempts = attempts_for(launch);
    for (arguments.attempt = 0; arguments.attempt < arguments.attempts; arguments.attempt++) {
        if (arguments.attempt > 0)
            TT_TRY(TT_CUDA_MEMORY_OPERATIONS(stream, {TT_CUDA_WAIT_32, doorbell, 1, TT_CUDA_EQUAL},
                                             {TT_CUDA_WRITE_32, doorbell, 0}));
        TT_TRY(tt_cuda_launch(gpu->context->kernels[TT_KERNEL_STAGED],
                              blocks_for(launch, arguments.attempt + 1 == arguments.attempts),
                              TT_GPU_STAGED_THREADS, &arguments, stream));
    }
    return tt_gpu_order_fork(group->lists, group->count, group->mode);
}
