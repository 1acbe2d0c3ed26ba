#include "plan/checker/shape.h"

#include <stdlib.h>

uint32_t tt_check_buffer_blocks(const tt_plan *plan, tt_space space)
{
    bool in = space == TT_IN;
    uint32_t at_root = plan->key.rank == plan->key.root ? plan->blocks : 0;
    switch (plan->key.kind) {
    case TT_REDUCE:
        return in ? plan->blocks : at_root;
    case TT_BROADCAST:
        return in ? at_root : plan->blocks;
    case TT_REDUCE_SCATTER:
    case TT_REDUCE_SCATTERV:
        return in ? plan->blocks : 1;
    case TT_ALLGATHER:
    case TT_ALLGATHERV:
        return in ? 1 : plan->blocks;
    case TT_GATHER:
    case TT_GATHERV:
        return in ? 1 : at_root;
    case TT_SCATTER:
    case TT_SCATTERV:
        return in ? at_root : 1;
    case TT_EXSCAN:
        return in || plan->key.rank > 0 ? plan->blocks : 0;
    case TT_SEND:
        return in ? plan->blocks : 0;
    case TT_RECV:
        return in ? 0 : plan->blocks;
    default:
        return plan->blocks;
    }
}

static tutti_status check_buffer(const tt_plan *plan, const tt_step *step, tt_operand operand)
{
    TT_CHECK_THAT((uint64_t)operand.index + step->span <=
                      tt_check_buffer_blocks(plan, operand.space),
                  "this rank's %s has no block %u", operand.space == TT_IN ? "input" : "output",
                  operand.index + step->span - 1);
    TT_CHECK_THAT(plan->split || step->span <= 1, "parts are not adjacent, so no span covers them");
    bool raw = operand.space == TT_IN && tt_kind_reduces(plan->key.kind);
    bool is_sum = raw && plan->key.summed && operand.form == TT_PARTIAL && plan->partials;
    TT_CHECK_THAT(plan->key.kind == TT_BARRIER || is_sum ||
                      operand.form == (raw ? TT_RAW : TT_FINAL),
                  "the caller's buffer does not hold that form");
    return TUTTI_OK;
}

static tutti_status check_scratch(const tt_plan *plan, const tt_step *step, tt_operand operand)
{
    TT_CHECK_THAT((uint64_t)operand.index + step->span <= plan->scratch_blocks,
                  "scratch has no block %u", operand.index + step->span - 1);
    TT_CHECK_THAT(step->span <= 1 || !tt_kind_reduces(plan->key.kind) || operand.form == TT_PARTIAL,
                  "a reduction's scratch blocks are adjacent only as partials");
    return TUTTI_OK;
}

static tutti_status check_message(const tt_plan *plan, const tt_step *step, tt_operand operand,
                                  bool sent)
{
    const tt_plan_key *key = &plan->key;
    TT_CHECK_THAT(operand.space == TT_PEER || (key->multicast && !key->placement),
                  "the links have no multicast");
    TT_CHECK_THAT((sent && operand.space == TT_ALL) || (operand.index < (uint32_t)key->ranks &&
                                                        operand.index != (uint32_t)key->rank),
                  "rank %u is no peer", operand.index);
    TT_CHECK_THAT(step->span <= plan->max_span, "its message is longer than the longest span");
    TT_CHECK_THAT(operand.form != TT_PARTIAL ||
                      (plan->partials && step->span <= plan->max_partial_span),
                  "a partial travels, but the plan leaves no room for one");
    return TUTTI_OK;
}

/* `seen` has an entry per lane, which holds the list of operands that last named it. */
static tutti_status check_operands(const tt_plan *plan, const tt_step *step, bool written,
                                   const tt_operand **seen)
{
    const tt_operand *list =
        written ? tt_plan_destinations(plan, step) : tt_plan_sources(plan, step);
    for (uint32_t i = 0; i < (written ? step->destination_count : step->source_count); i++) {
        tt_operand operand = list[i];
        TT_CHECK_THAT(operand.space <= TT_ALL && operand.form <= TT_FINAL, "an unknown operand");
        if (operand.space == TT_SCRATCH) {
            TT_TRY(check_scratch(plan, step, operand));
        } else if (!tt_plan_is_message(operand)) {
            TT_TRY(check_buffer(plan, step, operand));
        } else {
            TT_TRY(check_message(plan, step, operand, written));
            size_t peer = written && operand.space == TT_ALL ? 0 : operand.index;
            size_t lane = 2 * peer + (operand.space == TT_ALL);
            TT_CHECK_THAT(seen[lane] != list, "it names a lane twice");
            seen[lane] = list;
        }
    }
    return TUTTI_OK;
}

static bool overlaps_badly(const tt_plan *plan, const tt_step *step, tt_operand destination)
{
    const tt_operand *sources = tt_plan_sources(plan, step);
    for (uint32_t i = 0; destination.space == TT_SCRATCH && i < step->source_count; i++) {
        tt_operand source = sources[i];
        bool same = source.index == destination.index && source.form == destination.form;
        if (source.space == TT_SCRATCH && !same && source.index < destination.index + step->span &&
            destination.index < source.index + step->span)
            return true;
    }
    return false;
}

