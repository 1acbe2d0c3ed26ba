/* The compiler's generic vectors alone. They have no streaming stores, so plain ones stand in. */
#define VECTOR_BYTES 16
#define ISA tt_isa_portable
#define ISA_NAME "portable"
#include "reduce/kernels.h"

#define F16_FRACTION_BITS 10
#define F16_LEAST_EXPONENT (-14)
#define F16_SIGN 0x8000U
#define F16_EXPONENT 0x7c00U
#define F16_NAN 0x7e00U
#define EXTRA_FRACTION_BITS (F32_FRACTION_BITS - F16_FRACTION_BITS)

INLINE void vec_store_streaming(void *to, vec value)
{
    vec_store(to, value);
}

INLINE void vec_fence_streaming(void)
{
}

INLINE unsigned vec_any_nan(vec a, vec b)
{
    vec_u64 nans = (vec_u64)(f32_is_nan(a) | f32_is_nan(b));
    return (nans[0] | nans[1]) != 0;
}

INLINE vec vec_blend_halves(vec low, vec high)
{
    return vec_select(vec_splat(0xffff), low, high);
}

INLINE vec_u16 vec_subtract_saturating(vec_u16 a, vec_u16 b)
{
    return (a - b) & (vec_u16)(a > b);
}

static inline vec f16_to_f32(vec half)
{
    vec exponent = half & F16_EXPONENT;
    vec shifted = (half & ~F16_SIGN) << EXTRA_FRACTION_BITS;
    vec normal = shifted + F32_POWER_OF_TWO(F16_LEAST_EXPONENT - 1);
    vec least = vec_splat(F32_POWER_OF_TWO(F16_LEAST_EXPONENT));
    vec subnormal = (vec)((vec_f32)(shifted + least) - (vec_f32)least);
    vec magnitude = vec_select((vec)(exponent == 0), subnormal, normal);
    return magnitude | ((vec)(exponent == F16_EXPONENT) & F32_EXPONENT) | (half & F16_SIGN) << 16;
}

/* 2^16 is what f16's infinity would mean as a number. */
static inline vec f32_to_f16(vec value)
{
    vec magnitude = magnitude_at_most(value & ~F32_SIGN, F32_POWER_OF_TWO(16));
    vec offset = rounding_offset(magnitude, F16_FRACTION_BITS, F16_LEAST_EXPONENT);
    vec steps = (vec)((vec_f32)magnitude + (vec_f32)offset) - offset;
    vec binades = offset - F32_POWER_OF_TWO(F16_LEAST_EXPONENT + EXTRA_FRACTION_BITS);
    vec half = ((binades >> EXTRA_FRACTION_BITS) + steps) | (value >> 16 & F16_SIGN);
    return vec_select(f32_is_nan(value), vec_splat(F16_NAN), half);
}

INLINE void vec_widen_f16(vec wide[2], const void *narrow)
{
    run_u32 run = __builtin_convertvector((vec_u16)vec_load(narrow), run_u32);
    memcpy(wide, &run, sizeof run);
    wide[0] = f16_to_f32(wide[0]);
    wide[1] = f16_to_f32(wide[1]);
}

INLINE vec_u16 vec_narrow_f16(const vec wide[2])
{
    vec halves[2] = {f32_to_f16(wide[0]), f32_to_f16(wide[1])};
    run_u32 run;
    memcpy(&run, halves, sizeof run);
    return __builtin_convertvector(run, vec_u16);
}
