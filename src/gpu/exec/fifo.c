#include "gpu/exec/fifo.h"

#include "gpu/exec/rank.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* A time-sliced rank has the whole GPU while it runs. Others leave most of it to the program. */
#define CHANNELS_TIME_SLICED 128
#define CHANNELS 32

/* A rank's FIFOs take 100 MiB in all. With scratch memory, that leaves 20 MiB for work buffers. */
static const struct {
    size_t all_peers;
    size_t one_peer;
    size_t min_slot;
} budgets[TT_GPU_FIFO_CLASSES] = {
    [TT_GPU_SHORT_COLLECTIVES] = {2 * MIB, 512 * KIB, KIB},
    [TT_GPU_LONG_COLLECTIVES] = {80 * MIB, 80 * MIB, 16 * KIB},
    [TT_GPU_SHORT_TRANSFERS] = {2 * MIB, 512 * KIB, KIB},
    [TT_GPU_LONG_TRANSFERS] = {16 * MIB, 16 * MIB, 16 * KIB},
};

/* Rounds down to whole driver blocks, or to a size that divides one. */
static size_t without_waste(size_t bytes)
{
    if (bytes >= TT_CUDA_BLOCK_BYTES)
        return bytes / TT_CUDA_BLOCK_BYTES * TT_CUDA_BLOCK_BYTES;
    return (size_t)1 << (63 - __builtin_clzll(bytes));
}

tt_gpu_fifo_shape tt_gpu_fifo_shape_for(tt_gpu_fifo_class fifo_class, int ranks, bool time_sliced)
{
    tt_gpu_fifo_shape shape = {.max_channels = time_sliced ? CHANNELS_TIME_SLICED : CHANNELS,
                               .may_park = time_sliced};
    shape.bytes = without_waste(
        TT_MIN(budgets[fifo_class].one_peer, budgets[fifo_class].all_peers / (size_t)(ranks - 1)));
    size_t channels = shape.bytes / (TT_GPU_DEPTH * budgets[fifo_class].min_slot);
    shape.channels = (uint32_t)TT_MAX(1, TT_MIN(channels, shape.max_channels));
    size_t slot = (shape.bytes / shape.channels - sizeof(tt_gpu_channel)) / TT_GPU_DEPTH;
    shape.slot_bytes = (uint32_t)(slot / alignof(tt_gpu_channel) * alignof(tt_gpu_channel));
    return shape;
}

tt_gpu_fifo_shape tt_gpu_fifo_shape_of(const tt_gpu *gpu, tt_gpu_fifo_class fifo_class, int peer)
{
    return tt_gpu_fifo_shape_for(fifo_class, gpu->team->size,
                                 tt_gpu_fifo_is_collective(fifo_class)
                                     ? gpu->sharing.any_time_sliced
                                     : tt_gpu_is_time_sliced_with(gpu, peer));
}
