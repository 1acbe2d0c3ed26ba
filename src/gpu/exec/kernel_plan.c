#include "gpu/exec/kernel_plan.h"

#include <search.h>
#include <stdlib.h>

#include "gpu/exec/rank.h"

#define KIB ((uint64_t)1 << 10)
#define SCRATCH_PER_MESSAGE 4 /* no plan's scratch blocks outgrow this many of its messages */
#define MIN_PIECE 256
#define FLAGGED_PASSES 4 /* the most that a collective takes */

/* The bytes that a round sends to all peers, below which it is not worth a channel of its own. */
#define MIN_FLAGGED_ROUND (4 * KIB)
#define MIN_ROUND (8 * KIB)

/* A flagged call that sends no more than this stays in one block, which saves counting blocks. */
#define ONE_BLOCK_BYTES (8 * KIB)

/* ---- Choosing ---- */

static tutti_status make_planner(tt_gpu *gpu, tt_gpu_fifo_class fifo_class, tt_planner **planner)
{
    tt_gpu_fifo_shape shape = tt_gpu_fifo_shape_of(gpu, fifo_class, gpu->team->rank);
    /* Measured on an H200. The channels count as one link, and step groups make messages cheap.
     * Between time-sliced processes a hop is a context switch, and the ranks' work adds up. */
    bool flagged = shape.protocol == TT_GPU_FLAGGED;
    tt_link_costs costs = {.hop_ns = shape.may_park ? 140000
                                     : flagged      ? 1500
                                                    : 4000,
                           .message_ns = shape.may_park ? 200 : 20,
                           .send_ps_byte = flagged ? 4 : 1,
                           .receive_ps_byte = 1,
                           .local_ps_byte = 1,
                           .message_bytes = (size_t)shape.message_bytes * shape.channels};
    return tt_planner_create(gpu->team->rank, gpu->team->size, &costs, &gpu->settings, planner);
}

/* A send to this rank itself is a copy within the group's kernel. */
static const tt_plan *plan_own_copy(tt_gpu *gpu)
{
    static tt_step step = {.source_count = 1, .destination_count = 1, .span = 1};
    static tt_operand operands[] = {{0, TT_IN, TT_FINAL}, {0, TT_OUT, TT_FINAL}};
    const tt_team *team = gpu->team;
    gpu->plans.own_copy = (tt_plan){{TT_SEND, TT_ALGO_ONE_SHOT, team->size, team->rank, team->rank},
                                    &step,
                                    operands,
                                    .step_count = 1,
                                    .operand_count = 2,
                                    .blocks = 1,
                                    .max_span = 1,
                                    .split = true,
                                    .scratch_free = true,
                                    .direct_phases = 1};
    return &gpu->plans.own_copy;
}

static size_t message_bytes_for(const tt_plan *plan, const tt_gpu_fifo_shape *shape)
{
    /* Double-tree needs no scratch memory either, but is unmeasured with longer messages. */
    if (plan->scratch_free && plan->key.algorithm != TT_ALGO_DOUBLE_TREE)
        return shape->message_bytes;
    return TT_MIN(shape->message_bytes, TT_GPU_CHANNEL_SCRATCH_BYTES / SCRATCH_PER_MESSAGE);
}

/* The shortest piece that is worth a channel of its own, in bytes. A collective's round has a piece
 * for each peer. Sends come in groups with one for each peer, which share the workers. */
static uint64_t least_piece(const tt_plan *plan, const tt_layout *layout, unsigned unit,
                            tt_gpu_protocol protocol)
{
    uint64_t peers = (uint64_t)plan->key.ranks - 1;
    if (!tt_kind_is_collective(plan->key.kind))
        return protocol == TT_GPU_FLAGGED ? TT_MAX(MIN_ROUND / (peers + 1), KIB)
                                          : MIN_ROUND * TT_MIN(peers, 4);
    uint64_t whole = TT_DIVIDE_UP(layout->count, layout->split ? layout->blocks : 1) * unit;
    if (protocol == TT_GPU_FLAGGED && whole * peers * plan->hops <= ONE_BLOCK_BYTES)
        return TT_MAX(whole, MIN_PIECE);
    return TT_MAX((protocol == TT_GPU_FLAGGED ? MIN_FLAGGED_ROUND : MIN_ROUND) / peers, MIN_PIECE);
}

/* Shortens the rounds so that every channel gets as many. */
static void spread(tt_layout *layout, uint32_t channels, uint64_t least)
{
    uint64_t pieces = TT_ROUND_UP(tt_layout_rounds(layout), channels);
    uint64_t even = TT_DIVIDE_UP(layout->count, pieces * (layout->split ? layout->blocks : 1));
    layout->chunk = TT_MIN(layout->chunk, TT_ROUND_UP(TT_MAX(even, least), layout->grain));
}

/* A pre-multiplied input is wider than its result, which would overwrite what is yet to be read. */
static bool replies_in_place(const tt_gpu *gpu, const tt_plan *plan, tt_gpu_fifo_class fifo_class,
                             const tt_call *call)
{
    return gpu->sharing.all_time_sliced && fifo_class == TT_GPU_LONG_COLLECTIVES &&
           plan->key.kind == TT_ALLREDUCE && plan->direct_phases == 2 &&
           call->signature.op != TT_OP_PREMUL_SUM;
}

