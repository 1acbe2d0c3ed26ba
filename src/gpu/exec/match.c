#include "gpu/exec/match.h"

#include "gpu/buffers.h"
#include "gpu/exec/direct.h"
#include "gpu/exec/rank.h"
#include "gpu/exec/staged.h"

/* The turns of one launch; the first is the calling thread's. The house is locked. */
typedef struct {
    tt_gpu_turn *turns[TT_GPU_MAX_RANKS];
    tt_gpu_crew crew;
} gathering;

static tt_gpu_turn *turn_of(const tt_gpu_turn *own, int rank)
{
    return own->gpu->house->residents[rank].turn;
}

/* Returns how many are present then. */
static int arrive(tt_gpu_turn *turn)
{
    tt_gpu_house *house = turn->gpu->house;
    house->residents[turn->rank].turn = turn;
    return ++house->present;
}

static void depart(const tt_gpu_turn *turn)
{
    tt_gpu_house *house = turn->gpu->house;
    house->residents[turn->rank].turn = NULL;
    house->present--;
}

static size_t left_in(const tt_gpu_queue *queue)
{
    return queue && queue->posted && !queue->refused ? queue->count - queue->launched : 0;
}

static tt_gpu_queue *collectives_of(const tt_gpu_turn *turn)
{
    return turn && turn->queues[0].peer == TT_GPU_COLLECTIVES ? turn->queues : NULL;
}

static tt_gpu_queue *counterpart_of(const tt_gpu_turn *turn, const tt_gpu_queue *queue)
{
    const tt_gpu_turn *other = turn_of(turn, queue->peer);
    return other ? tt_gpu_turn_queue(other, turn->rank, !queue->sends) : NULL;
}

/* A sibling that has posted nothing to match the queue's next call, or -1. */
static int absentee_of(const tt_gpu_turn *turn, const tt_gpu_queue *queue)
{
    if (queue->peer != TT_GPU_COLLECTIVES)
        return left_in(counterpart_of(turn, queue)) ? -1 : queue->peer;
    for (int rank = 0; rank < turn->gpu->team->size; rank++)
        if (tt_gpu_is_sibling(turn->gpu, rank) && !left_in(collectives_of(turn_of(turn, rank))))
            return rank;
    return -1;
}

static bool can_go(const tt_gpu_turn *turn, const tt_gpu_queue *queue)
{
    /* A turn that has come without the lock counts only once it is counted. */
    if (!left_in(queue) || (queue->peer == TT_GPU_COLLECTIVES &&
                            turn->gpu->house->present < turn->gpu->census.siblings))
        return false;
    return absentee_of(turn, queue) < 0;
}

static void enlist(gathering *met, tt_gpu_turn *turn)
{
    if (!turn->joins)
        met->turns[met->crew.count++] = turn;
    turn->joins = true;
}

static void enlist_partners(gathering *met, const tt_gpu_queue *queue)
{
    const tt_gpu_turn *own = met->turns[0];
    if (queue->peer != TT_GPU_COLLECTIVES) {
        enlist(met, turn_of(own, queue->peer));
        return;
    }
    for (int rank = 0; rank < own->gpu->team->size; rank++)
        if (tt_gpu_is_sibling(own->gpu, rank))
            enlist(met, turn_of(own, rank));
    /* The calls are in other cores' caches, and can come over while the streams are being tied. */
    for (size_t i = 1; i < met->crew.count; i++) {
        const tt_gpu_queue *theirs = met->turns[i]->queues;
        const tt_call *call = theirs->entries[theirs->launched].call;
        __builtin_prefetch(call);
        __builtin_prefetch(&call->unit);
    }
}

/* Waiting a moment for the rest turns an all-to-all of sends and receives into one launch. */
static bool wants_launch(const tt_gpu_turn *turn)
{
    for (size_t i = 0; i < turn->queue_count && !turn->impatient; i++)
        if (turn->queues[i].way == TT_GPU_DIRECT && left_in(&turn->queues[i]) &&
            !can_go(turn, &turn->queues[i]))
            return false;
    return true;
}

static void advance(tt_gpu_turn *turn, tt_gpu_queue *queue, size_t calls)
{
    queue->launched += calls;
    turn->met += calls > 0 && queue->launched == queue->count;
}

static const tt_call *next_call(const tt_gpu_queue *queue, size_t ahead)
{
    return queue->entries[queue->launched + ahead].call;
}

/* Compares what the queue's call expects from `peer` with that rank's call. A difference is final.
 */
