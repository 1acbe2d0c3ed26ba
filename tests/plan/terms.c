/* Proves the plans for sums over terms: for all small shares, and for random larger ones on random
 * machines. Each rank gives either its terms or their subtrees' sums. */
#include <stdlib.h>

#include "plan/plan_set.h"
#include "support/check.h"

#ifdef SMALL_PLANS_ONLY
enum { EVERY_SHARE_UP_TO = 7, RANDOM_SHARES = 60 };
#else
enum { EVERY_SHARE_UP_TO = 13, RANDOM_SHARES = 1000 };
#endif

enum { FEW_RANKS = 4, MOST_RANKS = 140 };

typedef struct {
    int ranks;
    size_t terms[MOST_RANKS];
    int machines;
    int machine_of[MOST_RANKS];
} job;

static unsigned proved;

static unsigned draw(unsigned limit)
{
    static uint64_t state;
    return (unsigned)(tt_mix(tt_mix(++state)) % limit);
}

static plan_set build(tt_plan_key key)
{
    plan_set set = {key.ranks, calloc((size_t)key.ranks, sizeof(tt_plan *))};
    CHECK(set.plans);
    for (key.rank = 0; key.rank < key.ranks; key.rank++) {
        key.summed = draw(2);
        key.sums_first = draw(2);
        CHECK_OK(tt_plan_build(&key, &set.plans[key.rank]));
    }
    return set;
}

static void prove(const job *j, tt_plan_key key)
{
    proved++;
    key.multicast = draw(2);
    key.pipelined = draw(2);
    plan_set set = build(key);
    uint32_t rounds = j->ranks > 40 ? 1 : plan_set_steady_rounds(set);
    if (plan_set_check(set, rounds, draw(2) * proved) != TUTTI_OK) {
        for (int rank = 0; rank < j->ranks; rank++)
            fprintf(stderr, "%zu on %d, ", j->terms[rank], j->machine_of[rank]);
        FAIL("with these terms on these machines, %s", tutti_last_error());
    }
    plan_set_free(set);
}

/* The caller frees its shares and its placement. */
static tt_plan_key key_of(const job *j, bool is_exact)
{
    tt_shares *shares;
    tt_placement *placement = NULL;
    CHECK_OK(tt_shares_create(j->terms, j->ranks, is_exact, &shares));
    if (j->machines > 1)
        CHECK_OK(
            tt_placement_create(&(tt_topology){j->machines, j->machine_of}, j->ranks, &placement));
    return (tt_plan_key){
        .ranks = j->ranks, .any_order = is_exact, .placement = placement, .shares = shares};
}

static void key_free(tt_plan_key key)
{
    free((void *)key.shares);
    tt_placement_destroy((tt_placement *)key.placement);
}

static void prove_all_algorithms(const job *j, bool is_exact)
{
    tt_plan_key key = key_of(j, is_exact);
    for (int scatters = 0; scatters < 2; scatters++) {
        key.kind = scatters ? TT_REDUCE_SCATTER : TT_ALLREDUCE;
        for (key.algorithm = 0; key.algorithm < TT_ALGO_COUNT; key.algorithm++)
            if (tt_plan_exists(key.algorithm, key.kind) &&
                tt_plan_takes_shares(key.algorithm, key.shares) &&
                (is_exact || tt_algorithms[key.algorithm]->keeps_order))
                prove(j, key);
    }
    key_free(key);
}

/* In blocks of random length, which may return to an earlier machine. */
static void place(job *j, unsigned longest_block)
{
    j->machines = 1;
    for (int rank = 1, machine = 0; rank < j->ranks; j->machine_of[rank++] = machine) {
        if (draw(longest_block) == 0)
            machine = draw(2) ? j->machines++ : (int)draw((unsigned)j->machines);
    }
}

static void prove_every_share(job *j, int rank, size_t left)
{
    if (rank < j->ranks - 1) {
        for (j->terms[rank] = 0; j->terms[rank] <= left; j->terms[rank]++)
            prove_every_share(j, rank + 1, left - j->terms[rank]);
        return;
    }
    j->terms[rank] = left;
    place(j, 2);
    prove_all_algorithms(j, false);
    if (draw(4) == 0)
        prove_all_algorithms(j, true);
}

static void prove_random_shares(int ranks)
{
    static const unsigned limits[] = {2, 4, 10, 70, 300};
    job j = {ranks};
    unsigned limit = limits[draw(ranks > 12 ? 3 : TT_COUNT_OF(limits))];
    size_t equal = draw(3) ? 0 : draw(2) ? (size_t)1 << draw(7) : 1 + draw(limit);
    for (int rank = 0; rank < ranks; rank++)
        j.terms[rank] = equal ? equal : draw(limit);
    j.terms[ranks - 1] = 1 + draw(equal ? (unsigned)equal : limit);
    place(&j, draw(3) ? 1 + draw(8) : 1000);
    prove_all_algorithms(&j, draw(5) == 0);
}

