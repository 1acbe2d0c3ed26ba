#include "gpu/exec/kernel_plan.h"

#include <search.h>
#include <stdlib.h>

#include "gpu/exec/rank.h"

#define MAX_SCRATCH_AREA ((size_t)256 << 20)
#define MAX_PLANS_OVER_TERMS 256

/* ---- Caching ---- */

static void free_plan(void *node)
{
    tt_gpu_cached_plan *cached = node;
    free(cached->vias);
    free(cached->image.plan);
    free(cached);
}

static uint32_t next_power_of_two(uint64_t least)
{
    return least <= 1 ? 1 : UINT32_C(2) << (63 - __builtin_clzll(least - 1));
}

static tutti_status translate(tt_gpu_cached_plan *cached, bool gpu_scope)
{
    const tt_gpu_choice *choice = &cached->choice;
    const tt_plan *plan = choice->plan;
    tt_gpu_plan head = {.channels = choice->shape.channels,
                        .slot_bytes = choice->shape.slot_bytes,
                        .scratch_mask = (uint8_t)(next_power_of_two(plan->scratch_rounds) - 1),
                        .protocol = choice->shape.protocol,
                        .may_park = choice->shape.may_park,
                        .gpu_scope = gpu_scope,
                        .replies_in_place = choice->replies_in_place};
    TT_TRY(tt_gpu_translate(plan, head, choice->follows_host, &cached->image));
    for (uint32_t i = 0; i < plan->step_count && head.protocol == TT_GPU_SIMPLE; i++)
        cached->zero_copy |=
            plan->steps[i].flags & (TT_STEP_ZERO_COPY | TT_STEP_ZERO_COPY_OUT_OF_PLACE);
    cached->vias = calloc(cached->image.plan->operand_count, sizeof *cached->vias);
    return cached->vias ? TUTTI_OK : TT_FAIL_SYSTEM("cannot allocate a GPU plan");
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
    const tt_gpu_choice *a = left;
    const tt_gpu_choice *b = right;
    if (a->serial != b->serial)
        return a->serial < b->serial ? -1 : 1;
    if (a->plan != b->plan)
        return (uintptr_t)a->plan < (uintptr_t)b->plan ? -1 : 1;
    return 2 * ((int)a->fifo_class - (int)b->fifo_class) + a->replies_in_place -
           b->replies_in_place;
}

static tutti_status find_plan(tt_gpu *gpu, const tt_gpu_choice *choice, tt_gpu_cached_plan **cached)
{
    void **cache = choice->serial ? &gpu->plans.over_terms : &gpu->plans.cache;
    tt_gpu_cached_plan **node = tfind(choice, cache, compare_plans);
    if (node) {
        *cached = *node;
        return TUTTI_OK;
    }
    tt_gpu_cached_plan *made = malloc(sizeof *made);
    if (!made)
        return TT_FAIL_SYSTEM("cannot allocate a GPU plan");
    *made = (tt_gpu_cached_plan){*choice};
    tutti_status status = translate(made, !choice->follows_host && is_gpu_scope(gpu, choice->plan));
    if (status == TUTTI_OK && !tsearch(made, cache, compare_plans))
        status = TT_FAIL_SYSTEM("cannot keep a GPU plan");
    if (status != TUTTI_OK)
        free_plan(made);
    else
        *cached = made;
    gpu->plans.over_terms_count += choice->serial != 0;
    return status;
}

void tt_gpu_plan_cache_trim(tt_gpu *gpu)
{
    if (TT_LIKELY(gpu->plans.over_terms_count < MAX_PLANS_OVER_TERMS))
        return;
    tdestroy(gpu->plans.over_terms, free_plan);
    gpu->plans.over_terms = NULL;
    gpu->plans.over_terms_count = 0;
    tt_gpu_planners_trim(gpu);
}

/* ---- Connecting ---- */

/* A result returns in its input's slots, so it has those of the FIFO in the other direction. */
static void swap_slots_of_results(const tt_gpu_translation *image)
{
    tt_gpu_operand *end = image->operands + image->plan->operand_count;
    for (tt_gpu_operand *result = image->operands; result < end; result++)
        for (const tt_gpu_operand *input = image->operands; input < end; input++)
            if (result->space == TT_PEER && result->form == TT_FINAL && input->space == TT_PEER &&
                input->form != TT_FINAL && input->index == result->index &&
                input->is_destination != result->is_destination)
                result->fifo.slots = input->fifo.slots;
}

static tutti_status connect_to_proxy(tt_gpu *gpu, const tt_plan *plan, tt_gpu_operand *message,
                                     tt_via *via)
{
    tt_lane_kind lane =
        tt_kind_is_collective(plan->key.kind) ? TT_LANE_COLLECTIVE : TT_LANE_TRANSFER;
    tt_proxy_route route = {message->index, message->is_multicast ? TT_LANE_MULTICAST : lane,
                            message->is_destination};
    *via = tt_team_is_local(gpu->team, route.peer) ? TT_VIA_SHM
                                                   : tt_remote_via(gpu->transport->remote);
    return tt_gpu_proxy_connect(gpu, route, &message->fifo);
}

