/* Keeps each message until its receiver has acknowledged it, and after a restart sends again those
 * that it lacks. Only the peer's own word counts: a reset also loses what its kernel, or a proxy on
 * the way, has acknowledged. tests/transport/resend.pml is a model of this. */
#include <string.h>

#include "transport/remote_state.h"

static tt_send_entry *send_of(tt_remote_lane *lane, uint32_t number)
{
    return &lane->sends[number % TT_REMOTE_WINDOW];
}

static tt_remote_lane *lane_of(tt_remote *remote, const tt_send_request *request)
{
    return &remote->pairs[request->peer]->lanes[request->frame.lane];
}

/* ---- The end of a send ---- */

static void stop_borrowing(tt_remote_lane *lane, tt_send_entry *entry)
{
    lane->pair->remote->call_events += entry->is_borrowed && lane->kind != TT_LANE_TAGGED;
    lane->borrowed -= entry->is_borrowed;
    entry->is_borrowed = false;
}

static void release_data(tt_remote_lane *lane, tt_send_entry *entry)
{
    stop_borrowing(lane, entry);
    tt_slot_release(&lane->pair->remote->pool, &entry->slot);
    if (entry->loan)
        lane->send_lender->take_back(lane->send_lender, entry->loan);
    entry->loan = NULL;
}

/* The network has no more use for the request, and has sent it at least once. */
static void settle(tt_remote_lane *lane, tt_send_entry *entry)
{
    tt_remote *remote = lane->pair->remote;
    remote->call_events += entry->is_unsent && lane->kind != TT_LANE_TAGGED;
    lane->unsent -= entry->is_unsent;
    remote->unsent[lane->kind] -= entry->is_unsent;
    entry->is_unsent = false;
    if (!entry->is_unacknowledged)
        release_data(lane, entry);
}

void tt_remote_finish(tt_remote *remote, tt_send_request *request)
{
    request->finished = true;
    if (request->frame.type == TT_REMOTE_MESSAGE)
        settle(lane_of(remote, request), (tt_send_entry *)request);
}

static void acknowledge(tt_remote_lane *lane, tt_send_entry *entry)
{
    if (!entry->is_unacknowledged)
        return;
    tt_remote_pair *pair = lane->pair;
    entry->is_unacknowledged = false;
    pair->silent_for = 0;
    pair->awaits_ack = false;
    if (entry->request.finished)
        settle(lane, entry);
}

void tt_remote_confirm(tt_remote *remote, tt_send_request *request)
{
    acknowledge(lane_of(remote, request), (tt_send_entry *)request);
    tt_remote_finish(remote, request);
}

bool tt_remote_take_acks(tt_remote_lane *lane, uint32_t arrived)
{
    uint32_t gain = arrived - lane->acknowledged;
    if (gain > lane->sent - lane->acknowledged)
        return gain > INT32_MAX;
    for (; lane->acknowledged != arrived; lane->acknowledged++)
        acknowledge(lane, send_of(lane, lane->acknowledged));
    return true;
}

/* Those that follow a claimed one cannot be acknowledged yet. */
static bool lacks_acks(tt_remote_pair *pair)
{
    for (tt_remote_lane *lane = pair->lanes; lane < pair->lanes + TT_REMOTE_LANES; lane++)
        for (uint32_t number = lane->acknowledged;
             number != lane->sent && !send_of(lane, number)->is_claimed; number++)
            if (send_of(lane, number)->is_unacknowledged)
                return true;
    return false;
}

bool tt_remote_await_acks(tt_remote *remote, int peer)
{
    tt_remote_pair *pair = remote->pairs[peer];
    if (!pair || !tt_remote_is_reachable(pair) || !lacks_acks(pair))
        return true;
    if (!pair->awaits_ack)
        tt_remote_ask_for_ack(pair);
    return false;
}

/* ---- Giving the caller its buffers back ---- */

/* Waiting for the acknowledgement would take a round trip, or longer if the peer is computing. */
static void retain(tt_remote_lane *lane, tt_send_entry *entry)
{
    tt_remote *remote = lane->pair->remote;
    tt_send_request *request = &entry->request;
    tt_slot *copy = remote->halted ? NULL : tt_remote_take_slot(remote, request->frame.bytes);
    if (!copy)
        return;
    request->data = memcpy(tt_slot_data(copy), request->data, request->frame.bytes);
    request->is_zcopy = false;
    release_data(lane, entry);
    entry->slot = copy;
}

static bool is_in_use(const tt_send_entry *entry)
{
    return entry->is_unsent || (entry->is_borrowed && !entry->request.finished);
}

bool tt_remote_is_sent(tt_remote_lane *lane, uint32_t number)
{
    tt_send_entry *entry = send_of(lane, number);
    if (entry->request.frame.number != number)
        return true;
    if (entry->is_borrowed && !is_in_use(entry))
        retain(lane, entry);
    bool is_sent = !entry->is_unsent && !entry->is_borrowed;
    lane->pair->needed |= !is_sent;
    return is_sent;
}

