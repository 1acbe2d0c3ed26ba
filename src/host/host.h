/* The host executor, as the layers above see it. One thread at a time uses a tt_host. Every failure
 * has been raised on the team, and no peer reads the caller's buffers once a function returns. */
#ifndef TT_HOST_HOST_H
#define TT_HOST_HOST_H

#include "control/team.h"
#include "host/staging.h"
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

/* How a call with peers will be cut. For the issuing thread, also while another runs calls; its
 * failure is not raised. */
tutti_status tt_host_layout(tt_host *host, const tt_call *call, tt_layout *layout,
                            uint32_t *max_lag);

/* Runs one numbered call to its end. */
tutti_status tt_host_call(tt_host *host, const tt_call *call);

/* One rank's numbered calls, in issue order. Its sends to itself and receives from itself pair up.
 */
typedef struct {
    tt_host *host;
    const tt_call *calls;
    size_t count;
    tt_staging *const *stagings; /* NULL, or for each call its staging or NULL */
} tt_host_batch;

/* Runs the batches together; no rank appears twice. If one fails, so do all that are unfinished. */
tutti_status tt_host_run(const tt_host_batch *batches, size_t count);

#endif
