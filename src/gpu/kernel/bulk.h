/* The bulk kernel, for very long direct jobs. Each thread handles one pack, so many small blocks
 * sweep memory in order, which is as fast as the GPU's own copies. */
#ifndef TT_GPU_KERNEL_BULK_H
#define TT_GPU_KERNEL_BULK_H

#include "gpu/kernel/stats.h"
#include "gpu/kernel/vectorized.h"

TT_DEVICE void run_bulk_as(const tt_gpu_bulk *bulk, tutti_dtype type, unsigned width)
{
    uint64_t first = (uint64_t)block_index() * thread_count() + thread_index();
    uint64_t stride = (uint64_t)block_count() * thread_count();
    TT_NO_UNROLL
    for (uint64_t at = first * PACK_BYTES; at < bulk->bytes; at += stride * PACK_BYTES) {
        pack packs[TT_GPU_BULK_WIDE];
        TT_UNROLL
        for (unsigned i = 0; i < width; i++)
            packs[i] =
                i < bulk->source_count ? load_aligned(bulk->sources[i] + at) : minus_zeros(type);
        pack result = type == COPIED ? packs[0] : sum(type, width, packs, bulk->divisor);
        TT_UNROLL
        for (unsigned i = 0; i < TT_GPU_BULK_WIDE; i++)
            if (i < bulk->destination_count)
                store_aligned(bulk->destinations[i] + at, result);
    }
}

/* For up to `width` sources. Fewer sources need fewer registers, so more threads fit. */
TT_DEVICE void run_bulk(const tt_gpu_bulk *bulk, unsigned width)
{
    if (bulk->launch && block_index() == 0 && thread_index() == 0)
        record_start_time(bulk->launch);
    if (bulk->source_count == 1)
        run_bulk_as(bulk, COPIED, 1);
    else if (bulk->type == TUTTI_F32)
        run_bulk_as(bulk, TUTTI_F32, width);
    else if (bulk->type == TUTTI_BF16)
        run_bulk_as(bulk, TUTTI_BF16, width);
    else
        run_bulk_as(bulk, TUTTI_F16, width);
}

#endif
