/* A job as seen by the threads that run it, and the loads and stores that its loops share. */
#ifndef TT_GPU_KERNEL_JOB_H
#define TT_GPU_KERNEL_JOB_H

#include "gpu/kernel/types.h"

#define PACK_BYTES TT_GPU_PACK_BYTES

typedef struct {
    tt_gpu_job job;
    char *const *operands;
    const tt_gpu_form *forms; /* NULL if all sources are plain */
    uint32_t thread;          /* this thread's index among them */
    uint32_t threads;         /* whole warps */
} job_view;

TT_DEVICE char *destination_of(const job_view *w, uint32_t index)
{
    return w->operands[w->job.sources + index];
}

TT_DEVICE pack load_pack(const char *at, bool aligned)
{
    return aligned ? load_aligned(at) : load_misaligned(at);
}

TT_DEVICE void store_pack(char *at, pack value, bool aligned)
{
    if (aligned || (uintptr_t)at % PACK_BYTES == 0)
        store_aligned(at, value);
    else
        store_misaligned(at, value);
}

/* The first `bytes` of a pack, at any address; the rest are zero. */
TT_DEVICE pack load_some(const char *at, unsigned bytes)
{
    if (bytes == PACK_BYTES)
        return load_pack(at, (uintptr_t)at % PACK_BYTES == 0);
    pack value = {0, 0};
    if (bytes == 8 && (uintptr_t)at % 8 == 0) {
        value.lower = *(const uint64_t *)at;
    } else if (bytes == 4 && (uintptr_t)at % 4 == 0) {
        value.lower = *(const uint32_t *)at;
    } else {
        for (unsigned i = bytes; i-- > 0;) {
            value.upper = value.upper << 8 | value.lower >> 56;
            value.lower = value.lower << 8 | (uint8_t)at[i];
        }
    }
    return value;
}

TT_DEVICE void store_some(char *at, unsigned bytes, pack value)
{
    if (bytes == PACK_BYTES) {
        store_pack(at, value, false);
    } else if (bytes == 8 && (uintptr_t)at % 8 == 0) {
        *(uint64_t *)at = value.lower;
    } else if (bytes == 4 && (uintptr_t)at % 4 == 0) {
        *(uint32_t *)at = (uint32_t)value.lower;
    } else {
        TT_NO_UNROLL
        for (unsigned i = 0; i < bytes; i++) {
            at[i] = (char)value.lower;
            value.lower = value.lower >> 8 | value.upper << 56;
            value.upper >>= 8;
        }
    }
}

#endif
