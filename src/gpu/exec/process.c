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

static tt_gpu_house *take_slot(const tt_team *team)
{
    void *house;
    /* Acquire: pairs with return_slot. */
    while ((house = atomic_exchange_explicit(&team->segment->process_data[TT_SECTION_GPU],
                                             &slot_taken, memory_order_acquire)) == &slot_taken)
        sched_yield();
    return house;
}

static void return_slot(const tt_team *team, tt_gpu_house *house)
{
    atomic_store_explicit(&team->segment->process_data[TT_SECTION_GPU], house,
                          memory_order_release);
}

tutti_status tt_gpu_house_join(const tt_team *team, tt_gpu_house **house)
{
    tt_gpu_house *found = take_slot(team);
    if (!found) {
        size_t bytes = sizeof *found + (size_t)team->local_size * sizeof(tt_gpu_resident);
        found = aligned_alloc(alignof(tt_gpu_house), bytes);
        if (found) {
            memset(found, 0, bytes);
            pthread_mutex_init(&found->lock, NULL);
            atomic_init(&found->holders, 1);
        }
    }
    if (found)
        found->references++;
    return_slot(team, found);
    *house = found;
    return found ? TUTTI_OK : TT_FAIL_SYSTEM("cannot allocate a communicator's GPU state");
}

static void let_go(tt_gpu_house *house)
{
    if (atomic_fetch_sub(&house->holders, 1) > 1)
        return;
    tt_gpu_resource_retire(&house->resources);
    pthread_mutex_destroy(&house->lock);
    free(house);
}

void tt_gpu_house_leave(const tt_team *team)
{
    tt_gpu_house *house = take_slot(team);
    bool last = --house->references == 0;
    return_slot(team, last ? NULL : house);
    if (!last)
        return;
    bool used_gpu = house->pages;
    let_go(house);
    if (used_gpu)
        tt_gpu_service_collect();
}

static void release_from_graph(void *house)
{
    let_go(house);
    tt_gpu_service_wake();
}

tutti_status tt_gpu_house_retain_in_graph(tt_gpu_house *house, void *stream)
{
    atomic_fetch_add(&house->holders, 1);
    return tt_cuda_retain_in_graph(stream, release_from_graph, house);
}

void tt_gpu_house_lock(tt_gpu_house *house)
{
    for (int spins = 0; spins < LOCK_SPINS; spins++) {
        if (pthread_mutex_trylock(&house->lock) == 0)
            return;
        tt_relax();
    }
    pthread_mutex_lock(&house->lock);
}

void tt_gpu_house_unlock(tt_gpu_house *house)
{
    pthread_mutex_unlock(&house->lock);
}

tutti_status tt_gpu_house_keep(tt_gpu_house *house, void *context, tt_cuda_object kind,
                               void *object)
{
    return tt_gpu_resource_keep(
        &house->resources, (tt_gpu_resource){.object = object, .context = context, .kind = kind});
}

tutti_status tt_gpu_house_pin(tt_gpu_house *house, void *context, void *memory, size_t bytes,
                              void **on_gpu)
{
    TT_TRY(tt_cuda_pin(memory, bytes, on_gpu));
    return tt_gpu_house_keep(house, context, TT_CUDA_PIN, memory);
}

static void release_segment(void *segment, size_t bytes)
{
    (void)bytes;
    tt_segment_release(segment);
}

/* Kernels and graphs use the pages after the ranks are gone. */
static tutti_status keep_pages(tt_gpu_house *house, const tt_team *team)
{
    tt_segment_retain(team->segment);
    TT_TRY(tt_gpu_resource_keep(
        &house->resources, (tt_gpu_resource){.object = team->segment, .dispose = release_segment}));
    house->pages = tt_gpu_page_of(team, tt_team_local_peer(team, 0));
    return TUTTI_OK;
}

tutti_status tt_gpu_house_map_pages(tt_gpu_house *house, const tt_team *team, void *context)
{
    size_t bytes = (size_t)team->local_size * TT_PAGE;
    tt_gpu_house_lock(house);
    tutti_status status = house->pages ? TUTTI_OK : keep_pages(house, team);
    if (status == TUTTI_OK && !house->pages_on_gpu) {
        void *on_gpu = NULL;
        status = tt_gpu_house_pin(house, context, house->pages, bytes, &on_gpu);
        house->pages_on_gpu = status == TUTTI_OK ? on_gpu : NULL;
    }
    tt_gpu_house_unlock(house);
    return status;
}
