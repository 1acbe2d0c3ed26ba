/* Packets through a tagged lane, in shared memory or between machines. A lane's tag holds the
 * packet's type, and its fusion key the packet's size. */
#include "tagged/state.h"
#include "transport/slot_copy.h"

#define TYPE_BITS 8

/* No two pieces have the same, so that one can be received straight into its place. The top bit
 * stays clear, which would make it a described tag. */
static uint64_t tag_of_piece(uint64_t index)
{
    return TT_TAGGED_DATA | (uint64_t)(uint32_t)index << TYPE_BITS;
}

static tt_remote_lane *lane_of(const tt_tagged *tagged, tt_tagged_peer *peer)
{
    if (TT_UNLIKELY(!peer->lane))
        peer->lane = tt_remote_lane_to(tagged->transport->remote, TT_LANE_TAGGED, peer->rank);
    return peer->lane;
}

static bool has_room(tt_tagged *tagged, tt_tagged_peer *peer, size_t bytes)
{
    if (!peer->sender)
        return lane_of(tagged, peer) && tt_remote_has_room(peer->lane, bytes);
    if (tt_sender_has_room(peer->sender, bytes))
        return true;
    tagged->lacks_room = true;
    return false;
}

char *tt_link_begin(tt_tagged *tagged, tt_tagged_peer *peer, size_t bytes)
{
    if (!has_room(tagged, peer, bytes))
        return NULL;
    return peer->sender ? tt_sender_begin(peer->sender, bytes)
                        : tt_remote_begin(peer->lane, bytes, NULL, true);
}

static void post(const tt_tagged *tagged, tt_tagged_peer *peer, uint64_t tag, size_t bytes)
{
    if (!peer->sender) {
        tt_remote_post(peer->lane, tag, (uint32_t)bytes);
        return;
    }
    tt_sender_post(peer->sender, tag, (uint32_t)bytes);
    tt_wake_tagged(tagged->team, peer->rank, TT_NEW_PACKET);
}

void tt_link_post(tt_tagged *tagged, tt_tagged_peer *peer, tt_tagged_packet_type type, size_t bytes)
{
    post(tagged, peer, type, bytes);
}

static size_t next_piece_bytes(const tt_tagged_request *request)
{
    return TT_MIN(request->message.bytes - request->moved, request->peer->packet_bytes);
}

bool tt_link_send_piece(tt_tagged *tagged, tt_tagged_request *request)
{
    tt_tagged_peer *peer = request->peer;
    const char *data = request->args.buffer + request->moved;
    size_t bytes = next_piece_bytes(request);
    if (!has_room(tagged, peer, peer->sender ? bytes : 0))
        return false;
    if (peer->sender) {
        void *place = tt_sender_begin(peer->sender, bytes);
        if (tt_slot_copy_applies(peer->sender, bytes))
            tt_slot_copy(peer->sender, tagged->arithmetic, data, bytes);
        else
            memcpy(place, data, bytes);
    } else {
        tt_remote_begin(peer->lane, bytes, data, bytes == request->message.bytes);
    }
    post(tagged, peer, tag_of_piece(peer->pieces_sent++), bytes);
    request->moved += bytes;
    return true;
}

static bool peek_remote(const tt_tagged *tagged, tt_tagged_peer *peer, tt_tagged_packet *packet)
{
    if (!lane_of(tagged, peer))
        return false;
    const tt_tagged_request *next = TAILQ_FIRST(&peer->queues[TT_RECEIVING]);
    const tt_message_in *message =
        next ? tt_remote_expect(peer->lane, tag_of_piece(peer->pieces_received),
                                next_piece_bytes(next), next->args.buffer + next->moved)
             : tt_remote_peek(peer->lane);
    if (message)
        *packet = (tt_tagged_packet){(uint8_t)message->tag, message->bytes, message->data};
    return message != NULL;
}

bool tt_link_peek(tt_tagged *tagged, tt_tagged_peer *peer, tt_tagged_packet *packet)
{
    if (!peer->receiver)
        return peek_remote(tagged, peer, packet);
    if (!tt_receiver_has_message(peer->receiver))
        return false;
    const tt_cell *cell = tt_receiver_cell(peer->receiver);
    *packet =
        (tt_tagged_packet){(uint8_t)cell->tag, cell->fusion_key, tt_receiver_data(peer->receiver)};
    tt_receiver_prefetch(peer->receiver, packet->bytes);
    return true;
}

void tt_link_consume(tt_tagged_peer *peer)
{
    if (!peer->receiver) {
        tt_remote_consume(peer->lane);
        return;
    }
    const tt_cell *cell = tt_receiver_cell(peer->receiver);
    if (cell->protocol == TT_SHM_HANDOVER)
        tt_sender_adopt(peer->sender, cell);
    tt_receiver_consume(peer->receiver);
}

void tt_link_count(const tt_tagged *tagged, const tt_tagged_peer *peer, tt_kind kind, size_t bytes)
{
    tt_via via =
        tt_tagged_is_remote(tagged, peer) ? tt_remote_via(tagged->transport->remote) : TT_VIA_SHM;
    if (peer->rank != tagged->team->rank)
        tt_counter_add(&tagged->monitor->stats->tagged[kind == TT_RECV].traffic[via], bytes);
}
