#include "gpu/device/resource.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "gpu/device/range.h"

/* Lists are seldom changed, so their atomics are sequentially consistent. */
static tt_gpu_resources retired;

/* Held while freeing, so that no blocker is added meanwhile. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, tt_gpu_free_blocker) blockers;

/* A child cannot use its parent's GPU state, and the service thread may have held the lock. */
static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    LIST_INIT(&blockers);
    atomic_store(&retired, NULL);
}

TT_AT_FORK(NULL, NULL, forget_in_child)

/* Sequentially consistent, like a blocker's own flag: each is set before the other is read. */
static atomic_bool collecting;

/* After a device reset, the same handle and addresses may be the program's new ones. */
static bool has_its_context(const tt_gpu_resource *resource)
{
    uint64_t id;
    return tt_cuda.cuCtxGetId(resource->context, &id) == 0 && id == resource->context_id;
}

static void dispose_range(const tt_gpu_resource *resource)
{
    tt_cuda_scope scope;
    bool entered =
        has_its_context(resource) && tt_cuda_enter(resource->context, &scope) == TUTTI_OK;
    tt_cuda_range_free(resource->object, entered);
    if (entered)
        tt_cuda_leave(&scope);
    free(resource->object);
}

/* Errors are dropped: they mean that the context has ended, and its resources with it. */
static void dispose(const tt_gpu_resource *resource)
{
    int (*const disposers[])(void *) = {[TT_CUDA_MEMORY] = tt_cuda.cuMemFree_v2,
                                        [TT_CUDA_IMPORT] = tt_cuda.cuIpcCloseMemHandle,
                                        [TT_CUDA_PIN] = tt_cuda.cuMemHostUnregister,
                                        [TT_CUDA_STREAM] = tt_cuda.cuStreamDestroy_v2,
                                        [TT_CUDA_EVENT] = tt_cuda.cuEventDestroy_v2};
    if (resource->dispose)
        resource->dispose(resource->object);
    else if (resource->mapped_bytes)
        munmap(resource->object, resource->mapped_bytes);
    else if (resource->kind == TT_CUDA_RANGE)
        dispose_range(resource);
    else if (has_its_context(resource))
        (void)TT_CUDA_IN_CONTEXT(
            resource->context,
            tt_cuda_check(disposers[resource->kind](resource->object), "free a resource"));
}

static void push(tt_gpu_resources *list, tt_gpu_resource *first, tt_gpu_resource *last)
{
    last->next = atomic_load(list);
    while (!atomic_compare_exchange_weak(list, &last->next, first))
        continue;
}

tutti_status tt_gpu_resource_keep(tt_gpu_resources *list, tt_gpu_resource resource)
{
    if (resource.context)
        TT_TRY(tt_cuda_check(tt_cuda.cuCtxGetId(resource.context, &resource.context_id),
                             "identify the context"));
    tt_gpu_resource *kept = malloc(sizeof *kept);
    if (!kept) {
        dispose(&resource);
        return TT_FAIL_SYSTEM("cannot keep track of a GPU resource");
    }
    *kept = resource;
    push(list ? list : &retired, kept, kept);
    return TUTTI_OK;
}

void tt_gpu_resource_move(tt_gpu_resources *from, tt_gpu_resources *to)
{
    tt_gpu_resource *first = atomic_exchange(from, NULL);
    tt_gpu_resource *last = first;
    while (last && last->next)
        last = last->next;
    if (first)
        push(to, first, last);
}

void tt_gpu_resource_retire(tt_gpu_resources *list)
{
    tt_gpu_resource_move(list, &retired);
}

static bool all_are_idle(void)
{
    for (tt_gpu_free_blocker *next, *blocker = LIST_FIRST(&blockers); blocker; blocker = next) {
        next = LIST_NEXT(blocker, link);
        if (!blocker->is_idle(blocker->owner))
            return false;
        if (blocker->orphaned) {
            LIST_REMOVE(blocker, link);
            free(blocker->owner);
        }
    }
    return true;
}

bool tt_gpu_resource_can_free(void)
{
    pthread_mutex_lock(&lock);
    bool idle = all_are_idle();
    pthread_mutex_unlock(&lock);
    return idle;
}

static bool collect_locked(void)
{
    /* Taken first: a resource retired after the check below may be in use by a later launch. */
    tt_gpu_resources taken = atomic_exchange(&retired, NULL);
    atomic_store(&collecting, true);
    bool idle = all_are_idle();
    if (!idle)
        tt_gpu_resource_retire(&taken);
    for (tt_gpu_resource *next, *resource = taken; resource; resource = next) {
        next = resource->next;
        dispose(resource);
        free(resource);
    }
    atomic_store(&collecting, false);
    return idle;
}

/* The lock comes first, so that this also waits for what another thread is freeing. */
bool tt_gpu_resource_collect(void)
{
    pthread_mutex_lock(&lock);
    bool done = !atomic_load(&retired) || collect_locked();
    pthread_mutex_unlock(&lock);
    return done;
}

void tt_gpu_resource_await_collection(void)
{
    if (TT_UNLIKELY(atomic_load(&collecting))) {
        pthread_mutex_lock(&lock);
        pthread_mutex_unlock(&lock);
    }
}

void tt_gpu_free_blocker_set(tt_gpu_free_blocker *blocker, bool (*is_idle)(void *owner),
                             void *owner, bool orphaned)
{
    pthread_mutex_lock(&lock);
    if (!blocker->owner)
        LIST_INSERT_HEAD(&blockers, blocker, link);
    *blocker = (tt_gpu_free_blocker){blocker->link, is_idle, owner, orphaned};
    pthread_mutex_unlock(&lock);
}

void tt_gpu_free_blocker_remove(tt_gpu_free_blocker *blocker)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(blocker, link);
    pthread_mutex_unlock(&lock);
}
