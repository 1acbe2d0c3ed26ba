#include "gpu/exec/rank.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "gpu/exec/import.h"
#include "gpu/exec/service.h"

/* Released calls take a moment to fall through, unless other work is ahead of them. */
#define DRAIN_TIMEOUT (100 * TT_MILLISECOND)
#define DRAIN_NAP (100 * TT_MICROSECOND)

static void publish_device(tt_gpu *gpu, void *context, const unsigned char uuid[16])
{
    gpu->process->ranks[gpu->team->local_rank].context = context;
    tt_team_publish_device(gpu->team, uuid);
    tt_wake(gpu->team, TT_EVERY_RANK);
}

/* Peers then need not wait to see what this rank will use. */
static void declare_if_host_rank(const tt_team *team)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (visible[0] == '\0' || visible[0] == '-'))
        tt_gpu_declare_host_rank(team);
}

tutti_status tt_gpu_create(const tt_team *team, const tt_gpu_device *device,
                           const tt_settings *settings, int max_blocks, tt_gpu **gpu)
{
    tt_gpu *made = aligned_alloc(alignof(tt_gpu), sizeof *made);
    if (!made)
        return TT_FAIL_SYSTEM("cannot allocate a rank's GPU state");
    memset(made, 0, sizeof *made);
    tutti_status status = tt_gpu_process_join(team, &made->process);
    if (status != TUTTI_OK) {
        free(made);
        return status;
    }
    made->team = team;
    made->settings = *settings;
    made->max_blocks = max_blocks > 0 ? (unsigned)max_blocks : UINT_MAX;
    pthread_mutex_init(&made->connections.lock, NULL);
    if (device->context)
        publish_device(made, device->context, device->uuid);
    else
        declare_if_host_rank(team);
    *gpu = made;
    return TUTTI_OK;
}

/* Whether the rank's work has ended, or its context has. It needs no team. */
static bool has_finished(void *owner)
{
    const tt_gpu *gpu = owner;
    tt_cuda_scope scope;
    if (!tt_gpu_is_bound(gpu) || tt_gpu_order_state(gpu) != TUTTI_IN_PROGRESS ||
        tt_cuda_enter(gpu->context->handle, &scope) != TUTTI_OK)
        return true;
    tutti_status state = tt_cuda_stream_state(gpu->setup_stream);
    tt_cuda_leave(&scope);
    return state != TUTTI_OK && state != TUTTI_IN_PROGRESS;
}

/* Work that has yet to start will use the house's memory, on other GPUs too. Waiting for it could
 * deadlock, as it may be behind another communicator's, so the rank stays to hold back the freeing.
 */
static void free_once_finished(tt_gpu *gpu)
{
    int64_t deadline = tt_now() + DRAIN_TIMEOUT;
    while (!has_finished(gpu)) {
        if (tt_now() > deadline) {
            tt_gpu_free_blocker_orphan(&gpu->free_blocker, has_finished, gpu);
            return;
        }
        nanosleep(&(struct timespec){0, DRAIN_NAP}, NULL);
    }
    if (gpu->free_blocker.owner)
        tt_gpu_free_blocker_remove(&gpu->free_blocker);
    free(gpu);
}

void tt_gpu_destroy(tt_gpu *gpu)
{
    if (!gpu)
        return;
    const tt_team *team = gpu->team;
    tt_gpu_service_remove(gpu);
    /* Nobody would watch a later replay, or be told that it fell through. */
    if (gpu->order.captured && !gpu->watcher.released)
        tt_gpu_fail_stream(gpu);
    tt_proxy *proxy = tt_gpu_proxy(gpu);
    bool unfinished = proxy && tt_team_failed(team) && !tt_gpu_idle(gpu);
    tt_proxy_destroy(proxy, unfinished);
    tt_gpu_task_list_free(&gpu->list);
    tt_gpu_plan_cache_free(&gpu->plans);
    tt_gpu_work_free(&gpu->work);
    tt_gpu_work_free(&gpu->items);
    free(gpu->stats.waited);
    free(gpu->order.streams);
    tt_gpu_connections_close(gpu);
    free_once_finished(gpu);
    tt_gpu_process_leave(team);
}

static tutti_status keep(tt_gpu *gpu, tt_cuda_object kind, void *made, void **object)
{
    TT_TRY(tt_gpu_process_keep(gpu->process, gpu->context->handle, kind, made));
    *object = made;
    return TUTTI_OK;
}

