/* Gives a rank's proxy what takes the driver: pinned memory, GPU slots, and wake-ups from graphs.
 * The issuing thread calls these, in the rank's entered context. */
#ifndef TT_GPU_EXEC_PROXY_SETUP_H
#define TT_GPU_EXEC_PROXY_SETUP_H

#include "gpu/exec/process.h"
#include "gpu/exec/task_list.h"
#include "gpu/proxy/proxy.h"

typedef struct {
    tt_pinned spare_channels;
    tt_gpu_resources slots; /* their memory; it joins the process's as the rank is destroyed */
    size_t released_slots[TT_PROXY_SLOT_KINDS]; /* by a suspension */
    bool has_tried_gpudirect;
    uint64_t capture; /* the last that had a launch for the proxy, and its wake-up */
    struct tt_gpu_wake_up *wake_up;
} tt_gpu_proxy_setup;

/* Before the rank is bound. */
tutti_status tt_gpu_proxy_create(tt_gpu *gpu);

/* It needs nothing of the peer, and so never waits. */
tutti_status tt_gpu_proxy_connect(tt_gpu *gpu, tt_proxy_route route, tt_gpu_fifo *fifo);

/* For a call with messages of up to `bytes`, whose steps may keep `held` slots while they wait. */
tutti_status tt_gpu_proxy_reserve(tt_gpu *gpu, size_t bytes, size_t held);

/* For a suspension. Kernels learn a slot's address with each message, so new slots serve graphs
 * too. All slots stay if one holds a send that is yet to be received. */
void tt_gpu_proxy_release(tt_gpu *gpu);
tutti_status tt_gpu_proxy_restore(tt_gpu *gpu);

/* Before a launch that has messages for the list's proxy. */
tutti_status tt_gpu_proxy_expect(const tt_gpu_task_list *list);

#endif
