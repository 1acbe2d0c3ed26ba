#include "gpu/exec/translate.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

_Static_assert(TT_GPU_DEPTH >= TT_LANE_DEPTH, "plans rely on this many slots");

typedef struct {
    const tt_plan *plan;
    bool all_proxied;
    tt_gpu_step_group *groups; /* both are NULL while only counting */
    tt_gpu_operand *operands;
    uint32_t group_count;
    uint32_t operand_count;
    uint32_t proxied; /* of this step group's operands */
    tt_gpu_translation sizes;
} writer;

static bool is_proxied(const writer *w, tt_operand operand)
{
    const tt_plan_key *key = &w->plan->key;
    return tt_plan_is_message(operand) &&
           (w->all_proxied ||
            tt_placement_is_remote(key->placement, key->rank, (int)operand.index));
}

/* Which of its two operands is the message, if the step only moves one; else -1. */
static int message_of(const tt_plan *plan, const tt_step *step)
{
    const tt_operand *operands = tt_plan_sources(plan, step);
    if (step->source_count != 1 || step->destination_count != 1 ||
        tt_plan_is_message(operands[0]) == tt_plan_is_message(operands[1]))
        return -1;
    return tt_plan_is_message(operands[1]);
}

/* Messages within a machine are not joined with proxied ones, which take far longer. */
static bool can_join(const writer *w, const tt_step *first, uint32_t steps)
{
    const tt_plan *plan = w->plan;
    const tt_step *next = first + steps;
    if (!plan->joins_steps || next == plan->steps + plan->step_count)
        return false;
    int message = message_of(plan, first);
    if (message < 0 || message_of(plan, next) != message || next->flags != first->flags ||
        next->lag != first->lag || next->never_joins)
        return false;
    const tt_operand *theirs = tt_plan_sources(plan, next);
    bool proxied = is_proxied(w, theirs[message]);
    if (proxied != is_proxied(w, tt_plan_sources(plan, first)[message]) ||
        steps == (proxied ? TT_GPU_JOINED_WIDTH : TT_GPU_MAX_GROUP_STEPS))
        return false;
    for (const tt_step *step = first; step < next; step++) {
        const tt_operand *own = tt_plan_sources(plan, step);
        if (own[message].index == theirs[message].index ||
            own[!message].space != theirs[!message].space || own[0].form != theirs[0].form ||
            own[1].form != theirs[1].form)
            return false;
    }
    return true;
}

/* Whether the step only sends a block of the input, and the next copies that block to the output.
 * As one step they read it once. */
static bool can_fuse_own_copy(const tt_plan *plan, const tt_step *step)
{
    const tt_step *next = step + 1;
    if (next == plan->steps + plan->step_count)
        return false;
    const tt_operand *own = tt_plan_sources(plan, step);
    const tt_operand *theirs = tt_plan_sources(plan, next);
    return tt_step_primitive(step, own) == TT_SENDS &&
           tt_step_primitive(next, theirs) == TT_COPIES && next->destination_count == 1 &&
           own->space == TT_IN && theirs->space == TT_IN && theirs[1].space == TT_OUT &&
           own->index == theirs->index && own->form == theirs[1].form &&
           step->block == next->block && step->span == next->span &&
           step->measured == next->measured && step->lag == next->lag;
}

static void add_operand(writer *w, const tt_step *step, tt_operand operand, uint32_t position)
{
    const tt_operand *source = tt_plan_sources(w->plan, step);
    if (w->operands)
        w->operands[w->operand_count] = (tt_gpu_operand){
            .fifo = {0},
            .index = (uint16_t)operand.index,
            .block = (uint16_t)step->block,
            .span = (uint16_t)step->span,
            .space = tt_plan_is_message(operand) ? TT_PEER : operand.space,
            .form = operand.form,
            .measured = step->measured,
            .is_destination = position >= step->source_count,
            .copies_previous = position == 1 && tt_step_copies(step, source) &&
                               !tt_plan_is_message(*source) && !tt_plan_is_message(operand),
            .is_multicast = operand.space == TT_ALL,
            .is_proxied = is_proxied(w, operand)};
    if (w->operands && operand.space == TT_IN && w->plan->key.shares)
        w->operands[w->operand_count].term = 1U + operand.input;
    w->operand_count++;
    w->proxied += is_proxied(w, operand);
}

