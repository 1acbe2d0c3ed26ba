/* The fused pass of tt_arithmetic: a block of the sum, a block of each copy, and so on. */
#ifndef TT_REDUCE_FUSED_H
#define TT_REDUCE_FUSED_H

#include "reduce/loop.h"

/* Twice as many sources share the cache misses that a core can have outstanding. */
#define FUSED_DISTANCE (PREFETCH_DISTANCE / 2)

INLINE bool starts_a_line(const void *buffer, size_t at)
{
    return ((uintptr_t)buffer + at) % TT_CACHE_LINE == 0;
}

INLINE void block_copy(tt_copy copy, size_t at, size_t end)
{
    block b = {.vectors = BLOCK_VECTORS, .bytes = VECTOR_BYTES, .at = at};
    vec values[BLOCK_VECTORS];
    UNROLLED
    for (size_t line = 0; line < BLOCK_BYTES; line += TT_CACHE_LINE)
        prefetch_ahead(copy.from, at + line, FUSED_DISTANCE, end);
    UNROLLED
    for (int v = 0; v < BLOCK_VECTORS; v++)
        values[v] = vec_load((const char *)copy.from + at + (size_t)v * VECTOR_BYTES);
    if (copy.streaming)
        block_store(b, values, copy.to, true);
    else
        block_store(b, values, copy.to, false);
}

/* `sums` and `type` are constants in each kernel. */
INLINE void loop_fused(bool sums, tutti_dtype type, const tt_fused *given, size_t at, size_t end)
{
    tt_fused work = *given; /* a copy, which no store can alias */
    pair p = sums ? pair_of(work.sum) : (pair){0};
    block b = sums ? block_first(type, TUTTI_SUM, MIDDLE, work.sum, at) : (block){.at = at};
    bool streams_sum = sums && work.sum->streaming && starts_a_line(p.first, at);
    bool streams = streams_sum;
    for (int c = 0; c < work.copy_count; c++) {
        work.copies[c].streaming &= starts_a_line(work.copies[c].to, at);
        streams |= work.copies[c].streaming;
    }
    for (; b.at < end; b.at += BLOCK_BYTES) {
        if (sums)
            block_pair(b, MIDDLE, &p, FUSED_DISTANCE, end, streams_sum);
        for (int c = 0; c < work.copy_count; c++)
            block_copy(work.copies[c], b.at, end);
    }
    if (streams)
        vec_fence_streaming();
}

/* The range is a multiple of BLOCK_BYTES. Out of line, so that the compiler moves no arithmetic
 * across a change of the floating-point mode. */
static __attribute__((noinline)) void fused_middle(const tt_fused *work, size_t at, size_t end)
{
    if (!work->sum)
        loop_fused(false, TUTTI_U8, work, at, end);
    else if (work->sum->type == TUTTI_F16)
        loop_fused(true, TUTTI_F16, work, at, end);
    else if (work->sum->type == TUTTI_BF16)
        loop_fused(true, TUTTI_BF16, work, at, end);
    else if (work->sum->type == TUTTI_F32)
        loop_fused(true, TUTTI_F32, work, at, end);
    else
        loop_fused(true, TUTTI_F64, work, at, end);
}

#endif
