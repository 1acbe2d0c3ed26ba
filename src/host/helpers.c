#include "host/helpers.h"

#include <sched.h>

#include "base/system.h"

int tt_helpers_take(tt_helpers *helpers, int least)
{
    /* Relaxed: only a first guess. */
    uint32_t untaken = atomic_load_explicit(&helpers->untaken, memory_order_relaxed);
    while (untaken >> least) {
        int task = least + __builtin_ctz(untaken >> least);
        /* Acquire: pairs with tt_helpers_post. */
        if (atomic_compare_exchange_weak_explicit(&helpers->untaken, &untaken,
                                                  untaken & ~(1U << task), memory_order_acquire,
                                                  memory_order_relaxed))
            return task;
    }
    return TT_NO_TASK;
}

bool tt_helpers_have_taken(const tt_helpers *helpers, int task)
{
    /* Relaxed: it guards no data. */
    return !(atomic_load_explicit(&helpers->untaken, memory_order_relaxed) >> task & 1);
}

static void *serve(void *context)
{
    tt_helpers *helpers = context;
    /* Such a thread does not preempt another when it is woken, so it starts only on a free core. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
    pthread_mutex_lock(&helpers->lock);
    while (!helpers->stopping) {
        if (helpers->calls == 0) {
            pthread_cond_wait(&helpers->has_calls, &helpers->lock);
            continue;
        }
        helpers->calls--;
        helpers->awake++;
        pthread_mutex_unlock(&helpers->lock);
        for (int task; (task = tt_helpers_take(helpers, 0)) != TT_NO_TASK;)
            helpers->run(helpers->context, task);
        pthread_mutex_lock(&helpers->lock);
        if (--helpers->awake == 0)
            pthread_cond_signal(&helpers->is_idle);
    }
    pthread_mutex_unlock(&helpers->lock);
    return NULL;
}

void tt_helpers_init(tt_helpers *helpers, void (*run)(void *context, int task), void *context)
{
    *helpers = (tt_helpers){.run = run,
                            .context = context,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .has_calls = PTHREAD_COND_INITIALIZER,
                            .is_idle = PTHREAD_COND_INITIALIZER};
}

void tt_helpers_destroy(tt_helpers *helpers)
{
    pthread_mutex_lock(&helpers->lock);
    helpers->stopping = true;
    pthread_cond_broadcast(&helpers->has_calls);
    pthread_mutex_unlock(&helpers->lock);
    for (int i = 0; i < helpers->started; i++)
        pthread_join(helpers->threads[i], NULL);
}

void tt_helpers_post(tt_helpers *helpers, int first, int end)
{
    /* Release: the tasks' data is ready. */
    atomic_store_explicit(&helpers->untaken, (1U << end) - (1U << first), memory_order_release);
}

void tt_helpers_wake(tt_helpers *helpers, int count)
{
    pthread_mutex_lock(&helpers->lock);
    helpers->calls = count;
    pthread_mutex_unlock(&helpers->lock);
    for (int i = 0; i < TT_MIN(count, helpers->started); i++)
        pthread_cond_signal(&helpers->has_calls);
    /* A thread that cannot start costs only speed. */
    while (helpers->started < count && tt_thread_start(&helpers->threads[helpers->started],
                                                       "tutti-helper", serve, helpers) == TUTTI_OK)
        helpers->started++;
}

void tt_helpers_finish(tt_helpers *helpers)
{
    pthread_mutex_lock(&helpers->lock);
    /* Relaxed: a helper that wakes later takes the lock first. */
    atomic_store_explicit(&helpers->untaken, 0, memory_order_relaxed);
    while (helpers->awake > 0)
        pthread_cond_wait(&helpers->is_idle, &helpers->lock);
    pthread_mutex_unlock(&helpers->lock);
}
