/* The arithmetic of docs/numerics.md on single elements, held as their bits. Callers that pass a
 * constant type and operator get only that case's instructions. */
#ifndef TT_GPU_KERNEL_ELEMENT_H
#define TT_GPU_KERNEL_ELEMENT_H

#include "gpu/kernel/types.h"
#include "reduce/integers.h"

#define F32_SIGN 0x80000000U
#define F32_INFINITY 0x7f800000U
#define F32_NAN 0x7fc00000U
#define F64_NAN 0x7ff8000000000000ULL

/* A finite magnitude, as f32 bits, rounded to nearest even in a format with fewer bits. */
TT_DEVICE uint32_t round_magnitude(uint32_t magnitude, int mantissa_bits, int bias)
{
    int dropped = 23 - mantissa_bits;
    if (magnitude < (uint32_t)(128 - bias) << 23) {
        /* Adding a number whose last place is the least subnormal does the rounding. */
        uint32_t big = (uint32_t)(128 - bias + dropped) << 23;
        return bits_of_f32(f32_of_bits(magnitude) + f32_of_bits(big)) - big;
    }
    magnitude += (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
    return (magnitude >> dropped) - ((uint32_t)(127 - bias) << mantissa_bits);
}

TT_DEVICE uint32_t narrow_fp8(uint32_t bits, int mantissa_bits, int bias, uint32_t largest)
{
    uint32_t rounded = round_magnitude(bits & ~F32_SIGN, mantissa_bits, bias);
    return (bits >> 24 & 0x80) | TT_MIN(rounded, largest);
}

TT_DEVICE uint32_t narrow_f32(tutti_dtype type, uint32_t bits)
{
    bool nan = (bits & ~F32_SIGN) > F32_INFINITY;
    switch (type) {
    case TUTTI_F16:
        return nan ? 0x7e00 : half_of_f32(bits);
    case TUTTI_BF16:
        return nan ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    case TUTTI_F8E4M3:
        return nan ? 0x7f : narrow_fp8(bits, 3, 7, 0x7e);
    case TUTTI_F8E5M2:
        return nan ? 0x7e : narrow_fp8(bits, 2, 15, 0x7b);
    default:
        return nan ? F32_NAN : bits;
    }
}

/* From a float to its accumulator. Integers stay as they are. */
TT_DEVICE uint64_t widen(tutti_dtype type, uint64_t element)
{
    uint32_t bits = (uint32_t)element;
    switch (type) {
    case TUTTI_F16:
        return f32_of_half(bits);
    case TUTTI_BF16:
        return bits << 16;
    case TUTTI_F8E4M3:
        if ((bits & 0x7f) == 0x7f)
            return F32_NAN;
        return bits_of_f32(f32_of_bits((bits & 0x80) << 24 | (bits & 0x7f) << 20) * 0x1p120F);
    case TUTTI_F8E5M2:
        return f32_of_half(bits << 8);
    default:
        return element;
    }
}

TT_DEVICE uint64_t sign_bit(tutti_dtype type)
{
    return 1ULL << (8 * tt_dtype_size(type) - 1);
}

TT_DEVICE uint64_t all_bits(tutti_dtype type)
{
    return sign_bit(type) | (sign_bit(type) - 1);
}

TT_DEVICE uint64_t splat(tutti_dtype type, uint64_t element)
{
    unsigned size = tt_dtype_size(type);
    element |= size <= 1 ? element << 8 : 0;
    element |= size <= 2 ? element << 16 : 0;
    return element | (size <= 4 ? element << 32 : 0);
}

/* Equal numbers differ at most in the sign of zero. */
TT_DEVICE uint64_t extreme(tutti_op op, uint64_t a, uint64_t b, bool less, bool greater, bool equal,
                           uint64_t nan)
{
    if (equal)
        return op == TUTTI_MIN ? a | b : a & b;
    if (!less && !greater)
        return nan;
    return less == (op == TUTTI_MIN) ? a : b;
}

/* On an accumulator's type, which is unsigned if it is an integer. Other operators sum. */
TT_DEVICE uint64_t apply(tutti_dtype type, tutti_op op, uint64_t a, uint64_t b)
{
    bool orders = op == TUTTI_MIN || op == TUTTI_MAX;
    if (!tt_dtype_is_float(type)) {
        if (orders)
            return (a < b) == (op == TUTTI_MIN) ? a : b;
        return (op == TUTTI_PROD ? a * b : a + b) & all_bits(type);
    }
    if (type == TUTTI_F64) {
        double x = f64_of_bits(a);
        double y = f64_of_bits(b);
        if (orders)
            return extreme(op, a, b, y > x, x > y, x == y, F64_NAN);
        return bits_of_f64(op == TUTTI_PROD ? x * y : x + y);
    }
    float x = f32_of_bits((uint32_t)a);
    float y = f32_of_bits((uint32_t)b);
    if (orders)
        return extreme(op, a, b, y > x, x > y, x == y, F32_NAN);
    return bits_of_f32(op == TUTTI_PROD ? x * y : x + y);
}

/* On an accumulator's type. */
TT_DEVICE_NOINLINE uint64_t divide(tutti_dtype type, uint64_t sum, uint32_t ranks)
{
    if (type == TUTTI_F64)
        return bits_of_f64(f64_of_bits(sum) / ranks);
    if (tt_dtype_is_float(type))
        return bits_of_f32(f32_of_bits((uint32_t)sum) / (float)ranks);
    return tt_integer_divide(type, sum, ranks);
}

TT_DEVICE_NOINLINE uint64_t divide_halves(pack sums, uint32_t ranks)
{
    return tt_halves_divide(sums.lower, sums.upper, ranks);
}

/* From the accumulator to `type`. */
TT_DEVICE uint64_t narrow(tutti_dtype type, uint64_t value)
{
    if (type == TUTTI_F64)
        return value << 1 > 0x7ff0000000000000ULL << 1 ? F64_NAN : value;
    return tt_dtype_is_float(type) ? narrow_f32(type, (uint32_t)value) : value & all_bits(type);
}

#endif
