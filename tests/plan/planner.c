/* The planner's choices, its refusals, and the layouts that go with them. */
#include <stdlib.h>

#include "plan/cost.h"
#include "plan/plan_set.h"
#include "plan/planner.h"
#include "support/check.h"

#define KIB ((uint64_t)1 << 10)
#define MIB (KIB << 10)

static const tt_link_costs shared_memory = {200, 20, 40, 60, 15, 64 * KIB, true, true};
static const tt_link_costs network = {10000, 2000, 400, 400, 15, 1 * MIB, false, false};
static const tt_settings defaults = {0};

static tt_call call_of(tt_kind kind, uint64_t bytes, tutti_dtype type, int op)
{
    uint8_t unit = tt_kind_reduces(kind) ? (uint8_t)tt_dtype_size(type) : 1;
    tt_signature signature = {.count = bytes / tt_dtype_size(type),
                              .kind = (uint8_t)kind,
                              .type = (uint8_t)type,
                              .op = (uint8_t)op};
    return (tt_call){.signature = signature, .count = bytes / unit, .unit = unit};
}

static tt_planner *planner_for(int rank, int ranks, const tt_link_costs *costs,
                               const tt_settings *settings)
{
    tt_planner *planner;
    CHECK_OK(tt_planner_create(rank, ranks, costs, settings, &planner));
    return planner;
}

static const tt_plan *plan_for(tt_planner *planner, tt_call call)
{
    const tt_plan *plan;
    CHECK_OK(tt_planner_get(planner, &call, &plan));
    CHECK(plan->key.kind == call.signature.kind);
    return plan;
}

static tt_algorithm choice(int ranks, const tt_link_costs *costs, tt_settings settings,
                           tt_call call)
{
    tt_planner *planner = planner_for(0, ranks, costs, &settings);
    tt_algorithm algorithm = plan_for(planner, call)->key.algorithm;
    tt_planner_destroy(planner);
    return algorithm;
}

static tt_call f32_sum(uint64_t bytes)
{
    return call_of(TT_ALLREDUCE, bytes, TUTTI_F32, TUTTI_SUM);
}

static void test_choices_follow_the_links(void)
{
    CHECK(choice(2, &shared_memory, defaults, f32_sum(KIB)) == TT_ALGO_ONE_SHOT);
    CHECK(choice(16, &shared_memory, defaults, f32_sum(8)) == TT_ALGO_ONE_SHOT);
    CHECK(choice(2, &shared_memory, defaults, f32_sum(32 * KIB)) == TT_ALGO_TWO_SHOT);
    CHECK(choice(16, &shared_memory, defaults, f32_sum(16 * MIB)) == TT_ALGO_TWO_SHOT);

    for (int ranks = 2; ranks <= 8; ranks++) {
        CHECK(choice(ranks, &shared_memory, defaults, call_of(TT_BARRIER, 0, TUTTI_U8, 0)) ==
              TT_ALGO_ONE_SHOT);
        CHECK(choice(ranks, &shared_memory, defaults,
                     call_of(TT_BROADCAST, 32 * KIB, TUTTI_U8, 0)) == TT_ALGO_ONE_SHOT);
    }

    tt_link_costs time_sliced = shared_memory;
    time_sliced.hop_ns = 140000;
    CHECK(choice(4, &time_sliced, defaults, f32_sum(32 * KIB)) == TT_ALGO_ONE_SHOT);

    CHECK(choice(1024, &network, defaults, f32_sum(MIB)) == TT_ALGO_HALVING_DOUBLING);
    CHECK(choice(1024, &network, defaults, call_of(TT_BARRIER, 0, TUTTI_U8, 0)) == TT_ALGO_BRUCK);
    CHECK(choice(1024, &network, defaults, call_of(TT_ALLTOALL, 8, TUTTI_U8, 0)) == TT_ALGO_BRUCK);
    CHECK(choice(1024, &network, defaults, call_of(TT_ALLTOALL, MIB, TUTTI_U8, 0)) ==
          TT_ALGO_ONE_SHOT);
}

