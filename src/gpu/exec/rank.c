#include "gpu/exec/rank.h"

#include <limits.h>
#include <stdlib.h>

#include "base/deadline.h"
#include "gpu/exec/import.h"
#include "gpu/exec/peer_policy.h"
#include "gpu/exec/service.h"

/* Cancelled calls leave the stream within this time, unless other work is ahead of them. */
#define DRAIN_TIMEOUT (100 * TT_MILLISECOND)
#define DRAIN_NAP (100 * TT_MICROSECOND)

static void publish_device(tt_gpu *gpu, void *context, const unsigned char uuid[16])
{
    gpu->process->ranks[gpu->team->local_rank].context = context;
    tt_team_publish_device(gpu->team, uuid);
    tt_wake(gpu->team, TT_EVERY_RANK);
}

/* Saves peers the wait for this rank's first call. */
static void declare_if_host_rank(const tt_team *team)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (!tt_gpu_has_kernels || (visible && (visible[0] == '\0' || visible[0] == '-')))
        tt_gpu_declare_host_rank(team);
}

tutti_status tt_gpu_create(const tt_team *team, const tt_transport *transport, tt_host *host,
                           const tt_gpu_device *device, int max_blocks, tt_gpu **gpu)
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
    made->transport = transport;
    made->host = host;
    made->fullest_machine = tt_team_fullest_machine(team);
    made->settings = *team->settings;
    made->max_blocks = max_blocks > 0 ? (unsigned)max_blocks : UINT_MAX;
    pthread_mutex_init(&made->blocks.lock, NULL);
    pthread_mutex_init(&made->connections.lock, NULL);
    if (device->context)
        publish_device(made, device->context, device->uuid);
    else
        declare_if_host_rank(team);
    *gpu = made;
    return TUTTI_OK;
}

/* Whether the rank's work has ended, or its context has. It needs no team. Unmapping a block waits
 * for nothing, so that includes the set-up of a FIFO that was never used. */
static bool has_finished(void *owner)
{
    const tt_gpu *gpu = owner;
    if (!tt_gpu_is_bound(gpu))
        return true;
    tutti_status setup = TT_CUDA_IN_CONTEXT(
        gpu->context->handle, tt_cuda_state_of(tt_cuda.cuStreamQuery(gpu->setup_stream)));
    return setup == TUTTI_OK ? tt_gpu_order_state(gpu) != TUTTI_IN_PROGRESS
                             : setup != TUTTI_IN_PROGRESS;
}

/* Pending work uses the process's memory, on other GPUs too. It may be behind another
 * communicator's work, so waiting for it could deadlock. Instead the rank stays as a free
 * blocker. */
static void free_once_finished(tt_gpu *gpu)
{
    tt_deadline deadline = tt_deadline_start(DRAIN_TIMEOUT, 0);
    while (!has_finished(gpu)) {
        tt_deadline_update(&deadline);
        if (tt_deadline_has_expired(&deadline)) {
            tt_gpu_free_blocker_set(&gpu->free_blocker, has_finished, gpu, true);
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
    /* No thread would watch a later graph launch, or report that its calls were cancelled. */
    if (gpu->order.captured && !gpu->watcher.released)
        tt_gpu_fail_stream(gpu);
    free(gpu->list.memory.data);
    tt_gpu_plan_cache_free(&gpu->plans);
    tt_gpu_planners_free(&gpu->planners);
    free(gpu->work.memory.data);
    free(gpu->items.memory.data);
    free(gpu->order.earlier_records.data);
    free(gpu->stats.waited);
    tt_gpu_connections_close(gpu);
    pthread_mutex_destroy(&gpu->blocks.lock);
    tt_gpu_resource_move(&gpu->proxy_setup.slots, &gpu->process->resources);
    free_once_finished(gpu);
    tt_gpu_process_leave(team);
}

static tutti_status allocate_state(tt_gpu *gpu)
{
    void *state;
    TT_TRY(tt_gpu_map_pages(gpu));
    TT_TRY(tt_gpu_new_stream(gpu, &gpu->setup_stream));
    TT_TRY(tt_cuda_alloc(sizeof *gpu->state, &state));
    TT_TRY(tt_gpu_keep(gpu, TT_CUDA_MEMORY, state, NULL));
    tt_gpu_usage_add(&gpu->usage[TUTTI_MEMORY_GPU], TT_GPU_FIXED, sizeof *gpu->state);
    TT_TRY(tt_cuda_check(tt_cuda.cuMemsetD8Async(state, 0, sizeof *gpu->state, gpu->setup_stream),
                         "clear memory"));
    gpu->state = state;
    gpu->page = tt_gpu_page_of(gpu->team, gpu->team->rank);
    TT_TRY(tt_gpu_proxy_create(gpu));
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
    tt_gpu_peer_blocks_open(gpu);
    if (!chosen)
        publish_device(gpu, handle, gpu->context->device.uuid);

    TT_TRY(TT_CUDA_IN_CONTEXT(handle, allocate_state(gpu)));
    tt_gpu_peer_policy_publish(gpu);
    if (gpu->team->size > 1)
        TT_TRY(tt_gpu_service_add(gpu));
    tt_gpu_declare_gpu_rank(gpu);
    /* Release: pairs with tt_gpu_is_bound. */
    atomic_store_explicit(&gpu->bound, true, memory_order_release);
    return TUTTI_OK;
}

tutti_status tt_gpu_check_call(tt_gpu *gpu, const tt_call *call)
{
    if (TT_UNLIKELY(gpu->suspended))
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "tutti_%s: the communicator is suspended; resume it before a GPU call",
                       tt_kind_name(call->signature.kind));
    if (TT_UNLIKELY(!tt_gpu_is_bound(gpu)))
        TT_TRY(bind(gpu, call));
    return tt_gpu_check_arguments(gpu, call);
}
