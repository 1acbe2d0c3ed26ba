/* Watches a rank's kernels from other threads, and aborts them. */
#ifndef TT_GPU_EXEC_WATCH_H
#define TT_GPU_EXEC_WATCH_H

#include "gpu/gpu.h"

typedef struct {
    /* Any thread. Sequentially consistent: none of them is on a call's path. */
    _Atomic uint64_t completed;
    _Atomic int64_t last_query; /* when the driver was last asked for errors */
    atomic_bool released;
    atomic_bool broken; /* the context has ended */

    /* The control thread's. */
    uint64_t progress; /* 1 + the step count of the wait that the last poll found, or 0 */
    int64_t since;     /* of the stall that is being reported, or 0 */
} tt_gpu_watcher;

/* Any thread. Whether the rank has used its GPU, is not released, and still has its context. */
bool tt_gpu_is_watched(const tt_gpu *gpu);

/* For the service thread: raises the error of a context that has ended with work in flight. */
void tt_gpu_check_device(tt_gpu *gpu);

#endif
