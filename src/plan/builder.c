#include "plan/builder.h"

tt_builder tt_builder_start(const tt_plan_key *key, const tt_placement *placement, tt_step *steps,
                            tt_operand *operands)
{
    bool split = !tt_kind_has_parts(key->kind);
    const tt_algorithm_info *algorithm = tt_algorithms[key->algorithm];
    const tt_shares *shares = key->shares;
    const tt_hierarchy *sums = NULL;
    if (placement)
        sums = key->any_order ? &placement->machines : &placement->canonical;
    return (tt_builder){.plan = {.key = *key,
                                 .steps = steps,
                                 .operands = operands,
                                 .blocks = split ? 1 : (uint32_t)key->ranks,
                                 .scratch_rounds = 1,
                                 .max_span = 1,
                                 .max_partial_span = 1,
                                 .hops = 1,
                                 .split = split,
                                 .scratch_free = algorithm->scratch_free && !shares,
                                 .direct_phases = algorithm->direct_phases,
                                 .joins_steps = algorithm->joins_steps},
                        .ranks = key->ranks,
                        .rank = key->rank,
                        .root = key->root,
                        .placement = placement,
                        .sums = sums,
                        .remote_hops = UINT32_MAX,
                        .sums_inputs =
                            shares && shares->is_regular && shares->total > (uint32_t)key->ranks,
                        .has_lags = key->pipelined,
                        .measured = TT_IN};
}

void tt_builder_continue(tt_builder *builder, const tt_plan *plan)
{
    tt_plan empty = builder->plan;
    builder->plan = *plan;
    builder->plan.steps = empty.steps;
    builder->plan.operands = empty.operands;
    builder->plan.step_count = builder->plan.operand_count = 0;
    builder->remote_hops = plan->remote_hops;
    builder->sums_inputs = false;
}

static bool touches_scratch(const tt_plan *plan, const tt_step *step)
{
    const tt_operand *operands = tt_plan_sources(plan, step);
    for (uint32_t i = 0; i < step->source_count + step->destination_count; i++)
        if (operands[i].space == TT_SCRATCH)
            return true;
    return false;
}

static uint32_t scratch_rounds_of(const tt_plan *plan)
{
    uint32_t first = UINT8_MAX;
    uint32_t last = 0;
    for (uint32_t i = 0; i < plan->step_count && plan->scratch_blocks > 0; i++) {
        const tt_step *step = &plan->steps[i];
        if (!touches_scratch(plan, step))
            continue;
        first = TT_MIN(first, step->lag);
        last = TT_MAX(last, step->lag);
    }
    return last > first ? last - first + 1 : 1;
}

/* Only the differences between a rank's lags matter; starting them at zero saves idle ticks. */
void tt_builder_finish(tt_builder *builder)
{
    tt_plan *plan = &builder->plan;
    uint8_t least = UINT8_MAX;
    for (uint32_t i = 0; i < plan->step_count; i++)
        least = TT_MIN(least, plan->steps[i].lag);
    for (uint32_t i = 0; i < plan->step_count; i++) {
        plan->steps[i].lag -= least;
        plan->max_lag = TT_MAX(plan->max_lag, plan->steps[i].lag);
    }
    if (builder->sums_inputs) {
        plan->partials = true;
        plan->max_partial_span = plan->max_span;
    }
    plan->scratch_rounds = scratch_rounds_of(plan);
    plan->remote_hops = plan->key.placement ? TT_MIN(builder->remote_hops, plan->hops) : 0;
}

void tt_builder_step(tt_builder *builder, int block, int span, unsigned flags)
{
    tt_plan *plan = &builder->plan;
    if (plan->steps)
        plan->steps[plan->step_count] = (tt_step){
            .first_operand = plan->operand_count,
            .block = (uint32_t)block,
            .span = (uint32_t)span,
            .measured = (uint8_t)builder->measured,
            .lag = builder->has_lags ? (uint8_t)builder->stage : 0,
            /* A barrier has no data, and zero copy would make its sender wait. */
            .flags = plan->key.kind == TT_BARRIER ? 0 : (uint8_t)flags,
            .never_joins = builder->never_joins,
        };
    builder->never_joins = false;
    plan->step_count++;
    builder->span = (uint32_t)span;
}

static void add_operand(tt_builder *builder, tt_space space, int index, tt_form form)
{
    tt_plan *plan = &builder->plan;
    if (builder->sums_inputs && form == TT_RAW)
        form = TT_PARTIAL;
    if (plan->operands)
        plan->operands[plan->operand_count] =
            (tt_operand){(uint32_t)index, (uint8_t)space, (uint8_t)form};
    plan->operand_count++;
    if (space == TT_SCRATCH)
        plan->scratch_blocks = TT_MAX(plan->scratch_blocks, (uint32_t)index + builder->span);
}

void tt_builder_from(tt_builder *builder, tt_space space, int index, tt_form form)
{
    add_operand(builder, space, index, form);
    if (builder->plan.steps)
        builder->plan.steps[builder->plan.step_count - 1].source_count++;
}

void tt_builder_from_input(tt_builder *builder, int input, int block, tt_form form)
{
    tt_builder_from(builder, TT_IN, block, form);
    if (builder->plan.operands)
        builder->plan.operands[builder->plan.operand_count - 1].input = (uint16_t)input;
}

void tt_builder_to(tt_builder *builder, tt_space space, int index, tt_form form)
{
    add_operand(builder, space, index, form);
    if (builder->plan.steps)
        builder->plan.steps[builder->plan.step_count - 1].destination_count++;
}

tt_space tt_builder_others_space(const tt_builder *builder)
{
    const tt_plan_key *key = &builder->plan.key;
    return key->multicast && !key->placement && key->ranks > 2 ? TT_ALL : TT_PEER;
}

void tt_builder_to_others(tt_builder *builder, tt_form form)
{
    if (tt_builder_others_space(builder) == TT_ALL) {
        tt_builder_to(builder, TT_ALL, builder->rank, form);
        return;
    }
    for (int distance = 1; distance < builder->ranks; distance++)
        tt_builder_to(builder, TT_PEER, tt_builder_peer(builder, distance), form);
}

void tt_builder_from_group(tt_builder *builder, const tt_subtree *group, int block)
{
    for (int i = 0; i < group->size; i++) {
        int member = tt_hierarchy_member(builder->sums, group, i);
        bool own = member == builder->rank;
        tt_builder_from(builder, own ? TT_IN : TT_PEER, own ? block : member, TT_RAW);
    }
}

void tt_builder_move(tt_builder *builder, int block, int span, tt_location from, tt_location to,
                     tt_form form, unsigned flags)
{
    tt_builder_step(builder, block, span, flags);
    tt_builder_from(builder, from.space, from.index, form);
    tt_builder_to(builder, to.space, to.index, form);
}
