#include "gpu/device/driver.h"

#include <ctype.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

#define DRIVER_LIBRARY "libcuda.so.1"
#define OLDEST_MAJOR 8
#define HOPPER_MAJOR 9
#define OVERLAPPING_DRIVER 12030

tt_cuda_driver tt_cuda;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static char load_error[TT_ERROR_BYTES / 4]; /* empty if the driver works */
static bool has_one_queue;

TT_COLD static const char *meaning_of(int result)
{
    const char *meaning = NULL;
    tt_cuda.cuGetErrorString(result, &meaning);
    return meaning ? meaning : "unknown error";
}

tutti_status tt_cuda_fail(int result, const char *doing)
{
    return TT_FAIL(TUTTI_ERR_DEVICE, "CUDA failed to %s: %s (error %d)", doing, meaning_of(result),
                   result);
}

static void load(void)
{
#define SYMBOL(name, ...) {#name, &tt_cuda.name},
    static const tt_symbol symbols[] = {TT_CUDA_FUNCTIONS(SYMBOL)};
    void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW);
    if (!library || !tt_symbols_bind(library, symbols, TT_COUNT_OF(symbols))) {
        snprintf(load_error, sizeof load_error, "%s (%s)",
                 library ? "the NVIDIA driver is too old" : "no NVIDIA driver can be loaded",
                 dlerror());
        return;
    }
    const char *queues = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    has_one_queue = queues && strtol(queues, NULL, 10) == 1;
    int result = tt_cuda.cuInit(0);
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
    void *context = NULL;
    bool known = tt_symbols_bind(library, &(tt_symbol){"cuCtxGetCurrent", &get_current}, 1) &&
                 get_current(&context) == 0;
    dlclose(library);
    return known ? context : NULL;
}

tutti_status tt_cuda_primary_context(int index, void **context)
{
    int count = 0;
    TT_TRY(tt_cuda_check(tt_cuda.cuDeviceGetCount(&count), "count the GPUs"));
    if (index < 0 || index >= count)
        return TT_FAIL(TUTTI_ERR_DEVICE,
                       "there is no GPU %d: this process sees %d (check CUDA_VISIBLE_DEVICES)",
                       index, count);
    return tt_cuda_check(tt_cuda.cuDevicePrimaryCtxRetain(context, index), "open the GPU");
}

tutti_status tt_cuda_enter(void *context, tt_cuda_scope *scope)
{
    void *current = NULL;
    tt_cuda.cuCtxGetCurrent(&current);
    *scope = (tt_cuda_scope){TT_CUDA_CAPTURE_RELAXED, current != context};
    if (scope->pushed)
        TT_TRY(tt_cuda_check(tt_cuda.cuCtxPushCurrent_v2(context), "enter this rank's context"));
    tt_cuda.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    return TUTTI_OK;
}

void tt_cuda_leave(tt_cuda_scope *scope)
{
    void *left;
    tt_cuda.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    if (scope->pushed)
        tt_cuda.cuCtxPopCurrent_v2(&left);
}

/* 0 if the driver does not know it. */
static int optional_attribute(int attribute, int device)
{
    int value;
    return tt_cuda.cuDeviceGetAttribute(&value, attribute, device) == 0 ? value : 0;
}

static bool reserves_addresses(int device)
{
    tt_cuda_allocation properties = {TT_CUDA_PINNED, 0, TT_CUDA_ON_DEVICE, device};
    size_t least = 0;
    if (optional_attribute(TT_CUDA_DEVICE_RESERVES, device))
        tt_cuda.cuMemGetAllocationGranularity(&least, &properties, TT_CUDA_LEAST_GRANULARITY);
    return least > 0 && TT_CUDA_BLOCK_BYTES % least == 0;
}

