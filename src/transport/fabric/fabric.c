/* Opens, drives and closes the libfabric transport. */
#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "transport/fabric/fabric.h"
#include "transport/fabric/state.h"

#define MOST_PACKETS 64 /* each way */
#define MOST_ANNOUNCEMENTS 128

void tt_fabric_fail(tt_network *network, tutti_status status)
{
    network->stopped = true;
    tt_remote_fail(network->remote, status);
}

void tt_fabric_break(tt_network *network, tt_fabric_peer *peer)
{
    peer->broken = true;
    tt_remote_break(network->remote, peer->rank, "%s", tutti_last_error());
}

tt_secret tt_fabric_proof(const tt_network *network, int sender, const tt_fabric_address *receiver)
{
    const struct {
        tt_secret challenge;
        int32_t sender;
    } question = {receiver->challenge, sender};
    return tt_secret_derive(&network->team->secret, "fabric proof", &question, sizeof question);
}

uint64_t tt_fabric_key(const tt_network *network, const tt_fabric_address *receiver)
{
    tt_secret derived = tt_secret_derive(&network->team->secret, "fabric tag", &receiver->challenge,
                                         sizeof receiver->challenge);
    uint64_t key;
    memcpy(&key, derived.bytes, sizeof key);
    return key & tt_fabric_tag_mask(network->endpoint.info);
}

tt_fabric_peer *tt_fabric_peer_of(tt_network *network, int rank)
{
    if (TT_LIKELY(network->peers[rank]))
        return network->peers[rank];
    tt_fabric_peer *peer = malloc(sizeof *peer);
    if (!peer) {
        tt_fabric_fail(network, TT_FAIL_SYSTEM("cannot allocate the state for rank %d", rank));
        return NULL;
    }
    *peer = (tt_fabric_peer){.next_used = network->used,
                             .rank = rank,
                             .address = FI_ADDR_NOTAVAIL,
                             .proof_in = tt_fabric_proof(network, rank, &network->address)};
    STAILQ_INIT(&peer->fetches);
    network->used = network->peers[rank] = peer;
    return peer;
}

static tt_operation *make_operation(tt_network *network)
{
    tt_operation *operation = calloc(1, sizeof *operation);
    if (operation) {
        operation->next_made = network->made;
        network->made = operation;
    }
    return operation;
}

tt_operation *tt_fabric_bulk(tt_network *network, tt_operation_kind kind, tt_fabric_peer *peer)
{
    tt_operation *operation = STAILQ_FIRST(&network->spare_bulk);
    if (operation)
        STAILQ_REMOVE_HEAD(&network->spare_bulk, link);
    else
        operation = make_operation(network);
    if (!operation) {
        tt_fabric_fail(network, TT_FAIL_SYSTEM("cannot allocate a message for libfabric"));
        return NULL;
    }
    operation->kind = kind;
    operation->peer = peer;
    operation->is_in_use = true;
    operation->is_cancelled = operation->is_reading = false;
    operation->whole = NULL;
    operation->descriptor = NULL;
    operation->handed = operation->completed = 0;
    return operation;
}

tt_operation *tt_fabric_next_piece(tt_network *network, tt_operation *bulk)
{
    tt_operation *piece = tt_fabric_bulk(network, bulk->kind, bulk->peer);
    if (piece) {
        piece->whole = bulk;
        piece->data = (char *)bulk->data + bulk->handed;
        piece->bytes = TT_MIN(bulk->frame.bytes - bulk->handed, network->piece_bytes);
    }
    return piece;
}

static void post(tt_network *network, tt_send_request *request)
{
    tt_fabric_peer *peer = tt_fabric_peer_of(network, request->peer);
    if (!peer)
        return;
    tt_send_queue_add(&peer->queue, request);
    if (TT_UNLIKELY(!peer->proven))
        tt_fabric_request_ack(network, peer);
    tt_fabric_schedule(network, peer);
}

static bool progress(tt_network *network, int awaited)
{
    (void)awaited;
    if (network->stopped || !tt_libfabric_enter())
        return false;
    network->refused = network->has_carried = false;
    bool moved = tt_fabric_send(network);
    /* Also what drives a provider with manual progress. */
    bool completed = tt_fabric_complete(network);
    moved |= tt_fabric_post_receives(network);
    moved |= tt_fabric_begin_flush(network);
    moved |= tt_fabric_admit_fetches(network);
    if (completed || network->has_new_sends)
        tt_fabric_send(network);
    tt_libfabric_leave();
    if (!moved && !completed)
        return false;
    network->idle_since = 0;
    if (!network->has_carried)
        tt_remote_note_no_traffic(network->remote);
    return true;
}

/* Providers disagree on whether an endpoint or the regions that are bound to it go first. */
static void stop(tt_network *network)
{
    tt_fabric_endpoint_halt(&network->endpoint);
    for (tt_operation *operation = network->made; operation; operation = operation->next_made)
        tt_fabric_release(&operation->region);
    tt_fabric_release(&network->packet_region);
    tt_fabric_release_memory(network);
    tt_fabric_endpoint_halt(&network->endpoint);
}

static void halt(tt_network *network)
{
    network->stopped = true;
    if (!tt_libfabric_enter())
        return;
    stop(network);
    tt_libfabric_leave();
}

static void close_network(tt_network *network)
{
    if (!tt_libfabric_enter())
        return;
    stop(network);
    tt_fabric_endpoint_close(&network->endpoint);
    tt_libfabric_leave();
    for (tt_operation *next; network->made; network->made = next) {
        next = network->made->next_made;
        free(network->made);
    }
    for (tt_fabric_peer *next; network->used; network->used = next) {
        next = network->used->next_used;
        free(network->used);
    }
    tt_descriptor_close(&network->poller);
    tt_descriptor_close(&network->timer);
    free(network->packets);
    free(network->peers);
    free(network);
}

