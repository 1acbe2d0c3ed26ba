/* Binomial tree: aligned groups of 1, 2, 4, ... ranks merge in pairs. A group's leader is the root
 * if it has it, and otherwise its first rank, so any root gets the canonical tree.
 *
 *     broadcast, reduce     L hop + L S byte
 *     all-reduce, barrier   twice that
 *     gather, scatter       L hop + (n - 1) S byte */
#include "plan/irregular.h"

enum { MAX_CHILDREN = 31 };

/* Ranks [first, first + size), all reached through `leader`. */
typedef struct {
    int leader;
    int first;
    int size;
} subtree;

typedef struct {
    subtree own;
    int parent;
    bool is_root;
    int child_count;
    subtree children[MAX_CHILDREN]; /* the nearest first */
} node;

static subtree subtree_of(const tt_builder *builder, int root, int member, int width)
{
    int first = member & -width;
    return (subtree){(root & -width) == first ? root : first, first,
                     TT_MIN(width, builder->ranks - first)};
}

static node locate(tt_builder *builder, int root)
{
    int rank = builder->rank;
    node self = {.own = {rank, rank, 1}, .is_root = rank == root};
    builder->plan.hops = (uint32_t)tt_log2_up(builder->ranks);
    builder->remote_hops = tt_builder_remote_levels(builder);
    for (int width = 1; width < builder->ranks; width *= 2) {
        subtree sibling = subtree_of(builder, root, rank ^ width, width);
        subtree merged = subtree_of(builder, root, rank, 2 * width);
        if (sibling.size <= 0)
            continue;
        if (merged.leader != rank) {
            self.parent = merged.leader;
            break;
        }
        self.children[self.child_count++] = sibling;
        self.own = merged;
    }
    return self;
}

/* The farthest first: it has the most ranks still to serve. */
static void to_children(tt_builder *builder, const node *self)
{
    for (int i = self->child_count - 1; i >= 0; i--)
        tt_builder_to(builder, TT_PEER, self->children[i].leader, TT_FINAL);
}

/* The last step gets `last_flags`, and stays open for more destinations. */
static void reduce_up(tt_builder *builder, const node *self, unsigned last_flags)
{
    builder->plan.partials = builder->ranks > 2;
    if (self->child_count == 0)
        tt_builder_move(builder, 0, 1, TT_AT(TT_IN, 0), TT_AT(TT_PEER, self->parent), TT_RAW,
                        TT_STEP_ZERO_COPY);
    for (int i = 0; i < self->child_count; i++) {
        subtree child = self->children[i];
        bool last = i == self->child_count - 1;
        tt_builder_step(builder, 0, 1, last ? last_flags : 0);
        if (child.leader < builder->rank)
            tt_builder_from(builder, TT_PEER, child.leader, tt_form_of_group(child.size));
        tt_builder_from(builder, i == 0 ? TT_IN : TT_SCRATCH, 0, tt_form_of_group(i + 1));
        if (child.leader > builder->rank)
            tt_builder_from(builder, TT_PEER, child.leader, tt_form_of_group(child.size));

        if (!last)
            tt_builder_to(builder, TT_SCRATCH, 0, TT_PARTIAL);
        else if (self->is_root)
            tt_builder_to(builder, TT_OUT, 0, TT_FINAL);
        else
            tt_builder_to(builder, TT_PEER, self->parent, TT_PARTIAL);
    }
}

static void relay_down(tt_builder *builder, const node *self)
{
    tt_builder_move(builder, 0, 1, TT_AT(TT_PEER, self->parent), TT_AT(TT_OUT, 0), TT_FINAL,
                    self->child_count ? TT_STEP_ZERO_COPY : 0);
    to_children(builder, self);
}

static void reduce(tt_builder *builder)
{
    node self = locate(builder, builder->root);
    reduce_up(builder, &self, 0);
}

static void allreduce(tt_builder *builder)
{
    node self = locate(builder, 0);
    builder->plan.hops *= 2;
    builder->remote_hops *= 2;
    if (tt_irregular_applies(builder))
        tt_irregular_sum_by_tree(builder);
    else
        reduce_up(builder, &self, self.is_root ? TT_STEP_ZERO_COPY : 0);
    if (self.is_root)
        to_children(builder, &self);
    else
        relay_down(builder, &self);
}

