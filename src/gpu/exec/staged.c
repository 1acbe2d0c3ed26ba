#include "gpu/exec/staged.h"

#include "control/peer_memory.h"
#include "gpu/buffers.h"
#include "gpu/exec/low_latency.h"
#include "gpu/exec/rank.h"

/* Zero copy saves a copy, but makes the sender wait; if it is time-sliced, for a context switch. */
#define MIN_ZERO_COPY ((size_t)64 << 10)
#define MIN_ZERO_COPY_TIME_SLICED ((size_t)256 << 20)

#define BLOCK_LOAD ((uint64_t)16 << 10) /* less is not worth a block of its own */
#define MAX_WORKERS 8                   /* of a block */
#define STAGED_WARP_BITS 4
#define STAGGERED_PASSES 4 /* over its channels; a shorter call would lose more than it gains */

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
        group, atomic_fetch_add_explicit(&serials, 1, memory_order_relaxed) + 1,
        .parks = !tt_cuda_has_one_queue(), .low_latency = true};
    return tt_gpu_work_start(group);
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
    size_t least = cached->choice.shape.may_park ? MIN_ZERO_COPY_TIME_SLICED : MIN_ZERO_COPY;
    int first = tt_team_local_peer(gpu->team, 0);
    size_t ranks = (size_t)(tt_team_local_peer(gpu->team, gpu->team->local_size - 1) - first) + 1;
    if (!cached->zero_copy || task->call->count * task->call->unit < least ||
        ranks > TT_MAX_LOCAL_RANKS)
        return TUTTI_OK;
    char *addresses[TT_MAX_LOCAL_RANKS][2];
    size_t bytes = ranks * sizeof *addresses;
    memset(addresses, 0, bytes);
    tt_rank_set asked = {{0}};
    bool zero_copy[2] = {false, false};
    for (uint32_t i = 0; i < cached->image.plan->operand_count; i++) {
        const tt_gpu_operand *send = &cached->image.operands[i];
        if (send->space != TT_PEER || !send->is_destination || cached->vias[i] != TT_VIA_GPU ||
            tt_rank_set_has(&asked, send->index))
            continue;
        tt_rank_set_add(&asked, send->index);
        for (tt_space space = TT_IN; space <= TT_OUT; space++) {
            addresses[send->index - first][space] = address_at(gpu, send->index, task->call, space);
            zero_copy[space] |= addresses[send->index - first][space] != NULL;
        }
    }
    for (tt_space space = TT_IN; gpu->list.capture && space <= TT_OUT; space++)
        if (zero_copy[space])
            TT_TRY(tt_gpu_memory_retain_in_graph(
                tt_gpu_span_of(task->call, gpu->team->size, space).start,
                gpu->list.streams[TT_GPU_DIRECT]));
    bool any = zero_copy[TT_IN] || zero_copy[TT_OUT];
    return any ? tt_gpu_work_add(work, addresses, bytes, at) : TUTTI_OK;
}

/* Both ends of a message compute the same channel, and consecutive calls get different ones. A
 * lane's order begins with the first channel, so calls that may use the proxy all start there. */
static uint8_t first_channel_of(const tt_gpu *gpu, const tt_gpu_task *task)
{
    const tt_signature *call = &task->call->signature;
    if (task->cached->choice.follows_host || task->cached->choice.plan->key.placement)
        return 0;
    int pair = tt_kind_is_collective(call->kind) ? 0 : gpu->team->rank + call->root;
    return (uint8_t)((call->number + (uint64_t)pair) % task->cached->choice.shape.channels);
}

static char *output_of(const tt_gpu_task *task)
{
    return task->receive ? task->receive->out : task->call->out;
}

static unsigned reduced_ranks_of(const tt_gpu_task *task)
{
    const tt_plan_key *key = &task->cached->choice.plan->key;
    return (unsigned)tt_call_divisor(task->call, key->rank, key->ranks);
}

/* Direct algorithms need no scratch memory, and reduce all ranks' inputs in one step. In other
 * plans, and over terms, only a sum of f32 has partial results that are like final ones. */
