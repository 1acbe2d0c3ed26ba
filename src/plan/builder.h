/* The functions that algorithms write their plans with. An algorithm runs twice, first to count its
 * steps and then to store them, so none of these functions can fail.
 *
 * The cost formulas on top of the algorithms are for n ranks and a vector or part of S bytes, with
 * L = ceil(log2 n); `hop` is a message's latency and `byte` the time to pass on one byte. `remote
 * hop` and `remote byte` are the same between two of m machines. */
#ifndef TT_PLAN_BUILDER_H
#define TT_PLAN_BUILDER_H

#include "plan/plan.h"

typedef struct tt_builder {
    /* The algorithm sets `blocks`, the two spans, `hops` and `partials`, unless the default
     * holds. */
    tt_plan plan;
    int ranks;
    int rank;
    int root;
    const tt_placement *placement; /* for a node-aware algorithm, never NULL */
    const tt_hierarchy *sums;      /* likewise: the hierarchy that reductions must follow */
    uint32_t remote_hops;          /* the algorithm sets it, unless any hop may be remote */
    const tt_plan *outline;        /* for plan/local_sums.h */
    bool sums_inputs;              /* an input is a sum of terms, so TT_RAW stands for TT_PARTIAL */
    bool has_lags;                 /* an algorithm may clear it, and then stages do not matter */
    bool out_of_memory;            /* set if an algorithm's own allocation fails */
    /* For the steps that follow: their lag if the plan is pipelined. Lanes keep their order for any
     * number of rounds if every message is received one stage after it is sent. */
    int stage;
    tt_space measured; /* for the steps that follow */
    bool never_joins;  /* for the next step only */
    uint32_t span;     /* of the open step */
} tt_builder;

extern const tt_algorithm_info tt_algorithm_one_shot, tt_algorithm_two_shot,
    tt_algorithm_halving_doubling, tt_algorithm_ring, tt_algorithm_double_tree,
    tt_algorithm_binomial, tt_algorithm_bruck, tt_algorithm_node_one_shot,
    tt_algorithm_node_two_shot, tt_algorithm_node_tree;

/* With NULL arrays, the builder only counts. */
tt_builder tt_builder_start(const tt_plan_key *key, const tt_placement *placement, tt_step *steps,
                            tt_operand *operands);
void tt_builder_finish(tt_builder *builder);

/* Takes over the layout and the properties of another plan, whose steps are to be rewritten. */
void tt_builder_continue(tt_builder *builder, const tt_plan *plan);

/* Opens a step. Its sources follow, and then its destinations. */
void tt_builder_step(tt_builder *builder, int block, int span, unsigned flags);
void tt_builder_from(tt_builder *builder, tt_space space, int index, tt_form form);
void tt_builder_to(tt_builder *builder, tt_space space, int index, tt_form form);

/* A source in one of several inputs. In an algorithm, `input` counts this rank's subtrees. */
void tt_builder_from_input(tt_builder *builder, int input, int block, tt_form form);

/* Sends one message to all other ranks, by multicast if there is any. */
void tt_builder_to_others(tt_builder *builder, tt_form form);

/* Where such a message arrives: TT_ALL or TT_PEER. */
tt_space tt_builder_others_space(const tt_builder *builder);

/* Adds the inputs of a node group of `sums` as sources: this rank's `block`, and a message from
 * each other member. */
void tt_builder_from_group(tt_builder *builder, const tt_subtree *group, int block);

/* A source or a destination without its form. */
typedef struct {
    tt_space space;
    int index;
} tt_location;

#define TT_AT(space, index) ((tt_location){space, index})

/* Advances a location in a buffer; a peer stays the same. */
static inline tt_location tt_location_after(tt_location location, int blocks)
{
    bool is_message = location.space == TT_PEER || location.space == TT_ALL;
    return TT_AT(location.space, is_message ? location.index : location.index + blocks);
}

/* A whole step that copies, sends or receives. */
void tt_builder_move(tt_builder *builder, int block, int span, tt_location from, tt_location to,
                     tt_form form, unsigned flags);

/* (from + distance) modulo the number of ranks. `distance` may be negative. */
static inline int tt_builder_rank_at(const tt_builder *builder, int from, int64_t distance)
{
    int rank = (int)((from + distance) % builder->ranks);
    return rank < 0 ? rank + builder->ranks : rank;
}

static inline int tt_builder_peer(const tt_builder *builder, int64_t distance)
{
    return tt_builder_rank_at(builder, builder->rank, distance);
}

/* How many levels of the canonical tree merge subtrees on different machines. */
static inline uint32_t tt_builder_remote_levels(const tt_builder *builder)
{
    return builder->placement ? (uint32_t)builder->placement->canonical.top->height : 0;
}

/* The form in which the inputs of `ranks` ranks travel together. */
static inline tt_form tt_form_of_group(int ranks)
{
    return ranks == 1 ? TT_RAW : TT_PARTIAL;
}

#endif
