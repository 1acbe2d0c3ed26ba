/* What kernels count for tutti_stats. One thread calls each of these. */
#ifndef TT_GPU_KERNEL_STATS_H
#define TT_GPU_KERNEL_STATS_H

#include "gpu/kernel/types.h"

/* Relaxed: exit_block publishes it to the last block. */
TT_DEVICE void record_start_time(tt_gpu_launch_state *launch)
{
    store_relaxed(&launch->began, nanoseconds());
}

TT_DEVICE uint64_t time_so_far(const tt_gpu_rank *rank)
{
    return load_relaxed(&rank->state->times[rank->timer]);
}

/* The GPU keeps a copy of the sum, since reading host memory would delay the completion. */
TT_DEVICE void count_time(const tt_gpu_rank *rank, uint64_t so_far, uint64_t began)
{
    uint64_t sum = so_far + nanoseconds() - began;
    store_relaxed(&rank->state->times[rank->timer], sum);
    store_relaxed(&rank->page->times[rank->timer], sum);
}

TT_DEVICE_NOINLINE void count_primitive(tt_gpu_profile *profiles, unsigned primitive, tt_total more)
{
    tt_total *total = &profiles[block_index() % TT_MAX_CHANNELS].primitives[primitive];
    add_relaxed(&total->calls, more.calls);
    add_relaxed(&total->bytes, more.bytes);
    add_relaxed(&total->time, more.time);
}

TT_DEVICE void count_channel_wait(tt_gpu_profile *profiles, uint32_t channel, uint64_t time)
{
    add_relaxed(&profiles[channel].waits.calls, 1);
    add_relaxed(&profiles[channel].waits.time, time);
}

#endif
