/* Trees between machines. Each node group reduces its inputs, a range of blocks for each member.
 * The partials go up the tree of node groups, the results come down the tree of machines, and each
 * machine's ranks then all-gather them. Partners split the blocks between them, as in
 * halving-doubling, but no byte crosses between machines more often than it must
 * (plan/tree_owner.h).
 *
 *     all-reduce, broadcast        2 log2 m remote hop + 2 hop + 2 (m - 1) / m S remote byte
 *     reduce-scatter, all-gather   half of that, for S = all parts together
 *     reduce                       log2 m remote hop + 2 hop + log2 m S remote byte
 *
 * Bytes are per machine, and for a reduce at the root's. The parts of a reduce-scatter or
 * all-gather travel in scratch, in the order of `block_order`. */
#include <stdlib.h>

#include "plan/builder.h"
#include "plan/exchange.h"
#include "plan/tree_owner.h"

/* After this many halvings a vector's shares are small, so the lower half keeps them whole. That
 * bounds the peers of an unpaired last machine, which merges with every machine that still owns a
 * share. */
enum { MAX_HALVINGS = 6, MAX_LEVELS = 32 };

/* This rank's view of one hierarchy. */
typedef struct {
    const tt_hierarchy *hierarchy;
    const tt_subtree *group;
    int index;
    int first; /* [first, end) are the blocks that it owns in its node group */
    int end;
    int levels;
    const tt_subtree *ancestors[MAX_LEVELS]; /* the subtrees that contain it, from the top */
} tree_view;

typedef struct {
    tt_builder *builder;
    tt_kind kind;
    bool parts;
    bool pipelined;
    int blocks;
    int halvings;
    int span;     /* of a message between node groups */
    tree_view up; /* for data that is only moved, the same as `down` */
    tree_view down;
    tt_exchange exchange;
    int8_t *last_level; /* per block: the highest level at which this rank handles it */
} tree;

static tree_view view_of(const tt_hierarchy *hierarchy, int rank, int blocks)
{
    tree_view s = {hierarchy, tt_hierarchy_group(hierarchy, rank),
                   tt_hierarchy_index(hierarchy, rank)};
    s.first = tt_tree_range_start(s.group, s.index, blocks);
    s.end = tt_tree_range_start(s.group, s.index + 1, blocks);
    for (const tt_subtree *subtree = hierarchy->top; subtree->left;
         subtree = tt_tree_half(subtree, s.group->first))
        s.ancestors[s.levels++] = subtree;
    return s;
}

static int machine_of(const tree *t, int rank)
{
    return t->down.hierarchy->group_of[rank];
}

/* Maps a block's number in the tree to its number in the caller's buffer. */
static int origin_of(const tree *t, int block)
{
    return t->parts ? t->up.hierarchy->block_order[block] : block;
}

static tt_tree_block tree_block_of(const tree *t, int block)
{
    tt_tree_block described = {block, t->blocks, tt_reverse_bits(block, t->halvings),
                               TT_ANY_MACHINE};
    if (t->parts) {
        described.pattern = t->up.hierarchy->group_of[origin_of(t, block)];
        described.target = machine_of(t, origin_of(t, block));
    } else if (t->kind == TT_REDUCE) {
        described.target = machine_of(t, t->builder->root);
    }
    return described;
}

static void open_step(const tree *t, int block, int span, unsigned flags)
{
    tt_builder_step(t->builder, t->parts ? 0 : block, span, flags);
}

static void move(const tree *t, int block, int span, tt_location from, tt_location to, tt_form form)
{
    bool zero_copy = (from.space == TT_IN || from.space == TT_OUT) && to.space == TT_PEER;
    tt_builder_move(t->builder, t->parts ? 0 : block, span, from, to, form,
                    zero_copy ? TT_STEP_ZERO_COPY : 0);
}

static void enter_stage(const tree *t, int stage)
{
    t->builder->stage = t->pipelined ? stage : 0;
}

/* ---- Inside a node group ---- */

/* A member's range of blocks is sent one piece per pass. The piece is empty past the range's
 * end. */
static tt_transfer piece_of(const tree *t, const tree_view *s, int distance, int pass)
{
    int index = (s->index + s->group->size + distance) % s->group->size;
    int most = t->parts ? 1 : t->span;
    int block = tt_tree_range_start(s->group, index, t->blocks) + pass * most;
    int left = tt_tree_range_start(s->group, index + 1, t->blocks) - block;
    return (tt_transfer){.block = block,
                         .span = pass < 0 ? 0 : TT_MAX(TT_MIN(left, most), 0),
                         .peer = tt_hierarchy_member(s->hierarchy, s->group, index)};
}

