/* NEON, which every AArch64 processor has. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#define ISA tt_isa_neon
#define ISA_NAME "neon"
#include "reduce/kernels.h"

/* The only store with a streaming hint takes a pair of registers, and has no intrinsic. */
INLINE void vec_store_streaming(void *to, vec value)
{
    __asm__("stnp %d1, %d2, %0"
            : "=Q"(*(vec *)to)
            : "w"(vget_low_u32((uint32x4_t)value)), "w"(vget_high_u32((uint32x4_t)value)));
}

/* A later release orders these stores like any others. */
INLINE void vec_fence_streaming(void)
{
}

/* A maximum keeps any NaN. */
INLINE unsigned vec_any_nan(vec a, vec b)
{
    return __builtin_isnan(vmaxvq_f32(vmaxq_f32((float32x4_t)a, (float32x4_t)b))) != 0;
}

INLINE vec vec_blend_halves(vec low, vec high)
{
    return (vec)vbslq_u32(vdupq_n_u32(0xffff), (uint32x4_t)low, (uint32x4_t)high);
}

INLINE vec_u16 vec_subtract_saturating(vec_u16 a, vec_u16 b)
{
    return (vec_u16)vqsubq_u16((uint16x8_t)a, (uint16x8_t)b);
}

INLINE void vec_widen_f16(vec wide[2], const void *narrow)
{
    float16x8_t halves = (float16x8_t)vec_load(narrow);
    wide[0] = (vec)vcvt_f32_f16(vget_low_f16(halves));
    wide[1] = (vec)vcvt_high_f32_f16(halves);
}

INLINE vec_u16 vec_narrow_f16(const vec wide[2])
{
    return (vec_u16)vcvt_high_f16_f32(vcvt_f16_f32((float32x4_t)wide[0]), (float32x4_t)wide[1]);
}
