/* Chooses a staged call's plan, FIFO class and rounds, and caches plans in the kernels' form. */
#ifndef TT_GPU_EXEC_KERNEL_PLAN_H
#define TT_GPU_EXEC_KERNEL_PLAN_H

#include "gpu/exec/fifo.h"
#include "gpu/exec/task_list.h"
#include "gpu/exec/translate.h"
#include "plan/planner.h"

typedef struct tt_gpu_cached_plan {
    const tt_plan *plan;
    tt_gpu_fifo_class fifo_class;
    bool replies_in_place; /* as in tt_gpu_plan; these three are the key */
    tt_gpu_fifo_shape shape;
    bool connected;
    bool zero_copy;       /* some step allows it */
    uint64_t work_serial; /* the last work buffer that it was copied into, and where */
    uint32_t work_offset;
    tt_gpu_translation image;
    bool *on_host; /* by operand: its FIFO is in host memory */
} tt_gpu_cached_plan;

typedef struct {
    tt_planner *planners[TT_GPU_FIFO_CLASSES];
    void *cache; /* a search tree */
    void *scratch;
    tt_plan own_copy; /* for sends to this rank itself */
} tt_gpu_plan_cache;

/* Fills in the task's plan and rounds, and advances the set-up of its FIFOs. Until they are ready
 * `stall` has a peer, and then -1. The rank's context is entered. */
tutti_status tt_gpu_plan_prepare(tt_gpu *gpu, tt_gpu_task *task, tt_stall *stall);

/* Whether gpu/kernel/flagged_loops.h serves the call, if its buffers are aligned. */
bool tt_gpu_plan_moves_words(const tt_plan *plan, const tt_signature *call);

void tt_gpu_plan_cache_free(tt_gpu_plan_cache *plans);

#endif
