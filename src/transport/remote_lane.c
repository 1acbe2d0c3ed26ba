/* Order, matching and flow control of the lanes between machines. */
#include "transport/remote_state.h"

#define CREDIT_AFTER (TT_REMOTE_WINDOW / 2)
/* An acknowledgement of its own costs as much as sending a hundredth of this. */
#define ACK_AFTER_BYTES ((size_t)1 << 20)

_Static_assert(TT_REMOTE_WINDOW - CREDIT_AFTER >= TT_LANE_DEPTH_PIPELINED, "plans would deadlock");

TT_COLD static tt_remote_pair *make_pair(tt_remote *remote, int peer)
{
    tt_remote_pair *pair = calloc(1, sizeof *pair);
    if (!pair) {
        tt_remote_fail(remote, TT_FAIL_SYSTEM("cannot allocate the lanes to rank %d", peer));
        return NULL;
    }
    pair->remote = remote;
    pair->peer = peer;
    pair->credit =
        (tt_send_request){.frame.type = TT_REMOTE_CREDIT, .peer = peer, .finished = true};
    for (tt_lane_kind kind = 0; kind < TT_REMOTE_LANES; kind++) {
        tt_remote_lane *lane = &pair->lanes[kind];
        lane->pair = pair;
        lane->kind = kind;
        lane->sent = lane->acknowledged = lane->freed = TT_FIRST_NUMBER;
        lane->arrived = lane->consumed = lane->reported = TT_FIRST_NUMBER;
        for (int i = 0; i < TT_REMOTE_WINDOW; i++)
            lane->sends[i].request.finished = true;
    }
    pair->next = remote->used;
    remote->used = remote->pairs[peer] = pair;
    return pair;
}

tt_remote_pair *tt_remote_pair_with(tt_remote *remote, int peer)
{
    return TT_LIKELY(remote->pairs[peer]) ? remote->pairs[peer] : make_pair(remote, peer);
}

tt_remote_lane *tt_remote_lane_to(tt_remote *remote, tt_lane_kind kind, int peer)
{
    tt_remote_pair *pair = tt_remote_pair_with(remote, peer);
    return pair ? &pair->lanes[kind] : NULL;
}

tt_slot *tt_remote_take_slot(tt_remote *remote, size_t bytes)
{
    tt_slot *slot = tt_slot_take(&remote->pool, (uint32_t)bytes);
    if (!slot)
        tt_remote_fail(remote, TT_FAIL_SYSTEM("cannot allocate %zu bytes for a message", bytes));
    return slot;
}

/* ---- Sending ---- */

void tt_remote_dispatch(tt_remote_pair *pair, tt_send_request *request)
{
    for (tt_lane_kind kind = 0; kind < TT_REMOTE_LANES; kind++) {
        tt_remote_lane *lane = &pair->lanes[kind];
        request->frame.consumed[kind] = lane->reported = lane->consumed;
        request->frame.arrived[kind] = (uint8_t)(lane->arrived - lane->consumed);
    }
    pair->unreported = 0;
    request->finished = false;
    pair->remote->ops->post(pair->remote->network, request);
}

static tt_send_entry *next_send(tt_remote_lane *lane)
{
    return &lane->sends[lane->sent % TT_REMOTE_WINDOW];
}

static bool has_entry(tt_remote_lane *lane)
{
    bool has_one = lane->sent - lane->freed < TT_REMOTE_WINDOW && next_send(lane)->request.finished;
    lane->pair->needed |= !has_one;
    return has_one;
}

static tt_send_request request_for(const tt_remote_lane *lane, size_t bytes, const void *data)
{
    return (tt_send_request){.frame = {.bytes = (uint32_t)bytes,
                                       .number = lane->sent,
                                       .type = TT_REMOTE_MESSAGE,
                                       .lane = (uint8_t)lane->kind},
                             .data = data,
                             .peer = lane->pair->peer,
                             .finished = true};
}

static void send_message(tt_remote_lane *lane, tt_send_entry *entry, uint64_t tag,
                         uint32_t fusion_key, bool is_borrowed)
{
    tt_send_request *request = &entry->request;
    request->frame.tag = tag;
    request->frame.fusion_key = fusion_key;
    entry->is_claimed = false;
    entry->is_unsent = entry->is_unacknowledged = true;
    entry->is_borrowed = is_borrowed;
    lane->unsent++;
    lane->borrowed += is_borrowed;
    lane->pair->remote->unsent[lane->kind]++;
    if (TT_LIKELY(!lane->pair->is_resuming))
        tt_remote_dispatch(lane->pair, request);
}

