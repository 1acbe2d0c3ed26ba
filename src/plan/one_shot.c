/* One-shot: every byte goes straight to the ranks that need it. It serves every kind of call.
 *
 *     hop + (n - 1) S byte
 *
 * With multicast, a broadcast takes hop + S byte. */
#include "plan/direct.h"
#include "plan/irregular.h"

static void send_to_others(tt_builder *builder, tt_form form, unsigned flags)
{
    tt_builder_step(builder, 0, 1, flags);
    tt_builder_from(builder, TT_IN, 0, form);
    tt_builder_to_others(builder, form);
}

/* A step of its own after the sends, so that it runs while they are being read. */
static void copy_own(tt_builder *builder, int in_block, int out_block)
{
    tt_builder_move(builder, in_block, 1, TT_AT(TT_IN, in_block), TT_AT(TT_OUT, out_block),
                    TT_FINAL, 0);
}

static void send_to_root(tt_builder *builder)
{
    tt_form form = tt_kind_reduces(builder->plan.key.kind) ? TT_RAW : TT_FINAL;
    tt_builder_move(builder, 0, 1, TT_AT(TT_IN, 0), TT_AT(TT_PEER, builder->root), form,
                    TT_STEP_ZERO_COPY);
}

static void receive_from_root(tt_builder *builder)
{
    builder->measured = TT_OUT;
    tt_builder_move(builder, 0, 1, TT_AT(TT_PEER, builder->root), TT_AT(TT_OUT, 0), TT_FINAL, 0);
}

/* The host executor's low-latency path sends the same messages. */
static void allreduce(tt_builder *builder)
{
    if (tt_irregular_applies(builder)) {
        tt_irregular_sum_everywhere(builder);
    } else {
        send_to_others(builder, TT_RAW, TT_STEP_ZERO_COPY_OUT_OF_PLACE);
        builder->stage = 1;
        tt_direct_combine(builder, 0, 0, true);
    }
    tt_builder_to(builder, TT_OUT, 0, TT_FINAL);
}

static void reduce(tt_builder *builder)
{
    if (builder->rank != builder->root) {
        send_to_root(builder);
        return;
    }
    tt_direct_combine(builder, 0, 0, false);
    tt_builder_to(builder, TT_OUT, 0, TT_FINAL);
}

/* Not by multicast, whose messages the lower ranks would have to read too. */
static void scan(tt_builder *builder)
{
    int rank = builder->rank;
    if (rank + 1 < builder->ranks) {
        tt_builder_step(builder, 0, 1, TT_STEP_ZERO_COPY_OUT_OF_PLACE);
        tt_builder_from(builder, TT_IN, 0, TT_RAW);
        for (int higher = rank + 1; higher < builder->ranks; higher++)
            tt_builder_to(builder, TT_PEER, higher, TT_RAW);
    }
    int inputs = tt_kind_reduced_ranks(builder->plan.key.kind, rank, builder->ranks);
    if (inputs == 0)
        return;
    builder->stage = 1;
    tt_builder_step(builder, 0, 1, 0);
    for (int lower = 0; lower < rank; lower++)
        tt_builder_from(builder, TT_PEER, lower, TT_RAW);
    if (inputs > rank)
        tt_builder_from(builder, TT_IN, 0, TT_RAW);
    tt_builder_to(builder, TT_OUT, 0, TT_FINAL);
}

static void reduce_scatter(tt_builder *builder)
{
    tt_direct_sum_own_block(builder, 0);
    tt_builder_to(builder, TT_OUT, 0, TT_FINAL);
}

static void broadcast(tt_builder *builder)
{
    if (builder->rank == builder->root) {
        send_to_others(builder, TT_FINAL, TT_STEP_ZERO_COPY);
        copy_own(builder, 0, 0);
        return;
    }
    tt_location root = TT_AT(tt_builder_others_space(builder), builder->root);
    tt_builder_move(builder, 0, 1, root, TT_AT(TT_OUT, 0), TT_FINAL, 0);
}

static void allgather(tt_builder *builder)
{
    send_to_others(builder, TT_FINAL, TT_STEP_ZERO_COPY);
    copy_own(builder, 0, builder->rank);
    builder->stage = 1;
    tt_direct_gather(builder, true);
}

/* In place, a round's receives overwrite what its sends have already copied out. */
static void alltoall(tt_builder *builder)
{
    tt_direct_scatter(builder, TT_FINAL, TT_STEP_ZERO_COPY_OUT_OF_PLACE);
    copy_own(builder, builder->rank, builder->rank);
    builder->stage = 1;
    tt_direct_gather(builder, false);
}

static void gather(tt_builder *builder)
{
    if (builder->rank != builder->root) {
        send_to_root(builder);
        return;
    }
    copy_own(builder, 0, builder->rank);
    tt_direct_gather(builder, false);
}

static void scatter(tt_builder *builder)
{
    if (builder->rank != builder->root) {
        receive_from_root(builder);
        return;
    }
    tt_direct_scatter(builder, TT_FINAL, TT_STEP_ZERO_COPY);
    copy_own(builder, builder->rank, 0);
}

const tt_algorithm_info tt_algorithm_one_shot = {
    .keeps_order = true,
    .scratch_free = true,
    .direct_phases = 1,
    .joins_steps = true,
    .takes_any_shares = true,
    .write = {[TT_ALLREDUCE] = allreduce,
              [TT_REDUCE] = reduce,
              [TT_REDUCE_SCATTER] = reduce_scatter,
              [TT_REDUCE_SCATTERV] = reduce_scatter,
              [TT_BARRIER] = allreduce,
              [TT_BROADCAST] = broadcast,
              [TT_ALLGATHER] = allgather,
              [TT_ALLGATHERV] = allgather,
              [TT_ALLTOALL] = alltoall,
              [TT_ALLTOALLV] = alltoall,
              [TT_GATHER] = gather,
              [TT_SCATTER] = scatter,
              [TT_GATHERV] = gather,
              [TT_SCATTERV] = scatter,
              [TT_SCAN] = scan,
              [TT_EXSCAN] = scan,
              [TT_SEND] = send_to_root,
              [TT_RECV] = receive_from_root},
};
