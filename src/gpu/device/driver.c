#include "gpu/device/driver.h"

#include <ctype.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define DRIVER_LIBRARY "libcuda.so.1"
#define OLDEST_MAJOR 8
#define MAX_EMBEDDED_COPY 1024

#define DECLARE(name, ...) static int (*(name))(__VA_ARGS__);
TT_CUDA_FUNCTIONS(DECLARE)

static pthread_once_t once = PTHREAD_ONCE_INIT;
static char load_error[TT_ERROR_BYTES / 4]; /* empty if the driver works */

TT_COLD static const char *meaning_of(int result)
{
    const char *meaning = NULL;
    cuGetErrorString(result, &meaning);
    return meaning ? meaning : "unknown error";
}

static tutti_status checked(int result, const char *doing)
{
    if (TT_LIKELY(result == 0))
        return TUTTI_OK;
    return TT_FAIL(TUTTI_ERR_DEVICE, "CUDA failed to %s: %s (error %d)", doing, meaning_of(result),
                   result);
}

static void find(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    if (!address)
        snprintf(load_error, sizeof load_error, "the NVIDIA driver is too old: it has no %s", name);
    memcpy(function, &address, sizeof address);
}

static void load(void)
{
    void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW);
    if (!library) {
        snprintf(load_error, sizeof load_error, "no NVIDIA driver can be loaded (%s)", dlerror());
        return;
    }
#define FIND(name, ...) find(library, #name, &(name));
    TT_CUDA_FUNCTIONS(FIND)
    int result = load_error[0] ? 0 : cuInit(0);
    if (result != 0)
        snprintf(load_error, sizeof load_error, "the NVIDIA driver does not start: %s (error %d)",
                 meaning_of(result), result);
}

tutti_status tt_cuda_load(void)
{
    pthread_once(&once, load);
    return load_error[0] ? TT_FAIL(TUTTI_ERR_DEVICE, "GPU buffers cannot be used: %s", load_error)
                         : TUTTI_OK;
}

/* Neither loads nor initializes the driver: a program that then forks could not use the GPU. */
void *tt_cuda_current_context(void)
{
    void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW | RTLD_NOLOAD);
    if (!library)
        return NULL;
    int (*get_current)(void **);
    void *address = dlsym(library, "cuCtxGetCurrent");
    memcpy(&get_current, &address, sizeof address);
    void *context = NULL;
    bool known = get_current && get_current(&context) == 0;
    dlclose(library);
    return known ? context : NULL;
}

tutti_status tt_cuda_primary_context(int index, void **context)
{
    int count = 0;
    TT_TRY(checked(cuDeviceGetCount(&count), "count the GPUs"));
    if (index < 0 || index >= count)
        return TT_FAIL(TUTTI_ERR_DEVICE,
                       "there is no GPU %d: this process sees %d (check CUDA_VISIBLE_DEVICES)",
                       index, count);
    return checked(cuDevicePrimaryCtxRetain(context, index), "open the GPU");
}

tutti_status tt_cuda_context_id(void *context, uint64_t *id)
{
    return checked(cuCtxGetId(context, id), "identify the context");
}

tutti_status tt_cuda_enter(void *context, tt_cuda_scope *scope)
{
    void *current = NULL;
    cuCtxGetCurrent(&current);
    *scope = (tt_cuda_scope){TT_CUDA_CAPTURE_RELAXED, current != context};
    if (scope->pushed)
        TT_TRY(checked(cuCtxPushCurrent_v2(context), "enter this rank's context"));
    cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    return TUTTI_OK;
}

void tt_cuda_leave(tt_cuda_scope *scope)
{
    void *left;
    cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    if (scope->pushed)
        cuCtxPopCurrent_v2(&left);
}

tutti_status tt_cuda_describe_device(tt_cuda_device *device)
{
    int major = 0;
    int reads_pageable = 0;
    const char *doing = "describe the GPU";
    TT_TRY(checked(cuCtxGetDevice(&device->index), doing));
    TT_TRY(checked(cuDeviceGetUuid_v2(device->uuid, device->index), doing));
    TT_TRY(checked(cuDeviceGetAttribute(&device->sms, TT_CUDA_DEVICE_SMS, device->index), doing));
    TT_TRY(checked(cuDeviceGetAttribute(&major, TT_CUDA_DEVICE_MAJOR, device->index), doing));
    cuDeviceGetAttribute(&reads_pageable, TT_CUDA_DEVICE_READS_PAGEABLE, device->index);
    device->reads_pageable = reads_pageable;
    if (cuDeviceGetPCIBusId(device->pci, sizeof device->pci, device->index) != 0)
        device->pci[0] = '\0';
    for (char *letter = device->pci; *letter; letter++)
        *letter = (char)tolower(*letter);
    if (major < OLDEST_MAJOR)
        return TT_FAIL(TUTTI_ERR_DEVICE, "GPU %d has compute capability %d, and Tutti needs %d.0",
                       device->index, major, OLDEST_MAJOR);
    return TUTTI_OK;
}

