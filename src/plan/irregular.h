/* Sums over terms whose shares are not regular (plan/shares.h): a rank has any number of subtrees,
 * and whoever owns a block adds up everybody's in the canonical tree's shape. These functions
 * replace the reducing half of an algorithm. Each leaves its last step open for the destinations,
 * with `flags` if that step may have any.
 *
 * A rank without terms sends an empty message, so that every rank still hears of every other's
 * call before it finishes. */
#ifndef TT_PLAN_IRREGULAR_H
#define TT_PLAN_IRREGULAR_H

#include "plan/node_direct.h"

static inline bool tt_irregular_applies(const tt_builder *builder)
{
    return builder->plan.key.shares && !builder->plan.key.shares->is_regular;
}

/* Every rank sums the whole vector, and gets each other rank's subtrees in one message. */
void tt_irregular_sum_everywhere(tt_builder *builder);

/* Rank p sums block p, and gets each subtree in a message of its own. */
void tt_irregular_sum_directly(tt_builder *builder, unsigned flags);

/* Rank p sums block p, and gets one message for each subtree that another machine has whole. */
void tt_irregular_sum_by_machine(const tt_node_view *view, unsigned flags);

/* Aligned groups of 1, 2, 4, ... ranks merge their subtrees at their first rank. Only rank 0 is
 * left with an open step, which already writes its output. */
void tt_irregular_sum_by_tree(tt_builder *builder);

/* For those: adds a block of one of this rank's subtrees as a source. */
void tt_irregular_from_own(tt_builder *builder, tt_leaves subtree, int block);

/* A step that sends, or receives, an empty message. */
void tt_irregular_move_empty(tt_builder *builder, int peer, bool sends);

#endif