static int pass_count(const tree *t, const tree_view *s)
{
    return TT_DIVIDE_UP(tt_tree_range_start(s->group, 1, t->blocks), t->parts ? 1 : t->span);
}

/* A rank that is alone in its subtree sends a vector's blocks straight from its input. */
static bool stays_raw(const tree *t, const tt_subtree *subtree)
{
    return subtree->size == 1 && !t->parts;
}

static tt_location partial_at(const tree *t, int block)
{
    return TT_AT(TT_SCRATCH, block - t->up.first);
}

static void sum_in_node_group(const tree *t)
{
    const tree_view *s = &t->up;
    for (int pass = 0; pass <= pass_count(t, s) && !stays_raw(t, s->group); pass++) {
        for (int distance = 1; distance < s->group->size; distance++) {
            tt_transfer other = piece_of(t, s, distance, pass);
            if (other.span > 0)
                move(t, other.block, other.span, TT_AT(TT_IN, origin_of(t, other.block)),
                     TT_AT(TT_PEER, other.peer), TT_RAW);
        }
        tt_transfer own = piece_of(t, s, 0, pass - 1);
        if (own.span == 0)
            continue;
        open_step(t, own.block, own.span, 0);
        tt_builder_from_group(t->builder, s->group, origin_of(t, own.block));
        tt_builder_to(t->builder, TT_SCRATCH, partial_at(t, own.block).index, TT_PARTIAL);
    }
}

static tt_location result_at(const tree *t, int block)
{
    return t->parts ? TT_AT(TT_SCRATCH, block - t->down.first) : TT_AT(TT_OUT, block);
}

static void to_local_peers(const tree *t)
{
    for (int distance = 1; distance < t->down.group->size; distance++)
        tt_builder_to(t->builder, TT_PEER, piece_of(t, &t->down, distance, 0).peer, TT_FINAL);
}

static void share_in_machine(const tree *t)
{
    const tree_view *s = &t->down;
    bool alone = s->group->size == 1;
    for (int pass = 0; pass <= pass_count(t, s); pass++) {
        tt_transfer own = piece_of(t, s, 0, pass);
        if (own.span > 0 && (t->parts || !alone)) {
            tt_location from = result_at(t, own.block);
            open_step(t, own.block, own.span, alone ? 0 : TT_STEP_ZERO_COPY);
            tt_builder_from(t->builder, from.space, from.index, TT_FINAL);
            if (t->parts)
                tt_builder_to(t->builder, TT_OUT, origin_of(t, own.block), TT_FINAL);
            to_local_peers(t);
        }
        for (int distance = 1; distance < s->group->size; distance++) {
            tt_transfer other = piece_of(t, s, -distance, pass - 1);
            if (other.span > 0)
                move(t, other.block, other.span, TT_AT(TT_PEER, other.peer),
                     TT_AT(TT_OUT, origin_of(t, other.block)), TT_FINAL);
        }
    }
}

/* ---- Between node groups ---- */

static void merge(const tree *t, const tt_subtree *subtree, const tt_transfer *transfer)
{
    const tt_subtree *own = tt_tree_half(subtree, t->up.group->first);
    tt_location held =
        stays_raw(t, own) ? TT_AT(TT_IN, transfer->block) : partial_at(t, transfer->block);
    if (!transfer->receives) {
        move(t, transfer->block, transfer->span, held, TT_AT(TT_PEER, transfer->peer),
             stays_raw(t, own) ? TT_RAW : TT_PARTIAL);
        return;
    }
    open_step(t, transfer->block, transfer->span, 0);
    const tt_subtree *halves[] = {subtree->left, subtree->right};
    for (int i = 0; i < 2; i++) {
        tt_location from = halves[i] == own ? held : TT_AT(TT_PEER, transfer->peer);
        tt_builder_from(t->builder, from.space, from.index,
                        stays_raw(t, halves[i]) ? TT_RAW : TT_PARTIAL);
    }
    tt_builder_to(t->builder, TT_SCRATCH, partial_at(t, transfer->block).index, TT_PARTIAL);
}

static int top_owner(const tree *t, int block)
{
    tt_tree_block described = tree_block_of(t, block);
    return tt_tree_top_owner(t->up.hierarchy, &described);
}

