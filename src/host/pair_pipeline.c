#include "host/pair_pipeline.h"

#include "host/zcopy.h"

#define MAX_MESSAGES 2
#define FIRST_BYTES 512 /* of a message, which the pass does not fetch ahead */

typedef struct {
    tt_host *host;
    tt_run *run;
    tt_sender *outgoing;
    tt_receiver *incoming;
    uint32_t messages; /* that a tick receives */
    size_t bytes;      /* of each */
    int rank;
    int peer;
    const tt_cell *cells[MAX_MESSAGES];
    char *slots[MAX_MESSAGES];
    const void *terms[2];
    void *totals[2];
    tt_combination sum;
    tt_fused fused;
} pipeline;

static bool is_supported(const tt_plan *plan)
{
    tt_kind kind = plan->key.kind;
    if (kind == TT_ALLREDUCE)
        return plan->key.algorithm == TT_ALGO_TWO_SHOT;
    return plan->key.algorithm == TT_ALGO_ONE_SHOT &&
           (kind == TT_REDUCE_SCATTER || kind == TT_ALLGATHER || kind == TT_ALLTOALL);
}

uint64_t tt_pair_pipeline_end(const tt_host *host, const tt_run *run)
{
    const tt_signature *signature = &run->call->signature;
    const tt_layout *layout = &run->layout;
    if (host->team->size != 2 || host->remote || host->stats->profiles ||
        !host->arithmetic->fused || !run->plan->key.pipelined || !is_supported(run->plan))
        return 0;
    bool suits = tt_kind_reduces(signature->kind)
                     ? tt_fused_can_sum(signature->type, signature->op)
                     : !run->streaming || layout->count % TT_CACHE_LINE == 0;
    return suits ? layout->count / (layout->split ? 2 * layout->chunk : layout->chunk) : 0;
}

static char *piece(const pipeline *d, tt_space space, int block, unsigned lag)
{
    const tt_run *run = d->run;
    tt_extent extent = tt_layout_piece(&run->layout, run->tick - lag, run->layout.chunk, space,
                                       (uint32_t)block, 1);
    char *base = space == TT_IN ? (char *)run->call->in : run->call->out;
    return base + extent.offset * run->call->unit;
}

static void add_copy(pipeline *d, void *to, const void *from, bool is_output)
{
    if (to != from)
        d->fused.copies[d->fused.copy_count++] =
            (tt_copy){to, from, is_output && d->run->streaming};
}

/* Of the peer's piece and this rank's own. `answer` may be NULL. */
static void add_sum(pipeline *d, const void *peers, int out_block, void *answer)
{
    const tt_signature *signature = &d->run->call->signature;
    d->terms[d->rank] = piece(d, TT_IN, d->rank, 1);
    d->terms[d->peer] = peers;
    d->totals[0] = piece(d, TT_OUT, out_block, 1);
    d->totals[1] = answer;
    d->sum = (tt_combination){.type = signature->type,
                              .op = signature->op,
                              .ranks = 2,
                              .source_count = 2,
                              .destination_count = answer ? 2 : 1,
                              .sources = d->terms,
                              .destinations = d->totals,
                              .final = true,
                              .streaming = d->run->streaming};
    d->fused.sum = &d->sum;
}

/* The steps of plan/two_shot.c and plan/one_shot.c, with their lags. */
static void compose_whole_tick(pipeline *d)
{
    tt_kind kind = d->run->plan->key.kind;
    if (kind == TT_ALLREDUCE) {
        add_sum(d, d->slots[0], d->rank, d->slots[0]);
        add_copy(d, piece(d, TT_OUT, d->peer, 2), d->slots[1], true);
        add_copy(d, d->slots[1], piece(d, TT_IN, d->peer, 0), false);
    } else if (kind == TT_REDUCE_SCATTER) {
        add_sum(d, d->slots[0], 0, NULL);
        add_copy(d, d->slots[0], piece(d, TT_IN, d->peer, 0), false);
    } else {
        bool scatters = kind == TT_ALLTOALL;
        add_copy(d, piece(d, TT_OUT, d->peer, 1), d->slots[0], true);
        add_copy(d, d->slots[0], piece(d, TT_IN, scatters ? d->peer : 0, 0), false);
        add_copy(d, piece(d, TT_OUT, d->rank, 0), piece(d, TT_IN, scatters ? d->rank : 0, 0), true);
    }
}