static bool enable_peer(void *context, void *peer)
{
    tt_cuda_scope scope;
    if (tt_cuda_enter(context, &scope) != TUTTI_OK)
        return false;
    int result = cuCtxEnablePeerAccess(peer, 0);
    tt_cuda_leave(&scope);
    return result == 0 || result == TT_CUDA_PEER_ALREADY_ENABLED;
}

bool tt_cuda_enable_peer_access(void *a, void *b)
{
    return a == b || (enable_peer(a, b) && enable_peer(b, a));
}

/* Looking up every function now defeats lazy loading, which would block on a waiting kernel. */
tutti_status tt_cuda_load_kernels(const void *image, const char *const *names, size_t count,
                                  void **kernels)
{
    void *module;
    TT_TRY(checked(cuModuleLoadData(&module, image), "load Tutti's kernels"));
    for (size_t i = 0; i < count; i++)
        TT_TRY(checked(cuModuleGetFunction(&kernels[i], module, names[i]), "load a kernel"));
    return TUTTI_OK;
}

tutti_status tt_cuda_launch(void *kernel, unsigned blocks, unsigned threads, const void *argument,
                            void *stream)
{
    void *arguments[] = {(void *)argument};
    return checked(cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, NULL),
                   "launch a kernel");
}

tutti_status tt_cuda_alloc(size_t bytes, void **memory)
{
    int result = cuMemAlloc_v2(memory, bytes);
    if (result == TT_CUDA_OUT_OF_MEMORY)
        return TT_FAIL(TUTTI_ERR_DEVICE, "the GPU has no room for %zu more bytes; free some memory",
                       bytes);
    return checked(result, "allocate memory");
}

tutti_status tt_cuda_zero(void *memory, size_t bytes, void *stream)
{
    return checked(cuMemsetD8Async(memory, 0, bytes, stream), "clear memory");
}

tutti_status tt_cuda_pin(void *memory, size_t bytes, void **on_device)
{
    const char *doing = "map host memory";
    TT_TRY(checked(cuMemHostRegister_v2(memory, bytes, TT_CUDA_HOST_PORTABLE_MAPPED), doing));
    int result = cuMemHostGetDevicePointer_v2(on_device, memory, 0);
    if (result != 0)
        cuMemHostUnregister(memory);
    return checked(result, doing);
}

bool tt_cuda_export(void *memory, tt_cuda_ipc_handle *handle)
{
    return cuIpcGetMemHandle(handle, memory) == 0;
}

bool tt_cuda_import(const tt_cuda_ipc_handle *handle, void **memory)
{
    return cuIpcOpenMemHandle_v2(memory, *handle, TT_CUDA_IPC_ENABLE_PEER) == 0;
}

bool tt_cuda_can_address(const void *address)
{
    void *on_device = NULL;
    return cuPointerGetAttribute(&on_device, TT_CUDA_POINTER_ON_DEVICE, address) == 0 &&
           on_device == address;
}

bool tt_cuda_copies_in_order(const void *start, size_t bytes)
{
    int type = 0;
    int managed = 0;
    void *base;
    size_t allocated;
    return cuPointerGetAttribute(&type, TT_CUDA_POINTER_MEMORY_TYPE, start) == 0 &&
           type == TT_CUDA_DEVICE_MEMORY &&
           cuPointerGetAttribute(&managed, TT_CUDA_POINTER_MANAGED, start) == 0 && !managed &&
           tt_cuda_allocation_of(start, &base, &allocated) &&
           (uintptr_t)start - (uintptr_t)base + bytes <= allocated;
}

tutti_status tt_cuda_copy(void *to, const void *from, size_t bytes, void *stream)
{
    return checked(cuMemcpyAsync(to, from, bytes, stream), "copy memory");
}

/* The driver hands a short copy to the compute engine, unless it has several rows. */
tutti_status tt_cuda_copy_on_engine(void *to, const void *from, size_t bytes, void *stream)
{
    if (bytes < 2 || bytes > MAX_EMBEDDED_COPY)
        return tt_cuda_copy(to, from, bytes, stream);
    size_t half = bytes / 2;
    /* An odd length takes two copies, a byte apart. */
    for (size_t start = 0; start <= bytes % 2; start++) {
        tt_cuda_row_copy copy = {
            {.memory = TT_CUDA_ANY_MEMORY, .address = (const char *)from + start, .pitch = half},
            {.memory = TT_CUDA_ANY_MEMORY, .address = (char *)to + start, .pitch = half},
            half,
            2};
        TT_TRY(checked(cuMemcpy2DAsync_v2(&copy, stream), "copy memory"));
    }
    return TUTTI_OK;
}

