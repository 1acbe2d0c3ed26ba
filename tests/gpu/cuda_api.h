/* The driver's functions that the tests and the race need beyond the library's. */
#ifndef TESTS_GPU_CUDA_API_H
#define TESTS_GPU_CUDA_API_H

#include "gpu/device/driver_api.h"

enum { CUDA_CAPTURE_GLOBAL = 0, CUDA_CAPTURE_THREAD_LOCAL = 1, CUDA_MANAGED_GLOBAL = 1 };
enum { CUDA_P2P_PERFORMANCE_RANK = 1, CUDA_P2P_ACCESS, CUDA_P2P_NATIVE_ATOMICS };

#define TEST_CUDA_FUNCTIONS(X)                                                                     \
    TT_CUDA_FUNCTIONS(X)                                                                           \
    X(cuDeviceGet, int *device, int index)                                                         \
    X(cuDeviceGetName, char *name, int capacity, int device)                                       \
    X(cuDeviceTotalMem_v2, size_t *bytes, int device)                                              \
    X(cuDeviceCanAccessPeer, int *can_access, int device, int peer)                                \
    X(cuDeviceGetP2PAttribute, int *value, int attribute, int device, int peer)                    \
    X(cuLaunchKernel, void *function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,       \
      unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared, void *stream,     \
      void **arguments, void **extra)                                                              \
    X(cuCtxSetCurrent, void *context)                                                              \
    X(cuMemAllocAsync, void **memory, size_t bytes, void *stream)                                  \
    X(cuMemAllocManaged, void **memory, size_t bytes, unsigned flags)                              \
    X(cuMemGetInfo_v2, size_t *free_bytes, size_t *total_bytes)                                    \
    X(cuStreamBeginCapture_v2, void *stream, int mode)                                             \
    X(cuStreamEndCapture, void *stream, void **graph)                                              \
    X(cuGraphInstantiateWithFlags, void **runnable, void *graph, unsigned long long flags)         \
    X(cuGraphDestroy, void *graph)                                                                 \
    X(cuGraphExecDestroy, void *runnable)                                                          \
    X(cuGraphLaunch, void *runnable, void *stream)

#endif
