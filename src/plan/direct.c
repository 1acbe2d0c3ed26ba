#include "plan/direct.h"

#include "plan/irregular.h"

void tt_direct_scatter(tt_builder *builder, tt_form form, unsigned flags)
{
    for (int distance = 1; distance < builder->ranks; distance++) {
        int peer = tt_builder_peer(builder, distance);
        tt_builder_move(builder, peer, 1, TT_AT(TT_IN, peer), TT_AT(TT_PEER, peer), form, flags);
    }
}

void tt_direct_combine(tt_builder *builder, int block, unsigned flags, bool to_others)
{
    tt_space space = to_others ? tt_builder_others_space(builder) : TT_PEER;
    tt_builder_step(builder, block, 1, flags);
    for (int rank = 0; rank < builder->ranks; rank++) {
        if (rank == builder->rank)
            tt_builder_from(builder, TT_IN, block, TT_RAW);
        else
            tt_builder_from(builder, space, rank, TT_RAW);
    }
}

void tt_direct_sum_own_block(tt_builder *builder, unsigned flags)
{
    if (tt_irregular_applies(builder)) {
        tt_irregular_sum_directly(builder, flags);
        return;
    }
    tt_direct_scatter(builder, TT_RAW, TT_STEP_ZERO_COPY);
    builder->stage = 1;
    tt_direct_combine(builder, builder->rank, flags, false);
}

/* Counts downwards, since the rank just below sends to this one first. */
void tt_direct_gather(tt_builder *builder, bool to_others)
{
    tt_space space = to_others ? tt_builder_others_space(builder) : TT_PEER;
    builder->measured = TT_OUT;
    for (int distance = 1; distance < builder->ranks; distance++) {
        int peer = tt_builder_peer(builder, -distance);
        tt_builder_move(builder, peer, 1, TT_AT(space, peer), TT_AT(TT_OUT, peer), TT_FINAL, 0);
    }
}
