/* Threads that help one owner through a set of tasks. They start on first use, with the owner's
 * affinity, and sleep whenever no task is left. The owner takes tasks too, lowest first, so all get
 * done even if no helper ever runs. */
#ifndef TT_HOST_HELPERS_H
#define TT_HOST_HELPERS_H

#include <pthread.h>
#include <stdbool.h>

#include "transport/shm.h"

#define TT_NO_TASK (-1)

typedef struct {
    void (*run)(void *context, int task);
    void *context;
    pthread_t threads[TT_MAX_SHM_CHANNELS];
    int started;
    _Atomic uint32_t untaken; /* a bit for each task */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_calls;
    pthread_cond_t is_idle;
    int calls; /* for helpers that have yet to wake */
    int awake;
    bool stopping;
} tt_helpers;

void tt_helpers_init(tt_helpers *helpers, void (*run)(void *context, int task), void *context);
void tt_helpers_destroy(tt_helpers *helpers);

/* Posts tasks [first, end). The earlier ones have been finished. */
void tt_helpers_post(tt_helpers *helpers, int first, int end);

void tt_helpers_wake(tt_helpers *helpers, int count);

/* Any thread: the lowest task from `least` on, which it must then run; or TT_NO_TASK. */
int tt_helpers_take(tt_helpers *helpers, int least);

bool tt_helpers_have_taken(const tt_helpers *helpers, int task);

/* Drops the tasks that nobody has taken, and waits for those that helpers have. */
void tt_helpers_finish(tt_helpers *helpers);

#endif
