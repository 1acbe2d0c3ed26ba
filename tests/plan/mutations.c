/* The checker rejects broken plans: each rule with a plan that breaks it, and then every small
 * change to every plan. */
#include "plan/plan_set.h"
#include "support/check.h"

enum { ROUNDS = 8, PLAIN = 0, MULTICAST = 1, PIPELINED = 2 };

static plan_set valid_plans(tt_algorithm algorithm, tt_kind kind, int ranks, int variant)
{
    plan_set set = plan_set_build((tt_plan_key){.kind = kind,
                                                .algorithm = algorithm,
                                                .ranks = ranks,
                                                .multicast = variant & MULTICAST,
                                                .pipelined = variant & PIPELINED});
    CHECK_OK(plan_set_check(set, ROUNDS, 0));
    return set;
}

#define CHECK_REJECTED(set, ragged, reason)                                                        \
    do {                                                                                           \
        CHECK_STATUS(plan_set_check(set, ROUNDS, ragged), TUTTI_ERR_MISMATCH);                     \
        CHECK_CONTAINS(tutti_last_error(), reason);                                                \
        plan_set_free(set);                                                                        \
    } while (0)

#define SWAP(type, a, b)                                                                           \
    do {                                                                                           \
        type kept_ = (a);                                                                          \
        (a) = (b);                                                                                 \
        (b) = kept_;                                                                               \
    } while (0)

static tt_step *step_of(plan_set set, int rank, uint32_t step)
{
    CHECK(step < set.plans[rank]->step_count);
    return &set.plans[rank]->steps[step];
}

static tt_operand *operands_of(plan_set set, int rank, uint32_t step)
{
    return set.plans[rank]->operands + step_of(set, rank, step)->first_operand;
}

static void remove_step(tt_plan *plan, uint32_t step)
{
    plan->step_count--;
    memmove(&plan->steps[step], &plan->steps[step + 1],
            (plan->step_count - step) * sizeof(tt_step));
}

static void claim_algorithm(plan_set set, tt_algorithm algorithm)
{
    for (int rank = 0; rank < set.ranks; rank++)
        set.plans[rank]->key.algorithm = algorithm;
}

static void test_contributions(void)
{
    plan_set set = valid_plans(TT_ALGO_ONE_SHOT, TT_REDUCE, 3, PLAIN);
    step_of(set, 0, 0)->first_operand++;
    step_of(set, 0, 0)->source_count--;
    CHECK_REJECTED(set, 0, "lacks rank 0's input");

    set = valid_plans(TT_ALGO_ONE_SHOT, TT_REDUCE, 3, PLAIN);
    operands_of(set, 0, 0)[1] = operands_of(set, 0, 0)[0];
    CHECK_REJECTED(set, 0, "an input twice");

    set = valid_plans(TT_ALGO_ONE_SHOT, TT_REDUCE_SCATTER, 3, PLAIN);
    operands_of(set, 1, 0)[0].index = 0;
    CHECK_REJECTED(set, 0, "combines different blocks");

    set = valid_plans(TT_ALGO_ONE_SHOT, TT_ALLGATHER, 3, PLAIN);
    SWAP(tt_operand, operands_of(set, 0, 2)[1], operands_of(set, 0, 3)[1]);
    CHECK_REJECTED(set, 0, "wrong data");

    set = valid_plans(TT_ALGO_ONE_SHOT, TT_ALLGATHER, 3, PLAIN);
    remove_step(set.plans[2], 1);
    CHECK_REJECTED(set, 0, "rank 2 never writes output block 2");
}

static void test_order(void)
{
    plan_set set = valid_plans(TT_ALGO_ONE_SHOT, TT_ALLREDUCE, 3, PLAIN);
    SWAP(tt_operand, operands_of(set, 1, 1)[1], operands_of(set, 1, 1)[2]);
    CHECK_REJECTED(set, 0, "canonical order");

    set = valid_plans(TT_ALGO_RING, TT_ALLREDUCE, 4, PLAIN);
    claim_algorithm(set, TT_ALGO_TWO_SHOT);
    CHECK_REJECTED(set, 0, "canonical order");

    set = valid_plans(TT_ALGO_ONE_SHOT, TT_ALLREDUCE, 3, PLAIN);
    claim_algorithm(set, TT_ALGO_RING);
    SWAP(tt_operand, operands_of(set, 1, 1)[1], operands_of(set, 1, 1)[2]);
    CHECK_REJECTED(set, 0, "another rank's result has another order");
}

