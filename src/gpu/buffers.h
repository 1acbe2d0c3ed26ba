/* The memory that a call reads and writes. */
#ifndef TT_GPU_BUFFERS_H
#define TT_GPU_BUFFERS_H

#include "gpu/exec/task_list.h"

typedef struct {
    char *start; /* NULL if it is empty */
    size_t bytes;
} tt_gpu_range;

/* Whether the call's TT_IN or TT_OUT has a block for each rank, and not just one. */
bool tt_gpu_has_blocks(const tt_call *call, tt_space space);

/* One rank's block of a buffer, or its only one. */
tt_gpu_range tt_gpu_block_of(const tt_call *call, int ranks, tt_space space, int rank);

/* From the buffer's first byte in use to its last. */
tt_gpu_range tt_gpu_span_of(const tt_call *call, int ranks, tt_space space);

/* A pre-multiplier in GPU memory. */
tt_gpu_range tt_gpu_scalar_of(const tt_call *call);

/* Marks the calls that must wait for all before them. The calls between two marks may run in any
 * order, and at once. */
void tt_gpu_find_dependencies(tt_gpu_task *entries, size_t count, int ranks);

#endif