/* A set-up that needs no call of the peer's is like data in flight: however slow, it is no
 * deadlock. */
static tutti_status connect_plan(tt_gpu *gpu, tt_gpu_cached_plan *cached, tt_stall *stall)
{
    for (uint32_t i = 0; i < cached->image.plan->operand_count; i++) {
        tt_gpu_operand *operand = &cached->image.operands[i];
        if (operand->space != TT_PEER || operand->fifo.own)
            continue;
        if (operand->is_proxied) {
            TT_TRY(connect_to_proxy(gpu, cached->choice.plan, operand, &cached->vias[i]));
            continue;
        }
        bool on_host;
        TT_TRY(tt_gpu_connect(gpu, operand->index, cached->choice.fifo_class,
                              operand->is_destination, &operand->fifo, &on_host));
        cached->vias[i] = on_host ? TT_VIA_SHM : TT_VIA_GPU;
        if (!operand->fifo.own && (stall->peer < 0 || stall->sending)) {
            stall->peer = operand->index;
            stall->sending = !on_host;
        }
    }
    cached->connected = stall->peer < 0;
    if (cached->connected && cached->choice.replies_in_place)
        swap_slots_of_results(&cached->image);
    return TUTTI_OK;
}

/* Outgrown memory stays, since a graph may use it. */
static tutti_status reserve_scratch(tt_gpu *gpu, uint32_t areas, uint64_t bytes)
{
    tt_gpu_plan_cache *plans = &gpu->plans;
    if (areas <= plans->scratch_areas && bytes <= plans->scratch_area_bytes)
        return TUTTI_OK;
    areas = TT_MAX(next_power_of_two(areas), plans->scratch_areas);
    bytes = TT_MAX(next_power_of_two(bytes), TT_GPU_CHANNEL_SCRATCH_BYTES);
    bytes = TT_MAX(bytes, plans->scratch_area_bytes);
    TT_TRY(tt_gpu_blocks_take(gpu, areas * bytes, &plans->scratch, NULL));
    plans->scratch_areas = areas;
    plans->scratch_area_bytes = (uint32_t)bytes;
    return TUTTI_OK;
}

/* On one machine, only sums over terms outgrow it. */
static tutti_status provide_scratch(tt_gpu *gpu, const tt_gpu_task *task)
{
    const tt_gpu_cached_plan *cached = task->cached;
    const tt_plan *plan = cached->choice.plan;
    uint64_t bytes = plan->scratch_blocks * tt_layout_stride(&task->layout, 0) *
                     tt_call_accumulator_size(task->call);
    bool grows = cached->choice.follows_host || tt_gpu_spans_machines(gpu) || plan->key.shares;
    if (bytes > (grows ? MAX_SCRATCH_AREA : TT_GPU_CHANNEL_SCRATCH_BYTES))
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "the %s algorithm needs too much GPU memory for %s",
                       tt_algorithm_name(plan->key.algorithm), tt_kind_name(plan->key.kind));
    uint32_t areas = grows ? cached->choice.shape.channels + cached->image.plan->scratch_mask
                           : TT_GPU_MAX_CHANNELS;
    return reserve_scratch(gpu, areas, bytes);
}

/* A transfer never waits with a slot. Channels may be in different collectives of a group, so those
 * share one allowance; gpu/exec/staged.c lets a wider one run alone. */
static tutti_status provide_slots(tt_gpu *gpu, const tt_gpu_task *task)
{
    const tt_gpu_cached_plan *cached = task->cached;
    const tt_plan *plan = cached->choice.plan;
    const tt_call *call = task->call;
    bool widens = plan->partials || call->signature.op == TT_OP_PREMUL_SUM;
    size_t bytes = tt_layout_stride(&task->layout, 0) * plan->max_span *
                   (widens ? tt_call_accumulator_size(call) : call->unit);
    size_t held = (size_t)cached->choice.shape.channels * cached->image.proxied_width;
    return tt_gpu_proxy_reserve(
        gpu, bytes, tt_kind_is_collective(plan->key.kind) ? TT_MAX(held, TT_GPU_HELD_SLOTS) : 0);
}

static tutti_status choose_plan(tt_gpu *gpu, tt_gpu_task *task)
{
    tt_gpu_choice choice;
    TT_TRY(tt_gpu_stats_init_kernels(gpu));
    TT_TRY(tt_gpu_choose(gpu, task, &choice));
    size_t sum_bytes = tt_gpu_presum_bytes(gpu, task, &choice);
    if (sum_bytes > 0) {
        uint32_t areas = choice.shape.channels;
        TT_TRY(reserve_scratch(gpu, areas, TT_DIVIDE_UP(sum_bytes, areas)));
        tt_gpu_presum_apply(gpu, task, gpu->plans.scratch, sum_bytes);
        TT_TRY(tt_gpu_choose(gpu, task, &choice));
    }
    TT_TRY(find_plan(gpu, &choice, &task->cached));
    if (task->cached->image.proxied_width > 0)
        TT_TRY(provide_slots(gpu, task));
    return choice.plan->scratch_blocks && task->call->count ? provide_scratch(gpu, task) : TUTTI_OK;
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
    tdestroy(plans->over_terms, free_plan);
}
