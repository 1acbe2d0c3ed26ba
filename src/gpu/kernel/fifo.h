/* One channel of a FIFO, from either end. One thread works on each end. */
#ifndef TT_GPU_KERNEL_FIFO_H
#define TT_GPU_KERNEL_FIFO_H

#include "gpu/kernel/types.h"

typedef struct {
    tt_gpu_channel *channel;
    tt_gpu_fifo_counter *own;
    tt_gpu_fifo_counter *other;
    uint32_t count; /* this end's */
    char *slot;     /* of the next message */
    tt_gpu_envelope *envelope;
    bool gpu_scope;
    bool sends;
} fifo_end;

/* For an end whose count is known. */
TT_DEVICE fifo_end fifo_at(const tt_gpu_plan *plan, const tt_gpu_connector *connector,
                           uint32_t channel, bool sends, uint32_t count)
{
    tt_gpu_channel *fifo = sends ? connector->out : connector->in;
    fifo_end p;
    p.channel = fifo + channel;
    p.own = sends ? &p.channel->sender : &p.channel->receiver;
    p.other = sends ? &p.channel->receiver : &p.channel->sender;
    p.count = count;
    p.slot = (char *)(fifo + plan->channels) +
             (channel * TT_GPU_DEPTH + p.count % TT_GPU_DEPTH) * plan->slot_bytes;
    p.envelope = &p.channel->envelopes[p.count % TT_GPU_DEPTH];
    p.gpu_scope = plan->gpu_scope;
    p.sends = sends;
    return p;
}

TT_DEVICE fifo_end fifo_open(const tt_gpu_plan *plan, const tt_gpu_connector *connector,
                             uint32_t channel, bool sends)
{
    const tt_gpu_fifo_counter *own =
        sends ? &connector->out[channel].sender : &connector->in[channel].receiver;
    return fifo_at(plan, connector, channel, sends, (uint32_t)load_relaxed(&own->count));
}

/* The count that the other end must reach for the next message, or its slot, to be ready. */
TT_DEVICE uint32_t fifo_due(const fifo_end *p)
{
    return p->count + 1 - (p->sends ? TT_GPU_DEPTH : 0);
}

/* Acquire: pairs with fifo_advance, for the data or for the room. */
TT_DEVICE bool peer_has_reached(const fifo_end *p, uint32_t due)
{
    return (int32_t)((uint32_t)load_acquire(&p->other->count, p->gpu_scope) - due) >= 0;
}

/* Polls up to `polls` times for the other end to reach `due`. Failing that, a nonzero `doorbell`
 * asks the other end to ring it. */
TT_DEVICE bool fifo_poll(const fifo_end *p, uint32_t due, uint32_t polls, uint64_t doorbell)
{
    bool reached = false;
    TT_NO_UNROLL
    for (; polls > 0 && !reached; polls--)
        reached = peer_has_reached(p, due);
    if (reached || !doorbell)
        return reached;
    /* Each end stores, fences and then loads, so one of them sees the other's store. */
    store_relaxed(&p->own->wanted, doorbell);
    fence(p->gpu_scope);
    return peer_has_reached(p, due);
}

TT_DEVICE tt_gpu_page *page_of(char *pages, uint64_t rank)
{
    return (tt_gpu_page *)(pages + rank * TT_PAGE);
}

/* Sends or consumes a message. `pages` is NULL if the other end never parks. */
TT_DEVICE void fifo_advance(const fifo_end *p, char *pages)
{
    /* Release: orders the whole block's accesses to the slot, which the barrier has collected. */
    if (p->sends)
        store_release(&p->own->count, p->count + 1, p->gpu_scope);
    else
        store_after_loads(&p->own->count, p->count + 1);
    if (!pages)
        return;
    store_relaxed(&p->own->wanted, 0);
    fence(p->gpu_scope);
    uint64_t wanted = load_relaxed(&p->other->wanted);
    if (wanted)
        store_relaxed(&page_of(pages, wanted - 1)->doorbell, 1);
}

#endif
