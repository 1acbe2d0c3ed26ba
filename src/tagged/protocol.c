/* The packets that one pair of ranks exchanges. */
#include "tagged/state.h"

/* ---- Receiving. Each gives false for a packet that is invalid. ---- */

static bool on_message(tt_tagged *tagged, tt_tagged_peer *peer, const tt_tagged_packet *packet)
{
    tt_tagged_message message = {peer, .text = packet->data + sizeof message.header};
    const tt_message_header *header = &message.header;
    if (packet->bytes < sizeof *header)
        return false;
    memcpy(&message.header, packet->data, sizeof *header);
    bool is_eager = packet->type == TT_TAGGED_EAGER;
    size_t rest = packet->bytes - sizeof *header;
    if (header->text_bytes > TT_MIN(rest, sizeof((tt_description *)0)->text) ||
        rest - header->text_bytes != (is_eager ? header->bytes : 0) || header->tag == TUTTI_ANY_TAG)
        return false;
    if (is_eager) {
        peer->eager_received += tt_eager_cost(header->bytes);
        if (peer->eager_received > TT_EAGER_BUDGET)
            return false;
        message.data = message.text + header->text_bytes;
        tt_link_count(tagged, peer, TT_RECV, header->bytes);
    } else if (tagged->is_closing) {
        peer->must_say_closing = true;
    }
    tt_tagged_match_message(tagged, &message);
    return true;
}

static bool on_clearance(tt_tagged *tagged, tt_tagged_peer *peer, const tt_tagged_packet *packet)
{
    tt_clearance clearance;
    if (packet->bytes != sizeof clearance)
        return false;
    memcpy(&clearance, packet->data, sizeof clearance);
    tt_tagged_request *request =
        tt_table_find(&tagged->announced, tt_table_key(peer->rank, (int32_t)clearance.id));
    if (request && clearance.wants_data && request->message.bytes > 0)
        tt_tagged_move(request, peer, TT_SENDING);
    else if (request)
        tt_tagged_end(request);
    return request != NULL;
}

static bool on_piece(tt_tagged *tagged, tt_tagged_peer *peer, const tt_tagged_packet *packet)
{
    tt_tagged_request *request = TAILQ_FIRST(&peer->queues[TT_RECEIVING]);
    if (!request || packet->bytes > request->message.bytes - request->moved)
        return false;
    char *place = request->args.buffer + request->moved;
    if (packet->data != place)
        tagged->arithmetic->copy_remote(place, packet->data, packet->bytes);
    tt_link_count(tagged, peer, TT_RECV, packet->bytes);
    peer->pieces_received++;
    request->moved += packet->bytes;
    if (request->moved == request->message.bytes)
        tt_tagged_end(request);
    return true;
}

static bool on_credit(tt_tagged_peer *peer, const tt_tagged_packet *packet)
{
    uint64_t credit;
    if (packet->bytes != sizeof credit)
        return false;
    memcpy(&credit, packet->data, sizeof credit);
    if (credit > peer->eager_sent)
        return false;
    peer->eager_sent -= credit;
    return true;
}

static bool on_packet(tt_tagged *tagged, tt_tagged_peer *peer, const tt_tagged_packet *packet)
{
    switch (packet->type) {
    case TT_TAGGED_EAGER:
    case TT_TAGGED_ANNOUNCE:
        return on_message(tagged, peer, packet);
    case TT_TAGGED_CLEAR:
        return on_clearance(tagged, peer, packet);
    case TT_TAGGED_DATA:
        return on_piece(tagged, peer, packet);
    case TT_TAGGED_CREDIT:
        return on_credit(peer, packet);
    case TT_TAGGED_CLOSING:
        peer->is_closing = true;
        return true;
    }
    return false;
}

