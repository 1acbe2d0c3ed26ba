/* The checker's data: what steps compute, and what may be read and written when. */
#include <stdlib.h>

#include "plan/checker/run.h"

/* A position's history. */
enum {
    WRITTEN = 1,   /* the output has its result */
    CLOBBERED = 2, /* and so, in place, the input is gone */
    USED = 4,      /* the input has gone to one destination */
    REUSED = 8,    /* or to several */
    ZERO_COPY = 16 /* in place too, a receiver may read the input late */
};

static tutti_status add_sum(tt_check_run *run, tt_check_rank *rank, uint32_t first, uint32_t end)
{
    tt_tree *parts = run->trees.pending;
    for (uint32_t term = first; term < end; term++)
        parts[term - first] = term;
    TT_TRY(tt_trees_combine(&run->trees, parts, end - first));
    rank->inputs[rank->input_count++] = parts[0];
    return TUTTI_OK;
}

/* Gives a rank the largest subtrees, of the one over `tree`, that have only its `own` terms. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree. */
static tutti_status add_subtrees(tt_check_run *run, tt_check_rank *rank, tt_leaves own,
                                 tt_leaves tree)
{
    if (tree.end <= own.first || own.end <= tree.first)
        return TUTTI_OK;
    if (own.first <= tree.first && tree.end <= own.end)
        return add_sum(run, rank, tree.first, tree.end);
    uint32_t left = 1;
    while (2 * left < tree.end - tree.first)
        left *= 2;
    TT_TRY(add_subtrees(run, rank, own, (tt_leaves){tree.first, tree.first + left}));
    return add_subtrees(run, rank, own, (tt_leaves){tree.first + left, tree.end});
}

tutti_status tt_check_data_open(tt_check_run *run)
{
    tt_leaves own = {0, 0};
    for (int i = 0; i < run->ranks; i++) {
        tt_check_rank *rank = &run->by_rank[i];
        own = (tt_leaves){own.end, own.end + (run->shares ? (uint32_t)run->shares->terms[i] : 1)};
        rank->inputs = calloc(own.end - own.first + 1, sizeof *rank->inputs);
        if (!rank->inputs)
            return TT_FAIL_SYSTEM("cannot allocate the checker's inputs");
        bool summed = run->shares && rank->plan->key.summed;
        for (uint32_t term = own.first; !summed && term < own.end; term++)
            rank->inputs[rank->input_count++] = term;
        if (summed && own.first < own.end)
            TT_TRY(run->shares->is_exact
                       ? add_sum(run, rank, own.first, own.end)
                       : add_subtrees(run, rank, own, (tt_leaves){0, run->shares->total}));
    }
    return TUTTI_OK;
}

static uint32_t first_position(const tt_check_run *run, const tt_check_rank *rank, tt_space space)
{
    const tt_plan *plan = rank->plan;
    bool single_part = tt_kind_has_parts(run->kind) && tt_check_buffer_blocks(plan, space) == 1;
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

static tutti_status read_input(const tt_check_run *run, const tt_check_event *event,
                               tt_operand source, uint32_t position, tt_value *value)
{
    TT_CHECK_THAT(source.input < event->rank->input_count, "there is no input %u", source.input);
    tt_tree tree = event->rank->inputs[source.input];
    TT_CHECK_THAT(!run->shares || source.form == (tree < run->trees.ranks ? TT_RAW : TT_PARTIAL),
                  "the input does not hold that form");
    uint8_t *history = &event->rank->history[position];
    TT_CHECK_THAT(!(*history & CLOBBERED), "in place, it reads input that has been overwritten");
    const tt_step *step = event->step;
    bool several = step->destination_count > 1 || event->destinations->space == TT_ALL;
    *history |= several || (*history & USED) ? USED | REUSED : USED;
    if (step->source_count == 1 && (step->flags & TT_STEP_ZERO_COPY))
        *history |= ZERO_COPY;
    *value = (tt_value){tree, position};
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
        return read_input(run, event, source, position, value);
    TT_CHECK_THAT(event->rank->history[position] & WRITTEN, "it reads output before it is written");
    *value = result_at(run, &event->rank->plan->key, position);
    value->hops = event->rank->hops[position];
    return TUTTI_OK;
}

static tutti_status finish_reduction(tt_check_run *run, const tt_plan *plan, tt_value value)
{
    tt_tree *expected = &run->results[value.position];
    if (value.tree != run->trees.canonical[run->trees.ranks - 1] &&
        (!*expected || value.tree != *expected)) {
        TT_TRY(tt_trees_check_complete(&run->trees, value.tree));
        TT_CHECK_THAT(run->shares
                          ? run->shares->is_exact
                          : !tt_algorithms[plan->key.algorithm]->keeps_order || plan->key.any_order,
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
    for (int other = 0; tt_check_arrived_words(run) > 0 && other < run->ranks; other++)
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
