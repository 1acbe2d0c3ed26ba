/* AVX2, with F16C. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#define ISA tt_isa_avx2
#define ISA_NAME "avx2"
#include "reduce/kernels.h"

INLINE void vec_store_streaming(void *to, vec value)
{
    _mm256_stream_si256(to, (__m256i)value);
}

INLINE void vec_fence_streaming(void)
{
    _mm_sfence();
}

INLINE unsigned vec_any_nan(vec a, vec b)
{
    return (unsigned)_mm256_movemask_ps(_mm256_cmp_ps((__m256)a, (__m256)b, _CMP_UNORD_Q));
}

INLINE vec vec_blend_halves(vec low, vec high)
{
    return (vec)_mm256_blend_epi16((__m256i)low, (__m256i)high, 0xaa);
}

INLINE vec_u16 vec_subtract_saturating(vec_u16 a, vec_u16 b)
{
    return (vec_u16)_mm256_subs_epu16((__m256i)a, (__m256i)b);
}

INLINE void vec_widen_f16(vec wide[2], const void *narrow)
{
    wide[0] = (vec)_mm256_cvtph_ps(_mm_loadu_si128(narrow));
    wide[1] = (vec)_mm256_cvtph_ps(_mm_loadu_si128((const void *)((const char *)narrow + 16)));
}

INLINE vec_u16 vec_narrow_f16(const vec wide[2])
{
    __m128i first = _mm256_cvtps_ph((__m256)wide[0], _MM_FROUND_TO_NEAREST_INT);
    __m128i second = _mm256_cvtps_ph((__m256)wide[1], _MM_FROUND_TO_NEAREST_INT);
    return (vec_u16)_mm256_set_m128i(second, first);
}
