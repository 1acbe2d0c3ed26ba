/* Launches of the kernel that runs plans over FIFOs. */
#ifndef TT_GPU_EXEC_STAGED_H
#define TT_GPU_EXEC_STAGED_H

#include "gpu/exec/work_buffer.h"

/* A launch that is being built. */
typedef struct {
    const tt_gpu_launch_group *group;
    uint64_t serial;
    uint32_t all_channels; /* these three as in tt_gpu_work_header */
    uint32_t channels;
    uint32_t first_channel;
    uint64_t wakes; /* how often it may have to wait for another process */
    bool parks;
    bool counts_pieces;
    const tt_gpu_task *only_task; /* its call, if it has only one */
} tt_gpu_staged_launch;

tutti_status tt_gpu_staged_start(tt_gpu_staged_launch *launch, const tt_gpu_launch_group *group);

/* Adds prepared tasks from one queue of one of the launch's lists, as a work queue. */
tutti_status tt_gpu_staged_add(tt_gpu_staged_launch *launch, const tt_gpu_task_list *list,
                               const tt_gpu_task *tasks, size_t count);

tutti_status tt_gpu_staged_finish(tt_gpu_staged_launch *launch);

#endif
