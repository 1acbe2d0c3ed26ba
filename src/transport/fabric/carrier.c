/* Opens, drives and closes the carrier. */
#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "transport/fabric/fabric.h"
#include "transport/fabric/state.h"

#define MOST_PACKETS 64 /* each way */
#define MOST_ANNOUNCEMENTS 128

void tt_fabric_fail(tt_carrier *carrier, tutti_status status)
{
    carrier->stopped = true;
    tt_remote_fail(carrier->remote, status);
}

void tt_fabric_break(tt_carrier *carrier, tt_fabric_peer *peer)
{
    peer->broken = true;
    tt_remote_break(carrier->remote, peer->rank, "%s", tutti_last_error());
}

tt_secret tt_fabric_proof(const tt_carrier *carrier, int sender, const tt_fabric_address *receiver)
{
    const struct {
        tt_secret challenge;
        int32_t sender;
    } question = {receiver->challenge, sender};
    return tt_secret_derive(&carrier->team->secret, "fabric proof", &question, sizeof question);
}

uint64_t tt_fabric_key(const tt_carrier *carrier, const tt_fabric_address *receiver)
{
    tt_secret derived = tt_secret_derive(&carrier->team->secret, "fabric tag", &receiver->challenge,
                                         sizeof receiver->challenge);
    uint64_t key;
    memcpy(&key, derived.bytes, sizeof key);
    return key & tt_fabric_tag_mask(carrier->endpoint.info);
}

tt_fabric_peer *tt_fabric_peer_of(tt_carrier *carrier, int rank)
{
    if (TT_LIKELY(carrier->peers[rank]))
        return carrier->peers[rank];
    tt_fabric_peer *peer = malloc(sizeof *peer);
    if (!peer) {
        tt_fabric_fail(carrier, TT_FAIL_SYSTEM("cannot allocate the link to rank %d", rank));
        return NULL;
    }
    *peer = (tt_fabric_peer){.next_used = carrier->used,
                             .rank = rank,
                             .address = FI_ADDR_NOTAVAIL,
                             .proof_in = tt_fabric_proof(carrier, rank, &carrier->address)};
    carrier->used = carrier->peers[rank] = peer;
    return peer;
}

static tt_operation *make_operation(tt_carrier *carrier)
{
    tt_operation *operation = calloc(1, sizeof *operation);
    if (operation) {
        operation->next_made = carrier->made;
        carrier->made = operation;
    }
    return operation;
}

tt_operation *tt_fabric_bulk(tt_carrier *carrier, tt_operation_kind kind, tt_fabric_peer *peer)
{
    tt_operation *operation = STAILQ_FIRST(&carrier->spare_bulk);
    if (operation)
        STAILQ_REMOVE_HEAD(&carrier->spare_bulk, link);
    else
        operation = make_operation(carrier);
    if (!operation) {
        tt_fabric_fail(carrier, TT_FAIL_SYSTEM("cannot allocate a message for libfabric"));
        return NULL;
    }
    operation->kind = kind;
    operation->peer = peer;
    operation->handed = operation->completed = 0;
    return operation;
}

tt_operation *tt_fabric_next_piece(tt_carrier *carrier, tt_operation *bulk)
{
    tt_operation *piece = tt_fabric_bulk(carrier, bulk->kind, bulk->peer);
    if (piece) {
        piece->whole = bulk;
        piece->data = (char *)bulk->data + bulk->handed;
        piece->bytes = TT_MIN(bulk->frame.bytes - bulk->handed, carrier->piece_bytes);
    }
    return piece;
}

static void post(tt_carrier *carrier, tt_parcel *parcel)
{
    tt_fabric_peer *peer = tt_fabric_peer_of(carrier, parcel->peer);
    if (!peer)
        return;
    parcel->next = NULL;
    *(peer->first ? &peer->last->next : &peer->first) = parcel;
    peer->last = parcel;
    if (TT_UNLIKELY(!peer->proven))
        tt_fabric_ask(carrier, peer);
    tt_fabric_wake(carrier, peer);
}

static bool progress(tt_carrier *carrier, int awaited)
{
    (void)awaited;
    if (carrier->stopped || !tt_libfabric_enter())
        return false;
    carrier->refused = false;
    bool moved = tt_fabric_send(carrier);
    /* Also what drives a provider with manual progress. */
    bool completed = tt_fabric_complete(carrier);
    moved |= tt_fabric_post_receives(carrier);
    if (completed || carrier->unseen)
        tt_fabric_send(carrier);
    tt_libfabric_leave();
    if (moved || completed)
        carrier->idle_since = 0;
    return moved || completed;
}

static int descriptor(const tt_carrier *carrier)
{
    return carrier->poller;
}

/* Providers disagree on whether an endpoint or the regions that are bound to it go first. */
static void stop(tt_carrier *carrier)
{
    tt_fabric_endpoint_halt(&carrier->endpoint);
    for (tt_operation *operation = carrier->made; operation; operation = operation->next_made)
        tt_fabric_release(&operation->region);
    tt_fabric_release(&carrier->packet_region);
    tt_fabric_endpoint_halt(&carrier->endpoint);
}

static void halt(tt_carrier *carrier)
{
    carrier->stopped = true;
    if (!tt_libfabric_enter())
        return;
    stop(carrier);
    tt_libfabric_leave();
}

