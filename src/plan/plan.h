/* Plans: one rank's part in an algorithm, independent of count and type. */
#ifndef TT_PLAN_PLAN_H
#define TT_PLAN_PLAN_H

#include "base/settings.h"
#include "plan/call.h"
#include "plan/shares.h"

/* The messages that a lane must hold for every plan to be free of deadlock. */
#define TT_LANE_DEPTH 2
#define TT_LANE_DEPTH_PIPELINED 4

/* The most blocks in one message, so that a plan for any number of ranks fits 4 KiB messages. */
#define TT_MAX_SPAN 512
#define TT_MAX_PARTIAL_SPAN 256

/* The most sources of a step that adds up terms: what the GPU's fast loops take. */
#define TT_MAX_LOCAL_SOURCES 8

typedef struct {
    tt_kind kind; /* never one with terms: see `shares` */
    tt_algorithm algorithm;
    int ranks;
    int rank;
    int root;       /* or the peer of a send or receive, which is not `rank` */
    bool multicast; /* the transport offers TT_ALL */
    bool pipelined; /* steps may have lags */
    bool any_order; /* a node-aware plan may add up a machine's inputs, whatever their ranks */
    const tt_placement *placement; /* NULL with one machine */
    const tt_shares *shares;       /* makes the reduction a sum over terms; else NULL */
    bool summed;                   /* as in tt_terms */
    bool sums_first; /* see plan/local_sums.h; ranks may differ in this and in `summed` */
} tt_plan_key;

/* `blocks`, `split` and `max_span` are the same on all ranks, so all compute the same layout. */
typedef struct {
    tt_plan_key key;
    tt_step *steps;
    tt_operand *operands;
    uint32_t step_count;
    uint32_t operand_count;
    uint32_t blocks;
    uint32_t scratch_blocks;
    uint32_t scratch_rounds;   /* rounds that use scratch at once; 1 unless pipelined */
    uint32_t max_span;         /* of any rank's message */
    uint32_t max_partial_span; /* of those that are TT_PARTIAL; the same on all ranks */
    uint32_t max_lag;
    uint32_t hops;        /* no data passes through more messages; the same on all ranks */
    uint32_t remote_hops; /* about how many of them are between machines; likewise */
    /* About the most messages between machines in one step; likewise. Only a planner with
     * `proxy_slots` sets it. */
    uint32_t remote_width;
    bool split;
    bool partials; /* some rank sends TT_PARTIAL messages; the same on all ranks */
    /* Properties of the algorithm, for executors. */
    bool scratch_free; /* no rank uses TT_SCRATCH */
    /* The number of phases in which ranks send straight to each other, as in plan/direct.h: 1 for
     * one-shot and 2 for two-shot. 0 if data is forwarded in any other way. */
    uint8_t direct_phases;
    /* Adjacent steps that each only send, or each only receive, may wait together if their peers
     * differ, unless the later one `never_joins`. That cannot deadlock. */
    bool joins_steps;
    /* A planner frees its plans over terms at times, so their address does not identify them. This
     * does, among the process's. 0 for any other plan. */
    uint64_t serial;
} tt_plan;

/* Whether it is the one-shot all-reduce for irregular shares, whose steps with messages only copy.
 */
static inline bool tt_plan_packs_subtrees(const tt_plan *plan)
{
    return plan->key.shares && !plan->key.shares->is_regular && plan->direct_phases == 1 &&
           plan->blocks == 1;
}

struct tt_builder;

typedef struct {
    bool keeps_order;  /* reductions follow the canonical tree, unless the key has `any_order` */
    bool node_aware;   /* it uses the placement; on one machine it equals another algorithm */
    bool scratch_free; /* this and the next two are copied to tt_plan */
    uint8_t direct_phases;
    bool joins_steps;
    bool takes_any_shares; /* of terms, and not only regular ones */
    void (*write[TT_KIND_COUNT])(struct tt_builder *builder); /* NULL for a kind without a plan */
} tt_algorithm_info;

/* TT_ALGO_AUTO's is all zeros. */
extern const tt_algorithm_info *const tt_algorithms[TT_ALGO_COUNT];

static inline bool tt_plan_exists(tt_algorithm algorithm, tt_kind kind)
{
    return tt_algorithms[algorithm]->write[kind] != NULL;
}

static inline bool tt_plan_takes_shares(tt_algorithm algorithm, const tt_shares *shares)
{
    return !shares || shares->is_regular || tt_algorithms[algorithm]->takes_any_shares;
}

/* For two ranks or more. TUTTI_ERR_UNSUPPORTED unless the plan exists. The caller frees it. */
tutti_status tt_plan_build(const tt_plan_key *key, tt_plan **plan);

/* Cuts a call so that no message exceeds `message_bytes`, which the plan must fit. */
tt_layout tt_plan_layout(const tt_plan *plan, const tt_call *call, size_t message_bytes);

/* The scratch memory that a call needs, in the plan's widest unit. */
static inline uint64_t tt_plan_scratch_units(const tt_plan *plan, const tt_layout *layout)
{
    return TT_MIN(plan->scratch_rounds, tt_layout_rounds(layout)) * plan->scratch_blocks *
           tt_layout_stride(layout, 0);
}

/* Where a round's scratch block 0 starts in that memory. */
static inline uint64_t tt_plan_scratch_start(const tt_plan *plan, const tt_layout *layout,
                                             uint64_t round)
{
    if (plan->scratch_rounds == 1)
        return 0;
    return round % plan->scratch_rounds * plan->scratch_blocks * layout->chunk;
}

static inline const tt_operand *tt_plan_sources(const tt_plan *plan, const tt_step *step)
{
    return plan->operands + step->first_operand;
}

static inline const tt_operand *tt_plan_destinations(const tt_plan *plan, const tt_step *step)
{
    return tt_plan_sources(plan, step) + step->source_count;
}

static inline bool tt_plan_is_message(tt_operand operand)
{
    return operand.space == TT_PEER || operand.space == TT_ALL;
}

/* The bytes of its longest message with one element a block, whatever the type and operator. */
static inline size_t tt_plan_least_message(const tt_plan *plan)
{
    size_t partial = plan->partials ? (size_t)plan->max_partial_span * TT_MAX_ACCUMULATOR_SIZE : 0;
    return TT_MAX(plan->max_span * sizeof(uint64_t), partial);
}

static inline bool tt_plan_fits(const tt_plan *plan, size_t message_bytes)
{
    return message_bytes >= tt_plan_least_message(plan);
}

/* Whether the plan depends on the key's root, which for a send or a receive is the peer. */
static inline bool tt_plan_is_rooted(tt_kind kind)
{
    return TT_KIND_HAS(kind, TT_KIND_FROM_ROOT | TT_KIND_TO_ROOT | TT_KIND_P2P);
}

#endif