/* The second rank sees the sizes in another order, in place, and moves another type. */
static void test_ranks_agree(tt_kind kind, int ranks, const tt_link_costs *costs)
{
    enum { SIZES = 60 };
    uint64_t sizes[SIZES] = {0, 8};
    for (int i = 2; i < SIZES; i++)
        sizes[i] = TT_ROUND_UP(sizes[i - 1] * 7 / 5, 8);
    tt_planner *first = planner_for(0, ranks, costs, &defaults);
    tt_planner *last = planner_for(ranks - 1, ranks, costs, &defaults);
    const tt_plan *plans[SIZES];
    for (int i = 0; i < SIZES; i++)
        plans[i] = plan_for(first, call_of(kind, sizes[i], TUTTI_BF16, TUTTI_SUM));
    for (int i = SIZES - 1; i >= 0; i--) {
        tt_call call = call_of(kind, sizes[i], tt_kind_reduces(kind) ? TUTTI_BF16 : TUTTI_I64, 0);
        call.in_place = true;
        const tt_plan *plan = plan_for(last, call);
        CHECK(plan->key.algorithm == plans[i]->key.algorithm && plan->key.rank == ranks - 1);
        CHECK(tt_plan_fits(plan, costs->message_bytes));
        CHECK(!tt_kind_reduces(kind) || tt_algorithms[plan->key.algorithm]->keeps_order);
        CHECK(plan_for(first, call) == plans[i]);
    }
    tt_planner_destroy(first);
    tt_planner_destroy(last);
}

/* Ranks of a pairwise call know different sizes, so they must have no choice. */
static void test_has_one_algorithm(tt_kind kind)
{
    for (tt_algorithm algorithm = 0; algorithm < TT_ALGO_COUNT; algorithm++)
        CHECK(tt_plan_exists(algorithm, kind) == (algorithm == TT_ALGO_ONE_SHOT));
}

static void test_plans_by_root(tt_kind kind)
{
    tt_planner *planner = planner_for(0, 5, &shared_memory, &defaults);
    tt_call call = call_of(kind, 64, TUTTI_I32, TUTTI_SUM);
    for (int i = 0; i < 8; i++) {
        call.signature.root = 1 + i % 4;
        CHECK(plan_for(planner, call)->key.root == call.signature.root);
    }
    tt_planner_destroy(planner);
}

/* Where trees win, only calls whose order is free get them, whichever call came first. */
static void test_order_limits_the_choice(void)
{
    tt_link_costs pipelined = network;
    pipelined.pipelined = true;
    tt_call sum = call_of(TT_REDUCE, 64 * MIB, TUTTI_F32, TUTTI_SUM);
    tt_call max = call_of(TT_REDUCE, 64 * MIB, TUTTI_F32, TUTTI_MAX);
    tt_call product = call_of(TT_REDUCE, 64 * MIB, TUTTI_F32, TUTTI_PROD);
    for (tt_order order = TT_ORDER_FIXED; order <= TT_ORDER_ANY; order++) {
        tt_planner *planner = planner_for(0, 1024, &pipelined, &(tt_settings){.order = order});
        CHECK(!tt_algorithms[plan_for(planner, max)->key.algorithm]->keeps_order);
        CHECK(tt_algorithms[plan_for(planner, product)->key.algorithm]->keeps_order);
        CHECK(tt_algorithms[plan_for(planner, sum)->key.algorithm]->keeps_order ==
              (order == TT_ORDER_FIXED));
        tt_planner_destroy(planner);
    }
}

static tutti_status admit(tt_algorithm algorithm, tt_order order, tt_call call)
{
    return tt_planner_check_forced(&(tt_settings){.algorithm = algorithm, .order = order},
                                   &call.signature);
}

static void test_forcing(void)
{
    for (tt_algorithm forced = TT_ALGO_ONE_SHOT; forced < TT_ALGO_COUNT; forced++) {
        for (tt_kind kind = 0; !tt_kind_has_terms(kind); kind++) {
            tt_call call = call_of(kind, kind == TT_BARRIER ? 0 : KIB, TUTTI_I32, TUTTI_SUM);
            call.signature.root = tt_plan_is_rooted(kind);
            bool exists = tt_plan_exists(forced, kind);
            bool served = exists || kind == TT_BARRIER || !tt_kind_is_collective(kind);
            CHECK_STATUS(admit(forced, TT_ORDER_FIXED, call),
                         served ? TUTTI_OK : TUTTI_ERR_UNSUPPORTED);
            tt_settings settings = {.algorithm = forced};
            CHECK((choice(7, &shared_memory, settings, call) == forced) == exists);
        }
    }
}

