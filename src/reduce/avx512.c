/* AVX-512 F, BW, DQ and VL. Its own bf16 conversions flush subnormals, so they are not used. */
#include <immintrin.h>

#define VECTOR_BYTES 64
#define ISA tt_isa_avx512
#define ISA_NAME "avx512"
#include "reduce/kernels.h"

INLINE void vec_store_streaming(void *to, vec value)
{
    _mm512_stream_si512(to, (__m512i)value);
}

INLINE void vec_fence_streaming(void)
{
    _mm_sfence();
}

INLINE unsigned vec_any_nan(vec a, vec b)
{
    return _mm512_cmp_ps_mask((__m512)a, (__m512)b, _CMP_UNORD_Q);
}

INLINE vec vec_blend_halves(vec low, vec high)
{
    return (vec)_mm512_mask_blend_epi16(0xaaaaaaaaU, (__m512i)low, (__m512i)high);
}

INLINE vec_u16 vec_subtract_saturating(vec_u16 a, vec_u16 b)
{
    return (vec_u16)_mm512_subs_epu16((__m512i)a, (__m512i)b);
}

INLINE void vec_widen_f16(vec wide[2], const void *narrow)
{
    wide[0] = (vec)_mm512_cvtph_ps(_mm256_loadu_si256(narrow));
    wide[1] = (vec)_mm512_cvtph_ps(_mm256_loadu_si256((const void *)((const char *)narrow + 32)));
}

INLINE vec_u16 vec_narrow_f16(const vec wide[2])
{
    __m256i first = _mm512_cvtps_ph((__m512)wide[0], _MM_FROUND_TO_NEAREST_INT);
    __m256i second = _mm512_cvtps_ph((__m512)wide[1], _MM_FROUND_TO_NEAREST_INT);
    return (vec_u16)_mm512_inserti64x4(_mm512_castsi256_si512(first), second, 1);
}

/* Sanitizers see memcpy's accesses, but not an instruction's. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define MIN_STRING_BYTES SIZE_MAX
#else
#define MIN_STRING_BYTES 2048
#endif

/* Zen 5 runs this up to three times as fast as vector stores to lines that another core holds.
 * Whether memcpy uses it there depends on the C library's version. */
static void copy_string(void *to, const void *from, size_t bytes)
{
    if (bytes < MIN_STRING_BYTES)
        memcpy(to, from, bytes);
    else
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
}

const tt_arithmetic tt_arithmetic_zen5 = {.name = "zen5",
                                          .combine = combine,
                                          .scale = scale,
                                          .copy_local = copy_string,
                                          .copy_shared = copy_string,
                                          .copy_remote = copy_string,
                                          .copy_streaming = copy_streaming};
