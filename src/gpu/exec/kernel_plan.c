#include "gpu/exec/kernel_plan.h"

#include <search.h>
#include <stdlib.h>

#include "gpu/exec/rank.h"

_Static_assert(TT_GPU_DEPTH >= TT_LANE_DEPTH, "plans rely on this many slots");
_Static_assert((sizeof(tt_gpu_route) | sizeof(tt_gpu_step) | sizeof(tt_operand)) % 8 == 0,
               "a route's links are aligned");

#define LEAST_SPREAD_BYTES 8192 /* a shorter round is not worth a channel of its own, */
#define LEAST_SPREAD_PIECE 2048 /* nor is one with shorter messages */
#define SCRATCH_PER_MESSAGE 4   /* no plan's scratch blocks outgrow this many of its messages */
#define SPINNING_BLOCKS 64      /* about half a GPU; all ranks must assume the same */

/* ---- Choosing ---- */

/* How many of a lane's channels run at once. Spinning ranks divide their GPU's blocks. */
static uint32_t channels_abreast(const tt_gpu *gpu, tt_gpu_lane lane,
                                 const tt_gpu_lane_shape *shape)
{
    if (shape->rings || !tt_gpu_lane_is_collective(lane))
        return shape->channels;
    uint32_t blocks = TT_MAX(SPINNING_BLOCKS / (uint32_t)gpu->census.most_sharers, 1);
    return TT_MIN(blocks, shape->channels);
}

static tutti_status make_planner(tt_gpu *gpu, tt_gpu_lane long_lane, tt_planner **planner)
{
    int ranks = gpu->team->size;
    bool shared = tt_gpu_lane_is_collective(long_lane) && gpu->census.any_takes_turns;
    tt_gpu_lane_shape shape = tt_gpu_lane_shape_for(long_lane, ranks, shared);
    /* Where processes take turns, a hop is a switch of about 140 us, and every rank's work adds up.
     * The channels that run at once count as one link, and waves make further messages cheap. */
    uint32_t passes = shape.channels / channels_abreast(gpu, long_lane, &shape);
    tt_link_costs costs = {.hop_ns = shared ? 140000 : 5000,
                           .message_ns = 200,
                           .send_ps_byte = (shared ? 1 : 4) * passes,
                           .receive_ps_byte = passes,
                           .local_ps_byte = passes,
                           .message_bytes = (size_t)shape.slot_bytes * shape.channels};
    return tt_planner_create(gpu->team->rank, ranks, &costs, &gpu->settings, planner);
}

static size_t message_bytes_for(const tt_plan *plan, const tt_gpu_lane_shape *shape)
{
    tt_algorithm algorithm = plan->key.algorithm;
    if (algorithm == TT_ALGO_ONE_SHOT || algorithm == TT_ALGO_TWO_SHOT || algorithm == TT_ALGO_RING)
        return shape->slot_bytes;
    return TT_MIN(shape->slot_bytes,
                  TT_GPU_SCRATCH_BYTES / shape->most_channels / SCRATCH_PER_MESSAGE);
}

/* Shortens the rounds so that every channel gets as many. */
static void spread(tt_layout *layout, uint32_t channels, unsigned unit)
{
    uint64_t pieces = TT_ROUND_UP(tt_layout_rounds(layout), channels);
    uint32_t blocks = layout->split ? layout->blocks : 1;
    uint64_t least = TT_MAX(LEAST_SPREAD_BYTES / blocks, LEAST_SPREAD_PIECE) / unit;
    uint64_t even = TT_DIVIDE_UP(layout->count, pieces * blocks);
    even = TT_ROUND_UP(TT_MAX(even, least), layout->grain);
    layout->chunk = TT_MIN(layout->chunk, even);
}

/* A variable-size all-to-all's count differs from rank to rank, so it must not sway the cut. */
static tutti_status cut(const tt_gpu *gpu, const tt_plan *plan, tt_gpu_entry *entry,
                        tt_gpu_lane *lane)
{
    const tt_call *call = entry->call;
    bool agreed = call->signature.kind != TT_ALLTOALLV;
    tt_gpu_lane_shape shape = tt_gpu_lane_shape_of(gpu, *lane, call->signature.root);
    tt_layout layout;
    bool is_short = agreed && tt_plan_fits(plan, shape.slot_bytes);
    if (is_short) {
        layout = tt_plan_layout(plan, call, message_bytes_for(plan, &shape));
        is_short = tt_layout_rounds(&layout) <= channels_abreast(gpu, *lane, &shape);
    }
    if (!is_short) {
        shape = tt_gpu_lane_shape_of(gpu, ++*lane, call->signature.root);
        layout = tt_plan_layout(plan, call, message_bytes_for(plan, &shape));
    }
    if (agreed)
        spread(&layout, channels_abreast(gpu, *lane, &shape), call->unit);

    uint64_t rounds = tt_layout_rounds(&layout);
    if (rounds > UINT32_MAX)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "a GPU call cannot take 2^32 rounds; split it");
    entry->chunk = (uint32_t)layout.chunk;
    entry->grain = layout.grain;
    entry->rounds = (uint32_t)rounds;
    return TUTTI_OK;
}

