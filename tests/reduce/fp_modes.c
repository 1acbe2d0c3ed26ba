/* The caller's floating-point mode changes no result, raises no trap, and is there afterwards. */
#include <fenv.h>

#include "reduce/fp_mode.h"
#include "reduce/trial.h"
#include "support/check.h"

#ifdef __x86_64__
#define FLUSH_TO_ZERO 0x8040U /* FTZ and DAZ */
#else
#define FLUSH_TO_ZERO 0x1000000U
#endif

typedef struct {
    int rounding;
    bool flushes;
    bool traps;
} hostile_mode;

static const hostile_mode *current;

static void switch_mode(bool before)
{
    static tt_fp_mode entered;
    if (!before) {
        tt_fp_mode found = tt_fp_mode_get();
        CHECK(fesetenv(FE_DFL_ENV) == 0);
        CHECK(found == entered);
        return;
    }
    CHECK(fesetround(current->rounding) == 0);
    CHECK(feclearexcept(FE_ALL_EXCEPT) == 0);
    if (current->traps)
        feenableexcept(FE_ALL_EXCEPT); /* most Arm cores cannot trap, and ignore this */
    if (current->flushes)
        tt_fp_mode_set(tt_fp_mode_get() | FLUSH_TO_ZERO);
    entered = tt_fp_mode_get();
}

static void test_type(tutti_dtype type, uint64_t *random)
{
    for (tutti_op op = TUTTI_SUM; op <= TUTTI_AVG; op++) {
        for (size_t count = 3; count < 1000; count *= 7) {
            trial drawn = trial_draw(random, type, op, 3, count);
            drawn.around = switch_mode;
            trial_run(&drawn);
        }
    }
    for (int scalar = 0; scalar < 8; scalar++)
        trial_run(&(trial){type, TUTTI_PROD, 2, 100, .partial = true, .scales = true,
                           .seed = random_next(random), .around = switch_mode});
}

int main(void)
{
    static const hostile_mode modes[] = {
        {FE_TONEAREST, .flushes = true}, {FE_TONEAREST, .traps = true}, {FE_UPWARD}, {FE_DOWNWARD},
        {FE_TOWARDZERO, true, true},
    };
    uint64_t random = 2;
    for (current = modes; current < modes + COUNT_OF(modes); current++)
        for (tutti_dtype type = TUTTI_F16; type < TYPE_COUNT; type++)
            test_type(type, &random);
    return 0;
}