/* The peer sends them in its previous tick, which needs nothing from this one. */
static bool messages_have_come(pipeline *d)
{
    tt_receiver ahead = *d->incoming;
    for (uint32_t i = 0; i < d->messages; i++, ahead.received++) {
        if (!tt_host_expect(&ahead, &d->run->tag, d->peer, &d->run->stall))
            return false;
        d->cells[i] = tt_receiver_cell(&ahead);
        if (d->cells[i]->fusion_key != d->run->fusion_key)
            d->run->fusion_key = 0;
        if (d->cells[i]->protocol == TT_SHM_ZCOPY)
            continue;
        d->slots[i] = (char *)tt_receiver_data(&ahead);
        tt_receiver_prefetch(&ahead, FIRST_BYTES);
    }
    return true;
}

static void post(const pipeline *d)
{
    tt_sender_post(d->outgoing, d->run->tag, d->run->fusion_key);
    tt_counter_add(&d->host->stats->sent[TT_VIA_SHM], d->bytes);
}

static void consume(const pipeline *d)
{
    for (uint32_t i = 0; i < d->messages; i++)
        tt_receiver_consume(d->incoming);
    tt_counter_add(&d->host->stats->received[TT_VIA_SHM], d->messages * d->bytes);
    tt_wake(d->host->team, d->peer);
}

/* The tick sends as many messages as it receives, in the slots that it was given. */
static tt_pair_outcome run_whole_tick(pipeline *d)
{
    if (!tt_sender_has_cells(d->outgoing, d->messages))
        return TT_PAIR_DECLINED;
    if (!messages_have_come(d))
        return TT_PAIR_WAITING;
    for (uint32_t i = 0; i < d->messages; i++)
        if (d->cells[i]->protocol != TT_SHM_HANDOVER)
            return TT_PAIR_DECLINED;
    compose_whole_tick(d);
    d->host->arithmetic->fused(&d->fused, d->bytes);
    for (uint32_t i = 0; i < d->messages; i++)
        tt_sender_adopt(d->outgoing, d->cells[i]);
    /* The slot that was adopted last goes first. */
    for (uint32_t i = 0; i < d->messages; i++) {
        tt_sender_begin(d->outgoing, d->bytes);
        post(d);
    }
    consume(d);
    return TT_PAIR_DONE;
}

/* An all-reduce's tick after its first step, where that only lends the input. */
static tt_pair_outcome run_after_zcopy(pipeline *d)
{
    const tt_team *team = d->host->team;
    if (!tt_sender_has_room(d->outgoing, d->bytes))
        return TT_PAIR_DECLINED;
    if (!messages_have_come(d))
        return TT_PAIR_WAITING;
    if (d->cells[0]->protocol != TT_SHM_ZCOPY || d->cells[1]->protocol == TT_SHM_ZCOPY)
        return TT_PAIR_DECLINED;
    struct tt_import *pin;
    uint32_t pinned = 0;
    const void *remote = tt_zcopy_map(team, &d->cells[0]->zcopy, d->peer, &pin, &pinned);
    if (tt_zcopy_begin_reading(team)) {
        add_sum(d, remote, d->rank, tt_sender_begin(d->outgoing, d->bytes));
        add_copy(d, piece(d, TT_OUT, d->peer, 2), d->slots[1], true);
        d->host->arithmetic->fused(&d->fused, d->bytes);
    }
    bool intact = tt_zcopy_end_reading(team);
    if (pinned)
        tt_import_unpin(pin);
    if (!intact)
        return TT_PAIR_FAILED;
    post(d);
    if (d->cells[1]->protocol == TT_SHM_HANDOVER)
        tt_sender_adopt(d->outgoing, d->cells[1]);
    consume(d);
    return TT_PAIR_DONE;
}

tt_pair_outcome tt_pair_pipeline_try(tt_host *host, tt_run *run)
{
    bool has_answers = run->plan->key.kind == TT_ALLREDUCE;
    bool after_zcopy = run->is_zcopy && run->step == 1 && has_answers;
    bool whole = !run->is_zcopy && run->step == 0;
    if (run->tick < run->plan->max_lag || run->staging || !(whole || after_zcopy))
        return TT_PAIR_DECLINED;
    int peer = 1 - host->team->rank;
    pipeline d = {.host = host,
                  .run = run,
                  .outgoing = &host->shm.senders[run->lane][peer],
                  .incoming = &host->shm.receivers[run->lane][peer],
                  .messages = has_answers ? 2 : 1,
                  .bytes = run->layout.chunk * run->call->unit,
                  .rank = host->team->rank,
                  .peer = peer};
    return whole ? run_whole_tick(&d) : run_after_zcopy(&d);
}