static tutti_status check_destinations(const tt_plan *plan, const tt_step *step)
{
    const tt_operand *source = tt_plan_sources(plan, step);
    const tt_operand *destinations = tt_plan_destinations(plan, step);
    bool sends = false;
    for (uint32_t i = 0; i < step->destination_count; i++) {
        TT_CHECK_THAT(destinations[i].space != TT_IN, "it writes to the input");
        TT_CHECK_THAT(destinations[i].space != TT_OUT || i == 0, "the output must come first");
        TT_CHECK_THAT(destinations[i].form == destinations[0].form, "its results differ in form");
        TT_CHECK_THAT(!overlaps_badly(plan, step, destinations[i]), "its scratch blocks overlap");
        sends |= tt_plan_is_message(destinations[i]);
    }

    bool copies = step->source_count == 1 && source->form == destinations->form;
    TT_CHECK_THAT(copies || tt_kind_reduces(plan->key.kind) || plan->key.kind == TT_BARRIER,
                  "it combines data that is only to be moved");
    bool from_buffer = step->source_count == 1 && source->space <= TT_OUT;
    bool has_user_buffer = from_buffer ? copies : destinations->space == TT_OUT;
    TT_CHECK_THAT(sends || step->flags == 0, "it has flags but sends nothing");
    TT_CHECK_THAT(has_user_buffer ||
                      !(step->flags & (TT_STEP_ZERO_COPY | TT_STEP_ZERO_COPY_OUT_OF_PLACE)),
                  "zero copy needs a user buffer");
    return TUTTI_OK;
}

static tutti_status check_step(const tt_plan *plan, const tt_step *step, const tt_operand **seen)
{
    TT_CHECK_THAT(step->source_count > 0 && step->destination_count > 0 &&
                      (uint64_t)step->first_operand + step->source_count +
                              step->destination_count <=
                          plan->operand_count,
                  "it lacks operands");
    TT_CHECK_THAT(step->lag <= plan->max_lag && (plan->key.pipelined || step->lag == 0),
                  "its lag is not allowed");
    TT_CHECK_THAT(step->measured <= TT_OUT, "it is measured in neither buffer");
    bool variable = tt_kind_is_variable(plan->key.kind);
    uint32_t blocks = variable      ? tt_check_buffer_blocks(plan, step->measured)
                      : plan->split ? plan->blocks
                                    : TT_MAX(plan->blocks, plan->max_span);
    TT_CHECK_THAT(!plan->key.shares ||
                      step->source_count <= TT_MAX(TT_MAX_LOCAL_SOURCES, (uint32_t)plan->key.ranks),
                  "it has more sources than executors have room for");
    /* Only a rank without terms has nothing to send. */
    TT_CHECK_THAT((step->span > 0 || plan->key.shares) &&
                      (uint64_t)step->block + step->span <= blocks &&
                      (!variable || step->span == 1),
                  "it has no length");
    TT_TRY(check_operands(plan, step, false, seen));
    TT_TRY(check_operands(plan, step, true, seen));
    return check_destinations(plan, step);
}

static tutti_status check_steps(const tt_plan *plan, const tt_operand **seen)
{
    for (uint32_t i = 0; i < plan->step_count; i++)
        TT_CHECK_THAT(check_step(plan, &plan->steps[i], seen) == TUTTI_OK, "rank %d, step %u: %s",
                      plan->key.rank, i, tutti_last_error());
    return TUTTI_OK;
}

static bool same_call(const tt_plan_key *a, const tt_plan_key *b)
{
    if (!tt_kind_is_collective(a->kind))
        return a->ranks == 2 && !tt_kind_is_collective(b->kind) &&
               (a->kind == b->kind) == (a->rank == b->rank);
    return a->kind == b->kind && a->root == b->root;
}

static tutti_status check_agreement(const tt_plan *first, const tt_plan *plan, int rank, int ranks)
{
    const tt_plan_key *a = &first->key;
    const tt_plan_key *b = &plan->key;
    TT_CHECK_THAT(b->rank == rank && b->ranks == ranks && same_call(a, b) &&
                      a->algorithm == b->algorithm && a->multicast == b->multicast &&
                      a->pipelined == b->pipelined && a->any_order == b->any_order &&
                      a->placement == b->placement && a->shares == b->shares,
                  "rank %d has a plan for another call", rank);
    TT_CHECK_THAT(first->blocks == plan->blocks && first->split == plan->split &&
                      first->max_span == plan->max_span && first->partials == plan->partials &&
                      first->max_partial_span == plan->max_partial_span &&
                      first->hops == plan->hops && first->remote_hops == plan->remote_hops,
                  "rank %d and rank 0 would get different layouts or costs", rank);
    TT_CHECK_THAT(plan->split ? plan->blocks > 0
                              : plan->blocks == (tt_kind_has_parts(b->kind) ? (uint32_t)ranks : 1),
                  "rank %d has %u blocks", rank, plan->blocks);
    TT_CHECK_THAT(!plan->scratch_free || plan->scratch_blocks == 0,
                  "rank %d uses scratch, but its plan claims to need none", rank);
    TT_CHECK_THAT(plan->direct_phases == 0 || plan->hops <= plan->direct_phases,
                  "rank %d has more hops than direct phases", rank);
    return TUTTI_OK;
}

tutti_status tt_check_shapes(const tt_plan *const *plans, int ranks)
{
    tutti_status status = TUTTI_OK;
    for (int rank = 0; rank < ranks && status == TUTTI_OK; rank++) {
        TT_TRY(check_agreement(plans[0], plans[rank], rank, ranks));
        const tt_operand **seen = calloc(2 * (size_t)ranks, sizeof(const tt_operand *));
        if (!seen)
            return TT_FAIL_SYSTEM("cannot allocate a list of lanes");
        status = check_steps(plans[rank], seen);
        free(seen);
    }
    return status;
}
