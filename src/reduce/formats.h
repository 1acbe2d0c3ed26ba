/* Conversions between the narrow floats and their f32 accumulators. */
#ifndef TT_REDUCE_FORMATS_H
#define TT_REDUCE_FORMATS_H

#include "base/types.h"
#include "reduce/vector.h"

#define F32_SIGN 0x80000000U
#define F32_EXPONENT 0x7f800000U
#define F32_NAN 0x7fc00000U
#define F32_FRACTION_BITS 23
#define F32_POWER_OF_TWO(exponent) ((uint32_t)((exponent) + 127) << F32_FRACTION_BITS)
#define F64_NAN 0x7ff8000000000000ULL

#define E4M3_LARGEST 0x43e00000U /* 448, as f32 */
#define E4M3_NAN 0x43f00000U     /* 480, which is what its NaN would mean as a number */
#define E5M2_LARGEST 0x47600000U /* 57344 */

INLINE vec f32_is_nan(vec value)
{
    return (vec)((vec_i32)(value & ~F32_SIGN) > (int32_t)F32_EXPONENT);
}

/* For the bits of magnitudes, which order as integers do. */
INLINE vec magnitude_at_most(vec magnitude, uint32_t limit)
{
    return vec_select((vec)((vec_i32)magnitude > (int32_t)limit), vec_splat(limit), magnitude);
}

/* The power of two at which an f32 has the spacing that a narrow format has at `magnitude`. Adding
 * it rounds to that format, subnormals included. */
INLINE vec rounding_offset(vec magnitude, int fraction_bits, int least_exponent)
{
    vec power = magnitude & F32_EXPONENT;
    uint32_t least = F32_POWER_OF_TWO(least_exponent);
    power = vec_select((vec)((vec_i32)power > (int32_t)least), power, vec_splat(least));
    return power + ((uint32_t)(F32_FRACTION_BITS - fraction_bits) << F32_FRACTION_BITS);
}

/* An fp8 travels through f16, from the high byte of a 16-bit lane: E5M2 is f16 cut short, and E4M3
 * is f16 with one exponent bit less, so 256 times too small. */
INLINE void fp8_widen(tutti_dtype type, vec wide[2], vec_u16 high_bytes)
{
    if (type == TUTTI_F8E5M2) {
        vec_widen_f16(wide, &high_bytes);
        return;
    }
    vec_u16 shifted = (vec_u16)((vec_i16)high_bytes >> 1) & 0xbfff;
    vec_u16 half = shifted | (vec_u16)((high_bytes & 0x7f00) == 0x7f00);
    vec_widen_f16(wide, &half);
    wide[0] = (vec)((vec_f32)wide[0] * 256.0F);
    wide[1] = (vec)((vec_f32)wide[1] * 256.0F);
}

/* The f32 that narrows to f16 without a second rounding, and then holds the fp8's bits. */
INLINE vec fp8_round(tutti_dtype type, vec value)
{
    bool e4m3 = type == TUTTI_F8E4M3;
    vec magnitude = magnitude_at_most(value & ~F32_SIGN, e4m3 ? E4M3_LARGEST : E5M2_LARGEST);
    vec_f32 offset = (vec_f32)rounding_offset(magnitude, e4m3 ? 3 : 2, e4m3 ? -6 : -14);
    vec rounded = (vec)(((vec_f32)magnitude + offset) - offset) | (value & F32_SIGN);
    rounded = vec_select(f32_is_nan(value), vec_splat(e4m3 ? E4M3_NAN : F32_NAN), rounded);
    return e4m3 ? (vec)((vec_f32)rounded * (1.0F / 256)) : rounded;
}

/* The low bytes come out zero. */
INLINE vec_u16 fp8_narrow(tutti_dtype type, const vec wide[2])
{
    vec rounded[2] = {fp8_round(type, wide[0]), fp8_round(type, wide[1])};
    vec_u16 half = vec_narrow_f16(rounded);
    return type == TUTTI_F8E5M2 ? half : (vec_u16)((half & 0x8000) | (half << 1));
}

/* Rounds f32s that are given as their high and low 16 bits. Taking one from the low half of an even
 * number leaves that half's top bit set exactly when the number rounds up. */
INLINE vec_u16 bf16_round(vec_u16 high, vec_u16 low)
{
    return high + (vec_subtract_saturating(low, ~high & 1) >> 15);
}

/* How many vectors of accumulators one vector of `type` fills. */
INLINE int format_spread(tutti_dtype type)
{
    return (int)(tt_accumulator_size(type, TUTTI_SUM) / tt_dtype_size(type));
}

#define MAX_SPREAD 4

/* Leaves the elements in whichever order is cheapest; format_pack puts them back. */
INLINE void format_unpack(tutti_dtype type, vec *wide, vec packed)
{
    if (type == TUTTI_BF16) {
        wide[0] = packed << 16;
        wide[1] = packed & 0xffff0000U;
    } else if (type == TUTTI_F16) {
        vec_widen_f16(wide, &packed);
    } else if (format_spread(type) == MAX_SPREAD) {
        fp8_widen(type, wide, (vec_u16)packed << 8);
        fp8_widen(type, wide + 2, (vec_u16)packed & 0xff00);
    } else {
        wide[0] = packed;
    }
}

/* NaNs must be canonical already. */
INLINE vec format_pack(tutti_dtype type, const vec *wide)
{
    if (type == TUTTI_BF16)
        return (vec)bf16_round((vec_u16)vec_blend_halves(wide[0] >> 16, wide[1]),
                               (vec_u16)vec_blend_halves(wide[0], wide[1] << 16));
    if (type == TUTTI_F16)
        return (vec)vec_narrow_f16(wide);
    if (format_spread(type) == MAX_SPREAD)
        return (vec)(fp8_narrow(type, wide) >> 8 | fp8_narrow(type, wide + 2));
    return wide[0];
}

/* Accumulators that are stored keep their elements' order. They convert a run at a time. */
#define RUN_ELEMENTS (VECTOR_BYTES / 2)
typedef VECTOR_OF(uint8_t, RUN_ELEMENTS) run_u8;
typedef VECTOR_OF(uint32_t, RUN_ELEMENTS * 4) run_u32;

INLINE void format_widen_run(tutti_dtype type, char *to, const char *from)
{
    vec wide[2];
    if (type == TUTTI_BF16) {
        run_u32 run = __builtin_convertvector((vec_u16)vec_load(from), run_u32) << 16;
        memcpy(wide, &run, sizeof wide);
    } else if (type == TUTTI_F16) {
        vec_widen_f16(wide, from);
    } else {
        run_u8 run;
        memcpy(&run, from, sizeof run);
        fp8_widen(type, wide, __builtin_convertvector(run, vec_u16) << 8);
    }
    vec_store(to, wide[0]);
    vec_store(to + VECTOR_BYTES, wide[1]);
}

INLINE void format_narrow_run(tutti_dtype type, char *to, const char *from)
{
    vec wide[2] = {vec_load(from), vec_load(from + VECTOR_BYTES)};
    if (type == TUTTI_BF16) {
        run_u32 run;
        memcpy(&run, from, sizeof run);
        vec_store(to, (vec)bf16_round(__builtin_convertvector(run >> 16, vec_u16),
                                      __builtin_convertvector(run, vec_u16)));
    } else if (type == TUTTI_F16) {
        vec_store(to, (vec)vec_narrow_f16(wide));
    } else {
        run_u8 run = __builtin_convertvector(fp8_narrow(type, wide) >> 8, run_u8);
        memcpy(to, &run, sizeof run);
    }
}

#endif
