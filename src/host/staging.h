/* Stages buffers that the host cannot address through host memory, a few rounds at a time. Peers
 * cannot tell. Only calls of more than 4 KiB are staged, since shorter ones may be fused. */
#ifndef TT_HOST_STAGING_H
#define TT_HOST_STAGING_H

#include "plan/plan.h"

typedef struct tt_staging tt_staging;

/* The thread that runs the call calls these. Up to plan->max_lag + 1 rounds are open at once. */
struct tt_staging {
    tutti_status (*begin)(tt_staging *staging, const tt_plan *plan, const tt_layout *layout);
    /* Before every step. False until the round's input is there and its output has room. */
    bool (*enter)(tt_staging *staging, uint64_t round);
    /* Where a piece of TT_IN or TT_OUT lies, which is not empty. */
    char *(*locate)(tt_staging *staging, uint64_t round, tt_operand operand, tt_extent piece);
    /* The round's output is complete. Rounds are left in order. */
    void (*leave)(tt_staging *staging, uint64_t round);
};

#endif
