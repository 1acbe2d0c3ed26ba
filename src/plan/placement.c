#include "plan/placement.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/rank_set.h"

_Static_assert(TT_MAX_RANKS <= TT_MOST_PLACED_RANKS, "every job can be placed");

/* A hierarchy is the canonical tree over a row of units: ranks, or machines. */
typedef struct {
    tt_hierarchy *hierarchy;
    const tt_topology *topology;
    int ranks;
    const int *starts; /* each unit's first position, and one more; NULL if units are ranks */
    int group_count;
    int crew_count;
} growth;

static int machine_at(const growth *g, int position)
{
    return tt_topology_machine(g->topology, g->hierarchy->rank_at[position]);
}

static bool is_on_one_machine(const growth *g, const tt_group *group)
{
    for (int i = 1; i < group->size; i++)
        if (machine_at(g, group->first + i) != machine_at(g, group->first))
            return false;
    return true;
}

static void make_crew(growth *g, tt_group *crew, uint16_t *homes)
{
    tt_hierarchy *hierarchy = g->hierarchy;
    homes[0] = (uint16_t)machine_at(g, crew->first);
    crew->home_count = crew->crews = 1;
    crew->even = true;
    for (int i = 0; i < crew->size; i++)
        hierarchy->crew_of[tt_hierarchy_member(hierarchy, crew, i)] = g->crew_count;
    hierarchy->crews[g->crew_count++] = crew;
    hierarchy->largest_crew = TT_MAX(hierarchy->largest_crew, crew->size);
}

static int merge_homes(const tt_group *left, const tt_group *right, bool shared_only,
                       uint16_t *homes)
{
    int count = 0;
    for (int l = 0, r = 0; l < left->home_count || r < right->home_count;) {
        int of_left = l < left->home_count ? left->homes[l] : INT32_MAX;
        int of_right = r < right->home_count ? right->homes[r] : INT32_MAX;
        if (!shared_only || of_left == of_right)
            homes[count++] = (uint16_t)TT_MIN(of_left, of_right);
        l += of_left <= of_right;
        r += of_right <= of_left;
    }
    return count;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the number of ranks. */
static const tt_group *grow(growth *g, int first_unit, int end_unit, int depth)
{
    tt_group *group = &g->hierarchy->groups[g->group_count++];
    group->first = g->starts ? g->starts[first_unit] : first_unit;
    group->size = (g->starts ? g->starts[end_unit] : end_unit) - group->first;
    uint16_t *homes = g->hierarchy->home_lists + (size_t)depth * (size_t)g->ranks + first_unit;
    group->homes = homes;
    if (is_on_one_machine(g, group)) {
        make_crew(g, group, homes);
        return group;
    }
    int middle = first_unit + (1 << tt_log2_down(end_unit - first_unit - 1));
    const tt_group *left = group->left = grow(g, first_unit, middle, depth + 1);
    const tt_group *right = group->right = grow(g, middle, end_unit, depth + 1);
    group->crews = left->crews + right->crews;
    group->height = 1 + TT_MAX(left->height, right->height);
    group->even = left->even && right->even && left->crews == 1 << tt_log2_down(group->crews - 1);
    group->home_count = merge_homes(left, right, true, homes);
    if (group->home_count == 0)
        group->home_count = merge_homes(left, right, false, homes);
    return group;
}

/* `counts` is zeroed, and has room for the largest crew and one more. */
static void deal(const tt_hierarchy *hierarchy, int *counts)
{
    int crews = hierarchy->top->crews;
    for (int crew = 0; crew < crews; crew++)
        for (int i = 0; i < hierarchy->crews[crew]->size; i++)
            counts[i + 1]++;
    for (int i = 1; i < hierarchy->largest_crew; i++)
        counts[i] += counts[i - 1];
    int bits = tt_log2_up(crews);
    for (int turn = 0; turn < 1 << bits; turn++) {
        int crew = tt_reverse_bits(turn, bits);
        for (int i = 0; crew < crews && i < hierarchy->crews[crew]->size; i++)
            hierarchy->dealt[counts[i]++] =
                tt_hierarchy_member(hierarchy, hierarchy->crews[crew], i);
    }
}

/* Lines the ranks up by machine, and leaves each machine's first position in `starts`. */
static void sort_by_machine(const growth *g, int *starts)
{
    for (int rank = 0; rank < g->ranks; rank++)
        g->hierarchy->position_of[rank] = starts[tt_topology_machine(g->topology, rank) + 1]++;
    for (int machine = 0; machine < g->ranks; machine++)
        starts[machine + 1] += starts[machine];
    for (int rank = 0; rank < g->ranks; rank++)
        g->hierarchy->position_of[rank] += starts[tt_topology_machine(g->topology, rank)];
}

static tutti_status build(tt_hierarchy *hierarchy, const tt_topology *topology, int ranks,
                          bool by_machine)
{
    int machines = TT_MAX(topology->machines, 1);
    int units = by_machine ? machines : ranks;
    size_t count = (size_t)ranks;
    hierarchy->groups = calloc(2 * (size_t)units, sizeof(tt_group));
    hierarchy->crews = calloc((size_t)units, sizeof(tt_group *));
    hierarchy->home_lists = calloc(count * (size_t)(tt_log2_up(units) + 1), sizeof(uint16_t));
    hierarchy->rank_at = calloc(4 * count, sizeof(int));
    int *starts = calloc(2 * (count + 1), sizeof(int));
    if (!hierarchy->groups || !hierarchy->crews || !hierarchy->home_lists || !hierarchy->rank_at ||
        !starts) {
        free(starts);
        return TT_FAIL_SYSTEM("cannot allocate the placement of %d ranks", ranks);
    }
    hierarchy->position_of = hierarchy->rank_at + count;
    hierarchy->crew_of = hierarchy->position_of + count;
    hierarchy->dealt = hierarchy->crew_of + count;

    growth g = {hierarchy, topology, ranks, by_machine ? starts : NULL, 0, 0};
    for (int rank = 0; rank < ranks; rank++)
        hierarchy->position_of[rank] = rank;
    if (by_machine)
        sort_by_machine(&g, starts);
    for (int rank = 0; rank < ranks; rank++)
        hierarchy->rank_at[hierarchy->position_of[rank]] = rank;
    hierarchy->top = grow(&g, 0, units, 0);
    deal(hierarchy, starts + count + 1);
    free(starts);

    hierarchy->regular = g.crew_count == machines;
    for (int crew = 0; crew < g.crew_count - 1; crew++)
        hierarchy->regular &= hierarchy->crews[crew]->size == hierarchy->largest_crew;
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
        made->seams += tt_placement_apart(made, rank, (rank + 1) % ranks);
    *placement = made;
    return TUTTI_OK;
}

static void free_hierarchy(tt_hierarchy *hierarchy)
{
    free(hierarchy->groups);
    free(hierarchy->crews);
    free(hierarchy->home_lists);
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

bool tt_group_has_home(const tt_group *group, int machine)
{
    /* Where ranks are placed in blocks, the homes are consecutive. */
    int lowest = group->homes[0];
    if (group->homes[group->home_count - 1] - lowest == group->home_count - 1)
        return machine >= lowest && machine - lowest < group->home_count;
    int low = 0;
    for (int high = group->home_count - 1; low < high;) {
        int middle = (low + high) / 2;
        if (group->homes[middle] < machine)
            low = middle + 1;
        else
            high = middle;
    }
    return group->homes[low] == machine;
}
