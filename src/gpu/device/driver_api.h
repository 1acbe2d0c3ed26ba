/* The part of CUDA's driver interface that Tutti uses, declared here so that no CUDA header is
 * needed. tests/gpu/declarations.c checks all of it against cuda.h. */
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
    void (*function)(void *argument);
    void *argument;
} tt_cuda_host_node;

typedef struct {
    uint32_t unused_header[24];
    unsigned sms;
    char unused[44];
} tt_cuda_resource;

typedef struct {
    int id;
    int unused_padding;
    union {
        int value;
        uint64_t unused[8];
    };
} tt_cuda_launch_attribute;

typedef struct {
    unsigned blocks[3];
    unsigned threads[3];
    unsigned shared_bytes;
    void *stream;
    tt_cuda_launch_attribute *attributes;
    unsigned attribute_count;
} tt_cuda_launch_config;

typedef struct {
    int type;
    int handle_types;
    int location_type;
    int device;
    uint64_t unused[2];
} tt_cuda_allocation;

typedef struct {
    int location_type;
    int device;
    int flags;
} tt_cuda_access;

/* Our name, its value, and cuda.h's name. */
#define TT_CUDA_CONSTANTS(X)                                                                       \
    X(TT_CUDA_OUT_OF_MEMORY, 2, CUDA_ERROR_OUT_OF_MEMORY)                                          \
    X(TT_CUDA_NOT_READY, 600, CUDA_ERROR_NOT_READY)                                                \
    X(TT_CUDA_PEER_ALREADY_ENABLED, 704, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)                   \
    X(TT_CUDA_DEVICE_SMS, 16, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)                            \
    X(TT_CUDA_DEVICE_MAJOR, 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)                      \
    X(TT_CUDA_DEVICE_READS_PAGEABLE, 88, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)               \
    X(TT_CUDA_DEVICE_RESERVES, 102, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)       \
    X(TT_CUDA_DEVICE_FILES, 103, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)  \
    X(TT_CUDA_DEVICE_GPUDIRECT, 116, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)                \
    X(TT_CUDA_DEVICE_RDMA_ORDERING, 118, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)      \
    X(TT_CUDA_DEVICE_DMABUF, 124, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)                           \
    X(TT_CUDA_ORDERED_FOR_OWNER, 100, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER)                    \
    X(TT_CUDA_DMABUF_HANDLE, 1, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD)                               \
    X(TT_CUDA_PINNED, 1, CU_MEM_ALLOCATION_TYPE_PINNED)                                            \
    X(TT_CUDA_AS_FILE, 1, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)                                \
    X(TT_CUDA_ON_DEVICE, 1, CU_MEM_LOCATION_TYPE_DEVICE)                                           \
    X(TT_CUDA_READ_WRITE, 3, CU_MEM_ACCESS_FLAGS_PROT_READWRITE)                                   \
    X(TT_CUDA_LEAST_GRANULARITY, 0, CU_MEM_ALLOC_GRANULARITY_MINIMUM)                              \
    X(TT_CUDA_POINTER_ON_DEVICE, 3, CU_POINTER_ATTRIBUTE_DEVICE_POINTER)                           \
    X(TT_CUDA_POINTER_ORDINAL, 9, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)                             \
    X(TT_CUDA_POINTER_EXPORTABLE, 10, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)             \
    X(TT_CUDA_RESOURCE_SMS, 1, CU_DEV_RESOURCE_TYPE_SM)                                            \
    X(TT_CUDA_WAIT_32, 1, CU_STREAM_MEM_OP_WAIT_VALUE_32)                                          \
    X(TT_CUDA_WRITE_32, 2, CU_STREAM_MEM_OP_WRITE_VALUE_32)                                        \
    X(TT_CUDA_AT_LEAST, 0, CU_STREAM_WAIT_VALUE_GEQ)                                               \
    X(TT_CUDA_EQUAL, 1, CU_STREAM_WAIT_VALUE_EQ)                                                   \
    X(TT_CUDA_STREAM_NON_BLOCKING, 1, CU_STREAM_NON_BLOCKING)                                      \
    X(TT_CUDA_EVENT_NO_TIMING, 2, CU_EVENT_DISABLE_TIMING)                                         \
    X(TT_CUDA_EVENT_EXTERNAL, 1, CU_EVENT_RECORD_EXTERNAL)                                         \
    X(TT_CUDA_CAPTURE_RELAXED, 2, CU_STREAM_CAPTURE_MODE_RELAXED)                                  \
    X(TT_CUDA_ADD_DEPENDENCIES, 0, CU_STREAM_ADD_CAPTURE_DEPENDENCIES)                             \
    X(TT_CUDA_HOST_PORTABLE_MAPPED, 3, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP) \
    X(TT_CUDA_IPC_ENABLE_PEER, 1, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)                              \
    X(TT_CUDA_LAUNCH_OVERLAPS, 6, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)           \
    X(TT_CUDA_LAUNCH_SYNC_DOMAIN, 10, CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN)                         \
    X(TT_CUDA_REMOTE_DOMAIN, 1, CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE)                                  \
    X(TT_CUDA_PARAMETERS, 1, CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT)                                \
    X(TT_CUDA_PARAMETER_BYTES, 2, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT)                              \
    X(TT_CUDA_USER_OBJECT_NO_SYNC, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)                           \
    X(TT_CUDA_USER_OBJECT_MOVE, 1, CU_GRAPH_USER_OBJECT_MOVE)

