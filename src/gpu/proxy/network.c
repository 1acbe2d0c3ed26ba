/* The connector to a rank on another machine. The transport sends from the slots, and receives into
 * them. A message is copied only if it is short or finds no slot, and comes before its request. */
#include "base/log.h"
#include "gpu/proxy/fifo.h"

/* False until it is known. */
static bool choose_path(tt_proxy_fifo *fifo)
{
    const tt_proxy_common *common = fifo->common;
    tt_remote *remote = common->transport->remote;
    int rank = common->team->rank;
    int peer = fifo->route.peer;
    bool has_gpu_slots = common->slots.counts[TT_PROXY_GPU_SLOT] > 0;
    fifo->gpudirect = has_gpu_slots ? tt_remote_gpudirect_to(remote, peer) : TT_GPUDIRECT_NO;
    if (fifo->gpudirect == TT_GPUDIRECT_YES)
        tt_log(TT_LOG_INFO, rank, "rank %d sends to rank %d from GPU memory, by GPUDirect RDMA",
               rank, peer);
    else if (fifo->gpudirect == TT_GPUDIRECT_NO)
        tt_log(TT_LOG_INFO, rank, "rank %d sends to rank %d through host memory, since %s", rank,
               peer, has_gpu_slots ? "that rank's NIC cannot fetch" : common->gpudirect_obstacle);
    return fifo->gpudirect != TT_GPUDIRECT_UNKNOWN;
}

static bool open_send(tt_proxy_message *message)
{
    tt_proxy_fifo *fifo = message->fifo;
    tt_proxy_slots *slots = &fifo->common->slots;
    if (fifo->gpudirect == TT_GPUDIRECT_UNKNOWN && !choose_path(fifo))
        return false;
    message->slot =
        tt_proxy_slots_take(slots, message->posted.bytes, fifo->gpudirect == TT_GPUDIRECT_YES);
    /* A slot that waited for room could be missing for the very messages that make room. */
    if (message->slot && !tt_remote_claim(fifo->lane, &message->posted.number))
        tt_proxy_slots_return(slots, &message->slot);
    return message->slot != NULL;
}

/* A receive takes its slot only now, so that those which wait for late peers hold none. */
static void *place(tt_posted_receive *posted, bool by_rdma)
{
    tt_proxy_message *message = (tt_proxy_message *)posted;
    message->slot = tt_proxy_slots_take(&message->fifo->common->slots, posted->bytes, by_rdma);
    return message->slot ? message->slot->for_host : NULL;
}

static void *lend(tt_lender *lender, size_t bytes, void **buffer)
{
    tt_proxy_loans *loans = (tt_proxy_loans *)lender;
    if (bytes <= TT_PROXY_SHORT_BYTES || loans->count == TT_PROXY_EARLY_SLOTS)
        return NULL;
    tt_proxy_slot *slot = tt_proxy_slots_take(loans->slots, bytes, false);
    if (slot) {
        loans->count++;
        *buffer = slot->for_host;
    }
    return slot;
}

static void take_back(tt_lender *lender, void *loan)
{
    tt_proxy_loans *loans = (tt_proxy_loans *)lender;
    loans->count--;
    tt_proxy_slots_return(loans->slots, &(tt_proxy_slot *){loan});
}

static bool find_lane(tt_proxy_fifo *fifo)
{
    tt_proxy_common *common = fifo->common;
    tt_proxy_loans *loans = fifo->route.sends ? &common->unacknowledged : &common->early;
    *loans = (tt_proxy_loans){{lend, take_back}, &common->slots, loans->count};
    fifo->lane = tt_remote_lane_to(common->transport->remote, fifo->route.lane, fifo->route.peer);
    if (fifo->lane && !fifo->route.sends)
        tt_remote_set_lender(fifo->lane, &loans->lender);
    return fifo->lane != NULL;
}

static bool open_message(tt_proxy_message *message)
{
    tt_proxy_fifo *fifo = message->fifo;
    if (!(fifo->lane || find_lane(fifo)) || fifo->receives == TT_REMOTE_WINDOW)
        return false;
    if (fifo->route.sends)
        return open_send(message);
    message->posted.place = place;
    tt_remote_post_receive(fifo->lane, &message->posted);
    if (fifo->receives++ == 0)
        fifo->oldest = message->posted.number;
    return true;
}

static void send_message(tt_proxy_message *message)
{
    tt_message_in sent = {message->slot->for_host, message->posted.tag, 0, message->posted.bytes};
    tt_remote_send(message->fifo->lane, message->posted.number, &sent, message->is_alone,
                   (uint8_t)(message - message->fifo->messages));
}

static bool is_sent(tt_proxy_message *message)
{
    tt_proxy_fifo *fifo = message->fifo;
    tt_proxy_loans *loans = &fifo->common->unacknowledged;
    uint32_t number = message->posted.number;
    bool may_lend = message->posted.bytes > TT_PROXY_SHORT_BYTES &&
                    loans->count < tt_proxy_unacknowledged_slots(fifo->common->transport);
    if (!may_lend || !tt_remote_keep_loan(fifo->lane, number, &loans->lender, message->slot))
        return tt_remote_is_sent(fifo->lane, number);
    loans->count++;
    message->slot = NULL;
    return true;
}

static bool receive_message(tt_proxy_message *message, uint64_t *tag)
{
    tt_proxy_fifo *fifo = message->fifo;
    const tt_message_in *arrived = tt_remote_test(fifo->lane, &message->posted);
    if (!arrived)
        return false;
    *tag = arrived->tag;
    if (!tt_tags_match(*tag, message->posted.tag))
        return true;
    if (!message->slot && (message->slot = tt_remote_take_loan(fifo->lane, &message->posted)))
        fifo->common->early.count--;
    if (!message->slot) {
        if (!place(&message->posted, false))
            return false;
        memcpy(message->slot->for_host, arrived->data, arrived->bytes);
    }
    fifo->received |= 1U << (message->posted.number - fifo->oldest);
    for (; fifo->received & 1; fifo->received >>= 1, fifo->receives--, fifo->oldest++)
        tt_remote_consume(fifo->lane);
    return true;
}

const tt_proxy_connector tt_proxy_over_network = {open_message, send_message, is_sent,
                                                  receive_message};