/* An all-reduce's results descend from wherever its sums have ended up. */
static tt_tree_merge merge_at(const tree *t, const tree_view *s, int level, int block)
{
    tt_tree_block described = tree_block_of(t, block);
    if (s == &t->down && t->kind == TT_ALLREDUCE)
        described.target = machine_of(t, top_owner(t, block));
    return tt_tree_merge_at(s->hierarchy, s->ancestors[level], &described);
}

/* Half of the blocks leave this rank at each level; the levels above can skip them. */
static void find_last_levels(const tree *t, const tree_view *s)
{
    for (int block = s->first; block < s->end; block++) {
        int level = s->levels - 1;
        while (level > 0 && merge_at(t, s, level, block).owner == t->builder->rank)
            level--;
        t->last_level[block] = (int8_t)level;
    }
}

static bool has_root(const tree *t, const tt_subtree *subtree)
{
    int position = t->down.hierarchy->position_of[t->builder->root];
    return position >= subtree->first && position < subtree->first + subtree->size;
}

/* A broadcast goes up only from the root's half, which then needs nothing back. */
static int exchange_at(tree *t, const tree_view *s, int level, bool ascends)
{
    const tt_subtree *subtree = s->ancestors[level];
    for (int block = s->first; block < s->end; block++) {
        if (level < t->last_level[block])
            continue;
        tt_tree_merge m = merge_at(t, s, level, block);
        const tt_subtree *child_half = tt_tree_half(subtree, s->hierarchy->position_of[m.child]);
        if (t->kind != TT_BROADCAST || has_root(t, child_half) == ascends)
            tt_exchange_add(&t->exchange, block, ascends ? m.child : m.owner,
                            ascends ? m.owner : m.child, t->span);
    }
    return tt_exchange_finish(&t->exchange);
}

static void forward_result(const tree *t, const tt_transfer *transfer)
{
    tt_location own = result_at(t, transfer->block);
    tt_location peer = TT_AT(TT_PEER, transfer->peer);
    move(t, transfer->block, transfer->span, transfer->receives ? peer : own,
         transfer->receives ? own : peer, TT_FINAL);
}

static void ascend(tree *t)
{
    find_last_levels(t, &t->up);
    for (int level = t->up.levels - 1; level >= 0; level--) {
        const tt_subtree *subtree = t->up.ancestors[level];
        for (int i = 0, count = exchange_at(t, &t->up, level, true); i < count; i++) {
            const tt_transfer *transfer = &t->exchange.transfers[i];
            enter_stage(t, subtree->height - 1 + transfer->receives);
            if (t->kind == TT_BROADCAST)
                forward_result(t, transfer);
            else
                merge(t, subtree, transfer);
        }
    }
    enter_stage(t, t->up.hierarchy->top->height);
}

static void descend(tree *t)
{
    int bottom = t->builder->stage + t->down.hierarchy->top->height;
    find_last_levels(t, &t->down);
    for (int level = 0; level < t->down.levels; level++) {
        for (int i = 0, count = exchange_at(t, &t->down, level, false); i < count; i++) {
            const tt_transfer *transfer = &t->exchange.transfers[i];
            enter_stage(t, bottom - t->down.ancestors[level]->height + transfer->receives);
            forward_result(t, transfer);
        }
    }
    enter_stage(t, bottom);
}

/* ---- At the top ---- */

/* The rank that owns this block on the machine of `rank`. */
static int local_owner(const tree *t, int rank, int block)
{
    const tt_hierarchy *machines = t->down.hierarchy;
    return tt_tree_member(machines, tt_hierarchy_group(machines, rank), block, t->blocks);
}

static bool holds(const tree_view *s, int block)
{
    return block >= s->first && block < s->end;
}

/* Takes each finished sum, or an all-gather's input, to the rank that needs it next. */
static void deliver_to_owners(tree *t)
{
    tt_builder *builder = t->builder;
    bool gathers = t->kind == TT_ALLGATHER;
    for (int block = 0; block < t->blocks; block++) {
        int endpoint = t->parts ? origin_of(t, block) : builder->root;
        if (!holds(&t->up, block) && !holds(&t->down, block) && endpoint != builder->rank)
            continue;
        int from = gathers ? endpoint : top_owner(t, block);
        int to = gathers || t->kind == TT_ALLREDUCE ? local_owner(t, from, block) : endpoint;
        tt_exchange_add(&t->exchange, block, from, to, t->parts ? 1 : t->span);
    }
    for (int i = 0, count = tt_exchange_finish(&t->exchange); i < count; i++) {
        const tt_transfer *transfer = &t->exchange.transfers[i];
        tt_location peer = TT_AT(TT_PEER, transfer->peer);
        tt_location from = gathers ? TT_AT(TT_IN, 0) : partial_at(t, transfer->block);
        tt_location to =
            t->kind == TT_REDUCE_SCATTER ? TT_AT(TT_OUT, 0) : result_at(t, transfer->block);
        if (transfer->receives)
            from = peer;
        else if (transfer->peer != builder->rank)
            to = peer;
        open_step(t, transfer->block, transfer->span, 0);
        tt_builder_from(builder, from.space, from.index,
                        from.space == TT_SCRATCH ? TT_PARTIAL : TT_FINAL);
        tt_builder_to(builder, to.space, to.index, TT_FINAL);
    }
}