tutti_status tt_cuda_describe_device(tt_cuda_device *device)
{
    int major = 0;
    int driver = 0;
    const char *doing = "describe the GPU";
    TT_TRY(tt_cuda_check(tt_cuda.cuCtxGetDevice(&device->index), doing));
    TT_TRY(tt_cuda_check(tt_cuda.cuDeviceGetUuid_v2(device->uuid, device->index), doing));
    TT_TRY(tt_cuda_check(
        tt_cuda.cuDeviceGetAttribute(&device->sms, TT_CUDA_DEVICE_SMS, device->index), doing));
    TT_TRY(tt_cuda_check(tt_cuda.cuDeviceGetAttribute(&major, TT_CUDA_DEVICE_MAJOR, device->index),
                         doing));
    device->reads_pageable = optional_attribute(TT_CUDA_DEVICE_READS_PAGEABLE, device->index);
    device->has_gpudirect = optional_attribute(TT_CUDA_DEVICE_GPUDIRECT, device->index);
    device->has_dmabuf = optional_attribute(TT_CUDA_DEVICE_DMABUF, device->index);
    device->reserves_addresses = reserves_addresses(device->index);
    device->exports_files = optional_attribute(TT_CUDA_DEVICE_FILES, device->index);
    device->needs_flush =
        optional_attribute(TT_CUDA_DEVICE_RDMA_ORDERING, device->index) < TT_CUDA_ORDERED_FOR_OWNER;
    tt_cuda.cuDriverGetVersion(&driver);
    device->is_hopper_or_later = major >= HOPPER_MAJOR;
    device->overlaps_kernels = device->is_hopper_or_later && driver >= OVERLAPPING_DRIVER;
    if (tt_cuda.cuDeviceGetPCIBusId(device->pci, sizeof device->pci, device->index) != 0)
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
    int result = tt_cuda.cuCtxEnablePeerAccess(peer, 0);
    tt_cuda_leave(&scope);
    return result == 0 || result == TT_CUDA_PEER_ALREADY_ENABLED;
}

bool tt_cuda_enable_peer_access(void *a, void *b)
{
    return a == b || (enable_peer(a, b) && enable_peer(b, a));
}

tutti_status tt_cuda_launch(const tt_cuda_kernel_call *call, void *stream)
{
    tt_cuda_launch_attribute attributes[2];
    tt_cuda_launch_config config = {
        {call->blocks, 1, 1}, {call->threads, 1, 1}, 0, stream, attributes};
    if (call->is_remote)
        attributes[config.attribute_count++] =
            (tt_cuda_launch_attribute){TT_CUDA_LAUNCH_SYNC_DOMAIN, .value = TT_CUDA_REMOTE_DOMAIN};
    if (call->overlaps)
        attributes[config.attribute_count++] =
            (tt_cuda_launch_attribute){TT_CUDA_LAUNCH_OVERLAPS, .value = 1};
    size_t bytes = call->bytes;
    void *extra[] = {(void *)TT_CUDA_PARAMETERS, (void *)call->argument,
                     (void *)TT_CUDA_PARAMETER_BYTES, &bytes, NULL};
    return tt_cuda_check(tt_cuda.cuLaunchKernelEx(&config, call->kernel, NULL, extra),
                         "launch a kernel");
}

bool tt_cuda_has_one_queue(void)
{
    return has_one_queue;
}

tutti_status tt_cuda_check_allocation(int result, size_t bytes)
{
    if (result == TT_CUDA_OUT_OF_MEMORY)
        return TT_FAIL(TUTTI_ERR_DEVICE, "the GPU has no room for %zu more bytes; free some memory",
                       bytes);
    return tt_cuda_check(result, "allocate memory");
}

tutti_status tt_cuda_alloc(size_t bytes, void **memory)
{
    return tt_cuda_check_allocation(tt_cuda.cuMemAlloc_v2(memory, bytes), bytes);
}

bool tt_cuda_can_address(const void *address)
{
    void *on_device = NULL;
    return tt_cuda.cuPointerGetAttribute(&on_device, TT_CUDA_POINTER_ON_DEVICE, address) == 0 &&
           on_device == address;
}

tutti_status tt_cuda_copy(void *to, const void *from, size_t bytes, void *stream)
{
    return tt_cuda_check(tt_cuda.cuMemcpyAsync(to, from, bytes, stream), "copy memory");
}

tutti_status tt_cuda_export_dmabuf(void *memory, size_t bytes, int *descriptor)
{
    return tt_cuda_check(
        tt_cuda.cuMemGetHandleForAddressRange(descriptor, memory, bytes, TT_CUDA_DMABUF_HANDLE, 0),
        "export a dmabuf");
}

bool tt_cuda_is_exportable(const void *address)
{
    int exportable = 0;
    return tt_cuda.cuPointerGetAttribute(&exportable, TT_CUDA_POINTER_EXPORTABLE, address) == 0 &&
           exportable;
}

