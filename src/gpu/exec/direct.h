/* Direct launches, for calls whose ranks share a context: one kernel works on all their buffers. */
#ifndef TT_GPU_EXEC_DIRECT_H
#define TT_GPU_EXEC_DIRECT_H

#include "gpu/exec/work_buffer.h"

/* Between start and finish, add matched calls in an order in which they may run. */
tutti_status tt_gpu_direct_start(const tt_gpu_launch_group *group);

/* `tasks` has every rank's, by rank. */
tutti_status tt_gpu_direct_add_collective(const tt_gpu_launch_group *group,
                                          const tt_gpu_task *const *tasks);
tutti_status tt_gpu_direct_add_transfer(const tt_gpu_launch_group *group, const tt_gpu_task *send,
                                        const tt_gpu_task *receive);

/* Launches what is left. */
tutti_status tt_gpu_direct_finish(const tt_gpu_launch_group *group);

#endif
