/* Two-shot between machines: each rank owns one block. A crew adds up its inputs to another
 * machine's block and sends the owner one partial, and a result enters each machine once.
 *
 *     2 far hop + 2 hop + 2 (m - 1) / m S far byte per machine,   for m machines of one crew each
 *
 * A machine's ranks take turns as agents for the blocks of outsiders, in waves that put at most one
 * message in a lane. Messages inside a machine are read in the stage that sends them, one wave
 * later, and those between machines in the next stage. */
#include "plan/builder.h"

typedef struct {
    tt_builder *builder;
    const tt_hierarchy *machines;
    const tt_group *home;
    const tt_group *source; /* a broadcast's root's machine, which owns no block; else NULL */
    int outsiders;
} scene;

static scene set_up(tt_builder *builder, uint32_t hops, uint32_t far_hops)
{
    const tt_hierarchy *machines = &builder->placement->machines;
    const tt_group *home = tt_hierarchy_crew(machines, builder->rank);
    builder->plan.blocks = (uint32_t)builder->ranks;
    builder->plan.hops = hops;
    builder->far_hops = far_hops;
    return (scene){builder, machines, home, NULL, builder->ranks - home->size};
}

/* Outsiders are counted from the next machine on, so that machines do not all serve one first. */
static int outsider(const scene *s, int turn)
{
    return s->machines->rank_at[(s->home->first + s->home->size + turn) % s->builder->ranks];
}

static int turn_of(const scene *s, const tt_group *machine, int rank)
{
    int ranks = s->builder->ranks;
    return (s->machines->position_of[rank] + ranks - machine->first - machine->size) % ranks;
}

/* The member of a crew who deals with an outsider's block. */
static int agent_for(const scene *s, const tt_hierarchy *hierarchy, const tt_group *crew, int owner)
{
    const tt_group *machine = s->machines->crews[crew->homes[0]];
    return tt_hierarchy_member(hierarchy, crew, turn_of(s, machine, owner) % crew->size);
}

static int block_of(const scene *s, int owner)
{
    return s->source ? turn_of(s, s->source, owner) : owner;
}

/* ---- Adding up ---- */

static void send_input(tt_builder *builder, int block, int peer)
{
    tt_builder_move(builder, block, 1, TT_AT(TT_IN, block), TT_AT(TT_PEER, peer), TT_RAW,
                    TT_STEP_LEND);
}

static void send_partials(const scene *s)
{
    tt_builder *builder = s->builder;
    const tt_hierarchy *sums = builder->sums;
    const tt_group *crew = tt_hierarchy_crew(sums, builder->rank);
    int own = tt_hierarchy_index(sums, builder->rank);
    for (int wave = 0; wave < s->outsiders + crew->size; wave += crew->size) {
        for (int distance = 1; distance < crew->size; distance++) {
            int mate = (own + distance) % crew->size;
            if (wave + mate < s->outsiders)
                send_input(builder, outsider(s, wave + mate),
                           tt_hierarchy_member(sums, crew, mate));
        }
        int turn = wave - crew->size + own;
        if (turn < 0 || turn >= s->outsiders)
            continue;
        int owner = outsider(s, turn);
        tt_builder_step(builder, owner, 1, crew->size == 1 ? TT_STEP_LEND : 0);
        tt_builder_from_crew(builder, crew, owner);
        tt_builder_to(builder, TT_PEER, owner, tt_form_of_group(crew->size));
    }
}

static bool is_here(const scene *s, const tt_group *crew)
{
    return crew->homes[0] == s->home->homes[0];
}

/* Whether the step that combines `whole` takes this part of it in smaller parts. */
static bool is_divided(const tt_group *part, const tt_group *whole)
{
    return part->left && (part == whole || whole->even);
}

static bool needs_a_step(const scene *s, const tt_group *part)
{
    return part->left || (part->size > 1 && is_here(s, part));
}

/* NOLINTBEGIN(misc-no-recursion): these follow the tree, whose depth is logarithmic. */
static void open_sum(const scene *s, const tt_group *whole, int scratch, unsigned flags);

static void prepare_parts(const scene *s, const tt_group *part, const tt_group *whole, int *scratch)
{
    if (is_divided(part, whole)) {
        prepare_parts(s, part->left, whole, scratch);
        prepare_parts(s, part->right, whole, scratch);
    } else if (part != whole && needs_a_step(s, part)) {
        open_sum(s, part, *scratch, 0);
        tt_builder_to(s->builder, TT_SCRATCH, (*scratch)++, TT_PARTIAL);
    }
}

