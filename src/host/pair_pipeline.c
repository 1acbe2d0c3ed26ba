#include "host/pair_pipeline.h"

#include "host/zcopy.h"

#define MAX_MESSAGES 2
#define FIRST_BYTES 512 /* of a message, which the pass does not fetch ahead */

typedef struct {
    tt_host *host;
    tt_run *run;
    tt_sender *outgoing;
    tt_receiver *incoming;
    uint32_t messages; /* that an iteration receives */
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
    if (plan->key.shares)
        return false;
    if (kind == TT_ALLREDUCE)
        return plan->direct_phases == 2;
    return plan->direct_phases == 1 && tt_kind_has_parts(kind) && tt_kind_needs_every_rank(kind);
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

static char *piece(const pipeline *p, tt_space space, int block, unsigned lag)
{
    const tt_run *run = p->run;
    tt_extent extent = tt_layout_piece(&run->layout, run->iteration - lag, run->layout.chunk, space,
                                       (uint32_t)block, 1);
    char *base = space == TT_IN ? (char *)run->call->in : run->call->out;
    return base + extent.offset * run->call->unit;
}

static void add_copy(pipeline *p, void *to, const void *from, bool is_output)
{
    if (to != from)
        p->fused.copies[p->fused.copy_count++] =
            (tt_copy){to, from, is_output && p->run->streaming};
}

/* Of the peer's piece and this rank's own. `reply` may be NULL. */
static void add_sum(pipeline *p, const void *peers, int out_block, void *reply)
{
    const tt_signature *signature = &p->run->call->signature;
    p->terms[p->rank] = piece(p, TT_IN, p->rank, 1);
    p->terms[p->peer] = peers;
    p->totals[0] = piece(p, TT_OUT, out_block, 1);
    p->totals[1] = reply;
    p->sum = (tt_combination){.type = signature->type,
                              .op = signature->op,
                              .ranks = 2,
                              .source_count = 2,
                              .destination_count = reply ? 2 : 1,
                              .sources = p->terms,
                              .destinations = p->totals,
                              .final = true,
                              .streaming = p->run->streaming};
    p->fused.sum = &p->sum;
}

/* The steps of plan/two_shot.c and plan/one_shot.c, with their lags. */
static void compose_whole_iteration(pipeline *p)
{
    tt_kind kind = p->run->plan->key.kind;
    if (kind == TT_ALLREDUCE) {
        add_sum(p, p->slots[0], p->rank, p->slots[0]);
        add_copy(p, piece(p, TT_OUT, p->peer, 2), p->slots[1], true);
        add_copy(p, p->slots[1], piece(p, TT_IN, p->peer, 0), false);
    } else if (kind == TT_REDUCE_SCATTER) {
        add_sum(p, p->slots[0], 0, NULL);
        add_copy(p, p->slots[0], piece(p, TT_IN, p->peer, 0), false);
    } else {
        bool scatters = kind == TT_ALLTOALL;
        add_copy(p, piece(p, TT_OUT, p->peer, 1), p->slots[0], true);
        add_copy(p, p->slots[0], piece(p, TT_IN, scatters ? p->peer : 0, 0), false);
        add_copy(p, piece(p, TT_OUT, p->rank, 0), piece(p, TT_IN, scatters ? p->rank : 0, 0), true);
    }
}

/* The peer sends them in its previous iteration, which needs nothing from this one. */
static bool messages_have_come(pipeline *p)
{
    tt_receiver ahead = *p->incoming;
    for (uint32_t i = 0; i < p->messages; i++, ahead.received++) {
        if (!tt_host_expect(&ahead, &p->run->tag, p->peer, &p->run->stall))
            return false;
        p->cells[i] = tt_receiver_cell(&ahead);
        if (p->cells[i]->fusion_key != p->run->fusion_key)
            p->run->fusion_key = 0;
        if (p->cells[i]->protocol == TT_SHM_ZCOPY)
            continue;
        p->slots[i] = (char *)tt_receiver_data(&ahead);
        tt_receiver_prefetch(&ahead, FIRST_BYTES);
    }
    return true;
}

static void post(const pipeline *p)
{
    tt_sender_post(p->outgoing, p->run->tag, p->run->fusion_key);
    tt_counter_add(&p->host->stats->sent[TT_VIA_SHM], p->bytes);
}

static void consume(const pipeline *p)
{
    for (uint32_t i = 0; i < p->messages; i++)
        tt_receiver_consume(p->incoming);
    tt_counter_add(&p->host->stats->received[TT_VIA_SHM], p->messages * p->bytes);
    tt_wake(p->host->team, p->peer);
}

/* It sends as many messages as it receives, in the slots that were handed over. */
static tt_pair_outcome run_whole_iteration(pipeline *p)
{
    if (!tt_sender_has_cells(p->outgoing, p->messages))
        return TT_PAIR_DECLINED;
    if (!messages_have_come(p))
        return TT_PAIR_WAITING;
    for (uint32_t i = 0; i < p->messages; i++)
        if (p->cells[i]->protocol != TT_SHM_HANDOVER)
            return TT_PAIR_DECLINED;
    compose_whole_iteration(p);
    p->host->arithmetic->fused(&p->fused, p->bytes);
    for (uint32_t i = 0; i < p->messages; i++)
        tt_sender_adopt(p->outgoing, p->cells[i]);
    /* The slot that was adopted last goes first. */
    for (uint32_t i = 0; i < p->messages; i++) {
        tt_sender_begin(p->outgoing, p->bytes);
        post(p);
    }
    consume(p);
    return TT_PAIR_DONE;
}

/* The rest of an all-reduce's iteration, when its first step has sent the input by zero copy. */
static tt_pair_outcome run_after_zcopy(pipeline *p)
{
    const tt_team *team = p->host->team;
    if (!tt_sender_has_room(p->outgoing, p->bytes))
        return TT_PAIR_DECLINED;
    if (!messages_have_come(p))
        return TT_PAIR_WAITING;
    if (p->cells[0]->protocol != TT_SHM_ZCOPY || p->cells[1]->protocol == TT_SHM_ZCOPY)
        return TT_PAIR_DECLINED;
    struct tt_import *pin;
    uint32_t pinned = 0;
    const void *remote = tt_zcopy_map(team, &p->cells[0]->zcopy, p->peer, &pin, &pinned);
    if (tt_zcopy_begin_reading(team)) {
        add_sum(p, remote, p->rank, tt_sender_begin(p->outgoing, p->bytes));
        add_copy(p, piece(p, TT_OUT, p->peer, 2), p->slots[1], true);
        p->host->arithmetic->fused(&p->fused, p->bytes);
    }
    bool intact = tt_zcopy_end_reading(team);
    if (pinned)
        tt_import_unpin(pin);
    if (!intact)
        return TT_PAIR_FAILED;
    post(p);
    if (p->cells[1]->protocol == TT_SHM_HANDOVER)
        tt_sender_adopt(p->outgoing, p->cells[1]);
    consume(p);
    return TT_PAIR_DONE;
}

tt_pair_outcome tt_pair_pipeline_try(tt_host *host, tt_run *run)
{
    bool has_replies = run->plan->key.kind == TT_ALLREDUCE;
    bool after_zcopy = run->is_zcopy && run->step == 1 && has_replies;
    bool whole = !run->is_zcopy && run->step == 0;
    if (run->iteration < run->first_round + run->plan->max_lag || !(whole || after_zcopy))
        return TT_PAIR_DECLINED;
    int peer = 1 - host->team->rank;
    pipeline p = {.host = host,
                  .run = run,
                  .outgoing = &host->shm.senders[run->lane][peer],
                  .incoming = &host->shm.receivers[run->lane][peer],
                  .messages = has_replies ? 2 : 1,
                  .bytes = run->layout.chunk * run->call->unit,
                  .rank = host->team->rank,
                  .peer = peer};
    return whole ? run_whole_iteration(&p) : run_after_zcopy(&p);
}
