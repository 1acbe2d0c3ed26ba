/* Every rank's plan for one call. */
#ifndef TESTS_PLAN_PLAN_SET_H
#define TESTS_PLAN_PLAN_SET_H

#include "plan/checker/check.h"

typedef struct {
    int ranks;
    tt_plan **plans;
} plan_set;

/* The key's rank is ignored. For TT_SEND, on two ranks, the key's root receives from the other. */
plan_set plan_set_build(tt_plan_key key);
void plan_set_free(plan_set set);

tutti_status plan_set_check(plan_set set, uint32_t rounds, uint32_t ragged);

/* Enough for the most lagging step to start, and then to fill every lane. */
uint32_t plan_set_steady_rounds(plan_set set);

#endif
