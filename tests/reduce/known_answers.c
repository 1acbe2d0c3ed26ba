/* Results worked out from the contract alone. They check both the reference and the library. */
#include <inttypes.h>

#include "reduce/trial.h"
#include "support/check.h"

#define ONE 0x3f800000
#define TWO_TO_24 0x4b800000 /* the first f32 that adding 1 does not change */
#define EIGHT_TIMES(x) x, x, x, x, x, x, x, x

typedef struct {
    const char *what;
    tutti_dtype type;
    tutti_op op;
    int ranks;
    uint64_t inputs[8];
    uint64_t answer;
} known;

static const known answers[] = {
    {"(2^24 + 1) + (1 + 1)", TUTTI_F32, TUTTI_SUM, 4, {TWO_TO_24, ONE, ONE, ONE}, TWO_TO_24 + 1},
    {"(1 + 1) + 2^24", TUTTI_F32, TUTTI_SUM, 3, {ONE, ONE, TWO_TO_24}, TWO_TO_24 + 1},
    {"the fifth comes last", TUTTI_F32, TUTTI_SUM, 5, {TWO_TO_24, 0, 0, ONE, ONE}, TWO_TO_24},
    {"four and two", TUTTI_F32, TUTTI_SUM, 6, {TWO_TO_24, 0, 0, 0, ONE, ONE}, TWO_TO_24 + 1},
    {"subnormals add", TUTTI_F32, TUTTI_SUM, 2, {1, 2}, 3},
    {"-0 + -0", TUTTI_F32, TUTTI_SUM, 2, {0x80000000, 0x80000000}, 0x80000000},
    {"inf - inf", TUTTI_F32, TUTTI_SUM, 2, {0x7f800000, 0xff800000}, 0x7fc00000},
    {"5 / 3, not 5 * (1 / 3)", TUTTI_F32, TUTTI_AVG, 3, {0x40a00000}, 0x3fd55555},
    {"min of zeros", TUTTI_F32, TUTTI_MIN, 2, {0, 0x80000000}, 0x80000000},
    {"max of zeros", TUTTI_F32, TUTTI_MAX, 2, {0x80000000, 0}, 0},
    {"min keeps NaN", TUTTI_F32, TUTTI_MIN, 3, {ONE, 0xff800001, 0xff800000}, 0x7fc00000},
    {"max keeps NaN", TUTTI_F64, TUTTI_MAX, 2, {UINT64_MAX, 0}, 0x7ff8000000000000},
    {"256 and seven 1s",
     TUTTI_BF16,
     TUTTI_SUM,
     8,
     {0x4380, 0x3f80, 0x3f80, 0x3f80, 0x3f80, 0x3f80, 0x3f80, 0x3f80},
     0x4384},
    {"257 ties down", TUTTI_BF16, TUTTI_SUM, 2, {0x4380, 0x3f80}, 0x4380},
    {"259 ties up", TUTTI_BF16, TUTTI_SUM, 2, {0x4381, 0x3f80}, 0x4382},
    {"0 * inf", TUTTI_BF16, TUTTI_PROD, 2, {0, 0xff80}, 0x7fc0},
    {"eight 60000s", TUTTI_F16, TUTTI_AVG, 8, {EIGHT_TIMES(0x7b53)}, 0x7b53},
    {"65504 + 16 overflows", TUTTI_F16, TUTTI_SUM, 2, {0x7bff, 0x4c00}, 0x7c00},
    {"65504 + 8 does not", TUTTI_F16, TUTTI_SUM, 2, {0x7bff, 0x4800}, 0x7bff},
    {"half of 3 subnormal steps", TUTTI_F16, TUTTI_AVG, 2, {3, 0}, 2},
    {"a signalling NaN", TUTTI_F16, TUTTI_SUM, 2, {0xfc01, 0}, 0x7e00},
    {"448 + 448", TUTTI_F8E4M3, TUTTI_SUM, 2, {0x7e, 0x7e}, 0x7e},
    {"448 + 448 - 448", TUTTI_F8E4M3, TUTTI_SUM, 3, {0x7e, 0x7e, 0xfe}, 0x7e},
    {"128 + 128 is finite", TUTTI_F8E4M3, TUTTI_SUM, 2, {0x70, 0x70}, 0x78},
    {"a negative NaN", TUTTI_F8E4M3, TUTTI_MAX, 2, {0xff, 0}, 0x7f},
    {"-inf saturates", TUTTI_F8E5M2, TUTTI_SUM, 2, {0xfc, 0}, 0xfb},
    {"inf saturates in max", TUTTI_F8E5M2, TUTTI_MAX, 2, {0x7c, 0}, 0x7b},
    {"inf - inf", TUTTI_F8E5M2, TUTTI_SUM, 2, {0x7c, 0xfc}, 0x7e},
    {"100 + 100 wraps to -56, halved", TUTTI_I8, TUTTI_WRAPPING_AVG, 2, {100, 100}, 0xe4},
    {"200 + 100 wraps to 44, halved", TUTTI_U8, TUTTI_WRAPPING_AVG, 2, {200, 100}, 22},
    {"100 and 100", TUTTI_I8, TUTTI_AVG, 2, {100, 100}, 100},
    {"200 and 200", TUTTI_U8, TUTTI_AVG, 2, {200, 200}, 200},
    {"-32768 and -32767", TUTTI_I16, TUTTI_AVG, 2, {0x8000, 0x8001}, 0x8001},
    {"two Unix times", TUTTI_I32, TUTTI_AVG, 2, {1800000000, 1800000002}, 1800000001},
    {"eight of the largest", TUTTI_U32, TUTTI_AVG, 8, {EIGHT_TIMES(UINT32_MAX)}, UINT32_MAX},
    {"eight of the least", TUTTI_I64, TUTTI_AVG, 8, {EIGHT_TIMES(1ULL << 63)}, 1ULL << 63},
    {"-1 / 2", TUTTI_I64, TUTTI_AVG, 2, {1ULL << 63, INT64_MAX}, 0},
    {"-1 and 3, whose halves carry", TUTTI_I64, TUTTI_AVG, 2, {UINT64_MAX, 3}, 1},
    {"the two largest", TUTTI_U64, TUTTI_AVG, 2, {UINT64_MAX, UINT64_MAX - 1}, UINT64_MAX - 1},
    {"-7 / 2", TUTTI_I32, TUTTI_AVG, 2, {0xfffffff9, 0}, 0xfffffffd},
    {"the least, halved", TUTTI_I64, TUTTI_AVG, 2, {1ULL << 63, 0}, 3ULL << 62},
    {"2^63, halved", TUTTI_U64, TUTTI_AVG, 2, {1ULL << 63, 0}, 1ULL << 62},
    {"65535 squared", TUTTI_U16, TUTTI_PROD, 2, {0xffff, 0xffff}, 1},
    {"-1 is below 1", TUTTI_I16, TUTTI_MIN, 2, {0xffff, 1}, 0xffff},
    {"2^32 - 1 is above 1", TUTTI_U32, TUTTI_MIN, 2, {0xffffffff, 1}, 1},
    {"and", TUTTI_U8, TUTTI_BAND, 2, {0xc, 0xa}, 0x8},
    {"or", TUTTI_U8, TUTTI_BOR, 2, {0xc, 0xa}, 0xe},
    {"xor", TUTTI_U8, TUTTI_BXOR, 2, {0xc, 0xa}, 0x6},
};

static uint64_t known_input(tutti_dtype type, int source, size_t index, uint64_t which)
{
    (void)type;
    (void)index;
    return answers[which].inputs[source];
}

/* (1 + 2^-12)^2 = 1 + 2^-11 + 2^-24, whose last term a fused multiply-add would keep. */
static void test_products_round_before_the_sum(void)
{
    uint64_t inputs[] = {0x3f800800, 0xbf801000};
    uint64_t scalars[] = {0x3f800800, ONE};
    CHECK(reference_reduce(TUTTI_F32, TUTTI_SUM, inputs, scalars, 2) == 0);
}

int main(void)
{
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        const known *k = &answers[i];
        uint64_t found = reference_reduce(k->type, k->op, k->inputs, NULL, k->ranks);
        if (found != k->answer)
            FAIL("%s: the reference gives 0x%" PRIx64 ", not 0x%" PRIx64, k->what, found,
                 k->answer);
        trial_run(&(trial){k->type, k->op, k->ranks, 301, .element = known_input, .seed = i});
    }
    test_products_round_before_the_sum();
    return 0;
}