static tutti_status plan_for(tt_gpu *gpu, const tt_gpu_task *task, tt_gpu_fifo_class fifo_class,
                             const tt_plan **plan)
{
    tt_planner **planner = &gpu->plans.planners[fifo_class];
    if (task->receive) {
        *plan = plan_own_copy(gpu);
        return TUTTI_OK;
    }
    if (!*planner)
        TT_TRY(make_planner(gpu, fifo_class, planner));
    return tt_planner_get(*planner, task->call, plan);
}

/* Sets the task's layout and rounds. A variable-size all-to-all's count differs from rank to rank,
 * so it must not affect the chunk. */
static void choose_rounds(const tt_gpu *gpu, const tt_plan *plan, tt_gpu_fifo_class fifo_class,
                          const tt_gpu_fifo_shape *shape, tt_gpu_task *task)
{
    const tt_call *call = task->call;
    size_t slots = replies_in_place(gpu, plan, fifo_class, call) ? TT_GPU_DEPTH : 1;
    task->layout = tt_plan_layout(plan, call, slots * message_bytes_for(plan, shape));
    if (call->signature.kind != TT_ALLTOALLV)
        spread(&task->layout, shape->channels,
               least_piece(plan, &task->layout, call->unit, shape->protocol) / call->unit);
    task->rounds = (uint32_t)TT_MIN(tt_layout_rounds(&task->layout), UINT32_MAX);
}

bool tt_gpu_plan_moves_words(const tt_plan *plan, const tt_signature *call)
{
    return plan->direct_phases > 0 && (!tt_kind_reduces(call->kind) ||
                                       (plan->key.ranks <= TT_GPU_LOW_LATENCY_SOURCES &&
                                        tt_gpu_reduces_words((tutti_dtype)call->type, call->op)));
}

/* A few passes over the channels with flags are faster than one with fences. A send takes no more
 * than its FIFO holds, and so ends without its receiver, as a longer one does. On PCIe, and in the
 * general loop, flags cost more than fences from a quarter of a pass, which is about 128 KiB. */
static uint32_t most_short_rounds(const tt_plan *plan, const tt_signature *call,
                                  const tt_gpu_fifo_shape *shape)
{
    if (shape->protocol != TT_GPU_FLAGGED)
        return shape->channels;
    if (shape->medium == TT_GPU_OVER_PCIE || !tt_gpu_plan_moves_words(plan, call))
        return TT_DIVIDE_UP(shape->channels, 4);
    return shape->channels * (tt_kind_is_collective(call->kind) ? FLAGGED_PASSES : TT_GPU_DEPTH);
}

static bool is_short(const tt_plan *plan, const tt_call *call, const tt_gpu_fifo_shape *shape)
{
    if (call->signature.kind == TT_ALLTOALLV || !tt_plan_fits(plan, shape->message_bytes))
        return false;
    tt_layout layout = tt_plan_layout(plan, call, message_bytes_for(plan, shape));
    return tt_layout_rounds(&layout) <= most_short_rounds(plan, &call->signature, shape);
}

static tutti_status choose_class(tt_gpu *gpu, tt_gpu_task *task, tt_gpu_fifo_class *fifo_class,
                                 const tt_plan **plan)
{
    const tt_signature *call = &task->call->signature;
    *fifo_class =
        tt_kind_is_collective(call->kind) ? TT_GPU_SHORT_COLLECTIVES : TT_GPU_SHORT_TRANSFERS;
    tt_gpu_fifo_shape shape = tt_gpu_fifo_shape_of(gpu, *fifo_class, call->root);
    /* Time-sliced ranks want the fewest hops, which only the long FIFOs' costs show. */
    TT_TRY(plan_for(gpu, task, *fifo_class + shape.may_park, plan));
    if (!is_short(*plan, task->call, &shape)) {
        shape = tt_gpu_fifo_shape_of(gpu, ++*fifo_class, call->root);
        TT_TRY(plan_for(gpu, task, *fifo_class, plan));
    }
    choose_rounds(gpu, *plan, *fifo_class, &shape, task);
    if (task->rounds > INT32_MAX)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "a GPU call cannot take 2^31 rounds; split it");
    return TUTTI_OK;
}

/* ---- Caching ---- */

static void free_plan(void *node)
{
    tt_gpu_cached_plan *cached = node;
    free(cached->on_host);
    free(cached->image.plan);
    free(cached);
}

