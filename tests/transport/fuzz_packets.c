/* The libFuzzer target for what comes over libfabric. The input is a series of packets, each after
 * two bytes of length. The receiving side and the lanes are real; the provider is not, and every
 * proof is zeros. */
#include "transport/fabric/state.h"
#include "transport/fuzz_lanes.h"

typedef struct {
    struct fid_cq handle; /* first */
    struct fi_cq_msg_entry next;
} completions;

tt_secret tt_fabric_proof(const tt_network *network, int sender, const tt_fabric_address *receiver)
{
    (void)network, (void)sender, (void)receiver;
    return (tt_secret){{0}};
}

tt_fabric_peer *tt_fabric_peer_of(tt_network *network, int rank)
{
    return network->peers[rank];
}

tt_operation *tt_fabric_bulk(tt_network *network, tt_operation_kind kind, tt_fabric_peer *peer)
{
    static tt_operation only;
    (void)network;
    only = (tt_operation){.kind = kind, .peer = peer};
    return &only;
}

void tt_fabric_break(tt_network *network, tt_fabric_peer *peer)
{
    (void)network;
    peer->broken = true;
}

void tt_fabric_schedule(tt_network *network, tt_fabric_peer *peer)
{
    (void)network, (void)peer;
}

void tt_fabric_request_ack(tt_network *network, tt_fabric_peer *peer)
{
    (void)network, (void)peer;
}

void tt_fabric_learn_address(tt_network *network, tt_fabric_peer *peer, const void *address)
{
    peer->address = 0;
    memcpy(&network->address, address, sizeof network->address);
}

bool tt_fabric_describe(tt_network *network, tt_operation *bulk, uint64_t access)
{
    (void)network, (void)bulk, (void)access;
    return true;
}

void tt_error_set(const char *format, ...)
{
    (void)format;
}

static ssize_t read_next(struct fid_cq *handle, void *entries, size_t most)
{
    (void)most;
    *(struct fi_cq_msg_entry *)entries = ((completions *)handle)->next;
    return 1;
}

static void complete(tt_network *network, tt_operation *receive, size_t bytes)
{
    completions queue = {{.ops = &(struct fi_ops_cq){.read = read_next}},
                         {.op_context = receive, .len = bytes}};
    network->endpoint.completions = &queue.handle;
    STAILQ_INIT(&network->packets_to_post);
    STAILQ_INIT(&network->bulk_to_post);
    STAILQ_INIT(&network->spare_bulk);
    tt_fabric_complete(network);
    network->endpoint.completions = NULL;
}

/* As if the wait for its receive were over, and the read had ended. */
static void fetch_announced(tt_network *network)
{
    tt_operation *fetch = STAILQ_FIRST(&network->unexpected);
    if (!fetch)
        return;
    fetch->deadline = 0;
    STAILQ_INIT(&fetch->peer->fetches);
    if (!tt_remote_is_expected(network->remote, FUZZ_PEER, &fetch->frame) &&
        fetch->frame.lane >= TT_REMOTE_LANES)
        abort();
    tt_fabric_admit_fetches(network);
    if (STAILQ_EMPTY(&fetch->peer->fetches))
        return;
    memset(fetch->data, 1, fetch->frame.bytes);
    complete(network, fetch, 0);
}

/* In memory of just its size, so that a read past its end is caught. */
static void receive_packet(tt_network *network, const uint8_t *bytes, size_t length)
{
    tt_operation receive = {.kind = TT_PACKET_IN, .data = malloc(length)};
    memcpy(receive.data, bytes, length);
    complete(network, &receive, length);
    free(receive.data);
    tt_operation *bulk = STAILQ_FIRST(&network->bulk_to_post);
    if (bulk) {
        memset(bulk->data, 1, bulk->frame.bytes);
        tt_operation piece = {.kind = TT_BULK_IN, .whole = bulk, .bytes = bulk->frame.bytes};
        complete(network, &piece, piece.bytes);
    }
    fetch_announced(network);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    fuzz_lanes lanes;
    tt_fabric_peer peer = {.rank = FUZZ_PEER, .address = FI_ADDR_NOTAVAIL};
    tt_network network = {.remote = &lanes.remote,
                          .team = &(tt_team){.size = 1 + FUZZ_PEER},
                          .peers = (tt_fabric_peer *[]){NULL, &peer}};
    STAILQ_INIT(&network.unexpected);
    fuzz_lanes_open(&lanes);
    for (size_t at = 2, size; at < length; at += size + 2) {
        size = TT_MIN((size_t)(bytes[at - 2] | bytes[at - 1] << 8), TT_PACKET_BYTES);
        fuzz_lanes_execute(&lanes);
        receive_packet(&network, bytes + at, TT_MIN(size, length - at));
        if (peer.is_restarting)
            tt_fabric_advance_restart(&network, &peer);
    }
    fuzz_lanes_close(&lanes);
    return 0;
}
