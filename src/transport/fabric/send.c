/* Hands packets and bulk messages to the provider. Each peer has its own queue, since a provider
 * refuses sends to one peer for as long as it is connecting to it. */
#include <rdma/fi_tagged.h>
#include <string.h>

#include "transport/fabric/state.h"

/* So that a stopped peer does not hold all the packets. */
#define PACKETS_PER_PEER 16

void tt_fabric_learn_address(tt_network *network, tt_fabric_peer *peer, const void *address)
{
    tt_fabric_address theirs;
    memcpy(&theirs, address, sizeof theirs);
    peer->key = tt_fabric_key(network, &theirs);
    peer->proof_out = tt_fabric_proof(network, network->team->rank, &theirs);
    if (theirs.provider_id != network->address.provider_id)
        tt_error_set("it uses another libfabric provider or address family than %s here; set "
                     "FI_PROVIDER and TUTTI_IFACE alike on all ranks",
                     network->endpoint.info->fabric_attr->prov_name);
    else if (fi_av_insert(network->endpoint.addresses, theirs.name, 1, &peer->address, 0, NULL) !=
             1)
        tt_error_set("libfabric does not accept its address");
    else
        return;
    tt_fabric_break(network, peer);
}

void tt_fabric_schedule(tt_network *network, tt_fabric_peer *peer)
{
    network->has_new_sends = true;
    if (peer->busy)
        return;
    peer->busy = true;
    peer->next_busy = network->busy;
    network->busy = peer;
}

void tt_fabric_request_ack(tt_network *network, tt_fabric_peer *peer)
{
    if (peer->awaits_ack)
        return;
    peer->awaits_ack = peer->must_request_ack = true;
    tt_fabric_schedule(network, peer);
}

static bool post_to_provider(tt_network *network, tt_operation *send, size_t bytes,
                             struct fid_mr *region, uint64_t tag)
{
    tt_fabric_peer *peer = send->peer;
    ssize_t code = fi_tsend(network->endpoint.handle, send->data, bytes,
                            tt_fabric_descriptor_of(region), peer->address, tag, &send->context);
    if (code == -FI_EAGAIN || code == -FI_EINTR)
        network->refused = true;
    else if (tt_libfabric_check("fi_tsend", code) != TUTTI_OK)
        tt_fabric_break(network, peer);
    return code == 0;
}

/* `request` is finished once the packet has gone. */
static bool send_packet(tt_network *network, tt_fabric_peer *peer, const tt_remote_frame *frame,
                        const void *data, tt_send_request *request)
{
    tt_operation *send = STAILQ_FIRST(&network->spare_packets);
    if (!send || peer->packets == PACKETS_PER_PEER)
        return false;
    tt_packet *packet = send->data;
    packet->header = (tt_packet_header){.proof = peer->proof_out,
                                        .sender = (uint32_t)network->team->rank,
                                        .sent = peer->sent,
                                        .received = peer->received,
                                        .frame = *frame};
    size_t bytes = data ? frame->bytes : 0;
    if (bytes > 0)
        memcpy(packet->data, data, bytes);
    send->peer = peer;
    send->request = request;
    if (!post_to_provider(network, send, sizeof packet->header + bytes, network->packet_region,
                          peer->key))
        return false;
    STAILQ_REMOVE_HEAD(&network->spare_packets, link);
    peer->packets++;
    return true;
}

static bool send_cleared(tt_network *network, tt_fabric_peer *peer)
{
    int index = __builtin_ctzll(peer->cleared);
    tt_operation *bulk = peer->announced[index];
    tt_operation *piece = tt_fabric_next_piece(network, bulk);
    if (!piece)
        return false;
    if (!post_to_provider(network, piece, piece->bytes, bulk->region,
                          tt_bulk_tag(peer->key, network->team->rank, bulk))) {
        tt_bulk_recycle(network, piece);
        return false;
    }
    network->bulk_sends_left--;
    bulk->handed += piece->bytes;
    if (bulk->handed < bulk->frame.bytes)
        return true;
    peer->announced[index] = NULL;
    peer->cleared &= peer->cleared - 1;
    return true;
}

