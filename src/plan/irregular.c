#include "plan/irregular.h"

#include <stdlib.h>

#define NOWHERE (-1)
#define SEVERAL (-1)

/* The largest subtree that one sender has whole. A sender is a rank, or a machine. */
typedef struct {
    tt_leaves leaves;
    int sender;
    int pass;    /* its position among its sender's, in the order in which the sum takes them */
    int scratch; /* where it waits for the sum, or NOWHERE if it stays in its lane */
} addend;

/* A subtree that is added up from its addends. */
typedef struct {
    tt_builder *builder;
    const tt_shares *shares;
    const tt_node_view *by_machine; /* NULL if the senders are ranks */
    tt_leaves root;
    addend *addends; /* in the order in which the sum takes them */
    int count;
    int passes;
    int free_scratch;
    bool is_packed; /* a sender's addends share one message, and so one form */
    int block;      /* that is being summed */
    int taken;      /* of its addends */
} sum;

/* ---- The shape of a sum ---- */

static int machine_of(const sum *s, int rank)
{
    return s->by_machine->machines->group_of[rank];
}

static int own_sender(const sum *s)
{
    return s->by_machine ? machine_of(s, s->builder->rank) : s->builder->rank;
}

static int sender_of(const sum *s, tt_leaves leaves)
{
    const tt_shares *shares = s->shares;
    int holder = tt_shares_holder(shares, leaves.first);
    int rank = shares->holders[holder];
    while (shares->starts[++holder] < leaves.end)
        if (!s->by_machine || machine_of(s, shares->holders[holder]) != machine_of(s, rank))
            return SEVERAL;
    return s->by_machine ? machine_of(s, rank) : rank;
}

/* The sources of the step that sums a subtree. */
typedef struct {
    tt_leaves leaves[TT_MAX_LOCAL_SOURCES];
    int senders[TT_MAX_LOCAL_SOURCES];
    int count;
} sources;

/* False if a sender would have two of them, which one step cannot take from one lane. */
static bool divide_by(const sum *s, tt_leaves whole, uint32_t width, sources *found)
{
    found->count = 0;
    for (uint32_t at = whole.first; at < whole.end; at += width, found->count++) {
        tt_leaves part = {at, TT_MIN(at + width, whole.end)};
        int sender = sender_of(s, part);
        for (int i = 0; i < found->count && sender != SEVERAL; i++)
            if (found->senders[i] == sender)
                return false;
        found->leaves[found->count] = part;
        found->senders[found->count] = sender;
    }
    return true;
}

/* Subtrees of one width combine as the canonical tree over their positions. The widest are the two
 * halves, or the whole if it has one sender. */
static sources sources_of(const sum *s, tt_leaves whole)
{
    uint32_t width = 1;
    while (width * TT_MAX_LOCAL_SOURCES < whole.end - whole.first)
        width *= 2;
    sources found;
    while (!divide_by(s, whole, width, &found))
        width *= 2;
    return found;
}

/* `counts` has each sender's addends so far. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree. */
static void list_addends(sum *s, tt_leaves whole, int *counts)
{
    sources of = sources_of(s, whole);
    for (int i = 0; i < of.count; i++)
        if (of.senders[i] == SEVERAL)
            list_addends(s, of.leaves[i], counts);
    for (int i = 0; i < of.count; i++)
        if (of.senders[i] != SEVERAL)
            s->addends[s->count++] = (addend){of.leaves[i], of.senders[i], counts[of.senders[i]]++};
}

/* A lane holds a sender's last addends until the sum takes them. Earlier ones must make room. */
static void place_addends(sum *s, const int *counts)
{
    for (addend *a = s->addends; a < s->addends + s->count; a++) {
        bool waits = a->sender == own_sender(s) ? s->by_machine != NULL
                                                : counts[a->sender] - a->pass > TT_LANE_DEPTH;
        a->scratch = waits ? s->free_scratch++ : NOWHERE;
    }
}

