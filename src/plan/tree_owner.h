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
    int wish;    /* the machine at which it should reach the top, or TT_ANY_MACHINE */
} tt_tree_block;

typedef struct {
    int keeper; /* holds the merged group */
    int giver;  /* holds the other half */
} tt_tree_meeting;

/* A crew's members hold equal ranges of blocks, in order. This is the first of member `index`. */
static inline int tt_tree_range_start(const tt_group *crew, int index, int blocks)
{
    return (int)(((int64_t)index * blocks + crew->size - 1) / crew->size);
}

static inline int tt_tree_member(const tt_hierarchy *hierarchy, const tt_group *crew, int block,
                                 int blocks)
{
    return tt_hierarchy_member(hierarchy, crew, (int)((int64_t)block * crew->size / blocks));
}

/* The half of a group that has this position. */
static inline const tt_group *tt_tree_half(const tt_group *group, int position)
{
    return position < group->right->first ? group->left : group->right;
}

int tt_tree_top_holder(const tt_hierarchy *hierarchy, const tt_tree_block *block);
tt_tree_meeting tt_tree_meet(const tt_hierarchy *hierarchy, const tt_group *group,
                             const tt_tree_block *block);

#endif
