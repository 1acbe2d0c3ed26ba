/* Two-shot between machines: each rank owns one block. For a remote rank's block, a node group
 * reduces its inputs and sends the owner one partial. Each result enters a machine once.
 *
 *     2 remote hop + 2 hop + 2 (m - 1) / m S remote byte
 *
 * That is per machine, with one node group each. A machine's ranks relay the remote ranks' blocks
 * round-robin, in passes that put at most one message in a lane. Messages inside a machine are read
 * in the stage that sends them, one pass later, and those between machines in the next stage. */
#include "plan/builder.h"

typedef struct {
    tt_builder *builder;
    const tt_hierarchy *machines;
    const tt_subtree *own_machine;
    const tt_subtree *root_machine; /* in a broadcast, where it owns no block; else NULL */
    int remote_ranks;
} context;

static context context_init(tt_builder *builder, uint32_t hops, uint32_t remote_hops)
{
    const tt_hierarchy *machines = &builder->placement->machines;
    const tt_subtree *own_machine = tt_hierarchy_group(machines, builder->rank);
    builder->plan.blocks = (uint32_t)builder->ranks;
    builder->plan.hops = hops;
    builder->remote_hops = remote_hops;
    return (context){builder, machines, own_machine, NULL, builder->ranks - own_machine->size};
}

/* Remote ranks are numbered from the next machine on, so that the machines start on different
 * targets. */
static int remote_rank(const context *ctx, int remote_index)
{
    return ctx->machines
        ->rank_at[(ctx->own_machine->first + ctx->own_machine->size + remote_index) %
                  ctx->builder->ranks];
}

static int remote_index_of(const context *ctx, const tt_subtree *machine, int rank)
{
    int ranks = ctx->builder->ranks;
    return (ctx->machines->position_of[rank] + ranks - machine->first - machine->size) % ranks;
}

/* The member of a node group that relays a remote rank's block. */
static int relay_for(const context *ctx, const tt_hierarchy *hierarchy, const tt_subtree *group,
                     int owner)
{
    const tt_subtree *machine = ctx->machines->groups[group->preferred[0]];
    return tt_hierarchy_member(hierarchy, group,
                               remote_index_of(ctx, machine, owner) % group->size);
}

static int block_of(const context *ctx, int owner)
{
    return ctx->root_machine ? remote_index_of(ctx, ctx->root_machine, owner) : owner;
}

/* ---- Reducing ---- */

static void send_input(tt_builder *builder, int block, int peer)
{
    tt_builder_move(builder, block, 1, TT_AT(TT_IN, block), TT_AT(TT_PEER, peer), TT_RAW,
                    TT_STEP_ZERO_COPY);
}

static void send_partials(const context *ctx)
{
    tt_builder *builder = ctx->builder;
    const tt_hierarchy *sums = builder->sums;
    const tt_subtree *group = tt_hierarchy_group(sums, builder->rank);
    int own = tt_hierarchy_index(sums, builder->rank);
    for (int pass = 0; pass < ctx->remote_ranks + group->size; pass += group->size) {
        for (int distance = 1; distance < group->size; distance++) {
            int peer_index = (own + distance) % group->size;
            if (pass + peer_index < ctx->remote_ranks)
                send_input(builder, remote_rank(ctx, pass + peer_index),
                           tt_hierarchy_member(sums, group, peer_index));
        }
        int remote_index = pass - group->size + own;
        if (remote_index < 0 || remote_index >= ctx->remote_ranks)
            continue;
        int owner = remote_rank(ctx, remote_index);
        tt_builder_step(builder, owner, 1, group->size == 1 ? TT_STEP_ZERO_COPY : 0);
        tt_builder_from_group(builder, group, owner);
        tt_builder_to(builder, TT_PEER, owner, tt_form_of_group(group->size));
    }
}

static bool is_local(const context *ctx, const tt_subtree *group)
{
    return group->preferred[0] == ctx->own_machine->preferred[0];
}

/* Whether the step that combines `whole` takes the two halves of `part` as separate sources. */
static bool is_divided(const tt_subtree *part, const tt_subtree *whole)
{
    return part->left && (part == whole || whole->is_canonical);
}

static bool needs_a_step(const context *ctx, const tt_subtree *part)
{
    return part->left || (part->size > 1 && is_local(ctx, part));
}

/* NOLINTBEGIN(misc-no-recursion): these follow the tree, whose depth is logarithmic. */
static void open_sum(const context *ctx, const tt_subtree *whole, int scratch, unsigned flags);

static void prepare_parts(const context *ctx, const tt_subtree *part, const tt_subtree *whole,
                          int *scratch)
{
    if (is_divided(part, whole)) {
        prepare_parts(ctx, part->left, whole, scratch);
        prepare_parts(ctx, part->right, whole, scratch);
    } else if (part != whole && needs_a_step(ctx, part)) {
        open_sum(ctx, part, *scratch, 0);
        tt_builder_to(ctx->builder, TT_SCRATCH, (*scratch)++, TT_PARTIAL);
    }
}

