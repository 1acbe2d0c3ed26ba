/* One-shot between machines: every rank sums the whole vector. It takes its machine's inputs, and
 * one partial from each node group of the other machines.
 *
 *     remote hop + hop + (n - n / m) S remote byte
 *
 * That is per machine, with one node group each. */
#include "plan/node_direct.h"

static void to_remote_ranks(const tt_node_view *view, const tt_subtree *group)
{
    tt_builder *builder = view->builder;
    for (int index = tt_hierarchy_index(builder->sums, builder->rank); index < view->remote_ranks;
         index += group->size)
        tt_builder_to(builder, TT_PEER, tt_node_remote_rank(view, index),
                      tt_form_of_group(group->size));
}

static void allreduce(tt_builder *builder)
{
    tt_node_view view = tt_node_view_of(builder, false, 2, 1);
    const tt_subtree *group = tt_hierarchy_group(builder->sums, builder->rank);
    tt_builder_step(builder, 0, 1, 0);
    tt_builder_from(builder, TT_IN, 0, TT_RAW);
    for (int distance = 1; distance < view.own_machine->size; distance++)
        tt_builder_to(builder, TT_PEER, tt_node_local_peer(&view, distance), TT_RAW);
    if (group->size == 1) {
        to_remote_ranks(&view, group);
    } else if (view.remote_ranks > 0) {
        tt_builder_step(builder, 0, 1, 0);
        tt_builder_from_group(builder, group, 0);
        tt_builder_to(builder, TT_SCRATCH, 0, TT_PARTIAL);
        to_remote_ranks(&view, group);
        view.summed = group;
    }
    tt_node_open_sum(&view, 0);
    tt_builder_to(builder, TT_OUT, 0, TT_FINAL);
}

const tt_algorithm_info tt_algorithm_node_one_shot = {
    .keeps_order = true,
    .node_aware = true,
    .write = {[TT_ALLREDUCE] = allreduce},
};
