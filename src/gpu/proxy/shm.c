/* The connector to a rank of this machine that may use host memory. It copies between the slots and
 * the host executor's lanes, one message at a time, so its FIFOs use only their first channel. */
#include "control/waiter.h"
#include "gpu/proxy/fifo.h"
#include "host/zcopy.h"

static tt_sender *sender_of(const tt_proxy_fifo *fifo)
{
    return tt_shm_sender(&fifo->common->transport->shm, fifo->common->team, fifo->route.lane,
                         fifo->route.peer);
}

static bool take_slot(tt_proxy_message *message)
{
    message->slot =
        tt_proxy_slots_take(&message->fifo->common->slots, message->posted.bytes, false);
    return message->slot != NULL;
}

static bool open_message(tt_proxy_message *message)
{
    const tt_proxy_fifo *fifo = message->fifo;
    return !fifo->route.sends ||
           (tt_sender_has_room(sender_of(fifo), message->posted.bytes) && take_slot(message));
}

static void send_message(tt_proxy_message *message)
{
    const tt_proxy_fifo *fifo = message->fifo;
    tt_sender *sender = sender_of(fifo);
    size_t bytes = message->posted.bytes;
    memcpy(tt_sender_begin(sender, bytes), message->slot->for_host, bytes);
    tt_sender_post(sender, message->posted.tag, 0);
    tt_wake(fifo->common->team,
            fifo->route.lane == TT_LANE_MULTICAST ? TT_EVERY_RANK : fifo->route.peer);
}

static bool is_sent(tt_proxy_message *message)
{
    (void)message;
    return true;
}

/* False after a fault, when the sender may have changed its buffer. */
static bool read_zero_copy(const tt_proxy_message *message, const tt_zcopy *zcopy)
{
    const tt_team *team = message->fifo->common->team;
    struct tt_import *pin;
    uint32_t pinned = 0;
    const void *data = tt_zcopy_map(team, zcopy, message->fifo->route.peer, &pin, &pinned);
    if (tt_zcopy_begin_reading(team))
        memcpy(message->slot->for_host, data, message->posted.bytes);
    if (pinned)
        tt_import_unpin(pin);
    return tt_zcopy_end_reading(team);
}

static bool receive_message(tt_proxy_message *message, uint64_t *tag)
{
    const tt_proxy_fifo *fifo = message->fifo;
    tt_receiver *lane = &fifo->common->transport->shm.receivers[fifo->route.lane][fifo->route.peer];
    if (!tt_receiver_has_message(lane))
        return false;
    const tt_cell *cell = tt_receiver_cell(lane);
    *tag = cell->tag;
    if (!tt_tags_match(*tag, message->posted.tag))
        return true;
    if (!message->slot && !take_slot(message))
        return false;
    if (cell->protocol != TT_SHM_ZCOPY)
        memcpy(message->slot->for_host, tt_receiver_data(lane), message->posted.bytes);
    else if (!read_zero_copy(message, &cell->zcopy))
        return false;
    if (cell->protocol == TT_SHM_HANDOVER)
        tt_sender_adopt(sender_of(fifo), cell);
    tt_receiver_consume(lane);
    tt_wake(fifo->common->team, fifo->route.peer);
    return true;
}

const tt_proxy_connector tt_proxy_over_shm = {open_message, send_message, is_sent, receive_message};
