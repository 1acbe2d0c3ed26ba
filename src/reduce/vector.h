/* The vectors that the generic code works on, and the few operations on them that C cannot express.
 * An instruction set's file sets VECTOR_BYTES, includes kernels.h and defines those operations. */
#ifndef TT_REDUCE_VECTOR_H
#define TT_REDUCE_VECTOR_H

#include <stdint.h>
#include <string.h>

#include "base/compiler.h"

/* Types and operators are passed as constants, and must fold away in each kernel. */
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif

#define VECTOR_OF(element, bytes) element __attribute__((vector_size(bytes)))
typedef VECTOR_OF(uint8_t, VECTOR_BYTES) vec_u8;
typedef VECTOR_OF(int16_t, VECTOR_BYTES) vec_i16;
typedef VECTOR_OF(uint16_t, VECTOR_BYTES) vec_u16;
typedef VECTOR_OF(int32_t, VECTOR_BYTES) vec_i32;
typedef VECTOR_OF(uint32_t, VECTOR_BYTES) vec_u32;
typedef VECTOR_OF(uint64_t, VECTOR_BYTES) vec_u64;
typedef VECTOR_OF(float, VECTOR_BYTES) vec_f32;
typedef VECTOR_OF(double, VECTOR_BYTES) vec_f64;
typedef vec_u32 vec; /* bits of any type */

/* `to` is aligned to VECTOR_BYTES. */
INLINE void vec_store_streaming(void *to, vec value);
INLINE void vec_fence_streaming(void);

/* Nonzero if any lane of either holds an f32 NaN. */
INLINE unsigned vec_any_nan(vec a, vec b);

/* In each 32-bit lane, the low 16 bits of `low` and the high 16 bits of `high`. */
INLINE vec vec_blend_halves(vec low, vec high);

/* a - b, or 0 if that is negative. */
INLINE vec_u16 vec_subtract_saturating(vec_u16 a, vec_u16 b);

/* Between f16 and f32, in element order. Narrowing rounds to nearest even, and turns f32's
 * canonical NaN into f16's. */
INLINE void vec_widen_f16(vec wide[2], const void *narrow);
INLINE vec_u16 vec_narrow_f16(const vec wide[2]);

/* `mask` is the result of a comparison. */
INLINE vec vec_select(vec mask, vec if_set, vec if_clear)
{
    return (mask & if_set) | (~mask & if_clear);
}

INLINE vec vec_splat(uint32_t bits)
{
    return (vec){0} + bits;
}

INLINE vec vec_load(const void *from)
{
    vec value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void vec_store(void *to, vec value)
{
    memcpy(to, &value, sizeof value);
}

/* A piece is a whole vector or up to PIECE_BYTES. The latter moves as its first and last bytes, two
 * words that may overlap, so that nothing beyond it is touched and no element is cut in two. */
#define PIECE_BYTES 16

INLINE uint64_t word_load(const char *from, size_t bytes)
{
    uint64_t word = 0;
    memcpy(&word, from, bytes);
    return word;
}

INLINE vec vec_load_piece(const char *from, size_t bytes)
{
    if (bytes == VECTOR_BYTES)
        return vec_load(from);
    if (bytes >= 8)
        return (vec)(vec_u64){word_load(from, 8), word_load(from + bytes - 8, 8)};
    if (bytes >= 4)
        return (vec)(vec_u64){word_load(from, 4), word_load(from + bytes - 4, 4)};
    if (bytes >= 2)
        return (vec)(vec_u64){word_load(from, 2), word_load(from + bytes - 2, 2)};
    return (vec)(vec_u64){word_load(from, 1)};
}

INLINE void words_store(char *to, size_t bytes, vec value, size_t word_bytes)
{
    uint64_t first = ((vec_u64)value)[0];
    uint64_t last = ((vec_u64)value)[1];
    memcpy(to + bytes - word_bytes, &last, word_bytes);
    memcpy(to, &first, word_bytes);
}

INLINE void vec_store_piece(char *to, size_t bytes, vec value)
{
    if (bytes == VECTOR_BYTES)
        vec_store(to, value);
    else if (bytes >= 8)
        words_store(to, bytes, value, 8);
    else if (bytes >= 4)
        words_store(to, bytes, value, 4);
    else if (bytes >= 2)
        words_store(to, bytes, value, 2);
    else
        *to = (char)value[0];
}

#endif
