/* Ring: blocks pass from neighbour to neighbour, on several channels that share no lane.
 *
 *     all-reduce                   2 (n - 1) hop + 2 (n - 1) / n S byte
 *     reduce-scatter, all-gather   floor(n / 2) hop + (n - 1) S byte
 *     broadcast, reduce            (n - 1) hop + S byte
 *
 * A vector is cut between the channels, which go round with strides 1, -1, s and -s. A rank's part
 * is a single block, so there the two directions each carry it half way round. */
#include "plan/builder.h"

/* Every channel adds n blocks to an all-reduce, so large rings keep to the two directions. */
enum { MAX_CHANNELS = 4, MAX_RANKS_FOR_STRIDES = 32 };

typedef struct {
    int count;
    int strides[MAX_CHANNELS];
} channels;

static bool visits_all_ranks(int stride, int ranks)
{
    while (stride) {
        int rest = ranks % stride;
        ranks = stride;
        stride = rest;
    }
    return ranks == 1;
}

/* Longer strides would cross between machines more often. */
static channels channels_for(const tt_builder *builder)
{
    int ranks = builder->ranks;
    channels found = {ranks > 2 ? 2 : 1, {1, -1}};
    if (ranks > MAX_RANKS_FOR_STRIDES || builder->placement)
        return found;
    for (int stride = 2; 2 * stride < ranks; stride++)
        if (visits_all_ranks(stride, ranks))
            return (channels){MAX_CHANNELS, {1, -1, stride, -stride}};
    return found;
}

static void set_hops(tt_builder *builder, int hops)
{
    int64_t crossings = builder->placement ? builder->placement->ring_crossings : 0;
    builder->plan.hops = (uint32_t)hops;
    builder->remote_hops = (uint32_t)TT_DIVIDE_UP(hops * crossings, builder->ranks);
}

/* Opens a step that adds this rank's input to those of the `before` ranks behind it. */
static void accumulate(tt_builder *builder, int block, int stride, int before, unsigned flags)
{
    tt_builder_step(builder, block, 1, before == 0 ? TT_STEP_ZERO_COPY : flags);
    if (before > 0)
        tt_builder_from(builder, TT_PEER, tt_builder_peer(builder, -stride),
                        tt_form_of_group(before));
    tt_builder_from(builder, TT_IN, block, TT_RAW);
}

static void relay_sum(tt_builder *builder, int block, int stride, int before)
{
    accumulate(builder, block, stride, before, 0);
    tt_builder_to(builder, TT_PEER, tt_builder_peer(builder, stride), tt_form_of_group(before + 1));
}

static void relay_result(tt_builder *builder, int block, int stride, bool onward)
{
    tt_builder_move(builder, block, 1, TT_AT(TT_PEER, tt_builder_peer(builder, -stride)),
                    TT_AT(TT_OUT, block), TT_FINAL, onward ? TT_STEP_ZERO_COPY : 0);
    if (onward)
        tt_builder_to(builder, TT_PEER, tt_builder_peer(builder, stride), TT_FINAL);
}

static void allreduce(tt_builder *builder)
{
    int ranks = builder->ranks;
    int hops = 2 * (ranks - 1);
    channels ring = channels_for(builder);
    builder->plan.blocks = (uint32_t)(ring.count * ranks);
    set_hops(builder, hops);
    builder->plan.partials = ranks > 2;
    for (int hop = 0; hop <= hops; hop++) {
        for (int channel = 0; channel < ring.count; channel++) {
            int stride = ring.strides[channel];
            int block = channel * ranks + tt_builder_peer(builder, -(int64_t)(hop + 1) * stride);
            if (hop < ranks - 1) {
                relay_sum(builder, block, stride, hop);
            } else if (hop == ranks - 1) {
                accumulate(builder, block, stride, hop, TT_STEP_ZERO_COPY);
                tt_builder_to(builder, TT_OUT, block, TT_FINAL);
                tt_builder_to(builder, TT_PEER, tt_builder_peer(builder, stride), TT_FINAL);
            } else {
                relay_result(builder, block, stride, hop < hops);
            }
        }
    }
}

/* How many ranks a part passes in one direction. */
static int half_ring(const tt_builder *builder, int direction)
{
    return direction > 0 ? builder->ranks / 2 : (builder->ranks - 1) / 2;
}