bool tt_remote_has_room(tt_remote_lane *lane, size_t bytes)
{
    tt_send_entry *entry = next_send(lane);
    if (!has_entry(lane))
        return false;
    /* Taken now, so that beginning the message cannot fail. */
    tt_remote *remote = lane->pair->remote;
    tt_slot_release(&remote->pool, &entry->slot);
    entry->slot = tt_remote_take_slot(remote, bytes);
    return entry->slot != NULL;
}

void *tt_remote_begin(tt_remote_lane *lane, size_t bytes, const void *zcopy, bool whole)
{
    tt_send_entry *entry = next_send(lane);
    if (zcopy)
        tt_slot_release(&lane->pair->remote->pool, &entry->slot);
    void *place = zcopy ? NULL : tt_slot_data(entry->slot);
    entry->request = request_for(lane, bytes, zcopy ? zcopy : place);
    entry->request.is_zcopy = zcopy != NULL;
    entry->request.whole = whole;
    return place;
}

void tt_remote_post(tt_remote_lane *lane, uint64_t tag, uint32_t fusion_key)
{
    tt_send_entry *entry = next_send(lane);
    lane->sent++;
    send_message(lane, entry, tag, fusion_key, entry->request.is_zcopy);
}

uint32_t tt_remote_last_posted(const tt_remote_lane *lane)
{
    return lane->sent - 1;
}

bool tt_remote_claim(tt_remote_lane *lane, uint32_t *number)
{
    if (!has_entry(lane))
        return false;
    next_send(lane)->request = request_for(lane, 0, NULL);
    next_send(lane)->is_claimed = true;
    *number = lane->sent++;
    return true;
}

void tt_remote_send(tt_remote_lane *lane, uint32_t number, const tt_message_in *message, bool whole,
                    uint8_t earlier)
{
    tt_send_entry *entry = &lane->sends[number % TT_REMOTE_WINDOW];
    tt_send_request *request = &entry->request;
    request->frame.bytes = message->bytes;
    request->data = message->data;
    request->earlier = earlier;
    request->whole = whole;
    send_message(lane, entry, message->tag, message->fusion_key, true);
}

int tt_remote_unsent(tt_remote *remote, tt_lane_kind kind, int peer)
{
    if (remote->unsent[kind] == 0)
        return -1;
    tt_remote_pair *pair = peer == TT_EVERY_RANK ? remote->used : remote->pairs[peer];
    while (peer == TT_EVERY_RANK && pair->lanes[kind].unsent == 0)
        pair = pair->next;
    if (!pair || pair->lanes[kind].unsent == 0)
        return -1;
    pair->needed = true;
    return pair->peer;
}

/* ---- Credits ---- */

static void send_credit(tt_remote_pair *pair, bool is_due)
{
    if (!is_due || !tt_remote_is_reachable(pair) || pair->is_resuming)
        return;
    if (!pair->credit.finished) {
        pair->remote->credits_pending = true;
        return;
    }
    pair->credit.frame = (tt_remote_frame){.type = TT_REMOTE_CREDIT, .asks = pair->must_ask};
    pair->must_ask = false;
    tt_remote_dispatch(pair, &pair->credit);
}

static bool owes_credits(const tt_remote_pair *pair, uint32_t least)
{
    bool owes = false;
    for (tt_lane_kind kind = 0; kind < TT_REMOTE_LANES; kind++)
        owes |= pair->lanes[kind].consumed - pair->lanes[kind].reported >= least;
    return owes;
}

static bool owes_ack(const tt_remote_pair *pair)
{
    return pair->unreported >= ACK_AFTER_BYTES;
}

void tt_remote_send_credits(tt_remote *remote)
{
    remote->credits_pending = false;
    for (tt_remote_pair *pair = remote->used; pair; pair = pair->next)
        send_credit(pair, owes_credits(pair, CREDIT_AFTER) || owes_ack(pair) || pair->must_ask);
}

void tt_remote_return_credits(tt_remote_lane *lane)
{
    send_credit(lane->pair, owes_credits(lane->pair, 1));
}

void tt_remote_send_ack(tt_remote *remote, int peer)
{
    tt_remote_pair *pair = remote->pairs[peer];
    if (pair)
        send_credit(pair, pair->unreported > 0 && pair->credit.finished);
}

void tt_remote_ask_for_ack(tt_remote_pair *pair)
{
    pair->awaits_ack = pair->must_ask = pair->remote->has_trouble = true;
    send_credit(pair, true);
}

/* Frames overtake each other, so a count may be stale. */
static bool take_credits(tt_remote_pair *pair, const tt_remote_frame *frame)
{
    for (tt_lane_kind kind = 0; kind < TT_REMOTE_LANES; kind++) {
        tt_remote_lane *lane = &pair->lanes[kind];
        if (!tt_remote_take_acks(lane, frame->consumed[kind] + frame->arrived[kind]))
            return false;
        uint32_t gain = frame->consumed[kind] - lane->freed;
        if (gain <= lane->acknowledged - lane->freed) {
            lane->freed += gain;
            pair->remote->call_events += gain > 0 && kind != TT_LANE_TAGGED;
        } else if (gain <= INT32_MAX) {
            return false;
        }
    }
    return true;
}

