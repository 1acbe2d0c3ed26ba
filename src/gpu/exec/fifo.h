/* A directed pair's FIFOs and their sizes, which both ends work out alike. Short calls have lanes
 * of their own, so that a program which makes no long ones takes little memory. */
#ifndef TT_GPU_EXEC_FIFO_H
#define TT_GPU_EXEC_FIFO_H

#include "gpu/gpu.h"
#include "gpu/kernel/types.h"

typedef enum {
    TT_GPU_SHORT_COLLECTIVES,
    TT_GPU_LONG_COLLECTIVES,
    TT_GPU_SHORT_TRANSFERS,
    TT_GPU_LONG_TRANSFERS,
    TT_GPU_LANES
} tt_gpu_lane;

#define TT_GPU_SCRATCH_BYTES ((size_t)8 << 20)

typedef struct {
    uint32_t channels;
    uint32_t most_channels; /* of any lane of this kind and peer */
    uint32_t slot_bytes;
    bool rings; /* its ends may park */
    size_t bytes;
} tt_gpu_lane_shape;

static inline bool tt_gpu_lane_is_collective(tt_gpu_lane lane)
{
    return lane <= TT_GPU_LONG_COLLECTIVES;
}

/* `shared`: processes that use the lane take turns on a GPU. */
tt_gpu_lane_shape tt_gpu_lane_shape_for(tt_gpu_lane lane, int ranks, bool shared);

/* Collective lanes need every rank's device to be known, and the others only the peer's. */
tt_gpu_lane_shape tt_gpu_lane_shape_of(const tt_gpu *gpu, tt_gpu_lane lane, int peer);

#endif
