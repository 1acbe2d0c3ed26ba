/* The flagged protocol, NCCL's LL. Each 8-byte store holds 4 bytes of a message and, above them, a
 * flag that numbers the message. Data is valid once its flag is, so it needs no fence. Two such
 * stores make a line. tests/gpu/flagged.pml is the model.
 *
 * A step sends its envelopes when nothing but the data of received envelopes can delay it. So a
 * receiver that has the envelope may wait for the data without visiting its other channels. */
#ifndef TT_GPU_KERNEL_FLAGGED_H
#define TT_GPU_KERNEL_FLAGGED_H

#include "gpu/kernel/job.h"
#include "gpu/kernel/report.h"

#define QUICK_POLLS 32
#define POLLS_BETWEEN_REPORTS 1024

/* For the message that follows `count` others. */
TT_DEVICE uint32_t flag_for(uint32_t count)
{
    return (count + 1) & FLAG_MASK;
}

TT_DEVICE pack line_of(uint64_t word, uint32_t flag)
{
    pack line = {(uint32_t)word | (uint64_t)flag << 32, word >> 32 | (uint64_t)flag << 32};
    return line;
}

TT_DEVICE uint64_t word_of(pack line)
{
    return (uint32_t)line.lower | line.upper << 32;
}

/* Whether the first `bytes` of a line's word have arrived. */
TT_DEVICE bool has_arrived(pack line, uint32_t flag, uint32_t bytes)
{
    return line.lower >> 32 == flag && (bytes <= 4 || line.upper >> 32 == flag);
}

/* Short messages leave old flags further on in a slot, which would look new once the flags wrap
 * around. So twice in each cycle, the sender first fills each slot with the last message's flag. */
TT_DEVICE bool is_cleaning_due(uint32_t count)
{
    return ((count + TT_GPU_DEPTH) & FLAG_MASK / 2) < TT_GPU_DEPTH;
}

TT_DEVICE_NOINLINE void clean_slot(char *slot, uint32_t slot_bytes, uint32_t count)
{
    TT_NO_UNROLL
    for (uint32_t at = 0; at < slot_bytes; at += PACK_BYTES)
        store_line(slot + at, line_of(0, flag_for(count - 1)));
}

/* A thread's wait for data, whose envelope has come. */
typedef struct {
    const tt_gpu_work_queue *queue;
    const tt_gpu_call *call; /* NULL for the queue's first, in `work` */
    const char *work;
    uint32_t peer;
    uint32_t polls; /* in vain */
} data_wait;

/* Data is that late only if its sender has died, aborted or lost its time slice within a step. */
TT_DEVICE_NOINLINE bool keep_waiting(data_wait wait)
{
    relax();
    if (wait.polls % POLLS_BETWEEN_REPORTS != 0)
        return true;
    if (!wait.call)
        wait.call = TT_GPU_AT(const tt_gpu_call, wait.work, wait.queue->calls);
    sync_with_host(wait.queue, &wait.call->signature, wait.peer, 0);
    return !load_relaxed(&wait.queue->state->aborted);
}

/* False if the call is aborted. */
TT_DEVICE bool may_poll_again(data_wait *wait)
{
    return ++wait->polls < QUICK_POLLS || keep_waiting(*wait);
}

TT_DEVICE void end_wait(const data_wait *wait)
{
    if (wait->polls >= POLLS_BETWEEN_REPORTS)
        store_relaxed(&page_of(wait->queue->pages, wait->queue->local_rank)->waiting, 0);
}

TT_DEVICE data_wait wait_for(const job_view *w)
{
    data_wait wait = {w->queue, w->call, NULL, w->planned ? w->planned->index : 0U, 0};
    return wait;
}

/* Up to a pack of an operand, from a multiple of 4. If it has not arrived, `late` becomes 1 + that
 * operand. */
TT_DEVICE pack load_flagged(const job_view *w, uint32_t operand, uint64_t at, unsigned bytes,
                            uint32_t *late)
{
    const uint64_t *from = (const uint64_t *)(w->operands[operand] + 2 * at);
    uint32_t flag = flag_for(w->infos[operand].count);
    uint64_t words[4];
    TT_UNROLL
    for (unsigned i = 0; i < 4; i++)
        words[i] = 4 * i < bytes ? load_relaxed(from + i) : (uint64_t)flag << 32;
    TT_UNROLL
    for (unsigned i = 0; i < 4; i++)
        *late = words[i] >> 32 != flag ? 1 + operand : *late;
    pack value = {(uint32_t)words[0] | words[1] << 32, (uint32_t)words[2] | words[3] << 32};
    return value;
}

/* For load_flagged's `late`. False if the call is aborted. */
TT_DEVICE bool may_load_again(const job_view *w, uint32_t late, data_wait *wait)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only a plan's operands are flagged */
    wait->peer = w->planned[late - 1].index;
    return may_poll_again(wait);
}

TT_DEVICE void store_flagged(const job_view *w, uint32_t operand, uint64_t at, unsigned bytes,
                             pack value)
{
    uint64_t *to = (uint64_t *)(w->operands[operand] + 2 * at);
    TT_UNROLL
    for (unsigned i = 0; i < 4; i++) {
        pack line = line_of(i < 2 ? value.lower : value.upper, flag_for(w->infos[operand].count));
        if (4 * i < bytes)
            store_relaxed(to + i, i % 2 ? line.upper : line.lower);
    }
}

#endif
