#include "gpu/exec/process.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "gpu/exec/rank.h"
#include "gpu/exec/service.h"

#define LOCK_SPINS 4096

_Static_assert(sizeof(tt_gpu_page) <= TT_PAGE, "a rank's page fits TT_PAGE");
_Static_assert(TT_GPU_MAX_RANKS == TT_MAX_LOCAL_RANKS,
               "kernels serve as many ranks as a machine holds");

/* The slot is its own lock: it holds this marker while a thread changes the references. */
static char slot_taken;

static tt_gpu_process *take_slot(const tt_team *team)
{
    void *process;
    /* Acquire: pairs with return_slot. */
    while ((process = atomic_exchange_explicit(&team->segment->process_data[TT_SECTION_GPU],
                                               &slot_taken, memory_order_acquire)) == &slot_taken)
        sched_yield();
    return process;
}

static void return_slot(const tt_team *team, tt_gpu_process *process)
{
    atomic_store_explicit(&team->segment->process_data[TT_SECTION_GPU], process,
                          memory_order_release);
}

tutti_status tt_gpu_process_join(const tt_team *team, tt_gpu_process **process)
{
    tt_gpu_process *found = take_slot(team);
    if (!found) {
        size_t bytes = sizeof *found + (size_t)team->local_size * sizeof(tt_gpu_process_rank);
        found = aligned_alloc(alignof(tt_gpu_process), bytes);
        if (found) {
            memset(found, 0, bytes);
            pthread_mutex_init(&found->lock, NULL);
            atomic_init(&found->holders, 1);
        }
    }
    if (found)
        found->references++;
    return_slot(team, found);
    *process = found;
    return found ? TUTTI_OK : TT_FAIL_SYSTEM("cannot allocate a communicator's GPU state");
}

static void release(tt_gpu_process *process)
{
    if (atomic_fetch_sub(&process->holders, 1) > 1)
        return;
    tt_gpu_resource_retire(&process->resources);
    pthread_mutex_destroy(&process->lock);
    free(process);
}

void tt_gpu_process_leave(const tt_team *team)
{
    tt_gpu_process *process = take_slot(team);
    bool last = --process->references == 0;
    return_slot(team, last ? NULL : process);
    if (!last)
        return;
    bool used_gpu = process->used_gpu;
    release(process);
    if (used_gpu)
        tt_gpu_service_collect();
}

static void release_from_graph(void *process)
{
    release(process);
    tt_gpu_service_wake();
}

tutti_status tt_gpu_process_retain_in_graph(tt_gpu_process *process, void *stream)
{
    atomic_fetch_add(&process->holders, 1);
    return tt_cuda_retain_in_graph(stream, release_from_graph, process);
}

void tt_gpu_process_lock(tt_gpu_process *process)
{
    for (int spins = 0; spins < LOCK_SPINS; spins++) {
        if (pthread_mutex_trylock(&process->lock) == 0)
            return;
        tt_relax();
    }
    pthread_mutex_lock(&process->lock);
}

void tt_gpu_process_unlock(tt_gpu_process *process)
{
    pthread_mutex_unlock(&process->lock);
}

tutti_status tt_gpu_keep(tt_gpu *gpu, tt_cuda_object kind, void *object, void **kept)
{
    TT_TRY(tt_gpu_resource_keep(
        &gpu->process->resources,
        (tt_gpu_resource){.object = object, .context = gpu->context->handle, .kind = kind}));
    if (kept)
        *kept = object;
    return TUTTI_OK;
}

tutti_status tt_gpu_keep_host(tt_gpu *gpu, void *object, void (*dispose)(void *object))
{
    return tt_gpu_resource_keep(&gpu->process->resources,
                                (tt_gpu_resource){.object = object, .dispose = dispose});
}

static tutti_status pin_in(const tt_gpu *gpu, tt_gpu_resources *list, void *memory, size_t bytes,
                           void **on_gpu)
{
    const char *doing = "map host memory";
    TT_TRY(tt_cuda_check(tt_cuda.cuMemHostRegister_v2(memory, bytes, TT_CUDA_HOST_PORTABLE_MAPPED),
                         doing));
    int result = tt_cuda.cuMemHostGetDevicePointer_v2(on_gpu, memory, 0);
    if (result != 0)
        tt_cuda.cuMemHostUnregister(memory);
    TT_TRY(tt_cuda_check(result, doing));
    return tt_gpu_resource_keep(
        list,
        (tt_gpu_resource){.object = memory, .context = gpu->context->handle, .kind = TT_CUDA_PIN});
}

tutti_status tt_gpu_pin(tt_gpu *gpu, void *memory, size_t bytes, void **on_gpu)
{
    return pin_in(gpu, &gpu->process->resources, memory, bytes, on_gpu);
}

tutti_status tt_gpu_new_stream(tt_gpu *gpu, void **stream)
{
    void *made;
    TT_TRY(tt_cuda_stream_create(&made));
    return tt_gpu_keep(gpu, TT_CUDA_STREAM, made, stream);
}

tutti_status tt_gpu_new_event(tt_gpu *gpu, void **event)
{
    void *made;
    TT_TRY(tt_cuda_check(tt_cuda.cuEventCreate(&made, TT_CUDA_EVENT_NO_TIMING), "create an event"));
    return tt_gpu_keep(gpu, TT_CUDA_EVENT, made, event);
}

tutti_status tt_gpu_new_pinned_in(tt_gpu *gpu, tt_gpu_resources *list, size_t bytes,
                                  tt_pinned *pinned)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return TT_FAIL_SYSTEM("cannot allocate %zu bytes of pinned memory", bytes);
    madvise(memory, bytes, MADV_HUGEPAGE);
    madvise(memory, bytes, MADV_DONTFORK);
    TT_TRY(tt_gpu_resource_keep(list, (tt_gpu_resource){.object = memory, .mapped_bytes = bytes}));
    void *on_gpu;
    TT_TRY(pin_in(gpu, list, memory, bytes, &on_gpu));
    *pinned = (tt_pinned){memory, on_gpu, bytes};
    return TUTTI_OK;
}

tutti_status tt_gpu_new_pinned(tt_gpu *gpu, size_t bytes, tt_pinned *pinned)
{
    TT_TRY(tt_gpu_new_pinned_in(gpu, &gpu->process->resources, bytes, pinned));
    tt_gpu_usage_add(&gpu->usage[TUTTI_MEMORY_HOST], TT_GPU_FIXED, bytes);
    return TUTTI_OK;
}

static void release_segment(void *segment)
{
    tt_segment_release(segment);
}

/* Kernels and graphs use the pages after the ranks are gone, so this retains the segment. */
static tutti_status map_pages_locked(tt_gpu *gpu)
{
    const tt_team *team = gpu->team;
    void *on_gpu;
    gpu->process->used_gpu = true;
    tt_segment_retain(team->segment);
    TT_TRY(tt_gpu_keep_host(gpu, team->segment, release_segment));
    TT_TRY(tt_gpu_pin(gpu, tt_segment_section(team->segment, TT_SECTION_GPU),
                      (size_t)team->local_size * TT_PAGE, &on_gpu));
    gpu->process->pages_on_gpu = on_gpu;
    return TUTTI_OK;
}

tutti_status tt_gpu_map_pages(tt_gpu *gpu)
{
    tt_gpu_process_lock(gpu->process);
    tutti_status status = gpu->process->pages_on_gpu ? TUTTI_OK : map_pages_locked(gpu);
    tt_gpu_process_unlock(gpu->process);
    return status;
}