static tutti_status translate(tt_gpu_cached_plan *cached, bool gpu_scope)
{
    const tt_plan *plan = cached->plan;
    tt_gpu_plan head = {.channels = cached->shape.channels,
                        .slot_bytes = cached->shape.slot_bytes,
                        .protocol = cached->shape.protocol,
                        .may_park = cached->shape.may_park,
                        .gpu_scope = gpu_scope,
                        .replies_in_place = cached->replies_in_place};
    TT_TRY(tt_gpu_translate(plan, head, &cached->image));
    for (uint32_t i = 0; i < plan->step_count && head.protocol == TT_GPU_SIMPLE; i++)
        cached->zero_copy |=
            plan->steps[i].flags & (TT_STEP_ZERO_COPY | TT_STEP_ZERO_COPY_OUT_OF_PLACE);
    cached->on_host = calloc(cached->image.plan->operand_count, sizeof *cached->on_host);
    return cached->on_host ? TUTTI_OK : TT_FAIL_SYSTEM("cannot allocate a GPU plan");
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
    return 2 * ((int)a->fifo_class - (int)b->fifo_class) + a->replies_in_place -
           b->replies_in_place;
}

static tutti_status find_plan(tt_gpu *gpu, const tt_plan *plan, tt_gpu_fifo_class fifo_class,
                              const tt_call *call, tt_gpu_cached_plan **cached)
{
    tt_gpu_cached_plan key = {plan, fifo_class, replies_in_place(gpu, plan, fifo_class, call)};
    tt_gpu_cached_plan **node = tfind(&key, &gpu->plans.cache, compare_plans);
    if (node) {
        *cached = *node;
        return TUTTI_OK;
    }
    tt_gpu_cached_plan *made = malloc(sizeof *made);
    if (!made)
        return TT_FAIL_SYSTEM("cannot allocate a GPU plan");
    *made = key;
    made->shape = tt_gpu_fifo_shape_of(gpu, fifo_class, plan->key.root);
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

/* A result returns in its input's slots, so it has those of the FIFO in the other direction. */
static void swap_slots_of_results(const tt_gpu_translation *image)
{
    tt_gpu_operand *end = image->operands + image->plan->operand_count;
    for (tt_gpu_operand *result = image->operands; result < end; result++)
        for (const tt_gpu_operand *input = image->operands; input < end; input++)
            if (result->space == TT_PEER && result->form == TT_FINAL && input->space == TT_PEER &&
                input->form == TT_RAW && input->index == result->index &&
                input->is_destination != result->is_destination)
                result->fifo.slots = input->fifo.slots;
}

/* A set-up that needs no call of the peer's is like data in flight: however slow, it is no
 * deadlock. */
static tutti_status connect_plan(tt_gpu *gpu, tt_gpu_cached_plan *cached, tt_stall *stall)
{
    for (uint32_t i = 0; i < cached->image.plan->operand_count; i++) {
        tt_gpu_operand *operand = &cached->image.operands[i];
        if (operand->space != TT_PEER || operand->fifo.slots)
            continue;
        TT_TRY(tt_gpu_connect(gpu, operand->index, cached->fifo_class, operand->is_destination,
                              &operand->fifo, &cached->on_host[i]));
        if (!operand->fifo.slots && (stall->peer < 0 || stall->sending)) {
            stall->peer = operand->index;
            stall->sending = !cached->on_host[i];
        }
    }
    cached->connected = stall->peer < 0;
    if (cached->connected && cached->replies_in_place)
        swap_slots_of_results(&cached->image);
    return TUTTI_OK;
}

static tutti_status provide_scratch(tt_gpu *gpu, const tt_gpu_task *task)
{
    const tt_plan *plan = task->cached->plan;
    const tt_signature *call = &task->call->signature;
    size_t unit = tt_call_accumulator_size(task->call);
    if ((size_t)plan->scratch_blocks * task->layout.chunk * unit > TT_GPU_CHANNEL_SCRATCH_BYTES)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "the %s algorithm needs too much GPU memory for %s",
                       tt_algorithm_name(plan->key.algorithm), tt_kind_name(call->kind));
    return gpu->plans.scratch ? TUTTI_OK
                              : tt_gpu_new_memory(gpu, TT_GPU_SCRATCH_BYTES, &gpu->plans.scratch);
}

static tutti_status choose_plan(tt_gpu *gpu, tt_gpu_task *task)
{
    tt_gpu_fifo_class fifo_class;
    const tt_plan *plan;
    TT_TRY(tt_gpu_stats_init_kernels(gpu));
    TT_TRY(choose_class(gpu, task, &fifo_class, &plan));
    TT_TRY(find_plan(gpu, plan, fifo_class, task->call, &task->cached));
    return plan->scratch_blocks && task->call->count ? provide_scratch(gpu, task) : TUTTI_OK;
}

tutti_status tt_gpu_plan_prepare(tt_gpu *gpu, tt_gpu_task *task, tt_stall *stall)
{
    *stall = (tt_stall){.call = task->call->signature, .peer = -1};
    if (!task->cached)
        TT_TRY(choose_plan(gpu, task));
    return task->cached->connected ? TUTTI_OK : connect_plan(gpu, task->cached, stall);
}

void tt_gpu_plan_cache_free(tt_gpu_plan_cache *plans)
{
    tdestroy(plans->cache, free_plan);
    for (size_t i = 0; i < TT_COUNT_OF(plans->planners); i++)
        tt_planner_destroy(plans->planners[i]);
}