static void test_refusals(void)
{
    CHECK_STATUS(admit(TT_ALGO_RING, TT_ORDER_FIXED, f32_sum(KIB)), TUTTI_ERR_UNSUPPORTED);
    CHECK_CONTAINS(tutti_last_error(), "TUTTI_ORDER=any");
    CHECK_CONTAINS(tutti_last_error(), "one of: one-shot, two-shot, halving-doubling, binomial");
    CHECK_OK(admit(TT_ALGO_RING, TT_ORDER_ANY, f32_sum(KIB)));
    CHECK_OK(admit(TT_ALGO_RING, TT_ORDER_ANY, call_of(TT_REDUCE, 8, TUTTI_F16, TT_OP_PREMUL_SUM)));
    CHECK_STATUS(
        admit(TT_ALGO_DOUBLE_TREE, TT_ORDER_ANY, call_of(TT_REDUCE, 8, TUTTI_F64, TUTTI_PROD)),
        TUTTI_ERR_UNSUPPORTED);
    CHECK_CONTAINS(tutti_last_error(), "product");
    CHECK_STATUS(admit(TT_ALGO_RING, TT_ORDER_ANY, call_of(TT_ALLTOALL, 8, TUTTI_F32, 0)),
                 TUTTI_ERR_UNSUPPORTED);
    CHECK_CONTAINS(tutti_last_error(), "one of: one-shot, bruck");

    tt_plan *plan;
    CHECK_STATUS(tt_plan_build(&(tt_plan_key){TT_GATHER, TT_ALGO_RING, 4}, &plan),
                 TUTTI_ERR_UNSUPPORTED);
    CHECK_STATUS(tt_plan_build(&(tt_plan_key){TT_ALLREDUCE, TT_ALGO_ONE_SHOT, 1}, &plan),
                 TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tt_plan_build(&(tt_plan_key){TT_SEND, TT_ALGO_ONE_SHOT, 4, 2, 2}, &plan),
                 TUTTI_ERR_ARGUMENT);
}

static void test_spans_must_fit(void)
{
    tt_link_costs narrow = network;
    narrow.message_bytes = 4 * KIB;
    tt_settings forced = {.algorithm = TT_ALGO_HALVING_DOUBLING};
    CHECK(choice(1024, &narrow, forced, f32_sum(KIB)) == TT_ALGO_HALVING_DOUBLING);
    CHECK(choice(2048, &narrow, defaults, call_of(TT_ALLGATHER, 1, TUTTI_U8, 0)) == TT_ALGO_BRUCK);

    /* The widest partial sums cost halving-doubling none of its range. */
    tt_planner *planner = planner_for(0, 2047, &narrow, &forced);
    tt_call call = call_of(TT_ALLREDUCE, MIB, TUTTI_I64, TUTTI_AVG);
    const tt_plan *plan;
    CHECK_OK(tt_planner_get(planner, &call, &plan));
    CHECK(tt_plan_layout(plan, &call, narrow.message_bytes).chunk == 1);
    tt_planner_destroy(planner);

    planner = planner_for(0, 2048, &narrow, &forced);
    call = f32_sum(KIB);
    for (int attempt = 0; attempt < 2; attempt++) {
        CHECK_STATUS(tt_planner_get(planner, &call, &plan), TUTTI_ERR_UNSUPPORTED);
        CHECK_CONTAINS(tutti_last_error(), "needs messages of 8192 bytes");
    }
    tt_planner_destroy(planner);
}

static void test_costs_do_not_overflow(tt_algorithm algorithm)
{
    tt_link_costs slow = {UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX, MIB};
    tt_profile profile;
    CHECK_OK(tt_profile_read((tt_plan_key){TT_ALLREDUCE, algorithm, 16384}, &profile));
    uint64_t before = 0;
    for (int octave = 0; octave < 60; octave++) {
        uint64_t time = tt_cost_predict(&profile, &slow, 1ULL << octave, 4);
        CHECK(time >= before && time < UINT64_MAX);
        before = time;
    }
}