static void name_parts(const scene *s, const tt_group *part, const tt_group *whole, int *scratch)
{
    tt_builder *builder = s->builder;
    if (is_divided(part, whole)) {
        name_parts(s, part->left, whole, scratch);
        name_parts(s, part->right, whole, scratch);
    } else if (part != whole && needs_a_step(s, part)) {
        tt_builder_from(builder, TT_SCRATCH, (*scratch)++, TT_PARTIAL);
    } else if (is_here(s, part)) {
        tt_builder_from_crew(builder, part, builder->rank);
    } else {
        tt_builder_from(builder, TT_PEER, agent_for(s, builder->sums, part, builder->rank),
                        tt_form_of_group(part->size));
    }
}

/* Opens the step that gives a group's sum for this rank's block, using scratch from `scratch` on.
 */
static void open_sum(const scene *s, const tt_group *whole, int scratch, unsigned flags)
{
    int next = scratch;
    prepare_parts(s, whole, whole, &next);
    tt_builder_step(s->builder, s->builder->rank, 1, flags);
    name_parts(s, whole, whole, &scratch);
}
/* NOLINTEND(misc-no-recursion) */

static int mate_at(const scene *s, int distance)
{
    int own = tt_hierarchy_index(s->machines, s->builder->rank);
    return tt_hierarchy_member(s->machines, s->home,
                               (own + s->home->size + distance) % s->home->size);
}

/* Leaves the step open for its destinations. */
static void sum_own_block(const scene *s, unsigned flags)
{
    tt_builder *builder = s->builder;
    builder->plan.partials = builder->sums->top->left && builder->sums->largest_crew > 1;
    send_partials(s);
    builder->stage++;
    for (int distance = 1; distance < s->home->size; distance++)
        send_input(builder, mate_at(s, distance), mate_at(s, distance));
    open_sum(s, builder->sums->top, 0, flags);
}

/* ---- Spreading ---- */

static bool wants_results(const scene *s, int rank)
{
    return s->builder->plan.key.kind != TT_REDUCE || rank == s->builder->root;
}

static void to_mates(const scene *s)
{
    for (int distance = 1; distance < s->home->size; distance++)
        if (wants_results(s, mate_at(s, distance)))
            tt_builder_to(s->builder, TT_PEER, mate_at(s, distance), TT_FINAL);
}

static void to_machine(const scene *s, const tt_group *machine)
{
    if (machine != s->home && machine != s->source)
        tt_builder_to(s->builder, TT_PEER, agent_for(s, s->machines, machine, s->builder->rank),
                      TT_FINAL);
}

static void to_everybody(const scene *s)
{
    int machines = s->machines->top->crews;
    for (int distance = 1; distance < machines; distance++)
        to_machine(s, s->machines->crews[(s->home->homes[0] + distance) % machines]);
    to_mates(s);
}

static void receive_result(const scene *s, int owner, int sender, unsigned flags)
{
    int block = block_of(s, owner);
    tt_builder_move(s->builder, block, 1, TT_AT(TT_PEER, sender), TT_AT(TT_OUT, block), TT_FINAL,
                    flags);
}

/* Backwards, since the machine just before this one sent to it first. */
static int owner_in_turn(const scene *s, int wave, int index)
{
    int turn = (TT_DIVIDE_UP(s->outsiders, s->home->size) - 1 - wave) * s->home->size + index;
    if (turn < 0 || turn >= s->outsiders)
        return -1;
    return tt_hierarchy_crew(s->machines, outsider(s, turn)) == s->source ? -1 : outsider(s, turn);
}

static void relay_result(const scene *s, int owner)
{
    tt_builder *builder = s->builder;
    bool lends = builder->plan.key.kind != TT_REDUCE && s->home->size > 1;
    if (wants_results(s, builder->rank)) {
        receive_result(s, owner, owner, lends ? TT_STEP_LEND : 0);
    } else {
        tt_builder_step(builder, owner, 1, 0);
        tt_builder_from(builder, TT_PEER, owner, TT_FINAL);
    }
    to_mates(s);
}

