/* A job as seen by the threads that run it, and the loads and stores that its loops share. */
#ifndef TT_GPU_KERNEL_JOB_H
#define TT_GPU_KERNEL_JOB_H

#include "gpu/kernel/types.h"

#define PACK_BYTES TT_GPU_PACK_BYTES

/* How an operand of a plan's step is stored. */
enum {
    WIDE = 1,   /* in the accumulator's type */
    SCALED = 2, /* it has yet to be multiplied by the scalar */
    FLAGGED = 4 /* it is a slot of the flagged protocol */
};

typedef struct {
    alignas(8) uint32_t count; /* of its FIFO's end */
    uint32_t length;           /* of its step, in units */
} operand_info;

typedef struct {
    tt_gpu_job job;
    char *const *operands;
    const tt_gpu_scalar *scalars; /* a direct job has one for each source, or NULL */
    /* For a step of a plan; NULL in a direct job. */
    const tt_gpu_operand *planned;
    const operand_info *infos;
    const tt_gpu_work_queue *queue;
    const tt_gpu_call *call;
    bool has_output;  /* its first destination is no message */
    bool flagged;     /* its messages are */
    uint32_t thread;  /* this thread's index among them */
    uint32_t threads; /* whole warps */
} job_view;

TT_DEVICE unsigned format_for(const tt_gpu_operand *operand, unsigned op)
{
    if (tt_gpu_is_wide(operand, op))
        return WIDE;
    return op == TT_OP_PREMUL_SUM && operand->form == TT_RAW ? SCALED : 0;
}

TT_DEVICE unsigned format_of(const job_view *w, uint32_t operand)
{
    if (!w->planned)
        return w->scalars ? SCALED : 0;
    bool flagged = w->flagged && w->planned[operand].space == TT_PEER;
    return format_for(&w->planned[operand], w->job.op) | (flagged ? FLAGGED : 0);
}

TT_DEVICE const tt_gpu_scalar *scalar_of(const job_view *w, uint32_t source)
{
    return w->planned ? &w->call->scalar : w->scalars + source;
}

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
