/* The part of CUDA's driver interface that Tutti uses, declared here so that no CUDA header is
 * needed. Handles and device addresses are all the size of a pointer; 0 is success. */
#ifndef TT_GPU_DEVICE_DRIVER_API_H
#define TT_GPU_DEVICE_DRIVER_API_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    unsigned char bytes[64];
} tt_cuda_ipc_handle;

typedef struct {
    int operation;
    void *address;
    uint64_t value;
    unsigned flags;
    uint64_t unused[2];
} tt_cuda_memory_operation;

typedef struct {
    size_t unused_origin[2];
    int memory;
    const void *unused_host;
    const void *address;
    void *unused_array;
    size_t pitch;
} tt_cuda_rows;

typedef struct {
    tt_cuda_rows from;
    tt_cuda_rows to;
    size_t row_bytes;
    size_t rows;
} tt_cuda_row_copy;

enum {
    TT_CUDA_OUT_OF_MEMORY = 2,
    TT_CUDA_NOT_READY = 600,
    TT_CUDA_PEER_ALREADY_ENABLED = 704,

    TT_CUDA_DEVICE_SMS = 16,
    TT_CUDA_DEVICE_MAJOR = 75,
    TT_CUDA_DEVICE_READS_PAGEABLE = 88,

    TT_CUDA_POINTER_MEMORY_TYPE = 2,
    TT_CUDA_POINTER_ON_DEVICE = 3,
    TT_CUDA_POINTER_MANAGED = 8,
    TT_CUDA_POINTER_ORDINAL = 9,
    TT_CUDA_POINTER_EXPORTABLE = 10,
    TT_CUDA_HOST_MEMORY = 1,
    TT_CUDA_DEVICE_MEMORY = 2,
    TT_CUDA_ANY_MEMORY = 4,

    TT_CUDA_WAIT_32 = 1,
    TT_CUDA_WRITE_32 = 2,
    TT_CUDA_WAIT_64 = 4,
    TT_CUDA_WRITE_64 = 5,
    TT_CUDA_AT_LEAST = 0, /* in the cyclic sense */
    TT_CUDA_EQUAL = 1,

    TT_CUDA_STREAM_NON_BLOCKING = 1,
    TT_CUDA_EVENT_NO_TIMING = 2,
    TT_CUDA_EVENT_EXTERNAL = 1,
    TT_CUDA_CAPTURE_RELAXED = 2,
    TT_CUDA_HOST_PORTABLE_MAPPED = 3,
    TT_CUDA_IPC_ENABLE_PEER = 1,
    TT_CUDA_USER_OBJECT_NO_SYNC = 1,
    TT_CUDA_USER_OBJECT_MOVE = 1
};

#define TT_CUDA_LEGACY_STREAM ((void *)1)
#define TT_CUDA_PER_THREAD_STREAM ((void *)2)

#define TT_CUDA_FUNCTIONS(X)                                                                       \
    X(cuInit, unsigned flags)                                                                      \
    X(cuGetErrorString, int result, const char **text)                                             \
    X(cuDeviceGetCount, int *count)                                                                \
    X(cuDeviceGetAttribute, int *value, int attribute, int device)                                 \
    X(cuDeviceGetUuid_v2, unsigned char *uuid, int device)                                         \
    X(cuDeviceGetPCIBusId, char *text, int capacity, int device)                                   \
    X(cuDevicePrimaryCtxRetain, void **context, int device)                                        \
    X(cuCtxGetCurrent, void **context)                                                             \
    X(cuCtxPushCurrent_v2, void *context)                                                          \
    X(cuCtxPopCurrent_v2, void **context)                                                          \
    X(cuCtxGetDevice, int *device)                                                                 \
    X(cuCtxGetId, void *context, uint64_t *id)                                                     \
    X(cuCtxEnablePeerAccess, void *peer, unsigned flags)                                           \
    X(cuThreadExchangeStreamCaptureMode, int *mode)                                                \
    X(cuModuleLoadData, void **module, const void *image)                                          \
    X(cuModuleGetFunction, void **function, void *module, const char *name)                        \
    X(cuLaunchKernel, void *function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,       \
      unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared, void *stream,     \
      void **arguments, void **extra)                                                              \
    X(cuMemAlloc_v2, void **memory, size_t bytes)                                                  \
    X(cuMemFree_v2, void *memory)                                                                  \
    X(cuMemsetD8Async, void *memory, unsigned char value, size_t bytes, void *stream)              \
    X(cuMemcpyAsync, void *to, const void *from, size_t bytes, void *stream)                       \
    X(cuMemcpy2DAsync_v2, const tt_cuda_row_copy *copy, void *stream)                              \
    X(cuMemGetAddressRange_v2, void **base, size_t *bytes, const void *address)                    \
    X(cuMemHostRegister_v2, void *memory, size_t bytes, unsigned flags)                            \
    X(cuMemHostUnregister, void *memory)                                                           \
    X(cuMemHostGetDevicePointer_v2, void **on_device, void *memory, unsigned flags)                \
    X(cuPointerGetAttribute, void *value, int attribute, const void *address)                      \
    X(cuIpcGetMemHandle, tt_cuda_ipc_handle *handle, void *memory)                                 \
    X(cuIpcOpenMemHandle_v2, void **memory, tt_cuda_ipc_handle handle, unsigned flags)             \
    X(cuIpcCloseMemHandle, void *memory)                                                           \
    X(cuStreamCreate, void **stream, unsigned flags)                                               \
    X(cuStreamDestroy_v2, void *stream)                                                            \
    X(cuStreamQuery, void *stream)                                                                 \
    X(cuStreamGetId, void *stream, uint64_t *id)                                                   \
    X(cuStreamGetCtx, void *stream, void **context)                                                \
    X(cuStreamGetCaptureInfo_v2, void *stream, int *status, uint64_t *id, void **graph,            \
      const void **nodes, size_t *node_count)                                                      \
    X(cuStreamWaitEvent, void *stream, void *event, unsigned flags)                                \
    X(cuStreamBatchMemOp_v2, void *stream, unsigned count, tt_cuda_memory_operation *operations,   \
      unsigned flags)                                                                              \
    X(cuUserObjectCreate, void **object, void *argument, void (*destroy)(void *),                  \
      unsigned references, unsigned flags)                                                         \
    X(cuUserObjectRelease, void *object, unsigned references)                                      \
    X(cuGraphRetainUserObject, void *graph, void *object, unsigned references, unsigned flags)     \
    X(cuEventCreate, void **event, unsigned flags)                                                 \
    X(cuEventDestroy_v2, void *event)                                                              \
    X(cuEventRecordWithFlags, void *event, void *stream, unsigned flags)                           \
    X(cuEventSynchronize, void *event)                                                             \
    X(cuEventQuery, void *event)

#endif