static bool is_plain(const tt_gpu_task *task)
{
    const tt_signature *call = &task->call->signature;
    const tt_plan *plan = task->cached->choice.plan;
    bool has_one_form = (plan->direct_phases > 0 && !plan->key.shares) ||
                        (call->type == TUTTI_F32 && call->op == TUTTI_SUM);
    return has_one_form && task->cached->image.max_sources <= TT_GPU_LOW_LATENCY_SOURCES &&
           tt_gpu_is_float_sum(call->type, call->op) &&
           !tt_gpu_divides(call->op, reduced_ranks_of(task));
}

static bool suits_low_latency(const tt_gpu_task *task)
{
    const tt_call *call = task->call;
    const tt_plan *plan = task->cached->choice.plan;
    uint64_t starts = task->layout.grain | (task->layout.split ? 0 : call->count);
    uintptr_t low_bits = (uintptr_t)call->in | (uintptr_t)output_of(task) | starts * call->unit;
    for (uint32_t i = 0; call->terms && i < call->terms->input_count; i++)
        low_bits |= (uintptr_t)call->terms->inputs[i];
    return task->cached->choice.shape.protocol == TT_GPU_FLAGGED &&
           tt_gpu_plan_moves_words(plan, &call->signature) && !call->parts &&
           low_bits % sizeof(uint64_t) == 0;
}

/* Whether its plan has the steps of an ordinary call's. */
static bool has_one_input(const tt_gpu_task *task)
{
    const tt_terms *terms = task->call->terms;
    return !terms || (terms->input_count == 1 && task->cached->choice.plan->key.shares->is_regular);
}

static tt_gpu_round shape_of_round(const tt_gpu_task *task, uint64_t round)
{
    const tt_layout *layout = &task->layout;
    uint64_t stride = tt_layout_stride(layout, round);
    if (!layout->split)
        return (tt_gpu_round){layout->count * task->call->unit, (uint32_t)stride, INT32_MAX};
    uint64_t units = tt_layout_piece(layout, round, stride, TT_IN, 0, layout->blocks).count;
    return (tt_gpu_round){stride * task->call->unit, (uint32_t)stride, (int32_t)units};
}

static tutti_status describe_call(const tt_gpu_staged_launch *launch, const tt_gpu *gpu,
                                  const tt_gpu_task *task, tt_gpu_call *described)
{
    tt_gpu_work_buffer *work = &leader_of(launch)->work;
    tt_gpu_cached_plan *cached = task->cached;
    const tt_call *call = task->call;
    const tt_layout *layout = &task->layout;
    if (cached->work_serial != launch->serial)
        TT_TRY(
            tt_gpu_work_add(work, cached->image.plan, cached->image.bytes, &cached->work_offset));
    cached->work_serial = launch->serial;
    *described =
        (tt_gpu_call){.shapes = {shape_of_round(task, 0), shape_of_round(task, task->rounds - 1)},
                      .signature = call->signature,
                      .buffers = {(char *)call->in, output_of(task)},
                      .scalar = {call->scalar, call->scalar_on_gpu},
                      .tag = task->tag,
                      .round_bytes = (uint32_t)(layout->chunk *
                                                (layout->split ? layout->blocks : 1) * call->unit),
                      .rounds = task->rounds,
                      .plan = cached->work_offset,
                      .reduced_ranks = reduced_ranks_of(task),
                      .first_channel = first_channel_of(gpu, task),
                      .max_lag = (uint8_t)cached->choice.plan->max_lag,
                      .wide_unit = (uint8_t)tt_call_accumulator_size(call),
                      .unit = call->unit,
                      .in_place = call->in_place,
                      .is_proxied = cached->image.proxied_width > 0,
                      .is_plain = is_plain(task),
                      .low_latency = suits_low_latency(task),
                      .adds_terms = tt_gpu_plan_adds_words(cached->choice.plan, &call->signature)};
    if (call->parts)
        TT_TRY(tt_gpu_work_add(work, call->parts, 2 * (size_t)gpu->team->size * sizeof(tt_extent),
                               &described->parts));
    if (call->terms)
        TT_TRY(tt_gpu_work_add(work, call->terms->inputs, call->terms->input_count * sizeof(char *),
                               &described->inputs));
    return add_zero_copy(work, gpu, task, &described->zero_copy);
}

