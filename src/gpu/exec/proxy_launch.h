/* Puts a job on a stream. */
#ifndef TT_GPU_EXEC_PROXY_LAUNCH_H
#define TT_GPU_EXEC_PROXY_LAUNCH_H

#include "gpu/exec/task_list.h"

/* Makes the lists' proxied calls one job, on the first list's stream. Its context is entered. */
tutti_status tt_proxy_launch(tt_gpu_task_list *const *lists, size_t count);

#endif
