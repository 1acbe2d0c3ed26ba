/* Which rank owns a block at each level of a hierarchy. Where two subtrees merge, the owner in one
 * of them becomes the owner for both, and is always on one of the merged subtree's preferred
 * machines. So a block crosses between machines as few times as the hierarchy allows. */
#ifndef TT_PLAN_TREE_OWNER_H
#define TT_PLAN_TREE_OWNER_H

#include "plan/placement.h"

#define TT_ANY_MACHINE (-1)

/* A block, and the inputs that decide its owners. */
typedef struct {
    int number;
    int blocks;
    int pattern; /* where there is a choice, bit h - 1 picks the half at height h */
    int target;  /* the machine at which it should reach the top, or TT_ANY_MACHINE */
} tt_tree_block;

typedef struct {
    int owner; /* of the block in the merged subtree */
    int child; /* its owner in the other half */
} tt_tree_merge;

/* A node group's members own equal ranges of blocks, in order. Returns where that of member `index`
 * starts. */
static inline int tt_tree_range_start(const tt_subtree *group, int index, int blocks)
{
    return (int)(((int64_t)index * blocks + group->size - 1) / group->size);
}

static inline int tt_tree_member(const tt_hierarchy *hierarchy, const tt_subtree *group, int block,
                                 int blocks)
{
    return tt_hierarchy_member(hierarchy, group, (int)((int64_t)block * group->size / blocks));
}

/* The half of a subtree that contains this position. */
static inline const tt_subtree *tt_tree_half(const tt_subtree *subtree, int position)
{
    return position < subtree->right->first ? subtree->left : subtree->right;
}

int tt_tree_top_owner(const tt_hierarchy *hierarchy, const tt_tree_block *block);
tt_tree_merge tt_tree_merge_at(const tt_hierarchy *hierarchy, const tt_subtree *subtree,
                               const tt_tree_block *block);

#endif