#define TT_CUDA_ENUMERATOR(name, value, theirs) name = (value),
enum { TT_CUDA_CONSTANTS(TT_CUDA_ENUMERATOR) };

#define TT_CUDA_LEGACY_STREAM ((void *)1)
#define TT_CUDA_PER_THREAD_STREAM ((void *)2)

/* The types in the prototypes: the name, our definition, and cuda.h's. */
#define TT_CUDA_TYPES(X)                                                                           \
    X(tt_cu_result, int, CUresult)                                                                 \
    X(tt_cu_device_attribute, int, CUdevice_attribute)                                             \
    X(tt_cu_pointer_attribute, int, CUpointer_attribute)                                           \
    X(tt_cu_capture_mode, int, CUstreamCaptureMode)                                                \
    X(tt_cu_capture_status, int, CUstreamCaptureStatus)                                            \
    X(tt_cu_id, uint64_t, unsigned long long)                                                      \
    X(tt_cu_uuid, unsigned char *, CUuuid *)                                                       \
    X(tt_cu_address, void *, CUdeviceptr)                                                          \
    X(tt_cu_const_address, const void *, CUdeviceptr)                                              \
    X(tt_cu_context, void *, CUcontext)                                                            \
    X(tt_cu_green_context, void *, CUgreenCtx)                                                     \
    X(tt_cu_resource, tt_cuda_resource, CUdevResource)                                             \
    X(tt_cu_resource_type, int, CUdevResourceType)                                                 \
    X(tt_cu_module, void *, CUmodule)                                                              \
    X(tt_cu_function, void *, CUfunction)                                                          \
    X(tt_cu_stream, void *, CUstream)                                                              \
    X(tt_cu_event, void *, CUevent)                                                                \
    X(tt_cu_graph, void *, CUgraph)                                                                \
    X(tt_cu_node, void *, CUgraphNode)                                                             \
    X(tt_cu_launch_config, tt_cuda_launch_config, CUlaunchConfig)                                  \
    X(tt_cu_nodes, const void *, const CUgraphNode *)                                              \
    X(tt_cu_user_object, void *, CUuserObject)                                                     \
    X(tt_cu_ipc_handle, tt_cuda_ipc_handle, CUipcMemHandle)                                        \
    X(tt_cu_memory, uint64_t, CUmemGenericAllocationHandle)                                        \
    X(tt_cu_allocation, tt_cuda_allocation, CUmemAllocationProp)                                   \
    X(tt_cu_access, tt_cuda_access, CUmemAccessDesc)                                               \
    X(tt_cu_export_type, int, CUmemAllocationHandleType)                                           \
    X(tt_cu_granularity, int, CUmemAllocationGranularity_flags)                                    \
    X(tt_cu_host_node, tt_cuda_host_node, CUDA_HOST_NODE_PARAMS)                                   \
    X(tt_cu_handle_type, int, CUmemRangeHandleType)                                                \
    X(tt_cu_operation, tt_cuda_memory_operation, CUstreamBatchMemOpParams)

