/* The classes and sizes of a directed pair's FIFOs, which both ends compute alike. Short calls have
 * their own, so that a program which makes no long ones takes little memory. */
#ifndef TT_GPU_EXEC_FIFO_H
#define TT_GPU_EXEC_FIFO_H

#include "gpu/gpu.h"
#include "gpu/kernel/types.h"

typedef enum {
    TT_GPU_SHORT_COLLECTIVES,
    TT_GPU_LONG_COLLECTIVES,
    TT_GPU_SHORT_TRANSFERS,
    TT_GPU_LONG_TRANSFERS,
    TT_GPU_FIFO_CLASSES
} tt_gpu_fifo_class;

#define TT_GPU_SCRATCH_BYTES ((size_t)8 << 20)

typedef struct {
    uint32_t channels;
    uint32_t max_channels; /* of the short and the long class */
    uint32_t slot_bytes;
    bool may_park; /* its ends may park */
    size_t bytes;
} tt_gpu_fifo_shape;

static inline bool tt_gpu_fifo_is_collective(tt_gpu_fifo_class fifo_class)
{
    return fifo_class <= TT_GPU_LONG_COLLECTIVES;
}

/* `time_sliced`: some of the processes that use the class share a GPU. */
tt_gpu_fifo_shape tt_gpu_fifo_shape_for(tt_gpu_fifo_class fifo_class, int ranks, bool time_sliced);

/* Collective classes need every rank's device to be known, and the others only the peer's. */
tt_gpu_fifo_shape tt_gpu_fifo_shape_of(const tt_gpu *gpu, tt_gpu_fifo_class fifo_class, int peer);

#endif