static void reduce_scatter(tt_builder *builder)
{
    int hops = half_ring(builder, 1);
    set_hops(builder, hops);
    builder->plan.partials = hops > 1;
    for (int hop = 0; hop < hops; hop++) {
        for (int direction = 1; direction >= -1; direction -= 2) {
            int ahead = half_ring(builder, direction) - hop;
            if (ahead > 0)
                relay_sum(builder, tt_builder_peer(builder, (int64_t)direction * ahead), direction,
                          hop);
        }
    }
    accumulate(builder, builder->rank, 1, hops, 0);
    if (half_ring(builder, -1) > 0)
        tt_builder_from(builder, TT_PEER, tt_builder_peer(builder, 1),
                        tt_form_of_group(half_ring(builder, -1)));
    tt_builder_to(builder, TT_OUT, 0, TT_FINAL);
}

static void allgather(tt_builder *builder)
{
    int hops = half_ring(builder, 1);
    set_hops(builder, hops);
    tt_builder_move(builder, 0, 1, TT_AT(TT_IN, 0), TT_AT(TT_PEER, tt_builder_peer(builder, 1)),
                    TT_FINAL, TT_STEP_ZERO_COPY);
    if (half_ring(builder, -1) > 0)
        tt_builder_to(builder, TT_PEER, tt_builder_peer(builder, -1), TT_FINAL);
    tt_builder_move(builder, 0, 1, TT_AT(TT_IN, 0), TT_AT(TT_OUT, builder->rank), TT_FINAL, 0);

    builder->measured = TT_OUT;
    for (int hop = 1; hop <= hops; hop++)
        for (int direction = 1; direction >= -1; direction -= 2)
            if (hop <= half_ring(builder, direction))
                relay_result(builder, tt_builder_peer(builder, -(int64_t)direction * hop),
                             direction, hop < half_ring(builder, direction));
}

static void broadcast_link(tt_builder *builder, int block, int stride, int position)
{
    if (position > 0) {
        relay_result(builder, block, stride, position < builder->ranks - 1);
        return;
    }
    tt_builder_move(builder, block, 1, TT_AT(TT_IN, block),
                    TT_AT(TT_PEER, tt_builder_peer(builder, stride)), TT_FINAL, TT_STEP_ZERO_COPY);
    tt_builder_move(builder, block, 1, TT_AT(TT_IN, block), TT_AT(TT_OUT, block), TT_FINAL, 0);
}

static void reduce_link(tt_builder *builder, int block, int stride, int position)
{
    if (position < builder->ranks - 1) {
        relay_sum(builder, block, stride, position);
        return;
    }
    accumulate(builder, block, stride, position, 0);
    tt_builder_to(builder, TT_OUT, block, TT_FINAL);
}

/* Each channel is a chain that starts or ends at the root. A rank has a different position in
 * each, so without lags one chain would hold up the others; then there is only one. */
static void chains(tt_builder *builder)
{
    bool reduces = builder->plan.key.kind == TT_REDUCE;
    channels ring = channels_for(builder);
    if (!builder->plan.key.pipelined || builder->ranks - 1 > UINT8_MAX)
        ring.count = 1;
    builder->plan.blocks = (uint32_t)ring.count;
    set_hops(builder, builder->ranks - 1);
    builder->plan.partials = reduces && builder->ranks > 2;
    for (int position = 0; position < builder->ranks; position++) {
        builder->stage = ring.count > 1 ? position : 0;
        int64_t from_root = reduces ? position + 1 : position;
        for (int channel = 0; channel < ring.count; channel++) {
            int stride = ring.strides[channel];
            if (tt_builder_rank_at(builder, builder->root, from_root * stride) == builder->rank)
                (reduces ? reduce_link : broadcast_link)(builder, channel, stride, position);
        }
    }
}

const tt_algorithm_info tt_algorithm_ring = {
    .scratch_free = true,
    .write = {[TT_ALLREDUCE] = allreduce,
              [TT_REDUCE] = chains,
              [TT_REDUCE_SCATTER] = reduce_scatter,
              [TT_REDUCE_SCATTERV] = reduce_scatter,
              [TT_BROADCAST] = chains,
              [TT_ALLGATHER] = allgather,
              [TT_ALLGATHERV] = allgather},
};
