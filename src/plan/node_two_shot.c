/* Two-shot between machines: each rank owns one block. For a remote rank's block, a node group
 * reduces its inputs and sends the owner one partial. Each result enters a machine once.
 *
 *     2 remote hop + 2 hop + 2 (m - 1) / m S remote byte
 *
 * That is per machine, with one node group each. A machine's ranks relay the remote ranks' blocks
 * round-robin, in passes that put at most one message in a lane. Messages inside a machine are read
 * in the stage that sends them, one pass later, and those between machines in the next stage. */
#include "plan/irregular.h"

static int block_of(const tt_node_view *view, int owner)
{
    return view->root_machine ? tt_node_remote_index(view, view->root_machine, owner) : owner;
}

/* ---- Reducing ---- */

static void send_input(tt_builder *builder, int block, int peer)
{
    tt_builder_move(builder, block, 1, TT_AT(TT_IN, block), TT_AT(TT_PEER, peer), TT_RAW,
                    TT_STEP_ZERO_COPY);
}

static void send_partials(const tt_node_view *view)
{
    tt_builder *builder = view->builder;
    const tt_hierarchy *sums = builder->sums;
    const tt_subtree *group = tt_hierarchy_group(sums, builder->rank);
    int own = tt_hierarchy_index(sums, builder->rank);
    for (int pass = 0; pass < view->remote_ranks + group->size; pass += group->size) {
        for (int distance = 1; distance < group->size; distance++) {
            int peer_index = (own + distance) % group->size;
            if (pass + peer_index < view->remote_ranks)
                send_input(builder, tt_node_remote_rank(view, pass + peer_index),
                           tt_hierarchy_member(sums, group, peer_index));
        }
        int remote_index = pass - group->size + own;
        if (remote_index < 0 || remote_index >= view->remote_ranks)
            continue;
        int owner = tt_node_remote_rank(view, remote_index);
        tt_builder_step(builder, owner, 1, group->size == 1 ? TT_STEP_ZERO_COPY : 0);
        tt_builder_from_group(builder, group, owner);
        tt_builder_to(builder, TT_PEER, owner, tt_form_of_group(group->size));
    }
}

/* Leaves the step open for its destinations. */
static void sum_own_block(const tt_node_view *view, unsigned flags)
{
    tt_builder *builder = view->builder;
    if (tt_irregular_applies(builder)) {
        tt_irregular_sum_by_machine(view, flags);
        return;
    }
    send_partials(view);
    builder->stage++;
    for (int distance = 1; distance < view->own_machine->size; distance++)
        send_input(builder, tt_node_local_peer(view, distance), tt_node_local_peer(view, distance));
    tt_node_open_sum(view, flags);
}

/* ---- Distributing the results ---- */

static bool wants_results(const tt_node_view *view, int rank)
{
    return view->builder->plan.key.kind != TT_REDUCE || rank == view->builder->root;
}

static void to_local_peers(const tt_node_view *view)
{
    for (int distance = 1; distance < view->own_machine->size; distance++)
        if (wants_results(view, tt_node_local_peer(view, distance)))
            tt_builder_to(view->builder, TT_PEER, tt_node_local_peer(view, distance), TT_FINAL);
}

static void to_machine(const tt_node_view *view, const tt_subtree *machine)
{
    if (machine != view->own_machine && machine != view->root_machine)
        tt_builder_to(view->builder, TT_PEER,
                      tt_node_relay(view, view->machines, machine, view->builder->rank), TT_FINAL);
}

static void to_all_ranks(const tt_node_view *view)
{
    int machines = view->machines->top->group_count;
    for (int distance = 1; distance < machines; distance++)
        to_machine(view,
                   view->machines->groups[(view->own_machine->preferred[0] + distance) % machines]);
    to_local_peers(view);
}

static void receive_result(const tt_node_view *view, int owner, int sender, unsigned flags)
{
    int block = block_of(view, owner);
    tt_builder_move(view->builder, block, 1, TT_AT(TT_PEER, sender), TT_AT(TT_OUT, block), TT_FINAL,
                    flags);
}

/* The owner of the block that local rank `index` relays in a pass, or -1. The order is backwards,
 * since the previous machine sends to this one first. */
static int owner_in_pass(const tt_node_view *view, int pass, int index)
{
    int remote_index = (TT_DIVIDE_UP(view->remote_ranks, view->own_machine->size) - 1 - pass) *
                           view->own_machine->size +
                       index;
    if (remote_index < 0 || remote_index >= view->remote_ranks)
        return -1;
    return tt_hierarchy_group(view->machines, tt_node_remote_rank(view, remote_index)) ==
                   view->root_machine
               ? -1
               : tt_node_remote_rank(view, remote_index);
}

static void relay_result(const tt_node_view *view, int owner)
{
    tt_builder *builder = view->builder;
    bool zero_copy = builder->plan.key.kind != TT_REDUCE && view->own_machine->size > 1;
    if (wants_results(view, builder->rank)) {
        receive_result(view, owner, owner, zero_copy ? TT_STEP_ZERO_COPY : 0);
    } else {
        tt_builder_step(builder, owner, 1, 0);
        tt_builder_from(builder, TT_PEER, owner, TT_FINAL);
    }
    to_local_peers(view);
}

