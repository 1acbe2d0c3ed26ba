/* Which ranks share a GPU. Siblings are ranks of one process and one context, whose kernels can use
 * each other's buffers; processes that share a GPU take turns on it. */
#ifndef TT_GPU_EXEC_SHARING_H
#define TT_GPU_EXEC_SHARING_H

#include "gpu/gpu.h"

typedef struct {
    int known;             /* the ranks below this one have published their devices */
    int context_ranks;     /* this rank included; like the rest, final once all are known */
    int ranks_on_gpu;      /* of this rank's GPU, itself included */
    int max_ranks_per_gpu; /* of any rank's GPU */
    bool time_sliced;      /* with another process */
    bool any_time_sliced;  /* the same on all ranks */
} tt_gpu_sharing;

/* Takes in the devices that have been published. True once all are. */
bool tt_gpu_sharing_update(tt_gpu *gpu);

/* For a peer whose device is known. Both are false if a setting forces the path. */
bool tt_gpu_same_context(const tt_gpu *gpu, int peer);
bool tt_gpu_is_time_sliced_with(const tt_gpu *gpu, int peer);

#endif
