/* The proxy: a thread that is the far end of a rank's FIFOs to the peers that kernels cannot reach.
 * It knows no plan and does no arithmetic. Nor does it call the driver, which another thread may
 * keep locked until the kernel ends, as when it frees memory or loads a module.
 *
 * A GPU cannot wake a thread, so the proxy polls for as long as a launch that needs it has not
 * ended, and otherwise sleeps. Unless a function says "any thread", it is for the issuing one. */
#ifndef TT_GPU_PROXY_PROXY_H
#define TT_GPU_PROXY_PROXY_H

#include "gpu/proxy/fifo.h"

typedef struct tt_proxy tt_proxy;

/* `ended` is where kernels count the launches that had messages for it. It has no thread yet. */
tutti_status tt_proxy_create(const tt_team *team, const tt_transport *transport,
                             const uint64_t *ended, tt_proxy **proxy);

/* From then on it uses neither the team nor the transport. */
void tt_proxy_stop(tt_proxy *proxy);

/* Once it is stopped, the transport is closed, and no graph can call tt_proxy_expect. */
void tt_proxy_free(void *any);

/* Any thread. The proxy leaves the lanes, and takes no request until each pause has its resume. */
void tt_proxy_pause(tt_proxy *proxy);
void tt_proxy_resume(tt_proxy *proxy);

/* Any thread: so many more launches will have messages for it. */
void tt_proxy_expect(tt_proxy *proxy, uint64_t launches);

/* From now on, a graph may be launched at any time. */
void tt_proxy_expect_graphs(tt_proxy *proxy);

/* The GPU's address of the FIFO's channels, or NULL if there is no such FIFO yet. */
tt_gpu_channel *tt_proxy_find_fifo(const tt_proxy *proxy, tt_proxy_route route);

/* Takes TT_PROXY_CHANNELS zeroed channels in pinned memory. The first FIFO starts the thread. */
tutti_status tt_proxy_add_fifo(tt_proxy *proxy, tt_proxy_route route, tt_gpu_channel *channels,
                               tt_gpu_channel *channels_on_gpu);

size_t tt_proxy_slot_count(const tt_proxy *proxy, tt_proxy_slot_kind kind);

/* The memory must last until the slots are removed or the transport is closed. If it fails, the
 * proxy has not taken it. Registering GPU slots calls the driver, so no kernel may be waiting. */
tutti_status tt_proxy_add_slots(tt_proxy *proxy, tt_proxy_slot_kind kind,
                                const tt_network_memory *memory, char *on_gpu);

/* Removes all of them, or none if one holds a message. No kernel may ask for one until more are
 * added. */
bool tt_proxy_remove_slots(tt_proxy *proxy);

/* For the log, before the first FIFO. */
void tt_proxy_explain_host_slots(tt_proxy *proxy, const char *gpudirect_obstacle);

/* As tt_host_delegate's `advance`, while the proxy is paused. */
bool tt_proxy_advance_transfer(void *proxy, const tt_call *call, uint64_t count, uint64_t *begun);

/* Any thread. False if a kernel that waits for this peer is held up on this side: by a pause, or by
 * a channel that comes earlier in the lane. */
bool tt_proxy_may_await(const tt_proxy *proxy, int peer);

/* Any thread. As `sending` in tt_stall. */
bool tt_proxy_is_sending(const tt_proxy *proxy);

#endif
