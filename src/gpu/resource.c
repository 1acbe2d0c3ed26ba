#include "gpu/resource.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Lists are seldom changed, so their atomics are sequentially consistent. */
static tt_gpu_resources retired;

/* Held while freeing, so that nobody becomes a spinner meanwhile. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tt_gpu_spinner *spinners;

/* Sequentially consistent, like a spinner's own flag: each is set before the other is read. */
static atomic_bool collecting;

/* Errors are dropped: they mean that the context has ended, and its resources with it. */
static void dispose(const tt_gpu_resource *resource)
{
    tt_cuda_scope scope;
    if (resource->dispose) {
        resource->dispose(resource->object, resource->bytes);
    } else if (tt_cuda_enter(resource->context, &scope) == TUTTI_OK) {
        tt_cuda_dispose(resource->kind, resource->object);
        tt_cuda_leave(&scope);
    }
}

static void push(tt_gpu_resources *list, tt_gpu_resource *first, tt_gpu_resource *last)
{
    last->next = atomic_load(list);
    while (!atomic_compare_exchange_weak(list, &last->next, first))
        continue;
}

tutti_status tt_gpu_resource_keep(tt_gpu_resources *list, tt_gpu_resource resource)
{
    tt_gpu_resource *kept = malloc(sizeof *kept);
    if (!kept) {
        dispose(&resource);
        return TT_FAIL_SYSTEM("cannot keep track of a GPU resource");
    }
    *kept = resource;
    push(list, kept, kept);
    return TUTTI_OK;
}

void tt_gpu_resource_retire(tt_gpu_resources *list)
{
    tt_gpu_resource *first = atomic_exchange(list, NULL);
    tt_gpu_resource *last = first;
    while (last && last->next)
        last = last->next;
    if (first)
        push(&retired, first, last);
}

static bool all_are_quiet(void)
{
    for (const tt_gpu_spinner *spinner = spinners; spinner; spinner = spinner->next)
        if (!spinner->is_quiet(spinner->owner))
            return false;
    return true;
}

void tt_gpu_resource_collect(void)
{
    if (!atomic_load(&retired))
        return;
    pthread_mutex_lock(&lock);
    tt_gpu_resources taken = atomic_exchange(&retired, NULL);
    atomic_store(&collecting, true);
    if (!all_are_quiet())
        tt_gpu_resource_retire(&taken);
    for (tt_gpu_resource *next, *resource = taken; resource; resource = next) {
        next = resource->next;
        dispose(resource);
        free(resource);
    }
    atomic_store(&collecting, false);
    pthread_mutex_unlock(&lock);
}

void tt_gpu_resource_await_collection(void)
{
    if (TT_UNLIKELY(atomic_load(&collecting))) {
        pthread_mutex_lock(&lock);
        pthread_mutex_unlock(&lock);
    }
}

void tt_gpu_spinner_add(tt_gpu_spinner *spinner)
{
    pthread_mutex_lock(&lock);
    spinner->next = spinners;
    spinners = spinner;
    pthread_mutex_unlock(&lock);
}

void tt_gpu_spinner_remove(tt_gpu_spinner *spinner)
{
    pthread_mutex_lock(&lock);
    tt_gpu_spinner **link = &spinners;
    while (*link != spinner)
        link = &(*link)->next;
    *link = spinner->next;
    pthread_mutex_unlock(&lock);
}
