#include "plan/tree_owner.h"

static const tt_group *half_by_pattern(const tt_group *group, const tt_tree_block *block)
{
    return block->pattern >> (group->height - 1) & 1 ? group->right : group->left;
}

/* The wished machine if that costs nothing, and otherwise a home that varies with the pattern. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree. */
static int settle(const tt_group *group, int wish, const tt_tree_block *block)
{
    if (tt_group_has_home(group, wish))
        return wish;
    if (!group->left)
        return group->homes[0];
    int below = settle(half_by_pattern(group, block), TT_ANY_MACHINE, block);
    bool united = group->home_count == group->left->home_count + group->right->home_count;
    return united || tt_group_has_home(group, below)
               ? below
               : group->homes[block->pattern % group->home_count];
}

static const tt_group *other_half(const tt_group *group, const tt_group *half)
{
    return half == group->left ? group->right : group->left;
}

static const tt_group *keeping_half(const tt_group *group, int home, const tt_tree_block *block)
{
    const tt_group *half = half_by_pattern(group, block);
    return tt_group_has_home(half, home) ? half : other_half(group, half);
}

static int holder(const tt_hierarchy *hierarchy, const tt_group *group, int wish,
                  const tt_tree_block *block)
{
    int home = settle(group, wish, block);
    while (group->left)
        group = keeping_half(group, home, block);
    return tt_tree_member(hierarchy, group, block->number, block->blocks);
}

int tt_tree_top_holder(const tt_hierarchy *hierarchy, const tt_tree_block *block)
{
    return holder(hierarchy, hierarchy->top, block->wish, block);
}

tt_tree_meeting tt_tree_meet(const tt_hierarchy *hierarchy, const tt_group *group,
                             const tt_tree_block *block)
{
    int home = settle(hierarchy->top, block->wish, block);
    for (const tt_group *above = hierarchy->top; above != group;) {
        above = tt_tree_half(above, group->first);
        home = settle(above, home, block);
    }
    const tt_group *keeping = keeping_half(group, home, block);
    return (tt_tree_meeting){holder(hierarchy, keeping, home, block),
                             holder(hierarchy, other_half(group, keeping), home, block)};
}
