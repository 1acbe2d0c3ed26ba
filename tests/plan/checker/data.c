/* The checker's data: what steps compute, and what may be read and written when. */
#include "plan/checker/run.h"

/* A position's history. */
enum {
    WRITTEN = 1,   /* the output has its result */
    CLOBBERED = 2, /* and so, in place, the input is gone */
    USED = 4,      /* the input has gone to one destination */
    REUSED = 8,    /* or to several */
    ZERO_COPY = 16 /* in place too, a receiver may read the input late */
};

static uint32_t first_position(const tt_check_run *run, const tt_check_rank *rank, tt_space space)
{
    const tt_plan *plan = rank->plan;
    bool single_part = !plan->split && tt_check_buffer_blocks(plan, space) == 1;
    return single_part ? (uint32_t)plan->key.rank * run->sizes.rounds : 0;
}

/* The positions that a block of the caller's buffers has in one round. */
static tt_extent locate(const tt_check_run *run, const tt_check_rank *rank, uint32_t round,
                        tt_operand operand, uint32_t span)
{
    tt_extent piece = tt_layout_piece(&rank->layout, round, tt_layout_stride(&rank->layout, round),
                                      operand.space, operand.index, span);
    piece.offset += first_position(run, rank, operand.space);
    return piece;
}

static tutti_status position_of(const tt_check_run *run, const tt_check_event *event,
                                tt_operand operand, uint32_t unit, uint32_t *position)
{
    tt_extent piece = locate(run, event->rank, event->round, operand, event->step->span);
    TT_CHECK_THAT(piece.count == event->length, "block %u's piece is not as long as the step",
                  operand.index);
    *position = (uint32_t)piece.offset + unit;
    return TUTTI_OK;
}

/* What the output must hold at a position; a reduction's first result there sets the order. */
static tt_value result_at(const tt_check_run *run, const tt_plan_key *key, uint32_t position)
{
    uint32_t part = run->sizes.rounds;
    if (tt_kind_is_prefix(key->kind))
        return (tt_value){run->trees.canonical[key->rank - (key->kind == TT_EXSCAN)], position};
    if (tt_kind_reduces(key->kind))
        return (tt_value){run->results[position], position};
    if (TT_KIND_HAS(key->kind, TT_KIND_FROM_ROOT) || key->kind == TT_RECV)
        return (tt_value){(tt_tree)key->root, position};
    if (key->kind == TT_ALLTOALL || key->kind == TT_ALLTOALLV)
        return (tt_value){position / part, (uint32_t)key->rank * part + position % part};
    return (tt_value){position / part, position};
}

static tutti_status read_input(const tt_check_event *event, uint32_t position, tt_value *value)
{
    uint8_t *history = &event->rank->history[position];
    TT_CHECK_THAT(!(*history & CLOBBERED), "in place, it reads input that has been overwritten");
    const tt_step *step = event->step;
    bool several = step->destination_count > 1 || event->destinations->space == TT_ALL;
    *history |= several || (*history & USED) ? USED | REUSED : USED;
    if (step->source_count == 1 && (step->flags & TT_STEP_ZERO_COPY))
        *history |= ZERO_COPY;
    *value = (tt_value){(tt_tree)event->rank->plan->key.rank, position};
    return TUTTI_OK;
}

static tt_scratch_value *scratch_of(const tt_check_event *event, tt_operand operand)
{
    const tt_check_rank *rank = event->rank;
    return rank->scratch + tt_plan_scratch_start(rank->plan, &rank->layout, event->round) +
           operand.index;
}

static tutti_status read_source(const tt_check_run *run, const tt_check_event *event,
                                tt_operand source, uint32_t unit, tt_value *value)
{
    if (tt_plan_is_message(source)) {
        *value = tt_check_lanes_values(run, event, source)[unit];
        value->hops++;
        return TUTTI_OK;
    }
    if (source.space == TT_SCRATCH) {
        const tt_scratch_value *kept = &scratch_of(event, source)[unit];
        TT_CHECK_THAT(kept->rounds <= event->round + 1, "a later round has taken its scratch");
        TT_CHECK_THAT(kept->rounds == event->round + 1, "it reads scratch before it is written");
        TT_CHECK_THAT(kept->form == source.form, "scratch holds another form");
        *value = kept->value;
        return TUTTI_OK;
    }
    uint32_t position;
    TT_TRY(position_of(run, event, source, unit, &position));
    if (source.space == TT_IN)
        return read_input(event, position, value);
    TT_CHECK_THAT(event->rank->history[position] & WRITTEN, "it reads output before it is written");
    *value = result_at(run, &event->rank->plan->key, position);
    value->hops = event->rank->hops[position];
    return TUTTI_OK;
}

