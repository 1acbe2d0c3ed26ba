#include "support/reference.h"

#include <math.h>
#include <stdlib.h>

#include "support/check.h"

const type_facts *facts_of(tutti_dtype type)
{
    static const type_facts facts[TYPE_COUNT] = {
        [TUTTI_I8] = {"i8", 1, true, .accumulator = TUTTI_I8},
        [TUTTI_U8] = {"u8", 1, false, .accumulator = TUTTI_U8},
        [TUTTI_I16] = {"i16", 2, true, .accumulator = TUTTI_I16},
        [TUTTI_U16] = {"u16", 2, false, .accumulator = TUTTI_U16},
        [TUTTI_I32] = {"i32", 4, true, .accumulator = TUTTI_I32},
        [TUTTI_U32] = {"u32", 4, false, .accumulator = TUTTI_U32},
        [TUTTI_I64] = {"i64", 8, true, .accumulator = TUTTI_I64},
        [TUTTI_U64] = {"u64", 8, false, .accumulator = TUTTI_U64},
        [TUTTI_F16] = {"f16", 2, false, 5, 10, 0x7bff, 0x7e00, TUTTI_F32},
        [TUTTI_BF16] = {"bf16", 2, false, 8, 7, 0x7f7f, 0x7fc0, TUTTI_F32},
        [TUTTI_F32] = {"f32", 4, false, 8, 23, 0x7f7fffff, 0x7fc00000, TUTTI_F32},
        [TUTTI_F64] = {"f64", 8, false, 11, 52, 0x7fefffffffffffff, 0x7ff8000000000000, TUTTI_F64},
        [TUTTI_F8E4M3] = {"f8e4m3", 1, false, 4, 3, 0x7e, 0x7f, TUTTI_F32},
        [TUTTI_F8E5M2] = {"f8e5m2", 1, false, 5, 2, 0x7b, 0x7e, TUTTI_F32},
    };
    return &facts[type];
}

bool type_is_float(tutti_dtype type)
{
    return facts_of(type)->exponent_bits > 0;
}

bool type_takes_op(tutti_dtype type, tutti_op op)
{
    return op < TUTTI_BAND || !type_is_float(type);
}

uint64_t element_get(const void *array, size_t index, tutti_dtype type)
{
    size_t size = facts_of(type)->size;
    uint64_t bits = 0;
    memcpy(&bits, (const char *)array + index * size, size);
    return bits;
}

void element_set(void *array, size_t index, tutti_dtype type, uint64_t bits)
{
    size_t size = facts_of(type)->size;
    memcpy((char *)array + index * size, &bits, size);
}

static uint64_t top_bit(tutti_dtype type)
{
    return 1ULL << (8 * facts_of(type)->size - 1);
}

static uint64_t wrap(tutti_dtype type, uint64_t bits)
{
    return bits & (top_bit(type) * 2 - 1);
}

static int64_t as_signed(tutti_dtype type, uint64_t bits)
{
    return (int64_t)((bits ^ top_bit(type)) - top_bit(type));
}

/* The exponent of the smallest normal number. */
static int least_exponent(const type_facts *facts)
{
    return 2 - (1 << (facts->exponent_bits - 1));
}

double reference_decode(tutti_dtype type, uint64_t bits)
{
    const type_facts *facts = facts_of(type);
    double sign = bits & top_bit(type) ? -1 : 1;
    uint64_t magnitude = bits & (top_bit(type) - 1);
    if (magnitude > facts->largest)
        return magnitude == facts->largest + 1 && type != TUTTI_F8E4M3 ? sign * INFINITY : NAN;

    uint64_t field = magnitude >> facts->fraction_bits;
    uint64_t above_least = field > 0 ? field - 1 : 0;
    uint64_t significand = magnitude - (above_least << facts->fraction_bits);
    return sign * ldexp((double)significand,
                        least_exponent(facts) + (int)above_least - facts->fraction_bits);
}

uint64_t reference_encode(tutti_dtype type, double value)
{
    const type_facts *facts = facts_of(type);
    if (isnan(value))
        return facts->nan;
    uint64_t sign = signbit(value) ? top_bit(type) : 0;
    uint64_t overflow = facts->size == 1 ? facts->largest : facts->largest + 1;
    if (isinf(value))
        return sign | overflow;

    int least = least_exponent(facts);
    int exponent = value != 0 && ilogb(value) > least ? ilogb(value) : least;
    uint64_t significand = (uint64_t)rint(ldexp(fabs(value), facts->fraction_bits - exponent));
    uint64_t magnitude = ((uint64_t)(exponent - least) << facts->fraction_bits) + significand;
    return sign | (magnitude > facts->largest ? overflow : magnitude);
}

