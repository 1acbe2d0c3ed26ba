/* The CUDA contexts that this process's ranks use, each with Tutti's kernels loaded. */
#ifndef TT_GPU_DEVICE_CONTEXT_H
#define TT_GPU_DEVICE_CONTEXT_H

#include "gpu/device/driver.h"

typedef enum {
    TT_KERNEL_DIRECT,
    TT_KERNEL_NARROW,
    TT_KERNEL_WIDE,
    TT_KERNEL_STAGED,
    TT_KERNEL_CARRY,
    TT_KERNEL_UPLOAD,
    TT_KERNEL_FINISH,
    TT_KERNEL_COUNT
} tt_kernel;

/* It lasts as long as the process, and never changes. */
typedef struct tt_gpu_context {
    const struct tt_gpu_context *next;
    void *handle;
    uint64_t id; /* unlike the handle, never used again for another context */
    tt_cuda_device device;
    void *kernels[TT_KERNEL_COUNT];
} tt_gpu_context;

/* The embedded fat binary, which is empty in a build without nvcc. */
extern const bool tt_gpu_has_kernels;
extern const unsigned char tt_gpu_image[];

tutti_status tt_gpu_context_get(void *handle, const tt_gpu_context **context);

/* The newest context on that device, or NULL. It never waits. */
const tt_gpu_context *tt_gpu_context_find(const unsigned char uuid[16]);

/* The calling thread's context; else that of the GPU which holds `address`, or of the first GPU. */
tutti_status tt_gpu_context_guess(const void *address, void **handle);

#endif
