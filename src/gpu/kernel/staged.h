/* The staged kernel, which runs plans over FIFOs: its start, and its end. */
#ifndef TT_GPU_KERNEL_STAGED_H
#define TT_GPU_KERNEL_STAGED_H

#include "gpu/kernel/low_latency.h"
#include "gpu/kernel/schedule.h"

#define STAGGER_NANOSECONDS 5000

TT_DEVICE const tt_gpu_work_header *header_of(const char *work)
{
    return TT_GPU_AT(const tt_gpu_work_header, work, 0);
}

/* The last block's thread, in an attempt that may park. Once the work is done, the remaining
 * attempts pass. They also do in a stall, since a stream that waits for its doorbell holds up the
 * other streams in its hardware queue. */
TT_DEVICE void end_attempt(const tt_gpu_work_header *header, const tt_gpu_rank *ranks, bool done)
{
    for (uint32_t i = 0; i < header->rank_count; i++)
        store_relaxed(&ranks[i].state->stall_lock, 0);
    store_relaxed(&header->launch->complete, done);
    if (done || load_relaxed(&ranks[0].page->stalled))
        store_relaxed(&ranks[0].page->doorbell, 1);
}

/* The last block's thread, in the last attempt. The next call may start as soon as this sets the
 * completion flag. */
TT_DEVICE void complete_launch(const tt_gpu_work_header *header, const tt_gpu_rank *ranks,
                               uint32_t count, const block_shared *shared, bool delayed)
{
    if (delayed)
        stop_waiting(header->launch);
    for (uint32_t i = 0; i < count; i++) {
        if (delayed)
            store_relaxed(&ranks[i].page->waiting, 0);
        /* Relaxed: it only lets the proxy sleep. */
        if (ranks[i].proxied)
            store_relaxed(&ranks[i].page->proxied_launches,
                          add_relaxed(&ranks[i].state->proxied_launches, 1) + 1);
        count_time(&ranks[i], i == 0 ? shared->time_so_far : time_so_far(&ranks[i]), shared->began);
        finish_rank(&ranks[i], delayed);
    }
}

/* An inline work buffer is copied to shared memory, where the fences of a wait do not evict it. */
TT_DEVICE const char *load_work_buffer(const tt_gpu_arguments *arguments, block_shared *shared)
{
    TT_NO_UNROLL
    for (uint32_t at = thread_index() * PACK_BYTES; at < arguments->bytes;
         at += thread_count() * PACK_BYTES)
        store_aligned(shared->work + at, load_aligned(as_global(arguments->work) + at));
    if (thread_index() < header_of(arguments->work)->workers) {
        worker_shared first = {NO_PEER, cycles(), false};
        shared->workers[thread_index()] = first;
    }
    block_sync();
    return arguments->uploaded ? arguments->uploaded : shared->work;
}

/* Workers with equal work stay in step, so they would all wait for their fences at once and leave
 * the memory idle. Starting them apart gains about 7% in a long call. */
TT_DEVICE void stagger(const worker *self)
{
    uint64_t start = nanoseconds();
    while (warp_uniform(nanoseconds() - start < self->index * STAGGER_NANOSECONDS))
        relax();
}

/* Not earlier: the next kernel would hold multiprocessors while this one waits for a peer. */
TT_DEVICE uint64_t leave(tt_gpu_launch_state *launch, uint64_t outcome)
{
    allow_next_kernel();
    return thread_index() == 0 ? exit_block(launch, outcome) : 0;
}

/* After the low-latency path it `resumes`. */
TT_DEVICE void run_general(const tt_gpu_arguments *arguments, block_shared *shared, bool resumes)
{
    const char *work = load_work_buffer(arguments, shared);
    const tt_gpu_work_header *header = header_of(arguments->work);
    bool first = arguments->attempt == 0;
    bool parks = arguments->attempt + 1 < arguments->attempts;
    channel_view at = {
        this_worker(header, shared),          header_of(shared->work), work, NULL, NULL, NULL, 0, 0,
        parks ? 1 + header->doorbell_rank : 0};
    await_previous_kernel();
    if (!resumes && thread_index() == 0) {
        shared->began = first ? nanoseconds() : load_relaxed(&header->launch->began);
        shared->time_so_far = time_so_far(tt_gpu_ranks_in(arguments->work));
    }
    if (first && parks && block_index() == 0 && thread_index() == 0)
        record_start_time(header->launch);

    add_to_running(header->launch, 1);
    if (warp_uniform(header->staggers))
        stagger(&at.self);
    bool has_work = first || !load_relaxed(&header->launch->complete);
    uint64_t outcome = run_worker(shared, &at, first && !resumes, has_work);
    outcome |= resumes ? DELAYED_BLOCK : 0;
    add_to_running(header->launch, -1);
    uint64_t exits = leave(header->launch, outcome);
    if (exits != 0 && parks)
        end_attempt(header, tt_gpu_ranks_in(work), exits % DELAYED_BLOCK < UNFINISHED_BLOCK);
    else if (exits != 0)
        complete_launch(header, tt_gpu_ranks_in(work), header->rank_count, shared,
                        exits >= DELAYED_BLOCK || !first);
}

TT_DEVICE void run_staged(const tt_gpu_arguments *arguments, block_shared *shared)
{
    const tt_gpu_work_header *header = header_of(arguments->work);
    const tt_gpu_rank *rank = tt_gpu_ranks_in(arguments->work);
    if (header->low_latency.links) {
        const char *work = as_global(arguments->work);
        progress reached = run_low_latency(header, work, rank, shared);
        save_cursors(header, work, reached);
        if (warp_uniform(reached.phases == TT_GPU_PHASES)) {
            /* The exit's release must follow the cursors and the counts. */
            block_sync();
            uint64_t exits = leave(header->launch, 0);
            if (exits != 0)
                complete_launch(header, rank, 1, shared, exits >= DELAYED_BLOCK);
            return;
        }
    }
    run_general(arguments, shared, header->low_latency.links != 0);
}

#endif
