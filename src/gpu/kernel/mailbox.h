/* The pinned host memory through which a stream, its courier kernels and a proxy thread talk. */
#ifndef TT_GPU_KERNEL_MAILBOX_H
#define TT_GPU_KERNEL_MAILBOX_H

#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>

#define TT_GPU_COURIER_BLOCKS 16
#define TT_GPU_COURIER_THREADS 512
#define TT_GPU_ERRANDS 2048

/* In `go`. The stream clears the lower half after each job, so the second of these persists. */
#define TT_GPU_JOB_OVER (UINT64_C(1) << 30)
#define TT_GPU_ALL_JOBS_OVER (UINT64_C(1) << 32)

/* In `posted`: the next courier makes its stream fail. */
#define TT_GPU_DOOMED UINT64_MAX

/* A copy. Errands that touch the same byte of a caller's buffer take effect in order. */
typedef struct {
    char *to;
    const char *from;
    uint64_t bytes;
    uint64_t anchor; /* whichever of the two addresses is the caller's */
} tt_gpu_errand;

typedef struct {
    alignas(
        64) uint64_t arrival;    /* the job that the stream has reached, until the proxy takes it */
    alignas(64) uint64_t go;     /* how many of that job's couriers may start */
    alignas(64) uint64_t posted; /* errands, ever */
    struct {
        alignas(64) uint64_t done; /* the errands of which this block has done its part */
    } blocks[TT_GPU_COURIER_BLOCKS];
    tt_gpu_errand errands[TT_GPU_ERRANDS];
} tt_gpu_mailbox;

typedef struct {
    tt_gpu_mailbox *mailbox;
    bool stays; /* until the job is over; otherwise it does the errands that it finds */
} tt_gpu_courier;

#endif
