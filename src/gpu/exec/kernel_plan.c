#include "gpu/exec/kernel_plan.h"

#include <search.h>
#include <stdlib.h>

#include "gpu/exec/rank.h"

_Static_assert(TT_GPU_DEPTH >= TT_LANE_DEPTH, "plans rely on this many slots");
_Static_assert((sizeof(tt_gpu_plan) | sizeof(tt_gpu_step) | sizeof(tt_operand)) % 8 == 0,
               "a plan's connectors are aligned");

#define MIN_SPREAD_BYTES 8192 /* a shorter round is not worth a channel of its own, */
#define MIN_SPREAD_PIECE 2048 /* nor is one with shorter messages */
#define SCRATCH_PER_MESSAGE 4 /* no plan's scratch blocks outgrow this many of its messages */
#define SPINNING_BLOCKS 64    /* about half a GPU; all ranks must assume the same */

/* ---- Choosing ---- */

/* How many of a FIFO's channels run at once. Spinning ranks divide their GPU's blocks. */
static uint32_t concurrent_channels(const tt_gpu *gpu, tt_gpu_fifo_class fifo_class,
                                    const tt_gpu_fifo_shape *shape)
{
    if (shape->may_park || !tt_gpu_fifo_is_collective(fifo_class))
        return shape->channels;
    uint32_t blocks = TT_MAX(SPINNING_BLOCKS / (uint32_t)gpu->sharing.max_ranks_per_gpu, 1);
    return TT_MIN(blocks, shape->channels);
}

static tutti_status make_planner(tt_gpu *gpu, tt_gpu_fifo_class long_class, tt_planner **planner)
{
    int ranks = gpu->team->size;
    bool time_sliced = tt_gpu_fifo_is_collective(long_class) && gpu->sharing.any_time_sliced;
    tt_gpu_fifo_shape shape = tt_gpu_fifo_shape_for(long_class, ranks, time_sliced);
    /* Between time-sliced processes a hop is a context switch of about 140 us, and the ranks' work
     * adds up. Concurrent channels count as one link, and step groups make messages cheap. */
    uint32_t passes = shape.channels / concurrent_channels(gpu, long_class, &shape);
    tt_link_costs costs = {.hop_ns = time_sliced ? 140000 : 5000,
                           .message_ns = 200,
                           .send_ps_byte = (time_sliced ? 1 : 4) * passes,
                           .receive_ps_byte = passes,
                           .local_ps_byte = passes,
                           .message_bytes = (size_t)shape.slot_bytes * shape.channels};
    return tt_planner_create(gpu->team->rank, ranks, &costs, &gpu->settings, planner);
}

static size_t message_bytes_for(const tt_plan *plan, const tt_gpu_fifo_shape *shape)
{
    /* Double-tree needs no scratch memory either, but is unmeasured with longer messages. */
    if (plan->scratch_free && plan->key.algorithm != TT_ALGO_DOUBLE_TREE)
        return shape->slot_bytes;
    return TT_MIN(shape->slot_bytes,
                  TT_GPU_SCRATCH_BYTES / shape->max_channels / SCRATCH_PER_MESSAGE);
}

/* Shortens the rounds so that every channel gets as many. */
static void spread(tt_layout *layout, uint32_t channels, unsigned unit)
{
    uint64_t pieces = TT_ROUND_UP(tt_layout_rounds(layout), channels);
    uint32_t blocks = layout->split ? layout->blocks : 1;
    uint64_t least = TT_MAX(MIN_SPREAD_BYTES / blocks, MIN_SPREAD_PIECE) / unit;
    uint64_t even = TT_DIVIDE_UP(layout->count, pieces * blocks);
    even = TT_ROUND_UP(TT_MAX(even, least), layout->grain);
    layout->chunk = TT_MIN(layout->chunk, even);
}

