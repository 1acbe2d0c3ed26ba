#include "plan/placement.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/rank_set.h"

_Static_assert(TT_MAX_RANKS - 1 <= UINT16_MAX, "a machine's number has 16 bits");

/* A hierarchy is the canonical tree over a sequence of units: ranks, or machines. */
typedef struct {
    tt_hierarchy *hierarchy;
    const tt_topology *topology;
    int ranks;
    const int *starts; /* each unit's first position, and one more; NULL if units are ranks */
    int subtree_count;
    int group_count;
} tree_builder;

static int machine_at(const tree_builder *b, int position)
{
    return tt_topology_machine(b->topology, b->hierarchy->rank_at[position]);
}

static bool is_on_one_machine(const tree_builder *b, const tt_subtree *subtree)
{
    for (int i = 1; i < subtree->size; i++)
        if (machine_at(b, subtree->first + i) != machine_at(b, subtree->first))
            return false;
    return true;
}

static void make_node_group(tree_builder *b, tt_subtree *group, uint16_t *preferred)
{
    tt_hierarchy *hierarchy = b->hierarchy;
    preferred[0] = (uint16_t)machine_at(b, group->first);
    group->preferred_count = group->group_count = 1;
    group->is_canonical = true;
    for (int i = 0; i < group->size; i++)
        hierarchy->group_of[tt_hierarchy_member(hierarchy, group, i)] = b->group_count;
    hierarchy->groups[b->group_count++] = group;
    hierarchy->largest_group = TT_MAX(hierarchy->largest_group, group->size);
}

