#include "gpu/proxy/fifo.h"

/* Each word of a request has its own flag. Acquire: pairs with ask_proxy, so that the lane is read
 * as the host calls before the kernel left it. */
static bool read_flagged(const uint64_t *word, uint32_t flag, uint32_t *value)
{
    uint64_t both = __atomic_load_n(word, __ATOMIC_ACQUIRE);
    *value = (uint32_t)both;
    return both >> 32 == flag;
}

/* For the lane's next message. `size` is as in tt_gpu_request. */
static bool read_request(const tt_proxy_fifo *fifo, uint64_t *tag, uint32_t *size)
{
    const tt_gpu_request *request = &fifo->channels[fifo->next_channel].request;
    uint32_t flag = fifo->messages[fifo->next_channel].flag + 1;
    uint32_t lower;
    uint32_t upper;
    if (fifo->open >> fifo->next_channel & 1 || !read_flagged(&request->size, flag, size) ||
        !read_flagged(&request->tag[0], flag, &lower) ||
        !read_flagged(&request->tag[1], flag, &upper))
        return false;
    *tag = lower | (uint64_t)upper << 32;
    return true;
}

static bool has_request(const tt_proxy_fifo *fifo)
{
    uint64_t tag;
    uint32_t size;
    return read_request(fifo, &tag, &size);
}

bool tt_proxy_fifo_has_work(const tt_proxy_fifo *fifo)
{
    return fifo->open || has_request(fifo);
}

bool tt_proxy_fifo_awaits_peer(const tt_proxy_fifo *fifo)
{
    for (uint32_t open = fifo->open; open; open &= open - 1)
        if (fifo->messages[__builtin_ctz(open)].state != TT_PROXY_LENT)
            return true;
    return has_request(fifo);
}

/* Without a slot, it refuses. Release: pairs with ask_proxy, for the slot and for the lane. */
static void answer(tt_gpu_channel *channel, tt_proxy_message *message)
{
    uintptr_t slot = message->slot ? (uintptr_t)message->slot->on_gpu : 0;
    __atomic_store_n(&channel->answer, slot | (message->flag & TT_GPU_ANSWER_FLAG),
                     __ATOMIC_RELEASE);
    message->state = message->slot ? TT_PROXY_LENT : TT_PROXY_REFUSED;
}

static bool open_next(tt_proxy_fifo *fifo)
{
    uint32_t index = fifo->next_channel;
    tt_proxy_message *message = &fifo->messages[index];
    uint32_t size;
    if (!read_request(fifo, &message->posted.tag, &size))
        return false;
    bool continues = size & TT_GPU_CONTINUES;
    message->posted.bytes = size & ~TT_GPU_CONTINUES;
    message->is_alone = index == 0 && !continues;
    if (!fifo->connector->open(message))
        return false;
    message->flag++;
    message->state = TT_PROXY_RECEIVING;
    if (fifo->route.sends)
        answer(&fifo->channels[index], message);
    fifo->open |= 1U << index;
    fifo->next_channel = continues ? index + 1 : 0;
    return true;
}

static bool is_returned(const tt_gpu_channel *channel, const tt_proxy_message *message)
{
    /* Acquire: pairs with fifo_advance, for the data or for the slot's reuse. */
    return (uint32_t)__atomic_load_n(&channel->peer_count, __ATOMIC_ACQUIRE) == message->flag;
}

/* True if its state has changed. */
static bool advance(tt_proxy_fifo *fifo, uint32_t index)
{
    tt_gpu_channel *channel = &fifo->channels[index];
    tt_proxy_message *message = &fifo->messages[index];
    const tt_proxy_connector *connector = fifo->connector;
    uint64_t tag;
    if (message->state == TT_PROXY_RECEIVING && connector->receive(message, &tag)) {
        /* Relaxed: the answer releases it. */
        if (!message->slot)
            __atomic_store_n(&channel->request.seen_tag, tag, __ATOMIC_RELAXED);
        answer(channel, message);
        return true;
    }
    bool returned = message->state == TT_PROXY_LENT && is_returned(channel, message);
    if (returned && fifo->route.sends) {
        connector->send(message);
        message->state = TT_PROXY_SENDING;
    }
    if (message->state == TT_PROXY_SENDING ? !connector->is_sent(message) : !returned)
        return returned;
    /* Release: pairs with proxy_has_sent. */
    if (fifo->route.sends)
        __atomic_store_n(&channel->request.sent, message->flag, __ATOMIC_RELEASE);
    if (message->slot)
        tt_proxy_slots_return(&fifo->common->slots, &message->slot);
    message->state = TT_PROXY_IDLE;
    fifo->open &= ~(1U << index);
    return true;
}

bool tt_proxy_fifo_progress(tt_proxy_fifo *fifo, uint64_t *allowed)
{
    bool moved = false;
    for (; *allowed > 0 && open_next(fifo); --*allowed)
        moved = true;
    for (uint32_t open = fifo->open; open; open &= open - 1)
        moved |= advance(fifo, (uint32_t)__builtin_ctz(open));
    return moved;
}
