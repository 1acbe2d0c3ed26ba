/* Posts receives, and acts on completions. */
#include <openssl/crypto.h>
#include <rdma/fi_tagged.h>
#include <string.h>

#include "transport/fabric/state.h"

#define COMPLETIONS_AT_ONCE 16

static bool hand_over(tt_carrier *carrier, tt_operation *receive, size_t bytes,
                      struct fid_mr *region, uint64_t tag)
{
    ssize_t code =
        fi_trecv(carrier->endpoint.handle, receive->data, bytes, tt_fabric_descriptor_of(region),
                 FI_ADDR_UNSPEC, tag, 0, &receive->context);
    if (code == -FI_EAGAIN || code == -FI_EINTR)
        carrier->refused = true;
    else if (code != 0)
        tt_fabric_fail(carrier, tt_libfabric_check("fi_trecv", code));
    return code == 0;
}

static bool post_piece(tt_carrier *carrier)
{
    tt_operation *bulk = STAILQ_FIRST(&carrier->bulk_to_post);
    if (!bulk || carrier->bulk_receives_left == 0)
        return false;
    const tt_frame *frame = &bulk->frame;
    tutti_status status = bulk->region ? TUTTI_OK
                                       : tt_fabric_register(&carrier->endpoint, bulk->data,
                                                            frame->bytes, FI_RECV, &bulk->region);
    if (status != TUTTI_OK)
        tt_fabric_fail(carrier, status);
    tt_operation *piece = carrier->stopped ? NULL : tt_fabric_next_piece(carrier, bulk);
    if (!piece)
        return false;
    if (!hand_over(carrier, piece, piece->bytes, bulk->region,
                   tt_bulk_tag(carrier->key, bulk->peer->rank, bulk))) {
        tt_bulk_recycle(carrier, piece);
        return false;
    }
    carrier->bulk_receives_left--;
    /* Not after the last piece: a small queue could never hold them all. */
    if (bulk->handed == 0) {
        bulk->peer->posted |= UINT64_C(1) << tt_bulk_place(frame);
        tt_fabric_wake(carrier, bulk->peer);
    }
    bulk->handed += piece->bytes;
    if (bulk->handed == frame->bytes)
        STAILQ_REMOVE_HEAD(&carrier->bulk_to_post, link);
    return true;
}

static bool post_packet(tt_carrier *carrier)
{
    tt_operation *receive = STAILQ_FIRST(&carrier->packets_to_post);
    if (!receive ||
        !hand_over(carrier, receive, TT_PACKET_BYTES, carrier->packet_region, carrier->key))
        return false;
    STAILQ_REMOVE_HEAD(&carrier->packets_to_post, link);
    return true;
}

bool tt_fabric_post_receives(tt_carrier *carrier)
{
    bool moved = false;
    while (!carrier->stopped && post_piece(carrier))
        moved = true;
    while (!carrier->stopped && post_packet(carrier))
        moved = true;
    return moved;
}

static void deliver(tt_carrier *carrier, tt_fabric_peer *peer, const tt_frame *frame)
{
    tt_remote_deliver(carrier->remote, peer->rank, frame);
    peer->received += frame->type == TT_FRAME_MESSAGE;
    peer->silent = 0;
    if (TT_UNLIKELY(peer->owed))
        tt_fabric_wake(carrier, peer);
}

/* NULL for a stranger's packet, which must change nothing. */
static tt_fabric_peer *identify(tt_carrier *carrier, const tt_packet_header *header, size_t bytes)
{
    const tt_team *team = carrier->team;
    if (bytes < sizeof *header || header->sender >= (uint32_t)team->size)
        return NULL;
    int rank = (int)header->sender;
    const tt_fabric_peer *known = carrier->peers[rank];
    tt_secret proof = known ? known->proof_in : tt_fabric_proof(carrier, rank, &carrier->address);
    return CRYPTO_memcmp(&proof, &header->proof, sizeof proof) == 0
               ? tt_fabric_peer_of(carrier, rank)
               : NULL;
}

static void take_frame(tt_carrier *carrier, tt_fabric_peer *peer, const tt_packet *packet)
{
    const tt_frame *frame = &packet->header.frame;
    tt_berth berth;
    if (!tt_remote_admit(carrier->remote, peer->rank, frame, &berth)) {
        peer->broken = true;
    } else if (tt_frame_is_bulk(frame)) {
        tt_operation *receive = tt_fabric_bulk(carrier, TT_BULK_IN, peer);
        if (!receive)
            return;
        receive->data = berth.data;
        receive->frame = *frame;
        STAILQ_INSERT_TAIL(&carrier->bulk_to_post, receive, link);
    } else {
        if (frame->bytes > 0)
            memcpy(berth.data, packet->data, frame->bytes);
        deliver(carrier, peer, frame);
    }
}

