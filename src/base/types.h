/* Facts about element types and operators. */
#ifndef TT_BASE_TYPES_H
#define TT_BASE_TYPES_H

#include <stdbool.h>

#include "base/compiler.h"
#include "tutti.h"

#define TT_DTYPE_COUNT (TUTTI_F8E5M2 + 1)
#define TT_OP_COUNT (TUTTI_BXOR + 1)

TT_SHARED_INLINE unsigned tt_dtype_size(tutti_dtype type)
{
    /* One hex digit per type, TUTTI_I8 lowest: kernels cannot index a host table. */
    return (unsigned)(0x11842288442211ULL >> (4 * (unsigned)type)) & 0xf;
}

TT_SHARED_INLINE bool tt_dtype_is_float(tutti_dtype type)
{
    return type >= TUTTI_F16;
}

/* The type in which partial results are computed and travel. */
TT_SHARED_INLINE tutti_dtype tt_dtype_accumulator(tutti_dtype type)
{
    return tt_dtype_is_float(type) && type != TUTTI_F64 ? TUTTI_F32 : type;
}

#endif
