/* Order, matching and flow control of the lanes between machines. */
#include "transport/remote_state.h"

#define CREDIT_AFTER (TT_REMOTE_WINDOW / 2)

_Static_assert(TT_REMOTE_WINDOW - CREDIT_AFTER >= TT_LANE_DEPTH_PIPELINED, "plans would deadlock");

TT_COLD static tt_remote_link *make_link(tt_remote *remote, int peer)
{
    tt_remote_link *link = calloc(1, sizeof *link);
    if (!link) {
        tt_remote_fail(remote, TT_FAIL_SYSTEM("cannot allocate the link to rank %d", peer));
        return NULL;
    }
    link->remote = remote;
    link->peer = peer;
    link->credit = (tt_parcel){.frame.type = TT_FRAME_CREDIT, .peer = peer, .finished = true};
    for (tt_lane_kind kind = 0; kind < TT_REMOTE_LANES; kind++) {
        tt_remote_lane *lane = &link->lanes[kind];
        lane->link = link;
        lane->kind = kind;
        lane->sent = lane->freed = lane->consumed = lane->told = TT_FIRST_NUMBER;
        for (int i = 0; i < TT_REMOTE_WINDOW; i++)
            lane->departures[i].parcel.finished = true;
    }
    link->next = remote->used;
    remote->used = remote->links[peer] = link;
    return link;
}

tt_remote_link *tt_remote_link_to(tt_remote *remote, int peer)
{
    return TT_LIKELY(remote->links[peer]) ? remote->links[peer] : make_link(remote, peer);
}

tt_remote_lane *tt_remote_lane_to(tt_remote *remote, tt_lane_kind kind, int peer)
{
    tt_remote_link *link = tt_remote_link_to(remote, peer);
    return link ? &link->lanes[kind] : NULL;
}

static tt_slot *take_slot(tt_remote *remote, size_t bytes)
{
    tt_slot *slot = tt_pool_take(&remote->pool, (uint32_t)bytes);
    if (!slot)
        tt_remote_fail(remote, TT_FAIL_SYSTEM("cannot allocate %zu bytes for a message", bytes));
    return slot;
}

/* ---- Sending ---- */

static void dispatch(tt_remote_link *link, tt_parcel *parcel)
{
    for (tt_lane_kind kind = 0; kind < TT_REMOTE_LANES; kind++)
        parcel->frame.consumed[kind] = link->lanes[kind].told = link->lanes[kind].consumed;
    parcel->finished = false;
    link->remote->type->post(link->remote->carrier, parcel);
}

static tt_departure *next_departure(tt_remote_lane *lane)
{
    return &lane->departures[lane->sent % TT_REMOTE_WINDOW];
}

bool tt_remote_has_room(tt_remote_lane *lane, size_t bytes)
{
    tt_departure *departure = next_departure(lane);
    if (lane->sent - lane->freed == TT_REMOTE_WINDOW || !departure->parcel.finished) {
        lane->link->needed = true;
        return false;
    }
    /* Taken now, so that beginning the message cannot fail. */
    tt_remote *remote = lane->link->remote;
    tt_pool_give(&remote->pool, &departure->slot);
    departure->slot = take_slot(remote, bytes);
    return departure->slot != NULL;
}

void *tt_remote_begin(tt_remote_lane *lane, size_t bytes, const void *loan, uint64_t round,
                      uint64_t rounds)
{
    tt_departure *departure = next_departure(lane);
    if (loan)
        tt_pool_give(&lane->link->remote->pool, &departure->slot);
    departure->round = round;
    void *place = loan ? NULL : tt_slot_data(departure->slot);
    departure->parcel = (tt_parcel){.frame = {.bytes = (uint32_t)bytes,
                                              .number = lane->sent,
                                              .type = TT_FRAME_MESSAGE,
                                              .lane = (uint8_t)lane->kind},
                                    .data = loan ? loan : place,
                                    .peer = lane->link->peer,
                                    .memory = TUTTI_MEMORY_HOST,
                                    .lent = loan != NULL,
                                    .whole = rounds == 1};
    return place;
}

void tt_remote_post(tt_remote_lane *lane, uint64_t tag, uint32_t offer)
{
    tt_parcel *parcel = &next_departure(lane)->parcel;
    parcel->frame.tag = tag;
    parcel->frame.offer = offer;
    lane->sent++;
    lane->unsent++;
    lane->loans += parcel->lent;
    lane->link->remote->unsent[lane->kind]++;
    dispatch(lane->link, parcel);
}

void tt_remote_finish(tt_remote *remote, tt_parcel *parcel)
{
    parcel->finished = true;
    if (parcel->frame.type != TT_FRAME_MESSAGE)
        return;
    tt_remote_lane *lane = &remote->links[parcel->peer]->lanes[parcel->frame.lane];
    lane->unsent--;
    lane->loans -= parcel->lent;
    remote->unsent[lane->kind]--;
    tt_pool_give(&remote->pool, &((tt_departure *)parcel)->slot);
}

bool tt_remote_loans_returned(tt_remote_lane *lane, uint64_t round)
{
    for (int i = 0; lane->loans > 0 && i < TT_REMOTE_WINDOW; i++) {
        const tt_departure *departure = &lane->departures[i];
        if (!departure->parcel.finished && departure->parcel.lent && departure->round <= round) {
            lane->link->needed = true;
            return false;
        }
    }
    return true;
}

