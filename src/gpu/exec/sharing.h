/* Which ranks share a GPU. Siblings are ranks of one process and one context, whose kernels can use
 * each other's buffers; processes that share a GPU take turns on it. */
#ifndef TT_GPU_EXEC_SHARING_H
#define TT_GPU_EXEC_SHARING_H

#include "gpu/gpu.h"

typedef struct {
    int known;            /* the ranks below this one have published their devices */
    int siblings;         /* this rank included; like the rest, final once all are known */
    int sharers;          /* of this rank's GPU, itself included */
    int most_sharers;     /* of any rank's GPU */
    bool takes_turns;     /* with another process */
    bool any_takes_turns; /* the same on all ranks */
} tt_gpu_census;

/* Takes in the devices that have been published. True once all are. */
bool tt_gpu_census_update(tt_gpu *gpu);

/* For a peer whose device is known. Both are false if a setting forces the path. */
bool tt_gpu_is_sibling(const tt_gpu *gpu, int peer);
bool tt_gpu_takes_turns_with(const tt_gpu *gpu, int peer);

#endif
