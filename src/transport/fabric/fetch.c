/* Receives a message that lies in its sender's GPU memory, by an RDMA read. */
#include <rdma/fi_rma.h>
#include <string.h>

#include "base/clock.h"
#include "transport/fabric/state.h"

/* A receive that is posted in time saves a copy, but a send must not depend on it. */
#define WAIT_FOR_RECEIVE TT_MILLISECOND

void tt_fabric_take_source(tt_network *network, tt_fabric_peer *peer, const tt_packet *packet)
{
    if (!network->address.can_fetch || peer->address == FI_ADDR_NOTAVAIL) {
        tt_error_set("it announced GPU memory, which this rank cannot fetch");
        tt_fabric_break(network, peer);
        return;
    }
    tt_operation *fetch = tt_fabric_bulk(network, TT_FETCH, peer);
    if (!fetch)
        return;
    fetch->frame = packet->header.frame;
    memcpy(&fetch->source, packet->data, sizeof fetch->source);
    fetch->deadline = tt_now() + WAIT_FOR_RECEIVE;
    STAILQ_INSERT_TAIL(&network->unexpected, fetch, link);
}

static int64_t time_left(tt_network *network, const tt_operation *fetch, int64_t now)
{
    bool is_due = now >= fetch->deadline ||
                  tt_remote_is_expected(network->remote, fetch->peer->rank, &fetch->frame);
    return is_due ? 0 : fetch->deadline - now;
}

int64_t tt_fabric_time_to_admit(tt_network *network)
{
    if (STAILQ_EMPTY(&network->unexpected))
        return INT64_MAX;
    int64_t now = tt_now();
    int64_t least = INT64_MAX;
    for (tt_operation *fetch = STAILQ_FIRST(&network->unexpected); fetch;
         fetch = STAILQ_NEXT(fetch, link)) {
        int64_t left = time_left(network, fetch, now);
        least = TT_MIN(least, left);
    }
    return least;
}

static void admit(tt_network *network, tt_operation *fetch)
{
    tt_fabric_peer *peer = fetch->peer;
    peer->broken = peer->broken ||
                   !tt_remote_admit_rdma(network->remote, peer->rank, &fetch->frame, &fetch->data);
    if (peer->broken || network->stopped || !tt_fabric_describe(network, fetch, FI_READ)) {
        tt_bulk_recycle(network, fetch);
        return;
    }
    STAILQ_INSERT_TAIL(&peer->fetches, fetch, link);
    tt_fabric_schedule(network, peer);
}

bool tt_fabric_admit_fetches(tt_network *network)
{
    if (TT_LIKELY(STAILQ_EMPTY(&network->unexpected)))
        return false;
    int64_t now = tt_now();
    bool moved = false;
    tt_operations waiting = STAILQ_HEAD_INITIALIZER(waiting);
    STAILQ_CONCAT(&waiting, &network->unexpected);
    for (tt_operation *fetch; (fetch = STAILQ_FIRST(&waiting));) {
        STAILQ_REMOVE_HEAD(&waiting, link);
        if (time_left(network, fetch, now) > 0) {
            STAILQ_INSERT_TAIL(&network->unexpected, fetch, link);
        } else {
            admit(network, fetch);
            moved = true;
        }
    }
    return moved;
}

/* The sender's NIC checks the key and the range. */
bool tt_fabric_fetch(tt_network *network, tt_fabric_peer *peer)
{
    tt_operation *fetch = STAILQ_FIRST(&peer->fetches);
    ssize_t code =
        fi_read(network->endpoint.handle, fetch->data, fetch->frame.bytes, fetch->descriptor,
                peer->address, fetch->source.address, fetch->source.key, &fetch->context);
    if (code == 0) {
        STAILQ_REMOVE_HEAD(&peer->fetches, link);
        fetch->is_reading = true;
        network->bulk_sends_left--;
    } else if (code == -FI_EAGAIN || code == -FI_EINTR) {
        network->refused = true;
    } else {
        tt_libfabric_describe("fi_read", code);
        tt_fabric_break(network, peer);
    }
    return code == 0;
}

void tt_fabric_end_fetch(tt_network *network, tt_operation *fetch)
{
    tt_fabric_peer *peer = fetch->peer;
    network->bulk_sends_left++;
    tt_fabric_release(&fetch->region);
    peer->delivered |= (tt_message_set)1 << tt_bulk_index(&fetch->frame);
    tt_fabric_schedule(network, peer);
    if (network->flush.page && tt_fabric_is_on_gpu(network, fetch->data)) {
        STAILQ_INSERT_TAIL(&network->flush.waiting, fetch, link);
    } else {
        tt_fabric_deliver(network, peer, &fetch->frame);
        tt_bulk_recycle(network, fetch);
    }
}
