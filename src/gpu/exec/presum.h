/* The low-latency path takes one input. So a short sum over terms that is alone in its group first
 * adds up its terms with a bulk kernel, and then runs as an accumulator's would. With that second
 * launch, the call takes about half as long as with the plan's own steps. Peers cannot tell. */
#ifndef TT_GPU_EXEC_PRESUM_H
#define TT_GPU_EXEC_PRESUM_H

#include "gpu/exec/choice.h"

typedef struct {
    tt_call call; /* takes the place of the task's */
    tt_terms terms;
    tt_gpu_bulk bulk;
} tt_gpu_presum;

/* As far as all ranks know alike. */
bool tt_gpu_presum_takes(const tt_shares *shares, const tt_signature *call);

/* The bytes of the sum, or 0 if the task does not suit. */
size_t tt_gpu_presum_bytes(const tt_gpu *gpu, const tt_gpu_task *task, const tt_gpu_choice *choice);

/* Changes the task's call. `sum` has room for those bytes. */
void tt_gpu_presum_apply(tt_gpu *gpu, tt_gpu_task *task, char *sum, size_t bytes);

/* Does nothing unless the rank's task was changed. */
tutti_status tt_gpu_presum_launch(tt_gpu *gpu, void *stream);

#endif