static tutti_status make_packets(tt_network *network)
{
    const struct fi_info *info = network->endpoint.info;
    network->bulk_sends_left = info->tx_attr->size / 2;
    network->bulk_receives_left = info->rx_attr->size / 2;
    network->announcements_left = TT_MIN(network->bulk_sends_left, MOST_ANNOUNCEMENTS);
    network->piece_bytes = tt_fabric_piece_bytes(info);
    size_t sends = TT_MIN(network->bulk_sends_left, MOST_PACKETS);
    size_t count = sends + TT_MIN(network->bulk_receives_left, MOST_PACKETS);
    network->packets = aligned_alloc(TT_PAGE, count * sizeof(tt_packet));
    for (size_t i = 0; i < count; i++) {
        tt_operation *operation = network->packets ? make_operation(network) : NULL;
        if (!operation)
            return TT_FAIL_SYSTEM("cannot allocate packets for libfabric");
        operation->kind = i < sends ? TT_PACKET_OUT : TT_PACKET_IN;
        operation->data = &network->packets[i];
        tt_operations *queue = i < sends ? &network->spare_packets : &network->packets_to_post;
        STAILQ_INSERT_TAIL(queue, operation, link);
    }
    return tt_fabric_register(&network->endpoint, network->packets, count * sizeof(tt_packet),
                              FI_SEND | FI_RECV, &network->packet_region);
}

static tutti_status open_endpoint(tt_network *network, const tt_network_options *options)
{
    const tt_team *team = options->team;
    TT_TRY(tt_secret_random(&network->address.challenge));
    TT_TRY(tt_fabric_endpoint_open(&network->endpoint, options));
    const struct fi_info *info = network->endpoint.info;
    network->address.provider_id = tt_fabric_provider_id(info);
    network->address.can_fetch = network->endpoint.gpudirect.is_enabled;
    size_t name_bytes = sizeof network->address.name;
    TT_FI_TRY(fi_getname, &network->endpoint.handle->fid, network->address.name, &name_bytes);
    network->key = tt_fabric_key(network, &network->address);
    network->peers = calloc((size_t)team->size, sizeof(tt_fabric_peer *));
    if (!network->peers)
        return TT_FAIL_SYSTEM("cannot allocate the state for %d ranks", team->size);
    TT_TRY(make_packets(network));
    TT_TRY(tt_fabric_wait_open(network));
    tt_fabric_post_receives(network);
    tt_log(TT_LOG_INFO, team->rank, "reaches other machines through libfabric: %s on %s",
           info->fabric_attr->prov_name, info->domain_attr->name);
    return TUTTI_OK;
}

static tutti_status open_network(const tt_network_options *options, tt_network **result,
                                 unsigned char address[TT_NETWORK_ADDRESS_BYTES])
{
    tt_network *network = malloc(sizeof *network);
    if (!network)
        return TT_FAIL_SYSTEM("cannot allocate the libfabric transport");
    *network = (tt_network){.remote = options->remote,
                            .team = options->team,
                            .timeout = options->settings->peer_timeout,
                            .flush = {.read.kind = TT_FLUSH, .self = FI_ADDR_NOTAVAIL},
                            .poller = TT_DESCRIPTOR_CLOSED,
                            .timer = TT_DESCRIPTOR_CLOSED};
    STAILQ_INIT(&network->spare_packets);
    STAILQ_INIT(&network->spare_bulk);
    STAILQ_INIT(&network->packets_to_post);
    STAILQ_INIT(&network->bulk_to_post);
    STAILQ_INIT(&network->unexpected);
    STAILQ_INIT(&network->flush.covered);
    STAILQ_INIT(&network->flush.waiting);
    if (!tt_libfabric_enter()) {
        free(network);
        return TT_FAIL(TUTTI_ERR_SYSTEM, "cannot use libfabric while the process exits");
    }
    tutti_status status = open_endpoint(network, options);
    tt_libfabric_leave();
    if (status != TUTTI_OK) {
        close_network(network);
        return status;
    }
    memcpy(address, &network->address, sizeof network->address);
    *result = network;
    return TUTTI_OK;
}

static const char *gpudirect_obstacle(tt_network *network, const char *gpu)
{
    return tt_gpudirect_obstacle(&network->endpoint.gpudirect, network->endpoint.info, gpu);
}

static tt_gpudirect gpudirect_to(tt_network *network, int peer)
{
    if (!network->gpu_memory.region)
        return TT_GPUDIRECT_NO;
    const unsigned char *address = tt_remote_address(network->remote, peer);
    if (!address)
        return TT_GPUDIRECT_UNKNOWN;
    tt_fabric_address theirs;
    memcpy(&theirs, address, sizeof theirs);
    return theirs.can_fetch ? TT_GPUDIRECT_YES : TT_GPUDIRECT_NO;
}

tutti_status tt_fabric_network(const tt_network_ops **type)
{
    static const tt_network_ops fabric = {.name = "fabric",
                                          .costs = TT_FABRIC_COSTS,
                                          .open = open_network,
                                          .post = post,
                                          .progress = progress,

                                          .may_sleep = tt_fabric_may_sleep,
                                          .tick = tt_fabric_tick,
                                          .release = tt_fabric_release_idle,
                                          .undelivered = tt_fabric_undelivered,
                                          .halt = halt,
                                          .close = close_network,
                                          .gpudirect_obstacle = gpudirect_obstacle,
                                          .add_memory = tt_fabric_add_memory,
                                          .remove_memory = tt_fabric_remove_memory,
                                          .gpudirect_to = gpudirect_to};
    *type = &fabric;
    return tt_libfabric_load();
}
