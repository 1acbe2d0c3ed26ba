/* The GPU executor, as the layers above see it. */
#ifndef TT_GPU_GPU_H
#define TT_GPU_GPU_H

#include "gpu/section.h"
#include "host/host.h"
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
tutti_status tt_gpu_create(const tt_team *team, const tt_gpu_device *device,
                           const tt_settings *settings, int max_blocks, tt_gpu **gpu);

/* Call after tt_gpu_release, or once tt_gpu_idle is true. Needs no peer. Memory that enqueued work
 * or graphs use is freed after them. */
void tt_gpu_destroy(tt_gpu *gpu);

/* Checks that this rank's GPU can use the call's stream and buffers, before the call gets a number.
 * The first call chooses the device, if none is chosen. */
tutti_status tt_gpu_check_call(tt_gpu *gpu, const tt_call *call);

/* ---- A checked call's path: kernels, or the proxy (gpu/exec/path.h) ---- */

bool tt_gpu_path_is_known(tt_gpu *gpu, const tt_call *call);

/* Waits until the path is known. `call` has the number that it would get, and is `alone` if the
 * thread issues no other with it. A failure is raised on the team. */
tutti_status tt_gpu_resolve_path(tt_gpu *gpu, const tt_call *call, bool alone);

/* The path must be known. */
bool tt_gpu_is_proxied(const tt_gpu *gpu, const tt_call *call);

/* For a collective that is not proxied, before it enters the rank's history. */
void tt_gpu_record_collective(tt_gpu *gpu, uint64_t number);

/* Whether a call's stream is being captured. A failure is raised on the team. */
tutti_status tt_gpu_is_captured(const tt_gpu *gpu, const tt_call *call, bool *captured);

/* Whether the proxy has run any call. From then on it runs all collectives. */
bool tt_gpu_has_proxy(const tt_gpu *gpu);

/* After a GPU call: a stream of the library's, which is never captured. */
tutti_status tt_gpu_private_stream(tt_gpu *gpu, void **stream);

/* Whether a graph launch may make the proxy use the host executor, at any time. */
bool tt_gpu_has_proxied_graphs(const tt_gpu *gpu);

/* Any thread, without calling the driver: proxied graphs exist, or the proxy has calls left. */
bool tt_gpu_has_proxied_work(const tt_gpu *gpu);

/* After a fault: waits until the proxy has left the host executor, for good. */
void tt_gpu_await_proxy(tt_gpu *gpu);

/* The proxy numbers calls as it runs them, since a replay counts as making them again. */
typedef struct {
    /* Numbers the calls that have no number, once the host executor is free. */
    void (*number_calls)(void *self, tt_call *calls, size_t count, bool replayed);
    void *self;
} tt_gpu_owner;

/* One rank's calls, in issue order. All but proxied ones are numbered. A batch with a proxied call
 * may also have sends and receives of host memory. Only the proxy takes skips. */
typedef struct {
    tt_gpu *gpu;
    const tt_call *calls;
    size_t count;
    tt_host *host;
    tt_gpu_owner owner;
} tt_gpu_batch;

/* Enqueues a group, or a lone call; no rank appears twice. A rank's sends to itself and receives
 * from itself have been checked to pair up in order. A failure is raised on the team. */
tutti_status tt_gpu_enqueue(const tt_gpu_batch *batches, size_t count);

/* Any thread. Whether all enqueued work, graph launches included, has finished. It may call
 * the driver, so it is not for the control thread. */
bool tt_gpu_idle(tt_gpu *gpu);

/* Any thread. The number of the last collective that this rank finished on the GPU; 0 if none. */
uint64_t tt_gpu_completed(tt_gpu *gpu);

/* Any thread, without waiting. Adds this rank's counters, except those of proxied calls and the
 * operations' calls and bytes. */
void tt_gpu_read_totals(tt_gpu *gpu, tt_totals *sum);

/* For the control thread, about 20 times a second; it does not call the driver. Publishes
 * TT_STALL_GPU while a call that has started makes no progress, and returns whether there is one.
 */
bool tt_gpu_watch(tt_gpu *gpu);

/* Any thread, without calling the driver: a kernel or the proxy keeps the stream waiting. */
bool tt_gpu_holds_stream(tt_gpu *gpu);

/* After a fault, a waiting stream stays held until one of these. Any thread; neither waits. */

/* Cancels all enqueued calls, and those of later graph launches. The context stays usable. */
void tt_gpu_release(tt_gpu *gpu);

/* Makes the held stream fail, so that synchronising it returns an error. */
void tt_gpu_fail_stream(tt_gpu *gpu);

/* GPU memory for tutti_alloc, tutti_free, tutti_register and tutti_deregister. */
tutti_status tt_gpu_alloc(const tt_gpu *on, size_t bytes, void **buffer); /* NULL: current device */
tutti_status tt_gpu_free(void *buffer);
tutti_status tt_gpu_register(const void *buffer, size_t bytes);
tutti_status tt_gpu_deregister(const void *buffer);

#endif