/* An f32 sum, product or quotient may be taken in f64 and then rounded: with over twice the digits,
 * rounding twice gives what rounding once would. */
static double float_apply(tutti_op op, double a, double b)
{
    if (op == TUTTI_SUM || op == TUTTI_AVG)
        return a + b;
    if (op == TUTTI_PROD)
        return a * b;
    if (isnan(a) || isnan(b))
        return NAN;
    bool a_is_less = a < b || (a == b && signbit(a));
    return a_is_less == (op == TUTTI_MIN) ? a : b;
}

static uint64_t integer_apply(tutti_dtype type, tutti_op op, uint64_t a, uint64_t b)
{
    bool a_is_less = facts_of(type)->is_signed ? as_signed(type, a) < as_signed(type, b) : a < b;
    switch (op) {
    case TUTTI_PROD:
        return wrap(type, a * b);
    case TUTTI_MIN:
        return a_is_less ? a : b;
    case TUTTI_MAX:
        return a_is_less ? b : a;
    case TUTTI_BAND:
        return a & b;
    case TUTTI_BOR:
        return a | b;
    case TUTTI_BXOR:
        return a ^ b;
    default:
        return wrap(type, a + b);
    }
}

static uint64_t apply(tutti_dtype type, tutti_op op, uint64_t a, uint64_t b)
{
    if (!type_is_float(type))
        return integer_apply(type, op, a, b);
    tutti_dtype wide = facts_of(type)->accumulator;
    return reference_encode(wide,
                            float_apply(op, reference_decode(wide, a), reference_decode(wide, b)));
}

bool is_integer_average(tutti_dtype type, tutti_op op)
{
    return op == TUTTI_AVG && !type_is_float(type);
}

uint64_t reference_mean(tutti_dtype type, const uint64_t *inputs, int count, int ranks)
{
    __int128 sum = 0;
    for (int i = 0; i < count; i++)
        sum +=
            facts_of(type)->is_signed ? (__int128)as_signed(type, inputs[i]) : (__int128)inputs[i];
    return wrap(type, (uint64_t)(sum / ranks));
}

uint64_t reference_widen(tutti_dtype type, uint64_t bits)
{
    tutti_dtype wide = facts_of(type)->accumulator;
    return wide == type ? bits : reference_encode(wide, reference_decode(type, bits));
}

uint64_t reference_tree(tutti_dtype type, tutti_op op, const uint64_t *accumulators, int count)
{
    if (count == 1)
        return accumulators[0];
    int left = 1;
    while (left * 2 < count)
        left *= 2;
    return apply(type, op, reference_tree(type, op, accumulators, left),
                 reference_tree(type, op, accumulators + left, count - left));
}

uint64_t reference_finish(tutti_dtype type, tutti_op op, uint64_t accumulator, int ranks)
{
    int divisor = op == TUTTI_AVG || op == TUTTI_WRAPPING_AVG ? ranks : 1;
    if (facts_of(type)->is_signed)
        return wrap(type, (uint64_t)(as_signed(type, accumulator) / divisor));
    if (!type_is_float(type))
        return accumulator / (uint64_t)divisor;
    tutti_dtype wide = facts_of(type)->accumulator;
    uint64_t quotient = reference_encode(wide, reference_decode(wide, accumulator) / divisor);
    return reference_encode(type, reference_decode(wide, quotient));
}

uint64_t reference_scale(tutti_dtype type, uint64_t bits, uint64_t scalar)
{
    return apply(type, TUTTI_PROD, reference_widen(type, bits), reference_widen(type, scalar));
}

uint64_t reference_reduce(tutti_dtype type, tutti_op op, const uint64_t *inputs,
                          const uint64_t *scalars, int ranks)
{
    if (ranks == 1 && !scalars)
        return inputs[0];
    if (!scalars && is_integer_average(type, op))
        return reference_mean(type, inputs, ranks, ranks);
    uint64_t *accumulators = calloc((size_t)ranks, sizeof *accumulators);
    CHECK(accumulators);
    for (int rank = 0; rank < ranks; rank++)
        accumulators[rank] = scalars ? reference_scale(type, inputs[rank], scalars[rank])
                                     : reference_widen(type, inputs[rank]);
    uint64_t combined = reference_tree(type, op, accumulators, ranks);
    free(accumulators);
    return reference_finish(type, op, combined, ranks);
}
