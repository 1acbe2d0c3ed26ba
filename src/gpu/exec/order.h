/* Keeps a rank's calls in issue order across streams and graphs, and knows when they are done.
 *
 * A task list's last kernel sets the rank's completion flag to a sequence number (lower half) and
 * the number of the last collective. A list on another stream first waits for that, so calls on one
 * stream need no event. A graph cannot take a new number, so after a capture events are used. */
#ifndef TT_GPU_EXEC_ORDER_H
#define TT_GPU_EXEC_ORDER_H

#include "base/buffer.h"
#include "gpu/device/driver.h"
#include "gpu/exec/task_list.h"

typedef struct {
    /* Other threads read these four. Sequentially consistent: each changes once a call at most. */
    _Atomic uint32_t sequence; /* of the last list that launched anything */
    _Atomic uint64_t numbered; /* the last collective that was enqueued */
    atomic_bool captured;
    atomic_bool launching; /* a list with staged calls is open */

    uint64_t launched_number; /* the last collective that was launched */
    uint64_t last_stream;     /* the ids of the last list's main stream, and of this list's */
    uint64_t stream;
    uint64_t last_capture;
    bool state_is_clear;
    void *cleared;              /* follows the memset of the rank's GPU state */
    void *event;                /* recorded and awaited at once, by this rank's thread alone */
    void *last_work;            /* follows the last call, in graphs too */
    void *last_in_graph;        /* follows the last call of `last_capture` */
    tt_cuda_record_node record; /* of `last_work`, in `last_capture` */
    tt_buffer earlier_records;  /* of other captures, which may still be open */
    size_t earlier_count;
    uint64_t highest_capture;
    void *own[TT_GPU_LAUNCH_MODES]; /* private streams, made on first use */
} tt_gpu_order;

/* All of these run in the rank's entered context. */

/* Call after enqueuing the memset of the GPU state on the set-up stream. */
tutti_status tt_gpu_order_prepare(tt_gpu *gpu);

/* Lists the caller's streams, and finds whether they are being captured. */
tutti_status tt_gpu_order_list_streams(tt_gpu_task_list *list);

/* Chooses the list's streams, and orders them after the caller's and the rank's earlier work. */
tutti_status tt_gpu_order_begin(tt_gpu_task_list *list);

/* Sets the completion flag unless a launch does, and makes the caller's streams wait for it. */
tutti_status tt_gpu_order_end(tt_gpu_task_list *list);

/* Before a shared launch, the first list's stream waits for the others; after it, the reverse. */
tutti_status tt_gpu_order_join(tt_gpu_task_list *const *lists, size_t count,
                               tt_gpu_launch_mode mode);
tutti_status tt_gpu_order_fork(tt_gpu_task_list *const *lists, size_t count,
                               tt_gpu_launch_mode mode);

/* Any thread. TUTTI_OK if all work is done, TUTTI_IN_PROGRESS, or the device's error. */
tutti_status tt_gpu_order_state(const tt_gpu *gpu);

#endif