/* Such a call may keep all of the proxy's slots by itself. */
static bool is_wide(const tt_gpu_task *task)
{
    return task->cached->image.proxied_width > TT_GPU_JOINED_WIDTH;
}

/* A run of independent calls ends at the next call that depends on an earlier one. */
static size_t end_of_run(const tt_gpu_task *tasks, size_t first, size_t count)
{
    size_t end = first + 1;
    while (end < count && !tasks[end].depends && !is_wide(&tasks[end]) && !is_wide(&tasks[end - 1]))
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
            uint32_t hops = cached->choice.plan->hops + (calls[i].zero_copy != 0);
            pieces += TT_MIN(tasks[i].rounds, cached->choice.shape.channels);
            hops_per_channel += (double)hops * tasks[i].rounds / cached->choice.shape.channels;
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
    return cached->choice.shape.may_park && list->gpu->process == leader_of(launch)->process &&
           !list->forked &&
           (!tt_gpu_fifo_is_collective(cached->choice.fifo_class) ||
            list->gpu->sharing.time_sliced);
}

/* Calls that all start on one channel need only as many as they have rounds. */
static void add_channels(tt_gpu_work_queue *queue, const tt_gpu_call *call, uint32_t channels)
{
    bool alike = queue->all_channels == 0 ||
                 (queue->all_channels == channels && queue->first_channel == call->first_channel);
    queue->all_channels = (uint16_t)TT_MAX(queue->all_channels, channels);
    queue->first_channel = alike ? call->first_channel : 0;
    queue->channels = (uint16_t)(alike ? TT_MAX(queue->channels, TT_MIN(call->rounds, channels))
                                       : queue->all_channels);
}

/* What decides the number of blocks. Each round of a collective was made to be worth one. */
static uint64_t load_of(const tt_gpu_task *task)
{
    uint64_t most = task->rounds * BLOCK_LOAD;
    return tt_kind_is_collective(task->call->signature.kind) ? most
                                                             : TT_MIN(task->call->count, most);
}

tutti_status tt_gpu_staged_add(tt_gpu_staged_launch *launch, const tt_gpu_task_list *list,
                               const tt_gpu_task *tasks, size_t count)
{
    const tt_gpu *gpu = list->gpu;
    tt_gpu *leader = leader_of(launch);
    tt_gpu_work_queue queue = {.state = gpu->state,
                               .pages = gpu->process->pages_on_gpu,
                               .scratch = gpu->plans.scratch,
                               .waited = gpu->stats.on_gpu.waited,
                               .profiles = gpu->stats.on_gpu.profiles,
                               .scratch_bytes = gpu->plans.scratch_area_bytes,
                               .call_count = (uint32_t)count,
                               .first_cursor = launch->cursors,
                               .ranks = (uint32_t)gpu->team->size,
                               .local_rank = (uint16_t)gpu->team->local_rank,
                               .first_local = (uint16_t)tt_team_local_peer(gpu->team, 0)};
    TT_TRY(tt_gpu_work_add(&leader->work, NULL, count * sizeof(tt_gpu_call), &queue.calls));
    for (size_t i = 0; i < count; i++) {
        tt_gpu_call described;
        TT_TRY(describe_call(launch, gpu, &tasks[i], &described));
        TT_GPU_AT(tt_gpu_call, leader->work.memory.data, queue.calls)[i] = described;
        add_channels(&queue, &described, tasks[i].cached->choice.shape.channels);
        launch->max_operands = TT_MAX(launch->max_operands, tasks[i].cached->image.max_operands);
        launch->staggers |=
            tt_gpu_fifo_is_collective(tasks[i].cached->choice.fifo_class) && !list->is_proxied &&
            tasks[i].rounds >= STAGGERED_PASSES * tasks[i].cached->choice.shape.channels;
        launch->load += load_of(&tasks[i]);
        launch->low_latency &= described.low_latency && count == 1 &&
                               (has_one_input(&tasks[i]) || described.adds_terms);
    }
    order_runs(launch, TT_GPU_AT(tt_gpu_call, leader->work.memory.data, queue.calls), tasks, count);
    launch->cursors += queue.channels;
    launch->parks &= tasks->receive || can_park(launch, list, tasks->cached);
    uint32_t at;
    return tt_gpu_work_add(&leader->items, &queue, sizeof queue, &at);
}