static bool accepts(tt_gpu_turn *turn, tt_gpu_queue *queue, size_t ahead, int peer,
                    const tt_call *theirs)
{
    const tt_call *own = next_call(queue, ahead);
    int ranks = turn->gpu->team->size;
    bool uneven = own->signature.kind == TT_ALLTOALLV && theirs->signature.kind == TT_ALLTOALLV;
    uint64_t expected = uneven ? tt_gpu_block_of(own, ranks, TT_OUT, peer).bytes : 0;
    uint64_t given = uneven ? tt_gpu_block_of(theirs, ranks, TT_IN, turn->rank).bytes : 0;
    uint64_t due = tt_tag_add_bytes(tt_signature_tag(&own->signature), expected);
    uint64_t seen = tt_tag_add_bytes(tt_signature_tag(&theirs->signature), given);
    if (tt_tags_match(seen, due))
        return true;
    queue->refused = true;
    turn->refusal = (tt_stall){.call = own->signature,
                               .seen_tag = seen,
                               .due_tag = due,
                               .due_bytes = tt_signature_bytes(&own->signature) + expected,
                               .peer = peer,
                               .refused = true};
    return false;
}

static bool collective_matches(const gathering *met, size_t ahead)
{
    const tt_signature *first = &next_call(collectives_of(met->turns[0]), ahead)->signature;
    for (size_t i = 0; i < met->crew.count; i++) {
        const tt_call *theirs = next_call(collectives_of(met->turns[i]), ahead);
        /* All match the first by now, and so any call whose tags are the same. */
        if (i > 0 && first->kind != TT_ALLTOALLV &&
            theirs->signature.description == first->description)
            continue;
        for (size_t j = 0; j < met->crew.count; j++)
            if (!accepts(met->turns[j], collectives_of(met->turns[j]), ahead, met->turns[i]->rank,
                         theirs))
                return false;
    }
    return true;
}

/* How many of their next collectives all siblings have posted and agree on. */
static size_t matching_collectives(const gathering *met)
{
    size_t posted = SIZE_MAX;
    for (size_t i = 0; i < met->crew.count; i++)
        posted = TT_MIN(posted, left_in(collectives_of(met->turns[i])));
    size_t matching = 0;
    while (matching < posted && collective_matches(met, matching))
        matching++;
    return matching;
}

static tutti_status add_collectives(const gathering *met)
{
    const tt_gpu_entry *entries[TT_GPU_MAX_RANKS];
    for (size_t left = matching_collectives(met); left > 0; left--) {
        for (size_t i = 0; i < met->crew.count; i++) {
            tt_gpu_queue *queue = collectives_of(met->turns[i]);
            entries[met->turns[i]->rank] = &queue->entries[queue->launched];
            advance(met->turns[i], queue, 1);
        }
        TT_TRY(tt_gpu_direct_add_collective(&met->crew, entries));
    }
    return TUTTI_OK;
}

/* All that this turn can receive from the gathering, whose streams are tied together anyway. */
static tutti_status add_receives(const gathering *met, tt_gpu_turn *turn)
{
    for (tt_gpu_queue *in = turn->queues; in < tt_gpu_turn_end(turn); in++) {
        if (in->peer == TT_GPU_COLLECTIVES || in->sends || !can_go(turn, in))
            continue;
        tt_gpu_turn *sender = turn_of(turn, in->peer);
        tt_gpu_queue *out = counterpart_of(turn, in);
        while (sender->joins && left_in(in) && left_in(out) &&
               accepts(turn, in, 0, in->peer, next_call(out, 0))) {
            TT_TRY(tt_gpu_direct_add_transfer(&met->crew, &out->entries[out->launched],
                                              &in->entries[in->launched]));
            advance(sender, out, 1);
            advance(turn, in, 1);
        }
    }
    return TUTTI_OK;
}

/* A kernel that leaves a receipt may have to hold the stream after a staged call has failed. It
 * must not hold other ranks' streams too, so such ranks get a kernel each. */
static void hand_out_receipts(gathering *met)
{
    bool may_hold = false;
    for (size_t i = 0; i < met->crew.count; i++)
        may_hold |= met->turns[i]->gpu->spinner.owner != NULL;
    met->crew.final = true;
    for (size_t i = 0; i < met->crew.count; i++) {
        tt_gpu_turn *turn = met->turns[i];
        turn->receipt_due =
            turn->met == turn->queue_count && !turn->forked && (!may_hold || met->crew.count == 1);
    }
}

static tutti_status launch_direct(gathering *met)
{
    tt_gpu_turn *own = met->turns[0];
    bool collectives_go = false;
    for (const tt_gpu_queue *queue = own->queues; queue < tt_gpu_turn_end(own); queue++) {
        if (queue->way == TT_GPU_DIRECT && can_go(own, queue)) {
            enlist_partners(met, queue);
            collectives_go |= queue->peer == TT_GPU_COLLECTIVES;
        }
    }
    bool wanted = false;
    for (size_t i = 0; i < met->crew.count && !wanted; i++)
        wanted = wants_launch(met->turns[i]);
    if (!wanted)
        return TUTTI_OK;

    TT_TRY(tt_gpu_direct_start(&met->crew));
    if (collectives_go)
        TT_TRY(add_collectives(met));
    for (size_t i = 0; i < met->crew.count; i++)
        TT_TRY(add_receives(met, met->turns[i]));
    hand_out_receipts(met);
    return tt_gpu_direct_finish(&met->crew);
}

