/* Posts receives, and acts on completions. */
#include <openssl/crypto.h>
#include <rdma/fi_tagged.h>
#include <string.h>

#include "transport/fabric/abi.h"
#include "transport/fabric/state.h"

#define COMPLETIONS_AT_ONCE 16

static bool post_to_provider(tt_network *network, tt_operation *receive, size_t bytes,
                             void *descriptor, uint64_t tag)
{
    ssize_t code = fi_trecv(network->endpoint.handle, receive->data, bytes, descriptor,
                            FI_ADDR_UNSPEC, tag, 0, &receive->context);
    if (code == -FI_EAGAIN || code == -FI_EINTR)
        network->refused = true;
    else if (code != 0)
        tt_fabric_fail(network, tt_libfabric_check("fi_trecv", code));
    return code == 0;
}

static bool post_piece(tt_network *network)
{
    tt_operation *bulk = STAILQ_FIRST(&network->bulk_to_post);
    if (!bulk || network->bulk_receives_left == 0)
        return false;
    const tt_remote_frame *frame = &bulk->frame;
    if (!bulk->descriptor && !bulk->region && !tt_fabric_describe(network, bulk, FI_RECV))
        return false;
    tt_operation *piece = tt_fabric_next_piece(network, bulk);
    if (!piece)
        return false;
    if (!post_to_provider(network, piece, piece->bytes, bulk->descriptor,
                          tt_bulk_tag(network->key, bulk->peer->rank, bulk))) {
        tt_bulk_recycle(network, piece);
        return false;
    }
    network->bulk_receives_left--;
    /* Not after the last piece: a small queue could never hold them all. */
    if (bulk->handed == 0) {
        bulk->peer->posted |= (tt_message_set)1 << tt_bulk_index(frame);
        tt_fabric_schedule(network, bulk->peer);
    }
    bulk->handed += piece->bytes;
    if (bulk->handed == frame->bytes)
        STAILQ_REMOVE_HEAD(&network->bulk_to_post, link);
    return true;
}

static bool post_packet(tt_network *network)
{
    tt_operation *receive = STAILQ_FIRST(&network->packets_to_post);
    if (!receive ||
        !post_to_provider(network, receive, TT_PACKET_BYTES,
                          tt_fabric_descriptor_of(network->packet_region), network->key))
        return false;
    STAILQ_REMOVE_HEAD(&network->packets_to_post, link);
    return true;
}

bool tt_fabric_post_receives(tt_network *network)
{
    bool moved = false;
    while (!network->stopped && post_piece(network))
        moved = true;
    while (!network->stopped && post_packet(network))
        moved = true;
    return moved;
}

void tt_fabric_deliver(tt_network *network, tt_fabric_peer *peer, const tt_remote_frame *frame)
{
    tt_remote_deliver(network->remote, peer->rank, frame);
    if (!peer->is_restarting)
        peer->silent = 0;
}

/* NULL for an unauthenticated packet, which must change nothing. */
static tt_fabric_peer *identify(tt_network *network, const tt_packet_header *header, size_t bytes)
{
    const tt_team *team = network->team;
    if (bytes < sizeof *header || header->sender >= (uint32_t)team->size)
        return NULL;
    int rank = (int)header->sender;
    const tt_fabric_peer *known = network->peers[rank];
    tt_secret proof = known ? known->proof_in : tt_fabric_proof(network, rank, &network->address);
    return CRYPTO_memcmp(&proof, &header->proof, sizeof proof) == 0
               ? tt_fabric_peer_of(network, rank)
               : NULL;
}

void tt_fabric_take_frame(tt_network *network, tt_fabric_peer *peer, const tt_remote_frame *frame,
                          const void *data)
{
    void *buffer;
    if (!tt_remote_admit(network->remote, peer->rank, frame, &buffer)) {
        peer->broken = true;
    } else if (tt_frame_is_bulk(frame)) {
        tt_operation *receive = tt_fabric_bulk(network, TT_BULK_IN, peer);
        if (!receive)
            return;
        receive->data = buffer;
        receive->frame = *frame;
        STAILQ_INSERT_TAIL(&network->bulk_to_post, receive, link);
    } else {
        if (frame->bytes > 0)
            memcpy(buffer, data, frame->bytes);
        tt_fabric_deliver(network, peer, frame);
    }
}

static void take_ready(tt_fabric_peer *peer, tt_message_set indices)
{
    for (unsigned index = 0; index < TT_MESSAGE_INDICES; index++)
        peer->cleared |= indices & (tt_message_set)(peer->announced[index] != NULL) << index;
}

static void finish_confirmed(tt_network *network, tt_fabric_peer *peer)
{
    for (tt_message_set done = peer->confirmed & ~peer->leaving; done; done &= done - 1) {
        tt_send_request **request = &peer->unconfirmed[tt_set_first(done)];
        tt_remote_confirm(network->remote, *request);
        *request = NULL;
    }
    peer->confirmed &= peer->leaving;
}

