/* Launches of the kernel for very long direct jobs. */
#ifndef TT_GPU_EXEC_BULK_H
#define TT_GPU_EXEC_BULK_H

#include "gpu/exec/work_buffer.h"

/* If the job suits that kernel, launches all but its end, and leaves that in `job` and `operands`.
 * So the table's own launch always follows, and leaves the receipts. */
tutti_status tt_gpu_bulk_launch(const tt_gpu_launch_group *group, tt_gpu_job *job, char **operands);

#endif