/* ---- Receiving ---- */

static tt_receive_entry *receive_of(tt_remote_lane *lane, uint32_t number)
{
    return &lane->receives[number % TT_REMOTE_WINDOW];
}

static const tt_message_in *arrival_in(tt_remote_lane *lane, const tt_receive_entry *entry,
                                       uint64_t tag, size_t bytes)
{
    const tt_message_in *message = &entry->message;
    bool has_come = entry->state == TT_ARRIVED;
    if (has_come && (!tt_tags_match(message->tag, tag) || message->bytes == bytes))
        return message;
    if (has_come)
        tt_remote_break(lane->pair->remote, lane->pair->peer,
                        "a message of %u bytes came in place of one of %zu", message->bytes, bytes);
    lane->pair->needed = true;
    return NULL;
}

void tt_remote_post_receive(tt_remote_lane *lane, tt_posted_receive *receive)
{
    receive->number = lane->consumed + lane->posted++;
    receive_of(lane, receive->number)->posted = receive;
}

const tt_message_in *tt_remote_test(tt_remote_lane *lane, const tt_posted_receive *receive)
{
    return arrival_in(lane, receive_of(lane, receive->number), receive->tag, receive->bytes);
}

void tt_remote_set_lender(tt_remote_lane *lane, tt_lender *lender)
{
    lane->lender = lender;
}

void *tt_remote_take_loan(tt_remote_lane *lane, const tt_posted_receive *receive)
{
    tt_receive_entry *entry = receive_of(lane, receive->number);
    void *loan = entry->loan;
    entry->loan = NULL;
    return loan;
}

const tt_message_in *tt_remote_expect(tt_remote_lane *lane, uint64_t tag, size_t bytes, void *place)
{
    const tt_receive_entry *entry = receive_of(lane, lane->consumed);
    const tt_message_in *message = arrival_in(lane, entry, tag, bytes);
    lane->awaited = entry->state != TT_ARRIVED;
    if (message)
        return message;
    lane->due_tag = tag;
    lane->due_bytes = bytes;
    lane->place = place;
    return NULL;
}

const tt_message_in *tt_remote_message(const tt_remote_lane *lane)
{
    return &lane->receives[lane->consumed % TT_REMOTE_WINDOW].message;
}

const tt_message_in *tt_remote_peek(tt_remote_lane *lane)
{
    const tt_receive_entry *entry = receive_of(lane, lane->consumed);
    return entry->state == TT_ARRIVED ? &entry->message : NULL;
}

int tt_remote_take_arrival(tt_remote *remote)
{
    tt_remote_pair *pair = remote->arrivals;
    if (!pair)
        return -1;
    remote->arrivals = pair->next_arrival;
    pair->has_arrival = false;
    return pair->peer;
}

void tt_remote_consume(tt_remote_lane *lane)
{
    tt_receive_entry *entry = receive_of(lane, lane->consumed++);
    entry->state = TT_ABSENT;
    lane->posted -= entry->posted != NULL;
    entry->posted = NULL;
    if (entry->loan)
        lane->lender->take_back(lane->lender, entry->loan);
    entry->loan = NULL;
    tt_slot_release(&lane->pair->remote->pool, &entry->slot);
    send_credit(lane->pair, owes_credits(lane->pair, CREDIT_AFTER));
}

/* Why the frame is invalid, or NULL. */
static const char *check_frame(tt_remote_pair *pair, const tt_remote_frame *frame)
{
    bool message = frame->type == TT_REMOTE_MESSAGE;
    if (!message && frame->type != TT_REMOTE_CREDIT && frame->type != TT_REMOTE_RESUME)
        return "its type is unknown";
    if (frame->type == TT_REMOTE_RESUME && !pair->is_resuming)
        return "it resumes what was not interrupted";
    if (frame->bytes > (message ? pair->remote->message_bytes : 0))
        return "it is too long";
    if (frame->lane >= TT_REMOTE_LANES)
        return "its lane is unknown";
    tt_remote_lane *lane = &pair->lanes[frame->lane];
    if (message && frame->number - lane->consumed >= TT_REMOTE_WINDOW)
        return "its lane has no room for it";
    const tt_receive_entry *entry = receive_of(lane, frame->number);
    if (message && entry->state != TT_ABSENT && entry->state != TT_INTERRUPTED)
        return "it has come before";
    if (message && entry->state == TT_INTERRUPTED &&
        (frame->tag != entry->message.tag || frame->bytes != entry->message.bytes))
        return "it differs from the one that it repeats";
    return take_credits(pair, frame) ? NULL : "it answers messages that were never sent";
}

