#include "gpu/device/context.h"

#include <pthread.h>
#include <stdlib.h>

#include "gpu/device/green.h"
#include "gpu/gpu.h"

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static const tt_gpu_context *_Atomic contexts; /* sequentially consistent, and seldom written */

static tutti_status describe(void *handle, tt_cuda_device *device)
{
    return TT_CUDA_IN_CONTEXT(handle, tt_cuda_describe_device(device));
}

static tutti_status load(tt_gpu_context *context)
{
    static const char *const names[TT_KERNEL_COUNT] = {
        "tutti_direct", "tutti_narrow", "tutti_wide",  "tutti_staged",
        "tutti_carry",  "tutti_upload", "tutti_finish"};
    TT_TRY(tt_cuda_describe_device(&context->device));
    void *module;
    TT_TRY(tt_cuda_check(tt_cuda.cuModuleLoadData(&module, tt_gpu_image), "load Tutti's kernels"));
    /* Looking up every function now defeats lazy loading, which would block on a waiting kernel. */
    for (size_t i = 0; i < TT_KERNEL_COUNT; i++)
        TT_TRY(tt_cuda_check(tt_cuda.cuModuleGetFunction(&context->kernels[i], module, names[i]),
                             "load a kernel"));
    return TUTTI_OK;
}

static tutti_status find_or_add(void *handle, uint64_t id, const tt_gpu_context **context)
{
    for (*context = contexts; *context; *context = (*context)->next)
        if ((*context)->id == id)
            return TUTTI_OK;
    tt_gpu_context *added = malloc(sizeof *added);
    if (!added)
        return TT_FAIL_SYSTEM("cannot allocate a GPU context's record");
    *added = (tt_gpu_context){.next = contexts, .handle = handle, .id = id};
    tutti_status status = TT_CUDA_IN_CONTEXT(handle, load(added));
    if (status != TUTTI_OK) {
        free(added);
        return status;
    }
    contexts = *context = added;
    return TUTTI_OK;
}

tutti_status tt_gpu_context_get(void *handle, const tt_gpu_context **context)
{
    uint64_t id;
    TT_TRY(tt_cuda_check(tt_cuda.cuCtxGetId(handle, &id), "identify the context"));
    pthread_mutex_lock(&loading);
    tutti_status status = find_or_add(handle, id, context);
    pthread_mutex_unlock(&loading);
    return status;
}

const tt_gpu_context *tt_gpu_context_find(const unsigned char uuid[16])
{
    const tt_gpu_context *context = contexts;
    while (context && memcmp(context->device.uuid, uuid, sizeof context->device.uuid) != 0)
        context = context->next;
    return context;
}

/* For the current context. A green one serves one thread at a time and may soon be destroyed, so
 * its primary context takes its place. */
static void *without_green(void *current)
{
    void *primary = current ? tt_cuda_green_of(NULL).primary : NULL;
    return primary ? primary : current;
}

tutti_status tt_gpu_context_guess(const void *address, void **handle)
{
    TT_TRY(tt_gpu_support());
    *handle = without_green(tt_cuda_current_context());
    int holder = *handle ? 0 : tt_cuda_device_of(address);
    return *handle ? TUTTI_OK : tt_cuda_primary_context(TT_MAX(holder, 0), handle);
}

tutti_status tt_gpu_support(void)
{
    if (!tt_gpu_has_kernels)
        return TT_FAIL(
            TUTTI_ERR_UNSUPPORTED,
            "this build of Tutti has no GPU kernels; rebuild it with nvcc on the PATH, or "
            "pass TUTTI_HOST as the stream for host buffers");
    return tt_cuda_load();
}

tutti_status tt_gpu_choose_device(int index, tt_gpu_device *device)
{
    *device = (tt_gpu_device){0};
    void *handle = NULL;
    tt_cuda_device found;
    if (index == TUTTI_DEVICE_CURRENT) {
        /* A GPU that cannot be used is no reason to refuse host calls: a GPU call will say why. */
        handle = tt_cuda_current_context();
        if (!handle || tt_gpu_support() != TUTTI_OK)
            return TUTTI_OK;
        handle = without_green(handle);
        if (describe(handle, &found) != TUTTI_OK)
            return TUTTI_OK;
    } else {
        TT_TRY(tt_gpu_support());
        TT_TRY(tt_cuda_primary_context(index, &handle));
        TT_TRY(describe(handle, &found));
    }
    device->context = handle;
    memcpy(device->uuid, found.uuid, sizeof device->uuid);
    memcpy(device->pci, found.pci, sizeof device->pci);
    return TUTTI_OK;
}
