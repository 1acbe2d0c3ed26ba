/* Which ranks share a machine, as the binary trees that node-aware plans follow.
 *
 * The leaves are node groups: sets of ranks on one machine whose inputs may be reduced there. To
 * keep the canonical order, a node group must be a subtree of the canonical tree, so a machine can
 * have several. */
#ifndef TT_PLAN_PLACEMENT_H
#define TT_PLAN_PLACEMENT_H

#include <stdbool.h>
#include <stdint.h>

#include "base/topology.h"
#include "tutti.h"

typedef struct tt_subtree {
    const struct tt_subtree *left; /* both NULL in a node group */
    const struct tt_subtree *right;
    /* In rising order, the machines on which the subtree's sum can end up with the fewest transfers
     * between machines. Any other takes exactly one more (Fitch's parsimony). A node group has just
     * its own machine. */
    const uint16_t *preferred;
    int preferred_count;
    int first; /* its ranks have the positions [first, first + size) */
    int size;
    int group_count;
    int height;        /* 0 for a node group */
    bool is_canonical; /* over its node groups, so one step can combine them all */
} tt_subtree;

typedef struct {
    const tt_subtree *top;
    const tt_subtree **groups;
    int *rank_at;     /* by position */
    int *position_of; /* by rank */
    int *group_of;    /* by rank */
    /* The order of the ranks' parts in scratch: every node group's first rank, then every second
     * one, and so on, each time by bit-reversed group number. The parts that two partners exchange
     * at any level are then adjacent. */
    int *block_order;
    int largest_group;
    bool regular; /* one group per machine, and all but the last are of the largest size */
    tt_subtree *subtrees;
    uint16_t *preferred_lists;
} tt_hierarchy;

typedef struct {
    tt_hierarchy canonical;
    tt_hierarchy machines; /* for any order: node group m is all of machine m */
    int ring_crossings;    /* ranks whose next rank in a ring is on another machine */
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

/* A rank's index in its node group. */
static inline int tt_hierarchy_index(const tt_hierarchy *hierarchy, int rank)
{
    return hierarchy->position_of[rank] - tt_hierarchy_group(hierarchy, rank)->first;
}

/* A NULL placement stands for one machine. */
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
