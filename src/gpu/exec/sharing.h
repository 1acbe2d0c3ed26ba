/* Which ranks of this machine share a GPU. Ranks of one context can use each other's buffers.
 * Processes that share a GPU are time-sliced. */
#ifndef TT_GPU_EXEC_SHARING_H
#define TT_GPU_EXEC_SHARING_H

#include "gpu/gpu.h"

typedef struct {
    int known;         /* the local indices below this one have published their devices */
    int context_ranks; /* including this rank; like the rest, final once all are known */
    int ranks_on_gpu;  /* including this rank */
    int max_ranks_per_gpu;
    bool time_sliced;     /* this rank shares its GPU with another process */
    bool any_time_sliced; /* some rank does */
    bool all_time_sliced; /* each rank is a process, and all share one GPU */
} tt_gpu_sharing;

/* Reads the devices that have been published. True once all are. */
bool tt_gpu_sharing_update(tt_gpu *gpu);

/* For a peer whose device is known. Both are false if a setting forces the path. */
bool tt_gpu_same_context(const tt_gpu *gpu, int peer);
bool tt_gpu_is_time_sliced_with(const tt_gpu *gpu, int peer);

#endif
