/* The host executor, as the layers above see it. One thread at a time uses a tt_host. Every failure
 * has been raised on the team, and no peer reads the caller's buffers once a function returns. */
#ifndef TT_HOST_HOST_H
#define TT_HOST_HOST_H

#include "control/team.h"
#include "reduce/reduce.h"
#include "stats/counters.h"
#include "transport/transport.h"

typedef struct tt_host tt_host;

/* Its section of the segment, for so many ranks on this machine. */
size_t tt_host_section_bytes(int ranks);

/* The transport must outlive it. */
tutti_status tt_host_create(const tt_team *team, const tt_transport *transport,
                            const tt_settings *settings, const tt_arithmetic *arithmetic,
                            tt_stats *stats, tt_host **result);
void tt_host_destroy(tt_host *host);

/* How a call with peers runs on the host. */
typedef struct {
    const tt_plan *plan;
    tt_layout layout;
    uint64_t tag;
} tt_host_protocol;

/* For a numbered call that kernels run in this executor's place, and whose peers cannot tell. Call
 * it once, since a collective's tag depends on all earlier ones. Its failure is not raised. */
tutti_status tt_host_hand_over(tt_host *host, const tt_call *call, tt_host_protocol *protocol);

/* As tt_planner_trim, once no plan that was handed over is in use. */
void tt_host_trim_plans(tt_host *host);

/* Runs one numbered call to its end. */
tutti_status tt_host_call(tt_host *host, const tt_call *call);

/* Moves the messages of a batch's GPU transfers, each of which shares a lane with host transfers
 * and so must wait for its turn. */
typedef struct {
    /* `begun` counts the call's messages, of which there are `count`. True once all have ended. */
    bool (*advance)(void *self, const tt_call *call, uint64_t count, uint64_t *begun);
    void *self;
} tt_host_delegate;

/* One rank's numbered calls, in issue order. Its sends to itself and receives from itself pair up.
 */
typedef struct {
    tt_host *host;
    const tt_call *calls;
    size_t count;
    tt_host_delegate delegate; /* only if some of the calls have a stream */
} tt_host_batch;

/* Runs the batches together; no rank appears twice. If one fails, so do all that are unfinished. */
tutti_status tt_host_run(const tt_host_batch *batches, size_t count);

#endif