/* All wait in scratch, by sender and then by pass. It overwrites `counts`. */
static void pack_addends(sum *s, int *counts)
{
    for (int rank = 0; rank < s->builder->ranks; rank++) {
        s->free_scratch += counts[rank];
        counts[rank] = s->free_scratch - counts[rank];
    }
    for (addend *a = s->addends; a < s->addends + s->count; a++)
        a->scratch = counts[a->sender] + a->pass;
}

/* False if out of memory. Otherwise the caller frees the addends. */
static bool sum_open(sum *s)
{
    s->shares = s->builder->plan.key.shares;
    size_t holders = (size_t)(tt_shares_holder(s->shares, s->root.end - 1) -
                              tt_shares_holder(s->shares, s->root.first)) +
                     1;
    s->addends = calloc(holders * TT_MAX_SUBTREES, sizeof *s->addends);
    int *counts = calloc((size_t)s->builder->ranks, sizeof *counts);
    bool allocated = s->addends && counts;
    if (allocated) {
        list_addends(s, s->root, counts);
        for (const addend *a = s->addends; a < s->addends + s->count; a++)
            s->passes = TT_MAX(s->passes, a->pass + 1);
        if (s->is_packed)
            pack_addends(s, counts);
        else
            place_addends(s, counts);
    } else {
        free(s->addends);
        s->builder->out_of_memory = true;
    }
    free(counts);
    return allocated;
}

static const addend *own_addend(const sum *s, int pass)
{
    for (const addend *a = s->addends; a < s->addends + s->count; a++)
        if (a->sender == own_sender(s) && a->pass == pass)
            return a;
    return NULL;
}

/* ---- Adding up ---- */

/* The ranks that hold an addend's terms. */
typedef struct {
    const int *ranks;
    int count;
} rank_list;

static rank_list holders_of(const tt_shares *shares, tt_leaves leaves)
{
    int first = tt_shares_holder(shares, leaves.first);
    return (rank_list){shares->holders + first,
                       tt_shares_holder(shares, leaves.end - 1) - first + 1};
}

/* The holders of a machine's addend take turns to send it to the other machines' ranks. */
static int sending_rank(const sum *s, const addend *a)
{
    const tt_node_view *view = s->by_machine;
    if (!view)
        return a->sender;
    rank_list holders = holders_of(s->shares, a->leaves);
    int index = tt_node_remote_index(view, view->machines->groups[a->sender], s->builder->rank);
    return holders.ranks[index % holders.count];
}

void tt_irregular_from_own(tt_builder *builder, tt_leaves subtree, int block)
{
    const tt_shares *shares = builder->plan.key.shares;
    tt_leaves before = {tt_shares_leaves(shares, builder->rank, builder->rank).first,
                        subtree.first};
    tt_leaves unused[TT_MAX_SUBTREES];
    tt_builder_from_input(builder, tt_shares_subtrees(shares, before, unused), block,
                          tt_shares_form(shares, subtree));
}

static tt_form form_of(const sum *s, const addend *a)
{
    return tt_shares_form(s->shares, s->is_packed ? s->root : a->leaves);
}

static void from_addend(const sum *s, const addend *a)
{
    tt_form form = form_of(s, a);
    if (a->scratch != NOWHERE)
        tt_builder_from(s->builder, TT_SCRATCH, a->scratch, form);
    else if (a->sender == own_sender(s))
        tt_irregular_from_own(s->builder, a->leaves, s->block);
    else
        tt_builder_from(s->builder, TT_PEER, sending_rank(s, a), form);
}

/* In the order of list_addends. It uses scratch from `scratch` on. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree. */
static void open_subtree(sum *s, tt_leaves whole, int scratch, unsigned flags)
{
    sources of = sources_of(s, whole);
    for (int i = 0, to = scratch; i < of.count; i++) {
        if (of.senders[i] == SEVERAL) {
            open_subtree(s, of.leaves[i], to, 0);
            tt_builder_to(s->builder, TT_SCRATCH, to++, TT_PARTIAL);
        }
    }
    tt_builder_step(s->builder, s->block, 1, of.count > 1 ? flags : 0);
    for (int i = 0; i < of.count; i++) {
        if (of.senders[i] == SEVERAL)
            tt_builder_from(s->builder, TT_SCRATCH, scratch++, TT_PARTIAL);
        else
            from_addend(s, &s->addends[s->taken++]);
    }
}