/* Follows the step that sends this rank's own block. */
static void collect_results(const scene *s)
{
    tt_builder *builder = s->builder;
    int size = s->home->size;
    int own = tt_hierarchy_index(s->machines, builder->rank);
    bool wants = wants_results(s, builder->rank);
    builder->measured = TT_OUT;
    for (int distance = 1; wants && distance < size; distance++)
        receive_result(s, mate_at(s, -distance), mate_at(s, -distance), 0);
    builder->stage++;
    for (int wave = 0; wave <= TT_DIVIDE_UP(s->outsiders, size); wave++) {
        if (owner_in_turn(s, wave, own) >= 0)
            relay_result(s, owner_in_turn(s, wave, own));
        for (int distance = 1; wants && distance < size; distance++) {
            int owner = owner_in_turn(s, wave - 1, (own + size - distance) % size);
            if (owner >= 0)
                receive_result(s, owner, mate_at(s, -distance), 0);
        }
    }
}

/* ---- The collectives ---- */

static void allreduce(tt_builder *builder)
{
    scene s = set_up(builder, 4, 2);
    sum_own_block(&s, TT_STEP_LEND);
    tt_builder_to(builder, TT_OUT, builder->rank, TT_FINAL);
    to_everybody(&s);
    collect_results(&s);
}

static void reduce_scatter(tt_builder *builder)
{
    scene s = set_up(builder, 2, 1);
    sum_own_block(&s, 0);
    tt_builder_to(builder, TT_OUT, 0, TT_FINAL);
}

static void reduce(tt_builder *builder)
{
    scene s = set_up(builder, 4, 2);
    const tt_group *goal = tt_hierarchy_crew(s.machines, builder->root);
    sum_own_block(&s, 0);
    if (builder->rank == builder->root)
        tt_builder_to(builder, TT_OUT, builder->rank, TT_FINAL);
    to_machine(&s, goal);
    to_mates(&s);
    if (s.home == goal)
        collect_results(&s);
}

static void allgather(tt_builder *builder)
{
    scene s = set_up(builder, 2, 1);
    tt_builder_step(builder, 0, 1, TT_STEP_LEND);
    tt_builder_from(builder, TT_IN, 0, TT_FINAL);
    to_everybody(&s);
    tt_builder_move(builder, 0, 1, TT_AT(TT_IN, 0), TT_AT(TT_OUT, builder->rank), TT_FINAL, 0);
    collect_results(&s);
}

/* The root's machine gets every block from the root, and its agents hand them to their owners. */
static void hand_out(const scene *s)
{
    tt_builder *builder = s->builder;
    for (int block = 0; block < (int)builder->plan.blocks; block++) {
        bool is_agent = block < s->outsiders &&
                        agent_for(s, s->machines, s->home, outsider(s, block)) == builder->rank;
        if (builder->rank == builder->root) {
            tt_builder_step(builder, block, 1, TT_STEP_LEND);
            tt_builder_from(builder, TT_IN, block, TT_FINAL);
            to_mates(s);
        } else {
            tt_builder_move(builder, block, 1, TT_AT(TT_PEER, builder->root), TT_AT(TT_OUT, block),
                            TT_FINAL, is_agent ? TT_STEP_LEND : 0);
        }
        if (is_agent)
            tt_builder_to(builder, TT_PEER, outsider(s, block), TT_FINAL);
    }
    if (builder->rank == builder->root)
        tt_builder_move(builder, 0, (int)builder->plan.blocks, TT_AT(TT_IN, 0), TT_AT(TT_OUT, 0),
                        TT_FINAL, 0);
}

static void broadcast(tt_builder *builder)
{
    int machines = builder->placement->machines.top->crews;
    scene s = set_up(builder, 4, machines > 2 ? 2 : 1);
    s.source = tt_hierarchy_crew(s.machines, builder->root);
    builder->plan.blocks = (uint32_t)TT_MAX(builder->ranks - s.source->size, 1);
    if (s.home == s.source) {
        hand_out(&s);
        return;
    }
    receive_result(&s, builder->rank, agent_for(&s, s.machines, s.source, builder->rank),
                   builder->plan.blocks > 1 ? TT_STEP_LEND : 0);
    to_everybody(&s);
    collect_results(&s);
}

const tt_recipe tt_recipe_node_two_shot = {
    .keeps_order = true,
    .node_aware = true,
    .write = {[TT_ALLREDUCE] = allreduce,
              [TT_REDUCE] = reduce,
              [TT_REDUCE_SCATTER] = reduce_scatter,
              [TT_REDUCE_SCATTERV] = reduce_scatter,
              [TT_BROADCAST] = broadcast,
              [TT_ALLGATHER] = allgather,
              [TT_ALLGATHERV] = allgather},
};