static void add_sources(const context *ctx, const tt_subtree *part, const tt_subtree *whole,
                        int *scratch)
{
    tt_builder *builder = ctx->builder;
    if (is_divided(part, whole)) {
        add_sources(ctx, part->left, whole, scratch);
        add_sources(ctx, part->right, whole, scratch);
    } else if (part != whole && needs_a_step(ctx, part)) {
        tt_builder_from(builder, TT_SCRATCH, (*scratch)++, TT_PARTIAL);
    } else if (is_local(ctx, part)) {
        tt_builder_from_group(builder, part, builder->rank);
    } else {
        tt_builder_from(builder, TT_PEER, relay_for(ctx, builder->sums, part, builder->rank),
                        tt_form_of_group(part->size));
    }
}

/* Opens the step that sums a subtree for this rank's block. It uses scratch from `scratch` on. */
static void open_sum(const context *ctx, const tt_subtree *whole, int scratch, unsigned flags)
{
    int next = scratch;
    prepare_parts(ctx, whole, whole, &next);
    tt_builder_step(ctx->builder, ctx->builder->rank, 1, flags);
    add_sources(ctx, whole, whole, &scratch);
}
/* NOLINTEND(misc-no-recursion) */

static int local_peer(const context *ctx, int distance)
{
    int own = tt_hierarchy_index(ctx->machines, ctx->builder->rank);
    return tt_hierarchy_member(ctx->machines, ctx->own_machine,
                               (own + ctx->own_machine->size + distance) % ctx->own_machine->size);
}

/* Leaves the step open for its destinations. */
static void sum_own_block(const context *ctx, unsigned flags)
{
    tt_builder *builder = ctx->builder;
    builder->plan.partials = builder->sums->top->left && builder->sums->largest_group > 1;
    send_partials(ctx);
    builder->stage++;
    for (int distance = 1; distance < ctx->own_machine->size; distance++)
        send_input(builder, local_peer(ctx, distance), local_peer(ctx, distance));
    open_sum(ctx, builder->sums->top, 0, flags);
}

/* ---- Distributing the results ---- */

static bool wants_results(const context *ctx, int rank)
{
    return ctx->builder->plan.key.kind != TT_REDUCE || rank == ctx->builder->root;
}

static void to_local_peers(const context *ctx)
{
    for (int distance = 1; distance < ctx->own_machine->size; distance++)
        if (wants_results(ctx, local_peer(ctx, distance)))
            tt_builder_to(ctx->builder, TT_PEER, local_peer(ctx, distance), TT_FINAL);
}

static void to_machine(const context *ctx, const tt_subtree *machine)
{
    if (machine != ctx->own_machine && machine != ctx->root_machine)
        tt_builder_to(ctx->builder, TT_PEER,
                      relay_for(ctx, ctx->machines, machine, ctx->builder->rank), TT_FINAL);
}

static void to_all_ranks(const context *ctx)
{
    int machines = ctx->machines->top->group_count;
    for (int distance = 1; distance < machines; distance++)
        to_machine(ctx,
                   ctx->machines->groups[(ctx->own_machine->preferred[0] + distance) % machines]);
    to_local_peers(ctx);
}

static void receive_result(const context *ctx, int owner, int sender, unsigned flags)
{
    int block = block_of(ctx, owner);
    tt_builder_move(ctx->builder, block, 1, TT_AT(TT_PEER, sender), TT_AT(TT_OUT, block), TT_FINAL,
                    flags);
}

/* The owner of the block that local rank `index` relays in a pass, or -1. The order is backwards,
 * since the previous machine sends to this one first. */
static int owner_in_pass(const context *ctx, int pass, int index)
{
    int remote_index = (TT_DIVIDE_UP(ctx->remote_ranks, ctx->own_machine->size) - 1 - pass) *
                           ctx->own_machine->size +
                       index;
    if (remote_index < 0 || remote_index >= ctx->remote_ranks)
        return -1;
    return tt_hierarchy_group(ctx->machines, remote_rank(ctx, remote_index)) == ctx->root_machine
               ? -1
               : remote_rank(ctx, remote_index);
}

static void relay_result(const context *ctx, int owner)
{
    tt_builder *builder = ctx->builder;
    bool zero_copy = builder->plan.key.kind != TT_REDUCE && ctx->own_machine->size > 1;
    if (wants_results(ctx, builder->rank)) {
        receive_result(ctx, owner, owner, zero_copy ? TT_STEP_ZERO_COPY : 0);
    } else {
        tt_builder_step(builder, owner, 1, 0);
        tt_builder_from(builder, TT_PEER, owner, TT_FINAL);
    }
    to_local_peers(ctx);
}

