/* Chooses the instruction set. */
#include "base/error.h"
#include "reduce/isa.h"

#ifdef __x86_64__
#include <cpuid.h>

/* Not every compiler's __builtin_cpu_supports knows it. */
static bool has_f16c(void)
{
    unsigned registers[4];
    __cpuid(1, registers[0], registers[1], registers[2], registers[3]);
    return registers[2] & bit_F16C;
}

static bool has_avx512(void)
{
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool is_zen5(void)
{
    unsigned registers[4];
    __cpuid(1, registers[0], registers[1], registers[2], registers[3]);
    unsigned family = (registers[0] >> 8 & 0xf) + (registers[0] >> 20 & 0xff);
    return __builtin_cpu_is("amd") && family == 0x1a;
}
#endif

static const tt_arithmetic *if_supported(tt_isa isa)
{
#ifdef __x86_64__
    __builtin_cpu_init();
    if (isa == TT_ISA_ZEN5 && has_avx512() && is_zen5())
        return &tt_arithmetic_zen5;
    if (isa == TT_ISA_AVX512 && has_avx512())
        return &tt_isa_avx512.arithmetic;
    if (isa == TT_ISA_AVX2 && __builtin_cpu_supports("avx2") && has_f16c())
        return &tt_isa_avx2.arithmetic;
#else
    if (isa == TT_ISA_NEON)
        return &tt_isa_neon.arithmetic;
#endif
    return isa == TT_ISA_PORTABLE ? &tt_isa_portable.arithmetic : NULL;
}

tutti_status tt_arithmetic_select(tt_isa isa, const tt_arithmetic **arithmetic)
{
    for (tt_isa candidate = TT_ISA_COUNT - 1; candidate > TT_ISA_AUTO; candidate--) {
        if (isa != TT_ISA_AUTO && isa != candidate)
            continue;
        const tt_arithmetic *supported = if_supported(candidate);
        if (supported) {
            *arithmetic = supported;
            return TUTTI_OK;
        }
    }
    return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "TUTTI_ISA=%s: this processor lacks those instructions",
                   tt_isa_name(isa));
}
