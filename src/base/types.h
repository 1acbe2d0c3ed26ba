/* Facts about element types and operators. */
#ifndef TT_BASE_TYPES_H
#define TT_BASE_TYPES_H

#include <stdbool.h>

#include "base/compiler.h"
#include "tutti.h"

#define TT_DTYPE_COUNT (TUTTI_F8E5M2 + 1)
#define TT_OP_COUNT (TUTTI_WRAPPING_AVG + 1)
#define TT_MAX_ACCUMULATOR_SIZE 16

TT_SHARED_INLINE unsigned tt_dtype_size(tutti_dtype type)
{
    /* One hex digit per type, TUTTI_I8 lowest: kernels cannot index a host table. */
    return (unsigned)(0x11842288442211ULL >> (4 * (unsigned)type)) & 0xf;
}

TT_SHARED_INLINE bool tt_dtype_is_float(tutti_dtype type)
{
    return type >= TUTTI_F16;
}

TT_SHARED_INLINE bool tt_is_signed_integer(tutti_dtype type)
{
    return !tt_dtype_is_float(type) && type % 2 == TUTTI_I8;
}

/* The type in which partial results are computed and travel. That of an integer average has 16 bits
 * to spare, so that the sum over 65,536 ranks fits. */
TT_SHARED_INLINE tutti_dtype tt_dtype_accumulator(tutti_dtype type, tutti_op op)
{
    if (tt_dtype_is_float(type))
        return type == TUTTI_F64 ? TUTTI_F64 : TUTTI_F32;
    if (op != TUTTI_AVG)
        return type;
    return (tutti_dtype)((type < TUTTI_I32 ? TUTTI_I32 : TUTTI_I64) + type % 2);
}

/* No type is wider than 64 bits. So an average of such integers sums their low and high 32 bits
 * apart, in two values of the accumulator's type, and needs no carry until it divides. */
TT_SHARED_INLINE bool tt_sums_halves(tutti_dtype type, tutti_op op)
{
    return op == TUTTI_AVG && (type == TUTTI_I64 || type == TUTTI_U64);
}

/* The bytes of one element's partial result. */
TT_SHARED_INLINE unsigned tt_accumulator_size(tutti_dtype type, tutti_op op)
{
    return tt_dtype_size(tt_dtype_accumulator(type, op)) << tt_sums_halves(type, op);
}

#endif