int tt_remote_unsent(tt_remote *remote, tt_lane_kind kind, int peer)
{
    if (remote->unsent[kind] == 0)
        return -1;
    tt_remote_link *link = peer == TT_EVERY_RANK ? remote->used : remote->links[peer];
    while (peer == TT_EVERY_RANK && link->lanes[kind].unsent == 0)
        link = link->next;
    if (!link || link->lanes[kind].unsent == 0)
        return -1;
    link->needed = true;
    return link->peer;
}

/* ---- Credits ---- */

static void pay_credit(tt_remote_link *link)
{
    bool due = false;
    for (tt_lane_kind kind = 0; kind < TT_REMOTE_LANES; kind++)
        due |= link->lanes[kind].consumed - link->lanes[kind].told >= CREDIT_AFTER;
    if (!due || link->broken || tt_team_gone(link->remote->team, link->peer))
        return;
    if (link->credit.finished)
        dispatch(link, &link->credit);
    else
        link->remote->owes_credits = true;
}

void tt_remote_pay_credits(tt_remote *remote)
{
    remote->owes_credits = false;
    for (tt_remote_link *link = remote->used; link; link = link->next)
        pay_credit(link);
}

/* Frames overtake each other, so a count may be stale. */
static bool take_credits(tt_remote_link *link, const tt_frame *frame)
{
    for (tt_lane_kind kind = 0; kind < TT_REMOTE_LANES; kind++) {
        tt_remote_lane *lane = &link->lanes[kind];
        uint32_t gain = frame->consumed[kind] - lane->freed;
        if (gain <= lane->sent - lane->freed)
            lane->freed += gain;
        else if (gain <= INT32_MAX)
            return false;
    }
    return true;
}

/* ---- Receiving ---- */

static tt_arrival *arrival_of(tt_remote_lane *lane, uint32_t number)
{
    return &lane->arrivals[number % TT_REMOTE_WINDOW];
}

const tt_message_in *tt_remote_expect(tt_remote_lane *lane, uint64_t tag, size_t bytes, void *place)
{
    tt_arrival *arrival = arrival_of(lane, lane->consumed);
    const tt_message_in *message = &arrival->message;
    lane->awaited = arrival->state != TT_ARRIVED;
    if (!lane->awaited && (!tt_tags_match(message->tag, tag) || message->bytes == bytes))
        return message;
    if (!lane->awaited)
        tt_remote_break(lane->link->remote, lane->link->peer,
                        "a message of %u bytes came in place of one of %zu", message->bytes, bytes);
    lane->link->needed = true;
    lane->due_tag = tag;
    lane->due_bytes = bytes;
    lane->place = place;
    return NULL;
}

const tt_message_in *tt_remote_message(const tt_remote_lane *lane)
{
    return &lane->arrivals[lane->consumed % TT_REMOTE_WINDOW].message;
}

void tt_remote_consume(tt_remote_lane *lane)
{
    tt_arrival *arrival = arrival_of(lane, lane->consumed++);
    arrival->state = TT_ABSENT;
    tt_pool_give(&lane->link->remote->pool, &arrival->slot);
    pay_credit(lane->link);
}

/* Why the frame is invalid, or NULL. */
static const char *fault_of(tt_remote_link *link, const tt_frame *frame)
{
    bool message = frame->type == TT_FRAME_MESSAGE;
    if (!message && frame->type != TT_FRAME_CREDIT)
        return "its type is unknown";
    if (frame->bytes > (message ? link->remote->message_bytes : 0))
        return "it is too long";
    if (frame->lane >= TT_REMOTE_LANES)
        return "its lane is unknown";
    tt_remote_lane *lane = &link->lanes[frame->lane];
    if (message && frame->number - lane->consumed >= TT_REMOTE_WINDOW)
        return "its lane has no room for it";
    if (message && arrival_of(lane, frame->number)->state != TT_ABSENT)
        return "it has come before";
    return take_credits(link, frame) ? NULL : "it answers messages that were never sent";
}

bool tt_remote_admit(tt_remote *remote, int peer, const tt_frame *frame, tt_berth *berth)
{
    tt_remote_link *link = tt_remote_link_to(remote, peer);
    if (!link)
        return false;
    const char *fault = fault_of(link, frame);
    if (fault) {
        tt_remote_break(remote, peer, "an invalid frame came: %s", fault);
        return false;
    }
    *berth = (tt_berth){.memory = TUTTI_MEMORY_HOST};
    if (frame->type == TT_FRAME_CREDIT)
        return true;
    tt_remote_lane *lane = &link->lanes[frame->lane];
    tt_arrival *arrival = arrival_of(lane, frame->number);
    berth->lent = lane->awaited && lane->place && frame->number == lane->consumed &&
                  frame->tag == lane->due_tag && frame->bytes == lane->due_bytes;
    if (!berth->lent && !(arrival->slot = take_slot(remote, frame->bytes)))
        return false;
    berth->data = berth->lent ? lane->place : tt_slot_data(arrival->slot);
    arrival->message = (tt_message_in){berth->data, frame->tag, frame->offer, frame->bytes};
    arrival->state = TT_ARRIVING;
    return true;
}

bool tt_remote_deliver(tt_remote *remote, int peer, const tt_frame *frame)
{
    if (frame->type != TT_FRAME_MESSAGE)
        return false;
    tt_remote_lane *lane = &remote->links[peer]->lanes[frame->lane];
    arrival_of(lane, frame->number)->state = TT_ARRIVED;
    return lane->awaited && frame->number == lane->consumed;
}
