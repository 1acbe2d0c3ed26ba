/* Takes a call through its plan. In iteration i, a step with lag l works on round i - l. */
#include "host/channels.h"
#include "host/pair_pipeline.h"

/* When the ranks' outputs add up to this, they would push each other out of the cache unread. */
#define STREAMING_BYTES ((size_t)16 << 20)
#define MAX_STREAMING_RANKS 8 /* each has some cache of its own */

#define LONG_CALL_BYTES ((size_t)1 << 20)
#define ONE_WAY_PIECES 8 /* a lane of sends holds this many, so they need not wait */
#define MIN_NETWORK_PIECE ((size_t)64 << 10)

static bool wants_streaming(const tt_host *host, const tt_call *call)
{
    tt_kind kind = tt_kind_without_terms(call->signature.kind);
    size_t ranks = (size_t)host->team->size;
    size_t output = call->count * call->unit;
    if (TT_KIND_HAS(kind, TT_KIND_OUT_PER_RANK))
        output *= ranks;
    /* In place, the output has just been read into the cache anyway. */
    bool overwrites_input =
        call->in_place && (kind == TT_ALLREDUCE || kind == TT_ALLTOALL || tt_kind_is_prefix(kind));
    /* A broadcast's readers have no input to share their caches with. */
    size_t most = kind == TT_BROADCAST ? MAX_STREAMING_RANKS / 2 : MAX_STREAMING_RANKS;
    size_t writers = tt_kind_is_collective(kind) ? TT_MIN(ranks, most) : 2;
    return output >= STREAMING_BYTES / writers && !overwrites_input;
}

/* Where data flows one way, the receiver is idle until the first message comes. So a short call is
 * cut into a few, and its two copies overlap. */
static size_t one_way_piece(size_t bytes, bool remote)
{
    /* That idle time plus the per-message costs is lowest near this square root. */
    size_t least = remote ? MIN_NETWORK_PIECE : TT_MIN_ONE_WAY_PIECE;
    for (size_t pieces = bytes / least; !remote && pieces >= 4; pieces /= 4)
        least *= 2;
    return TT_MAX(TT_DIVIDE_UP(bytes, (size_t)ONE_WAY_PIECES * TT_PAGE) * TT_PAGE, least);
}

static size_t message_bytes_for(const tt_host *host, const tt_call *call, const tt_plan *plan)
{
    tt_kind kind = call->signature.kind;
    bool collective = tt_kind_is_collective(kind);
    /* Ranks may differ in their largest part. */
    bool is_long = collective && !call->parts && call->count * call->unit >= LONG_CALL_BYTES;
    size_t most = is_long ? host->shm.long_message_bytes : host->shm.message_bytes;
    /* These write to one lane only. */
    if (!host->remote && plan->direct_phases == 1 && host->team->size > 2 &&
        (kind == TT_BROADCAST || kind == TT_ALLGATHER))
        most = host->shm.multicast_bytes;
    else if (kind == TT_BROADCAST)
        most = host->shm.long_message_bytes;
    if ((kind != TT_BROADCAST && collective) || plan->blocks > 1)
        return most;
    bool remote =
        collective ? host->remote != NULL : !tt_team_is_local(host->team, call->signature.root);
    size_t piece = one_way_piece(call->count, remote);
    return TT_MIN(piece, most);
}

tt_layout tt_run_layout(const tt_host *host, const tt_call *call, const tt_plan *plan)
{
    return tt_plan_layout(plan, call, message_bytes_for(host, call, plan));
}

static size_t widest_span(const tt_plan *plan)
{
    size_t widest = 1;
    for (uint32_t i = 0; i < plan->step_count; i++)
        widest = TT_MAX(widest, plan->steps[i].span);
    return widest;
}

static void set_layout(const tt_host *host, tt_run *run, tt_layout layout)
{
    const tt_call *call = run->call;
    run->layout = layout;
    run->rounds = tt_layout_rounds(&layout);
    /* A result that is sent on is read again at once. */
    run->streaming = run->rounds > 1 && !host->remote && wants_streaming(host, call);
    run->zcopy_pieces = run->rounds > 1 && call->count * call->unit >= TT_MIN_ZCOPY;
    run->pipeline_end = run->rounds > 1 ? tt_pair_pipeline_end(host, run) : 0;
}

void tt_run_cut(const tt_host *host, tt_run *run, uint64_t rounds)
{
    size_t bytes = message_bytes_for(host, run->call, run->plan);
    while (run->rounds < rounds && (bytes /= 2) >= TT_MIN_SHM_MESSAGE)
        set_layout(host, run, tt_plan_layout(run->plan, run->call, bytes));
}

tutti_status tt_run_start(tt_host *host, tt_run *run, const tt_call *call, const tt_plan *plan,
                          uint64_t tag)
{
    const tt_signature *signature = &call->signature;
    run->call = call;
    run->plan = plan;
    run->tag = tag;
    run->first_round = run->iteration = 0;
    run->spread = TT_NOT_SPREAD;
    run->step = 0;
    run->fusion_key = 0;
    run->lane = tt_kind_is_collective(signature->kind) ? TT_LANE_COLLECTIVE : TT_LANE_TRANSFER;
    run->wide_unit = (uint8_t)tt_call_accumulator_size(call);
    run->mixes_widths =
        run->wide_unit != call->unit &&
        (signature->op == TT_OP_PREMUL_SUM || plan->partials || plan->scratch_blocks > 0);
    run->is_zcopy = run->is_alone = false;
    set_layout(host, run, tt_run_layout(host, call, plan));
    run->stall.seen_tag = run->stall.due_tag = run->stall.due_bytes = 0;
    if (host->channels)
        tt_channels_consider(run);
    return tt_run_reserve(host, run);
}