static void close_carrier(tt_carrier *carrier)
{
    if (!tt_libfabric_enter())
        return;
    stop(carrier);
    tt_fabric_endpoint_close(&carrier->endpoint);
    tt_libfabric_leave();
    for (tt_operation *next; carrier->made; carrier->made = next) {
        next = carrier->made->next_made;
        free(carrier->made);
    }
    for (tt_fabric_peer *next; carrier->used; carrier->used = next) {
        next = carrier->used->next_used;
        free(carrier->used);
    }
    if (carrier->poller >= 0)
        close(carrier->poller);
    if (carrier->timer >= 0)
        close(carrier->timer);
    free(carrier->packets);
    free(carrier->peers);
    free(carrier);
}

static tutti_status make_packets(tt_carrier *carrier)
{
    const struct fi_info *info = carrier->endpoint.info;
    carrier->bulk_sends_left = info->tx_attr->size / 2;
    carrier->bulk_receives_left = info->rx_attr->size / 2;
    carrier->announcements_left = TT_MIN(carrier->bulk_sends_left, MOST_ANNOUNCEMENTS);
    carrier->piece_bytes = tt_fabric_piece_bytes(info);
    size_t sends = TT_MIN(carrier->bulk_sends_left, MOST_PACKETS);
    size_t count = sends + TT_MIN(carrier->bulk_receives_left, MOST_PACKETS);
    carrier->packets = aligned_alloc(TT_PAGE, count * sizeof(tt_packet));
    for (size_t i = 0; i < count; i++) {
        tt_operation *operation = carrier->packets ? make_operation(carrier) : NULL;
        if (!operation)
            return TT_FAIL_SYSTEM("cannot allocate packets for libfabric");
        operation->kind = i < sends ? TT_PACKET_OUT : TT_PACKET_IN;
        operation->data = &carrier->packets[i];
        tt_operations *queue = i < sends ? &carrier->spare_packets : &carrier->packets_to_post;
        STAILQ_INSERT_TAIL(queue, operation, link);
    }
    return tt_fabric_register(&carrier->endpoint, carrier->packets, count * sizeof(tt_packet),
                              FI_SEND | FI_RECV, &carrier->packet_region);
}

static tutti_status equip(tt_carrier *carrier, const tt_carrier_options *options)
{
    const tt_team *team = options->team;
    TT_TRY(tt_secret_random(&carrier->address.challenge));
    TT_TRY(tt_fabric_endpoint_open(&carrier->endpoint, options));
    const struct fi_info *info = carrier->endpoint.info;
    carrier->address.dialect = tt_fabric_dialect(info);
    size_t name_bytes = sizeof carrier->address.name;
    TT_FI_TRY(fi_getname, &carrier->endpoint.handle->fid, carrier->address.name, &name_bytes);
    carrier->key = tt_fabric_key(carrier, &carrier->address);
    carrier->peers = calloc((size_t)team->size, sizeof(tt_fabric_peer *));
    if (!carrier->peers)
        return TT_FAIL_SYSTEM("cannot allocate the links to %d ranks", team->size);
    TT_TRY(make_packets(carrier));
    TT_TRY(tt_fabric_watch_open(carrier));
    tt_fabric_post_receives(carrier);
    tt_log(TT_LOG_INFO, team->rank, "reaches other machines through libfabric: %s on %s",
           info->fabric_attr->prov_name, info->domain_attr->name);
    return TUTTI_OK;
}

static tutti_status open_carrier(const tt_carrier_options *options, tt_carrier **result,
                                 unsigned char address[TT_CARRIER_ADDRESS_BYTES])
{
    tt_carrier *carrier = malloc(sizeof *carrier);
    if (!carrier)
        return TT_FAIL_SYSTEM("cannot allocate the links to other machines");
    *carrier = (tt_carrier){.remote = options->remote,
                            .team = options->team,
                            .patience = options->settings->peer_timeout,
                            .poller = -1,
                            .timer = -1};
    STAILQ_INIT(&carrier->spare_packets);
    STAILQ_INIT(&carrier->spare_bulk);
    STAILQ_INIT(&carrier->packets_to_post);
    STAILQ_INIT(&carrier->bulk_to_post);
    if (!tt_libfabric_enter()) {
        free(carrier);
        return TT_FAIL(TUTTI_ERR_SYSTEM, "cannot use libfabric while the process exits");
    }
    tutti_status status = equip(carrier, options);
    tt_libfabric_leave();
    if (status != TUTTI_OK) {
        close_carrier(carrier);
        return status;
    }
    memcpy(address, &carrier->address, sizeof carrier->address);
    *result = carrier;
    return TUTTI_OK;
}

tutti_status tt_fabric_carrier(const tt_carrier_type **type)
{
    /* The costs are typical of a card of 100 Gbit/s, and not measured. */
    static const tt_carrier_type fabric = {.name = "fabric",
                                           .costs = {.hop_ns = 2500,
                                                     .message_ns = 500,
                                                     .send_ps_byte = 20,
                                                     .receive_ps_byte = 20,
                                                     .wire_ps_byte = 80},
                                           .open = open_carrier,
                                           .post = post,
                                           .progress = progress,
                                           .descriptor = descriptor,
                                           .may_sleep = tt_fabric_may_sleep,
                                           .tick = tt_fabric_tick,
                                           .undelivered = tt_fabric_undelivered,
                                           .halt = halt,
                                           .close = close_carrier};
    *type = &fabric;
    return tt_libfabric_load();
}
