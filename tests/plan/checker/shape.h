/* The checker's rules that need no run, and the facts about buffers that they rest on. */
#ifndef TESTS_PLAN_CHECKER_SHAPE_H
#define TESTS_PLAN_CHECKER_SHAPE_H

#include "base/error.h"
#include "plan/plan.h"

#define TT_CHECK_THAT(condition, ...)                                                              \
    do {                                                                                           \
        if (TT_UNLIKELY(!(condition)))                                                             \
            return TT_FAIL(TUTTI_ERR_MISMATCH, __VA_ARGS__);                                       \
    } while (0)

/* The plans agree with each other, and each step keeps the rules of plan/step.h. */
tutti_status tt_check_shapes(const tt_plan *const *plans, int ranks);

/* The blocks that a rank's TT_IN or TT_OUT has; 0 if it has no such buffer. */
uint32_t tt_check_buffer_blocks(const tt_plan *plan, tt_space space);

#endif
