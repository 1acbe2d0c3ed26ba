/* Sets up the checker's run, and moves its ranks on as an executor would. */
#include "plan/checker/check.h"

#include <stdlib.h>

#include "plan/checker/run.h"

/* The units in the part that goes from one rank to another, which is the same at both. */
static uint64_t part_units(const tt_check_run *run, int from, int to)
{
    if (run->kind == TT_ALLGATHERV || run->kind == TT_GATHERV)
        to = 0;
    if (run->kind == TT_REDUCE_SCATTERV || run->kind == TT_SCATTERV)
        from = 0;
    uint64_t draw = tt_mix(tt_mix(tt_mix(run->sizes.ragged) + (uint64_t)from) + (uint64_t)to);
    return run->sizes.ragged ? draw % (run->sizes.rounds + 1ULL) : run->sizes.rounds;
}

static void lay_out_parts(const tt_check_run *run, tt_check_rank *rank)
{
    int own = rank->plan->key.rank;
    rank->layout.count = 0;
    for (tt_space space = TT_IN; space <= TT_OUT; space++) {
        tt_extent *parts = rank->parts + (size_t)space * (size_t)run->ranks;
        int blocks = (int)tt_check_buffer_blocks(rank->plan, space);
        for (int block = 0; block < blocks; block++) {
            int other = blocks == 1 ? own : block;
            uint64_t units =
                space == TT_IN ? part_units(run, own, other) : part_units(run, other, own);
            parts[block] = (tt_extent){(uint64_t)block * run->sizes.rounds, units};
            rank->layout.count = TT_MAX(rank->layout.count, units);
        }
        rank->layout.parts[space] = parts;
    }
}

static uint64_t call_units(const tt_check_run *run, const tt_plan *plan)
{
    if (run->kind == TT_BARRIER)
        return 0;
    if (!plan->split)
        return run->sizes.rounds;
    return run->positions - (run->sizes.ragged ? 1 + (run->sizes.ragged - 1) % plan->blocks : 0);
}

static tutti_status open_rank(const tt_check_run *run, const tt_plan *plan, tt_check_rank *rank)
{
    bool variable = tt_kind_is_variable(run->kind);
    *rank = (tt_check_rank){
        .plan = plan,
        .layout = {call_units(run, plan), 1, {NULL, NULL}, plan->blocks, 1, plan->split},
        .parts = calloc(variable ? 2 * (size_t)run->ranks : 1, sizeof *rank->parts),
        .history = calloc(run->positions, sizeof *rank->history),
        .scratch =
            calloc((size_t)plan->scratch_rounds * plan->scratch_blocks + 1, sizeof *rank->scratch),
        .hops = calloc(run->positions, sizeof *rank->hops),
        .arrived = calloc(TT_DIVIDE_UP((size_t)run->ranks, 64), sizeof *rank->arrived),
    };
    if (!rank->parts || !rank->history || !rank->scratch || !rank->hops || !rank->arrived)
        return TT_FAIL_SYSTEM("cannot allocate one of the checker's ranks");
    if (variable)
        lay_out_parts(run, rank);
    rank->rounds = (uint32_t)tt_layout_rounds(&rank->layout);
    rank->arrived[plan->key.rank / 64] = 1ULL << (plan->key.rank % 64);
    return TUTTI_OK;
}

static tutti_status open_run(tt_check_run *run, const tt_plan *const *plans)
{
    uint32_t most_operands = 1;
    for (int rank = 0; rank < run->ranks; rank++)
        most_operands = TT_MAX(most_operands, plans[rank]->operand_count);
    run->by_rank = calloc((uint32_t)run->ranks, sizeof *run->by_rank);
    run->results = calloc(run->positions, sizeof *run->results);
    run->parts = calloc(most_operands, sizeof *run->parts);
    run->values = calloc(TT_MAX(plans[0]->blocks, plans[0]->max_span), sizeof *run->values);
    if (!run->by_rank || !run->results || !run->parts || !run->values)
        return TT_FAIL_SYSTEM("cannot allocate the checker's state");
    for (int rank = 0; rank < run->ranks; rank++)
        TT_TRY(open_rank(run, plans[rank], &run->by_rank[rank]));
    TT_TRY(tt_trees_open(&run->trees, run->shares ? (int)run->shares->total : run->ranks,
                         tt_kind_is_prefix(run->kind)));
    TT_TRY(tt_check_data_open(run));
    return tt_check_lanes_open(run);
}

