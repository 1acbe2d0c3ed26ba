#include "gpu/exec/choice.h"

#include "gpu/exec/costs.h"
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

/* Between machines, a shorter message costs more than it gains by overlapping others. */
#define MIN_NETWORK_PIECE (64 * KIB)
#define NETWORK_TRANSFER_CHANNELS 8

/* In the tags of collectives that span machines. They share lanes with host calls, whose plans
 * differ, so that a rank which passes TUTTI_HOST instead must be refused. */
#define PLANNED_FOR_GPUS UINT64_C(0x5bd1e995c6a4a793)

static bool crosses_machines(const tt_plan *plan)
{
    return plan->key.placement != NULL;
}

static tutti_status make_planner(tt_gpu *gpu, tt_gpu_fifo_class fifo_class, tt_planner **planner)
{
    tt_gpu_fifo_shape shape = tt_gpu_fifo_shape_of(gpu, fifo_class, gpu->team->rank);
    tt_link_costs costs = tt_gpu_costs_of(&shape);
    if (tt_gpu_spans_machines(gpu) && tt_gpu_fifo_is_collective(fifo_class))
        costs = tt_gpu_costs(gpu->team->topology, gpu->fullest_machine,
                             tt_remote_costs(gpu->transport->remote));
    return tt_planner_create(gpu->team->rank, gpu->team->size, &costs, &gpu->settings, planner);
}

/* A send to this rank itself is a copy within the group's kernel. */
static const tt_plan *plan_own_copy(tt_gpu *gpu)
{
    static tt_step step = {.source_count = 1, .destination_count = 1, .span = 1};
    static tt_operand operands[] = {{0, TT_IN, TT_FINAL}, {0, TT_OUT, TT_FINAL}};
    const tt_team *team = gpu->team;
    gpu->planners.own_copy =
        (tt_plan){{TT_SEND, TT_ALGO_ONE_SHOT, team->size, team->rank, team->rank},
                  &step,
                  operands,
                  .step_count = 1,
                  .operand_count = 2,
                  .blocks = 1,
                  .max_span = 1,
                  .split = true,
                  .scratch_free = true,
                  .direct_phases = 1};
    return &gpu->planners.own_copy;
}

static size_t message_bytes_for(const tt_plan *plan, const tt_gpu_fifo_shape *shape)
{
    /* Double-tree needs no scratch memory either, but is unmeasured with longer messages. */
    if (crosses_machines(plan) || plan->key.shares ||
        (plan->scratch_free && plan->key.algorithm != TT_ALGO_DOUBLE_TREE))
        return shape->message_bytes;
    return TT_MIN(shape->message_bytes, TT_GPU_CHANNEL_SCRATCH_BYTES / SCRATCH_PER_MESSAGE);
}

/* The shortest piece that is worth a channel of its own, in bytes. A collective's round has a piece
 * for each peer. Sends come in groups with one for each peer, which share the workers. */
