/* At the largest size, every collective gets a plan that fits, with few connections and a number of
 * steps that is bounded by the job's size. */
#include <stdlib.h>

#include "base/rank_set.h"
#include "plan/planner.h"
#include "support/check.h"

static int remote_peers(const tt_plan *plan, const int *machine_of)
{
    char *is_peer = calloc((size_t)plan->key.ranks, 1);
    CHECK(is_peer);
    int peers = 0;
    for (uint32_t i = 0; i < plan->operand_count; i++) {
        tt_operand operand = plan->operands[i];
        if (operand.space != TT_PEER || machine_of[operand.index] == machine_of[plan->key.rank])
            continue;
        peers += !is_peer[operand.index];
        is_peer[operand.index] = 1;
    }
    free(is_peer);
    return peers;
}

/* The ranks that the cost model reads are on the first two machines and the last. */
static void test_job(int ranks, int each, bool interleaved, size_t message_bytes, int most_peers)
{
    static int machine_of[TT_MAX_RANKS];
    int machines = TT_DIVIDE_UP(ranks, each);
    for (int rank = 0; rank < ranks; rank++)
        machine_of[rank] = interleaved ? rank % machines : rank / each;
    tt_link_costs costs = {250,
                           130,
                           70,
                           110,
                           20,
                           message_bytes,
                           false,
                           true,
                           {machines, machine_of},
                           {10000, 2500, 150, 100, 320}};
    tt_planner *planner;
    CHECK_OK(tt_planner_create(ranks * 5 / 7, ranks, &costs, &(tt_settings){0}, &planner));
    for (tt_kind kind = 0; tt_kind_is_collective(kind); kind++) {
        /* Parts of different sizes cannot share a message, and sums of them cannot take a ring. */
        if (kind == TT_ALLTOALLV || kind == TT_REDUCE_SCATTERV)
            continue;
        for (uint64_t count = 1; count <= 1 << 24; count <<= 6) {
            tt_call call = {.signature = {.kind = (uint8_t)kind, .type = TUTTI_F32},
                            .count = kind == TT_BARRIER ? 0 : count,
                            .unit = tt_kind_reduces(kind) ? 4 : 1};
            const tt_plan *plan;
            CHECK_OK(tt_planner_get(planner, &call, &plan));
            CHECK(tt_plan_fits(plan, message_bytes));
            CHECK(plan->step_count <= 5 * (uint32_t)ranks);
            if (remote_peers(plan, machine_of) > most_peers)
                FAIL("%s %s on %d ranks has %d remote peers",
                     tt_algorithm_name(plan->key.algorithm), tt_kind_name(kind), ranks,
                     remote_peers(plan, machine_of));
        }
    }
    tt_planner_destroy(planner);
}

int main(void)
{
#ifndef SMALL_PLANS_ONLY
    test_job(TT_MAX_RANKS, 8, false, 256 << 10, 2 * 16);
    test_job(TT_MAX_RANKS, 256, false, 4 << 10, 2 * 16);
    test_job(9600, 96, true, 16 << 10, 128);
#endif
    test_job(6000, 6, false, 256 << 10, 128);
    return 0;
}