static void check_layout(const tt_plan *plan, tutti_dtype type, int op, size_t message_bytes)
{
    tt_call call = call_of(plan->key.kind, 8 * MIB, type, op);
    tt_layout layout = tt_plan_layout(plan, &call, message_bytes);
    bool wide = tt_kind_reduces(plan->key.kind) && (plan->partials || op == TT_OP_PREMUL_SUM);
    uint64_t per_unit =
        (uint64_t)plan->max_span * (wide ? tt_accumulator_size(type, op) : call.unit);
    CHECK(layout.chunk > 0 && layout.chunk % layout.grain == 0);
    CHECK(layout.chunk * per_unit <= message_bytes);
    CHECK((layout.chunk + layout.grain) * per_unit > message_bytes);
    CHECK(layout.grain * call.unit == 64 || 2 * per_unit * layout.grain > message_bytes);
    CHECK(layout.count == call.count && layout.blocks == plan->blocks && !layout.parts[TT_OUT]);

    tt_extent parts[2 * 100];
    call.parts = parts;
    call.count = 1;
    tt_layout variable = tt_plan_layout(plan, &call, message_bytes);
    CHECK(variable.chunk == layout.chunk);
    CHECK(variable.parts[TT_IN] == parts && variable.parts[TT_OUT] == parts + plan->key.ranks);
}

static void test_layouts(tt_algorithm algorithm, tt_kind kind)
{
    tt_plan *plan;
    CHECK_OK(tt_plan_build(&(tt_plan_key){kind, algorithm, 100, 0, 1}, &plan));
    for (tutti_dtype type = 0; type < TT_DTYPE_COUNT; type++) {
        for (size_t bytes = plan->max_span * sizeof(uint64_t); bytes < MIB; bytes = bytes * 3 + 1) {
            check_layout(plan, type, TUTTI_SUM, bytes);
            check_layout(plan, type, TT_OP_PREMUL_SUM, bytes);
            check_layout(plan, type, TUTTI_AVG, 2 * bytes);
        }
    }
    free(plan);
}

/* The host executor's low-latency path does not read this plan, but must match it. */
static void test_one_shot_wire_format(tt_kind kind, int ranks)
{
    plan_set set = plan_set_build((tt_plan_key){kind, TT_ALGO_ONE_SHOT, ranks, 0, 0, true, true});
    const tt_plan *plan = set.plans[1];
    CHECK(plan->step_count == 2 && plan->blocks == 1 && plan->split && !plan->partials);
    CHECK(plan->steps[0].destination_count == 1 && plan->steps[1].source_count == (uint32_t)ranks);
    CHECK(tt_plan_destinations(plan, plan->steps)->space == (ranks == 2 ? TT_PEER : TT_ALL));
    plan_set_free(set);
}

int main(void)
{
    test_choices_follow_the_links();
    test_order_limits_the_choice();
    test_forcing();
    test_refusals();
    test_spans_must_fit();
    for (tt_kind kind = 0; !tt_kind_has_terms(kind); kind++) {
        for (int ranks = 2; ranks < 3000 && tt_kind_is_collective(kind); ranks = 3 * ranks - 1) {
            test_ranks_agree(kind, ranks, &shared_memory);
            test_ranks_agree(kind, ranks, &network);
        }
        if (tt_kind_is_pairwise(kind))
            test_has_one_algorithm(kind);
        if (tt_plan_is_rooted(kind))
            test_plans_by_root(kind);
        for (tt_algorithm algorithm = 0; algorithm < TT_ALGO_COUNT; algorithm++)
            if (tt_plan_exists(algorithm, kind))
                test_layouts(algorithm, kind);
    }
    for (tt_algorithm algorithm = 0; algorithm < TT_ALGO_COUNT; algorithm++)
        if (tt_plan_exists(algorithm, TT_ALLREDUCE))
            test_costs_do_not_overflow(algorithm);
    for (int ranks = 2; ranks <= 4; ranks++) {
        test_one_shot_wire_format(TT_ALLREDUCE, ranks);
        test_one_shot_wire_format(TT_BARRIER, ranks);
    }
    return 0;
}
