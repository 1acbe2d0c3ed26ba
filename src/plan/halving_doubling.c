/* Halving-doubling: partners at distances 1, 2, 4, ... each reduce half of what the two hold, and
 * then swap the results in the opposite order.
 *
 *     2 floor(log2 n) hop + 2 (n - 1) / n S byte      (at most 2 S byte for any n)
 *
 * The ranks form one aligned group for each set bit of n, the largest first: 13 = 8 + 4 + 1. Each
 * group halves by itself, takes in the next smaller group's partials, and passes its own to the
 * next larger one. That is the canonical tree. The results come back the same way. */
#include "plan/doubling_scan.h"

typedef struct {
    int first; /* a multiple of `size` */
    int size;  /* a power of two, or 0 if there is no such group */
} group;

typedef struct {
    int block;
    int span;
} share;

static group group_of(int rank, int ranks)
{
    if (rank < 0 || rank >= ranks)
        return (group){0, 0};
    int size = 1 << tt_log2_down(rank ^ ranks);
    return (group){rank & -size, size};
}

/* What a rank is left with after halving among `size` ranks. */
static share share_of(const tt_builder *builder, int rank, int size)
{
    share held = {0, (int)builder->plan.blocks};
    for (int distance = 1; distance < size; distance *= 2) {
        held.span /= 2;
        if (rank & distance)
            held.block += held.span;
    }
    return held;
}

/* The rank of a smaller group whose share contains this rank's. */
static int partner_in(const tt_builder *builder, group smaller)
{
    return smaller.first + (builder->rank & (smaller.size - 1));
}

/* Where a block lies once it holds the inputs of `size` ranks. The first halving leaves half. */
static tt_location location_of(const tt_builder *builder, int block, int size)
{
    if (size == 1)
        return TT_AT(TT_IN, block);
    return TT_AT(TT_SCRATCH, block % ((int)builder->plan.blocks / 2));
}

static void send_partial(tt_builder *builder, share part, int size, int peer)
{
    tt_builder_move(builder, part.block, part.span, location_of(builder, part.block, size),
                    TT_AT(TT_PEER, peer), tt_form_of_group(size),
                    size == 1 ? TT_STEP_ZERO_COPY : 0);
}

static void halve(tt_builder *builder, group own, group smaller, int distance)
{
    int partner = builder->rank ^ distance;
    send_partial(builder, share_of(builder, partner, 2 * distance), distance, partner);

    share kept = share_of(builder, builder->rank, 2 * distance);
    tt_location mine = location_of(builder, kept.block, distance);
    tt_form form = tt_form_of_group(distance);
    tt_builder_step(builder, kept.block, kept.span, 0);
    if (partner < builder->rank)
        tt_builder_from(builder, TT_PEER, partner, form);
    tt_builder_from(builder, mine.space, mine.index, form);
    if (partner > builder->rank)
        tt_builder_from(builder, TT_PEER, partner, form);

    bool last = 2 * distance == own.size;
    if (last && smaller.size)
        tt_builder_from(builder, TT_PEER, partner_in(builder, smaller),
                        tt_form_of_group(smaller.size));
    if (last && own.first == 0)
        tt_builder_to(builder, TT_OUT, kept.block, TT_FINAL);
    else
        tt_builder_to(builder, TT_SCRATCH, location_of(builder, kept.block, 2).index, TT_PARTIAL);
}

static void send_result(tt_builder *builder, share part, int peer)
{
    tt_builder_move(builder, part.block, part.span, TT_AT(TT_OUT, part.block), TT_AT(TT_PEER, peer),
                    TT_FINAL, TT_STEP_ZERO_COPY);
}

static void receive_result(tt_builder *builder, share part, int peer)
{
    tt_builder_move(builder, part.block, part.span, TT_AT(TT_PEER, peer), TT_AT(TT_OUT, part.block),
                    TT_FINAL, 0);
}

static void exchange_with_larger(tt_builder *builder, group own, group larger)
{
    int first = larger.first + builder->rank - own.first;
    int end = larger.first + larger.size;
    for (int peer = first; peer < end; peer += own.size)
        send_partial(builder, share_of(builder, peer, larger.size), own.size, peer);
    for (int peer = first; peer < end; peer += own.size)
        receive_result(builder, share_of(builder, peer, larger.size), peer);
}

static void allreduce(tt_builder *builder)
{
    int rank = builder->rank;
    int levels = tt_log2_down(builder->ranks);
    builder->plan.blocks = 1U << levels;
    builder->plan.max_span = builder->plan.blocks / 2;
    builder->plan.max_partial_span = builder->plan.blocks / 4; /* the first halving sends inputs */
    builder->plan.hops = 2 * (uint32_t)levels;
    builder->remote_hops = 2 * tt_builder_remote_levels(builder);
    builder->plan.partials = levels > 1;

    group own = group_of(rank, builder->ranks);
    group smaller = group_of(own.first + own.size, builder->ranks);
    for (int distance = 1; distance < own.size; distance *= 2)
        halve(builder, own, smaller, distance);
    if (own.first > 0)
        exchange_with_larger(builder, own, group_of(own.first - 1, builder->ranks));
    if (smaller.size)
        send_result(builder, share_of(builder, rank, own.size), partner_in(builder, smaller));
    for (int distance = own.size / 2; distance > 0; distance /= 2) {
        int partner = rank ^ distance;
        send_result(builder, share_of(builder, rank, 2 * distance), partner);
        receive_result(builder, share_of(builder, partner, 2 * distance), partner);
    }
}

const tt_algorithm_info tt_algorithm_halving_doubling = {
    .keeps_order = true,
    .write =
        {[TT_ALLREDUCE] = allreduce, [TT_SCAN] = tt_doubling_scan, [TT_EXSCAN] = tt_doubling_scan},
};