static void take_delivered(tt_network *network, tt_fabric_peer *peer, tt_message_set indices)
{
    for (tt_message_set left = indices; left; left &= left - 1) {
        if (!peer->unconfirmed[tt_set_first(left)]) {
            tt_error_set("it has confirmed a message that was never announced");
            tt_fabric_break(network, peer);
            return;
        }
    }
    peer->confirmed |= indices;
    finish_confirmed(network, peer);
}

/* The peer's lanes send nothing else until they have this end's RESUME. */
static void take_early_resume(tt_network *network, tt_fabric_peer *peer,
                              const tt_remote_frame *frame)
{
    if (frame->type == TT_REMOTE_RESUME && frame->bytes == 0) {
        peer->early_resume = *frame;
        return;
    }
    tt_error_set("a packet came out of turn");
    tt_fabric_break(network, peer);
}

static void take_packet(tt_network *network, const tt_packet *packet, size_t bytes)
{
    const tt_packet_header *header = &packet->header;
    tt_fabric_peer *peer = identify(network, header, bytes);
    if (!peer)
        return;
    const tt_remote_frame *frame = &header->frame;
    bool hello = frame->type == TT_PACKET_HELLO;
    size_t data_bytes = bytes - sizeof *header;
    bool has_source = frame->type == TT_REMOTE_MESSAGE && tt_frame_is_bulk(frame) &&
                      data_bytes == sizeof(tt_rdma_source);
    if ((!has_source && data_bytes != (tt_frame_is_bulk(frame) ? 0 : frame->bytes)) ||
        (hello && frame->bytes != sizeof network->address)) {
        tt_error_set("a packet of %zu bytes came for a frame of %u", bytes, frame->bytes);
        tt_fabric_break(network, peer);
        return;
    }
    if (TT_UNLIKELY(frame->stripe != peer->epoch)) {
        if (!tt_count_reached(frame->stripe, peer->epoch))
            return;
        tt_fabric_begin_restart(network, peer, frame->stripe);
    }
    if (!peer->is_restarting)
        peer->silent = 0;
    if (tt_count_reached(header->received, peer->acknowledged) &&
        tt_count_reached(peer->sent, header->received))
        peer->acknowledged = header->received;
    peer->received += tt_packet_is_counted(frame);
    if (TT_UNLIKELY(!peer->proven || frame->type >= TT_PACKET_HELLO))
        tt_fabric_schedule(network, peer);
    peer->proven = true;
    if (hello && peer->address == FI_ADDR_NOTAVAIL)
        tt_fabric_learn_address(network, peer, packet->data);
    if (hello || frame->type == TT_PACKET_ACK_REQUEST) {
        peer->owes_ack = true;
        peer->lacks =
            tt_count_reached(peer->received, header->sent) ? 0 : header->sent - peer->received;
    } else if (frame->type == TT_PACKET_ACK) {
        peer->awaits_ack = false;
        peer->has_answered = true;
        peer->missing = (uint16_t)frame->number;
    } else if (TT_UNLIKELY(peer->is_restarting)) {
        take_early_resume(network, peer, frame);
    } else if (frame->type == TT_PACKET_READY) {
        take_ready(peer, tt_set_of(frame));
    } else if (frame->type == TT_PACKET_DELIVERED) {
        take_delivered(network, peer, tt_set_of(frame));
    } else if (has_source) {
        tt_fabric_take_source(network, peer, packet);
    } else {
        tt_fabric_take_frame(network, peer, frame, packet->data);
    }
}

/* Makes the operation ready for its next use. */
static void retire(tt_network *network, tt_operation *done)
{
    if (done->kind == TT_PACKET_IN) {
        STAILQ_INSERT_TAIL(&network->packets_to_post, done, link);
    } else if (done->kind == TT_PACKET_OUT) {
        done->peer->packets--;
        STAILQ_INSERT_HEAD(&network->spare_packets, done, link);
    } else {
        ++*(done->kind == TT_BULK_IN ? &network->bulk_receives_left : &network->bulk_sends_left);
        tt_bulk_recycle(network, done);
    }
}

static void end_bulk_receive(tt_network *network, const tt_operation *bulk)
{
    tt_fabric_deliver(network, bulk->peer, &bulk->frame);
    if (!tt_frame_needs_confirmation(&bulk->frame))
        return;
    bulk->peer->delivered |= (tt_message_set)1 << tt_bulk_index(&bulk->frame);
    tt_fabric_schedule(network, bulk->peer);
}

