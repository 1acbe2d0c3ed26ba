/* The binomial tree for irregular shares. A group of ranks has at most 2 log2 V subtrees, however
 * many ranks it has. */
#include "plan/irregular.h"

/* The subtrees of this rank's group so far. Each has a scratch block for either form. */
typedef struct {
    tt_builder *builder;
    const tt_shares *shares;
    tt_leaves own;
    tt_leaves subtrees[TT_MAX_SUBTREES];
    int count;
} stack;

static int scratch_at(const stack *held, int index)
{
    return 2 * index + (tt_shares_form(held->shares, held->subtrees[index]) == TT_RAW);
}

static void from_stack(const stack *held, int index)
{
    tt_leaves subtree = held->subtrees[index];
    if (subtree.end <= held->own.end)
        tt_irregular_from_own(held->builder, subtree, 0);
    else
        tt_builder_from(held->builder, TT_SCRATCH, scratch_at(held, index),
                        tt_shares_form(held->shares, subtree));
}

static void receive_subtree(stack *held, tt_leaves subtree, int child)
{
    tt_builder *builder = held->builder;
    tt_form form = tt_shares_form(held->shares, subtree);
    tt_location value = TT_AT(TT_PEER, child);
    unsigned merges = tt_leaves_merges(subtree, held->own.first, tt_shares_all(held->shares).end);
    if (merges == 0) {
        held->subtrees[held->count] = subtree;
        tt_builder_move(builder, 0, 1, value, TT_AT(TT_SCRATCH, scratch_at(held, held->count)),
                        form, 0);
    }
    for (; merges > 0; merges--, form = TT_PARTIAL) {
        tt_builder_step(builder, 0, 1, 0);
        from_stack(held, --held->count);
        tt_builder_from(builder, value.space, value.index, form);
        held->subtrees[held->count].end = subtree.end;
        value = TT_AT(TT_SCRATCH, scratch_at(held, held->count));
        tt_builder_to(builder, value.space, value.index, TT_PARTIAL);
    }
    held->count++;
}

void tt_irregular_sum_by_tree(tt_builder *builder)
{
    int rank = builder->rank;
    const tt_shares *shares = builder->plan.key.shares;
    builder->plan.partials = shares->total > 1;
    stack held = {builder, shares, tt_shares_leaves(shares, rank, rank + 1)};
    held.count = tt_shares_subtrees(shares, held.own, held.subtrees);
    for (int width = 1; !(rank & width) && rank + width < builder->ranks; width *= 2) {
        tt_leaves theirs[TT_MAX_SUBTREES];
        int count = tt_shares_subtrees(
            shares, tt_shares_leaves(shares, rank + width, rank + 2 * width), theirs);
        if (count == 0)
            tt_irregular_move_empty(builder, rank + width, false);
        for (int i = 0; i < count; i++)
            receive_subtree(&held, theirs[i], rank + width);
    }
    int parent = rank & (rank - 1);
    if (held.count == 0)
        tt_irregular_move_empty(builder, parent, true);
    for (int i = 0; i < held.count; i++) {
        tt_builder_step(builder, 0, 1, 0);
        from_stack(&held, i);
        if (rank > 0)
            tt_builder_to(builder, TT_PEER, parent, tt_shares_form(shares, held.subtrees[i]));
        else
            tt_builder_to(builder, TT_OUT, 0, TT_FINAL);
    }
}