/* The root's machine gets all of a broadcast from the root. */
static void broadcast_in_machine(const tree *t)
{
    tt_builder *builder = t->builder;
    for (int block = 0; block < t->blocks; block += t->span) {
        if (builder->rank != builder->root) {
            move(t, block, t->span, TT_AT(TT_PEER, builder->root), TT_AT(TT_OUT, block), TT_FINAL);
        } else if (t->down.group->size > 1) {
            open_step(t, block, t->span, TT_STEP_ZERO_COPY);
            tt_builder_from(builder, TT_IN, block, TT_FINAL);
            to_local_peers(t);
        }
    }
    if (builder->rank == builder->root)
        move(t, 0, t->blocks, TT_AT(TT_IN, 0), TT_AT(TT_OUT, 0), TT_FINAL);
}

/* Lags need a bound on the messages in a lane, which only a regular placement gives. */
static tree tree_init(tt_builder *builder)
{
    tt_plan *plan = &builder->plan;
    const tt_hierarchy *machines = &builder->placement->machines;
    bool reduces = tt_kind_reduces(plan->key.kind);
    const tt_hierarchy *first = reduces ? builder->sums : machines;
    tree t = {builder, plan->key.kind, !plan->split, plan->split && first->regular};
    bool both_ways = t.kind == TT_ALLREDUCE || t.kind == TT_BROADCAST;
    t.halvings = both_ways ? TT_MIN(first->top->height, MAX_HALVINGS) : 0;
    t.blocks = t.parts ? builder->ranks : first->largest_group << t.halvings;
    int most_span = reduces ? TT_MAX_PARTIAL_SPAN : TT_MAX_SPAN;
    t.span =
        t.parts ? TT_MIN(TT_DIVIDE_UP(first->top->group_count, 2), most_span) : 1 << t.halvings;
    t.up = view_of(first, builder->rank, t.blocks);
    t.down = view_of(machines, builder->rank, t.blocks);

    plan->blocks = (uint32_t)t.blocks;
    plan->max_span = plan->max_partial_span = (uint32_t)t.span;
    plan->partials = reduces;
    builder->remote_hops = (uint32_t)first->top->height;
    if (both_ways)
        builder->remote_hops += (uint32_t)machines->top->height;
    plan->hops = builder->remote_hops + (t.kind == TT_ALLREDUCE && !first->regular ? 3 : 2);
    return t;
}

static void write_steps(tree *t)
{
    bool at_source = t->kind == TT_BROADCAST && has_root(t, t->down.group);
    if (tt_kind_reduces(t->kind))
        sum_in_node_group(t);
    if (at_source)
        broadcast_in_machine(t);
    if (t->kind != TT_ALLGATHER)
        ascend(t);
    if (t->kind != TT_BROADCAST)
        deliver_to_owners(t);
    if (t->kind == TT_REDUCE || t->kind == TT_REDUCE_SCATTER)
        return;
    descend(t);
    if (!at_source)
        share_in_machine(t);
}

static void write_plan(tt_builder *builder)
{
    tree t = tree_init(builder);
    t.last_level = malloc((size_t)t.blocks);
    if (tt_exchange_open(&t.exchange, builder->rank, builder->ranks, t.blocks) && t.last_level)
        write_steps(&t);
    else
        builder->out_of_memory = true;
    tt_exchange_close(&t.exchange);
    free(t.last_level);
}

const tt_algorithm_info tt_algorithm_node_tree = {
    .keeps_order = true,
    .node_aware = true,
    .joins_steps = true,
    .write = {[TT_ALLREDUCE] = write_plan,
              [TT_REDUCE] = write_plan,
              [TT_REDUCE_SCATTER] = write_plan,
              [TT_BROADCAST] = write_plan,
              [TT_ALLGATHER] = write_plan},
};
