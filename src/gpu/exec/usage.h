/* The bytes that a rank has taken of one kind of memory. Relaxed: they are only reported. */
#ifndef TT_GPU_EXEC_USAGE_H
#define TT_GPU_EXEC_USAGE_H

#include <stdatomic.h>
#include <stddef.h>

/* By what a suspension does, or has done, with them. */
typedef enum { TT_GPU_FIXED, TT_GPU_RELEASABLE, TT_GPU_RELEASED, TT_GPU_USES } tt_gpu_use;

typedef struct {
    _Atomic size_t bytes[TT_GPU_USES];
} tt_gpu_usage;

static inline void tt_gpu_usage_add(tt_gpu_usage *usage, tt_gpu_use use, size_t bytes)
{
    atomic_fetch_add_explicit(&usage->bytes[use], bytes, memory_order_relaxed);
}

static inline void tt_gpu_usage_remove(tt_gpu_usage *usage, tt_gpu_use use, size_t bytes)
{
    atomic_fetch_sub_explicit(&usage->bytes[use], bytes, memory_order_relaxed);
}

static inline void tt_gpu_usage_move(tt_gpu_usage *usage, tt_gpu_use from, tt_gpu_use to,
                                     size_t bytes)
{
    tt_gpu_usage_remove(usage, from, bytes);
    tt_gpu_usage_add(usage, to, bytes);
}

static inline size_t tt_gpu_usage_read(const tt_gpu_usage *usage, tt_gpu_use use)
{
    return atomic_load_explicit(&usage->bytes[use], memory_order_relaxed);
}

#endif