static bool is_awaited(tt_remote_lane *lane, uint32_t number)
{
    return receive_of(lane, number)->posted || (lane->awaited && number == lane->consumed);
}

/* Where the rank wants this message, or NULL. */
static void *place_for(tt_remote_lane *lane, const tt_remote_frame *frame, bool by_rdma)
{
    tt_posted_receive *posted = receive_of(lane, frame->number)->posted;
    if (posted)
        return tt_tags_match(frame->tag, posted->tag) && frame->bytes == posted->bytes
                   ? posted->place(posted, by_rdma)
                   : NULL;
    bool is_due = frame->tag == lane->due_tag && frame->bytes == lane->due_bytes;
    return is_due && is_awaited(lane, frame->number) ? lane->place : NULL;
}

static bool admit(tt_remote *remote, int peer, const tt_remote_frame *frame, bool by_rdma,
                  void **buffer)
{
    tt_remote_pair *pair = tt_remote_pair_with(remote, peer);
    if (!pair)
        return false;
    const char *fault = check_frame(pair, frame);
    if (fault) {
        tt_remote_break(remote, peer, "an invalid frame came: %s", fault);
        return false;
    }
    *buffer = NULL;
    if (TT_UNLIKELY(frame->type == TT_REMOTE_RESUME))
        tt_remote_resume(pair, frame);
    if (TT_UNLIKELY(frame->asks)) {
        pair->is_asked = true;
        pair->unreported += pair->unreported > 0 ? ACK_AFTER_BYTES : 0;
        send_credit(pair, owes_ack(pair));
    }
    if (frame->type != TT_REMOTE_MESSAGE)
        return true;
    tt_remote_lane *lane = &pair->lanes[frame->lane];
    tt_receive_entry *entry = receive_of(lane, frame->number);
    if (TT_UNLIKELY(entry->state == TT_INTERRUPTED)) {
        *buffer = (void *)entry->message.data;
        entry->state = TT_ARRIVING;
        return true;
    }
    void *place = place_for(lane, frame, by_rdma);
    if (!place && lane->lender)
        entry->loan = lane->lender->lend(lane->lender, frame->bytes, &place);
    if (!place && !(entry->slot = tt_remote_take_slot(remote, frame->bytes)))
        return false;
    *buffer = place ? place : tt_slot_data(entry->slot);
    entry->message = (tt_message_in){*buffer, frame->tag, frame->fusion_key, frame->bytes};
    entry->state = TT_ARRIVING;
    return true;
}

bool tt_remote_admit(tt_remote *remote, int peer, const tt_remote_frame *frame, void **buffer)
{
    return admit(remote, peer, frame, false, buffer);
}

bool tt_remote_admit_rdma(tt_remote *remote, int peer, const tt_remote_frame *frame, void **buffer)
{
    return admit(remote, peer, frame, true, buffer);
}

bool tt_remote_is_expected(tt_remote *remote, int peer, const tt_remote_frame *frame)
{
    tt_remote_pair *pair = tt_remote_pair_with(remote, peer);
    return !pair || check_frame(pair, frame) ||
           is_awaited(&pair->lanes[frame->lane], frame->number);
}

static void note_arrival(tt_remote_lane *lane, const tt_remote_frame *frame)
{
    tt_remote_pair *pair = lane->pair;
    pair->unreported += sizeof *frame + frame->bytes;
    if (TT_UNLIKELY(pair->is_asked) && frame->number == lane->arrived) {
        pair->is_asked = false;
        pair->unreported += ACK_AFTER_BYTES;
    }
    while (lane->arrived - lane->consumed < TT_REMOTE_WINDOW &&
           receive_of(lane, lane->arrived)->state == TT_ARRIVED)
        lane->arrived++;
    send_credit(pair, owes_ack(pair));
}

bool tt_remote_deliver(tt_remote *remote, int peer, const tt_remote_frame *frame)
{
    if (frame->type != TT_REMOTE_MESSAGE)
        return false;
    tt_remote_pair *pair = remote->pairs[peer];
    tt_remote_lane *lane = &pair->lanes[frame->lane];
    receive_of(lane, frame->number)->state = TT_ARRIVED;
    note_arrival(lane, frame);
    if (TT_LIKELY(lane->kind != TT_LANE_TAGGED)) {
        remote->call_events++;
    } else if (!pair->has_arrival) {
        pair->has_arrival = true;
        pair->next_arrival = remote->arrivals;
        remote->arrivals = pair;
    }
    return is_awaited(lane, frame->number);
}
