/* Two-shot: each rank owns one block of the vector. The first exchange brings every block to its
 * owner, and the second spreads the results.
 *
 *     2 hop + 2 (n - 1) / n S byte
 *
 * Inputs allow zero copy even in place: a block is overwritten only by its owner's result. */
#include "plan/direct.h"

static void sum_own_block(tt_builder *builder, unsigned flags)
{
    builder->plan.blocks = (uint32_t)builder->ranks;
    builder->plan.hops = 2;
    tt_direct_sum_own_block(builder, flags);
}

static void allreduce(tt_builder *builder)
{
    sum_own_block(builder, TT_STEP_ZERO_COPY);
    tt_builder_to(builder, TT_OUT, builder->rank, TT_FINAL);
    tt_builder_to_others(builder, TT_FINAL);
    builder->stage = 2;
    tt_direct_gather(builder, true);
}

static void reduce(tt_builder *builder)
{
    sum_own_block(builder, 0);
    if (builder->rank != builder->root) {
        tt_builder_to(builder, TT_PEER, builder->root, TT_FINAL);
        return;
    }
    tt_builder_to(builder, TT_OUT, builder->rank, TT_FINAL);
    builder->stage = 2;
    tt_direct_gather(builder, false);
}

/* The root owns no block of a broadcast, since it already sends the whole vector. */
static int owner_of(const tt_builder *builder, int block)
{
    return tt_builder_rank_at(builder, builder->root, block + 1);
}

static void broadcast_as_root(tt_builder *builder, int blocks)
{
    for (int block = 0; block < blocks; block++)
        tt_builder_move(builder, block, 1, TT_AT(TT_IN, block),
                        TT_AT(TT_PEER, owner_of(builder, block)), TT_FINAL, TT_STEP_ZERO_COPY);
    tt_builder_move(builder, 0, blocks, TT_AT(TT_IN, 0), TT_AT(TT_OUT, 0), TT_FINAL, 0);
}

static void broadcast(tt_builder *builder)
{
    int blocks = builder->ranks - 1;
    builder->plan.blocks = (uint32_t)blocks;
    builder->plan.hops = blocks > 1 ? 2 : 1;
    if (builder->rank == builder->root) {
        broadcast_as_root(builder, blocks);
        return;
    }

    int own = tt_builder_peer(builder, -builder->root - 1);
    builder->stage = 1;
    tt_builder_move(builder, own, 1, TT_AT(TT_PEER, builder->root), TT_AT(TT_OUT, own), TT_FINAL,
                    blocks > 1 ? TT_STEP_ZERO_COPY : 0);
    for (int i = 1; i < blocks; i++)
        tt_builder_to(builder, TT_PEER, owner_of(builder, (own + i) % blocks), TT_FINAL);

    builder->stage = 2;
    for (int i = 1; i < blocks; i++) {
        int block = (own + blocks - i) % blocks;
        tt_builder_move(builder, block, 1, TT_AT(TT_PEER, owner_of(builder, block)),
                        TT_AT(TT_OUT, block), TT_FINAL, 0);
    }
}

const tt_algorithm_info tt_algorithm_two_shot = {
    .keeps_order = true,
    .scratch_free = true,
    .direct_phases = 2,
    .joins_steps = true,
    .takes_any_shares = true,
    .write = {[TT_ALLREDUCE] = allreduce, [TT_REDUCE] = reduce, [TT_BROADCAST] = broadcast},
};
