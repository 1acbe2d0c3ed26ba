/* Bruck: every rank sends one message over each of the distances 1, 2, 4, ... Scratch block i holds
 * a part that concerns the rank i places ahead.
 *
 *     all-gather   L hop + (n - 1) S byte
 *     all-to-all   L hop + L n / 2 S byte
 *     barrier      L hop */
#include "plan/builder.h"

static void copy(tt_builder *builder, int span, tt_location from, tt_location to)
{
    tt_builder_move(builder, 0, span, from, to, TT_FINAL, 0);
}

/* Sends `span` blocks `distance` ranks ahead, and receives as many from as far behind. */
static void shift(tt_builder *builder, int distance, int span, tt_location from, tt_location to)
{
    builder->plan.hops = (uint32_t)tt_log2_up(builder->ranks);
    builder->plan.max_span = TT_MAX(builder->plan.max_span, (uint32_t)TT_MIN(span, TT_MAX_SPAN));
    for (int done = 0; done < span; done += TT_MAX_SPAN) {
        int some = TT_MIN(span - done, TT_MAX_SPAN);
        tt_builder_move(builder, 0, some, tt_location_after(from, done),
                        TT_AT(TT_PEER, tt_builder_peer(builder, distance)), TT_FINAL,
                        from.space == TT_IN ? TT_STEP_ZERO_COPY : 0);
        copy(builder, some, TT_AT(TT_PEER, tt_builder_peer(builder, -distance)),
             tt_location_after(to, done));
    }
}

static void barrier(tt_builder *builder)
{
    for (int distance = 1; distance < builder->ranks; distance *= 2)
        shift(builder, distance, 1, TT_AT(TT_IN, 0), TT_AT(TT_OUT, 0));
}

static void allgather(tt_builder *builder)
{
    int ranks = builder->ranks;
    shift(builder, -1, 1, TT_AT(TT_IN, 0), TT_AT(TT_SCRATCH, 1));
    copy(builder, 1, TT_AT(TT_IN, 0), TT_AT(TT_SCRATCH, 0));
    for (int held = 2; held < ranks; held *= 2)
        shift(builder, -held, TT_MIN(held, ranks - held), TT_AT(TT_SCRATCH, 0),
              TT_AT(TT_SCRATCH, held));
    copy(builder, 1, TT_AT(TT_IN, 0), TT_AT(TT_OUT, builder->rank));
    for (int i = 1; i < ranks; i++)
        copy(builder, 1, TT_AT(TT_SCRATCH, i), TT_AT(TT_OUT, tt_builder_peer(builder, i)));
}

/* Copies the scratch blocks whose number has `bit` to adjacent ones beyond the first n, or back.
 * Returns how many there are. */
static int pack(tt_builder *builder, int bit, bool back)
{
    int packed = 0;
    for (int first = bit; first < builder->ranks; first += 2 * bit) {
        int run = TT_MIN(bit, builder->ranks - first);
        tt_location loose = TT_AT(TT_SCRATCH, first);
        tt_location tight = TT_AT(TT_SCRATCH, builder->ranks + packed);
        copy(builder, run, back ? tight : loose, back ? loose : tight);
        packed += run;
    }
    return packed;
}

/* Block i travels i ranks, one bit of i at a time. All input is read before any output is written.
 */
static void alltoall(tt_builder *builder)
{
    int ranks = builder->ranks;
    for (int i = 1; i < ranks; i++)
        copy(builder, 1, TT_AT(TT_IN, tt_builder_peer(builder, i)), TT_AT(TT_SCRATCH, i));
    for (int bit = 1; bit < ranks; bit *= 2) {
        int span = pack(builder, bit, false);
        shift(builder, bit, span, TT_AT(TT_SCRATCH, ranks), TT_AT(TT_SCRATCH, ranks));
        pack(builder, bit, true);
    }
    copy(builder, 1, TT_AT(TT_IN, builder->rank), TT_AT(TT_OUT, builder->rank));
    for (int i = 1; i < ranks; i++)
        copy(builder, 1, TT_AT(TT_SCRATCH, i), TT_AT(TT_OUT, tt_builder_peer(builder, -i)));
}

const tt_algorithm_info tt_algorithm_bruck = {
    .keeps_order = true,
    .write = {[TT_BARRIER] = barrier, [TT_ALLGATHER] = allgather, [TT_ALLTOALL] = alltoall},
};
