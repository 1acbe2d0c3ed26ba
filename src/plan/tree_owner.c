#include "plan/tree_owner.h"

static const tt_subtree *half_by_pattern(const tt_subtree *subtree, const tt_tree_block *block)
{
    return block->pattern >> (subtree->height - 1) & 1 ? subtree->right : subtree->left;
}

/* The target machine if that costs no extra transfer, and otherwise a preferred one that varies
 * with the pattern. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree. */
static int choose_machine(const tt_subtree *subtree, int target, const tt_tree_block *block)
{
    if (tt_subtree_prefers(subtree, target))
        return target;
    if (!subtree->left)
        return subtree->preferred[0];
    int below = choose_machine(half_by_pattern(subtree, block), TT_ANY_MACHINE, block);
    bool disjoint = subtree->preferred_count ==
                    subtree->left->preferred_count + subtree->right->preferred_count;
    return disjoint || tt_subtree_prefers(subtree, below)
               ? below
               : subtree->preferred[block->pattern % subtree->preferred_count];
}

static const tt_subtree *other_half(const tt_subtree *subtree, const tt_subtree *half)
{
    return half == subtree->left ? subtree->right : subtree->left;
}

static const tt_subtree *owning_half(const tt_subtree *subtree, int machine,
                                     const tt_tree_block *block)
{
    const tt_subtree *half = half_by_pattern(subtree, block);
    return tt_subtree_prefers(half, machine) ? half : other_half(subtree, half);
}

static int owner_of(const tt_hierarchy *hierarchy, const tt_subtree *subtree, int target,
                    const tt_tree_block *block)
{
    int machine = choose_machine(subtree, target, block);
    while (subtree->left)
        subtree = owning_half(subtree, machine, block);
    return tt_tree_member(hierarchy, subtree, block->number, block->blocks);
}

int tt_tree_top_owner(const tt_hierarchy *hierarchy, const tt_tree_block *block)
{
    return owner_of(hierarchy, hierarchy->top, block->target, block);
}

tt_tree_merge tt_tree_merge_at(const tt_hierarchy *hierarchy, const tt_subtree *subtree,
                               const tt_tree_block *block)
{
    int machine = choose_machine(hierarchy->top, block->target, block);
    for (const tt_subtree *above = hierarchy->top; above != subtree;) {
        above = tt_tree_half(above, subtree->first);
        machine = choose_machine(above, machine, block);
    }
    const tt_subtree *owning = owning_half(subtree, machine, block);
    return (tt_tree_merge){owner_of(hierarchy, owning, machine, block),
                           owner_of(hierarchy, other_half(subtree, owning), machine, block)};
}
