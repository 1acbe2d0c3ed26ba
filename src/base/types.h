/* Facts about element types and operators. */
#ifndef TT_BASE_TYPES_H
#define TT_BASE_TYPES_H

#include <stdbool.h>

#include "base/compiler.h"
#include "tutti.h"

#define TT_DTYPE_COUNT (TUTTI_F8E5M2 + 1)
#define TT_OP_COUNT (TUTTI_WRAPPING_AVG + 1)
#define TT_MAX_ACCUMULATOR_SIZE 16

enum { TT_UNSIGNED_INTEGER, TT_SIGNED_INTEGER, TT_FLOATING_POINT };

/* One row for each type: X(arg, enumerator, name, bytes, family). */
#define TT_DTYPES(X, arg)                                                                          \
    X(arg, TUTTI_I8, "i8", 1, TT_SIGNED_INTEGER)                                                   \
    X(arg, TUTTI_U8, "u8", 1, TT_UNSIGNED_INTEGER)                                                 \
    X(arg, TUTTI_I16, "i16", 2, TT_SIGNED_INTEGER)                                                 \
    X(arg, TUTTI_U16, "u16", 2, TT_UNSIGNED_INTEGER)                                               \
    X(arg, TUTTI_I32, "i32", 4, TT_SIGNED_INTEGER)                                                 \
    X(arg, TUTTI_U32, "u32", 4, TT_UNSIGNED_INTEGER)                                               \
    X(arg, TUTTI_I64, "i64", 8, TT_SIGNED_INTEGER)                                                 \
    X(arg, TUTTI_U64, "u64", 8, TT_UNSIGNED_INTEGER)                                               \
    X(arg, TUTTI_F16, "f16", 2, TT_FLOATING_POINT)                                                 \
    X(arg, TUTTI_BF16, "bf16", 2, TT_FLOATING_POINT)                                               \
    X(arg, TUTTI_F32, "f32", 4, TT_FLOATING_POINT)                                                 \
    X(arg, TUTTI_F64, "f64", 8, TT_FLOATING_POINT)                                                 \
    X(arg, TUTTI_F8E4M3, "f8e4m3", 1, TT_FLOATING_POINT)                                           \
    X(arg, TUTTI_F8E5M2, "f8e5m2", 1, TT_FLOATING_POINT)

/* Kernels cannot index a host table, so its columns become constants: four bits or one per type. */
#define TT_DTYPE_BYTES(unused, type, name, bytes, family) | (uint64_t)(bytes) << 4 * (type)
#define TT_DTYPE_BIT(wanted, type, name, bytes, family) | ((family) == (wanted) ? 1U << (type) : 0)

TT_SHARED_INLINE unsigned tt_dtype_size(tutti_dtype type)
{
    return (unsigned)((0 TT_DTYPES(TT_DTYPE_BYTES, )) >> (4 * (unsigned)type)) & 0xf;
}

TT_SHARED_INLINE bool tt_dtype_is_float(tutti_dtype type)
{
    return (0 TT_DTYPES(TT_DTYPE_BIT, TT_FLOATING_POINT)) >> type & 1;
}

TT_SHARED_INLINE bool tt_is_signed_integer(tutti_dtype type)
{
    return (0 TT_DTYPES(TT_DTYPE_BIT, TT_SIGNED_INTEGER)) >> type & 1;
}

TT_SHARED_INLINE bool tt_op_needs_integers(tutti_op op)
{
    return op == TUTTI_BAND || op == TUTTI_BOR || op == TUTTI_BXOR || op == TUTTI_WRAPPING_AVG;
}

/* The type in which partial results are computed and travel. That of an integer average has 16 bits
 * to spare, so that the sum over 65,536 ranks fits. */
TT_SHARED_INLINE tutti_dtype tt_dtype_accumulator(tutti_dtype type, tutti_op op)
{
    if (tt_dtype_is_float(type))
        return type == TUTTI_F64 ? TUTTI_F64 : TUTTI_F32;
    if (op != TUTTI_AVG)
        return type;
    if (tt_dtype_size(type) < 4)
        return tt_is_signed_integer(type) ? TUTTI_I32 : TUTTI_U32;
    return tt_is_signed_integer(type) ? TUTTI_I64 : TUTTI_U64;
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
