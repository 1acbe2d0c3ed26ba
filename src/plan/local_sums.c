#include "plan/local_sums.h"

#define NOWHERE (-1)

/* The call's inputs [first, end), which make up one subtree. */
typedef struct {
    int first;
    int end;
    tt_form form;
    int kept; /* where their sum's blocks start in scratch for the rest of the round, or NOWHERE */
} input_range;

typedef struct {
    tt_builder *builder;
    const tt_step *step; /* of the outline */
    input_range subtrees[TT_MAX_SUBTREES];
    int free_scratch;
} writer;

static void find_inputs(writer *w)
{
    const tt_plan_key *key = &w->builder->plan.key;
    tt_leaves own = tt_shares_leaves(key->shares, key->rank, key->rank + 1);
    tt_leaves subtrees[TT_MAX_SUBTREES];
    for (int i = 0, count = tt_shares_subtrees(key->shares, own, subtrees); i < count; i++) {
        int first = i > 0 ? w->subtrees[i - 1].end : 0;
        int inputs = key->summed ? 1 : (int)tt_shares_terms_in(key->shares, subtrees[i]);
        tt_form form = key->summed ? tt_shares_form(key->shares, subtrees[i]) : TT_RAW;
        w->subtrees[i] = (input_range){first, first + inputs, form, NOWHERE};
    }
}

static void open_step(const writer *w, unsigned flags)
{
    tt_builder_step(w->builder, (int)w->step->block, (int)w->step->span, flags);
}

/* Opens the step that adds up some inputs' `block`. It uses scratch from `scratch` on. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the number of terms. */
static void open_sum(const writer *w, input_range inputs, int block, int scratch)
{
    tt_builder *builder = w->builder;
    int span = (int)w->step->span;
    int width = 1;
    while (width * TT_MAX_LOCAL_SOURCES < inputs.end - inputs.first)
        width *= TT_MAX_LOCAL_SOURCES;
    for (int at = inputs.first, to = scratch; width > 1 && at + 1 < inputs.end; at += width) {
        open_sum(w, (input_range){at, TT_MIN(at + width, inputs.end), inputs.form}, block, to);
        tt_builder_to(builder, TT_SCRATCH, to, TT_PARTIAL);
        to += span;
    }
    open_step(w, 0);
    for (int at = inputs.first; at < inputs.end; at += width, scratch += span) {
        if (width > 1 && at + 1 < inputs.end)
            tt_builder_from(builder, TT_SCRATCH, scratch, TT_PARTIAL);
        else
            tt_builder_from_input(builder, at, block, inputs.form);
    }
}

static bool needs_sum(const writer *w, tt_operand source)
{
    return source.space == TT_IN &&
           w->subtrees[source.input].end - w->subtrees[source.input].first > 1 &&
           w->subtrees[source.input].kept == NOWHERE;
}

/* Only a plan with a single block reads one twice: to send it, and for its own result. */
static bool is_read_again(const writer *w, tt_operand source)
{
    const tt_plan *outline = w->builder->outline;
    const tt_operand *end = outline->operands + outline->operand_count;
    const tt_operand *later = tt_plan_destinations(outline, w->step);
    for (; outline->blocks == 1 && later < end; later++)
        if (later->space == TT_IN && later->input == source.input)
            return true;
    return false;
}

/* The sum takes the place of the step's only source. */
static void open_as_sum(writer *w, tt_operand source)
{
    input_range *inputs = &w->subtrees[source.input];
    open_sum(w, *inputs, (int)source.index, w->free_scratch);
    if (is_read_again(w, source)) {
        inputs->kept = w->free_scratch++;
        tt_builder_to(w->builder, TT_SCRATCH, inputs->kept, TT_PARTIAL);
    }
}

/* A step has at most one input among its sources. */
static void open_after_sum(const writer *w, const tt_operand *sources)
{
    tt_builder *builder = w->builder;
    unsigned flags = w->step->flags;
    for (const tt_operand *source = sources; source < sources + w->step->source_count; source++) {
        if (needs_sum(w, *source)) {
            open_sum(w, w->subtrees[source->input], (int)source->index, w->free_scratch);
            tt_builder_to(builder, TT_SCRATCH, w->free_scratch, TT_PARTIAL);
        }
    }
    /* Zero copy needs a buffer of the caller's that holds the very message. */
    if (w->step->source_count == 1 && sources->space == TT_IN &&
        (w->subtrees[sources->input].kept != NOWHERE ||
         w->subtrees[sources->input].form != sources[1].form))
        flags = 0;
    open_step(w, flags);
    for (const tt_operand *source = sources; source < sources + w->step->source_count; source++) {
        const input_range *inputs = &w->subtrees[source->input];
        if (source->space != TT_IN)
            tt_builder_from(builder, source->space, (int)source->index, source->form);
        else if (inputs->kept != NOWHERE)
            tt_builder_from(builder, TT_SCRATCH, inputs->kept + (int)source->index, TT_PARTIAL);
        else if (needs_sum(w, *source))
            tt_builder_from(builder, TT_SCRATCH, w->free_scratch, TT_PARTIAL);
        else
            tt_builder_from_input(builder, inputs->first, (int)source->index, inputs->form);
    }
}

/* A vector's blocks are adjacent, so one step takes them all. */
static void sum_first(writer *w, input_range *inputs)
{
    const tt_plan *outline = w->builder->outline;
    tt_step step = {.span = outline->split ? outline->blocks : 1};
    inputs->kept = w->free_scratch;
    w->free_scratch += (int)outline->blocks;
    for (w->step = &step; step.block < outline->blocks; step.block += step.span) {
        open_sum(w, *inputs, (int)step.block, w->free_scratch);
        tt_builder_to(w->builder, TT_SCRATCH, inputs->kept + (int)step.block, TT_PARTIAL);
    }
    w->step = NULL;
}

void tt_local_sums_write(tt_builder *builder)
{
    const tt_plan *outline = builder->outline;
    tt_builder_continue(builder, outline);
    writer w = {builder, .free_scratch = (int)outline->scratch_blocks};
    find_inputs(&w);
    /* With a single part, the outline itself starts that way. */
    bool sums_first = outline->key.sums_first && (outline->split || outline->blocks > 1);
    for (int i = 0; sums_first && i < TT_MAX_SUBTREES; i++)
        if (w.subtrees[i].end - w.subtrees[i].first > 1)
            sum_first(&w, &w.subtrees[i]);
    for (w.step = outline->steps; w.step < outline->steps + outline->step_count; w.step++) {
        const tt_operand *sources = tt_plan_sources(outline, w.step);
        builder->stage = w.step->lag;
        builder->measured = w.step->measured;
        builder->never_joins = w.step->never_joins;
        if (w.step->source_count == 1 && needs_sum(&w, *sources))
            open_as_sum(&w, *sources);
        else
            open_after_sum(&w, sources);
        const tt_operand *destinations = tt_plan_destinations(outline, w.step);
        for (uint32_t i = 0; i < w.step->destination_count; i++)
            tt_builder_to(builder, destinations[i].space, (int)destinations[i].index,
                          destinations[i].form);
    }
}