bool tt_cuda_is_exportable(const void *address)
{
    int exportable = 0;
    return cuPointerGetAttribute(&exportable, TT_CUDA_POINTER_EXPORTABLE, address) == 0 &&
           exportable;
}

int tt_cuda_device_of(const void *address)
{
    int index = -1;
    return cuPointerGetAttribute(&index, TT_CUDA_POINTER_ORDINAL, address) == 0 ? index : -1;
}

bool tt_cuda_allocation_of(const void *address, void **base, size_t *bytes)
{
    return cuMemGetAddressRange_v2(base, bytes, address) == 0;
}

tutti_status tt_cuda_stream_create(void **stream)
{
    return checked(cuStreamCreate(stream, TT_CUDA_STREAM_NON_BLOCKING), "create a stream");
}

tutti_status tt_cuda_stream_context(void *stream, void **context)
{
    return checked(cuStreamGetCtx(stream, context), "use the stream");
}

tutti_status tt_cuda_stream_id(void *stream, uint64_t *id)
{
    return checked(cuStreamGetId(stream, id), "use the stream");
}

tutti_status tt_cuda_stream_capture(void *stream, uint64_t *capture)
{
    int capturing = 0;
    uint64_t id = 0;
    TT_TRY(checked(cuStreamGetCaptureInfo_v2(stream, &capturing, &id, NULL, NULL, NULL),
                   "use the stream"));
    *capture = capturing ? id + 1 : 0;
    return TUTTI_OK;
}

tutti_status tt_cuda_retain_in_graph(void *stream, void (*release)(void *), void *argument)
{
    int capturing;
    void *graph = NULL;
    void *object = NULL;
    int result = cuStreamGetCaptureInfo_v2(stream, &capturing, NULL, &graph, NULL, NULL);
    if (result == 0)
        result = cuUserObjectCreate(&object, argument, release, 1, TT_CUDA_USER_OBJECT_NO_SYNC);
    if (result != 0)
        release(argument);
    else if ((result = cuGraphRetainUserObject(graph, object, 1, TT_CUDA_USER_OBJECT_MOVE)) != 0)
        cuUserObjectRelease(object, 1);
    return checked(result, "tie memory to a graph");
}

tutti_status tt_cuda_event_create(void **event)
{
    return checked(cuEventCreate(event, TT_CUDA_EVENT_NO_TIMING), "create an event");
}

tutti_status tt_cuda_event_wait(void *event)
{
    return checked(cuEventSynchronize(event), "finish a stream's work");
}

tutti_status tt_cuda_record(void *event, void *stream, bool external)
{
    return checked(cuEventRecordWithFlags(event, stream, external ? TT_CUDA_EVENT_EXTERNAL : 0),
                   "record an event");
}

tutti_status tt_cuda_await(void *event, void *stream, bool external)
{
    return checked(cuStreamWaitEvent(stream, event, external ? TT_CUDA_EVENT_EXTERNAL : 0),
                   "order two streams");
}

static tutti_status state_of(int result)
{
    return result == TT_CUDA_NOT_READY ? TUTTI_IN_PROGRESS : checked(result, "run a kernel");
}

tutti_status tt_cuda_stream_state(void *stream)
{
    return state_of(cuStreamQuery(stream));
}

tutti_status tt_cuda_event_state(void *event)
{
    return state_of(cuEventQuery(event));
}

tutti_status tt_cuda_memory_operations(void *stream, tt_cuda_memory_operation *operations,
                                       unsigned count)
{
    return checked(cuStreamBatchMemOp_v2(stream, count, operations, 0),
                   "make a stream wait or signal");
}

tutti_status tt_cuda_dispose(tt_cuda_object kind, void *object)
{
    int (*const disposers[])(void *) = {[TT_CUDA_MEMORY] = cuMemFree_v2,
                                        [TT_CUDA_IMPORT] = cuIpcCloseMemHandle,
                                        [TT_CUDA_PIN] = cuMemHostUnregister,
                                        [TT_CUDA_STREAM] = cuStreamDestroy_v2,
                                        [TT_CUDA_EVENT] = cuEventDestroy_v2};
    return checked(disposers[kind](object), "free a resource");
}
