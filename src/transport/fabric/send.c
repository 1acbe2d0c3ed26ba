/* Hands packets, bulk messages and fetches to the provider. Each peer has its own queue, since a
 * provider refuses sends to one peer for as long as it is connecting to it. */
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
    peer->can_fetch = theirs.can_fetch != 0;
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
    peer->since_request = 0;
    tt_fabric_schedule(network, peer);
}

static bool post_to_provider(tt_network *network, tt_operation *send, size_t bytes,
                             void *descriptor, uint64_t tag)
{
    tt_fabric_peer *peer = send->peer;
    ssize_t code = fi_tsend(network->endpoint.handle, send->data, bytes, descriptor, peer->address,
                            tag, &send->context);
    if (code == -FI_EAGAIN || code == -FI_EINTR)
        network->refused = true;
    else if (tt_libfabric_check("fi_tsend", code) != TUTTI_OK)
        (tt_fabric_is_disconnection((int)-code) ? tt_fabric_interrupt : tt_fabric_break)(network,
                                                                                         peer);
    return code == 0;
}

/* `request` is finished once the packet has gone. */
static bool send_packet(tt_network *network, tt_fabric_peer *peer, const tt_remote_frame *frame,
                        const void *data, size_t bytes, tt_send_request *request)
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
    packet->header.frame.stripe = peer->epoch;
    if (bytes > 0)
        memcpy(packet->data, data, bytes);
    send->peer = peer;
    send->request = request;
    if (!post_to_provider(network, send, sizeof packet->header + bytes,
                          tt_fabric_descriptor_of(network->packet_region), peer->key))
        return false;
    STAILQ_REMOVE_HEAD(&network->spare_packets, link);
    peer->packets++;
    peer->sent += tt_packet_is_counted(frame);
    return true;
}

static bool send_cleared(tt_network *network, tt_fabric_peer *peer)
{
    int index = tt_set_first(peer->cleared);
    tt_operation *bulk = peer->announced[index];
    tt_operation *piece = tt_fabric_next_piece(network, bulk);
    if (!piece)
        return false;
    if (!post_to_provider(network, piece, piece->bytes, bulk->descriptor,
                          tt_bulk_tag(peer->key, network->team->rank, bulk))) {
        tt_bulk_recycle(network, piece);
        return false;
    }
    network->bulk_sends_left--;
    peer->sent++;
    bulk->handed += piece->bytes;
    if (bulk->handed < bulk->frame.bytes)
        return true;
    peer->announced[index] = NULL;
    peer->cleared &= peer->cleared - 1;
    return true;
}

/* Empties the set once it has gone. */
static bool send_indices(tt_network *network, tt_fabric_peer *peer, tt_packet_type type,
                         tt_message_set *indices)
{
    tt_remote_frame frame = tt_frame_with_set(type, *indices);
    if (!send_packet(network, peer, &frame, NULL, 0, NULL))
        return false;
    *indices = 0;
    return true;
}

static bool announce(tt_network *network, tt_fabric_peer *peer, tt_send_request *request)
{
    if (network->announcements_left == 0 ||
        !send_packet(network, peer, &request->frame, NULL, 0, NULL))
        return false;
    network->announcements_left--;
    tt_operation *send = tt_fabric_bulk(network, TT_BULK_OUT, peer);
    if (!send)
        return false;
    peer->announced[tt_bulk_index(&request->frame)] = send;
    if (tt_frame_needs_confirmation(&request->frame)) {
        peer->unconfirmed[tt_bulk_index(&request->frame)] = request;
        peer->leaving |= (tt_message_set)1 << tt_bulk_index(&request->frame);
    }
    send->request = request;
    send->frame = request->frame;
    send->data = (void *)request->data;
    return tt_fabric_describe(network, send, FI_SEND);
}

static bool announce_source(tt_network *network, tt_fabric_peer *peer, tt_send_request *request)
{
    const tt_remote_frame *frame = &request->frame;
    if (!peer->can_fetch || !tt_frame_is_bulk(frame)) {
        tt_fabric_fail(network,
                       TT_FAIL(TUTTI_ERR_SYSTEM,
                               "rank %d cannot fetch a message of %u bytes from GPU memory",
                               peer->rank, frame->bytes));
        return false;
    }
    tt_rdma_source source = tt_fabric_source_of(network, request->data);
    if (!send_packet(network, peer, frame, &source, sizeof source, NULL))
        return false;
    peer->unconfirmed[tt_bulk_index(frame)] = request;
    return true;
}

static bool send_frame(tt_network *network, tt_fabric_peer *peer, tt_send_request *request)
{
    const tt_remote_frame *frame = &request->frame;
    if (frame->bytes > 0 && tt_fabric_is_on_gpu(network, request->data))
        return announce_source(network, peer, request);
    if (tt_frame_is_bulk(frame))
        return announce(network, peer, request);
    return send_packet(network, peer, frame, request->data, frame->bytes, request);
}

static bool send_request(tt_network *network, tt_fabric_peer *peer)
{
    tt_send_request *request = peer->queue.first;
    if (!send_frame(network, peer, request))
        return false;
    peer->queue.first = request->next;
    return true;
}

static bool send_ack_request(tt_network *network, tt_fabric_peer *peer)
{
    tt_remote_frame frame = {.type = TT_PACKET_ACK_REQUEST};
    if (!peer->proven)
        frame = (tt_remote_frame){.type = TT_PACKET_HELLO, .bytes = sizeof network->address};
    peer->must_request_ack =
        !send_packet(network, peer, &frame, &network->address, frame.bytes, NULL);
    return !peer->must_request_ack;
}

static bool send_ack(tt_network *network, tt_fabric_peer *peer)
{
    tt_remote_frame frame = {.number = peer->lacks, .type = TT_PACKET_ACK};
    peer->owes_ack = !send_packet(network, peer, &frame, NULL, 0, NULL);
    return !peer->owes_ack;
}

static bool has_work(const tt_fabric_peer *peer)
{
    return !peer->broken &&
           (peer->cleared || peer->posted || peer->delivered || !STAILQ_EMPTY(&peer->fetches) ||
            peer->owes_ack || peer->must_request_ack || peer->is_restarting ||
            (peer->queue.first && peer->proven));
}

static bool send_next(tt_network *network, tt_fabric_peer *peer)
{
    if (TT_UNLIKELY(peer->address == FI_ADDR_NOTAVAIL)) {
        const void *address = tt_remote_address(network->remote, peer->rank);
        if (address)
            tt_fabric_learn_address(network, peer, address);
        return address != NULL;
    }
    if (TT_UNLIKELY(peer->is_restarting) && !tt_fabric_advance_restart(network, peer))
        return false;
    if (peer->owes_ack)
        return send_ack(network, peer);
    if (peer->must_request_ack)
        return send_ack_request(network, peer);
    if (peer->is_restarting)
        return false;
    if (peer->cleared && network->bulk_sends_left > 0)
        return send_cleared(network, peer);
    if (!STAILQ_EMPTY(&peer->fetches) && network->bulk_sends_left > 0)
        return tt_fabric_fetch(network, peer);
    if (peer->posted)
        return send_indices(network, peer, TT_PACKET_READY, &peer->posted);
    if (peer->delivered)
        return send_indices(network, peer, TT_PACKET_DELIVERED, &peer->delivered);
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