static void broadcast(tt_builder *builder)
{
    node self = locate(builder, builder->root);
    if (!self.is_root) {
        relay_down(builder, &self);
        return;
    }
    tt_builder_step(builder, 0, 1, TT_STEP_ZERO_COPY);
    tt_builder_from(builder, TT_IN, 0, TT_FINAL);
    to_children(builder, &self);
    tt_builder_move(builder, 0, 1, TT_AT(TT_IN, 0), TT_AT(TT_OUT, 0), TT_FINAL, 0);
}

/* Gather and scatter are one another's reverse. Each of their moves is written as gather makes it,
 * from `outer`, the location further from the root, to `inner`. */
static void move_parts(tt_builder *builder, int span, tt_location outer, tt_location inner)
{
    bool gathers = builder->plan.key.kind == TT_GATHER;
    tt_location from = gathers ? outer : inner;
    tt_location to = gathers ? inner : outer;
    bool zero_copy = from.space == TT_IN && to.space == TT_PEER;
    for (int done = 0; done < span; done += TT_MAX_SPAN)
        tt_builder_move(builder, 0, TT_MIN(span - done, TT_MAX_SPAN), tt_location_after(from, done),
                        tt_location_after(to, done), TT_FINAL, zero_copy ? TT_STEP_ZERO_COPY : 0);
}

/* Where a rank's part lies at this rank: in the root's buffer, or else packed in scratch. */
static tt_location part_of(const tt_builder *builder, const node *self, int rank)
{
    if (self->is_root)
        return TT_AT(builder->plan.key.kind == TT_GATHER ? TT_OUT : TT_IN, rank);
    return TT_AT(TT_SCRATCH, rank - self->own.first);
}

/* The root's blocks are not adjacent within a round, so a subtree's parts pass through scratch. */
static void move_child_parts(tt_builder *builder, const node *self, subtree child)
{
    tt_location lane = TT_AT(TT_PEER, child.leader);
    if (!self->is_root || child.size == 1) {
        move_parts(builder, child.size, lane, part_of(builder, self, child.first));
        return;
    }
    bool gathers = builder->plan.key.kind == TT_GATHER;
    if (gathers)
        move_parts(builder, child.size, lane, TT_AT(TT_SCRATCH, 0));
    for (int i = 0; i < child.size; i++)
        move_parts(builder, 1, TT_AT(TT_SCRATCH, i), part_of(builder, self, child.first + i));
    if (!gathers)
        move_parts(builder, child.size, lane, TT_AT(TT_SCRATCH, 0));
}

static void move_own_part(tt_builder *builder, const node *self, tt_space buffer)
{
    tt_location inner =
        self->child_count ? part_of(builder, self, builder->rank) : TT_AT(TT_PEER, self->parent);
    move_parts(builder, 1, TT_AT(buffer, 0), inner);
}

static void move_subtree_parts(tt_builder *builder, const node *self)
{
    builder->plan.max_span = TT_MIN(1U << tt_log2_down(builder->ranks - 1), TT_MAX_SPAN);
    if (!self->is_root && self->child_count)
        move_parts(builder, self->own.size, TT_AT(TT_SCRATCH, 0), TT_AT(TT_PEER, self->parent));
}

static void gather(tt_builder *builder)
{
    node self = locate(builder, builder->root);
    move_own_part(builder, &self, TT_IN);
    for (int i = 0; i < self.child_count; i++)
        move_child_parts(builder, &self, self.children[i]);
    move_subtree_parts(builder, &self);
}

static void scatter(tt_builder *builder)
{
    node self = locate(builder, builder->root);
    move_subtree_parts(builder, &self);
    for (int i = self.child_count - 1; i >= 0; i--)
        move_child_parts(builder, &self, self.children[i]);
    move_own_part(builder, &self, TT_OUT);
}

const tt_algorithm_info tt_algorithm_binomial = {
    .keeps_order = true,
    .takes_any_shares = true,
    .write = {[TT_ALLREDUCE] = allreduce,
              [TT_REDUCE] = reduce,
              [TT_BARRIER] = allreduce,
              [TT_BROADCAST] = broadcast,
              [TT_GATHER] = gather,
              [TT_SCATTER] = scatter},
};
