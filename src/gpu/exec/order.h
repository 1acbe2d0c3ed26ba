/* Keeps a rank's calls in issue order across streams and graphs, and knows when they are done.
 *
 * Each turn's last kernel leaves a receipt in the rank's page: a ticket, and the number of the last
 * collective. A turn on another stream first waits for that ticket, so calls on one stream need no
 * event. A replay cannot take a new ticket, so from the first capture on an event takes over. */
#ifndef TT_GPU_EXEC_ORDER_H
#define TT_GPU_EXEC_ORDER_H

#include "gpu/exec/task_list.h"

typedef struct {
    /* Other threads read these four. They are sequentially consistent: one change a call at most.
     */
    _Atomic uint32_t sequence; /* of the last turn that launched anything */
    _Atomic uint64_t numbered; /* the last collective that a turn took on */
    atomic_bool captured;
    atomic_bool launching; /* a turn with staged calls is open */

    uint64_t launched_number; /* the last collective that was launched */
    uint64_t last_stream;     /* the ids of the main stream of the last turn, and of this one */
    uint64_t stream;
    uint64_t last_capture;
    bool state_is_clear;
    void *cleared;                  /* follows the clearing of the rank's state */
    void *event;                    /* recorded and awaited at once, by this rank's thread alone */
    void *last_work;                /* follows the last call, in graphs too */
    void *last_in_graph;            /* follows the last call of `last_capture` */
    void *own[TT_GPU_LAUNCH_MODES]; /* private streams, made on first use */

} tt_gpu_order;

/* All of these run in the rank's entered context. */

/* After the clearing of the state is enqueued on the set-up stream. */
tutti_status tt_gpu_order_prepare(tt_gpu *gpu);

/* Lists the caller's streams, and finds whether they are being captured. */
tutti_status tt_gpu_order_list_streams(tt_gpu_task_list *list);

/* Chooses the turn's streams, and has them follow the caller's and the rank's earlier work. */
tutti_status tt_gpu_order_begin(tt_gpu_task_list *list);

/* Leaves the receipt unless a launch has, and has the caller's streams follow the turn's. */
tutti_status tt_gpu_order_end(tt_gpu_task_list *list);

/* Orders a launch on the first turn's stream of that kind after, and then before, the others'. */
tutti_status tt_gpu_order_join(tt_gpu_task_list *const *lists, size_t count,
                               tt_gpu_launch_mode mode);
tutti_status tt_gpu_order_fork(tt_gpu_task_list *const *lists, size_t count,
                               tt_gpu_launch_mode mode);

/* Any thread. TUTTI_OK if all work is done, TUTTI_IN_PROGRESS, or the device's error. */
tutti_status tt_gpu_order_state(const tt_gpu *gpu);

#endif