/* A variable-size all-to-all's count differs from rank to rank, so it must not affect the chunk. */
static tutti_status choose_rounds(const tt_gpu *gpu, const tt_plan *plan, tt_gpu_task *task,
                                  tt_gpu_fifo_class *fifo_class)
{
    const tt_call *call = task->call;
    bool same_count = call->signature.kind != TT_ALLTOALLV;
    tt_gpu_fifo_shape shape = tt_gpu_fifo_shape_of(gpu, *fifo_class, call->signature.root);
    tt_layout layout;
    bool is_short = same_count && tt_plan_fits(plan, shape.slot_bytes);
    if (is_short) {
        layout = tt_plan_layout(plan, call, message_bytes_for(plan, &shape));
        is_short = tt_layout_rounds(&layout) <= concurrent_channels(gpu, *fifo_class, &shape);
    }
    if (!is_short) {
        shape = tt_gpu_fifo_shape_of(gpu, ++*fifo_class, call->signature.root);
        layout = tt_plan_layout(plan, call, message_bytes_for(plan, &shape));
    }
    if (same_count)
        spread(&layout, concurrent_channels(gpu, *fifo_class, &shape), call->unit);

    uint64_t rounds = tt_layout_rounds(&layout);
    if (rounds > UINT32_MAX)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "a GPU call cannot take 2^32 rounds; split it");
    task->chunk = (uint32_t)layout.chunk;
    task->grain = layout.grain;
    task->rounds = (uint32_t)rounds;
    return TUTTI_OK;
}

/* ---- Translating ---- */

static void free_plan(void *node)
{
    tt_gpu_cached_plan *cached = node;
    free(cached->uses);
    free(cached->image);
    free(cached);
}

/* Numbers the peers that the plan names, from 1. Returns how many there are. */
static uint32_t number_peers(const tt_plan *plan, uint16_t numbers[TT_MAX_LOCAL_RANKS])
{
    uint16_t count = 0;
    memset(numbers, 0, (size_t)plan->key.ranks * sizeof *numbers);
    for (uint32_t i = 0; i < plan->operand_count; i++)
        if (plan->operands[i].space == TT_PEER && numbers[plan->operands[i].index] == 0)
            numbers[plan->operands[i].index] = ++count;
    return count;
}

static void assign_connectors(tt_gpu_cached_plan *cached, const uint16_t *numbers)
{
    const tt_plan *plan = cached->plan;
    for (const tt_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        cached->zero_copy |=
            (step->flags & (TT_STEP_ZERO_COPY | TT_STEP_ZERO_COPY_OUT_OF_PLACE)) != 0;
        for (uint32_t i = 0; i < step->source_count + step->destination_count; i++) {
            tt_operand *operand = &cached->operands[step->first_operand + i];
            if (operand->space != TT_PEER)
                continue;
            uint32_t connector = numbers[operand->index] - 1U;
            cached->connectors[connector].peer = operand->index;
            cached->uses[connector].receives |= i < step->source_count;
            cached->uses[connector].sends |= i >= step->source_count;
            operand->index = connector;
        }
    }
}

/* Which of its two operands is the message, if the step only moves one; else -1. */
static int message_of(const tt_plan *plan, const tt_step *step)
{
    const tt_operand *operands = tt_plan_sources(plan, step);
    if (step->source_count != 1 || step->destination_count != 1 ||
        (operands[0].space == TT_PEER) == (operands[1].space == TT_PEER))
        return -1;
    return operands[1].space == TT_PEER;
}

static bool can_join(const tt_plan *plan, const tt_step *first, uint32_t steps)
{
    const tt_step *next = first + steps;
    int message = message_of(plan, first);
    if (message < 0 || message_of(plan, next) != message ||
        next->first_operand != first->first_operand + 2 * steps)
        return false;
    const tt_operand *theirs = tt_plan_sources(plan, next);
    for (const tt_operand *own = tt_plan_sources(plan, first); own < theirs; own += 2)
        if (own[message].index == theirs[message].index ||
            own[!message].space != theirs[!message].space || own[0].form != theirs[0].form ||
            own[1].form != theirs[1].form)
            return false;
    return true;
}

