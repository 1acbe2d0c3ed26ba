/* Siblings meet on the host, and whoever completes a match launches for all of it. No kernel waits
 * for a sibling, so they may share a stream, a hardware queue or a thread. */
#ifndef TT_GPU_EXEC_MATCH_H
#define TT_GPU_EXEC_MATCH_H

#include "gpu/exec/task_list.h"

/* Posts the direct and joint queues that are ready, and launches what that completes. An impatient
 * turn also takes part in launches that complete nobody's. The rank's context is entered. */
tutti_status tt_gpu_match_post(tt_gpu_task_list *list, bool flush);

static inline bool tt_gpu_match_is_done(const tt_gpu_task_list *list)
{
    /* Acquire: pairs with the launcher, which is then done with the turn and its streams. */
    return atomic_load_explicit(&list->match_done, memory_order_acquire);
}

/* The call that the turn waits in, and for whom. False if none of its posted queues waits. */
bool tt_gpu_match_stall(tt_gpu_task_list *list, tt_stall *stall);

/* After a fault. */
void tt_gpu_match_cancel(tt_gpu_task_list *list);

#endif
