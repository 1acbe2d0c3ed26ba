/* Who holds which block on the way up or down a hierarchy. Wherever two groups merge, the holder of
 * one of them becomes the holder of both, and is always on one of the merged group's homes. So a
 * block crosses between machines as few times as the hierarchy allows. */
#ifndef TT_PLAN_TREE_OWNER_H
#define TT_PLAN_TREE_OWNER_H

#include "plan/placement.h"

#define TT_ANY_MACHINE (-1)

/* A block, and what steers it. */
typedef struct {
    int number;
    int blocks;
    int pattern; /* where there is a choice, bit h - 1 picks the half of a group of height h */
    int target;  /* the machine at which it should reach the top, or TT_ANY_MACHINE */
} tt_tree_block;

typedef struct {
    int owner; /* holds the merged group */
    int child; /* holds the other half */
} tt_tree_merge;

/* A crew's members hold equal ranges of blocks, in order. This is the first of member `index`. */
static inline int tt_tree_range_start(const tt_subtree *group, int index, int blocks)
{
    return (int)(((int64_t)index * blocks + group->size - 1) / group->size);
}

static inline int tt_tree_member(const tt_hierarchy *hierarchy, const tt_subtree *group, int block,
                                 int blocks)
{
    return tt_hierarchy_member(hierarchy, group, (int)((int64_t)block * group->size / blocks));
}

/* The half of a group that has this position. */
static inline const tt_subtree *tt_tree_half(const tt_subtree *subtree, int position)
{
    return position < subtree->right->first ? subtree->left : subtree->right;
}

int tt_tree_top_owner(const tt_hierarchy *hierarchy, const tt_tree_block *block);
tt_tree_merge tt_tree_merge_at(const tt_hierarchy *hierarchy, const tt_subtree *subtree,
                               const tt_tree_block *block);

#endif
