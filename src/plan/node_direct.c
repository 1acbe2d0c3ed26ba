#include "plan/node_direct.h"

tt_node_view tt_node_view_of(tt_builder *builder, bool splits, uint32_t hops, uint32_t remote_hops)
{
    const tt_hierarchy *machines = &builder->placement->machines;
    const tt_subtree *own_machine = tt_hierarchy_group(machines, builder->rank);
    builder->plan.blocks = splits ? (uint32_t)builder->ranks : 1;
    builder->plan.hops = hops;
    builder->remote_hops = remote_hops;
    return (tt_node_view){builder, machines, own_machine,
                          .remote_ranks = builder->ranks - own_machine->size,
                          .block = splits ? builder->rank : 0};
}

int tt_node_remote_rank(const tt_node_view *view, int remote_index)
{
    return view->machines
        ->rank_at[(view->own_machine->first + view->own_machine->size + remote_index) %
                  view->builder->ranks];
}

int tt_node_remote_index(const tt_node_view *view, const tt_subtree *machine, int rank)
{
    int ranks = view->builder->ranks;
    return (view->machines->position_of[rank] + ranks - machine->first - machine->size) % ranks;
}

int tt_node_relay(const tt_node_view *view, const tt_hierarchy *hierarchy, const tt_subtree *group,
                  int owner)
{
    const tt_subtree *machine = view->machines->groups[group->preferred[0]];
    return tt_hierarchy_member(hierarchy, group,
                               tt_node_remote_index(view, machine, owner) % group->size);
}

int tt_node_local_peer(const tt_node_view *view, int distance)
{
    int own = tt_hierarchy_index(view->machines, view->builder->rank);
    return tt_hierarchy_member(view->machines, view->own_machine,
                               (own + view->own_machine->size + distance) %
                                   view->own_machine->size);
}

/* ---- The sum ---- */

static bool is_local(const tt_node_view *view, const tt_subtree *group)
{
    return group->preferred[0] == view->own_machine->preferred[0];
}

/* Whether the step that combines `whole` takes the two halves of `part` as separate sources. */
static bool is_divided(const tt_subtree *part, const tt_subtree *whole)
{
    return part->left && (part == whole || whole->is_canonical);
}

static bool needs_a_step(const tt_node_view *view, const tt_subtree *part)
{
    return part->left || (part->size > 1 && is_local(view, part) && part != view->summed);
}

/* NOLINTBEGIN(misc-no-recursion): these follow the tree, whose depth is logarithmic. */
static void open_sum(const tt_node_view *view, const tt_subtree *whole, int scratch,
                     unsigned flags);

static void prepare_parts(const tt_node_view *view, const tt_subtree *part, const tt_subtree *whole,
                          int *scratch)
{
    if (is_divided(part, whole)) {
        prepare_parts(view, part->left, whole, scratch);
        prepare_parts(view, part->right, whole, scratch);
    } else if (part != whole && needs_a_step(view, part)) {
        open_sum(view, part, *scratch, 0);
        tt_builder_to(view->builder, TT_SCRATCH, (*scratch)++, TT_PARTIAL);
    }
}

static void add_sources(const tt_node_view *view, const tt_subtree *part, const tt_subtree *whole,
                        int *scratch)
{
    tt_builder *builder = view->builder;
    if (is_divided(part, whole)) {
        add_sources(view, part->left, whole, scratch);
        add_sources(view, part->right, whole, scratch);
    } else if (part != whole && needs_a_step(view, part)) {
        tt_builder_from(builder, TT_SCRATCH, (*scratch)++, TT_PARTIAL);
    } else if (part == view->summed) {
        tt_builder_from(builder, TT_SCRATCH, 0, TT_PARTIAL);
    } else if (is_local(view, part)) {
        tt_builder_from_group(builder, part, view->block);
    } else {
        tt_builder_from(builder, TT_PEER, tt_node_relay(view, builder->sums, part, builder->rank),
                        tt_form_of_group(part->size));
    }
}

/* Opens the step that sums a subtree for this rank's block. It uses scratch from `scratch` on. */
static void open_sum(const tt_node_view *view, const tt_subtree *whole, int scratch, unsigned flags)
{
    int next = scratch;
    prepare_parts(view, whole, whole, &next);
    tt_builder_step(view->builder, view->block, 1, flags);
    add_sources(view, whole, whole, &scratch);
}
/* NOLINTEND(misc-no-recursion) */

void tt_node_open_sum(const tt_node_view *view, unsigned flags)
{
    const tt_hierarchy *sums = view->builder->sums;
    view->builder->plan.partials = sums->top->left && sums->largest_group > 1;
    open_sum(view, sums->top, view->summed != NULL, flags);
}
