/* The driver's functions that the tests and the race need beyond the library's. */
#ifndef TESTS_GPU_CUDA_API_H
#define TESTS_GPU_CUDA_API_H

#include "gpu/device/driver_api.h"

enum { CUDA_CAPTURE_GLOBAL = 0, CUDA_CAPTURE_THREAD_LOCAL = 1, CUDA_MANAGED_GLOBAL = 1 };

#define TEST_CUDA_FUNCTIONS(X)                                                                     \
    TT_CUDA_FUNCTIONS(X)                                                                           \
    X(cuDeviceGet, int *device, int index)                                                         \
    X(cuCtxSetCurrent, void *context)                                                              \
    X(cuMemAllocAsync, void **memory, size_t bytes, void *stream)                                  \
    X(cuMemAllocManaged, void **memory, size_t bytes, unsigned flags)                              \
    X(cuMemGetInfo_v2, size_t *free_bytes, size_t *total_bytes)                                    \
    X(cuStreamSynchronize, void *stream)                                                           \
    X(cuStreamBeginCapture_v2, void *stream, int mode)                                             \
    X(cuStreamEndCapture, void *stream, void **graph)                                              \
    X(cuGraphInstantiateWithFlags, void **runnable, void *graph, unsigned long long flags)         \
    X(cuGraphDestroy, void *graph)                                                                 \
    X(cuGraphExecDestroy, void *runnable)                                                          \
    X(cuGraphLaunch, void *runnable, void *stream)

#endif