tutti_status tt_gpu_new_memory(tt_gpu *gpu, size_t bytes, void **memory)
{
    void *made;
    TT_TRY(tt_cuda_alloc(bytes, &made));
    return keep(gpu, TT_CUDA_MEMORY, made, memory);
}

tutti_status tt_gpu_new_stream(tt_gpu *gpu, void **stream)
{
    void *made;
    TT_TRY(tt_cuda_stream_create(&made));
    return keep(gpu, TT_CUDA_STREAM, made, stream);
}

tutti_status tt_gpu_new_event(tt_gpu *gpu, void **event)
{
    void *made;
    TT_TRY(tt_cuda_event_create(&made));
    return keep(gpu, TT_CUDA_EVENT, made, event);
}

static void unmap(void *memory, size_t bytes)
{
    munmap(memory, bytes);
}

tutti_status tt_gpu_new_pinned(tt_gpu *gpu, size_t bytes, tt_pinned *pinned)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return TT_FAIL_SYSTEM("cannot allocate %zu bytes of pinned memory", bytes);
    madvise(memory, bytes, MADV_HUGEPAGE);
    madvise(memory, bytes, MADV_DONTFORK);
    TT_TRY(tt_gpu_resource_keep(
        &gpu->process->resources,
        (tt_gpu_resource){.object = memory, .bytes = bytes, .dispose = unmap}));
    void *on_gpu;
    TT_TRY(tt_gpu_process_pin(gpu->process, gpu->context->handle, memory, bytes, &on_gpu));
    *pinned = (tt_pinned){memory, on_gpu, bytes};
    return TUTTI_OK;
}

static tutti_status allocate_state(tt_gpu *gpu)
{
    void *state;
    TT_TRY(tt_gpu_process_map_pages(gpu->process, gpu->team, gpu->context->handle));
    TT_TRY(tt_gpu_new_stream(gpu, &gpu->setup_stream));
    TT_TRY(tt_gpu_new_memory(gpu, sizeof *gpu->state, &state));
    TT_TRY(tt_cuda_zero(state, sizeof *gpu->state, gpu->setup_stream));
    gpu->state = state;
    gpu->page = (tt_gpu_page *)(gpu->process->pages + (size_t)gpu->team->local_rank * TT_PAGE);
    TT_TRY(tt_gpu_stats_init(gpu));
    return tt_gpu_order_prepare(gpu);
}

static tutti_status bind(tt_gpu *gpu, const tt_call *call)
{
    void *chosen = gpu->process->ranks[gpu->team->local_rank].context;
    void *handle = chosen;
    if (!chosen)
        TT_TRY(tt_gpu_context_guess(call->out ? call->out : call->in, &handle));
    TT_TRY(tt_gpu_context_get(handle, &gpu->context));
    tt_gpu_import_accept_requests();
    if (!chosen)
        publish_device(gpu, handle, gpu->context->device.uuid);

    tt_cuda_scope scope;
    TT_TRY(tt_cuda_enter(handle, &scope));
    tutti_status status = allocate_state(gpu);
    tt_cuda_leave(&scope);
    if (status == TUTTI_OK && gpu->team->size > 1)
        status = tt_gpu_service_add(gpu);
    if (status == TUTTI_OK)
        tt_gpu_declare_gpu_rank(gpu);
    /* Release: pairs with tt_gpu_is_bound. */
    atomic_store_explicit(&gpu->bound, status == TUTTI_OK, memory_order_release);
    return status;
}

tutti_status tt_gpu_check_call(tt_gpu *gpu, const tt_call *call)
{
    if (TT_UNLIKELY(!tt_gpu_is_bound(gpu)))
        TT_TRY(bind(gpu, call));
    tt_cuda_scope scope;
    TT_TRY(tt_cuda_enter(gpu->context->handle, &scope));
    tutti_status status = tt_gpu_check_arguments(gpu, call);
    tt_cuda_leave(&scope);
    return status;
}

bool tt_gpu_has_proxied_graphs(const tt_gpu *gpu)
{
    return tt_gpu_proxy(gpu) && gpu->order.captured;
}

bool tt_gpu_has_proxied_work(const tt_gpu *gpu)
{
    return tt_gpu_has_proxied_graphs(gpu) || tt_proxy_has_work(tt_gpu_proxy(gpu));
}

void tt_gpu_await_proxy(tt_gpu *gpu)
{
    tt_proxy_await_pause(tt_gpu_proxy(gpu));
}
