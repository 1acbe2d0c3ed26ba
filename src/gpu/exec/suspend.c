/* Releases a rank's memory and takes it back, at the addresses that plans and graphs hold.
 *
 * A block is freed once its owner and every peer have unmapped it. What FIFOs must remember waits
 * in host memory: their counters, the flags of short FIFOs, and sends that are not yet received. */
#include <stdlib.h>

#include "gpu/exec/rank.h"
#include "gpu/exec/service.h"

typedef tutti_status connection_step(tt_gpu *gpu, int peer, int kind, tt_gpu_connection *state);

static tutti_status await_copies(const tt_gpu *gpu)
{
    return tt_cuda_check(tt_cuda.cuStreamSynchronize(gpu->setup_stream), "copy a FIFO");
}

/* A pair's counters come first. Steps that are in progress do not hold up the others, and the last
 * of them leaves its peer in `awaited`. */
static tutti_status for_each_connection(tt_gpu *gpu, connection_step *step, int *awaited)
{
    tutti_status status = TUTTI_OK;
    pthread_mutex_lock(&gpu->connections.lock);
    int count = gpu->connections.states ? gpu->team->local_size * TT_GPU_KINDS : 0;
    for (int i = count - 1; i >= 0 && status == TUTTI_OK; i--) {
        int peer = tt_team_local_peer(gpu->team, i / TT_GPU_KINDS);
        status = step(gpu, peer, i % TT_GPU_KINDS, &gpu->connections.states[i]);
        if (status == TUTTI_IN_PROGRESS && awaited) {
            *awaited = peer;
            status = TUTTI_OK;
        }
    }
    pthread_mutex_unlock(&gpu->connections.lock);
    return status;
}

/* ---- Suspending ---- */

/* A send may end before its receive has begun. */
static bool has_unread_sends(const tt_gpu *gpu, int peer)
{
    tt_gpu_channel *ends = tt_gpu_channels_in(
        gpu, tt_gpu_connection_of(gpu, peer, TT_GPU_COUNTERS)->saved, TT_GPU_LONG_TRANSFERS, false);
    for (uint32_t i = 0; i < tt_gpu_fifo_max_channels(gpu->team->local_size); i++)
        if ((uint32_t)ends[i].count != (uint32_t)ends[i].peer_count)
            return true;
    return false;
}

static tutti_status save(tt_gpu *gpu, int peer, int kind, tt_gpu_connection *state)
{
    if (!tt_gpu_connection_is_accepted(gpu, peer, kind) || state->block->state == TT_RANGE_PLAIN)
        return TUTTI_OK;
    if (!tt_gpu_kind_is_polled(kind) &&
        (kind != TT_GPU_LONG_TRANSFERS || !has_unread_sends(gpu, peer)))
        return TUTTI_OK;
    state->saved = aligned_alloc(alignof(tt_gpu_channel), state->offered_bytes);
    if (!state->saved)
        return TT_FAIL_SYSTEM("cannot allocate %zu bytes for a FIFO", state->offered_bytes);
    TT_TRY(tt_cuda_copy(state->saved, state->offered, state->offered_bytes, gpu->setup_stream));
    return await_copies(gpu);
}

static tutti_status disconnect(tt_gpu *gpu, int peer, int kind, tt_gpu_connection *state)
{
    state->must_send = tt_gpu_connection_is_accepted(gpu, peer, kind);
    state->must_map = state->out && !state->out_is_on_host;
    return tt_gpu_peer_block_unmap(&state->peer_block);
}

static tutti_status release(tt_gpu *gpu)
{
    TT_TRY(for_each_connection(gpu, save, NULL));
    TT_TRY(for_each_connection(gpu, disconnect, NULL));
    TT_TRY(tt_gpu_blocks_release(gpu));
    tt_gpu_proxy_release(gpu);
    return TUTTI_OK;
}

tutti_status tt_gpu_suspend(tt_gpu *gpu)
{
    gpu->suspended = true;
    if (!tt_gpu_is_bound(gpu))
        return TUTTI_OK;
    TT_TRY(TT_CUDA_IN_CONTEXT(gpu->context->handle, release(gpu)));
    tt_gpu_service_collect();
    return TUTTI_OK;
}

/* ---- Resuming ---- */

static tutti_status load(tt_gpu *gpu, int peer, int kind, tt_gpu_connection *state)
{
    (void)peer, (void)kind;
    if (!state->saved)
        return TUTTI_OK;
    TT_TRY(tt_cuda_copy(state->offered, state->saved, state->offered_bytes, gpu->setup_stream));
    TT_TRY(await_copies(gpu));
    free(state->saved);
    state->saved = NULL;
    return TUTTI_OK;
}

static tutti_status restore(tt_gpu *gpu)
{
    TT_TRY(tt_gpu_blocks_restore(gpu));
    TT_TRY(for_each_connection(gpu, load, NULL));
    return tt_gpu_proxy_restore(gpu);
}

tutti_status tt_gpu_restore_memory(tt_gpu *gpu)
{
    return tt_gpu_is_bound(gpu) ? TT_CUDA_IN_CONTEXT(gpu->context->handle, restore(gpu)) : TUTTI_OK;
}

static tutti_status send_again(tt_gpu *gpu, int peer, int kind, tt_gpu_connection *state)
{
    if (state->must_send)
        TT_TRY(tt_gpu_peer_block_send(gpu, peer, kind, state->block));
    state->must_send = false;
    return TUTTI_OK;
}

static tutti_status map_again(tt_gpu *gpu, int peer, int kind, tt_gpu_connection *state)
{
    if (state->must_map)
        TT_TRY(tt_gpu_peer_block_map(gpu, peer, kind, tt_gpu_connection_offer(gpu, peer, kind),
                                     &state->peer_block));
    state->must_map = false;
    return TUTTI_OK;
}

static tutti_status reconnect(tt_gpu *gpu, int *awaited)
{
    TT_TRY(for_each_connection(gpu, send_again, awaited));
    return for_each_connection(gpu, map_again, awaited);
}

tutti_status tt_gpu_reconnect(tt_gpu *gpu, int *awaited)
{
    *awaited = -1;
    return tt_gpu_is_bound(gpu) ? TT_CUDA_IN_CONTEXT(gpu->context->handle, reconnect(gpu, awaited))
                                : TUTTI_OK;
}

void tt_gpu_resume(tt_gpu *gpu)
{
    gpu->suspended = false;
    /* A free that began meanwhile counts on no graph being launched. */
    tt_gpu_resource_await_collection();
}

bool tt_gpu_is_suspended(const tt_gpu *gpu)
{
    return gpu->suspended;
}

void tt_gpu_read_usage(const tt_gpu *gpu, tutti_memory where, tutti_memory_usage *usage)
{
    const tt_gpu_usage *own = &gpu->usage[where];
    usage->releasable = tt_gpu_usage_read(own, TT_GPU_RELEASABLE);
    usage->held = usage->releasable + tt_gpu_usage_read(own, TT_GPU_FIXED);
    usage->released = tt_gpu_usage_read(own, TT_GPU_RELEASED);
    usage->suspended = gpu->suspended;
}
