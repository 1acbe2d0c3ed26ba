/* Refuses calls whose stream or buffers this rank's GPU cannot use. The driver's answers are
 * cached, since threads that query it at the same time contend for its locks. */
#ifndef TT_GPU_EXEC_CHECK_H
#define TT_GPU_EXEC_CHECK_H

#include "gpu/buffers.h"
#include "gpu/gpu.h"

#define TT_GPU_KNOWN_RANGES 16

typedef struct {
    void *stream; /* at first the default one, which every context has */
    tt_gpu_range ranges[TT_GPU_KNOWN_RANGES];
    unsigned oldest;
} tt_gpu_check_cache;

/* The rank's context is entered. */
tutti_status tt_gpu_check_arguments(tt_gpu *gpu, const tt_call *call);

#endif