/* Waiting for a whole group cannot deadlock in a direct algorithm: a round's messages fit their
 * FIFOs, so a send needs only earlier rounds to end, and a late receive delays only later ones. */
static void group_steps(const tt_plan *plan, tt_gpu_step *steps)
{
    for (uint32_t i = 0, first = 0; i < plan->step_count; i++) {
        steps[i] = (tt_gpu_step){plan->steps[i], 1};
        if (plan->direct_phases > 0 && i > first && i - first < TT_GPU_MAX_GROUP_STEPS &&
            can_join(plan, &plan->steps[first], i - first))
            steps[first].group_steps++;
        else
            first = i;
    }
}

static tutti_status translate(tt_gpu_cached_plan *cached, bool gpu_scope)
{
    const tt_plan *plan = cached->plan;
    uint16_t numbers[TT_MAX_LOCAL_RANKS];
    uint32_t connectors = number_peers(plan, numbers);
    size_t step_bytes = plan->step_count * sizeof(tt_gpu_step);
    size_t operand_bytes = plan->operand_count * sizeof(tt_operand);
    cached->image_bytes =
        sizeof(tt_gpu_plan) + step_bytes + operand_bytes + connectors * sizeof(tt_gpu_connector);
    cached->image = calloc(1, cached->image_bytes);
    cached->uses = calloc(connectors + 1, sizeof *cached->uses);
    if (!cached->image || !cached->uses)
        return TT_FAIL_SYSTEM("cannot allocate a GPU plan");

    *cached->image = (tt_gpu_plan){.step_count = plan->step_count,
                                   .operand_count = plan->operand_count,
                                   .connector_count = connectors,
                                   .blocks = plan->blocks,
                                   .channels = cached->shape.channels,
                                   .slot_bytes = cached->shape.slot_bytes,
                                   .split = plan->split,
                                   .may_park = cached->shape.may_park,
                                   .gpu_scope = gpu_scope};
    tt_gpu_step *steps = (tt_gpu_step *)(cached->image + 1);
    group_steps(plan, steps);
    cached->operands = memcpy(steps + plan->step_count, plan->operands, operand_bytes);
    cached->connectors = (tt_gpu_connector *)(cached->operands + plan->operand_count);
    assign_connectors(cached, numbers);
    return TUTTI_OK;
}

/* A forced path simulates separate GPUs, so it keeps their system scope. */
static bool is_gpu_scope(const tt_gpu *gpu, const tt_plan *plan)
{
    if (!tt_kind_is_collective(plan->key.kind))
        return tt_gpu_same_context(gpu, plan->key.root) ||
               tt_gpu_is_time_sliced_with(gpu, plan->key.root);
    return gpu->settings.gpu_path == TT_GPU_PATH_AUTO &&
           gpu->sharing.ranks_on_gpu == gpu->team->size;
}

static int compare_plans(const void *left, const void *right)
{
    const tt_gpu_cached_plan *a = left;
    const tt_gpu_cached_plan *b = right;
    if (a->plan != b->plan)
        return (uintptr_t)a->plan < (uintptr_t)b->plan ? -1 : 1;
    return (int)a->fifo_class - (int)b->fifo_class;
}