static void close_run(tt_check_run *run)
{
    tt_check_lanes_close(run);
    tt_trees_close(&run->trees);
    for (int i = 0; run->by_rank && i < run->ranks; i++) {
        tt_check_rank *rank = &run->by_rank[i];
        free(rank->parts);
        free(rank->history);
        free(rank->scratch);
        free(rank->hops);
        free(rank->arrived);
        free(rank->inputs);
    }
    free(run->by_rank);
    free(run->results);
    free(run->parts);
    free(run->values);
}

/* Moves on to the rank's next step that is not skipped; false if there is none. */
static bool next_event(tt_check_rank *rank, tt_check_event *event)
{
    const tt_plan *plan = rank->plan;
    for (; rank->tick < rank->rounds + plan->max_lag; rank->tick++, rank->next_step = 0) {
        for (; rank->next_step < plan->step_count; rank->next_step++) {
            const tt_step *step = &plan->steps[rank->next_step];
            uint32_t round = rank->tick - step->lag;
            if (rank->tick < step->lag || round >= rank->rounds)
                continue;
            uint64_t stride = tt_layout_stride(&rank->layout, round);
            tt_extent piece = tt_layout_piece(&rank->layout, round, stride, step->measured,
                                              step->block, step->span);
            *event = (tt_check_event){rank,
                                      step,
                                      tt_plan_sources(plan, step),
                                      tt_plan_destinations(plan, step),
                                      round,
                                      (uint32_t)piece.count};
            if (round == 0 || piece.count > 0)
                return true;
        }
    }
    return false;
}

static tutti_status run_event(tt_check_run *run, const tt_check_event *event)
{
    TT_TRY(tt_check_lanes_receive(run, event));
    TT_TRY(tt_check_data_step(run, event));
    return tt_check_lanes_send(run, event);
}

static tutti_status run_until_blocked(tt_check_run *run, tt_check_rank *rank, bool *moved)
{
    tt_check_event event;
    for (; next_event(rank, &event) && tt_check_lanes_ready(run, &event); rank->next_step++) {
        tutti_status status = run_event(run, &event);
        if (status != TUTTI_OK)
            return TT_FAIL(status, "rank %d, step %u, round %u: %s", rank->plan->key.rank,
                           rank->next_step, event.round, tutti_last_error());
        *moved = true;
    }
    return TUTTI_OK;
}

static tutti_status run_to_end(tt_check_run *run)
{
    for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < run->ranks; rank++)
            TT_TRY(run_until_blocked(run, &run->by_rank[rank], &moved));
    }
    for (int rank = 0; rank < run->ranks; rank++) {
        tt_check_event event;
        TT_CHECK_THAT(!next_event(&run->by_rank[rank], &event),
                      "rank %d, step %u, round %u: deadlock with lanes of %u messages", rank,
                      run->by_rank[rank].next_step, event.round, run->depth);
    }
    TT_TRY(tt_check_lanes_drained(run));
    for (int rank = 0; rank < run->ranks; rank++)
        TT_TRY(tt_check_data_done(run, &run->by_rank[rank]));
    return TUTTI_OK;
}

static tutti_status run_once(tt_check_run *run, const tt_plan *const *plans)
{
    tutti_status status = open_run(run, plans);
    if (status == TUTTI_OK)
        status = run_to_end(run);
    close_run(run);
    return status;
}

static tutti_status prove(const tt_plan *const *plans, int ranks, tt_check_case sizes)
{
    TT_TRY(tt_check_shapes(plans, ranks));
    uint64_t positions = (uint64_t)plans[0]->blocks * sizes.rounds;
    if (positions == 0 || positions > INT32_MAX)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "cannot check %u rounds", sizes.rounds);
    tt_check_run run = {
        .kind = plans[0]->key.kind,
        .ranks = ranks,
        .shares = plans[0]->key.shares,
        .sizes = sizes,
        .positions = (uint32_t)positions,
        .depth = plans[0]->key.pipelined ? TT_LANE_DEPTH_PIPELINED : TT_LANE_DEPTH,
    };
    return run_once(&run, plans);
}

tutti_status tt_check_plans(const tt_plan *const *plans, int ranks, tt_check_case sizes)
{
    if (ranks < 2)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "plans are for two ranks or more, not %d", ranks);
    tutti_status status = prove(plans, ranks, sizes);
    if (status == TUTTI_OK)
        return TUTTI_OK;
    const tt_plan_key *key = &plans[0]->key;
    return TT_FAIL(status, "%s %s on %d ranks, root %d%s%s: %s", tt_algorithm_name(key->algorithm),
                   tt_kind_name(key->kind), ranks, key->root, key->multicast ? ", multicast" : "",
                   key->pipelined ? ", pipelined" : "", tutti_last_error());
}
