/* The 8-bit and 16-bit floats, exhaustively: every value, every rounding boundary, and for fp8
 * every pair of values. */
#include "reduce/trial.h"

#define ALL_16_BITS 65536

/* Runs the indices below `total`; the seed carries the first of each batch. */
static void run_all(trial batch, size_t total)
{
    for (batch.seed = 0; batch.seed < total; batch.seed += TRIAL_MAX_COUNT) {
        batch.count = TT_MIN(total - batch.seed, TRIAL_MAX_COUNT);
        trial_run(&batch);
    }
}

/* For fp8, source 1 has the index's high byte. For 16 bits, it has some other value. */
static uint64_t every_value(tutti_dtype type, int source, size_t index, uint64_t first)
{
    uint64_t bits = first + index;
    if (facts_of(type)->size == 1)
        return bits >> (8 * source) & 0xff;
    return source ? (bits + random_fork(bits, 0) % 4096) & 0xffff : bits;
}

static tutti_dtype rounding_to;

/* For each value: halfway to the next one as an f32, and the f32s on both sides of that. */
static uint64_t every_boundary(tutti_dtype type, int source, size_t index, uint64_t first)
{
    (void)source;
    uint64_t bits = (first + index) / 3;
    uint64_t sign = 1ULL << (8 * facts_of(rounding_to)->size - 1);
    bool has_next = bits % sign < facts_of(rounding_to)->largest;
    double value = reference_decode(rounding_to, bits);
    double step = has_next ? reference_decode(rounding_to, bits + 1) - value
                           : value - reference_decode(rounding_to, bits - 1);
    return (reference_encode(type, value + step / 2) + (first + index) % 3 - 1) & UINT32_MAX;
}

static void test_type(tutti_dtype type)
{
    size_t values = (size_t)1 << (8 * facts_of(type)->size);
    run_all((trial){type, TUTTI_SUM, 1, .element = every_value}, values);
    run_all((trial){type, TUTTI_SUM, 1, .element = every_value, .partial = true}, values);
    for (tutti_op op = TUTTI_SUM; op <= TUTTI_AVG; op++)
        run_all((trial){type, op, 2, .element = every_value}, ALL_16_BITS);
    run_all((trial){type, TUTTI_AVG, 2, .element = every_value, .other_ranks = 1}, ALL_16_BITS);
    rounding_to = type;
    run_all((trial){type, TUTTI_SUM, 1, .element = every_boundary, .mixed = true}, 3 * values);
}

int main(void)
{
    for (tutti_dtype type = 0; type < TYPE_COUNT; type++)
        if (facts_of(type)->accumulator != type)
            test_type(type);
    return 0;
}
