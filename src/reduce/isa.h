/* What an instruction set's file provides, and the multi-pass functions that are built on it. */
#ifndef TT_REDUCE_ISA_H
#define TT_REDUCE_ISA_H

#include "reduce/reduce.h"

typedef struct {
    tt_arithmetic arithmetic;
    /* Between a narrow float `type` and f32. NaNs must be canonical before they are narrowed. */
    void (*widen)(void *to, const void *from, tutti_dtype type, size_t count);
    void (*narrow)(void *to, const void *from, tutti_dtype type, size_t count);
    /* copy_streaming in its two parts, so that many copies can share one fence. */
    void (*stream)(void *to, const void *from, size_t bytes);
    void (*fence)(void);
} tt_isa_functions;

extern const tt_isa_functions tt_isa_portable, tt_isa_avx2, tt_isa_avx512, tt_isa_neon;
extern const tt_arithmetic tt_arithmetic_zen5;

/* For what no kernel does in one pass: narrow floats other than in a plain final sum, and integer
 * averages. The thread must be in the default floating-point mode. */
void tt_tiled_combine(const tt_isa_functions *isa, const tt_combination *combination, size_t count);

void tt_tiled_scale(const tt_isa_functions *isa, void *wide, const void *in, const void *scalar,
                    tutti_dtype type, size_t count);

#endif