static tutti_status launch_joint(gathering *met)
{
    enlist_partners(met, collectives_of(met->turns[0]));
    size_t calls = matching_collectives(met);
    if (calls == 0)
        return TUTTI_OK;
    tt_gpu_staging staging;
    TT_TRY(tt_gpu_staged_start(&staging, &met->crew));
    for (size_t i = 0; i < met->crew.count; i++) {
        tt_gpu_queue *queue = collectives_of(met->turns[i]);
        TT_TRY(tt_gpu_staged_add(&staging, met->turns[i], &queue->entries[queue->launched], calls));
        advance(met->turns[i], queue, calls);
        met->turns[i]->launched = true;
    }
    return tt_gpu_staged_finish(&staging);
}

/* All depart before any is let go, so that their next arrivals do not slow this down. */
static void dismiss(gathering *met, bool launch_succeeded)
{
    const tt_team *team = met->turns[0]->gpu->team;
    uint16_t launcher = met->turns[0]->rank;
    size_t leaving = 0;
    for (size_t i = 0; i < met->crew.count; i++) {
        tt_gpu_turn *turn = met->turns[i];
        if (turn->receipt_due && launch_succeeded)
            turn->receipt_launched = true;
        turn->receipt_due = false;
        turn->joins = false;
        if (launch_succeeded && turn->met == turn->to_meet) {
            depart(turn);
            turn->launcher = launcher;
            met->turns[leaving++] = turn;
        }
    }
    for (size_t i = 0; i < leaving; i++) {
        int rank = met->turns[i]->rank;
        /* Release: pairs with tt_gpu_meeting_is_over. The turn is its own thread's again. */
        atomic_store_explicit(&met->turns[i]->meeting_over, true, memory_order_release);
        tt_wake(team, rank);
    }
}

static tutti_status convene(tt_gpu_turn *own, tt_gpu_launch_kind kind)
{
    gathering met;
    met.turns[0] = own;
    met.crew = (tt_gpu_crew){met.turns, 1, kind};
    own->joins = true;
    tutti_status status = kind == TT_GPU_DIRECT ? launch_direct(&met) : launch_joint(&met);
    /* Raised under the lock, so that nobody matches calls that were counted but never launched. */
    if (status != TUTTI_OK)
        status = tt_team_raise_own(own->gpu->team, status);
    dismiss(&met, status == TUTTI_OK);
    return status;
}

static tutti_status attend(tt_gpu_turn *turn, bool impatient)
{
    if (tt_gpu_meeting_is_over(turn))
        return TUTTI_OK;
    if (tt_team_failed(turn->gpu->team))
        return tt_team_error(turn->gpu->team);
    if (!turn_of(turn, turn->rank))
        arrive(turn);
    turn->impatient = impatient;
    bool direct_can_go = false;
    for (tt_gpu_queue *queue = turn->queues; queue < tt_gpu_turn_end(turn); queue++)
        queue->posted = queue->way == TT_GPU_DIRECT ||
                        (queue->way == TT_GPU_JOINT && queue->prepared == queue->count);
    for (tt_gpu_queue *queue = turn->queues; queue < tt_gpu_turn_end(turn); queue++)
        direct_can_go |= queue->way == TT_GPU_DIRECT && can_go(turn, queue);
    if (direct_can_go)
        TT_TRY(convene(turn, TT_GPU_DIRECT));
    if (turn->queues[0].way == TT_GPU_JOINT && can_go(turn, turn->queues))
        TT_TRY(convene(turn, TT_GPU_JOINT));
    return TUTTI_OK;
}

tutti_status tt_gpu_meeting_attend(tt_gpu_turn *turn, bool impatient)
{
    /* Collectives alone can only go once all have come, so only the last needs the lock. */
    if (!turn->attended && turn->queue_count == 1 && collectives_of(turn) &&
        turn->queues->way == TT_GPU_DIRECT) {
        turn->queues->posted = true;
        if (arrive(turn) < turn->gpu->census.siblings)
            return TUTTI_OK;
    }
    tt_gpu_house_lock(turn->gpu->house);
    tutti_status status = attend(turn, impatient);
    tt_gpu_house_unlock(turn->gpu->house);
    return status;
}

bool tt_gpu_meeting_stall(tt_gpu_turn *turn, tt_stall *stall)
{
    tt_gpu_house_lock(turn->gpu->house);
    *stall = turn->refusal;
    for (size_t i = 0; i < turn->queue_count && stall->call.number == 0; i++) {
        const tt_gpu_queue *queue = &turn->queues[i];
        if (left_in(queue))
            *stall = (tt_stall){.call = next_call(queue, 0)->signature,
                                .peer = absentee_of(turn, queue)};
    }
    tt_gpu_house_unlock(turn->gpu->house);
    return stall->call.number != 0;
}

void tt_gpu_meeting_withdraw(tt_gpu_turn *turn)
{
    tt_gpu_house_lock(turn->gpu->house);
    if (turn_of(turn, turn->rank))
        depart(turn);
    tt_gpu_house_unlock(turn->gpu->house);
}
