/* The direct kernel: it runs jobs on the buffers of ranks that share a context, and never waits. */
#ifndef TT_GPU_KERNEL_DIRECT_H
#define TT_GPU_KERNEL_DIRECT_H

#include "gpu/kernel/combine.h"
#include "gpu/kernel/finish.h"
#include "gpu/kernel/stats.h"
#include "gpu/kernel/tree.h"

TT_DEVICE const tt_gpu_job *job_of_tile(const tt_gpu_job *jobs, uint32_t count, uint64_t tile)
{
    while (count > 1) {
        uint32_t half = count / 2;
        bool beyond = jobs[half].first_tile <= tile;
        jobs += beyond ? half : 0;
        count = beyond ? count - half : half;
    }
    return jobs;
}

TT_DEVICE void run_tile(const char *work, uint64_t tile)
{
    const tt_gpu_work_header *header = TT_GPU_AT(const tt_gpu_work_header, work, 0);
    job_view w;
    w.job =
        *job_of_tile(TT_GPU_AT(const tt_gpu_job, work, header->items), header->item_count, tile);
    w.operands = TT_GPU_AT(char *const, work, w.job.operands);
    w.scalars = w.job.scalars ? TT_GPU_AT(const tt_gpu_scalar, work, w.job.scalars) : NULL;
    w.planned = NULL;
    w.infos = NULL;
    w.queue = NULL;
    w.call = NULL;
    w.flagged = false;
    w.has_output = false;
    w.thread = thread_index();
    w.threads = thread_count();
    uint64_t units = header->tile_bytes / tt_gpu_job_unit(&w.job);
    uint64_t begin = (tile - w.job.first_tile) * units;
    uint64_t end = TT_MIN(begin + units, w.job.count);
    uint64_t start = header->profiles ? cycles() : 0;
    if (warp_uniform(w.job.action == TT_GPU_TREE))
        run_tree_job(work, w.job, begin, end);
    else
        combine(&w, begin, end, true);
    if (warp_uniform(header->profiles != NULL) && thread_index() == 0) {
        tt_total tile_total = {1, (end - begin) * tt_gpu_job_unit(&w.job), cycles() - start};
        count_primitive(header->profiles,
                        TT_COPIES | (w.job.action >= TT_GPU_REDUCE ? TT_REDUCES : 0), tile_total);
    }
}

/* An aborted rank's input may be an unfinished result, so the abort spreads to the whole launch. */
TT_DEVICE void finish_ranks(const tt_gpu_rank *ranks, uint32_t count,
                            const tt_gpu_launch_state *launch)
{
    bool any_aborted = false;
    for (uint32_t i = thread_index(); i < count; i += thread_count()) {
        any_aborted |= load_relaxed(&ranks[i].state->aborted) != 0;
        count_time(&ranks[i], time_so_far(&ranks[i]), load_relaxed(&launch->began));
    }
    any_aborted = block_any(any_aborted);
    for (uint32_t i = thread_index(); i < count; i += thread_count()) {
        if (any_aborted)
            store_relaxed(&ranks[i].state->aborted, 1);
        finish_rank(&ranks[i], any_aborted);
    }
}

TT_DEVICE void run_direct(const tt_gpu_arguments *arguments)
{
    const char *work = arguments->uploaded ? arguments->uploaded : arguments->work;
    const tt_gpu_work_header *header = TT_GPU_AT(const tt_gpu_work_header, work, 0);
    if (!header->begun && block_index() == 0 && thread_index() == 0)
        record_start_time(header->launch);
    for (uint64_t tile = block_index(); tile < header->tiles; tile += block_count())
        run_tile(work, tile);
    block_sync();
    if (block_any(thread_index() == 0 && exit_block(header->launch, 0)))
        finish_ranks(tt_gpu_ranks_in(work), header->rank_count, header->launch);
}

#endif
