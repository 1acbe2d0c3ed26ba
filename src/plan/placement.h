/* The ranks' machines, as the trees that node-aware plans follow.
 *
 * A crew is a set of ranks on one machine whose inputs may be combined there. In the canonical
 * order, that is a subtree of the canonical tree, so a machine can have several. */
#ifndef TT_PLAN_PLACEMENT_H
#define TT_PLAN_PLACEMENT_H

#include <stdbool.h>
#include <stdint.h>

#include "base/topology.h"
#include "tutti.h"

#define TT_MAX_PLACED_RANKS 65536 /* a machine's number has 16 bits */

typedef struct tt_subtree {
    const struct tt_subtree *left; /* both NULL in a crew */
    const struct tt_subtree *right;
    /* In rising order, the machines at which the group's sum can end up with the fewest transfers
     * between machines. Any other takes exactly one more (Fitch's parsimony). */
    const uint16_t *preferred;
    int preferred_count;
    int first; /* its ranks have the positions [first, first + size) */
    int size;
    int group_count;
    int height;        /* 0 for a crew */
    bool is_canonical; /* it is the canonical tree over its crews, so one step can combine them all
                        */
} tt_subtree;

typedef struct {
    const tt_subtree *top;
    const tt_subtree **groups;
    int *rank_at;     /* by position */
    int *position_of; /* by rank */
    int *group_of;    /* by rank */
    /* The crews' first ranks, then their second ones, and so on; within each lot by the crew's
     * number read backwards in binary. What partners exchange at any level is adjacent here. */
    int *block_order;
    int largest_group;
    bool regular; /* a crew is a whole machine, and all but the last are of the largest size */
    tt_subtree *subtrees;
    uint16_t *preferred_lists;
} tt_hierarchy;

typedef struct {
    tt_hierarchy canonical;
    tt_hierarchy machines; /* crew m is all of machine m */
    int ring_crossings;    /* ranks whose successor, round the circle, is on another machine */
} tt_placement;

tutti_status tt_placement_create(const tt_topology *topology, int ranks, tt_placement **placement);
void tt_placement_destroy(tt_placement *placement);

bool tt_subtree_prefers(const tt_subtree *subtree, int machine);

static inline const tt_subtree *tt_hierarchy_group(const tt_hierarchy *hierarchy, int rank)
{
    return hierarchy->groups[hierarchy->group_of[rank]];
}

static inline int tt_hierarchy_member(const tt_hierarchy *hierarchy, const tt_subtree *group,
                                      int index)
{
    return hierarchy->rank_at[group->first + index];
}

/* A rank's index in its crew. */
static inline int tt_hierarchy_index(const tt_hierarchy *hierarchy, int rank)
{
    return hierarchy->position_of[rank] - tt_hierarchy_group(hierarchy, rank)->first;
}

/* NULL stands for one machine. */
static inline bool tt_placement_is_remote(const tt_placement *placement, int rank, int other)
{
    return placement && placement->machines.group_of[rank] != placement->machines.group_of[other];
}

/* Both are for positive values. */
static inline int tt_log2_down(int value)
{
    return 31 - __builtin_clz((unsigned)value);
}

static inline int tt_log2_up(int value)
{
    return value == 1 ? 0 : tt_log2_down(value - 1) + 1;
}

static inline int tt_reverse_bits(int value, int bits)
{
    int reversed = 0;
    for (int bit = 0; bit < bits; bit++)
        reversed = reversed << 1 | (value >> bit & 1);
    return reversed;
}

#endif