static unsigned sms_of(const tt_gpu_staged_launch *launch)
{
    const tt_gpu_task_list *list = launch->group->lists[0];
    return tt_gpu_stream_sms(list->gpu, list->streams[launch->group->mode]);
}

/* Blocks that spin keep their multiprocessors, so a launch takes half at most, and those of all
 * ranks on a GPU fit at once. */
static unsigned limit_blocks(const tt_gpu_staged_launch *launch, uint64_t wanted, bool spins)
{
    uint64_t sms = sms_of(launch);
    if (spins) {
        uint64_t ranks_on_gpu = (uint64_t)TT_MAX(leader_of(launch)->sharing.ranks_on_gpu, 1);
        uint64_t own = TT_MIN(launch->group->count, ranks_on_gpu);
        sms = TT_MIN(sms * own / TT_MAX(ranks_on_gpu, 2 * own), own * TT_GPU_SPINNING_BLOCKS);
    }
    return tt_gpu_limit_blocks(launch->group, TT_MIN(wanted, sms));
}

/* The launch's grid. */
typedef struct {
    unsigned blocks;    /* that it wants */
    unsigned warp_bits; /* the logarithm of a block's warps */
} grid;

static grid grid_for(const tt_gpu_staged_launch *launch)
{
    uint64_t blocks =
        TT_MAX(TT_DIVIDE_UP(launch->load, BLOCK_LOAD), TT_DIVIDE_UP(launch->cursors, MAX_WORKERS));
    return (grid){(unsigned)TT_MIN(blocks, launch->cursors), STAGED_WARP_BITS};
}

/* If the launch suits the low-latency path, this describes it and changes the grid. Block b then
 * has channel b of every queue. */
static tutti_status try_low_latency(tt_gpu_staged_launch *launch, grid *chosen)
{
    tt_gpu *gpu = leader_of(launch);
    tt_gpu_work_queue *queues = gpu->items.memory.data;
    size_t count = gpu->items.used / sizeof *queues;
    tt_gpu_low_latency_launch described;
    if (!launch->low_latency || launch->group->count > 1 || gpu->settings.profile ||
        !tt_gpu_low_latency_describe(&described, gpu->team->rank, gpu->work.memory.data, queues,
                                     count))
        return TUTTI_OK;
    unsigned blocks = TT_MIN(described.call.rounds, described.call.channels);
    unsigned warp_bits = tt_gpu_low_latency_divide(&described);
    size_t bytes = described.link_count * sizeof *described.links;
    if (limit_blocks(launch, blocks, true) < blocks ||
        gpu->work.used + gpu->items.used + bytes > TT_GPU_INLINE_BYTES)
        return TUTTI_OK;
    TT_TRY(tt_gpu_work_add(&gpu->work, described.links, bytes, &described.call.links));
    tt_gpu_work_header_of(&gpu->work)->low_latency = described.call;
    for (size_t i = 0; i < count; i++) {
        queues[i].first_cursor = (uint32_t)i * blocks;
        queues[i].channels = (uint16_t)blocks;
    }
    launch->cursors = (uint32_t)count * blocks;
    *chosen = (grid){blocks, warp_bits};
    return TUTTI_OK;
}