/* Returns the number of the plan's steps that it has taken. */
static uint32_t add_group(writer *w, const tt_step *first)
{
    const tt_operand *operands = tt_plan_sources(w->plan, first);
    tt_gpu_step_group group = {.operands = w->operand_count,
                               .steps = 1,
                               .sources = (uint16_t)first->source_count,
                               .own_source = TT_GPU_NO_SOURCE,
                               .flags = first->flags,
                               .primitive = (uint8_t)tt_step_primitive(first, operands),
                               .lag = first->lag};
    w->proxied = 0;
    while (can_join(w, first, group.steps))
        group.steps++;
    while (1U << group.step_bits < group.steps)
        group.step_bits++;
    for (uint16_t i = 0; i < group.sources; i++)
        group.own_source = tt_plan_is_message(operands[i]) ? group.own_source : i;
    bool fuses = group.steps == 1 && can_fuse_own_copy(w->plan, first);
    group.primitive |= fuses ? TT_COPIES : 0;
    uint32_t width = first->source_count + first->destination_count + fuses;
    group.width = (uint16_t)width;

    for (const tt_step *step = first; step < first + group.steps; step++)
        for (uint32_t i = 0; i < width; i++)
            add_operand(w, step,
                        fuses && i == 1 ? *tt_plan_destinations(w->plan, step + 1)
                                        : tt_plan_sources(w->plan, step)[i - (fuses && i > 1)],
                        i);
    w->sizes.max_operands = TT_MAX(w->sizes.max_operands, w->operand_count - group.operands);
    w->sizes.max_sources = TT_MAX(w->sizes.max_sources, first->source_count);
    w->sizes.proxied_width = TT_MAX(w->sizes.proxied_width, w->proxied);
    if (w->groups) {
        const char *start = (const char *)w->groups - sizeof(tt_gpu_plan);
        group.operands = (uint32_t)((const char *)(w->operands + group.operands) - start);
        w->groups[w->group_count] = group;
    }
    w->group_count++;
    return group.steps + fuses;
}

static void add_groups(writer *w)
{
    for (uint32_t i = 0; i < w->plan->step_count;)
        i += add_group(w, &w->plan->steps[i]);
}

tutti_status tt_gpu_translate(const tt_plan *plan, tt_gpu_plan head, bool all_proxied,
                              tt_gpu_translation *image)
{
    writer counted = {plan, all_proxied};
    add_groups(&counted);
    if (counted.sizes.max_sources > TT_GPU_MAX_RANKS ||
        counted.sizes.max_operands > TT_GPU_MAX_OPERANDS)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                       "the %s algorithm for %s has a step with more than %d peers, which is the "
                       "most on a GPU",
                       tt_algorithm_name(plan->key.algorithm), tt_kind_name(plan->key.kind),
                       TT_GPU_MAX_RANKS - 1);
    head.group_count = counted.group_count;
    head.operand_count = counted.operand_count;
    size_t bytes = sizeof head + head.group_count * sizeof(tt_gpu_step_group) +
                   head.operand_count * sizeof(tt_gpu_operand);
    tt_gpu_plan *made = malloc(bytes);
    if (!made)
        return TT_FAIL_SYSTEM("cannot allocate a GPU plan");
    *made = head;
    tt_gpu_step_group *groups = (tt_gpu_step_group *)(made + 1);
    tt_gpu_operand *operands = (tt_gpu_operand *)(groups + head.group_count);
    add_groups(&(writer){plan, all_proxied, groups, operands});
    *image = counted.sizes;
    image->plan = made;
    image->operands = operands;
    image->bytes = bytes;
    return TUTTI_OK;
}
