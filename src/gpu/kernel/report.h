/* What a waiting kernel tells the host. One thread calls each of these. */
#ifndef TT_GPU_KERNEL_REPORT_H
#define TT_GPU_KERNEL_REPORT_H

#include "gpu/kernel/types.h"

TT_DEVICE tt_gpu_page *page_of(char *pages, uint64_t local_rank)
{
    return (tt_gpu_page *)(pages + local_rank * TT_PAGE);
}

/* `doorbell` is 1 + a local index, or 0 for none. */
TT_DEVICE void ring_doorbell(char *pages, uint64_t doorbell)
{
    if (doorbell)
        store_relaxed(&page_of(pages, doorbell - 1)->doorbell, 1);
}

/* As tt_seqlock_write, but the caller keeps the version, since host memory is slow to read. */
TT_DEVICE void publish(uint64_t *record, uint64_t version, tt_gpu_stall stall, uint64_t *flag)
{
    uint64_t words[TT_GPU_STALL_WORDS];
    memcpy(words, &stall, sizeof words);
    store_relaxed(&record[0], version + 1);
    fence(TT_GPU_SCOPE_SYSTEM);
    for (size_t i = 0; i < TT_GPU_STALL_WORDS; i++)
        store_relaxed(&record[1 + i], words[i]);
    store_release(&record[0], version + 2, TT_GPU_SCOPE_SYSTEM);
    store_release(flag, 1, TT_GPU_SCOPE_SYSTEM);
}

/* Reports a wait, and obeys the abort flag. Any of a rank's waits will do, so one thread at a time
 * does it. An attempt that parks, and so has a `doorbell`, keeps the lock and reports only once. */
TT_DEVICE_NOINLINE void sync_with_host(const tt_gpu_work_queue *queue, const tt_signature *call,
                                       uint64_t peer, uint64_t doorbell)
{
    tt_gpu_state *state = queue->state;
    tt_gpu_page *page = page_of(queue->pages, queue->local_rank);
    if (!try_lock(&state->stall_lock))
        return;
    uint64_t abort_flag = load_relaxed(&page->abort_flag);
    if (abort_flag == TT_GPU_ABORT_FAIL)
        trap();
    if (abort_flag == TT_GPU_ABORT_NONE) {
        tt_gpu_stall stall = {*call, 0, 0, 0, peer, load_relaxed(&state->progress)};
        publish(page->stall, add_relaxed(&state->stall_version, 2), stall, &page->waiting);
    } else {
        store_relaxed(&state->aborted, 1);
        ring_doorbell(queue->pages, doorbell);
    }
    /* Release: pairs with try_lock, for the record. */
    if (!doorbell)
        store_release(&state->stall_lock, 0, TT_GPU_SCOPE_GPU);
}

/* Only a rank's first mismatch is kept. */
TT_DEVICE void report_mismatch(const tt_gpu_work_queue *queue, const tt_gpu_stall *mismatch)
{
    tt_gpu_page *page = page_of(queue->pages, queue->local_rank);
    if (try_lock(&queue->state->mismatch_lock))
        publish(page->mismatch, 0, *mismatch, &page->mismatched);
}

#endif
