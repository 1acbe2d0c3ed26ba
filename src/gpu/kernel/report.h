/* What a waiting kernel tells the host. One thread calls each of these. */
#ifndef TT_GPU_KERNEL_REPORT_H
#define TT_GPU_KERNEL_REPORT_H

#include "gpu/kernel/fifo.h"

/* As tt_seqlock_write, but the caller keeps the version, since host memory is slow to read. */
TT_DEVICE_NOINLINE void publish(uint64_t *record, uint64_t version, tt_gpu_stall stall,
                                uint64_t *flag)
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

/* The caller holds the rank's `stall_lock`. */
TT_DEVICE void report_stall(const tt_gpu_work_queue *queue, const tt_signature *call, uint64_t peer)
{
    tt_gpu_state *state = queue->state;
    tt_gpu_page *page = page_of(queue->pages, queue->rank);
    tt_gpu_stall stall = {*call, 0, 0, 0, peer, load_relaxed(&state->progress)};
    publish(page->stall, add_relaxed(&state->stall_version, 2), stall, &page->waiting);
}

/* Only a rank's first mismatch is kept. */
TT_DEVICE void report_mismatch(const tt_gpu_work_queue *queue, const tt_gpu_stall *mismatch)
{
    tt_gpu_page *page = page_of(queue->pages, queue->rank);
    if (try_lock(&queue->state->mismatch_lock))
        publish(page->mismatch, 0, *mismatch, &page->mismatched);
}

#endif