/* At most one lane's worth, so that a fast sender starves no other. */
static bool receive(tt_tagged *tagged, tt_tagged_peer *peer, bool reads_all)
{
    int count = 0;
    tt_tagged_packet packet;
    for (; count < TT_LANE_CELLS && (reads_all || peer->requests > 0) &&
           tt_link_peek(tagged, peer, &packet);
         count++) {
        if (!on_packet(tagged, peer, &packet)) {
            tt_error_set("an invalid packet came from rank %d", peer->rank);
            tt_team_raise_own(tagged->team, TUTTI_ERR_SYSTEM);
            return false;
        }
        tt_link_consume(peer);
    }
    if (count == 0)
        return false;
    peer->silent_checks = tagged->any_source_checks = 0;
    if (peer->receiver)
        tt_wake_tagged(tagged->team, peer->rank, TT_NEW_ROOM);
    return true;
}

/* ---- Sending. Each gives false without room. ---- */

static bool send_control(tt_tagged *tagged, tt_tagged_peer *peer, tt_tagged_packet_type type,
                         uint64_t word)
{
    char *place = tt_link_begin(tagged, peer, sizeof word);
    if (place) {
        memcpy(place, &word, sizeof word);
        tt_link_post(tagged, peer, type, sizeof word);
    }
    return place != NULL;
}

static bool send_clearance(tt_tagged *tagged, tt_tagged_request *request)
{
    union {
        tt_clearance clearance;
        uint64_t word;
    } packet = {{request->id, request->status == TUTTI_OK}};
    if (!send_control(tagged, request->peer, TT_TAGGED_CLEAR, packet.word))
        return false;
    if (packet.clearance.wants_data && request->message.bytes > 0)
        tt_tagged_move(request, request->peer, TT_RECEIVING);
    else
        tt_tagged_end(request);
    return true;
}

/* Its caller may exit as soon as a send has ended, so the network must have taken it by then. */
static void leave(tt_tagged_request *request)
{
    tt_tagged_peer *peer = request->peer;
    if (peer->sender) {
        tt_tagged_end(request);
        return;
    }
    request->last_packet = tt_remote_last_posted(peer->lane);
    tt_tagged_move(request, peer, TT_LEAVING);
}

static tt_message_header header_of(const tt_tagged_request *request)
{
    const tt_description *description = &request->args.description;
    return (tt_message_header){request->message.bytes, request->message.tag, request->id,
                               (uint32_t)description->digest,
                               (uint32_t)TT_ROUND_UP(strlen(description->text), 8)};
}

static bool may_be_eager(const tt_tagged_peer *peer, uint64_t bytes)
{
    return bytes <= TT_MAX_EAGER_BYTES &&
           peer->eager_sent + tt_eager_cost(bytes) <= TT_EAGER_BUDGET;
}

static bool send_message(tt_tagged *tagged, tt_tagged_request *request)
{
    tt_tagged_peer *peer = request->peer;
    tt_message_header header = header_of(request);
    size_t start = sizeof header + header.text_bytes;
    bool is_eager = may_be_eager(peer, header.bytes) && start + header.bytes <= peer->packet_bytes;
    size_t bytes = start + (is_eager ? header.bytes : 0);
    char *place = tt_link_begin(tagged, peer, bytes);
    if (!place)
        return false;
    memcpy(place, &header, sizeof header);
    memcpy(place + sizeof header, request->args.description.text, header.text_bytes);
    if (bytes > start)
        memcpy(place + start, request->args.buffer, header.bytes);
    tt_link_post(tagged, peer, is_eager ? TT_TAGGED_EAGER : TT_TAGGED_ANNOUNCE, bytes);
    if (is_eager) {
        peer->eager_sent += tt_eager_cost(header.bytes);
        tt_link_count(tagged, peer, TT_SEND, header.bytes);
        leave(request);
    } else {
        tt_tagged_move(request, peer, TT_ANNOUNCED);
    }
    return true;
}

static bool send_piece(tt_tagged *tagged, tt_tagged_request *request)
{
    size_t before = request->moved;
    if (!tt_link_send_piece(tagged, request))
        return false;
    tt_link_count(tagged, request->peer, TT_SEND, request->moved - before);
    if (request->moved == request->message.bytes)
        leave(request);
    return true;
}