static void test_messages(void)
{
    plan_set set = valid_plans(TT_ALGO_BINOMIAL, TT_REDUCE, 4, PLAIN);
    operands_of(set, 0, 1)[1].form = TT_RAW;
    CHECK_REJECTED(set, 0, "another form");

    set = valid_plans(TT_ALGO_BINOMIAL, TT_REDUCE, 4, PLAIN);
    for (int rank = 0; rank < set.ranks; rank++)
        set.plans[rank]->partials = false;
    CHECK_REJECTED(set, 0, "a partial travels");

    set = valid_plans(TT_ALGO_HALVING_DOUBLING, TT_ALLREDUCE, 8, PLAIN);
    for (int rank = 0; rank < set.ranks; rank++)
        set.plans[rank]->max_partial_span = 1;
    CHECK_REJECTED(set, 0, "a partial travels");

    set = valid_plans(TT_ALGO_HALVING_DOUBLING, TT_ALLREDUCE, 4, PLAIN);
    step_of(set, 1, 0)->span = 1;
    CHECK_REJECTED(set, 0, "has length 1, not 2");

    set = valid_plans(TT_ALGO_HALVING_DOUBLING, TT_ALLREDUCE, 4, PLAIN);
    set.plans[3]->max_span = 4;
    CHECK_REJECTED(set, 0, "different layouts");

    set = valid_plans(TT_ALGO_TWO_SHOT, TT_ALLREDUCE, 3, PIPELINED);
    step_of(set, 0, 3)->lag = step_of(set, 0, 4)->lag = set.plans[0]->max_lag = 3;
    CHECK_REJECTED(set, 0, "belongs to round");

    set = valid_plans(TT_ALGO_ONE_SHOT, TT_ALLTOALLV, 4, PLAIN);
    step_of(set, 0, 4)->measured = TT_IN;
    CHECK_REJECTED(set, 1, "rank 0, step 4");

    set = valid_plans(TT_ALGO_ONE_SHOT, TT_BROADCAST, 3, MULTICAST);
    for (int rank = 0; rank < set.ranks; rank++)
        set.plans[rank]->key.multicast = false;
    CHECK_REJECTED(set, 0, "no multicast");

    set = valid_plans(TT_ALGO_BINOMIAL, TT_BROADCAST, 4, PLAIN);
    for (int rank = 0; rank < set.ranks; rank++)
        set.plans[rank]->hops = 1;
    CHECK_REJECTED(set, 0, "more hops");
}

static void test_memory(void)
{
    plan_set set = valid_plans(TT_ALGO_ONE_SHOT, TT_ALLTOALL, 2, PLAIN);
    SWAP(tt_step, *step_of(set, 0, 0), *step_of(set, 0, 2));
    CHECK_REJECTED(set, 0, "in place, it reads input that has been overwritten");

    set = valid_plans(TT_ALGO_ONE_SHOT, TT_ALLTOALL, 2, PLAIN);
    step_of(set, 0, 0)->flags = TT_STEP_ZERO_COPY;
    CHECK_REJECTED(set, 0, "still be read by a peer");

    /* This goes wrong only if the reader is slow, so no one order of running would show both. */
    for (int sender = 0; sender < 2; sender++) {
        set = valid_plans(TT_ALGO_ONE_SHOT, TT_ALLREDUCE, 2, PLAIN);
        step_of(set, sender, 0)->flags = TT_STEP_ZERO_COPY;
        CHECK_REJECTED(set, 0, "still be read by a peer");
    }

    set = valid_plans(TT_ALGO_BINOMIAL, TT_REDUCE, 4, PLAIN);
    step_of(set, 2, 0)->flags = TT_STEP_ZERO_COPY;
    CHECK_REJECTED(set, 0, "zero copy needs a user buffer");

    set = valid_plans(TT_ALGO_BRUCK, TT_ALLGATHER, 4, PLAIN);
    remove_step(set.plans[1], 2);
    CHECK_REJECTED(set, 0, "reads scratch before it is written");

    set = valid_plans(TT_ALGO_BINOMIAL, TT_REDUCE, 4, PIPELINED);
    step_of(set, 0, 1)->lag = set.plans[0]->max_lag = 1;
    CHECK_REJECTED(set, 0, "a later round has taken its scratch");

    set = valid_plans(TT_ALGO_HALVING_DOUBLING, TT_ALLREDUCE, 2, PLAIN);
    SWAP(tt_step, *step_of(set, 0, 1), *step_of(set, 0, 2));
    CHECK_REJECTED(set, 0, "reads output before it is written");

    set = valid_plans(TT_ALGO_TWO_SHOT, TT_REDUCE, 2, PLAIN);
    operands_of(set, 1, 1)[2] = (tt_operand){1, TT_OUT, TT_FINAL};
    CHECK_REJECTED(set, 0, "output has no block");
}

/* A receive that lags its send by the lane's depth leaves no room for the send before it. */
static void test_lane_depth(int ranks, int variant)
{
    plan_set set = valid_plans(TT_ALGO_ONE_SHOT, TT_ALLREDUCE, ranks, variant | PIPELINED);
    for (int lag = TT_LANE_DEPTH_PIPELINED - 1; lag <= TT_LANE_DEPTH_PIPELINED; lag++) {
        CHECK_OK(plan_set_check(set, ROUNDS, 0));
        for (int rank = 0; rank < ranks; rank++)
            set.plans[rank]->max_lag = step_of(set, rank, 1)->lag = (uint8_t)lag;
    }
    CHECK_REJECTED(set, 0, "deadlock with lanes of 4");
}

