/* The load that an algorithm puts on its busiest ranks and its busiest machine, read from a bounded
 * sample of the ranks' plans for root 0. */
#ifndef TT_PLAN_PROFILE_H
#define TT_PLAN_PROFILE_H

#include "plan/plan.h"

/* Numbers of blocks: in the call's type, and in the accumulator's. */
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
    bool stalls; /* it waits for a reply to its sends before it starts another round */
} tt_load;

/* Ranks 0 and 1, which on one machine include about the busiest, and the busiest other rank. */
#define TT_PROFILE_LOADS 3

typedef struct {
    tt_plan shape; /* without its steps and operands */
    tt_load loads[TT_PROFILE_LOADS];
    tt_volume wire;        /* through the busiest machine's NICs, in its busier direction */
    uint32_t remote_peers; /* the most that one rank has on other machines */
} tt_profile;

/* The key's rank, root and `summed` are ignored. */
tutti_status tt_profile_read(tt_plan_key key, tt_profile *profile);

#endif
