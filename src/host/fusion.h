/* Runs a series of small collectives as one, without requiring that all ranks group alike.
 *
 * The first call runs as usual, but its messages carry a fusion key: a digest of the rest. A rank
 * that receives any other key clears its own. Every rank's result depends on a message from every
 * rank, so either all still hold the key at the end, and run the rest as one packed call, or none
 * does. That is why only collectives without a root are fused. */
#ifndef TT_HOST_FUSION_H
#define TT_HOST_FUSION_H

#include "host/state.h"

/* Looks for a series that starts at call `first`. Returns its key, or 0. */
uint32_t tt_fusion_propose(const tt_host_batch *batch, size_t first);

/* Fills host->fusion.call from the accepted series. */
void tt_fusion_pack(tt_host *host, const tt_call *calls);
void tt_fusion_unpack(tt_host *host, const tt_call *calls);

#endif