/* ---- Translating ---- */

static void free_route(void *route)
{
    tt_gpu_cached_route *cached = route;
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

static void name_links(tt_gpu_cached_route *route, const uint16_t *numbers)
{
    const tt_plan *plan = route->plan;
    for (const tt_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        route->lends |= (step->flags & (TT_STEP_ZERO_COPY | TT_STEP_ZERO_COPY_OUT_OF_PLACE)) != 0;
        for (uint32_t i = 0; i < step->source_count + step->destination_count; i++) {
            tt_operand *operand = &route->operands[step->first_operand + i];
            if (operand->space != TT_PEER)
                continue;
            uint32_t link = numbers[operand->index] - 1U;
            route->links[link].peer = operand->index;
            route->uses[link].receives |= i < step->source_count;
            route->uses[link].sends |= i >= step->source_count;
            operand->index = link;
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

/* Waiting for a whole wave cannot deadlock in these two algorithms: one round's messages fit their
 * FIFOs, so a send needs only earlier rounds to end, and a late receive holds up only later ones.
 */
static void form_waves(const tt_plan *plan, tt_gpu_step *steps)
{
    bool may_join =
        plan->key.algorithm == TT_ALGO_ONE_SHOT || plan->key.algorithm == TT_ALGO_TWO_SHOT;
    for (uint32_t i = 0, first = 0; i < plan->step_count; i++) {
        steps[i] = (tt_gpu_step){plan->steps[i], 1};
        if (may_join && i > first && i - first < TT_GPU_MAX_WAVE &&
            can_join(plan, &plan->steps[first], i - first))
            steps[first].wave++;
        else
            first = i;
    }
}

static tutti_status translate(tt_gpu_cached_route *route, bool nearby)
{
    const tt_plan *plan = route->plan;
    uint16_t numbers[TT_MAX_LOCAL_RANKS];
    uint32_t links = number_peers(plan, numbers);
    size_t step_bytes = plan->step_count * sizeof(tt_gpu_step);
    size_t operand_bytes = plan->operand_count * sizeof(tt_operand);
    route->image_bytes =
        sizeof(tt_gpu_route) + step_bytes + operand_bytes + links * sizeof(tt_gpu_link);
    route->image = calloc(1, route->image_bytes);
    route->uses = calloc(links + 1, sizeof *route->uses);
    if (!route->image || !route->uses)
        return TT_FAIL_SYSTEM("cannot allocate a GPU plan");

    *route->image = (tt_gpu_route){.step_count = plan->step_count,
                                   .operand_count = plan->operand_count,
                                   .link_count = links,
                                   .blocks = plan->blocks,
                                   .channels = route->shape.channels,
                                   .slot_bytes = route->shape.slot_bytes,
                                   .split = plan->split,
                                   .rings = route->shape.rings,
                                   .nearby = nearby};
    tt_gpu_step *steps = (tt_gpu_step *)(route->image + 1);
    form_waves(plan, steps);
    route->operands = memcpy(steps + plan->step_count, plan->operands, operand_bytes);
    route->links = (tt_gpu_link *)(route->operands + plan->operand_count);
    name_links(route, numbers);
    return TUTTI_OK;
}

/* A forced path stands in for separate GPUs, so it keeps their ordering. */
static bool is_nearby(const tt_gpu *gpu, const tt_plan *plan)
{
    if (!tt_kind_is_collective(plan->key.kind))
        return tt_gpu_is_sibling(gpu, plan->key.root) ||
               tt_gpu_takes_turns_with(gpu, plan->key.root);
    return gpu->settings.gpu_path == TT_GPU_PATH_AUTO && gpu->census.sharers == gpu->team->size;
}

static int compare_routes(const void *left, const void *right)
{
    const tt_gpu_cached_route *a = left;
    const tt_gpu_cached_route *b = right;
    if (a->plan != b->plan)
        return (uintptr_t)a->plan < (uintptr_t)b->plan ? -1 : 1;
    return (int)a->lane - (int)b->lane;
}

static tutti_status find_route(tt_gpu *gpu, const tt_plan *plan, tt_gpu_lane lane,
                               tt_gpu_cached_route **route)
{
    tt_gpu_cached_route key = {plan, lane};
    tt_gpu_cached_route **node = tfind(&key, &gpu->routes.cache, compare_routes);
    if (node) {
        *route = *node;
        return TUTTI_OK;
    }
    tt_gpu_cached_route *made = malloc(sizeof *made);
    if (!made)
        return TT_FAIL_SYSTEM("cannot allocate a GPU plan");
    *made = (tt_gpu_cached_route){plan, lane, tt_gpu_lane_shape_of(gpu, lane, plan->key.root)};
    tutti_status status = translate(made, is_nearby(gpu, plan));
    if (status == TUTTI_OK && !tsearch(made, &gpu->routes.cache, compare_routes))
        status = TT_FAIL_SYSTEM("cannot keep a GPU plan");
    if (status != TUTTI_OK)
        free_route(made);
    else
        *route = made;
    return status;
}

/* ---- Connecting ---- */

static tutti_status connect_route(tt_gpu *gpu, tt_gpu_cached_route *route, int *lacking)
{
    for (uint32_t i = 0; i < route->image->link_count; i++) {
        tt_gpu_link *link = &route->links[i];
        tt_gpu_link_use *use = &route->uses[i];
        int peer = (int)link->peer;
        if (use->receives && !link->in)
            TT_TRY(tt_gpu_link_connect(gpu, peer, route->lane, false, &link->in,
                                       &use->on_host[false]));
        if (use->sends && !link->out)
            TT_TRY(
                tt_gpu_link_connect(gpu, peer, route->lane, true, &link->out, &use->on_host[true]));
        if ((use->receives && !link->in) || (use->sends && !link->out))
            *lacking = peer;
    }
    route->connected = *lacking < 0;
    return TUTTI_OK;
}

static tutti_status provide_scratch(tt_gpu *gpu, const tt_gpu_entry *entry)
{
    const tt_plan *plan = entry->route->plan;
    const tt_signature *call = &entry->call->signature;
    size_t unit = tt_call_accumulator_size(entry->call);
    if ((size_t)plan->scratch_blocks * entry->chunk * unit * entry->route->shape.most_channels >
        TT_GPU_SCRATCH_BYTES)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "the %s algorithm needs too much GPU memory for %s",
                       tt_algorithm_name(plan->key.algorithm), tt_kind_name(call->kind));
    return gpu->routes.scratch ? TUTTI_OK
                               : tt_gpu_new_memory(gpu, TT_GPU_SCRATCH_BYTES, &gpu->routes.scratch);
}

static tutti_status choose_route(tt_gpu *gpu, tt_gpu_entry *entry)
{
    bool collective = tt_kind_is_collective(entry->call->signature.kind);
    tt_gpu_lane lane = collective ? TT_GPU_SHORT_COLLECTIVES : TT_GPU_SHORT_TRANSFERS;
    tt_planner **planner = &gpu->routes.planners[!collective];
    const tt_plan *plan;
    TT_TRY(tt_gpu_books_add_ledger(gpu));
    if (!*planner)
        TT_TRY(make_planner(gpu, lane + 1, planner));
    TT_TRY(tt_planner_get(*planner, entry->call, &plan));
    TT_TRY(cut(gpu, plan, entry, &lane));
    TT_TRY(find_route(gpu, plan, lane, &entry->route));
    return plan->scratch_blocks && entry->call->count ? provide_scratch(gpu, entry) : TUTTI_OK;
}

tutti_status tt_gpu_route_prepare(tt_gpu *gpu, tt_gpu_entry *entry, int *lacking)
{
    *lacking = -1;
    if (!entry->route)
        TT_TRY(choose_route(gpu, entry));
    return entry->route->connected ? TUTTI_OK : connect_route(gpu, entry->route, lacking);
}

void tt_gpu_routes_free(tt_gpu_routes *routes)
{
    tdestroy(routes->cache, free_route);
    for (size_t i = 0; i < TT_COUNT_OF(routes->planners); i++)
        tt_planner_destroy(routes->planners[i]);
}
