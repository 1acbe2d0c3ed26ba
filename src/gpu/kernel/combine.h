/* Runs a range of one job. There is no barrier here, so warps may run different jobs. */
#ifndef TT_GPU_KERNEL_COMBINE_H
#define TT_GPU_KERNEL_COMBINE_H

#include "gpu/kernel/general.h"
#include "gpu/kernel/vectorized.h"

TT_DEVICE void combine_any(const job_view *w, uint64_t begin, uint64_t end)
{
    if (warp_uniform(begin < end && w->job.action == TT_GPU_REDUCE))
        reduce_any(*w, begin, end);
    else if (warp_uniform(begin < end))
        move_any(*w, begin, end);
}

/* Units [begin, end). The vectorized part starts where the first destination is aligned. */
TT_DEVICE void combine(const job_view *w, uint64_t begin, uint64_t end)
{
    unsigned unit = tt_gpu_job_unit(&w->job);
    unsigned shift = unit / 2 - unit / 8; /* log2(unit); a division would be a function call */
    unsigned lead = -((uintptr_t)destination_of(w, 0) + begin * unit) % PACK_BYTES;
    uint64_t first = TT_MIN(begin + (lead & (unit - 1) ? 0 : lead >> shift), end);
    uint64_t vectorized =
        can_vectorize(w) ? (end - first) & ~(uint64_t)((PACK_BYTES >> shift) - 1) : 0;
    combine_any(w, begin, first);
    if (warp_uniform(vectorized > 0))
        vector_loops(*w, first * unit, (first + vectorized) * unit);
    combine_any(w, first + vectorized, end);
}

#endif