static tutti_status find_plan(tt_gpu *gpu, const tt_plan *plan, tt_gpu_fifo_class fifo_class,
                              tt_gpu_cached_plan **cached)
{
    tt_gpu_cached_plan key = {plan, fifo_class};
    tt_gpu_cached_plan **node = tfind(&key, &gpu->plans.cache, compare_plans);
    if (node) {
        *cached = *node;
        return TUTTI_OK;
    }
    tt_gpu_cached_plan *made = malloc(sizeof *made);
    if (!made)
        return TT_FAIL_SYSTEM("cannot allocate a GPU plan");
    *made = (tt_gpu_cached_plan){plan, fifo_class,
                                 tt_gpu_fifo_shape_of(gpu, fifo_class, plan->key.root)};
    tutti_status status = translate(made, is_gpu_scope(gpu, plan));
    if (status == TUTTI_OK && !tsearch(made, &gpu->plans.cache, compare_plans))
        status = TT_FAIL_SYSTEM("cannot keep a GPU plan");
    if (status != TUTTI_OK)
        free_plan(made);
    else
        *cached = made;
    return status;
}

/* ---- Connecting ---- */

static tutti_status connect_plan(tt_gpu *gpu, tt_gpu_cached_plan *cached, int *blocked_on)
{
    for (uint32_t i = 0; i < cached->image->connector_count; i++) {
        tt_gpu_connector *connector = &cached->connectors[i];
        tt_gpu_connector_use *use = &cached->uses[i];
        int peer = (int)connector->peer;
        if (use->receives && !connector->in)
            TT_TRY(tt_gpu_connect(gpu, peer, cached->fifo_class, false, &connector->in,
                                  &use->on_host[false]));
        if (use->sends && !connector->out)
            TT_TRY(tt_gpu_connect(gpu, peer, cached->fifo_class, true, &connector->out,
                                  &use->on_host[true]));
        if ((use->receives && !connector->in) || (use->sends && !connector->out))
            *blocked_on = peer;
    }
    cached->connected = *blocked_on < 0;
    return TUTTI_OK;
}

static tutti_status provide_scratch(tt_gpu *gpu, const tt_gpu_task *task)
{
    const tt_plan *plan = task->cached->plan;
    const tt_signature *call = &task->call->signature;
    size_t unit = tt_call_accumulator_size(task->call);
    if ((size_t)plan->scratch_blocks * task->chunk * unit * task->cached->shape.max_channels >
        TT_GPU_SCRATCH_BYTES)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "the %s algorithm needs too much GPU memory for %s",
                       tt_algorithm_name(plan->key.algorithm), tt_kind_name(call->kind));
    return gpu->plans.scratch ? TUTTI_OK
                              : tt_gpu_new_memory(gpu, TT_GPU_SCRATCH_BYTES, &gpu->plans.scratch);
}

static tutti_status choose_plan(tt_gpu *gpu, tt_gpu_task *task)
{
    bool collective = tt_kind_is_collective(task->call->signature.kind);
    tt_gpu_fifo_class fifo_class = collective ? TT_GPU_SHORT_COLLECTIVES : TT_GPU_SHORT_TRANSFERS;
    tt_planner **planner = &gpu->plans.planners[!collective];
    const tt_plan *plan;
    TT_TRY(tt_gpu_stats_init_kernels(gpu));
    if (!*planner)
        TT_TRY(make_planner(gpu, fifo_class + 1, planner));
    TT_TRY(tt_planner_get(*planner, task->call, &plan));
    TT_TRY(choose_rounds(gpu, plan, task, &fifo_class));
    TT_TRY(find_plan(gpu, plan, fifo_class, &task->cached));
    return plan->scratch_blocks && task->call->count ? provide_scratch(gpu, task) : TUTTI_OK;
}

tutti_status tt_gpu_plan_prepare(tt_gpu *gpu, tt_gpu_task *task, int *blocked_on)
{
    *blocked_on = -1;
    if (!task->cached)
        TT_TRY(choose_plan(gpu, task));
    return task->cached->connected ? TUTTI_OK : connect_plan(gpu, task->cached, blocked_on);
}

void tt_gpu_plan_cache_free(tt_gpu_plan_cache *plans)
{
    tdestroy(plans->cache, free_plan);
    for (size_t i = 0; i < TT_COUNT_OF(plans->planners); i++)
        tt_planner_destroy(plans->planners[i]);
}
