/* Proves a set of plans right by running them on symbols.
 *
 * A lane has one writer and steps block until they can run whole, so every interleaving delivers
 * the same messages and ends in the same state: one run decides results and deadlock for all of
 * them. Zero-copy reads are the exception, and are judged by what each write depends on, not by
 * when it happened. The run also stands for calls in place, on any subset of the ranks. */
#ifndef TESTS_PLAN_CHECKER_CHECK_H
#define TESTS_PLAN_CHECKER_CHECK_H

#include "plan/plan.h"

typedef struct {
    uint32_t rounds; /* 1 or more */
    /* 0 fills every round. Any other value picks where the vector ends in its last round, or how
     * many rounds each variable-size part takes, so that steps are skipped. */
    uint32_t ragged;
} tt_check_case;

/* `plans` has every rank's plan; a send and its receive are checked on two ranks. Gives
 * TUTTI_ERR_MISMATCH, naming the rank, the step and the broken rule, if they are wrong. */
tutti_status tt_check_plans(const tt_plan *const *plans, int ranks, tt_check_case sizes);

#endif
