/* A channel of a FIFO whose far end is the proxy. It has no slots of its own, so that a rank's
 * pinned memory does not grow with its peers. For each message the kernel stores a request, and the
 * proxy answers with a slot: an empty one, or one that holds the message. The kernel then advances
 * its count as on any FIFO. tests/gpu/proxy.pml is the model.
 *
 * A lane carries a step's messages channel by channel, and then the next step's. Both ends work
 * that order out for themselves, and a request says whether the next channel follows. */
#ifndef TT_GPU_KERNEL_PROXIED_H
#define TT_GPU_KERNEL_PROXIED_H

#include "gpu/kernel/flagged.h"

typedef struct {
    char *slot;     /* NULL if the proxy has refused a message with another tag */
    uint32_t count; /* the channel's earlier messages */
    bool answered;
} proxy_answer;

/* Repeating a request does no harm. `size` is as in tt_gpu_request. */
TT_DEVICE proxy_answer ask_proxy(tt_gpu_channel *channel, uint64_t tag, uint32_t size,
                                 uint32_t polls)
{
    uint32_t count = (uint32_t)load_relaxed(&channel->count);
    /* Acquire, here and below: pairs with the proxy's answer, for the slot or the refused tag. */
    uint64_t word = load_acquire(&channel->answer, TT_GPU_SCOPE_SYSTEM);
    uint32_t flag = count + 1;
    /* Each word has the flag, so they need no order among themselves. */
    store_line((char *)channel->request.tag, line_of(tag, flag));
    store_after_launch(&channel->request.size, size | (uint64_t)flag << 32);
    TT_NO_UNROLL
    for (; polls > 0 && (word ^ flag) & TT_GPU_ANSWER_FLAG; polls--)
        word = load_acquire(&channel->answer, TT_GPU_SCOPE_SYSTEM);
    proxy_answer answer = {(char *)(word & ~TT_GPU_ANSWER_FLAG), count,
                           !((word ^ flag) & TT_GPU_ANSWER_FLAG)};
    return answer;
}

/* Whether all of the channel's messages have left this rank. */
TT_DEVICE bool proxy_has_sent(const tt_gpu_channel *channel, uint32_t polls)
{
    uint32_t count = (uint32_t)load_relaxed(&channel->count);
    bool has_sent = false;
    /* Acquire: a host call that follows this kernel finds the lane as the proxy left it. */
    TT_NO_UNROLL
    for (; polls > 0 && !has_sent; polls--)
        has_sent = (uint32_t)load_acquire(&channel->request.sent, TT_GPU_SCOPE_SYSTEM) == count;
    return has_sent;
}

#endif
