#include "host/duet.h"

#define MAX_MESSAGES 2
#define FIRST_BYTES 512 /* of a message, which the pass does not fetch ahead */

/* A tick receives as many messages as it sends, and sends them in the slots that it was given. */
typedef struct {
    const tt_run *run;
    int rank;
    int peer;
    const tt_cell *cells[MAX_MESSAGES];
    char *slots[MAX_MESSAGES];
    const void *terms[2];
    void *totals[2];
    tt_combination sum;
    tt_weave weave;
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
    if (host->roster->size != 2 || host->remote || host->ledger->profiles ||
        !run->plan->key.pipelined || !has_written_form(run->plan))
        return 0;
    bool suits = tt_kind_reduces(signature->kind)
                     ? tt_weave_can_sum(signature->type, signature->op)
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
        d->weave.copies[d->weave.copy_count++] =
            (tt_copy){to, from, is_output && d->run->streaming};
}

/* Of the first message and this rank's own piece. An answer takes that message's place. */
static void add_sum(duet *d, int out_block, bool answers)
{
    const tt_signature *signature = &d->run->call->signature;
    d->terms[d->rank] = piece(d, TT_IN, d->rank, 1);
    d->terms[d->peer] = d->slots[0];
    d->totals[0] = piece(d, TT_OUT, out_block, 1);
    d->totals[1] = d->slots[0];
    d->sum = (tt_combination){.type = signature->type,
                              .op = signature->op,
                              .ranks = 2,
                              .source_count = 2,
                              .destination_count = 1 + answers,
                              .sources = d->terms,
                              .destinations = d->totals,
                              .final = true,
                              .streaming = d->run->streaming};
    d->weave.sum = &d->sum;
}

/* The steps of plan/two_shot.c and plan/one_shot.c, with their lags. */
static void compose(duet *d)
{
    tt_kind kind = d->run->plan->key.kind;
    if (kind == TT_ALLREDUCE) {
        add_sum(d, d->rank, true);
        add_copy(d, piece(d, TT_OUT, d->peer, 2), d->slots[1], true);
        add_copy(d, d->slots[1], piece(d, TT_IN, d->peer, 0), false);
    } else if (kind == TT_REDUCE_SCATTER) {
        add_sum(d, 0, false);
        add_copy(d, d->slots[0], piece(d, TT_IN, d->peer, 0), false);
    } else {
        bool deals = kind == TT_ALLTOALL;
        add_copy(d, piece(d, TT_OUT, d->peer, 1), d->slots[0], true);
        add_copy(d, d->slots[0], piece(d, TT_IN, deals ? d->peer : 0, 0), false);
        add_copy(d, piece(d, TT_OUT, d->rank, 0), piece(d, TT_IN, deals ? d->rank : 0, 0), true);
    }
}

tt_duet_outcome tt_duet_try(tt_host *host, tt_run *run)
{
    const tt_roster *roster = host->roster;
    duet d = {.run = run, .rank = roster->rank, .peer = 1 - roster->rank};
    tt_sender *outgoing = &host->links.senders[run->lane][d.peer];
    tt_receiver *incoming = &host->links.receivers[run->lane][d.peer];
    /* One for each stage after the first. */
    uint32_t messages = run->plan->max_lag;
    /* Loans save whole copies. */
    if (run->tick < messages || run->lent || run->window ||
        !tt_sender_has_cells(outgoing, messages))
        return TT_DUET_DECLINED;

    /* The peer sends these in its previous tick, which needs nothing from this one. */
    tt_receiver ahead = *incoming;
    for (uint32_t i = 0; i < messages; i++, ahead.received++) {
        if (!tt_host_expect(&ahead, run->tag, d.peer, &run->stall))
            return TT_DUET_WAITING;
        d.cells[i] = tt_receiver_cell(&ahead);
        if (d.cells[i]->carriage != TT_GIVEN)
            return TT_DUET_DECLINED;
        d.slots[i] = (char *)tt_receiver_data(&ahead);
        tt_receiver_prefetch(&ahead, FIRST_BYTES);
    }
    size_t bytes = run->layout.chunk * run->call->unit;
    compose(&d);
    host->arithmetic->weave(&d.weave, bytes);

    for (uint32_t i = 0; i < messages; i++) {
        if (d.cells[i]->offer != run->offer)
            run->offer = 0;
        tt_sender_adopt(outgoing, d.cells[i]);
    }
    /* The last slot that was adopted goes first. */
    for (uint32_t i = 0; i < messages; i++) {
        tt_sender_begin(outgoing, bytes);
        tt_sender_post(outgoing, run->tag, run->offer);
    }
    for (uint32_t i = 0; i < messages; i++)
        tt_receiver_consume(incoming);
    tt_wake(roster, d.peer);
    tt_counter_add(&host->ledger->sent[TT_VIA_SHM], messages * bytes);
    tt_counter_add(&host->ledger->received[TT_VIA_SHM], messages * bytes);
    return TT_DUET_PLAYED;
}