static bool send_ready(tt_network *network, tt_fabric_peer *peer)
{
    if (!send_packet(network, peer, &(tt_remote_frame){peer->posted, .type = TT_PACKET_READY}, NULL,
                     NULL))
        return false;
    peer->posted = 0;
    return true;
}

static bool announce(tt_network *network, tt_fabric_peer *peer, tt_send_request *request)
{
    if (network->announcements_left == 0 ||
        !send_packet(network, peer, &request->frame, NULL, NULL))
        return false;
    network->announcements_left--;
    tt_operation *send = tt_fabric_bulk(network, TT_BULK_OUT, peer);
    if (!send)
        return false;
    peer->announced[tt_bulk_index(&request->frame)] = send;
    send->request = request;
    send->frame = request->frame;
    send->data = (void *)request->data;
    tutti_status status = tt_fabric_register(&network->endpoint, request->data,
                                             request->frame.bytes, FI_SEND, &send->region);
    if (status != TUTTI_OK)
        tt_fabric_fail(network, status);
    return status == TUTTI_OK;
}

static bool send_request(tt_network *network, tt_fabric_peer *peer)
{
    tt_send_request *request = peer->queue.first;
    const tt_remote_frame *frame = &request->frame;
    if (tt_frame_is_bulk(frame) ? !announce(network, peer, request)
                                : !send_packet(network, peer, frame, request->data, request))
        return false;
    peer->sent += frame->type == TT_REMOTE_MESSAGE;
    peer->queue.first = request->next;
    return true;
}

static bool send_ack_request(tt_network *network, tt_fabric_peer *peer)
{
    tt_remote_frame frame = {.type = TT_PACKET_ACK_REQUEST};
    if (!peer->proven)
        frame = (tt_remote_frame){.type = TT_PACKET_HELLO, .bytes = sizeof network->address};
    peer->must_request_ack = !send_packet(network, peer, &frame, &network->address, NULL);
    return !peer->must_request_ack;
}

static bool ack_is_due(const tt_fabric_peer *peer)
{
    return peer->owes_ack && tt_count_reached(peer->received, peer->ack_at);
}

static bool send_ack(tt_network *network, tt_fabric_peer *peer)
{
    peer->owes_ack =
        !send_packet(network, peer, &(tt_remote_frame){.type = TT_PACKET_ACK}, NULL, NULL);
    return !peer->owes_ack;
}

static bool has_work(const tt_fabric_peer *peer)
{
    return !peer->broken && (peer->cleared || peer->posted || ack_is_due(peer) ||
                             peer->must_request_ack || (peer->queue.first && peer->proven));
}

static bool send_next(tt_network *network, tt_fabric_peer *peer)
{
    if (TT_UNLIKELY(peer->address == FI_ADDR_NOTAVAIL)) {
        const void *address = tt_remote_address(network->remote, peer->rank);
        if (address)
            tt_fabric_learn_address(network, peer, address);
        return address != NULL;
    }
    if (peer->cleared && network->bulk_sends_left > 0)
        return send_cleared(network, peer);
    if (peer->posted)
        return send_ready(network, peer);
    if (ack_is_due(peer))
        return send_ack(network, peer);
    if (peer->must_request_ack)
        return send_ack_request(network, peer);
    return peer->queue.first && send_request(network, peer);
}

bool tt_fabric_send(tt_network *network)
{
    bool moved = false;
    network->has_new_sends = false;
    for (tt_fabric_peer **link = &network->busy; *link;) {
        tt_fabric_peer *peer = *link;
        while (!network->stopped && has_work(peer) && send_next(network, peer))
            moved = true;
        peer->busy = has_work(peer);
        if (peer->busy)
            link = &peer->next_busy;
        else
            *link = peer->next_busy;
    }
    return moved;
}
