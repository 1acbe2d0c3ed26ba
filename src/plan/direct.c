#include "plan/direct.h"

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
