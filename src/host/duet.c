#include "host/duet.h"

#include "host/loan.h"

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
} duet;

static bool has_written_form(const tt_plan *plan)
{
    tt_kind kind = plan->key.kind;
    if (kind == TT_ALLREDUCE)
        return plan->key.algorithm == TT_ALGO_TWO_SHOT;
    return plan->key.algorithm == TT_ALGO_ONE_SHOT &&
           (kind == TT_REDUCE_SCATTER || kind == TT_ALLGATHER || kind == TT_ALLTOALL);
}

uint64_t tt_duet_end(const tt_host *host, const tt_run *run)
{
    const tt_signature *signature = &run->call->signature;
    const tt_layout *layout = &run->layout;
    if (host->team->size != 2 || host->remote || host->stats->profiles ||
        !host->arithmetic->fused || !run->plan->key.pipelined || !has_written_form(run->plan))
        return 0;
    bool suits = tt_kind_reduces(signature->kind)
                     ? tt_fused_can_sum(signature->type, signature->op)
                     : !run->streaming || layout->count % TT_CACHE_LINE == 0;
    return suits ? layout->count / (layout->split ? 2 * layout->chunk : layout->chunk) : 0;
}

static char *piece(const duet *d, tt_space space, int block, unsigned lag)
{
    const tt_run *run = d->run;
    tt_extent extent = tt_layout_piece(&run->layout, run->tick - lag, run->layout.chunk, space,
                                       (uint32_t)block, 1);
    char *base = space == TT_IN ? (char *)run->call->in : run->call->out;
    return base + extent.offset * run->call->unit;
}

static void add_copy(duet *d, void *to, const void *from, bool is_output)
{
    if (to != from)
        d->fused.copies[d->fused.copy_count++] =
            (tt_copy){to, from, is_output && d->run->streaming};
}

/* Of the peer's piece and this rank's own. `answer` may be NULL. */
static void add_sum(duet *d, const void *peers, int out_block, void *answer)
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
static void compose_whole_tick(duet *d)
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
        bool deals = kind == TT_ALLTOALL;
        add_copy(d, piece(d, TT_OUT, d->peer, 1), d->slots[0], true);
        add_copy(d, d->slots[0], piece(d, TT_IN, deals ? d->peer : 0, 0), false);
        add_copy(d, piece(d, TT_OUT, d->rank, 0), piece(d, TT_IN, deals ? d->rank : 0, 0), true);
    }
}

/* The peer sends them in its previous tick, which needs nothing from this one. */
static bool messages_have_come(duet *d)
{
    tt_receiver ahead = *d->incoming;
    for (uint32_t i = 0; i < d->messages; i++, ahead.received++) {
        if (!tt_host_expect(&ahead, &d->run->tag, d->peer, &d->run->stall))
            return false;
        d->cells[i] = tt_receiver_cell(&ahead);
        if (d->cells[i]->offer != d->run->offer)
            d->run->offer = 0;
        if (d->cells[i]->carriage == TT_LENT)
            continue;
        d->slots[i] = (char *)tt_receiver_data(&ahead);
        tt_receiver_prefetch(&ahead, FIRST_BYTES);
    }
    return true;
}

static void post(const duet *d)
{
    tt_sender_post(d->outgoing, d->run->tag, d->run->offer);
    tt_counter_add(&d->host->stats->sent[TT_VIA_SHM], d->bytes);
}

static void consume(const duet *d)
{
    for (uint32_t i = 0; i < d->messages; i++)
        tt_receiver_consume(d->incoming);
    tt_counter_add(&d->host->stats->received[TT_VIA_SHM], d->messages * d->bytes);
    tt_wake(d->host->team, d->peer);
}

/* The tick sends as many messages as it receives, in the slots that it was given. */
static tt_duet_outcome play_whole_tick(duet *d)
{
    if (!tt_sender_has_cells(d->outgoing, d->messages))
        return TT_DUET_DECLINED;
    if (!messages_have_come(d))
        return TT_DUET_WAITING;
    for (uint32_t i = 0; i < d->messages; i++)
        if (d->cells[i]->carriage != TT_GIVEN)
            return TT_DUET_DECLINED;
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
    return TT_DUET_PLAYED;
}

/* An all-reduce's tick after its first step, where that only lends the input. */
static tt_duet_outcome play_after_loan(duet *d)
{
    const tt_team *team = d->host->team;
    if (!tt_sender_has_room(d->outgoing, d->bytes))
        return TT_DUET_DECLINED;
    if (!messages_have_come(d))
        return TT_DUET_WAITING;
    if (d->cells[0]->carriage != TT_LENT || d->cells[1]->carriage == TT_LENT)
        return TT_DUET_DECLINED;
    struct tt_import *pin;
    uint32_t pinned = 0;
    const void *lent = tt_loan_borrow(team, &d->cells[0]->loan, d->peer, &pin, &pinned);
    if (tt_loan_begin_reading(team)) {
        add_sum(d, lent, d->rank, tt_sender_begin(d->outgoing, d->bytes));
        add_copy(d, piece(d, TT_OUT, d->peer, 2), d->slots[1], true);
        d->host->arithmetic->fused(&d->fused, d->bytes);
    }
    bool intact = tt_loan_end_reading(team);
    if (pinned)
        tt_import_unpin(pin);
    if (!intact)
        return TT_DUET_FAILED;
    post(d);
    if (d->cells[1]->carriage == TT_GIVEN)
        tt_sender_adopt(d->outgoing, d->cells[1]);
    consume(d);
    return TT_DUET_PLAYED;
}

tt_duet_outcome tt_duet_try(tt_host *host, tt_run *run)
{
    bool has_answers = run->plan->key.kind == TT_ALLREDUCE;
    bool after_loan = run->lent && run->step == 1 && has_answers;
    bool whole = !run->lent && run->step == 0;
    if (run->tick < run->plan->max_lag || run->window || !(whole || after_loan))
        return TT_DUET_DECLINED;
    int peer = 1 - host->team->rank;
    duet d = {.host = host,
              .run = run,
              .outgoing = &host->links.senders[run->lane][peer],
              .incoming = &host->links.receivers[run->lane][peer],
              .messages = has_answers ? 2 : 1,
              .bytes = run->layout.chunk * run->call->unit,
              .rank = host->team->rank,
              .peer = peer};
    return whole ? play_whole_tick(&d) : play_after_loan(&d);
}