/* Short packets go before data, which could otherwise hold them up for long. */
static bool send_next(tt_tagged *tagged, tt_tagged_peer *peer)
{
    tt_requests *queues = peer->queues;
    if (!TAILQ_EMPTY(&queues[TT_MATCHED]))
        return send_clearance(tagged, TAILQ_FIRST(&queues[TT_MATCHED]));
    if (peer->must_say_closing) {
        peer->must_say_closing = !send_control(tagged, peer, TT_TAGGED_CLOSING, 0);
        return !peer->must_say_closing;
    }
    if (peer->credit_owed >= TT_CREDIT_AFTER) {
        if (!send_control(tagged, peer, TT_TAGGED_CREDIT, peer->credit_owed))
            return false;
        peer->eager_received -= peer->credit_owed;
        peer->credit_owed = 0;
        return true;
    }
    if (!TAILQ_EMPTY(&queues[TT_QUEUED]))
        return send_message(tagged, TAILQ_FIRST(&queues[TT_QUEUED]));
    return !TAILQ_EMPTY(&queues[TT_SENDING]) &&
           send_piece(tagged, TAILQ_FIRST(&queues[TT_SENDING]));
}

/* Pieces travel on several sockets, so the last one may leave before the others. */
static bool end_sent(tt_tagged_peer *peer)
{
    bool moved = false;
    for (tt_tagged_request *request; (request = TAILQ_FIRST(&peer->queues[TT_LEAVING])) &&
                                     tt_remote_is_sent_through(peer->lane, request->last_packet);
         moved = true)
        tt_tagged_end(request);
    return moved;
}

/* Such a rank reads its lanes no more, so it cannot answer with TT_TAGGED_CLOSING. */
static bool has_closed(const tt_tagged *tagged, const tt_tagged_peer *peer)
{
    const _Atomic uint32_t *closed = &tagged->team->entries[peer->rank].tagged_closed;
    /* Acquire: pairs with tt_tagged_finish. Its last clearance may still be in the lane. */
    return peer->receiver && atomic_load_explicit(closed, memory_order_acquire) &&
           !tt_receiver_has_message(peer->receiver) && !tt_team_gone(tagged->team, peer->rank);
}

bool tt_tagged_serve(tt_tagged *tagged, tt_tagged_peer *peer, bool reads_all)
{
    bool moved = receive(tagged, peer, reads_all);
    /* After a fault, that is the better explanation. */
    if (TT_UNLIKELY(peer->is_closing || has_closed(tagged, peer)) && !tt_team_failed(tagged->team))
        moved |= tt_tagged_fail_unmatched(peer);
    bool is_gone = tt_team_gone(tagged->team, peer->rank);
    for (int count = 0; count < TT_LANE_CELLS && !is_gone && send_next(tagged, peer); count++)
        moved = true;
    moved |= end_sent(peer);
    if (peer->requests > 0 ||
        (!is_gone && (peer->must_say_closing || peer->credit_owed >= TT_CREDIT_AFTER))) {
        tt_tagged_activate(tagged, peer);
    } else if (peer->is_active) {
        peer->is_active = false;
        LIST_REMOVE(peer, link);
    }
    return moved;
}

void tt_tagged_send_to_self(tt_tagged_request *request)
{
    tt_tagged_peer *self = request->peer;
    tt_tagged_message message = {self, header_of(request), request->args.description.text};
    if (!may_be_eager(self, message.header.bytes)) {
        message.local = request;
        tt_tagged_move(request, self, TT_ANNOUNCED);
        tt_tagged_match_message(request->tagged, &message);
        return;
    }
    message.data = request->args.buffer ? request->args.buffer : "";
    self->eager_sent += tt_eager_cost(message.header.bytes);
    tt_tagged_match_message(request->tagged, &message);
    tt_tagged_end(request);
}