#ifndef TT_CUDA_TYPEDEF
#define TT_CUDA_TYPEDEF(name, ours, theirs) typedef ours name;
#endif
TT_CUDA_TYPES(TT_CUDA_TYPEDEF)

/* As below, but older drivers lack them. */
#define TT_CUDA_GREEN_FUNCTIONS(X)                                                                 \
    X(cuStreamGetCtx_v2, tt_cu_stream stream, tt_cu_context *context, tt_cu_green_context *green)  \
    X(cuGreenCtxGetDevResource, tt_cu_green_context green, tt_cu_resource *resource,               \
      tt_cu_resource_type type)

/* Each function's exported symbol and parameters. All return 0 for success. */
#define TT_CUDA_FUNCTIONS(X)                                                                       \
    X(cuInit, unsigned flags)                                                                      \
    X(cuGetErrorString, tt_cu_result result, const char **text)                                    \
    X(cuDriverGetVersion, int *version)                                                            \
    X(cuDeviceGetCount, int *count)                                                                \
    X(cuDeviceGetAttribute, int *value, tt_cu_device_attribute attribute, int device)              \
    X(cuDeviceGetUuid_v2, tt_cu_uuid uuid, int device)                                             \
    X(cuDeviceGetPCIBusId, char *text, int capacity, int device)                                   \
    X(cuDevicePrimaryCtxRetain, tt_cu_context *context, int device)                                \
    X(cuCtxGetCurrent, tt_cu_context *context)                                                     \
    X(cuCtxPushCurrent_v2, tt_cu_context context)                                                  \
    X(cuCtxPopCurrent_v2, tt_cu_context *context)                                                  \
    X(cuCtxGetDevice, int *device)                                                                 \
    X(cuCtxGetId, tt_cu_context context, tt_cu_id *id)                                             \
    X(cuCtxEnablePeerAccess, tt_cu_context peer, unsigned flags)                                   \
    X(cuThreadExchangeStreamCaptureMode, tt_cu_capture_mode *mode)                                 \
    X(cuModuleLoadData, tt_cu_module *module, const void *image)                                   \
    X(cuModuleGetFunction, tt_cu_function *function, tt_cu_module module, const char *name)        \
    X(cuLaunchKernelEx, const tt_cu_launch_config *config, tt_cu_function function,                \
      void **arguments, void **extra)                                                              \
    X(cuMemAlloc_v2, tt_cu_address *memory, size_t bytes)                                          \
    X(cuMemFree_v2, tt_cu_address memory)                                                          \
    X(cuMemGetAllocationGranularity, size_t *bytes, const tt_cu_allocation *properties,            \
      tt_cu_granularity which)                                                                     \
    X(cuMemAddressReserve, tt_cu_address *start, size_t bytes, size_t alignment,                   \
      tt_cu_address wanted, unsigned long long flags)                                              \
    X(cuMemAddressFree, tt_cu_address start, size_t bytes)                                         \
    X(cuMemCreate, tt_cu_memory *memory, size_t bytes, const tt_cu_allocation *properties,         \
      unsigned long long flags)                                                                    \
    X(cuMemRelease, tt_cu_memory memory)                                                           \
    X(cuMemMap, tt_cu_address start, size_t bytes, size_t offset, tt_cu_memory memory,             \
      unsigned long long flags)                                                                    \
    X(cuMemUnmap, tt_cu_address start, size_t bytes)                                               \
    X(cuMemSetAccess, tt_cu_address start, size_t bytes, const tt_cu_access *access, size_t count) \
    X(cuMemExportToShareableHandle, void *handle, tt_cu_memory memory, tt_cu_export_type type,     \
      unsigned long long flags)                                                                    \
    X(cuMemImportFromShareableHandle, tt_cu_memory *memory, void *handle, tt_cu_export_type type)  \
    X(cuMemsetD8Async, tt_cu_address memory, unsigned char value, size_t bytes,                    \
      tt_cu_stream stream)                                                                         \
    X(cuMemcpyAsync, tt_cu_address to, tt_cu_const_address from, size_t bytes,                     \
      tt_cu_stream stream)                                                                         \
    X(cuMemGetAddressRange_v2, tt_cu_address *base, size_t *bytes, tt_cu_const_address address)    \
    X(cuMemGetHandleForAddressRange, void *handle, tt_cu_address memory, size_t bytes,             \
      tt_cu_handle_type type, unsigned long long flags)                                            \
    X(cuMemHostRegister_v2, void *memory, size_t bytes, unsigned flags)                            \
    X(cuMemHostUnregister, void *memory)                                                           \
    X(cuMemHostGetDevicePointer_v2, tt_cu_address *on_device, void *memory, unsigned flags)        \
    X(cuPointerGetAttribute, void *value, tt_cu_pointer_attribute attribute,                       \
      tt_cu_const_address address)                                                                 \
    X(cuIpcGetMemHandle, tt_cu_ipc_handle *handle, tt_cu_address memory)                           \
    X(cuIpcOpenMemHandle_v2, tt_cu_address *memory, tt_cu_ipc_handle handle, unsigned flags)       \
    X(cuIpcCloseMemHandle, tt_cu_address memory)                                                   \
    X(cuStreamCreate, tt_cu_stream *stream, unsigned flags)                                        \
    X(cuStreamDestroy_v2, tt_cu_stream stream)                                                     \
    X(cuStreamQuery, tt_cu_stream stream)                                                          \
    X(cuStreamSynchronize, tt_cu_stream stream)                                                    \
    X(cuStreamGetId, tt_cu_stream stream, tt_cu_id *id)                                            \
    X(cuStreamGetCtx, tt_cu_stream stream, tt_cu_context *context)                                 \
    X(cuStreamGetCaptureInfo_v2, tt_cu_stream stream, tt_cu_capture_status *status, uint64_t *id,  \
      tt_cu_graph *graph, tt_cu_nodes *nodes, size_t *node_count)                                  \
    X(cuStreamUpdateCaptureDependencies, tt_cu_stream stream, tt_cu_node *nodes, size_t count,     \
      unsigned flags)                                                                              \
    X(cuStreamWaitEvent, tt_cu_stream stream, tt_cu_event event, unsigned flags)                   \
    X(cuStreamBatchMemOp_v2, tt_cu_stream stream, unsigned count, tt_cu_operation *operations,     \
      unsigned flags)                                                                              \
    X(cuUserObjectCreate, tt_cu_user_object *object, void *argument, void (*destroy)(void *),      \
      unsigned references, unsigned flags)                                                         \
    X(cuUserObjectRelease, tt_cu_user_object object, unsigned references)                          \
    X(cuGraphRetainUserObject, tt_cu_graph graph, tt_cu_user_object object, unsigned references,   \
      unsigned flags)                                                                              \
    X(cuGraphAddEventRecordNode, tt_cu_node *node, tt_cu_graph graph, const tt_cu_node *after,     \
      size_t count, tt_cu_event event)                                                             \
    X(cuGraphAddHostNode, tt_cu_node *node, tt_cu_graph graph, const tt_cu_node *after,            \
      size_t count, const tt_cu_host_node *call)                                                   \
    X(cuGraphAddDependencies, tt_cu_graph graph, const tt_cu_node *from, const tt_cu_node *to,     \
      size_t count)                                                                                \
    X(cuGraphRemoveDependencies, tt_cu_graph graph, const tt_cu_node *from, const tt_cu_node *to,  \
      size_t count)                                                                                \
    X(cuEventCreate, tt_cu_event *event, unsigned flags)                                           \
    X(cuEventDestroy_v2, tt_cu_event event)                                                        \
    X(cuEventRecordWithFlags, tt_cu_event event, tt_cu_stream stream, unsigned flags)              \
    X(cuEventSynchronize, tt_cu_event event)                                                       \
    X(cuEventQuery, tt_cu_event event)

#endif
