/* The GPU executor, as the layers above see it. */
#ifndef TT_GPU_GPU_H
#define TT_GPU_GPU_H

#include "gpu/section.h"
#include "host/host.h"
#include "reduce/carry.h"
#include "stats/totals.h"

/* One rank's GPU state in one communicator. */
typedef struct tt_gpu tt_gpu;

/* A GPU, chosen before or after the communicator exists. */
typedef struct {
    void *context; /* NULL: none is chosen yet */
    unsigned char uuid[16];
    char pci[16]; /* as in /sys/bus/pci/devices; empty if it is not known */
} tt_gpu_device;

/* Loads the driver. The error says why GPU buffers cannot work here. */
tutti_status tt_gpu_support(void);

/* The device with this index; for TUTTI_DEVICE_CURRENT, the calling thread's. If there is none, or
 * the program has not loaded the driver, that succeeds quickly and leaves the context NULL. */
tutti_status tt_gpu_choose_device(int index, tt_gpu_device *device);

/* Publishes the device if one is chosen; otherwise the first call chooses. Takes no GPU memory and
 * calls no driver function. `team` may have a single rank, and outlives the result. */
tutti_status tt_gpu_create(const tt_team *team, const tt_transport *transport, tt_host *host,
                           const tt_gpu_device *device, int max_blocks, tt_gpu **gpu);

/* Call after tt_gpu_release, or once tt_gpu_idle is true. Then the host executor may go, and the
 * transport must be closed, since it may have registered the proxy's slots. */
void tt_gpu_stop_proxy(tt_gpu *gpu);

/* After all that. Needs no peer. Memory that enqueued work or graphs use is freed after them. */
void tt_gpu_destroy(tt_gpu *gpu);

/* Checks that this rank's GPU can use the call's stream and buffers, before the call gets a number.
 * The first call chooses the device, if none is chosen. */
tutti_status tt_gpu_check_call(tt_gpu *gpu, const tt_call *call);

/* ---- A checked call's path: whether it follows the host's plan (gpu/exec/path.h) ---- */

/* Whether peers on other machines have yet to be told that this rank makes a GPU collective. A
 * thread tells those of all its ranks before it resolves any path. */
bool tt_gpu_must_announce(const tt_gpu *gpu);
void tt_gpu_announce(tt_gpu *gpu, uint64_t number);

bool tt_gpu_path_is_known(tt_gpu *gpu, const tt_call *call);

/* Waits until the path is known. `call` has the number that it would get, and is `alone` if the
 * thread issues no other with it. A failure is raised on the team. */
tutti_status tt_gpu_resolve_path(tt_gpu *gpu, const tt_call *call, bool alone);

/* The path must be known. */
bool tt_gpu_follows_host(const tt_gpu *gpu, const tt_call *call);

/* For a numbered call, before it enters the rank's history. */
void tt_gpu_record_call(tt_gpu *gpu, const tt_call *call);

/* Whether a call's stream is being captured. A failure is raised on the team. */
tutti_status tt_gpu_is_captured(const tt_gpu *gpu, const tt_call *call, bool *captured);

/* ---- The lanes, which the proxy shares with the host executor ---- */

/* Whether a graph launch may make the proxy use them, at any time. */
bool tt_gpu_has_proxied_graphs(const tt_gpu *gpu);

/* Any thread. They keep the proxy out of the lanes in between, and may nest. */
void tt_gpu_pause_proxy(tt_gpu *gpu);
void tt_gpu_resume_proxy(tt_gpu *gpu);

/* Does the proxy's work for transfers that were enqueued during a pause. */
tt_host_delegate tt_gpu_delegate(const tt_gpu *gpu);

/* ---- Running calls ---- */

/* One rank's numbered calls, in issue order. */
typedef struct {
    tt_gpu *gpu;
    const tt_call *calls;
    size_t count;
} tt_gpu_batch;

/* Enqueues a group, or a lone call; no rank appears twice. A rank's sends to itself and receives
 * from itself have been checked to pair up in order. A failure is raised on the team. */
tutti_status tt_gpu_enqueue(const tt_gpu_batch *batches, size_t count);

/* As tt_carry_combine, on the stream of `term`: a call whose input is the carry's last source. It
 * is checked, but gets no number, and a failure is not raised. */
tutti_status tt_gpu_carry_enqueue(tt_gpu *gpu, const tt_call *term, const tt_carry *carry);

/* Any thread. Whether all enqueued work, graph launches included, has finished. It may call
 * the driver, so it is not for the control thread. */
bool tt_gpu_idle(tt_gpu *gpu);

/* Any thread. The number of the last collective that this rank finished on the GPU; 0 if none. */
uint64_t tt_gpu_completed(tt_gpu *gpu);

/* Any thread, without waiting. Adds this rank's counters, except the operations' calls and bytes.
 */
void tt_gpu_read_totals(tt_gpu *gpu, tt_totals *sum);

/* For the control thread, about 20 times a second; it does not call the driver. Publishes
 * TT_STALL_GPU while a call that has started makes no progress, and returns whether there is one.
 */
bool tt_gpu_watch(tt_gpu *gpu);

/* Any thread, without calling the driver: a kernel keeps the stream waiting. */
bool tt_gpu_holds_stream(tt_gpu *gpu);

/* After a fault, a waiting stream stays held until one of these. Any thread; neither waits. */

/* Cancels all enqueued calls, and those of later graph launches. The context stays usable. */
void tt_gpu_release(tt_gpu *gpu);

/* Makes the held stream fail, so that synchronising it returns an error. */
void tt_gpu_fail_stream(tt_gpu *gpu);

/* ---- Suspension, for the issuing thread. The caller raises a failure on the team. ---- */

/* Once no rank has work in flight: releases memory, and refuses calls until tt_gpu_resume. */
tutti_status tt_gpu_suspend(tt_gpu *gpu);

/* The three steps back. Each needs all ranks to have ended the one before. The second is repeated
 * until `awaited` is -1, and not a peer. */
tutti_status tt_gpu_restore_memory(tt_gpu *gpu);
tutti_status tt_gpu_reconnect(tt_gpu *gpu, int *awaited);
void tt_gpu_resume(tt_gpu *gpu);

/* Any thread. */
bool tt_gpu_is_suspended(const tt_gpu *gpu);
void tt_gpu_read_usage(const tt_gpu *gpu, tutti_memory where, tutti_memory_usage *usage);

/* ---- Other services ---- */

/* The cost model's constants for long collectives of GPUs that have NVLink, with up to `fullest` on
 * a machine. `network` is the transport's. */
tt_link_costs tt_gpu_costs(tt_topology topology, int fullest, tt_network_costs network);

/* GPU memory for tutti_alloc, tutti_free, tutti_register and tutti_deregister. */
tutti_status tt_gpu_alloc(const tt_gpu *on, size_t bytes, void **buffer); /* NULL: current device */
tutti_status tt_gpu_alloc_context(const tt_gpu *on, void **context);      /* that it would use */
tutti_status tt_gpu_free(void *buffer);
tutti_status tt_gpu_register(const void *buffer, size_t bytes);
tutti_status tt_gpu_deregister(const void *buffer);

#endif
