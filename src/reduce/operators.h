/* The operators on vectors of accumulators, and what turns an accumulator into a final result. */
#ifndef TT_REDUCE_OPERATORS_H
#define TT_REDUCE_OPERATORS_H

#include "reduce/formats.h"
#include "reduce/isa.h"

/* `a OPERATOR b` lane by lane. Integers are taken as unsigned, so that they wrap. */
#define FLOATWISE(type, a, OPERATOR, b)                                                            \
    ((type) == TUTTI_F64 ? (vec)((vec_f64)(a)OPERATOR(vec_f64)(b))                                 \
                         : (vec)((vec_f32)(a)OPERATOR(vec_f32)(b)))
#define LANEWISE(type, a, OPERATOR, b)                                                             \
    (tt_dtype_is_float(type)    ? FLOATWISE(type, a, OPERATOR, b)                                  \
     : tt_dtype_size(type) == 1 ? (vec)((vec_u8)(a)OPERATOR(vec_u8)(b))                            \
     : tt_dtype_size(type) == 2 ? (vec)((vec_u16)(a)OPERATOR(vec_u16)(b))                          \
     : tt_dtype_size(type) == 4 ? (vec)((vec_u32)(a)OPERATOR(vec_u32)(b))                          \
                                : (vec)((vec_u64)(a)OPERATOR(vec_u64)(b)))

/* Where neither float is less, merging their bits keeps any NaN a NaN and lets -0 win. */
INLINE vec operator_min(tutti_dtype type, vec a, vec b)
{
    vec a_less = LANEWISE(type, a, <, b);
    if (!tt_dtype_is_float(type))
        return vec_select(a_less, a, b);
    return (a & ~LANEWISE(type, b, <, a)) | (b & ~a_less);
}

/* The bits to invert before and after operator_min, so that it also serves signed integers and
 * maxima. */
INLINE vec operator_min_inversion(tutti_dtype type, tutti_op op)
{
    unsigned bits = 8 * tt_dtype_size(type);
    uint64_t signs = UINT64_MAX / (UINT64_MAX >> (64 - bits)) << (bits - 1);
    uint64_t to_unsigned = tt_is_signed_integer(type) ? signs : 0;
    uint64_t reversal = tt_dtype_is_float(type) ? signs : UINT64_MAX;
    return (vec)((vec_u64){0} + (to_unsigned ^ (op == TUTTI_MAX ? reversal : 0)));
}

INLINE vec operator_apply(tutti_dtype type, tutti_op op, vec a, vec b)
{
    switch (op) {
    case TUTTI_SUM:
        return LANEWISE(type, a, +, b);
    case TUTTI_PROD:
        return LANEWISE(type, a, *, b);
    case TUTTI_BAND:
        return a & b;
    case TUTTI_BOR:
        return a | b;
    case TUTTI_BXOR:
        return a ^ b;
    default:
        return operator_min(type, a, b);
    }
}

/* Only a power of two has a reciprocal whose product is the quotient, bit for bit. */
INLINE bool divisor_has_reciprocal(int ranks)
{
    return (ranks & (ranks - 1)) == 0;
}

/* What floats_divide takes: `ranks`, or its reciprocal. */
INLINE vec divisor_operand(tutti_dtype type, int ranks)
{
    double operand = divisor_has_reciprocal(ranks) ? 1.0 / ranks : ranks;
    return type == TUTTI_F64 ? (vec)((vec_f64){0} + operand) : (vec)((vec_f32){0} + (float)operand);
}

INLINE void floats_divide(tutti_dtype type, vec *sums, int vectors, int ranks, vec operand)
{
    if (divisor_has_reciprocal(ranks)) {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            sums[v] = FLOATWISE(type, sums[v], *, operand);
    } else {
        UNROLLED
        for (int v = 0; v < vectors; v++)
            sums[v] = FLOATWISE(type, sums[v], /, operand);
    }
}

/* NaNs are rare, so f32s are searched two vectors at a time before any is changed. */
INLINE bool floats_may_hold_nans(tutti_dtype type, const vec *values, int vectors)
{
    unsigned suspect = type == TUTTI_F64;
    UNROLLED
    for (int v = 0; v < vectors; v += 2)
        suspect |= vec_any_nan(values[v], values[TT_MIN(v + 1, vectors - 1)]);
    return suspect;
}

INLINE void floats_make_nans_canonical(tutti_dtype type, vec *values, int vectors)
{
    vec f64_nan = (vec)((vec_u64){0} + F64_NAN);
    UNROLLED
    for (int v = 0; v < vectors; v++)
        values[v] = type == TUTTI_F64
                        ? vec_select(FLOATWISE(type, values[v], ==, values[v]), values[v], f64_nan)
                        : vec_select(f32_is_nan(values[v]), vec_splat(F32_NAN), values[v]);
}

#endif
