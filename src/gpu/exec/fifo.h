/* The classes and sizes of a directed pair's FIFOs, which both ends compute alike. Short calls have
 * their own, so that a program which makes no long ones takes little memory. */
#ifndef TT_GPU_EXEC_FIFO_H
#define TT_GPU_EXEC_FIFO_H

#include "gpu/exec/peer_policy.h"
#include "gpu/kernel/types.h"

typedef enum {
    TT_GPU_SHORT_COLLECTIVES,
    TT_GPU_LONG_COLLECTIVES,
    TT_GPU_SHORT_TRANSFERS,
    TT_GPU_LONG_TRANSFERS,
    TT_GPU_FIFO_CLASSES
} tt_gpu_fifo_class;

#define TT_GPU_MAX_CHANNELS 128
#define TT_GPU_SCRATCH_BYTES ((size_t)8 << 20)
#define TT_GPU_CHANNEL_SCRATCH_BYTES (TT_GPU_SCRATCH_BYTES / TT_GPU_MAX_CHANNELS)

/* A launch that spins has at most this many blocks for each rank, as NCCL's have. */
#define TT_GPU_SPINNING_BLOCKS 32

typedef struct {
    uint32_t channels;
    uint32_t slot_bytes;
    uint32_t message_bytes; /* what a slot holds */
    tt_gpu_medium medium;
    tt_gpu_protocol protocol;
    bool may_park; /* its ends may park */
    size_t bytes;
} tt_gpu_fifo_shape;

static inline bool tt_gpu_fifo_is_collective(tt_gpu_fifo_class fifo_class)
{
    return fifo_class <= TT_GPU_LONG_COLLECTIVES;
}

static inline bool tt_gpu_fifo_is_short(tt_gpu_fifo_class fifo_class)
{
    return fifo_class == TT_GPU_SHORT_COLLECTIVES || fifo_class == TT_GPU_SHORT_TRANSFERS;
}

/* The proxy's slots that a collective's waiting steps may keep. */
#define TT_GPU_HELD_SLOTS 128

/* No FIFO among so many ranks of a machine has more. */
uint32_t tt_gpu_fifo_max_channels(int ranks);

/* For collectives of so many ranks on one machine, each with a GPU of its own and NVLink. */
tt_gpu_fifo_shape tt_gpu_fifo_shape_of_long_collectives(int ranks);

/* The same for several machines, with up to `fullest` ranks on one. All machines must cut a call
 * alike, so nothing else counts. */
tt_gpu_fifo_shape tt_gpu_fifo_shape_across_machines(tt_gpu_fifo_class fifo_class, int fullest);

/* Collective classes need every rank to have made a GPU call, and the others only the peer. */
tt_gpu_fifo_shape tt_gpu_fifo_shape_of(const tt_gpu *gpu, tt_gpu_fifo_class fifo_class, int peer);

#endif