static void test_progress(void)
{
    plan_set set = valid_plans(TT_ALGO_ONE_SHOT, TT_ALLREDUCE, 2, PLAIN);
    for (int rank = 0; rank < set.ranks; rank++)
        SWAP(tt_step, *step_of(set, rank, 0), *step_of(set, rank, 1));
    CHECK_REJECTED(set, 0, "deadlock");

    test_lane_depth(2, PLAIN);
    test_lane_depth(3, MULTICAST);

    /* One reader that never comes keeps a multicast's slots. */
    set = valid_plans(TT_ALGO_ONE_SHOT, TT_BROADCAST, 3, MULTICAST);
    remove_step(set.plans[2], 0);
    CHECK_STATUS(plan_set_check(set, 1, 0), TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "rank 2 never receives a message from rank 0");
    CHECK_REJECTED(set, 0, "rank 0, step 0, round 2: deadlock");

    set = valid_plans(TT_ALGO_BRUCK, TT_BARRIER, 5, PLAIN);
    for (int rank = 0; rank < set.ranks; rank++)
        set.plans[rank]->step_count -= 2;
    CHECK_REJECTED(set, 0, "rank 0 may leave before rank 1 arrives");
}

static void test_prefixes(void)
{
    /* The last rank only combines: (2+1)+(0+3). */
    plan_set set = valid_plans(TT_ALGO_ONE_SHOT, TT_SCAN, 4, PLAIN);
    set.plans[3]->operands[0].index = 2;
    set.plans[3]->operands[2].index = 0;
    CHECK_REJECTED(set, 0, "the wrong data");

    /* Rank 0's result is its own input, but may be pre-multiplied. */
    set = valid_plans(TT_ALGO_ONE_SHOT, TT_SCAN, 2, PLAIN);
    set.plans[0]->steps[0].flags = TT_STEP_ZERO_COPY;
    CHECK_REJECTED(set, 0, "may still be read by a peer");
}

static unsigned mutants;

static void test_properties(void)
{
    plan_set set = valid_plans(TT_ALGO_BRUCK, TT_ALLGATHER, 4, PLAIN);
    set.plans[0]->scratch_free = true;
    CHECK_REJECTED(set, 0, "claims to need none");

    set = valid_plans(TT_ALGO_TWO_SHOT, TT_ALLREDUCE, 4, PLAIN);
    set.plans[0]->direct_phases = 1;
    CHECK_REJECTED(set, 0, "more hops than direct phases");
}

static void expect_rejection(plan_set set, const char *change, int rank, uint32_t where)
{
    const tt_plan_key *key = &set.plans[0]->key;
    if (plan_set_check(set, 2, 0) != TUTTI_ERR_MISMATCH)
        FAIL("%s %s passed after a change of rank %d's %s %u", tt_algorithm_name(key->algorithm),
             tt_kind_name(key->kind), rank, change, where);
    mutants++;
}

static void mutate_operands(plan_set set, int rank)
{
    tt_plan *plan = set.plans[rank];
    for (uint32_t i = 0; i < plan->operand_count; i++) {
        tt_operand *operand = &plan->operands[i];
        tt_operand original = *operand;
        /* A multicast's destination has no index, and a barrier's empty buffers have no form. */
        operand->index++;
        if (original.space != TT_ALL || original.index != (uint32_t)rank)
            expect_rejection(set, "index in operand", rank, i);
        *operand = original;
        operand->form = (operand->form + 1) % (TT_FINAL + 1);
        if (plan->key.kind != TT_BARRIER)
            expect_rejection(set, "form in operand", rank, i);
        *operand = original;
    }
}

static void mutate_steps(plan_set set, int rank)
{
    tt_plan *plan = set.plans[rank];
    for (uint32_t i = 0; i < plan->step_count; i++) {
        tt_step original = plan->steps[i];
        remove_step(plan, i);
        expect_rejection(set, "missing step", rank, i);
        memmove(&plan->steps[i + 1], &plan->steps[i], (plan->step_count++ - i) * sizeof(tt_step));
        plan->steps[i] = original;
    }
}

static void test_every_change(tt_algorithm algorithm, tt_kind kind, int variant)
{
    plan_set set = valid_plans(algorithm, kind, 6, variant);
    for (int rank = 0; rank < set.ranks; rank++) {
        mutate_operands(set, rank);
        mutate_steps(set, rank);
    }
    CHECK_OK(plan_set_check(set, 2, 0));
    plan_set_free(set);
}

int main(void)
{
    test_contributions();
    test_order();
    test_messages();
    test_memory();
    test_progress();
    test_prefixes();
    test_properties();
    for (tt_kind kind = 0; tt_kind_is_collective(kind); kind++) {
        for (tt_algorithm algorithm = 0; algorithm < TT_ALGO_COUNT; algorithm++) {
            if (!tt_plan_exists(algorithm, kind))
                continue;
            test_every_change(algorithm, kind, PLAIN);
            test_every_change(algorithm, kind, MULTICAST | PIPELINED);
        }
    }
    printf("rejected %u mutants\n", mutants);
    return 0;
}
