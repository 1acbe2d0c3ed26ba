/* The middle of a long collective between two ranks, with an iteration's steps fused into one pass.
 * Apart, each step is bound by one thing: reads from memory, reads from the peer's cache, or
 * writes. Together they overlap. Its messages are the plan's, so a peer may run either. */
#ifndef TT_HOST_PAIR_PIPELINE_H
#define TT_HOST_PAIR_PIPELINE_H

#include "host/state.h"

typedef enum {
    TT_PAIR_DONE,
    TT_PAIR_WAITING,  /* run->stall says why */
    TT_PAIR_DECLINED, /* the next step must run by itself */
    TT_PAIR_FAILED
} tt_pair_outcome;

/* The iteration before which a run's pieces all have full size, if it suits this path; otherwise 0.
 */
uint64_t tt_pair_pipeline_end(const tt_host *host, const tt_run *run);

/* All the remaining steps of an iteration before that one, or none. */
tt_pair_outcome tt_pair_pipeline_try(tt_host *host, tt_run *run);

#endif