/* Follows the step that sends this rank's own block. */
static void collect_results(const tt_node_view *view)
{
    tt_builder *builder = view->builder;
    int size = view->own_machine->size;
    int own = tt_hierarchy_index(view->machines, builder->rank);
    bool wants = wants_results(view, builder->rank);
    builder->measured = TT_OUT;
    for (int distance = 1; wants && distance < size; distance++)
        receive_result(view, tt_node_local_peer(view, -distance),
                       tt_node_local_peer(view, -distance), 0);
    builder->stage++;
    for (int pass = 0; pass <= TT_DIVIDE_UP(view->remote_ranks, size); pass++) {
        if (owner_in_pass(view, pass, own) >= 0)
            relay_result(view, owner_in_pass(view, pass, own));
        for (int distance = 1; wants && distance < size; distance++) {
            int owner = owner_in_pass(view, pass - 1, (own + size - distance) % size);
            if (owner >= 0)
                receive_result(view, owner, tt_node_local_peer(view, -distance), 0);
        }
    }
}

/* ---- The collectives ---- */

static void allreduce(tt_builder *builder)
{
    tt_node_view view = tt_node_view_of(builder, true, 4, 2);
    sum_own_block(&view, TT_STEP_ZERO_COPY);
    tt_builder_to(builder, TT_OUT, builder->rank, TT_FINAL);
    to_all_ranks(&view);
    collect_results(&view);
}

static void reduce_scatter(tt_builder *builder)
{
    tt_node_view view = tt_node_view_of(builder, true, 2, 1);
    sum_own_block(&view, 0);
    tt_builder_to(builder, TT_OUT, 0, TT_FINAL);
}

static void reduce(tt_builder *builder)
{
    tt_node_view view = tt_node_view_of(builder, true, 4, 2);
    const tt_subtree *root_machine = tt_hierarchy_group(view.machines, builder->root);
    sum_own_block(&view, 0);
    if (builder->rank == builder->root)
        tt_builder_to(builder, TT_OUT, builder->rank, TT_FINAL);
    to_machine(&view, root_machine);
    to_local_peers(&view);
    if (view.own_machine == root_machine)
        collect_results(&view);
}

static void allgather(tt_builder *builder)
{
    tt_node_view view = tt_node_view_of(builder, true, 2, 1);
    tt_builder_step(builder, 0, 1, TT_STEP_ZERO_COPY);
    tt_builder_from(builder, TT_IN, 0, TT_FINAL);
    to_all_ranks(&view);
    tt_builder_move(builder, 0, 1, TT_AT(TT_IN, 0), TT_AT(TT_OUT, builder->rank), TT_FINAL, 0);
    collect_results(&view);
}

/* The root sends every block to its machine's ranks, which relay them to their owners. */
static void scatter_from_root(const tt_node_view *view)
{
    tt_builder *builder = view->builder;
    for (int block = 0; block < (int)builder->plan.blocks; block++) {
        bool is_relay = block < view->remote_ranks &&
                        tt_node_relay(view, view->machines, view->own_machine,
                                      tt_node_remote_rank(view, block)) == builder->rank;
        if (builder->rank == builder->root) {
            tt_builder_step(builder, block, 1, TT_STEP_ZERO_COPY);
            tt_builder_from(builder, TT_IN, block, TT_FINAL);
            to_local_peers(view);
        } else {
            tt_builder_move(builder, block, 1, TT_AT(TT_PEER, builder->root), TT_AT(TT_OUT, block),
                            TT_FINAL, is_relay ? TT_STEP_ZERO_COPY : 0);
        }
        if (is_relay)
            tt_builder_to(builder, TT_PEER, tt_node_remote_rank(view, block), TT_FINAL);
    }
    if (builder->rank == builder->root)
        tt_builder_move(builder, 0, (int)builder->plan.blocks, TT_AT(TT_IN, 0), TT_AT(TT_OUT, 0),
                        TT_FINAL, 0);
}

static void broadcast(tt_builder *builder)
{
    int machines = builder->placement->machines.top->group_count;
    tt_node_view view = tt_node_view_of(builder, true, 4, machines > 2 ? 2 : 1);
    view.root_machine = tt_hierarchy_group(view.machines, builder->root);
    builder->plan.blocks = (uint32_t)TT_MAX(builder->ranks - view.root_machine->size, 1);
    if (view.own_machine == view.root_machine) {
        scatter_from_root(&view);
        return;
    }
    receive_result(&view, builder->rank,
                   tt_node_relay(&view, view.machines, view.root_machine, builder->rank),
                   builder->plan.blocks > 1 ? TT_STEP_ZERO_COPY : 0);
    to_all_ranks(&view);
    collect_results(&view);
}

const tt_algorithm_info tt_algorithm_node_two_shot = {
    .keeps_order = true,
    .node_aware = true,
    .joins_steps = true,
    .takes_any_shares = true,
    .write = {[TT_ALLREDUCE] = allreduce,
              [TT_REDUCE] = reduce,
              [TT_REDUCE_SCATTER] = reduce_scatter,
              [TT_REDUCE_SCATTERV] = reduce_scatter,
              [TT_BROADCAST] = broadcast,
              [TT_ALLGATHER] = allgather,
              [TT_ALLGATHERV] = allgather},
};
