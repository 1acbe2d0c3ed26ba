/* One channel of a FIFO, from either end. One thread works on each end. */
#ifndef TT_GPU_KERNEL_FIFO_H
#define TT_GPU_KERNEL_FIFO_H

#include "gpu/kernel/types.h"

typedef struct {
    tt_gpu_channel *channel;
    tt_gpu_end *own;
    tt_gpu_end *other;
    uint32_t count; /* this end's */
    char *slot;     /* of the next message */
    tt_gpu_envelope *envelope;
    bool nearby;
    bool sends;
} port;

/* For an end whose count is known. */
TT_DEVICE port port_at(const tt_gpu_route *route, const tt_gpu_link *link, uint32_t channel,
                       bool sends, uint32_t count)
{
    tt_gpu_channel *fifo = sends ? link->out : link->in;
    port p;
    p.channel = fifo + channel;
    p.own = sends ? &p.channel->sender : &p.channel->receiver;
    p.other = sends ? &p.channel->receiver : &p.channel->sender;
    p.count = count;
    p.slot = (char *)(fifo + route->channels) +
             (channel * TT_GPU_DEPTH + p.count % TT_GPU_DEPTH) * route->slot_bytes;
    p.envelope = &p.channel->envelopes[p.count % TT_GPU_DEPTH];
    p.nearby = route->nearby;
    p.sends = sends;
    return p;
}

TT_DEVICE port port_open(const tt_gpu_route *route, const tt_gpu_link *link, uint32_t channel,
                         bool sends)
{
    const tt_gpu_end *own = sends ? &link->out[channel].sender : &link->in[channel].receiver;
    return port_at(route, link, channel, sends, (uint32_t)load_relaxed(&own->count));
}

/* The other end's count once the next message, or room for it, is there. */
TT_DEVICE uint32_t port_due(const port *p)
{
    return p->count + 1 - (p->sends ? TT_GPU_DEPTH : 0);
}

/* Acquire: pairs with port_advance, for the data or for the room. */
TT_DEVICE bool other_counted(const port *p, uint32_t due)
{
    return (int32_t)((uint32_t)load_acquire(&p->other->count, p->nearby) - due) >= 0;
}

/* Whether the other end counts to `due` within so many looks. If not, a nonzero `bell` asks it to
 * ring. */
TT_DEVICE bool port_reached(const port *p, uint32_t due, uint32_t looks, uint64_t bell)
{
    bool reached = false;
    TT_NO_UNROLL
    for (; looks > 0 && !reached; looks--)
        reached = other_counted(p, due);
    if (reached || !bell)
        return reached;
    /* Each end stores, fences and then loads, so one of them sees the other's store. */
    store_relaxed(&p->own->wanted, bell);
    fence(p->nearby);
    return other_counted(p, due);
}

TT_DEVICE tt_gpu_page *page_of(char *pages, uint64_t rank)
{
    return (tt_gpu_page *)(pages + rank * TT_PAGE);
}

/* Sends or consumes a message. `pages` is NULL if the other end never parks. */
TT_DEVICE void port_advance(const port *p, char *pages)
{
    /* Release: the whole block's accesses to the slot come first, through its barrier. */
    if (p->sends)
        store_release(&p->own->count, p->count + 1, p->nearby);
    else
        store_after_loads(&p->own->count, p->count + 1);
    if (!pages)
        return;
    store_relaxed(&p->own->wanted, 0);
    fence(p->nearby);
    uint64_t wanted = load_relaxed(&p->other->wanted);
    if (wanted)
        store_relaxed(&page_of(pages, wanted - 1)->bell, 1);
}

#endif