static void end_bulk_send(tt_network *network, const tt_operation *bulk)
{
    network->announcements_left++;
    bulk->peer->leaving &= ~((tt_message_set)1 << tt_bulk_index(&bulk->frame));
    if (tt_frame_needs_confirmation(&bulk->frame))
        finish_confirmed(network, bulk->peer);
    else
        tt_remote_finish(network->remote, bulk->request);
}

/* A bulk message that has lost a piece stays until the restart. */
static void count_piece(tt_network *network, const tt_operation *piece)
{
    tt_operation *bulk = piece->whole;
    bulk->peer->received += bulk->kind == TT_BULK_IN && !bulk->peer->is_restarting;
    bulk->completed += piece->bytes;
    if (bulk->completed < bulk->frame.bytes)
        return;
    (bulk->kind == TT_BULK_IN ? end_bulk_receive : end_bulk_send)(network, bulk);
    tt_fabric_release(&bulk->region);
    tt_bulk_recycle(network, bulk);
}

static void end_tagged(tt_network *network, tt_operation *done, size_t bytes)
{
    if (done->kind == TT_PACKET_IN) {
        take_packet(network, done->data, bytes);
    } else if (done->kind == TT_BULK_IN && bytes != done->bytes) {
        tt_error_set("%zu bytes came for a receive of %zu", bytes, done->bytes);
        tt_fabric_break(network, done->peer);
    } else if (done->kind != TT_PACKET_OUT) {
        count_piece(network, done);
    } else if (done->request) {
        tt_remote_finish(network->remote, done->request);
    }
    retire(network, done);
}

static void succeed(tt_network *network, tt_operation *done, size_t bytes)
{
    bool is_packet = done->kind == TT_PACKET_OUT ||
                     (done->kind == TT_PACKET_IN && bytes >= sizeof(tt_packet_header));
    network->has_carried |=
        !is_packet || tt_packet_is_counted(&((const tt_packet *)done->data)->header.frame);
    if (done->kind == TT_FETCH)
        tt_fabric_end_fetch(network, done);
    else if (done->kind == TT_FLUSH)
        tt_fabric_end_flush(network);
    else
        end_tagged(network, done, bytes);
}

TT_COLD static void describe_error(struct fid_cq *completions, const struct fi_cq_err_entry *error)
{
    static const char *const names[] = {[TT_PACKET_OUT] = "send",
                                        [TT_BULK_OUT] = "send",
                                        [TT_BULK_IN] = "receive",
                                        [TT_FETCH] = "read of GPU memory",
                                        [TT_FLUSH] = "flush of GPU memory"};
    const tt_operation *failed = error->op_context;
    char buffer[256] = "";
    const char *detail =
        fi_cq_strerror(completions, error->prov_errno, error->err_data, buffer, sizeof buffer);
    tt_error_set("a %s over libfabric failed: %s (%.200s)", names[failed->kind],
                 tt_libfabric.strerror(error->err), detail ? detail : "no detail");
}

static bool is_missed(const tt_operation *send)
{
    const tt_remote_frame *frame = &((const tt_packet *)send->data)->header.frame;
    return tt_packet_is_counted(frame) && frame->stripe == send->peer->epoch;
}

/* An error without an operation, or of a packet's receive, does not say whose connection failed; it
 * may not be a peer's. If a peer's packet was lost, that peer will find out. */
TT_COLD static bool take_error(tt_network *network)
{
    struct fid_cq *completions = network->endpoint.completions;
    tt_fi_cq_err_entry error = {0};
    if (fi_cq_readerr(completions, &error.known, 0) != 1)
        return false;
    tt_operation *failed = error.known.op_context;
    if (!failed)
        return true;
    if (failed->kind == TT_FLUSH) {
        describe_error(completions, &error.known);
        tt_fabric_fail(network, TUTTI_ERR_SYSTEM);
        return true;
    }
    if (failed->kind != TT_PACKET_IN && !failed->is_cancelled) {
        describe_error(completions, &error.known);
        if (!tt_fabric_is_disconnection(error.known.err))
            tt_fabric_break(network, failed->peer);
        else if (failed->kind != TT_PACKET_OUT || is_missed(failed))
            tt_fabric_interrupt(network, failed->peer);
    }
    tt_fabric_release(&failed->region);
    retire(network, failed);
    return true;
}

bool tt_fabric_complete(tt_network *network)
{
    struct fi_cq_msg_entry entries[COMPLETIONS_AT_ONCE];
    ssize_t count = fi_cq_read(network->endpoint.completions, entries, TT_COUNT_OF(entries));
    if (count == -FI_EAVAIL)
        return take_error(network);
    if (count < 0 && count != -FI_EAGAIN && count != -FI_EINTR)
        tt_fabric_fail(network, tt_libfabric_check("fi_cq_read", count));
    for (ssize_t i = 0; i < count; i++)
        succeed(network, entries[i].op_context, entries[i].len);
    return count > 0;
}
