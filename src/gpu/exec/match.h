/* Ranks that share a context match their calls on the host, and the last to post launches for all.
 * No kernel waits for such a rank, so they may share a stream, a hardware queue or a thread. */
#ifndef TT_GPU_EXEC_MATCH_H
#define TT_GPU_EXEC_MATCH_H

#include "gpu/exec/task_list.h"

/* Posts the direct and joint queues that are ready, and launches the matches if that completes some
 * rank's list, or in any case with `flush`. The rank's context is entered. */
tutti_status tt_gpu_match_post(tt_gpu_task_list *list, bool flush);

static inline bool tt_gpu_match_is_done(const tt_gpu_task_list *list)
{
    /* Acquire: pairs with release_lists. The launching thread is done with the list and streams. */
    return atomic_load_explicit(&list->match_done, memory_order_acquire);
}

/* The call that the list waits in, and for whom. False if none of its posted queues waits. */
bool tt_gpu_match_stall(tt_gpu_task_list *list, tt_stall *stall);

/* After a fault. */
void tt_gpu_match_cancel(tt_gpu_task_list *list);

#endif