static uint64_t least_piece(const tt_plan *plan, const tt_layout *layout, unsigned unit,
                            tt_gpu_protocol protocol)
{
    uint64_t peers = (uint64_t)plan->key.ranks - 1;
    if (crosses_machines(plan))
        return MIN_NETWORK_PIECE / plan->max_span;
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

/* A pre-multiplied input or a partial sum may be wider than its result, which would overwrite what
 * is yet to be read. */
static bool replies_in_place(const tt_gpu *gpu, const tt_plan *plan, tt_gpu_fifo_class fifo_class,
                             const tt_call *call)
{
    const tt_shares *shares = plan->key.shares;
    if (shares && (!shares->is_regular || tt_call_accumulator_size(call) > call->unit))
        return false;
    return gpu->sharing.all_time_sliced && fifo_class == TT_GPU_LONG_COLLECTIVES &&
           plan->key.kind == TT_ALLREDUCE && plan->direct_phases == 2 &&
           call->signature.op != TT_OP_PREMUL_SUM;
}

static tutti_status plan_for(tt_gpu *gpu, const tt_gpu_task *task, tt_gpu_fifo_class fifo_class,
                             const tt_plan **plan)
{
    tt_planner **planner = &gpu->planners.planners[fifo_class];
    if (task->receive) {
        *plan = plan_own_copy(gpu);
        return TUTTI_OK;
    }
    if (!*planner)
        TT_TRY(make_planner(gpu, fifo_class, planner));
    return tt_planner_get(*planner, task->call, plan);
}

/* A waiting step keeps a slot of the proxy's for each message between machines. So a plan with many
 * of those in a step gets fewer channels, and at last short slots. */
static tt_gpu_fifo_shape fit_to_proxy(const tt_gpu *gpu, tt_gpu_fifo_shape shape,
                                      const tt_plan *plan)
{
    if (!crosses_machines(plan))
        return shape;
    uint32_t slots = tt_gpu_slots_in_use(tt_remote_costs(gpu->transport->remote));
    shape.channels = tt_link_channels(shape.channels, slots, plan->remote_width);
    if (plan->remote_width > TT_GPU_HELD_SLOTS)
        shape.message_bytes = TT_MIN(shape.message_bytes, (uint32_t)TT_PROXY_SHORT_BYTES);
    return shape;
}

/* A pairwise call's count differs from rank to rank, so it must not affect the chunk. */
static tt_layout layout_for(const tt_gpu_choice *choice, const tt_call *call)
{
    const tt_plan *plan = choice->plan;
    size_t slots = choice->replies_in_place ? TT_GPU_DEPTH : 1;
    tt_layout layout = tt_plan_layout(plan, call, slots * message_bytes_for(plan, &choice->shape));
    if (!tt_kind_is_pairwise(call->signature.kind))
        spread(&layout, choice->shape.channels,
               least_piece(plan, &layout, call->unit, choice->shape.protocol) / call->unit);
    return layout;
}

bool tt_gpu_plan_moves_words(const tt_plan *plan, const tt_signature *call)
{
    /* Those loops reduce only steps that have one input of every rank, in the call's type. */
    if (tt_kind_is_prefix(call->kind) || plan->direct_phases == 0)
        return false;
    tutti_dtype type = (tutti_dtype)call->type;
    const tt_shares *shares = plan->key.shares;
    if (shares && !shares->is_regular)
        return tt_plan_packs_subtrees(plan) && call->op != TT_OP_PREMUL_SUM;
    if (shares && tt_accumulator_size(type, call->op) > tt_dtype_size(type))
        return false;
    return !tt_kind_reduces(call->kind) ||
           (plan->key.ranks <= TT_GPU_LOW_LATENCY_SOURCES && tt_gpu_reduces_words(type, call->op));
}

bool tt_gpu_plan_adds_words(const tt_plan *plan, const tt_signature *call)
{
    _Static_assert(TT_MAX_LOCAL_SOURCES <= TT_GPU_LOW_LATENCY_SOURCES, "each step must fit");
    return tt_plan_packs_subtrees(plan) && plan->partials &&
           tt_gpu_is_float_sum(call->type, call->op);
}

/* A few passes over the channels with flags are faster than one with fences. A send takes no more
 * than its FIFO holds, and so ends without its receiver, as a longer one does. On PCIe, and in the
 * general loop, flags cost more than fences from a quarter of a pass, which is about 128 KiB.
 * A sum over terms has more steps. Unless it can take the low-latency path, it gains only for one
 * pass, and never in the general loop. */
static uint32_t most_short_rounds(const tt_plan *plan, const tt_signature *call,
                                  const tt_gpu_fifo_shape *shape)
{
    if (shape->protocol != TT_GPU_FLAGGED)
        return shape->channels;
    if (plan->key.shares && !tt_gpu_plan_moves_words(plan, call))
        return 0;
    if (shape->medium == TT_GPU_OVER_PCIE || !tt_gpu_plan_moves_words(plan, call))
        return TT_DIVIDE_UP(shape->channels, 4);
    if (plan->key.shares && !tt_gpu_presum_takes(plan->key.shares, call) &&
        !tt_gpu_plan_adds_words(plan, call))
        return shape->channels;
    return shape->channels * (tt_kind_is_collective(call->kind) ? FLAGGED_PASSES : TT_GPU_DEPTH);
}

static bool is_short(const tt_plan *plan, const tt_call *call, const tt_gpu_fifo_shape *shape)
{
    if (tt_kind_is_pairwise(call->signature.kind) || !tt_plan_fits(plan, shape->message_bytes))
        return false;
    tt_layout layout = tt_plan_layout(plan, call, message_bytes_for(plan, shape));
    return tt_layout_rounds(&layout) <= most_short_rounds(plan, &call->signature, shape);
}

static tutti_status plan_for_gpus(tt_gpu *gpu, tt_gpu_task *task, tt_gpu_choice *choice)
{
    const tt_signature *call = &task->call->signature;
    bool is_collective = tt_kind_is_collective(call->kind);
    bool spans = is_collective && tt_gpu_spans_machines(gpu);
    tt_gpu_fifo_class fifo_class =
        is_collective ? TT_GPU_SHORT_COLLECTIVES : TT_GPU_SHORT_TRANSFERS;
    tt_gpu_fifo_shape shape = tt_gpu_fifo_shape_of(gpu, fifo_class, call->root);
    const tt_plan *plan;
    /* Where hops are slow, only the long FIFOs' costs show that. */
    TT_TRY(plan_for(gpu, task, fifo_class + (shape.may_park || spans), &plan));
    shape = fit_to_proxy(gpu, shape, plan);
    if (!is_short(plan, task->call, &shape)) {
        TT_TRY(plan_for(gpu, task, ++fifo_class, &plan));
        shape = fit_to_proxy(gpu, tt_gpu_fifo_shape_of(gpu, fifo_class, call->root), plan);
    }
    *choice = (tt_gpu_choice){plan, fifo_class, replies_in_place(gpu, plan, fifo_class, task->call),
                              false, shape};
    task->layout = layout_for(choice, task->call);
    task->tag =
        tt_tag(tt_signature_digest(call) + (spans ? PLANNED_FOR_GPUS : 0), call->description);
    return TUTTI_OK;
}

/* A collective's rounds have lags, and so one channel. A transfer's keep their order on any number.
 */
static tutti_status follow_host(tt_gpu *gpu, tt_gpu_task *task, tt_gpu_choice *choice)
{
    const tt_signature *call = &task->call->signature;
    bool is_collective = tt_kind_is_collective(call->kind);
    bool is_remote_transfer = !is_collective && !tt_team_is_local(gpu->team, call->root);
    tt_host_protocol protocol;
    TT_TRY(tt_host_hand_over(gpu->host, task->call, &protocol));
    *choice = (tt_gpu_choice){
        protocol.plan, is_collective ? TT_GPU_LONG_COLLECTIVES : TT_GPU_LONG_TRANSFERS,
        .follows_host = true, .shape.channels = is_remote_transfer ? NETWORK_TRANSFER_CHANNELS : 1};
    task->layout = protocol.layout;
    task->tag = protocol.tag;
    return TUTTI_OK;
}

tutti_status tt_gpu_choose(tt_gpu *gpu, tt_gpu_task *task, tt_gpu_choice *choice)
{
    TT_TRY((tt_gpu_follows_host(gpu, task->call) ? follow_host : plan_for_gpus)(gpu, task, choice));
    choice->serial = choice->plan->serial;
    const tt_layout *layout = &task->layout;
    uint64_t rounds = tt_layout_rounds(layout);
    uint64_t round_units = tt_layout_stride(layout, 0) * (layout->split ? layout->blocks : 1);
    if (rounds > INT32_MAX || round_units * task->call->unit > INT32_MAX)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                       "a GPU call cannot take 2^31 rounds, nor 2 GiB in one round; split it");
    task->rounds = (uint32_t)rounds;
    return TUTTI_OK;
}

void tt_gpu_planners_trim(tt_gpu *gpu)
{
    for (size_t i = 0; i < TT_COUNT_OF(gpu->planners.planners); i++)
        tt_planner_trim(gpu->planners.planners[i]);
    tt_host_trim_plans(gpu->host);
}

void tt_gpu_planners_free(tt_gpu_planners *planners)
{
    for (size_t i = 0; i < TT_COUNT_OF(planners->planners); i++)
        tt_planner_destroy(planners->planners[i]);
}
