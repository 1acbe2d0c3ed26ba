#include "gpu/exec/process.h"

#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "gpu/exec/service.h"

#define LOCK_SPINS 4096

_Static_assert(sizeof(tt_gpu_page) <= TT_PAGE, "a rank's page fits the roster's");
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
    bool used_gpu = process->pages;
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

tutti_status tt_gpu_process_keep(tt_gpu_process *process, void *context, tt_cuda_object kind,
                                 void *object)
{
    return tt_gpu_resource_keep(
        &process->resources, (tt_gpu_resource){.object = object, .context = context, .kind = kind});
}

tutti_status tt_gpu_process_pin(tt_gpu_process *process, void *context, void *memory, size_t bytes,
                                void **on_gpu)
{
    TT_TRY(tt_cuda_pin(memory, bytes, on_gpu));
    return tt_gpu_process_keep(process, context, TT_CUDA_PIN, memory);
}

static void release_segment(void *segment, size_t bytes)
{
    (void)bytes;
    tt_segment_release(segment);
}

/* Kernels and graphs use the pages after the ranks are gone. */
static tutti_status keep_pages(tt_gpu_process *process, const tt_team *team)
{
    tt_segment_retain(team->segment);
    TT_TRY(
        tt_gpu_resource_keep(&process->resources, (tt_gpu_resource){.object = team->segment,
                                                                    .dispose = release_segment}));
    process->pages = tt_gpu_page_of(team, tt_team_local_peer(team, 0));
    return TUTTI_OK;
}

tutti_status tt_gpu_process_map_pages(tt_gpu_process *process, const tt_team *team, void *context)
{
    size_t bytes = (size_t)team->local_size * TT_PAGE;
    tt_gpu_process_lock(process);
    tutti_status status = process->pages ? TUTTI_OK : keep_pages(process, team);
    if (status == TUTTI_OK && !process->pages_on_gpu) {
        void *on_gpu = NULL;
        status = tt_gpu_process_pin(process, context, process->pages, bytes, &on_gpu);
        process->pages_on_gpu = status == TUTTI_OK ? on_gpu : NULL;
    }
    tt_gpu_process_unlock(process);
    return status;
}