/* Divides a block's warps so that each channel has a worker of its own, if they suffice. */
static void divide_blocks(const tt_gpu_staged_launch *launch, grid chosen,
                          tt_gpu_work_header *header)
{
    unsigned operands = TT_ROUND_UP(launch->max_operands, 2);
    unsigned blocks = limit_blocks(launch, chosen.blocks, !launch->parks);
    unsigned wanted = TT_MIN(TT_DIVIDE_UP(launch->cursors, blocks), MAX_WORKERS);
    header->workers = 1;
    header->warp_bits = (uint16_t)chosen.warp_bits;
    header->worker_operands = (uint16_t)operands;
    while (header->workers < wanted && header->warp_bits > 0 &&
           2 * header->workers * operands <= TT_GPU_MAX_OPERANDS) {
        header->workers *= 2;
        header->warp_bits--;
    }
}

static uint16_t attempts_for(const tt_gpu_staged_launch *launch)
{
    if (!launch->parks)
        return 1;
    uint64_t spare =
        (uint64_t)TT_MIN(leader_of(launch)->team->local_size - 2, SPARE_ATTEMPTS_FOR_PEERS);
    return (uint16_t)TT_MIN(2 + launch->wakes + launch->wakes / 2 + spare, MAX_ATTEMPTS);
}

static tt_gpu_work_needs needs_of(const tt_gpu_staged_launch *launch)
{
    return (tt_gpu_work_needs){sizeof(tt_gpu_work_queue), launch->cursors * sizeof(tt_gpu_cursor),
                               launch->counts_pieces};
}

tutti_status tt_gpu_staged_reserve(const tt_gpu_staged_launch *launch)
{
    tt_gpu_work_needs needs = needs_of(launch);
    return tt_gpu_work_reserve(launch->group, &needs);
}

static tutti_status launch_attempts(const tt_gpu_staged_launch *launch, tt_cuda_kernel_call call,
                                    tt_gpu_arguments *arguments)
{
    void *stream = launch->group->lists[0]->streams[launch->group->mode];
    unsigned blocks = call.blocks;
    uint64_t *doorbell = &tt_gpu_page_on_gpu(leader_of(launch))->doorbell;
    arguments->attempts = attempts_for(launch);
    for (arguments->attempt = 0; arguments->attempt < arguments->attempts; arguments->attempt++) {
        if (arguments->attempt > 0)
            TT_TRY(TT_CUDA_MEMORY_OPERATIONS(stream, {TT_CUDA_WAIT_32, doorbell, 1, TT_CUDA_EQUAL},
                                             {TT_CUDA_WRITE_32, doorbell, 0}));
        call.blocks = limit_blocks(launch, blocks, arguments->attempt + 1 == arguments->attempts);
        TT_TRY(tt_cuda_launch(&call, stream));
    }
    return TUTTI_OK;
}

tutti_status tt_gpu_staged_finish(tt_gpu_staged_launch *launch)
{
    const tt_gpu_launch_group *group = launch->group;
    tt_gpu *gpu = leader_of(launch);
    grid chosen = grid_for(launch);
    TT_TRY(try_low_latency(launch, &chosen));
    tt_gpu_work_header *header = tt_gpu_work_header_of(&gpu->work);
    header->staggers = launch->staggers && !launch->parks;
    header->cursor_count = launch->cursors;
    header->waiting_budget = (uint16_t)(sms_of(launch) / 2);
    divide_blocks(launch, chosen, header);

    tt_gpu_arguments arguments;
    TT_TRY(tt_gpu_order_join(group->lists, group->count, group->mode));
    TT_TRY(tt_gpu_presum_launch(gpu, group->lists[0]->streams[group->mode]));
    TT_TRY(tt_gpu_work_seal(group, needs_of(launch), &arguments));
    const tt_cuda_device *device = &gpu->context->device;
    tt_cuda_kernel_call call = {.kernel = gpu->context->kernels[TT_KERNEL_STAGED],
                                .blocks = chosen.blocks,
                                .threads = TT_GPU_WARP_THREADS << chosen.warp_bits,
                                .argument = &arguments,
                                .bytes = tt_gpu_arguments_bytes(&arguments),
                                .is_remote = device->is_hopper_or_later,
                                .overlaps = device->overlaps_kernels && !launch->parks};
    TT_TRY(launch_attempts(launch, call, &arguments));
    return tt_gpu_order_fork(group->lists, group->count, group->mode);
}
