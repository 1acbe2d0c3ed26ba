/* The kernel that copies for a proxy thread. A byte of the caller's is always copied by the same
 * thread, chosen by address, so errands keep their order although blocks never wait for each
 * other. */
#ifndef TT_GPU_KERNEL_COURIER_H
#define TT_GPU_KERNEL_COURIER_H

#include "gpu/kernel/job.h"
#include "gpu/kernel/mailbox.h"

#define PACKS_IN_FLIGHT 4
#define ERRANDS_AT_ONCE 128

typedef struct {
    uint64_t done;
    uint64_t posted;
    bool leaving;
    tt_gpu_errand errands[ERRANDS_AT_ONCE];
} courier_memory;

/* In both, `own` is the anchor's address of this thread's first pack in a tile. */
TT_DEVICE void carry_whole_tile(const tt_gpu_errand *errand, uint64_t own)
{
    uint64_t offset = own - errand->anchor;
    uint64_t stride = (uint64_t)thread_count() * PACK_BYTES;
    pack packs[PACKS_IN_FLIGHT];
    TT_UNROLL
    for (unsigned i = 0; i < PACKS_IN_FLIGHT; i++)
        packs[i] = load_aligned(errand->from + offset + i * stride);
    TT_UNROLL
    for (unsigned i = 0; i < PACKS_IN_FLIGHT; i++)
        store_aligned(errand->to + offset + i * stride, packs[i]);
}

TT_DEVICE void carry_any_tile(const tt_gpu_errand *errand, uint64_t own)
{
    TT_NO_UNROLL
    for (unsigned i = 0; i < PACKS_IN_FLIGHT; i++, own += (uint64_t)thread_count() * PACK_BYTES) {
        uint64_t start = TT_MAX(own, errand->anchor);
        uint64_t end = TT_MIN(own + PACK_BYTES, errand->anchor + errand->bytes);
        uint64_t offset = start - errand->anchor;
        unsigned bytes = (unsigned)(end - start);
        if (start < end)
            store_some(errand->to + offset, bytes, load_some(errand->from + offset, bytes));
    }
}

TT_DEVICE void carry(tt_gpu_errand errand)
{
    uint64_t tile_bytes = (uint64_t)thread_count() * PACKS_IN_FLIGHT * PACK_BYTES;
    uint64_t sweep = tile_bytes * block_count();
    uint64_t end = errand.anchor + errand.bytes;
    bool aligned = ((uintptr_t)errand.to - (uintptr_t)errand.from) % PACK_BYTES == 0;
    for (uint64_t tile = errand.anchor / sweep * sweep + block_index() * tile_bytes;
         warp_uniform(tile < end); tile += sweep) {
        uint64_t own = tile + (uint64_t)thread_index() * PACK_BYTES;
        if (warp_uniform(aligned && tile >= errand.anchor && tile + tile_bytes <= end))
            carry_whole_tile(&errand, own);
        else if (warp_uniform(tile + tile_bytes > errand.anchor))
            carry_any_tile(&errand, own);
    }
}

/* One thread. Acquire: `posted` is final once the job is over, and publishes the errands' data. */
TT_DEVICE void look_for_errands(const tt_gpu_courier *courier, courier_memory *shared)
{
    const tt_gpu_mailbox *mailbox = courier->mailbox;
    for (;; relax()) {
        shared->leaving =
            !courier->stays || load_acquire(&mailbox->go, TT_GPU_SCOPE_SYSTEM) >= TT_GPU_JOB_OVER;
        shared->posted = load_acquire(&mailbox->posted, TT_GPU_SCOPE_SYSTEM);
        if (shared->posted == TT_GPU_DOOMED)
            trap();
        if (shared->leaving || shared->posted != shared->done)
            return;
    }
}

TT_DEVICE void run_errands(tt_gpu_mailbox *mailbox, courier_memory *shared, uint64_t first,
                           unsigned count)
{
    for (unsigned i = thread_index(); i < count; i += thread_count())
        shared->errands[i] = mailbox->errands[(first + i) % TT_GPU_ERRANDS];
    block_sync();
    for (unsigned i = 0; warp_uniform(i < count); i++)
        carry(shared->errands[i]);
    block_sync();
    if (thread_index() != 0)
        return;
    shared->done = first + count;
    /* Release: the whole block's copies come first, through its barrier. */
    store_release(&mailbox->blocks[block_index()].done, shared->done, TT_GPU_SCOPE_SYSTEM);
}

TT_DEVICE void run_courier(const tt_gpu_courier *courier, courier_memory *shared)
{
    if (thread_index() == 0)
        shared->done = load_relaxed(&courier->mailbox->blocks[block_index()].done);
    for (bool leaving = false; warp_uniform(!leaving);) {
        if (thread_index() == 0)
            look_for_errands(courier, shared);
        block_sync();
        uint64_t posted = shared->posted;
        leaving = shared->leaving;
        for (uint64_t next = shared->done; warp_uniform(next < posted); next += ERRANDS_AT_ONCE)
            run_errands(courier->mailbox, shared, next,
                        (unsigned)TT_MIN(posted - next, ERRANDS_AT_ONCE));
        block_sync();
    }
}

#endif
