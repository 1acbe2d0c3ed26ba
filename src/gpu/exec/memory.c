/* GPU memory that other processes can map. */
#include <search.h>
#include <stdlib.h>

#include "gpu/exec/rank.h"
#include "gpu/exec/service.h"
#include "shm/region.h"

_Static_assert(sizeof(tt_cuda_ipc_handle) <= TT_REGION_HANDLE_BYTES, "a region holds a handle");

/* A buffer that was allocated or registered. */
typedef struct {
    const void *buffer;
    bool allocated;
    size_t count; /* how often it is registered */
    void *context;
    void *exported; /* the allocation that peers may map, or NULL */
} registration;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *registrations; /* a search tree */

static void release_region(void *region)
{
    tt_region_release_gpu(region, false);
}

tutti_status tt_gpu_memory_retain_in_graph(const void *address, void *stream)
{
    tt_region *region = tt_region_retain_gpu(address);
    return region ? tt_cuda_retain_in_graph(stream, release_region, region) : TUTTI_OK;
}

static int compare_registrations(const void *left, const void *right)
{
    const registration *a = left;
    const registration *b = right;
    if (a->buffer != b->buffer)
        return (uintptr_t)a->buffer < (uintptr_t)b->buffer ? -1 : 1;
    return a->allocated - b->allocated;
}

/* Memory that cannot be exported is no error. The context is entered. */
static tutti_status export_buffer(registration *entry)
{
    union {
        tt_cuda_ipc_handle cuda;
        unsigned char bytes[TT_REGION_HANDLE_BYTES];
    } handle = {.bytes = {0}};
    void *base;
    size_t bytes;
    if (!tt_cuda_is_exportable(entry->buffer) ||
        tt_cuda.cuMemGetAddressRange_v2(&base, &bytes, entry->buffer) != 0 ||
        tt_cuda.cuIpcGetMemHandle(&handle.cuda, base) != 0)
        return TUTTI_OK;
    TT_TRY(tt_region_export_gpu(base, bytes, handle.bytes));
    entry->exported = base;
    return TUTTI_OK;
}

/* Peers unmap the allocation only once no call in flight here can have given them its address. */
static void drop(registration *entry)
{
    tt_region *region = entry->exported ? tt_region_unexport_gpu(entry->exported) : NULL;
    if (region && tt_gpu_resource_can_free())
        tt_region_release_gpu(region, true);
    else if (region)
        tt_gpu_resource_keep(NULL, (tt_gpu_resource){.object = region, .dispose = release_region});
    free(entry);
}

static tutti_status add_reference_locked(registration model)
{
    registration **node = tfind(&model, &registrations, compare_registrations);
    if (node) {
        (*node)->count++;
        return TUTTI_OK;
    }
    registration *entry = malloc(sizeof *entry);
    if (!entry)
        return TT_FAIL_SYSTEM("cannot keep track of a GPU buffer");
    *entry = model;
    entry->count = 1;
    tutti_status status = export_buffer(entry);
    if (status == TUTTI_OK && !tsearch(entry, &registrations, compare_registrations))
        status = TT_FAIL_SYSTEM("cannot keep track of a GPU buffer");
    if (status != TUTTI_OK)
        drop(entry);
    return status;
}

static tutti_status add_reference(const void *buffer, bool allocated, void *context)
{
    pthread_mutex_lock(&lock);
    tutti_status status = add_reference_locked(
        (registration){.buffer = buffer, .allocated = allocated, .context = context});
    pthread_mutex_unlock(&lock);
    return status;
}

/* Returns the registration's context, or NULL if the buffer has none. */
static void *drop_reference(const void *buffer, bool allocated)
{
    registration key = {.buffer = buffer, .allocated = allocated};
    pthread_mutex_lock(&lock);
    registration **node = tfind(&key, &registrations, compare_registrations);
    registration *entry = node ? *node : NULL;
    void *context = entry ? entry->context : NULL;
    bool last = entry && --entry->count == 0;
    if (last)
        tdelete(entry, &registrations, compare_registrations);
    pthread_mutex_unlock(&lock);
    if (last)
        drop(entry);
    return context;
}

static tutti_status allocate(void *context, size_t bytes, void **buffer)
{
    void *memory;
    TT_TRY(tt_cuda_alloc(bytes, &memory));
    tutti_status status = add_reference(memory, true, context);
    if (status == TUTTI_OK)
        *buffer = memory;
    else
        tt_cuda.cuMemFree_v2(memory);
    return status;
}

tutti_status tt_gpu_alloc_context(const tt_gpu *on, void **context)
{
    *context = on ? on->process->ranks[on->team->local_rank].context : NULL;
    return *context ? TUTTI_OK : tt_gpu_context_guess(NULL, context);
}

tutti_status tt_gpu_alloc(const tt_gpu *on, size_t bytes, void **buffer)
{
    void *context;
    TT_TRY(tt_gpu_alloc_context(on, &context));
    tt_gpu_service_collect();
    return TT_CUDA_IN_CONTEXT(context, allocate(context, bytes, buffer));
}

tutti_status tt_gpu_free(void *buffer)
{
    void *context = drop_reference(buffer, true);
    if (!context)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%p did not come from tutti_alloc", buffer);
    tutti_status status = tt_gpu_resource_keep(
        NULL, (tt_gpu_resource){.object = buffer, .context = context, .kind = TT_CUDA_MEMORY});
    tt_gpu_service_collect();
    return status;
}

tutti_status tt_gpu_register(const void *buffer, size_t bytes)
{
    (void)bytes; /* peers map whole allocations */
    void *context;
    TT_TRY(tt_gpu_context_guess(buffer, &context));
    return TT_CUDA_IN_CONTEXT(context, add_reference(buffer, false, context));
}

tutti_status tt_gpu_deregister(const void *buffer)
{
    if (!drop_reference(buffer, false))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%p is not registered", buffer);
    tt_gpu_service_collect();
    return TUTTI_OK;
}
