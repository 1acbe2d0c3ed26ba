/* Chooses a staged call's plan, FIFO class and rounds. All ranks of the call choose alike. */
#ifndef TT_GPU_EXEC_CHOICE_H
#define TT_GPU_EXEC_CHOICE_H

#include "gpu/exec/fifo.h"
#include "gpu/exec/task_list.h"
#include "plan/planner.h"

/* The first three decide the rest. */
typedef struct {
    const tt_plan *plan;
    tt_gpu_fifo_class fifo_class;
    bool replies_in_place; /* as in tt_gpu_plan */
    bool follows_host;     /* see gpu/exec/path.h */
    tt_gpu_fifo_shape shape;
    uint64_t serial; /* the plan's, which may be freed while a copy of this is cached */
} tt_gpu_choice;

typedef struct {
    tt_planner *planners[TT_GPU_FIFO_CLASSES];
    tt_plan own_copy; /* for sends to this rank itself */
} tt_gpu_planners;

/* Also sets the task's layout, rounds and tag. Call it for each task in order, and only once
 * for one that follows the host. */
tutti_status tt_gpu_choose(tt_gpu *gpu, tt_gpu_task *task, tt_gpu_choice *choice);

/* Whether gpu/kernel/flagged_loops.h serves the call's messages, if its buffers are aligned. */
bool tt_gpu_plan_moves_words(const tt_plan *plan, const tt_signature *call);

/* Whether gpu/kernel/local_steps.h serves its other steps too. */
bool tt_gpu_plan_adds_words(const tt_plan *plan, const tt_signature *call);

/* As tt_planner_trim, for all that the rank's GPU calls use. */
void tt_gpu_planners_trim(tt_gpu *gpu);

void tt_gpu_planners_free(tt_gpu_planners *planners);

#endif