static void open_sum(sum *s, unsigned flags)
{
    s->taken = 0;
    open_subtree(s, s->root, s->free_scratch, flags);
}

/* ---- Sending ---- */

/* After this rank's own sends of the next pass, so that the two overlap. */
static void make_room(const sum *s, int pass)
{
    for (const addend *a = s->addends; a < s->addends + s->count; a++)
        if (a->pass == pass && a->scratch != NOWHERE && a->sender != own_sender(s))
            tt_builder_move(s->builder, s->block, 1, TT_AT(TT_PEER, sending_rank(s, a)),
                            TT_AT(TT_SCRATCH, a->scratch), form_of(s, a), 0);
}

/* The ranks that sum one block each. */
typedef struct {
    rank_list list; /* without `ranks`, all of them */
    int own;        /* this rank's index there */
    /* If set, they sum the blocks of the remote ranks from `first_remote` on, and not their own. */
    const tt_node_view *relays;
    int first_remote;
} receivers;

static int rank_at(const receivers *to, int index)
{
    return to->list.ranks ? to->list.ranks[index] : index;
}

static int block_at(const receivers *to, int index)
{
    if (!to->relays)
        return rank_at(to, index);
    int remote = to->first_remote + index;
    return remote < to->relays->remote_ranks ? tt_node_remote_rank(to->relays, remote) : NOWHERE;
}

static void send_addend(const sum *s, const addend *own, const receivers *to)
{
    for (int distance = 1; distance < to->list.count; distance++) {
        int index = (to->own + distance) % to->list.count;
        if (block_at(to, index) == NOWHERE)
            continue;
        tt_builder_step(s->builder, block_at(to, index), 1, TT_STEP_ZERO_COPY_OUT_OF_PLACE);
        tt_irregular_from_own(s->builder, own->leaves, block_at(to, index));
        tt_builder_to(s->builder, TT_PEER, rank_at(to, index), form_of(s, own));
    }
}

/* Brings the ranks' addends to the receivers. A pass puts at most one message in a lane. Its sends
 * wait for receives of earlier passes, so steps of different passes must not wait together. */
static void exchange_addends(sum *s, const receivers *to)
{
    s->block = block_at(to, to->own);
    for (int pass = 0; pass < s->passes; pass++) {
        const addend *own = own_addend(s, pass);
        s->builder->never_joins = true;
        if (own)
            send_addend(s, own, to);
        s->builder->never_joins = true;
        if (s->block != NOWHERE)
            make_room(s, pass - 1);
    }
}

void tt_irregular_move_empty(tt_builder *builder, int peer, bool sends)
{
    tt_location own = TT_AT(TT_OUT, 0);
    tt_location lane = TT_AT(TT_PEER, peer);
    tt_builder_move(builder, 0, 0, sends ? own : lane, sends ? lane : own, TT_FINAL, 0);
}

/* Where the ranks exchange results, each hears from all without this. */
static void exchange_empties(tt_builder *builder, bool sends)
{
    const tt_plan *plan = &builder->plan;
    if (plan->key.kind == TT_ALLREDUCE)
        return;
    for (int distance = 1; distance < builder->ranks; distance++) {
        int peer = tt_builder_peer(builder, sends ? distance : -distance);
        if (plan->key.shares->terms[sends ? builder->rank : peer] == 0)
            tt_irregular_move_empty(builder, peer, sends);
    }
}

static sum sum_of_all(tt_builder *builder, const tt_node_view *by_machine)
{
    const tt_shares *shares = builder->plan.key.shares;
    builder->plan.partials = shares->total > 1;
    return (sum){builder, .by_machine = by_machine, .root = tt_shares_all(shares)};
}

