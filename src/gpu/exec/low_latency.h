/* Describes a launch for gpu/kernel/low_latency.h, if it suits that. */
#ifndef TT_GPU_EXEC_LOW_LATENCY_H
#define TT_GPU_EXEC_LOW_LATENCY_H

#include "gpu/exec/work_buffer.h"

#define TT_GPU_MAX_LINKS TT_GPU_STAGED_WARPS

typedef struct {
    tt_gpu_low_latency call;
    tt_gpu_link links[TT_GPU_MAX_LINKS];
    uint32_t link_count;
} tt_gpu_low_latency_launch;

/* For a work buffer with one rank's queues, each of one call that is `low_latency`. False if they
 * do not fit the three phases. Otherwise it sets the queues' `groups_before`. */
bool tt_gpu_low_latency_describe(tt_gpu_low_latency_launch *launch, int rank, const char *work,
                                 tt_gpu_work_queue *queues, size_t queue_count);

/* Sets the call's `warp_bits`, and pads the links. Returns the logarithm of a block's warps. */
unsigned tt_gpu_low_latency_divide(tt_gpu_low_latency_launch *launch);

#endif