static void take_packet(tt_carrier *carrier, const tt_packet *packet, size_t bytes)
{
    const tt_packet_header *header = &packet->header;
    tt_fabric_peer *peer = identify(carrier, header, bytes);
    if (!peer)
        return;
    const tt_frame *frame = &header->frame;
    bool hello = frame->type == TT_PACKET_HELLO;
    if (bytes - sizeof *header != (tt_frame_is_bulk(frame) ? 0 : frame->bytes) ||
        (hello && frame->bytes != sizeof carrier->address)) {
        tt_error_set("a packet of %zu bytes came for a frame of %u", bytes, frame->bytes);
        tt_fabric_break(carrier, peer);
        return;
    }
    peer->silent = 0;
    if (tt_count_reached(header->received, peer->acknowledged))
        peer->acknowledged = header->received;
    if (TT_UNLIKELY(!peer->proven || frame->type >= TT_PACKET_HELLO))
        tt_fabric_wake(carrier, peer);
    peer->proven = true;
    if (hello && peer->address == FI_ADDR_NOTAVAIL)
        tt_fabric_learn_address(carrier, peer, packet->data);
    if (hello || frame->type == TT_PACKET_QUESTION) {
        peer->owed = true;
        peer->owed_at = header->sent;
    } else if (frame->type == TT_PACKET_ANSWER) {
        peer->asked = false;
    } else if (frame->type == TT_PACKET_READY) {
        for (unsigned place = 0; place < TT_BULK_PLACES; place++)
            peer->cleared |= frame->tag & (uint64_t)(peer->announced[place] != NULL) << place;
    } else {
        take_frame(carrier, peer, packet);
    }
}

/* Makes the operation ready for its next use. */
static void retire(tt_carrier *carrier, tt_operation *done)
{
    if (done->kind == TT_PACKET_IN) {
        STAILQ_INSERT_TAIL(&carrier->packets_to_post, done, link);
    } else if (done->kind == TT_PACKET_OUT) {
        done->peer->packets--;
        STAILQ_INSERT_HEAD(&carrier->spare_packets, done, link);
    } else {
        ++*(done->kind == TT_BULK_OUT ? &carrier->bulk_sends_left : &carrier->bulk_receives_left);
        tt_bulk_recycle(carrier, done);
    }
}

/* A bulk message that has lost a piece never ends; its region stays until the carrier stops. */
static void count_piece(tt_carrier *carrier, const tt_operation *piece)
{
    tt_operation *bulk = piece->whole;
    bulk->completed += piece->bytes;
    if (bulk->completed < bulk->frame.bytes)
        return;
    if (bulk->kind == TT_BULK_IN) {
        deliver(carrier, bulk->peer, &bulk->frame);
    } else {
        tt_remote_finish(carrier->remote, bulk->parcel);
        carrier->announcements_left++;
    }
    tt_fabric_release(&bulk->region);
    tt_bulk_recycle(carrier, bulk);
}

static void succeed(tt_carrier *carrier, tt_operation *done, size_t bytes)
{
    if (done->kind == TT_PACKET_IN) {
        take_packet(carrier, done->data, bytes);
    } else if (done->kind == TT_BULK_IN && bytes != done->bytes) {
        tt_error_set("%zu bytes came for a receive of %zu", bytes, done->bytes);
        tt_fabric_break(carrier, done->peer);
    } else if (done->kind != TT_PACKET_OUT) {
        count_piece(carrier, done);
    } else if (done->parcel) {
        tt_remote_finish(carrier->remote, done->parcel);
    }
    retire(carrier, done);
}

/* Errors of no operation, and of a packet's receive, do not say whose connection failed; it may be
 * a stranger's. If a peer's packet was lost, that peer notices the silence. */
TT_COLD static bool take_error(tt_carrier *carrier)
{
    struct fid_cq *completions = carrier->endpoint.completions;
    struct fi_cq_err_entry error = {0};
    if (fi_cq_readerr(completions, &error, 0) != 1)
        return false;
    tt_operation *failed = error.op_context;
    if (!failed)
        return true;
    if (failed->kind != TT_PACKET_IN) {
        char buffer[256] = "";
        const char *detail =
            fi_cq_strerror(completions, error.prov_errno, error.err_data, buffer, sizeof buffer);
        tt_error_set("a %s over libfabric failed: %s (%.200s)",
                     failed->kind == TT_BULK_IN ? "receive" : "send",
                     tt_libfabric.strerror(error.err), detail ? detail : "no detail");
        tt_fabric_break(carrier, failed->peer);
    }
    retire(carrier, failed);
    return true;
}

bool tt_fabric_complete(tt_carrier *carrier)
{
    struct fi_cq_msg_entry entries[COMPLETIONS_AT_ONCE];
    ssize_t count = fi_cq_read(carrier->endpoint.completions, entries, TT_COUNT_OF(entries));
    if (count == -FI_EAVAIL)
        return take_error(carrier);
    if (count < 0 && count != -FI_EAGAIN && count != -FI_EINTR)
        tt_fabric_fail(carrier, tt_libfabric_check("fi_cq_read", count));
    for (ssize_t i = 0; i < count; i++)
        succeed(carrier, entries[i].op_context, entries[i].len);
    return count > 0;
}