bool tt_remote_keep_loan(tt_remote_lane *lane, uint32_t number, tt_lender *lender, void *loan)
{
    tt_send_entry *entry = send_of(lane, number);
    if (entry->request.frame.number != number || !entry->is_borrowed || is_in_use(entry))
        return false;
    stop_borrowing(lane, entry);
    lane->send_lender = lender;
    entry->loan = loan;
    return true;
}

void tt_remote_return_loans(tt_remote *remote)
{
    for (tt_remote_pair *pair = remote->used; pair; pair = pair->next)
        for (tt_remote_lane *lane = pair->lanes; lane < pair->lanes + TT_REMOTE_LANES; lane++)
            for (tt_send_entry *entry = lane->sends; entry < lane->sends + TT_REMOTE_WINDOW;
                 entry++)
                if (entry->loan && entry->request.finished)
                    retain(lane, entry);
}

/* Copies nothing until all have been sent, and then one at a time, from the newest. Meanwhile
 * acknowledgements spare it the oldest. */
static bool reclaim_through(tt_remote_lane *lane, uint32_t number, bool only_borrowed)
{
    tt_send_entry *newest = NULL;
    int count = 0;
    for (uint32_t back = 0; back < TT_REMOTE_WINDOW; back++) {
        tt_send_entry *entry = send_of(lane, number - back);
        if (entry->request.frame.number != number - back || (only_borrowed && !entry->is_borrowed))
            continue;
        if (is_in_use(entry)) {
            lane->pair->needed = true;
            return false;
        }
        if (entry->is_borrowed && count++ == 0)
            newest = entry;
    }
    lane->pair->remote->has_more_to_copy |= count > 1;
    if (newest)
        retain(lane, newest);
    return !newest || (count == 1 && !newest->is_borrowed);
}

bool tt_remote_is_sent_through(tt_remote_lane *lane, uint32_t number)
{
    return lane->unsent + lane->borrowed == 0 || reclaim_through(lane, number, false);
}

bool tt_remote_zcopy_is_done(tt_remote_lane *lane)
{
    return lane->borrowed == 0 || reclaim_through(lane, lane->sent - 1, true);
}

/* ---- Restarts ---- */

static void rewind_lane(tt_remote_lane *lane, tt_message_set *arrived)
{
    for (uint32_t i = 0; i < TT_REMOTE_WINDOW; i++) {
        tt_receive_entry *receive = &lane->receives[i];
        if (receive->state == TT_ARRIVING)
            receive->state = TT_INTERRUPTED;
        if (receive->state == TT_ARRIVED)
            *arrived |= (tt_message_set)1 << tt_message_index(lane->kind, i);
        tt_send_entry *send = &lane->sends[i];
        if (send->request.finished)
            continue;
        send->request.finished = true;
        if (!send->is_unacknowledged)
            settle(lane, send);
    }
}

void tt_remote_restart(tt_remote *remote, int peer)
{
    tt_remote_pair *pair = tt_remote_pair_with(remote, peer);
    if (!pair)
        return;
    tt_message_set arrived = 0;
    for (tt_lane_kind kind = 0; kind < TT_REMOTE_LANES; kind++)
        rewind_lane(&pair->lanes[kind], &arrived);
    pair->is_resuming = remote->has_trouble = true;
    pair->credit.frame = tt_frame_with_set(TT_REMOTE_RESUME, arrived);
    tt_remote_dispatch(pair, &pair->credit);
}

/* The frame's bits stand for the window that begins at its own counts. A later credit may have
 * overtaken it, and made room for messages beyond that. */
void tt_remote_resume(tt_remote_pair *pair, const tt_remote_frame *frame)
{
    tt_message_set arrived = tt_set_of(frame);
    uint64_t bytes = 0;
    pair->is_resuming = false;
    for (tt_lane_kind kind = 0; kind < TT_REMOTE_LANES; kind++) {
        tt_remote_lane *lane = &pair->lanes[kind];
        for (uint32_t number = lane->acknowledged; number != lane->sent; number++) {
            tt_send_entry *entry = send_of(lane, number);
            bool is_covered = number - frame->consumed[kind] < TT_REMOTE_WINDOW;
            if (is_covered && arrived >> tt_message_index(kind, number) & 1)
                acknowledge(lane, entry);
            if (!entry->is_unacknowledged)
                continue;
            bytes += entry->request.frame.bytes;
            tt_remote_dispatch(pair, &entry->request);
        }
    }
    pair->awaits_ack = false;
    if (tt_remote_await_acks(pair->remote, pair->peer))
        pair->silent_for = 0;
    pair->remote->credits_pending = true;
    tt_remote_note_reconnect(pair, bytes);
}
