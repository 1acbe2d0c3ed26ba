/* Launches of the kernel for very long direct jobs. */
#ifndef TT_GPU_EXEC_BULK_H
#define TT_GPU_EXEC_BULK_H

#include "gpu/exec/work_buffer.h"

/* If the job suits a bulk kernel, launches all but its tail, which stays in `job` and `operands`.
 * So a direct launch always follows, and sets the completion flags. */
tutti_status tt_gpu_bulk_launch(const tt_gpu_launch_group *group, tt_gpu_job *job, char **operands);

#endif
