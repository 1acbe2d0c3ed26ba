/* Hands packets and bulk messages to the provider. Each peer has its own queue, since a provider
 * refuses sends to one peer for as long as it is connecting to it. */
#include <rdma/fi_tagged.h>
#include <string.h>

#include "transport/fabric/state.h"

/* So that a stopped peer does not hold all the packets. */
#define PACKETS_PER_PEER 16

void tt_fabric_learn_address(tt_carrier *carrier, tt_fabric_peer *peer, const void *address)
{
    tt_fabric_address theirs;
    memcpy(&theirs, address, sizeof theirs);
    peer->key = tt_fabric_key(carrier, &theirs);
    peer->proof_out = tt_fabric_proof(carrier, carrier->team->rank, &theirs);
    if (theirs.dialect != carrier->address.dialect)
        tt_error_set("it uses another libfabric provider or address family than %s here; set "
                     "FI_PROVIDER and TUTTI_IFACE alike on all ranks",
                     carrier->endpoint.info->fabric_attr->prov_name);
    else if (fi_av_insert(carrier->endpoint.addresses, theirs.name, 1, &peer->address, 0, NULL) !=
             1)
        tt_error_set("libfabric does not accept its address");
    else
        return;
    tt_fabric_break(carrier, peer);
}

void tt_fabric_wake(tt_carrier *carrier, tt_fabric_peer *peer)
{
    carrier->unseen = true;
    if (peer->busy)
        return;
    peer->busy = true;
    peer->next_busy = carrier->busy;
    carrier->busy = peer;
}

void tt_fabric_ask(tt_carrier *carrier, tt_fabric_peer *peer)
{
    if (peer->asked)
        return;
    peer->asked = peer->must_ask = true;
    tt_fabric_wake(carrier, peer);
}

static bool hand_over(tt_carrier *carrier, tt_operation *send, size_t bytes, struct fid_mr *region,
                      uint64_t tag)
{
    tt_fabric_peer *peer = send->peer;
    ssize_t code = fi_tsend(carrier->endpoint.handle, send->data, bytes,
                            tt_fabric_descriptor_of(region), peer->address, tag, &send->context);
    if (code == -FI_EAGAIN || code == -FI_EINTR)
        carrier->refused = true;
    else if (tt_libfabric_check("fi_tsend", code) != TUTTI_OK)
        tt_fabric_break(carrier, peer);
    return code == 0;
}

/* `parcel` is finished once the packet has gone. */
static bool send_packet(tt_carrier *carrier, tt_fabric_peer *peer, const tt_frame *frame,
                        const void *data, tt_parcel *parcel)
{
    tt_operation *send = STAILQ_FIRST(&carrier->spare_packets);
    if (!send || peer->packets == PACKETS_PER_PEER)
        return false;
    tt_packet *packet = send->data;
    packet->header = (tt_packet_header){.proof = peer->proof_out,
                                        .sender = (uint32_t)carrier->team->rank,
                                        .sent = peer->sent,
                                        .received = peer->received,
                                        .frame = *frame};
    size_t bytes = data ? frame->bytes : 0;
    if (bytes > 0)
        memcpy(packet->data, data, bytes);
    send->peer = peer;
    send->parcel = parcel;
    if (!hand_over(carrier, send, sizeof packet->header + bytes, carrier->packet_region, peer->key))
        return false;
    STAILQ_REMOVE_HEAD(&carrier->spare_packets, link);
    peer->packets++;
    return true;
}

static bool send_cleared(tt_carrier *carrier, tt_fabric_peer *peer)
{
    int place = __builtin_ctzll(peer->cleared);
    tt_operation *bulk = peer->announced[place];
    tt_operation *piece = tt_fabric_next_piece(carrier, bulk);
    if (!piece)
        return false;
    if (!hand_over(carrier, piece, piece->bytes, bulk->region,
                   tt_bulk_tag(peer->key, carrier->team->rank, bulk))) {
        tt_bulk_recycle(carrier, piece);
        return false;
    }
    carrier->bulk_sends_left--;
    bulk->handed += piece->bytes;
    if (bulk->handed < bulk->frame.bytes)
        return true;
    peer->announced[place] = NULL;
    peer->cleared &= peer->cleared - 1;
    return true;
}

