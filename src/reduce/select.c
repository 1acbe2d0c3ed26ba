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
#endif

static const tt_isa_functions *if_supported(tt_isa isa)
{
#ifdef __x86_64__
    __builtin_cpu_init();
    if (isa == TT_ISA_AVX512 && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        return &tt_isa_avx512;
    if (isa == TT_ISA_AVX2 && __builtin_cpu_supports("avx2") && has_f16c())
        return &tt_isa_avx2;
#else
    if (isa == TT_ISA_NEON)
        return &tt_isa_neon;
#endif
    return isa == TT_ISA_PORTABLE ? &tt_isa_portable : NULL;
}

tutti_status tt_arithmetic_select(tt_isa isa, const tt_arithmetic **arithmetic)
{
    for (tt_isa candidate = TT_ISA_COUNT - 1; candidate > TT_ISA_AUTO; candidate--) {
        if (isa != TT_ISA_AUTO && isa != candidate)
            continue;
        const tt_isa_functions *functions = if_supported(candidate);
        if (functions) {
            *arithmetic = &functions->arithmetic;
            return TUTTI_OK;
        }
    }
    return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "TUTTI_ISA=%s: this processor lacks those instructions",
                   tt_isa_name(isa));
}
