/* Host arithmetic, with the bits that docs/numerics.md defines, on every instruction set and in
 * whatever floating-point mode the calling thread is. No pointer needs any alignment. */
#ifndef TT_REDUCE_REDUCE_H
#define TT_REDUCE_REDUCE_H

#include "base/settings.h"
#include "base/types.h"

/* Combines the sources as the canonical tree over their positions, and stores the result in every
 * destination. A destination may be the very same memory as a source of the same width. */
typedef struct {
    tutti_dtype type;
    tutti_op op; /* built in; an average sums, and divides a final result by `ranks` */
    int ranks;
    int source_count;      /* 1 or more */
    int destination_count; /* 1 or more */
    const void *const *sources;
    void *const *destinations;
    const bool *wide; /* per source: it holds accumulators; NULL if none does */
    bool final;       /* divide, round to `type` and make NaNs canonical; otherwise the result
                       * stays in the accumulator's type */
    bool streaming;   /* destinations[0] will not be read soon: keep it out of the caches */
} tt_combination;

typedef struct {
    void *to;
    const void *from;
    bool streaming; /* a hint, followed if `to` is aligned like the pass's first destination */
} tt_copy;

#define TT_MAX_FUSED_COPIES 3

/* A sum and copies of one length, in a single pass. Any two buffers are identical or disjoint, and
 * the result is that of the sum followed by the copies in order. */
typedef struct {
    const tt_combination *sum; /* final, of two narrow sources, with one or two destinations; or
                                * NULL */
    int copy_count;            /* 1 or more */
    tt_copy copies[TT_MAX_FUSED_COPIES];
} tt_fused;

static inline bool tt_fused_can_sum(tutti_dtype type, tutti_op op)
{
    return (op == TUTTI_SUM || op == TUTTI_AVG) &&
           (type == TUTTI_F16 || type == TUTTI_BF16 || type == TUTTI_F32 || type == TUTTI_F64);
}

/* One instruction set's arithmetic. Streaming stores are fenced before a function returns. */
typedef struct {
    const char *name;
    void (*combine)(const tt_combination *combination, size_t count);
    /* wide[i] = in[i] * *scalar, in the accumulator's type; `in` and `scalar` hold `type`.
     * `wide` may be `in` if both have one width. */
    void (*scale)(void *wide, const void *in, const void *scalar, tutti_dtype type, size_t count);
    /* memcpy within this core's cache, or from memory. */
    void (*copy_local)(void *to, const void *from, size_t bytes);
    /* memcpy to memory that other cores have just read. */
    void (*copy_shared)(void *to, const void *from, size_t bytes);
    /* memcpy from memory that another core has just written. */
    void (*copy_remote)(void *to, const void *from, size_t bytes);
    /* memcpy whose stores bypass the caches. */
    void (*copy_streaming)(void *to, const void *from, size_t bytes);
    /* NULL where the sum and the copies are faster one after another. */
    void (*fused)(const tt_fused *work, size_t bytes);
} tt_arithmetic;

/* For what only one maker's caches reward. */
static inline bool tt_cpu_is_intel(void)
{
#ifdef __x86_64__
    return __builtin_cpu_is("intel");
#else
    return false;
#endif
}

/* TT_ISA_AUTO gives the best one; one that this processor lacks is TUTTI_ERR_UNSUPPORTED. */
tutti_status tt_arithmetic_select(tt_isa isa, const tt_arithmetic **arithmetic);

#endif