int tt_cuda_device_of(const void *address)
{
    int index = -1;
    return tt_cuda.cuPointerGetAttribute(&index, TT_CUDA_POINTER_ORDINAL, address) == 0 ? index
                                                                                        : -1;
}

tutti_status tt_cuda_stream_create(void **stream)
{
    return tt_cuda_check(tt_cuda.cuStreamCreate(stream, TT_CUDA_STREAM_NON_BLOCKING),
                         "create a stream");
}

tutti_status tt_cuda_stream_capture(void *stream, uint64_t *capture)
{
    int capturing = 0;
    uint64_t id = 0;
    TT_TRY(
        tt_cuda_check(tt_cuda.cuStreamGetCaptureInfo_v2(stream, &capturing, &id, NULL, NULL, NULL),
                      "use the stream"));
    *capture = capturing ? id + 1 : 0;
    return TUTTI_OK;
}

tutti_status tt_cuda_retain_in_graph(void *stream, void (*release)(void *), void *argument)
{
    int capturing;
    void *graph = NULL;
    void *object = NULL;
    int result = tt_cuda.cuStreamGetCaptureInfo_v2(stream, &capturing, NULL, &graph, NULL, NULL);
    if (result == 0)
        result =
            tt_cuda.cuUserObjectCreate(&object, argument, release, 1, TT_CUDA_USER_OBJECT_NO_SYNC);
    if (result != 0)
        release(argument);
    else if ((result =
                  tt_cuda.cuGraphRetainUserObject(graph, object, 1, TT_CUDA_USER_OBJECT_MOVE)) != 0)
        tt_cuda.cuUserObjectRelease(object, 1);
    return tt_cuda_check(result, "tie memory to a graph");
}

tutti_status tt_cuda_call_at_launch(void *stream, void (*function)(void *), void *argument)
{
    const char *doing = "add a host node to a graph";
    int capturing;
    void *graph;
    void *node;
    TT_TRY(tt_cuda_check(
        tt_cuda.cuStreamGetCaptureInfo_v2(stream, &capturing, NULL, &graph, NULL, NULL), doing));
    tt_cuda_host_node call = {function, argument};
    return tt_cuda_check(tt_cuda.cuGraphAddHostNode(&node, graph, NULL, 0, &call), doing);
}

tutti_status tt_cuda_record(void *event, void *stream)
{
    return tt_cuda_check(tt_cuda.cuEventRecordWithFlags(event, stream, 0), "record an event");
}

tutti_status tt_cuda_await(void *event, void *stream, bool external)
{
    return tt_cuda_check(
        tt_cuda.cuStreamWaitEvent(stream, event, external ? TT_CUDA_EVENT_EXTERNAL : 0),
        "order two streams");
}

tutti_status tt_cuda_record_aside(void *event, void *stream, tt_cuda_record_node *record)
{
    const char *doing = "record an event in a graph";
    int capturing;
    void *graph;
    const void *found;
    size_t count;
    TT_TRY(tt_cuda_check(
        tt_cuda.cuStreamGetCaptureInfo_v2(stream, &capturing, NULL, &graph, &found, &count),
        doing));
    void *const *last = found;
    void *earlier = record->after;
    record->after = count == 1 ? last[0] : NULL;
    if (!earlier || !record->after) {
        void *replaced = record->node;
        int result = tt_cuda.cuGraphAddEventRecordNode(&record->node, graph, last, count, event);
        if (result == 0 && replaced)
            result = tt_cuda.cuGraphAddDependencies(graph, &replaced, &record->node, 1);
        return tt_cuda_check(result, doing);
    }
    if (earlier == record->after)
        return TUTTI_OK;
    TT_TRY(tt_cuda_check(tt_cuda.cuGraphAddDependencies(graph, &record->after, &record->node, 1),
                         doing));
    /* A graph that allocates memory refuses this, and then keeps an edge that only costs time. */
    tt_cuda.cuGraphRemoveDependencies(graph, &earlier, &record->node, 1);
    return TUTTI_OK;
}

tutti_status tt_cuda_state_of(int result)
{
    return result == TT_CUDA_NOT_READY ? TUTTI_IN_PROGRESS : tt_cuda_check(result, "run a kernel");
}

tutti_status tt_cuda_memory_operations(void *stream, tt_cuda_memory_operation *operations,
                                       unsigned count)
{
    return tt_cuda_check(tt_cuda.cuStreamBatchMemOp_v2(stream, count, operations, 0),
                         "make a stream wait or signal");
}
