/* The arithmetic of integer averages, on values held as their bits. Kernels use this too. */
#ifndef TT_REDUCE_INTEGERS_H
#define TT_REDUCE_INTEGERS_H

#include "base/types.h"

/* The `type` in the low end of `bits`, extended to 64 bits. */
TT_SHARED_INLINE uint64_t tt_integer_extend(tutti_dtype type, uint64_t bits)
{
    unsigned spare = 64 - 8 * tt_dtype_size(type);
    bits <<= spare;
    return tt_is_signed_integer(type) ? (uint64_t)((int64_t)bits >> spare) : bits >> spare;
}

/* The two terms of a 64-bit integer, for tt_sums_halves. Only the high one has a sign. */
TT_SHARED_INLINE uint64_t tt_low_half(uint64_t bits)
{
    return bits & UINT32_MAX;
}

TT_SHARED_INLINE uint64_t tt_high_half(tutti_dtype type, uint64_t bits)
{
    return tt_is_signed_integer(type) ? (uint64_t)((int64_t)bits >> 32) : bits >> 32;
}

/* The `type` in the low end of `sum`, over `ranks`. It divides the magnitude, so that one unsigned
 * division rounds every type toward zero. */
TT_SHARED_INLINE uint64_t tt_integer_divide(tutti_dtype type, uint64_t sum, uint32_t ranks)
{
    sum = tt_integer_extend(type, sum);
    bool negative = tt_is_signed_integer(type) && sum >> 63;
    uint64_t quotient = (negative ? -sum : sum) / ranks;
    return negative ? -quotient : quotient;
}

/* (high * 2^32 + low) / ranks, toward zero, by long division. Neither sum comes near 2^63, so the
 * top bit is a sign for u64 too. */
TT_SHARED_INLINE uint64_t tt_halves_divide(uint64_t low, uint64_t high, uint32_t ranks)
{
    bool negative = (high + (low >> 32)) >> 63;
    if (negative) {
        low = -low;
        high = -high;
    }
    high += tt_high_half(TUTTI_I64, low);
    uint64_t quotient = high / ranks << 32 | (high % ranks << 32 | tt_low_half(low)) / ranks;
    return negative ? -quotient : quotient;
}

#endif
