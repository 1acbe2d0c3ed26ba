/* Runs a range of one job. There is no barrier here, so warps may run different jobs. */
#ifndef TT_GPU_KERNEL_COMBINE_H
#define TT_GPU_KERNEL_COMBINE_H

#include "gpu/kernel/mixed.h"
#include "gpu/kernel/operators.h"

TT_DEVICE bool combine_any(const job_view *w, uint64_t begin, uint64_t end)
{
    if (warp_uniform(begin < end && w->job.action == TT_GPU_REDUCE))
        return reduce_any(*w, begin, end);
    return !warp_uniform(begin < end) || move_any(*w, begin, end);
}

/* Units [begin, end). The vectorized part starts where the first destination is aligned. False in
 * some thread if the call was aborted. A plan's step starts at 0, and does not come here if the
 * aligned loops of vectorized.h serve it. */
TT_DEVICE bool combine(const job_view *w, uint64_t begin, uint64_t end, bool is_direct)
{
    unsigned unit = tt_gpu_job_unit(&w->job);
    unsigned shift = unit / 2 - unit / 8; /* log2(unit); a division would be a function call */
    unsigned lead = -((uintptr_t)destination_of(w, 0) + begin * unit) % PACK_BYTES;
    uint64_t first = TT_MIN(begin + (lead & (unit - 1) ? 0 : lead >> shift), end);
    uint64_t last = first + ((end - first) & ~(uint64_t)((PACK_BYTES >> shift) - 1));
    if (w->flagged)
        first = last = begin;
    combine_any(w, begin, first);
    bool vectorized = first < last && can_vectorize(w);
    if (is_direct && warp_uniform(vectorized && is_aligned_at(w, first * unit)))
        vector_loops(w, first * unit, last * unit, true, LOADS_IN_FLIGHT);
    else if (!is_direct && warp_uniform(first < last && suits_mixed_loops(w)))
        mixed_loops(*w, (uint32_t)last);
    else if (warp_uniform(vectorized))
        misaligned_loops(*w, first * unit, last * unit);
    else if (warp_uniform(first < last && suits_operator_loop(w, first)))
        operator_loop(*w, first, last);
    else
        last = first;
    return combine_any(w, last, end);
}

#endif
