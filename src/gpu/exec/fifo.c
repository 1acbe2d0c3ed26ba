#include "gpu/exec/fifo.h"

#include "gpu/exec/rank.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define CHANNELS_OF_ALL_PEERS 2048 /* which keeps a rank's counters within 1 MiB */
#define BLOCKS_PER_GPU 128         /* about a whole GPU; all ranks must assume the same */
#define WORKERS 4                  /* of a block, in a long collective */

/* For the FIFOs into one rank. */
typedef struct {
    size_t all_peers;
    size_t one_peer;
    size_t min_slot;
} budget;

/* A long FIFO holds what NVLink carries in a few round trips.
 * With scratch memory, a rank's FIFOs take at most 124 MiB. */
static const budget budgets[TT_GPU_FIFO_CLASSES] = {
    [TT_GPU_SHORT_COLLECTIVES] = {2 * MIB, 2 * MIB, KIB},
    [TT_GPU_LONG_COLLECTIVES] = {64 * MIB, 32 * MIB, 16 * KIB},
    [TT_GPU_SHORT_TRANSFERS] = {1792 * KIB, MIB, 8 * KIB},
    [TT_GPU_LONG_TRANSFERS] = {32 * MIB, 16 * MIB, 128 * KIB},
};

/* Each round between time-sliced processes costs context switches, so their rounds are long. */
static const budget time_sliced_budgets[TT_GPU_FIFO_CLASSES] = {
    [TT_GPU_SHORT_COLLECTIVES] = {2 * MIB, 512 * KIB, KIB},
    [TT_GPU_LONG_COLLECTIVES] = {80 * MIB, 80 * MIB, 16 * KIB},
    [TT_GPU_SHORT_TRANSFERS] = {1792 * KIB, 512 * KIB, KIB},
    [TT_GPU_LONG_TRANSFERS] = {16 * MIB, 16 * MIB, 16 * KIB},
};

/* What all ranks' smaller transfers leave, where every pair is time-sliced. */
static const budget all_time_sliced_collectives = {96 * MIB, 96 * MIB, 16 * KIB};

/* A message between machines costs microseconds, so these have few channels and long slots. */
static const budget short_across_machines = {2 * MIB, 128 * KIB, 64 * KIB};
static const budget long_across_machines = {
    64 * MIB, TT_PROXY_LONG_BYTES *TT_GPU_DEPTH *TT_PROXY_CHANNELS, 128 * KIB};

uint32_t tt_gpu_fifo_max_channels(int ranks)
{
    return (uint32_t)TT_MIN(CHANNELS_OF_ALL_PEERS / TT_MAX(ranks - 1, 1), TT_GPU_MAX_CHANNELS);
}

/* Rounds down to whole driver blocks, or to a size that divides one. */
static size_t without_waste(size_t bytes)
{
    if (bytes >= TT_CUDA_BLOCK_BYTES)
        return bytes / TT_CUDA_BLOCK_BYTES * TT_CUDA_BLOCK_BYTES;
    return (size_t)1 << (63 - __builtin_clzll(bytes));
}

/* A collective has one for each worker. A send has fewer, since a group may have one to each peer.
 * A time-sliced rank has the whole GPU while it runs. */
static uint32_t channels_for(const tt_gpu *gpu, tt_gpu_fifo_class fifo_class, bool time_sliced)
{
    int blocks = TT_GPU_SPINNING_BLOCKS;
    if (time_sliced)
        return TT_GPU_MAX_CHANNELS;
    if (tt_gpu_fifo_is_collective(fifo_class))
        blocks = TT_MAX(TT_MIN(blocks, BLOCKS_PER_GPU / gpu->sharing.max_ranks_per_gpu), 1);
    return (uint32_t)blocks * (fifo_class == TT_GPU_LONG_COLLECTIVES ? WORKERS : 1);
}

/* Fills in the sizes, for so many ranks on a machine. */
static tt_gpu_fifo_shape divide(tt_gpu_fifo_shape shape, budget limits, int ranks,
                                uint32_t max_channels)
{
    size_t peers = (size_t)TT_MAX(ranks - 1, 1);
    shape.bytes = without_waste(TT_MIN(limits.one_peer, limits.all_peers / peers));
    size_t channels = TT_MAX(shape.bytes / (TT_GPU_DEPTH * limits.min_slot), 1);
    channels = TT_MIN(channels, max_channels);
    shape.channels = (uint32_t)TT_MIN(channels, tt_gpu_fifo_max_channels(ranks));
    shape.slot_bytes = (uint32_t)(shape.bytes / shape.channels / TT_GPU_DEPTH / 128 * 128);
    shape.message_bytes = shape.slot_bytes / (shape.protocol == TT_GPU_FLAGGED ? 2 : 1);
    return shape;
}

tt_gpu_fifo_shape tt_gpu_fifo_shape_of_long_collectives(int ranks)
{
    return divide((tt_gpu_fifo_shape){0}, budgets[TT_GPU_LONG_COLLECTIVES], ranks,
                  TT_GPU_SPINNING_BLOCKS * WORKERS);
}

tt_gpu_fifo_shape tt_gpu_fifo_shape_across_machines(tt_gpu_fifo_class fifo_class, int fullest)
{
    return divide((tt_gpu_fifo_shape){0},
                  tt_gpu_fifo_is_short(fifo_class) ? short_across_machines : long_across_machines,
                  fullest, TT_PROXY_CHANNELS);
}

tt_gpu_fifo_shape tt_gpu_fifo_shape_of(const tt_gpu *gpu, tt_gpu_fifo_class fifo_class, int peer)
{
    bool collective = tt_gpu_fifo_is_collective(fifo_class);
    if (collective && tt_gpu_spans_machines(gpu))
        return tt_gpu_fifo_shape_across_machines(fifo_class, gpu->fullest_machine);
    bool time_sliced =
        collective ? gpu->sharing.any_time_sliced : tt_gpu_is_time_sliced_with(gpu, peer);
    tt_gpu_medium medium = tt_gpu_peer_policy_medium(gpu, collective ? TT_GPU_COLLECTIVES : peer);
    budget limits = (time_sliced ? time_sliced_budgets : budgets)[fifo_class];
    if (fifo_class == TT_GPU_LONG_COLLECTIVES && gpu->sharing.all_time_sliced)
        limits = all_time_sliced_collectives;

    /* A kernel cannot park while it waits for flagged data. In host memory, flags make all but the
     * shortest calls up to twice as slow. */
    bool flagged = tt_gpu_fifo_is_short(fifo_class) && !time_sliced && medium != TT_GPU_OVER_HOST;
    tt_gpu_fifo_shape shape = {.protocol = flagged ? TT_GPU_FLAGGED : TT_GPU_SIMPLE,
                               .medium = medium,
                               .may_park = time_sliced};
    return divide(shape, limits, gpu->team->local_size, channels_for(gpu, fifo_class, time_sliced));
}
