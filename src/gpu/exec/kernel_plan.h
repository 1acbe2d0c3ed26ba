/* Chooses a staged call's plan, FIFO class and rounds, and caches plans in the kernels' form. */
#ifndef TT_GPU_EXEC_KERNEL_PLAN_H
#define TT_GPU_EXEC_KERNEL_PLAN_H

#include "gpu/exec/fifo.h"
#include "gpu/exec/task_list.h"
#include "plan/planner.h"

typedef struct {
    bool receives;
    bool sends;
    bool on_host[2]; /* [sends]: that FIFO is in host memory */
} tt_gpu_connector_use;

typedef struct tt_gpu_cached_plan {
    const tt_plan *plan;
    tt_gpu_fifo_class fifo_class;
    tt_gpu_fifo_shape shape;
    bool connected;
    bool zero_copy;       /* some step allows it */
    uint64_t work_serial; /* the last work buffer that it was copied into, and where */
    uint32_t work_offset;
    tt_gpu_connector_use *uses; /* one per connector */
    tt_operand *operands;       /* these two are within `image` */
    tt_gpu_connector *connectors;
    size_t image_bytes;
    tt_gpu_plan *image;
} tt_gpu_cached_plan;

typedef struct {
    tt_planner *planners[2]; /* for collectives, and for sends and receives */
    void *cache;             /* a search tree */
    void *scratch;
} tt_gpu_plan_cache;

/* Fills in the task's plan and rounds, and advances the set-up of its FIFOs. `blocked_on` is a peer
 * until they are ready, and then -1. The rank's context is entered. */
tutti_status tt_gpu_plan_prepare(tt_gpu *gpu, tt_gpu_task *task, int *blocked_on);

void tt_gpu_plan_cache_free(tt_gpu_plan_cache *plans);

#endif