static bool send_ready(tt_carrier *carrier, tt_fabric_peer *peer)
{
    if (!send_packet(carrier, peer, &(tt_frame){peer->posted, .type = TT_PACKET_READY}, NULL, NULL))
        return false;
    peer->posted = 0;
    return true;
}

static bool announce(tt_carrier *carrier, tt_fabric_peer *peer, tt_parcel *parcel)
{
    if (carrier->announcements_left == 0 || !send_packet(carrier, peer, &parcel->frame, NULL, NULL))
        return false;
    carrier->announcements_left--;
    tt_operation *send = tt_fabric_bulk(carrier, TT_BULK_OUT, peer);
    if (!send)
        return false;
    peer->announced[tt_bulk_place(&parcel->frame)] = send;
    send->parcel = parcel;
    send->frame = parcel->frame;
    send->data = (void *)parcel->data;
    tutti_status status = tt_fabric_register(&carrier->endpoint, parcel->data, parcel->frame.bytes,
                                             FI_SEND, &send->region);
    if (status != TUTTI_OK)
        tt_fabric_fail(carrier, status);
    return status == TUTTI_OK;
}

static bool send_parcel(tt_carrier *carrier, tt_fabric_peer *peer)
{
    tt_parcel *parcel = peer->first;
    const tt_frame *frame = &parcel->frame;
    if (tt_frame_is_bulk(frame) ? !announce(carrier, peer, parcel)
                                : !send_packet(carrier, peer, frame, parcel->data, parcel))
        return false;
    peer->sent += frame->type == TT_FRAME_MESSAGE;
    peer->first = parcel->next;
    return true;
}

static bool send_question(tt_carrier *carrier, tt_fabric_peer *peer)
{
    tt_frame frame = {.type = TT_PACKET_QUESTION};
    if (!peer->proven)
        frame = (tt_frame){.type = TT_PACKET_HELLO, .bytes = sizeof carrier->address};
    peer->must_ask = !send_packet(carrier, peer, &frame, &carrier->address, NULL);
    return !peer->must_ask;
}

static bool answer_is_due(const tt_fabric_peer *peer)
{
    return peer->owed && tt_count_reached(peer->received, peer->owed_at);
}

static bool send_answer(tt_carrier *carrier, tt_fabric_peer *peer)
{
    peer->owed = !send_packet(carrier, peer, &(tt_frame){.type = TT_PACKET_ANSWER}, NULL, NULL);
    return !peer->owed;
}

static bool has_work(const tt_fabric_peer *peer)
{
    return !peer->broken && (peer->cleared || peer->posted || answer_is_due(peer) ||
                             peer->must_ask || (peer->first && peer->proven));
}

static bool send_next(tt_carrier *carrier, tt_fabric_peer *peer)
{
    if (TT_UNLIKELY(peer->address == FI_ADDR_NOTAVAIL)) {
        const void *address = tt_remote_address(carrier->remote, peer->rank);
        if (address)
            tt_fabric_learn_address(carrier, peer, address);
        return address != NULL;
    }
    if (peer->cleared && carrier->bulk_sends_left > 0)
        return send_cleared(carrier, peer);
    if (peer->posted)
        return send_ready(carrier, peer);
    if (answer_is_due(peer))
        return send_answer(carrier, peer);
    if (peer->must_ask)
        return send_question(carrier, peer);
    return peer->first && send_parcel(carrier, peer);
}

bool tt_fabric_send(tt_carrier *carrier)
{
    bool moved = false;
    carrier->unseen = false;
    for (tt_fabric_peer **link = &carrier->busy; *link;) {
        tt_fabric_peer *peer = *link;
        while (!carrier->stopped && has_work(peer) && send_next(carrier, peer))
            moved = true;
        peer->busy = has_work(peer);
        if (peer->busy)
            link = &peer->next_busy;
        else
            *link = peer->next_busy;
    }
    return moved;
}