static int merge_preferred(const tt_subtree *left, const tt_subtree *right, bool shared_only,
                           uint16_t *preferred)
{
    int count = 0;
    for (int l = 0, r = 0; l < left->preferred_count || r < right->preferred_count;) {
        int of_left = l < left->preferred_count ? left->preferred[l] : INT32_MAX;
        int of_right = r < right->preferred_count ? right->preferred[r] : INT32_MAX;
        if (!shared_only || of_left == of_right)
            preferred[count++] = (uint16_t)TT_MIN(of_left, of_right);
        l += of_left <= of_right;
        r += of_right <= of_left;
    }
    return count;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the number of ranks. */
static const tt_subtree *build_subtree(tree_builder *b, int first_unit, int end_unit, int depth)
{
    tt_subtree *subtree = &b->hierarchy->subtrees[b->subtree_count++];
    subtree->first = b->starts ? b->starts[first_unit] : first_unit;
    subtree->size = (b->starts ? b->starts[end_unit] : end_unit) - subtree->first;
    uint16_t *preferred =
        b->hierarchy->preferred_lists + (size_t)depth * (size_t)b->ranks + first_unit;
    subtree->preferred = preferred;
    if (is_on_one_machine(b, subtree)) {
        make_node_group(b, subtree, preferred);
        return subtree;
    }
    int middle = first_unit + (1 << tt_log2_down(end_unit - first_unit - 1));
    const tt_subtree *left = subtree->left = build_subtree(b, first_unit, middle, depth + 1);
    const tt_subtree *right = subtree->right = build_subtree(b, middle, end_unit, depth + 1);
    subtree->group_count = left->group_count + right->group_count;
    subtree->height = 1 + TT_MAX(left->height, right->height);
    subtree->is_canonical = left->is_canonical && right->is_canonical &&
                            left->group_count == 1 << tt_log2_down(subtree->group_count - 1);
    subtree->preferred_count = merge_preferred(left, right, true, preferred);
    if (subtree->preferred_count == 0)
        subtree->preferred_count = merge_preferred(left, right, false, preferred);
    return subtree;
}

/* Fills `block_order` by a counting sort. `counts` is zeroed, and has largest_group + 1 entries. */
static void order_blocks(const tt_hierarchy *hierarchy, int *counts)
{
    int groups = hierarchy->top->group_count;
    for (int group = 0; group < groups; group++)
        for (int i = 0; i < hierarchy->groups[group]->size; i++)
            counts[i + 1]++;
    for (int i = 1; i < hierarchy->largest_group; i++)
        counts[i] += counts[i - 1];
    int bits = tt_log2_up(groups);
    for (int reversed = 0; reversed < 1 << bits; reversed++) {
        int group = tt_reverse_bits(reversed, bits);
        for (int i = 0; group < groups && i < hierarchy->groups[group]->size; i++)
            hierarchy->block_order[counts[i]++] =
                tt_hierarchy_member(hierarchy, hierarchy->groups[group], i);
    }
}

/* Sorts the ranks by machine, and leaves each machine's first position in `starts`. */
static void sort_by_machine(const tree_builder *b, int *starts)
{
    for (int rank = 0; rank < b->ranks; rank++)
        b->hierarchy->position_of[rank] = starts[tt_topology_machine(b->topology, rank) + 1]++;
    for (int machine = 0; machine < b->ranks; machine++)
        starts[machine + 1] += starts[machine];
    for (int rank = 0; rank < b->ranks; rank++)
        b->hierarchy->position_of[rank] += starts[tt_topology_machine(b->topology, rank)];
}

static tutti_status build(tt_hierarchy *hierarchy, const tt_topology *topology, int ranks,
                          bool by_machine)
{
    int machines = TT_MAX(topology->machines, 1);
    int units = by_machine ? machines : ranks;
    size_t count = (size_t)ranks;
    hierarchy->subtrees = calloc(2 * (size_t)units, sizeof(tt_subtree));
    hierarchy->groups = calloc((size_t)units, sizeof(tt_subtree *));
    hierarchy->preferred_lists = calloc(count * (size_t)(tt_log2_up(units) + 1), sizeof(uint16_t));
    hierarchy->rank_at = calloc(4 * count, sizeof(int));
    int *starts = calloc(2 * (count + 1), sizeof(int));
    if (!hierarchy->subtrees || !hierarchy->groups || !hierarchy->preferred_lists ||
        !hierarchy->rank_at || !starts) {
        free(starts);
        return TT_FAIL_SYSTEM("cannot allocate the placement of %d ranks", ranks);
    }
    hierarchy->position_of = hierarchy->rank_at + count;
    hierarchy->group_of = hierarchy->position_of + count;
    hierarchy->block_order = hierarchy->group_of + count;

    tree_builder b = {hierarchy, topology, ranks, by_machine ? starts : NULL, 0, 0};
    for (int rank = 0; rank < ranks; rank++)
        hierarchy->position_of[rank] = rank;
    if (by_machine)
        sort_by_machine(&b, starts);
    for (int rank = 0; rank < ranks; rank++)
        hierarchy->rank_at[hierarchy->position_of[rank]] = rank;
    hierarchy->top = build_subtree(&b, 0, units, 0);
    order_blocks(hierarchy, starts + count + 1);
    free(starts);

    hierarchy->regular = b.group_count == machines;
    for (int group = 0; group < b.group_count - 1; group++)
        hierarchy->regular &= hierarchy->groups[group]->size == hierarchy->largest_group;
    return TUTTI_OK;
}

tutti_status tt_placement_create(const tt_topology *topology, int ranks, tt_placement **placement)
{
    tt_placement *made = calloc(1, sizeof *made);
    if (!made)
        return TT_FAIL_SYSTEM("cannot allocate a placement");
    tutti_status status = build(&made->canonical, topology, ranks, false);
    if (status == TUTTI_OK)
        status = build(&made->machines, topology, ranks, true);
    if (status != TUTTI_OK) {
        tt_placement_destroy(made);
        return status;
    }
    for (int rank = 0; rank < ranks; rank++)
        made->ring_crossings += tt_placement_is_remote(made, rank, (rank + 1) % ranks);
    *placement = made;
    return TUTTI_OK;
}

static void free_hierarchy(tt_hierarchy *hierarchy)
{
    free(hierarchy->subtrees);
    free(hierarchy->groups);
    free(hierarchy->preferred_lists);
    free(hierarchy->rank_at);
}

void tt_placement_destroy(tt_placement *placement)
{
    if (!placement)
        return;
    free_hierarchy(&placement->canonical);
    free_hierarchy(&placement->machines);
    free(placement);
}

bool tt_subtree_prefers(const tt_subtree *subtree, int machine)
{
    /* Where ranks are placed in blocks, the preferred machines are consecutive. */
    int lowest = subtree->preferred[0];
    if (subtree->preferred[subtree->preferred_count - 1] - lowest == subtree->preferred_count - 1)
        return machine >= lowest && machine - lowest < subtree->preferred_count;
    int low = 0;
    for (int high = subtree->preferred_count - 1; low < high;) {
        int middle = (low + high) / 2;
        if (subtree->preferred[middle] < machine)
            low = middle + 1;
        else
            high = middle;
    }
    return subtree->preferred[low] == machine;
}
