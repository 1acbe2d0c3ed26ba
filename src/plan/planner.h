/* Picks each call's algorithm by its predicted cost, and keeps the plans. */
#ifndef TT_PLAN_PLANNER_H
#define TT_PLAN_PLANNER_H

#include "base/topology.h"
#include "plan/plan.h"

/* What a link between machines costs; the fields are as in tt_link_costs. */
typedef struct {
    uint32_t hop_ns;
    uint32_t message_ns;
    uint32_t send_ps_byte;
    uint32_t receive_ps_byte;
    uint32_t wire_ps_byte; /* of one NIC, each way */
    uint32_t nics;         /* of a machine, over which its ranks spread; 0 counts as 1 */
    bool rdma;             /* the NIC reads and writes long messages in place */
} tt_network_costs;

/* Typical of a NIC of 100 Gbit/s, and not measured. Here, so that predictions need no libfabric. */
#define TT_FABRIC_COSTS                                                                            \
    {                                                                                              \
        .hop_ns = 2500, .message_ns = 500, .send_ps_byte = 20, .receive_ps_byte = 20,              \
        .wire_ps_byte = 80, .rdma = true                                                           \
    }

/* The cost model's constants. All ranks must use the same, or they would choose differently. */
typedef struct {
    uint32_t hop_ns;          /* from sending a message to its receiver acting on it */
    uint32_t message_ns;      /* to send or to receive one, whatever its size */
    uint32_t send_ps_byte;    /* to write a message */
    uint32_t receive_ps_byte; /* to read one */
    uint32_t local_ps_byte;   /* to read or write this rank's own memory */
    size_t message_bytes;     /* the largest message; a longer call takes several rounds */
    bool multicast;           /* as in tt_plan_key */
    bool pipelined;
    tt_topology topology; /* zeroed for one machine; its table outlives the planner */
    tt_network_costs network;
    uint32_t queueing_ns; /* added to each hop within a machine that is on the critical path */
    /* For GPUs on several machines; otherwise zeros. */
    uint32_t proxy_ns;    /* added to each hop between machines */
    uint32_t channels;    /* the most rounds that run at once */
    uint32_t proxy_slots; /* for the messages between machines that those rounds wait with */
    /* A sum over terms has `sums_first` if its vector or part has up to so many bytes. */
    size_t sums_first_bytes;
    /* Added for irregular shares, unless each rank's subtrees share one message. */
    uint32_t unpacked_subtrees_ns;
} tt_link_costs;

/* The rounds that run at once, in a plan of this `remote_width`. */
static inline uint32_t tt_link_channels(uint32_t channels, uint32_t proxy_slots,
                                        uint32_t remote_width)
{
    return TT_MAX(TT_MIN(channels, proxy_slots / TT_MAX(remote_width, 1)), 1);
}

typedef struct tt_planner tt_planner;

/* Cheap: plans are built on first use. */
tutti_status tt_planner_create(int rank, int ranks, const tt_link_costs *costs,
                               const tt_settings *settings, tt_planner **planner);
void tt_planner_destroy(tt_planner *planner);

/* The plan for a call, which lives as long as the planner, or with terms until it is trimmed. The
 * choice depends only on what all ranks share. A repeated call costs a table look-up and allocates
 * nothing. Not thread-safe. */
tutti_status tt_planner_get(tt_planner *planner, const tt_call *call, const tt_plan **plan);

/* Frees the plans of sums over terms, if they are for too many different shares. The planner may be
 * NULL. */
void tt_planner_trim(tt_planner *planner);

/* The prediction for one algorithm. */
typedef struct {
    const char *obstacle; /* why the automatic choice excludes it, or NULL */
    bool predicted;       /* the fields below are valid */
    uint64_t picoseconds;
    uint64_t wire_bytes; /* through the busiest machine's NICs, in its busier direction */
    uint32_t hops;
    uint32_t remote_peers;
} tt_candidate;

/* Fills `candidates`, by tt_algorithm, with predictions for the network `actual`. `choice` is what
 * tt_planner_get takes, which depends only on the planner's own costs. */
tutti_status tt_planner_explain(tt_planner *planner, const tt_call *call,
                                const tt_network_costs *actual,
                                tt_candidate candidates[TT_ALGO_COUNT], tt_algorithm *choice);

/* TUTTI_ERR_UNSUPPORTED, with the reason and the alternatives, if TUTTI_ALGO forces an algorithm
 * that cannot serve this call. Barriers, sends, receives and sums over terms can always be served.
 */
tutti_status tt_planner_check_forced(const tt_settings *settings, const tt_signature *call);

#endif
