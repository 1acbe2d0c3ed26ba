/* Runs the checker over every plan for 2 to 64 ranks, and over samples up to 1024. One rank has no
 * plan: executors copy its input. */
#include "plan/plan_set.h"
#include "support/check.h"

#ifdef SMALL_PLANS_ONLY
enum { EVERY_CASE_UP_TO = 7, EVERY_COUNT_UP_TO = 17 };
static const int samples[] = {33, 70};
#else
enum { EVERY_CASE_UP_TO = 13, EVERY_COUNT_UP_TO = 64 };
static const int samples[] = {65, 100, 127, 257, 300, 1024};
#endif

enum { VARIANTS = 4, SEVERAL_ROUNDS_UP_TO = 257 };

static unsigned proved;

static void prove(tt_plan_key key, int variant)
{
    key.multicast = variant & 1;
    key.pipelined = variant & 2;
    plan_set set = plan_set_build(key);
    uint32_t steady = plan_set_steady_rounds(set);
    CHECK(steady > TT_LANE_DEPTH);
    proved++;
    if (key.ranks <= EVERY_CASE_UP_TO) {
        for (uint32_t rounds = 1; rounds <= steady; rounds++)
            CHECK_OK(plan_set_check(set, rounds, 0));
        for (uint32_t ragged = 1; ragged <= set.plans[0]->blocks; ragged++)
            CHECK_OK(plan_set_check(set, 1 + (proved + ragged) % steady, ragged));
    }
    if (key.ranks <= SEVERAL_ROUNDS_UP_TO)
        CHECK_OK(plan_set_check(set, steady, proved));
    else
        CHECK_OK(plan_set_check(set, 1, 0));
    plan_set_free(set);
}

static void prove_small(tt_plan_key key)
{
    int roots = tt_plan_is_rooted(key.kind) ? key.ranks : 1;
    for (key.root = 0; key.root < roots; key.root++)
        for (int variant = 0; variant < VARIANTS; variant++)
            prove(key, variant);
}

/* The first root, the last one and two between take turns with the variants. */
static void prove_medium(tt_plan_key key)
{
    int roots[VARIANTS] = {0, key.ranks / 3, key.ranks / 2, key.ranks - 1};
    for (int variant = 0; variant < VARIANTS; variant++) {
        key.root = tt_plan_is_rooted(key.kind) ? roots[(variant + key.ranks) % VARIANTS] : 0;
        prove(key, variant);
    }
}

static void prove_algorithm(tt_algorithm algorithm, tt_kind kind)
{
    tt_plan_key key = {.kind = kind, .algorithm = algorithm};
    for (key.ranks = 2; key.ranks <= EVERY_COUNT_UP_TO; key.ranks++)
        (key.ranks <= EVERY_CASE_UP_TO ? prove_small : prove_medium)(key);
    for (size_t i = 0; i < TT_COUNT_OF(samples); i++) {
        key.ranks = samples[i];
        key.root = tt_plan_is_rooted(kind) ? key.ranks - 1 - (int)i * 7 : 0;
        prove(key, (int)(i + kind + algorithm) % VARIANTS);
    }
}

int main(void)
{
    for (tt_kind kind = 0; tt_kind_is_collective(kind); kind++) {
        CHECK(tt_plan_exists(TT_ALGO_ONE_SHOT, kind));
        for (tt_algorithm algorithm = 0; algorithm < TT_ALGO_COUNT; algorithm++)
            if (tt_plan_exists(algorithm, kind))
                prove_algorithm(algorithm, kind);
    }
    prove_small((tt_plan_key){.kind = TT_SEND, .algorithm = TT_ALGO_ONE_SHOT, .ranks = 2});
    printf("proved %u sets of plans\n", proved);
    return 0;
}