tutti_status tt_run_reserve(tt_host *host, const tt_run *run)
{
    const tt_plan *plan = run->plan;
    const tt_signature *signature = &run->call->signature;
    if (plan->scratch_blocks == 0 && signature->op != TT_OP_PREMUL_SUM)
        return TUTTI_OK;
    /* One byte more, so that an empty call has an address too. */
    size_t scratch_bytes = tt_plan_scratch_units(plan, &run->layout) * run->wide_unit + 1;
    TT_TRY(tt_buffer_reserve(&host->scratch, scratch_bytes, "partial results"));
    if (signature->op != TT_OP_PREMUL_SUM)
        return TUTTI_OK;
    size_t block_bytes = tt_layout_stride(&run->layout, 0) * run->wide_unit + 1;
    size_t inputs = plan->key.shares ? TT_MAX_LOCAL_SOURCES : 1;
    return tt_buffer_reserve(&host->scaled, inputs * widest_span(plan) * block_bytes,
                             "scaled inputs");
}

static bool zcopy_is_done_with(const tt_host *host, tt_lane_kind kind, int peer)
{
    if (tt_team_is_local(host->team, peer))
        return tt_sender_zcopy_is_done(&host->shm.senders[kind][peer]);
    tt_remote_lane *lane = tt_remote_lane_to(host->remote, kind, peer);
    return lane && tt_remote_zcopy_is_done(lane);
}

static bool zcopy_is_done(const tt_host *host, tt_run *run)
{
    const tt_plan *plan = run->plan;
    run->stall.refused = 0;
    for (uint32_t i = 0; i < plan->operand_count; i++) {
        tt_operand operand = plan->operands[i];
        if (operand.space == TT_PEER && !zcopy_is_done_with(host, run->lane, (int)operand.index)) {
            run->stall.peer = (int32_t)operand.index;
            return false;
        }
    }
    tt_sender *multicast = host->shm.senders[TT_LANE_MULTICAST];
    if (run->lane == TT_LANE_TRANSFER || host->remote || tt_sender_zcopy_is_done(multicast))
        return true;
    run->stall.peer = tt_sender_slowest_reader(host->team, multicast);
    return false;
}

/* The pair pipeline also runs the iteration's other steps. */
static tt_progress try_step(tt_host *host, tt_run *run, const tt_step *step, uint64_t round)
{
    switch (run->iteration < TT_MIN(run->pipeline_end, run->rounds)
                ? tt_pair_pipeline_try(host, run)
                : TT_PAIR_DECLINED) {
    case TT_PAIR_DONE:
        run->step = run->plan->step_count - 1;
        return TT_MOVED;
    case TT_PAIR_WAITING:
        return TT_BLOCKED;
    case TT_PAIR_FAILED:
        return TT_FAILED;
    case TT_PAIR_DECLINED:
        break;
    }
    return TT_UNLIKELY(host->remote) ? tt_step_try_spanning(host, run, step, round)
                                     : tt_step_try(host, run, step, round);
}

/* Steps poll their lanes one after another. Fetched together, the cells cost one cache miss. */
static void prefetch_cells(const tt_host *host, const tt_run *run, uint64_t lag)
{
    const tt_plan *plan = run->plan;
    for (const tt_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const tt_operand *sources = tt_plan_sources(plan, step);
        for (uint32_t i = 0; step->lag == lag && i < step->source_count; i++) {
            tt_lane_kind kind = sources[i].space == TT_ALL ? TT_LANE_MULTICAST : run->lane;
            if (tt_plan_is_message(sources[i]))
                __builtin_prefetch(tt_receiver_cell(&host->shm.receivers[kind][sources[i].index]));
        }
    }
}

tt_progress tt_run_rounds(tt_host *host, tt_run *run)
{
    const tt_plan *plan = run->plan;
    tt_progress so_far = TT_BLOCKED;
    for (; run->iteration < run->rounds + plan->max_lag; run->iteration++, run->step = 0) {
        for (; run->step < plan->step_count; run->step++) {
            const tt_step *step = &plan->steps[run->step];
            /* Before its first round, this wraps around and is skipped too. */
            uint64_t round = run->iteration - step->lag;
            if (round - run->first_round >= run->rounds - run->first_round)
                continue;
            tt_progress progress = try_step(host, run, step, round);
            if (progress != TT_MOVED)
                return progress == TT_FAILED ? TT_FAILED : so_far;
            so_far = TT_MOVED;
        }
        if (run->rounds == 1 && run->iteration < plan->max_lag && host->team->size > 2 &&
            !host->remote)
            prefetch_cells(host, run, run->iteration + 1);
        /* A long call that never has to wait must still notice an abort. */
        if (run->iteration + 1 < run->rounds && tt_team_failed(host->team))
            return TT_FAILED;
    }
    return run->is_zcopy && !zcopy_is_done(host, run) ? so_far : TT_DONE;
}

tt_progress tt_run_advance(tt_host *host, tt_run *run)
{
    return TT_UNLIKELY(run->spread != TT_NOT_SPREAD) ? tt_channels_advance(host, run)
                                                     : tt_run_rounds(host, run);
}
