/* The memory that a call reads and writes. */
#ifndef TT_GPU_BUFFERS_H
#define TT_GPU_BUFFERS_H

#include "plan/call.h"

typedef struct {
    char *start; /* NULL if it is empty */
    size_t bytes;
} tt_gpu_range;

static inline uintptr_t tt_gpu_range_end(tt_gpu_range range)
{
    return (uintptr_t)range.start + range.bytes;
}

/* The smallest range that holds both. */
static inline tt_gpu_range tt_gpu_hull_of(tt_gpu_range a, tt_gpu_range b)
{
    if (!a.start || !b.start)
        return a.start ? a : b;
    char *start = (uintptr_t)a.start < (uintptr_t)b.start ? a.start : b.start;
    return (tt_gpu_range){start,
                          TT_MAX(tt_gpu_range_end(a), tt_gpu_range_end(b)) - (uintptr_t)start};
}

/* Whether the call's TT_IN or TT_OUT has a block for each rank, and not just one. */
bool tt_gpu_has_blocks(const tt_call *call, tt_space space);

/* One rank's block of a buffer, or its only one. */
tt_gpu_range tt_gpu_block_of(const tt_call *call, int ranks, tt_space space, int rank);

/* From the buffer's first byte in use to its last. */
tt_gpu_range tt_gpu_span_of(const tt_call *call, int ranks, tt_space space);

/* Goes through the inputs of a sum over terms, whose TT_IN is empty. Start from all zeros. */
typedef struct {
    tt_gpu_range range;
    tt_leaves terms;
    bool is_wide;
    uint32_t passed; /* the inputs so far, with this one */
} tt_gpu_input;

/* False if there is no further one, or the call has no terms. */
bool tt_gpu_next_input(const tt_call *call, int ranks, tt_gpu_input *input);

/* A pre-multiplier in GPU memory. */
tt_gpu_range tt_gpu_scalar_of(const tt_call *call);

#endif
