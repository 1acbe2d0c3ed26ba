#include "plan/plan.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "plan/local_sums.h"

const tt_algorithm_info *const tt_algorithms[TT_ALGO_COUNT] = {
    [TT_ALGO_AUTO] = &(const tt_algorithm_info){0},
    [TT_ALGO_ONE_SHOT] = &tt_algorithm_one_shot,
    [TT_ALGO_TWO_SHOT] = &tt_algorithm_two_shot,
    [TT_ALGO_HALVING_DOUBLING] = &tt_algorithm_halving_doubling,
    [TT_ALGO_RING] = &tt_algorithm_ring,
    [TT_ALGO_DOUBLE_TREE] = &tt_algorithm_double_tree,
    [TT_ALGO_BINOMIAL] = &tt_algorithm_binomial,
    [TT_ALGO_BRUCK] = &tt_algorithm_bruck,
    [TT_ALGO_NODE_ONE_SHOT] = &tt_algorithm_node_one_shot,
    [TT_ALGO_NODE_TWO_SHOT] = &tt_algorithm_node_two_shot,
    [TT_ALGO_NODE_TREE] = &tt_algorithm_node_tree,
};

static tutti_status check_key(const tt_plan_key *key)
{
    if (!tt_plan_exists(key->algorithm, key->kind))
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "the %s algorithm has no plan for %s",
                       tt_algorithm_name(key->algorithm), tt_kind_name(key->kind));
    if (!tt_plan_takes_shares(key->algorithm, key->shares))
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "the %s algorithm has no plan for these shares",
                       tt_algorithm_name(key->algorithm));
    bool in_range = key->ranks >= 2 && key->rank >= 0 && key->rank < key->ranks && key->root >= 0 &&
                    key->root < key->ranks;
    if (!in_range || (!tt_kind_is_collective(key->kind) && key->root == key->rank))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "rank %d of %d has no plan for %s with root or peer %d",
                       key->rank, key->ranks, tt_kind_name(key->kind), key->root);
    return TUTTI_OK;
}

/* A plan, its steps and its operands are one allocation. `outline` may be NULL. */
static tutti_status write_plan(const tt_plan_key *key, const tt_placement *placement,
                               const tt_plan *outline, tt_plan **plan)
{
    void (*write_steps)(tt_builder *) =
        outline ? tt_local_sums_write : tt_algorithms[key->algorithm]->write[key->kind];
    tt_builder builder = tt_builder_start(key, placement, NULL, NULL);
    builder.outline = outline;
    write_steps(&builder);

    size_t step_count = builder.plan.step_count;
    size_t bytes = sizeof(tt_plan) + step_count * sizeof(tt_step) +
                   builder.plan.operand_count * sizeof(tt_operand);
    tt_plan *built = builder.out_of_memory ? NULL : malloc(bytes);
    if (built) {
        tt_step *steps = (tt_step *)(built + 1);
        builder = tt_builder_start(key, placement, steps, (tt_operand *)(steps + step_count));
        builder.outline = outline;
        write_steps(&builder);
    }
    if (!built || builder.out_of_memory) {
        free(built);
        return TT_FAIL_SYSTEM("cannot allocate a plan for %d ranks", key->ranks);
    }
    tt_builder_finish(&builder);
    *built = builder.plan;
    *plan = built;
    return TUTTI_OK;
}

static tutti_status run_algorithm(const tt_plan_key *key, tt_plan **plan)
{
    if (key->placement || !tt_algorithms[key->algorithm]->node_aware)
        return write_plan(key, key->placement, NULL, plan);
    tt_placement *one_machine;
    TT_TRY(tt_placement_create(&TT_ONE_MACHINE, key->ranks, &one_machine));
    tutti_status status = write_plan(key, one_machine, NULL, plan);
    tt_placement_destroy(one_machine);
    return status;
}

tutti_status tt_plan_build(const tt_plan_key *key, tt_plan **plan)
{
    TT_TRY(check_key(key));
    if (!key->shares)
        return run_algorithm(key, plan);
    static _Atomic uint64_t serials; /* relaxed: they need only be unique */
    tt_plan *outline;
    TT_TRY(run_algorithm(key, &outline));
    outline->serial = atomic_fetch_add_explicit(&serials, 1, memory_order_relaxed) + 1;
    tutti_status status = write_plan(key, NULL, outline, plan);
    free(outline);
    return status;
}

/* The chunk ignores the count, which in a pairwise call differs from rank to rank. */
tt_layout tt_plan_layout(const tt_plan *plan, const tt_call *call, size_t message_bytes)
{
    unsigned width = call->unit;
    if (tt_kind_reduces(plan->key.kind) &&
        (plan->partials || call->signature.op == TT_OP_PREMUL_SUM))
        width = tt_call_accumulator_size(call);
    uint64_t chunk = message_bytes >> __builtin_ctz(width);
    /* One element per block always fits: messages of the widest partials have a shorter span. */
    if (plan->max_span > 1)
        chunk = TT_MAX(chunk / plan->max_span, 1);
    uint32_t grain = TT_CACHE_LINE >> __builtin_ctz(call->unit);
    while (grain > chunk)
        grain /= 2;
    return (tt_layout){
        .count = call->count,
        .chunk = chunk & ~(uint64_t)(grain - 1),
        .parts = {call->parts, call->parts ? call->parts + plan->key.ranks : NULL},
        .blocks = plan->blocks,
        .grain = grain,
        .split = plan->split,
    };
}
