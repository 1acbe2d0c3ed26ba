/* Double binary tree: each half of the vector has its own tree. One is the mirror image of the
 * other, so a rank has children in at most one of them.
 *
 *     all-reduce          2 floor(log2 n) hop + 2 S byte
 *     broadcast, reduce   L hop + S byte
 *
 * A root is in neither tree: it is the parent of both tops. */
#include "plan/builder.h"

enum { TREES = 2, NO_PARENT = -1 };

/* This rank's node in one tree. Tree i carries block i. */
typedef struct {
    int tree;
    int depth;
    int parent; /* or NOBODY */
    int child_count;
    int children[2];
    tt_form child_forms[2];
} node;

/* The trees' members are consecutive ranks, at positions numbered as in a heap. */
typedef struct {
    int first;
    int members;
    bool rooted;
} forest;

static int rank_at(const tt_builder *builder, forest trees, int tree, int position)
{
    return tt_builder_rank_at(builder, trees.first, tree ? trees.members - 1 - position : position);
}

static void add_child(const tt_builder *builder, forest trees, node *self, int position)
{
    if (position >= trees.members)
        return;
    self->children[self->child_count] = rank_at(builder, trees, self->tree, position);
    self->child_forms[self->child_count++] = 2 * position + 1 < trees.members ? TT_PARTIAL : TT_RAW;
}

static node node_in(const tt_builder *builder, forest trees, int tree)
{
    node self = {.tree = tree, .parent = NO_PARENT};
    if (trees.rooted && builder->rank == builder->root) {
        add_child(builder, trees, &self, 0);
        return self;
    }
    int position = tt_builder_peer(builder, -trees.first);
    if (tree)
        position = trees.members - 1 - position;
    self.depth = tt_log2_down(position + 1) + trees.rooted;
    if (position > 0)
        self.parent = rank_at(builder, trees, tree, (position - 1) / 2);
    else if (trees.rooted)
        self.parent = builder->root;
    add_child(builder, trees, &self, 2 * position + 1);
    add_child(builder, trees, &self, 2 * position + 2);
    return self;
}

static void to_children(tt_builder *builder, const node *self)
{
    for (int i = 0; i < self->child_count; i++)
        tt_builder_to(builder, TT_PEER, self->children[i], TT_FINAL);
}

static void reduce_up(tt_builder *builder, const node *self)
{
    bool turns_around = self->parent == NO_PARENT && builder->plan.key.kind == TT_ALLREDUCE;
    tt_builder_step(builder, self->tree, 1,
                    turns_around || self->child_count == 0 ? TT_STEP_ZERO_COPY : 0);
    tt_builder_from(builder, TT_IN, self->tree, TT_RAW);
    for (int i = 0; i < self->child_count; i++)
        tt_builder_from(builder, TT_PEER, self->children[i], self->child_forms[i]);
    if (self->parent == NO_PARENT)
        tt_builder_to(builder, TT_OUT, self->tree, TT_FINAL);
    else
        tt_builder_to(builder, TT_PEER, self->parent, tt_form_of_group(1 + self->child_count));
    if (turns_around)
        to_children(builder, self);
}

static void broadcast_down(tt_builder *builder, const node *self)
{
    int block = self->tree;
    if (self->parent != NO_PARENT) {
        tt_builder_move(builder, block, 1, TT_AT(TT_PEER, self->parent), TT_AT(TT_OUT, block),
                        TT_FINAL, self->child_count ? TT_STEP_ZERO_COPY : 0);
        to_children(builder, self);
    } else if (builder->plan.key.kind == TT_BROADCAST) {
        tt_builder_move(builder, block, 1, TT_AT(TT_IN, block), TT_AT(TT_PEER, self->children[0]),
                        TT_FINAL, TT_STEP_ZERO_COPY);
        tt_builder_move(builder, block, 1, TT_AT(TT_IN, block), TT_AT(TT_OUT, block), TT_FINAL, 0);
    }
}

/* A stage is one level, so that the two trees agree on the order in the lanes that they share. */
static void reduce_and_broadcast(tt_builder *builder)
{
    tt_kind kind = builder->plan.key.kind;
    forest trees = {0, builder->ranks, false};
    if (kind != TT_ALLREDUCE)
        trees = (forest){builder->root + 1, builder->ranks - 1, true};
    int height = tt_log2_down(trees.members) + trees.rooted;
    int up = kind == TT_BROADCAST ? 0 : height;
    int down = kind == TT_REDUCE ? 0 : height;
    builder->plan.blocks = TREES;
    builder->plan.hops = (uint32_t)(up + down);
    builder->plan.partials = up > 1;

    node nodes[TREES] = {node_in(builder, trees, 0), node_in(builder, trees, 1)};
    for (builder->stage = 0; builder->stage <= up + down; builder->stage++) {
        for (int tree = 0; tree < TREES; tree++) {
            if (up && builder->stage == up - nodes[tree].depth)
                reduce_up(builder, &nodes[tree]);
            if (down && builder->stage == up + nodes[tree].depth)
                broadcast_down(builder, &nodes[tree]);
        }
    }
}

const tt_algorithm_info tt_algorithm_double_tree = {
    .scratch_free = true,
    .write = {[TT_ALLREDUCE] = reduce_and_broadcast,
              [TT_REDUCE] = reduce_and_broadcast,
              [TT_BROADCAST] = reduce_and_broadcast},
};
