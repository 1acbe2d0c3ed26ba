/* What an algorithm asks of its busiest ranks and of its busiest machine, read from a bounded
 * sample of the ranks' plans for root 0. */
#ifndef TT_PLAN_PROFILE_H
#define TT_PLAN_PROFILE_H

#include "plan/plan.h"

/* Blocks, apart by whether they hold the call's type or the accumulator's. */
typedef struct {
    uint64_t narrow;
    uint64_t wide;
} tt_volume;

typedef enum {
    TT_INTRA_NODE,
    TT_INTER_NODE,
    TT_LOCALITIES
} tt_locality; /* within a machine, or between two */

/* What one rank does in a round on one kind of link. */
typedef struct {
    tt_volume sent;
    tt_volume received;
    uint64_t messages;   /* sent and received */
    uint64_t overlapped; /* those that a step receives besides its first */
    uint64_t sending_steps;
    uint64_t receiving_steps;
} tt_traffic;

typedef struct {
    tt_traffic traffic[TT_LOCALITIES];
    tt_volume local;
    uint64_t trailing_copies; /* the part of `local` that is only copied, after the last message */
    uint64_t local_steps;
    bool stalls; /* it waits for what follows from its sends before it starts another round */
} tt_load;

/* Ranks 0 and 1, one of which is about as busy as any on one machine, and the busiest other. */
#define TT_PROFILE_LOADS 3

typedef struct {
    tt_plan shape; /* without its steps and operands */
    tt_load loads[TT_PROFILE_LOADS];
    tt_volume wire;        /* through the busiest machine's card, in its busier direction */
    uint32_t remote_peers; /* the most that one rank has on other machines */
} tt_profile;

/* The key's rank and root are ignored. */
tutti_status tt_profile_read(tt_plan_key key, tt_profile *profile);

#endif