static tutti_status finish_reduction(tt_check_run *run, const tt_plan *plan, tt_value value)
{
    tt_tree *expected = &run->results[value.position];
    if (value.tree != run->trees.canonical[run->ranks - 1] &&
        (!*expected || value.tree != *expected)) {
        TT_TRY(tt_trees_check_complete(&run->trees, value.tree));
        TT_CHECK_THAT(!tt_algorithms[plan->key.algorithm]->keeps_order || plan->key.any_order,
                      "the result is not in the canonical order");
    }
    TT_CHECK_THAT(!*expected || value.tree == *expected, "another rank's result has another order");
    *expected = value.tree;
    return TUTTI_OK;
}

static tutti_status compute(tt_check_run *run, const tt_check_event *event, uint32_t unit)
{
    uint32_t count = event->step->source_count;
    tt_form form = event->destinations->form;
    tt_value *result = &run->values[unit];
    if (count == 1 && event->sources->form == form)
        return read_source(run, event, *event->sources, unit, result);

    TT_CHECK_THAT(form != TT_RAW, "a combination cannot be raw");
    for (uint32_t i = 0; i < count; i++) {
        tt_value value;
        TT_CHECK_THAT(event->sources[i].form != TT_FINAL, "it combines a finished result");
        TT_TRY(read_source(run, event, event->sources[i], unit, &value));
        TT_CHECK_THAT(i == 0 || value.position == result->position, "it combines different blocks");
        run->parts[i] = value.tree;
        result->position = value.position;
        result->hops = i == 0 ? value.hops : TT_MAX(result->hops, value.hops);
    }
    TT_TRY(tt_trees_combine(&run->trees, run->parts, count));
    result->tree = run->parts[0];
    /* A prefix has only one right order, which write_output checks. */
    return form == TT_FINAL && !tt_kind_is_prefix(run->kind)
               ? finish_reduction(run, event->rank->plan, *result)
               : TUTTI_OK;
}

/* An output is written once, so zero copy from it is always safe. A zero-copy input that went
 * nowhere else can be in a finished reduction only if its receiver has consumed it, whatever the
 * timing. */
static tutti_status write_output(const tt_check_run *run, const tt_check_event *event,
                                 uint32_t position, tt_value value)
{
    const tt_plan_key *key = &event->rank->plan->key;
    uint8_t *history = &event->rank->history[position];
    tt_value due = result_at(run, key, position);
    TT_CHECK_THAT(value.tree == due.tree && value.position == due.position,
                  "it writes the wrong data to the output");
    TT_CHECK_THAT(!(*history & WRITTEN), "it writes output twice");
    *history |= WRITTEN;
    event->rank->hops[position] = value.hops;
    /* A reduction changes even a single input, if it pre-multiplies. */
    if (!tt_kind_reduces(key->kind) && value.tree == (tt_tree)key->rank &&
        value.position == position)
        return TUTTI_OK;
    TT_CHECK_THAT(!(*history & ZERO_COPY) || (tt_kind_reduces(key->kind) && !(*history & REUSED)),
                  "in place, it overwrites input that may still be read by a peer");
    *history |= CLOBBERED;
    return TUTTI_OK;
}

static tutti_status store(const tt_check_run *run, const tt_check_event *event,
                          tt_operand destination)
{
    for (uint32_t unit = 0; unit < event->length; unit++) {
        if (destination.space == TT_SCRATCH) {
            scratch_of(event, destination)[unit] =
                (tt_scratch_value){run->values[unit], event->round + 1, destination.form};
            continue;
        }
        uint32_t position;
        TT_TRY(position_of(run, event, destination, unit, &position));
        TT_TRY(write_output(run, event, position, run->values[unit]));
    }
    return TUTTI_OK;
}

tutti_status tt_check_data_step(tt_check_run *run, const tt_check_event *event)
{
    for (uint32_t unit = 0; unit < event->length; unit++)
        TT_TRY(compute(run, event, unit));
    for (uint32_t i = 0; i < event->step->destination_count; i++)
        if (!tt_plan_is_message(event->destinations[i]))
            TT_TRY(store(run, event, event->destinations[i]));
    return TUTTI_OK;
}

tutti_status tt_check_data_done(const tt_check_run *run, const tt_check_rank *rank)
{
    int own = rank->plan->key.rank;
    for (int other = 0; run->kind == TT_BARRIER && other < run->ranks; other++)
        TT_CHECK_THAT(rank->arrived[other / 64] >> (other % 64) & 1,
                      "rank %d may leave before rank %d arrives", own, other);

    uint32_t blocks = tt_check_buffer_blocks(rank->plan, TT_OUT);
    for (uint32_t block = 0; block < blocks; block++) {
        for (uint32_t round = 0; round < rank->rounds; round++) {
            tt_extent piece = locate(run, rank, round, (tt_operand){block, TT_OUT}, 1);
            TT_CHECK_THAT(piece.count == 0 || (rank->history[piece.offset] & WRITTEN),
                          "rank %d never writes output block %u in round %u", own, block, round);
        }
    }
    return TUTTI_OK;
}