/* The shares with the most subtrees, and the most terms on one rank. */
static void prove_the_limit(void)
{
    job deep = {3, {1, TUTTI_MAX_TERMS - 2, 1}, 2, {0, 1, 0}};
    job alone = {2, {0, TUTTI_MAX_TERMS}, 1};
    tt_plan_key keys[] = {key_of(&deep, false), key_of(&alone, false)};
    for (size_t i = 0; i < TT_COUNT_OF(keys); i++) {
        keys[i].algorithm = i ? TT_ALGO_ONE_SHOT : TT_ALGO_NODE_TWO_SHOT;
        prove(i ? &alone : &deep, keys[i]);
        key_free(keys[i]);
    }
}

static long blocks_crossing(const job *j, tt_algorithm algorithm, bool is_exact)
{
    tt_plan_key key = key_of(j, is_exact);
    key.algorithm = algorithm;
    plan_set set = build(key);
    long blocks = 0;
    for (int rank = 0; rank < j->ranks; rank++) {
        const tt_plan *plan = set.plans[rank];
        for (const tt_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
            const tt_operand *to = tt_plan_destinations(plan, step);
            for (uint32_t i = 0; i < step->destination_count; i++)
                if (to[i].space == TT_PEER && j->machine_of[to[i].index] != j->machine_of[rank])
                    blocks += step->span;
        }
    }
    plan_set_free(set);
    key_free(key);
    return blocks;
}

/* A machine sends each other rank one partial sum for each subtree that it has whole, and each
 * result enters it once. */
static void machines_add_up_first(void)
{
    job whole = {6, {3, 3, 2, 1, 2, 1}, 2, {0, 0, 0, 1, 1, 1}};
    CHECK(blocks_crossing(&whole, TT_ALGO_NODE_TWO_SHOT, false) == 6 + 6);
    job halves = {4, {3, 3, 3, 3}, 2, {0, 0, 1, 1}};
    CHECK(blocks_crossing(&halves, TT_ALGO_NODE_TWO_SHOT, false) == 2 * 4 + 4);
    CHECK(blocks_crossing(&halves, TT_ALGO_NODE_TWO_SHOT, true) == 4 + 4);
}

static void a_wrong_order_is_rejected(void)
{
    job j = {2, {3, 3}, 1};
    tt_plan_key key = key_of(&j, false);
    key.algorithm = TT_ALGO_TWO_SHOT;
    plan_set set = plan_set_build(key);
    CHECK_OK(plan_set_check(set, 1, 0));
    tt_operand *pair = set.plans[0]->operands;
    while (pair[0].space != TT_IN || pair[1].space != TT_IN)
        pair++;
    pair[1].input = 2;
    CHECK_STATUS(plan_set_check(set, 1, 0), TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "an input twice");
    pair[1].input = pair[0].input++;
    CHECK_STATUS(plan_set_check(set, 1, 0), TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "not in the canonical order");
    plan_set_free(set);
    key_free(key);
}

static void regular_shares_are_recognised(void)
{
    static const struct {
        job j;
        bool is_regular;
    } cases[] = {{{3, {4, 4, 4}}, true},  {{3, {8, 8, 3}}, true}, {{2, {8, 4}}, true},
                 {{2, {4, 8}}, false},    {{2, {6, 6}}, false},   {{3, {4, 2, 2}}, false},
                 {{3, {4, 4, 0}}, false}, {{3, {2, 2, 3}}, true}};
    for (size_t i = 0; i < TT_COUNT_OF(cases); i++) {
        tt_plan_key key = key_of(&cases[i].j, false);
        CHECK(key.shares->is_regular == cases[i].is_regular);
        key_free(key);
    }
}

int main(void)
{
    regular_shares_are_recognised();
    a_wrong_order_is_rejected();
    machines_add_up_first();
    for (int ranks = 2; ranks <= FEW_RANKS; ranks++)
        for (size_t total = 1; total <= EVERY_SHARE_UP_TO; total++)
            prove_every_share(&(job){ranks}, 0, total);
    for (int i = 0; i < RANDOM_SHARES; i++)
        prove_random_shares(2 + (int)draw(i % 200 == 50 ? MOST_RANKS - 1 : i % 10 ? 9 : 30));
    prove_the_limit();
    printf("proved %u sets of plans\n", proved);
    return 0;
}