/* Follows the step that sends this rank's own block. */
static void collect_results(const context *ctx)
{
    tt_builder *builder = ctx->builder;
    int size = ctx->own_machine->size;
    int own = tt_hierarchy_index(ctx->machines, builder->rank);
    bool wants = wants_results(ctx, builder->rank);
    builder->measured = TT_OUT;
    for (int distance = 1; wants && distance < size; distance++)
        receive_result(ctx, local_peer(ctx, -distance), local_peer(ctx, -distance), 0);
    builder->stage++;
    for (int pass = 0; pass <= TT_DIVIDE_UP(ctx->remote_ranks, size); pass++) {
        if (owner_in_pass(ctx, pass, own) >= 0)
            relay_result(ctx, owner_in_pass(ctx, pass, own));
        for (int distance = 1; wants && distance < size; distance++) {
            int owner = owner_in_pass(ctx, pass - 1, (own + size - distance) % size);
            if (owner >= 0)
                receive_result(ctx, owner, local_peer(ctx, -distance), 0);
        }
    }
}

/* ---- The collectives ---- */

static void allreduce(tt_builder *builder)
{
    context ctx = context_init(builder, 4, 2);
    sum_own_block(&ctx, TT_STEP_ZERO_COPY);
    tt_builder_to(builder, TT_OUT, builder->rank, TT_FINAL);
    to_all_ranks(&ctx);
    collect_results(&ctx);
}

static void reduce_scatter(tt_builder *builder)
{
    context ctx = context_init(builder, 2, 1);
    sum_own_block(&ctx, 0);
    tt_builder_to(builder, TT_OUT, 0, TT_FINAL);
}

static void reduce(tt_builder *builder)
{
    context ctx = context_init(builder, 4, 2);
    const tt_subtree *root_machine = tt_hierarchy_group(ctx.machines, builder->root);
    sum_own_block(&ctx, 0);
    if (builder->rank == builder->root)
        tt_builder_to(builder, TT_OUT, builder->rank, TT_FINAL);
    to_machine(&ctx, root_machine);
    to_local_peers(&ctx);
    if (ctx.own_machine == root_machine)
        collect_results(&ctx);
}

static void allgather(tt_builder *builder)
{
    context ctx = context_init(builder, 2, 1);
    tt_builder_step(builder, 0, 1, TT_STEP_ZERO_COPY);
    tt_builder_from(builder, TT_IN, 0, TT_FINAL);
    to_all_ranks(&ctx);
    tt_builder_move(builder, 0, 1, TT_AT(TT_IN, 0), TT_AT(TT_OUT, builder->rank), TT_FINAL, 0);
    collect_results(&ctx);
}

/* The root sends every block to its machine's ranks, which relay them to their owners. */
static void scatter_from_root(const context *ctx)
{
    tt_builder *builder = ctx->builder;
    for (int block = 0; block < (int)builder->plan.blocks; block++) {
        bool is_relay = block < ctx->remote_ranks &&
                        relay_for(ctx, ctx->machines, ctx->own_machine, remote_rank(ctx, block)) ==
                            builder->rank;
        if (builder->rank == builder->root) {
            tt_builder_step(builder, block, 1, TT_STEP_ZERO_COPY);
            tt_builder_from(builder, TT_IN, block, TT_FINAL);
            to_local_peers(ctx);
        } else {
            tt_builder_move(builder, block, 1, TT_AT(TT_PEER, builder->root), TT_AT(TT_OUT, block),
                            TT_FINAL, is_relay ? TT_STEP_ZERO_COPY : 0);
        }
        if (is_relay)
            tt_builder_to(builder, TT_PEER, remote_rank(ctx, block), TT_FINAL);
    }
    if (builder->rank == builder->root)
        tt_builder_move(builder, 0, (int)builder->plan.blocks, TT_AT(TT_IN, 0), TT_AT(TT_OUT, 0),
                        TT_FINAL, 0);
}

static void broadcast(tt_builder *builder)
{
    int machines = builder->placement->machines.top->group_count;
    context ctx = context_init(builder, 4, machines > 2 ? 2 : 1);
    ctx.root_machine = tt_hierarchy_group(ctx.machines, builder->root);
    builder->plan.blocks = (uint32_t)TT_MAX(builder->ranks - ctx.root_machine->size, 1);
    if (ctx.own_machine == ctx.root_machine) {
        scatter_from_root(&ctx);
        return;
    }
    receive_result(&ctx, builder->rank,
                   relay_for(&ctx, ctx.machines, ctx.root_machine, builder->rank),
                   builder->plan.blocks > 1 ? TT_STEP_ZERO_COPY : 0);
    to_all_ranks(&ctx);
    collect_results(&ctx);
}

const tt_algorithm_info tt_algorithm_node_two_shot = {
    .keeps_order = true,
    .node_aware = true,
    .joins_steps = true,
    .write = {[TT_ALLREDUCE] = allreduce,
              [TT_REDUCE] = reduce,
              [TT_REDUCE_SCATTER] = reduce_scatter,
              [TT_REDUCE_SCATTERV] = reduce_scatter,
              [TT_BROADCAST] = broadcast,
              [TT_ALLGATHER] = allgather,
              [TT_ALLGATHERV] = allgather},
};
