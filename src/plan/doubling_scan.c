/* Recursive doubling: aligned groups of 1, 2, 4, ... ranks merge in pairs, and each rank swaps its
 * group's total with the rank at its own position in the other group.
 *
 *     L hop + L S byte
 *
 * A rank of the higher group also puts the lower one's total in front of its prefix. So rank 6 gets
 * (0..3) + ((4..5) + 6), which is the canonical tree over seven ranks. */
#include "plan/doubling_scan.h"

/* Scratch blocks. An exscan's first prefix may be raw, so it cannot be in the block of partials. */
enum { TOTAL, PREFIX, RECEIVED, FIRST_PREFIX };

/* The inputs of some adjacent ranks, combined. */
typedef struct {
    tt_location at;
    int ranks;
} partial;

static void add_source(tt_builder *builder, partial source)
{
    if (source.ranks > 0)
        tt_builder_from(builder, source.at.space, source.at.index, tt_form_of_group(source.ranks));
}

/* Either source may be of no ranks. */
static partial combine(tt_builder *builder, partial left, partial right, tt_location to)
{
    partial result = {to, left.ranks + right.ranks};
    tt_builder_step(builder, 0, 1, 0);
    add_source(builder, left);
    add_source(builder, right);
    tt_builder_to(builder, to.space, to.index,
                  to.space == TT_OUT ? TT_FINAL : tt_form_of_group(result.ranks));
    return result;
}

/* A rank's total of `width` ranks serves only those at its position in higher groups. */
static bool needs_total(const tt_builder *builder, int width)
{
    return builder->rank + width < builder->ranks;
}

void tt_doubling_scan(tt_builder *builder)
{
    int rank = builder->rank;
    builder->plan.hops = (uint32_t)tt_log2_up(builder->ranks);
    builder->plan.partials = builder->ranks > 2;
    builder->remote_hops = tt_builder_remote_levels(builder);
    const partial none = {0};
    partial total = {TT_AT(TT_IN, 0), 1};
    partial prefix = builder->plan.key.kind == TT_SCAN ? total : none;
    for (int width = 1; width < builder->ranks; width *= 2) {
        int peer = rank ^ width;
        if (needs_total(builder, width))
            tt_builder_move(builder, 0, 1, total.at, TT_AT(TT_PEER, peer), tt_form_of_group(width),
                            width == 1 ? TT_STEP_ZERO_COPY_OUT_OF_PLACE : 0);
        builder->stage++;
        partial theirs = {TT_AT(TT_PEER, peer), width};
        bool keeps_total = needs_total(builder, 2 * width);
        if (peer > rank) {
            if (keeps_total)
                total = combine(builder, total, theirs, TT_AT(TT_SCRATCH, TOTAL));
            continue;
        }
        if (keeps_total && prefix.ranks == total.ranks) {
            total = prefix = combine(builder, theirs, prefix, TT_AT(TT_SCRATCH, PREFIX));
            continue;
        }
        /* A step has one result, so a message that goes into two has to be kept. The total comes
         * first: in place, the last prefix overwrites the input. */
        if (keeps_total) {
            theirs = combine(builder, theirs, none, TT_AT(TT_SCRATCH, RECEIVED));
            total = combine(builder, theirs, total, TT_AT(TT_SCRATCH, TOTAL));
        }
        tt_location kept = TT_AT(TT_SCRATCH, prefix.ranks > 0 ? PREFIX : FIRST_PREFIX);
        prefix = combine(builder, theirs, prefix, rank < 2 * width ? TT_AT(TT_OUT, 0) : kept);
    }
    if (prefix.ranks > 0 && prefix.at.space != TT_OUT)
        combine(builder, prefix, none, TT_AT(TT_OUT, 0));
}
