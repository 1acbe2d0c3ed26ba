/* What the node-aware plans share that send straight to a sum's rank: node-one-shot and
 * node-two-shot. One member of each node group, the relay, sends that rank the group's partial. */
#ifndef TT_PLAN_NODE_DIRECT_H
#define TT_PLAN_NODE_DIRECT_H

#include "plan/builder.h"

typedef struct {
    tt_builder *builder;
    const tt_hierarchy *machines;
    const tt_subtree *own_machine;
    const tt_subtree *root_machine; /* in a broadcast, where it owns no block; else NULL */
    const tt_subtree *summed;       /* a node group whose partial is scratch block 0, or NULL */
    int remote_ranks;
    int block; /* that this rank sums */
} tt_node_view;

/* For a plan with a block for each rank if `splits`, and otherwise with one. */
tt_node_view tt_node_view_of(tt_builder *builder, bool splits, uint32_t hops, uint32_t remote_hops);

/* Remote ranks are numbered from the next machine on, so that the machines start on different
 * targets. */
int tt_node_remote_rank(const tt_node_view *view, int remote_index);
int tt_node_remote_index(const tt_node_view *view, const tt_subtree *machine, int rank);

/* The member of a node group that is its relay for a remote rank. */
int tt_node_relay(const tt_node_view *view, const tt_hierarchy *hierarchy, const tt_subtree *group,
                  int owner);

/* `distance` may be negative. */
int tt_node_local_peer(const tt_node_view *view, int distance);

/* Sums the block over all ranks, from local inputs and remote partials. It leaves the last step
 * open for its destinations. */
void tt_node_open_sum(const tt_node_view *view, unsigned flags);

#endif
