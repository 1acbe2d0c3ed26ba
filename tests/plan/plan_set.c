#include "plan/plan_set.h"

#include <stdlib.h>

#include "support/check.h"

plan_set plan_set_build(tt_plan_key key)
{
    plan_set set = {key.ranks, calloc((size_t)key.ranks, sizeof(tt_plan *))};
    CHECK(set.plans);
    for (key.rank = 0; key.rank < key.ranks; key.rank++) {
        tt_plan_key own = key;
        if (key.kind == TT_SEND && key.rank == key.root) {
            own.kind = TT_RECV;
            own.root = 1 - key.rank;
        }
        CHECK_OK(tt_plan_build(&own, &set.plans[key.rank]));
    }
    return set;
}

void plan_set_free(plan_set set)
{
    for (int rank = 0; rank < set.ranks; rank++)
        free(set.plans[rank]);
    free(set.plans);
}

tutti_status plan_set_check(plan_set set, uint32_t rounds, uint32_t ragged)
{
    return tt_check_plans((const tt_plan *const *)set.plans, set.ranks,
                          (tt_check_case){rounds, ragged});
}

uint32_t plan_set_steady_rounds(plan_set set)
{
    uint32_t lag = 0;
    for (int rank = 0; rank < set.ranks; rank++)
        lag = TT_MAX(lag, set.plans[rank]->max_lag);
    return lag + (lag > 0 ? TT_LANE_DEPTH_PIPELINED : TT_LANE_DEPTH) + 1;
}
