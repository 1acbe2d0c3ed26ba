/* A rank's GPU memory for FIFOs, scratch and work buffers. It lies in blocks that hold nothing of
 * the program's, since a peer maps a whole block, and its late kernel may write there after this
 * rank has gone. A suspension releases the blocks' memory, and keeps their addresses.
 *
 * Any thread may call these, in the rank's entered context. Ranges are freed with the process's
 * state. */
#ifndef TT_GPU_EXEC_BLOCKS_H
#define TT_GPU_EXEC_BLOCKS_H

#include <pthread.h>

#include "gpu/device/range.h"
#include "gpu/gpu.h"

typedef struct {
    pthread_mutex_t lock;
    struct tt_gpu_block *first;
} tt_gpu_blocks;

/* `range` may be NULL, and is otherwise set to the block that holds the memory. */
tutti_status tt_gpu_blocks_take(tt_gpu *gpu, size_t bytes, void **memory,
                                const tt_cuda_range **range);

/* An empty range, for a peer's block. */
tutti_status tt_gpu_new_range(tt_gpu *gpu, size_t bytes, tt_cuda_range **range);

/* Their contents are lost. */
tutti_status tt_gpu_blocks_release(tt_gpu *gpu);
tutti_status tt_gpu_blocks_restore(tt_gpu *gpu);

#endif
