#include "gpu/exec/service.h"

#include <stdlib.h>

#include "base/deadline.h"
#include "base/log.h"
#include "base/system.h"
#include "gpu/exec/import.h"
#include "gpu/exec/rank.h"

#define TICK (50 * TT_MILLISECOND)
#define FREEING_TICK (5 * TT_MILLISECOND) /* a busy program's GPU is idle only for moments */
#define EXIT_TIMEOUT TT_SECOND

static struct {
    pthread_mutex_t lock; /* for the rest; never held across a call to the driver */
    tt_condition changed;
    tt_gpu *ranks;
    tt_gpu *visited;
    bool running;
    bool woken;
    bool exiting;
} service;

TT_AT_LOAD static void reset(void)
{
    memset(&service, 0, sizeof service);
    pthread_mutex_init(&service.lock, NULL);
    tt_condition_init(&service.changed);
}

TT_AT_FORK(NULL, NULL, reset)

static void serve(tt_gpu *gpu)
{
    if (!tt_gpu_is_watched(gpu))
        return;
    if (!tt_team_failed(gpu->team)) {
        tutti_status status = tt_gpu_connections_serve(gpu);
        if (status != TUTTI_OK)
            tt_team_raise_own(gpu->team, status);
    }
    tt_gpu_check_device(gpu);
}

/* Drops the lock while it serves each rank. */
static void serve_ranks(void)
{
    for (tt_gpu *gpu = service.ranks; gpu; gpu = gpu->next_in_service) {
        service.visited = gpu;
        pthread_mutex_unlock(&service.lock);
        serve(gpu);
        pthread_mutex_lock(&service.lock);
        service.visited = NULL;
        pthread_cond_broadcast(&service.changed.base);
    }
}

static void *run(void *unused)
{
    pthread_mutex_lock(&service.lock);
    while (!service.exiting) {
        service.woken = false;
        pthread_mutex_unlock(&service.lock);
        bool has_imports = tt_gpu_import_serve();
        bool all_freed = tt_gpu_resource_collect();
        pthread_mutex_lock(&service.lock);
        serve_ranks();
        if (service.woken)
            continue;
        if (!service.ranks && !has_imports && all_freed)
            break;
        tt_condition_wait_until(&service.changed, &service.lock,
                                tt_now() + (all_freed ? TICK : FREEING_TICK));
    }
    service.running = false;
    pthread_cond_broadcast(&service.changed.base);
    pthread_mutex_unlock(&service.lock);
    return unused;
}

static void wake_locked(void)
{
    service.woken = true;
    pthread_cond_broadcast(&service.changed.base);
}

/* The driver's exit handlers were registered earlier, and so run after this one. */
static void stop_at_exit(void)
{
    pthread_mutex_lock(&service.lock);
    service.exiting = true;
    wake_locked();
    tt_deadline deadline = tt_deadline_start(EXIT_TIMEOUT, 0);
    for (; service.running && !tt_deadline_has_expired(&deadline); tt_deadline_update(&deadline))
        tt_condition_wait_until(&service.changed, &service.lock, tt_now() + TICK);
    pthread_mutex_unlock(&service.lock);
}

static tutti_status start_locked(void)
{
    static bool stops_at_exit;
    if (service.running || service.exiting)
        return TUTTI_OK;
    pthread_t thread;
    TT_TRY(tt_thread_start(&thread, "tutti-gpu", run, NULL));
    pthread_detach(thread);
    service.running = true;
    stops_at_exit = stops_at_exit || atexit(stop_at_exit) == 0;
    return TUTTI_OK;
}

tutti_status tt_gpu_service_add(tt_gpu *gpu)
{
    pthread_mutex_lock(&service.lock);
    tutti_status status = start_locked();
    if (status == TUTTI_OK) {
        gpu->next_in_service = service.ranks;
        service.ranks = gpu;
    }
    pthread_mutex_unlock(&service.lock);
    return status;
}

void tt_gpu_service_remove(tt_gpu *gpu)
{
    pthread_mutex_lock(&service.lock);
    while (service.visited == gpu)
        pthread_cond_wait(&service.changed.base, &service.lock);
    tt_gpu **link = &service.ranks;
    while (*link && *link != gpu)
        link = &(*link)->next_in_service;
    if (*link) {
        *link = gpu->next_in_service;
        wake_locked();
    }
    pthread_mutex_unlock(&service.lock);
}

bool tt_gpu_service_has_peer_in(uint64_t process)
{
    bool found = false;
    pthread_mutex_lock(&service.lock);
    for (const tt_gpu *gpu = service.ranks; gpu; gpu = gpu->next_in_service) {
        for (int i = 0; i < gpu->team->local_size; i++) {
            int peer = tt_team_local_peer(gpu->team, i);
            found |= tt_team_process(gpu->team, peer) == process &&
                     tt_team_state(gpu->team, peer) != TT_PEER_LEFT;
        }
    }
    pthread_mutex_unlock(&service.lock);
    return found;
}

void tt_gpu_service_wake(void)
{
    pthread_mutex_lock(&service.lock);
    tutti_status status = start_locked();
    wake_locked();
    pthread_mutex_unlock(&service.lock);
    if (status != TUTTI_OK)
        tt_log(TT_LOG_WARN, -1, "GPU memory will be freed late: %s", tutti_last_error());
}

void tt_gpu_service_collect(void)
{
    if (!tt_gpu_resource_collect())
        tt_gpu_service_wake();
}