void tt_irregular_sum_directly(tt_builder *builder, unsigned flags)
{
    sum all = sum_of_all(builder, NULL);
    if (!sum_open(&all))
        return;
    /* Lags keep the messages of two rounds in a lane. */
    builder->has_lags &= all.passes == 1;
    exchange_empties(builder, true);
    exchange_addends(&all, &(receivers){{NULL, builder->ranks}, builder->rank});
    builder->stage = 1;
    exchange_empties(builder, false);
    open_sum(&all, flags);
    free(all.addends);
}

static int subtrees_of(const tt_shares *shares, int rank)
{
    tt_leaves unused[TT_MAX_SUBTREES];
    return tt_shares_subtrees(shares, tt_shares_leaves(shares, rank, rank + 1), unused);
}

/* The layout is that of a single part, in which a message may span several scratch blocks. */
void tt_irregular_sum_everywhere(tt_builder *builder)
{
    sum all = sum_of_all(builder, NULL);
    all.is_packed = true;
    if (!sum_open(&all))
        return;
    builder->plan.split = false;
    builder->plan.max_span = builder->plan.max_partial_span = (uint32_t)all.passes;
    tt_form form = form_of(&all, all.addends);
    int own = subtrees_of(all.shares, builder->rank);
    for (int pass = 0; pass < own; pass++) {
        tt_builder_step(builder, 0, 1, 0);
        tt_irregular_from_own(builder, own_addend(&all, pass)->leaves, 0);
        tt_builder_to(builder, TT_SCRATCH, own_addend(&all, pass)->scratch, form);
    }
    tt_builder_step(builder, 0, own, 0);
    tt_builder_from(builder, TT_SCRATCH, own ? own_addend(&all, 0)->scratch : 0, form);
    tt_builder_to_others(builder, form);
    builder->stage = 1;
    for (int rank = 0, scratch = 0; rank < builder->ranks; rank++) {
        int span = subtrees_of(all.shares, rank);
        if (rank != builder->rank)
            tt_builder_move(builder, 0, span, TT_AT(tt_builder_others_space(builder), rank),
                            TT_AT(TT_SCRATCH, scratch), form, 0);
        scratch += span;
    }
    open_sum(&all, 0);
    free(all.addends);
}

/* ---- Between machines ---- */

static void send_to_remote_ranks(sum *own, const tt_node_view *view)
{
    tt_builder *builder = own->builder;
    receivers to = {holders_of(own->shares, own->root), .relays = view};
    while (to.own < to.list.count && to.list.ranks[to.own] != builder->rank)
        to.own++;
    for (; to.own < to.list.count && to.first_remote < view->remote_ranks;
         to.first_remote += to.list.count) {
        exchange_addends(own, &to);
        if (own->block == NOWHERE)
            continue;
        open_sum(own, 0);
        tt_builder_to(builder, TT_PEER, own->block, tt_shares_form(own->shares, own->root));
    }
}

/* Adds up one of this machine's addends, for every rank's block. */
static void share_addend(const sum *all, const addend *a)
{
    const tt_node_view *view = all->by_machine;
    sum own = {all->builder, .root = a->leaves, .free_scratch = all->free_scratch};
    if (!sum_open(&own))
        return;
    send_to_remote_ranks(&own, view);
    rank_list local = {view->machines->rank_at + view->own_machine->first, view->own_machine->size};
    exchange_addends(&own,
                     &(receivers){local, tt_hierarchy_index(view->machines, all->builder->rank)});
    open_sum(&own, 0);
    tt_builder_to(all->builder, TT_SCRATCH, a->scratch, form_of(all, a));
    free(own.addends);
}

void tt_irregular_sum_by_machine(const tt_node_view *view, unsigned flags)
{
    tt_builder *builder = view->builder;
    sum all = sum_of_all(builder, view);
    if (!sum_open(&all))
        return;
    builder->has_lags = builder->plan.joins_steps = false;
    all.block = builder->rank;
    exchange_empties(builder, true);
    for (int pass = 0; pass < all.passes; pass++) {
        const addend *own = own_addend(&all, pass);
        if (own)
            share_addend(&all, own);
        make_room(&all, pass - 1);
    }
    exchange_empties(builder, false);
    open_sum(&all, flags);
    free(all.addends);
}
