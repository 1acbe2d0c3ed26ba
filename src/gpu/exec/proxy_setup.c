#include "gpu/exec/proxy_setup.h"

#include <stdlib.h>

#include "base/log.h"
#include "gpu/exec/rank.h"

#define FIFO_BYTES (TT_PROXY_CHANNELS * sizeof(tt_gpu_channel))
#define FIFOS_PINNED_AT_ONCE 64

/* For the messages that no step keeps waiting: those of transfers, and those being sent. */
#define PASSING_SLOTS 48

/* The last slot's place holds the flush page. */
#define GPU_SLOTS 127
#define GPU_SLOT_MEMORY_BYTES ((GPU_SLOTS + 1) * TT_PROXY_LONG_BYTES)

tutti_status tt_gpu_proxy_create(tt_gpu *gpu)
{
    tt_proxy *proxy;
    TT_TRY(tt_proxy_create(gpu->team, gpu->transport, &gpu->page->proxied_launches, &proxy));
    TT_TRY(tt_gpu_keep_host(gpu, proxy, tt_proxy_free));
    gpu->proxy = proxy;
    return TUTTI_OK;
}

/* ---- GPUDirect RDMA ---- */

static tutti_status register_gpu_slots(const tt_gpu *gpu, char *memory)
{
    const tt_cuda_device *device = &gpu->context->device;
    size_t bytes = GPU_SLOTS * TT_PROXY_LONG_BYTES;
    tt_network_memory slots = {memory,        bytes, true,
                               device->index, -1,    device->needs_flush ? memory + bytes : NULL};
    if (device->has_dmabuf &&
        tt_cuda_export_dmabuf(memory, GPU_SLOT_MEMORY_BYTES, &slots.dmabuf) != TUTTI_OK) {
        tt_log(TT_LOG_INFO, gpu->team->rank, "%s", tutti_last_error());
        slots.dmabuf = -1;
    }
    tutti_status status = tt_proxy_add_slots(gpu->proxy, TT_PROXY_GPU_SLOT, &slots, memory);
    if (slots.dmabuf >= 0)
        close(slots.dmabuf);
    return status;
}

static const char *gpudirect_obstacle(const tt_gpu *gpu)
{
    const tt_cuda_device *device = &gpu->context->device;
    tt_remote *remote = gpu->transport->remote;
    tt_remote_enter(remote);
    const char *obstacle = tt_remote_gpudirect_obstacle(remote, device->pci);
    tt_remote_leave(remote);
    if (obstacle || device->has_gpudirect || device->has_dmabuf)
        return obstacle;
    return "the GPU or its driver has no GPUDirect RDMA";
}

/* Host slots serve wherever it cannot be had. */
static tutti_status try_gpudirect(tt_gpu *gpu)
{
    const char *obstacle = gpudirect_obstacle(gpu);
    void *memory = NULL;
    if (!obstacle && (tt_cuda_alloc(GPU_SLOT_MEMORY_BYTES, &memory) != TUTTI_OK ||
                      register_gpu_slots(gpu, memory) != TUTTI_OK))
        obstacle = tutti_last_error();
    if (obstacle)
        tt_proxy_explain_host_slots(gpu->proxy, obstacle);
    else
        tt_gpu_usage_add(&gpu->usage[TUTTI_MEMORY_GPU], TT_GPU_RELEASABLE, GPU_SLOT_MEMORY_BYTES);
    tt_gpu_resource kept = {
        .object = memory, .context = gpu->context->handle, .kind = TT_CUDA_MEMORY};
    return memory ? tt_gpu_resource_keep(obstacle ? NULL : &gpu->proxy_setup.slots, kept)
                  : TUTTI_OK;
}

/* ---- Host memory ---- */

tutti_status tt_gpu_proxy_connect(tt_gpu *gpu, tt_proxy_route route, tt_gpu_fifo *fifo)
{
    tt_gpu_proxy_setup *setup = &gpu->proxy_setup;
    fifo->own = fifo->other = tt_proxy_find_fifo(gpu->proxy, route);
    if (fifo->own)
        return TUTTI_OK;
    if (gpu->transport->remote && !setup->has_tried_gpudirect) {
        setup->has_tried_gpudirect = true;
        TT_TRY(try_gpudirect(gpu));
    }
    tt_pinned *spare = &setup->spare_channels;
    if (spare->bytes == 0)
        TT_TRY(tt_gpu_new_pinned(gpu, FIFOS_PINNED_AT_ONCE * FIFO_BYTES, spare));
    spare->bytes -= FIFO_BYTES;
    fifo->own = fifo->other = (tt_gpu_channel *)(spare->on_gpu + spare->bytes);
    return tt_proxy_add_fifo(gpu->proxy, route, (tt_gpu_channel *)(spare->on_host + spare->bytes),
                             fifo->own);
}

static tutti_status add_host_slots(tt_gpu *gpu, tt_proxy_slot_kind kind, size_t count)
{
    tt_pinned memory;
    TT_TRY(tt_gpu_new_pinned_in(gpu, &gpu->proxy_setup.slots, count * tt_proxy_slot_bytes(kind),
                                &memory));
    TT_TRY(tt_proxy_add_slots(gpu->proxy, kind,
                              &(tt_network_memory){memory.on_host, memory.bytes, .dmabuf = -1},
                              memory.on_gpu));
    tt_gpu_usage_add(&gpu->usage[TUTTI_MEMORY_HOST], TT_GPU_RELEASABLE, memory.bytes);
    return TUTTI_OK;
}

tutti_status tt_gpu_proxy_reserve(tt_gpu *gpu, size_t bytes, size_t held)
{
    tt_proxy_slot_kind kind =
        bytes > TT_PROXY_SHORT_BYTES ? TT_PROXY_LONG_SLOT : TT_PROXY_SHORT_SLOT;
    size_t count = tt_proxy_slot_count(gpu->proxy, kind);
    size_t needed = held + PASSING_SLOTS;
    if (kind == TT_PROXY_LONG_SLOT && gpu->transport->remote)
        needed += TT_PROXY_EARLY_SLOTS + (size_t)tt_proxy_unacknowledged_slots(gpu->transport);
    return count < needed ? add_host_slots(gpu, kind, needed - count) : TUTTI_OK;
}

/* ---- Suspension ---- */

static tt_gpu_usage *usage_of(tt_gpu *gpu, tt_proxy_slot_kind kind)
{
    return &gpu->usage[kind == TT_PROXY_GPU_SLOT ? TUTTI_MEMORY_GPU : TUTTI_MEMORY_HOST];
}

static size_t memory_bytes(tt_proxy_slot_kind kind, size_t count)
{
    return kind == TT_PROXY_GPU_SLOT && count ? GPU_SLOT_MEMORY_BYTES
                                              : count * tt_proxy_slot_bytes(kind);
}

void tt_gpu_proxy_release(tt_gpu *gpu)
{
    size_t counts[TT_PROXY_SLOT_KINDS];
    for (tt_proxy_slot_kind kind = 0; kind < TT_PROXY_SLOT_KINDS; kind++)
        counts[kind] = tt_proxy_slot_count(gpu->proxy, kind);
    if (!tt_proxy_remove_slots(gpu->proxy))
        return;
    tt_gpu_resource_retire(&gpu->proxy_setup.slots);
    for (tt_proxy_slot_kind kind = 0; kind < TT_PROXY_SLOT_KINDS; kind++) {
        gpu->proxy_setup.released_slots[kind] = counts[kind];
        tt_gpu_usage_move(usage_of(gpu, kind), TT_GPU_RELEASABLE, TT_GPU_RELEASED,
                          memory_bytes(kind, counts[kind]));
    }
}

tutti_status tt_gpu_proxy_restore(tt_gpu *gpu)
{
    for (tt_proxy_slot_kind kind = 0; kind < TT_PROXY_SLOT_KINDS; kind++) {
        size_t *count = &gpu->proxy_setup.released_slots[kind];
        if (*count == 0)
            continue;
        TT_TRY(kind == TT_PROXY_GPU_SLOT ? try_gpudirect(gpu) : add_host_slots(gpu, kind, *count));
        tt_gpu_usage_remove(usage_of(gpu, kind), TT_GPU_RELEASED, memory_bytes(kind, *count));
        *count = 0;
    }
    return TUTTI_OK;
}

/* ---- Waking ---- */

/* One host node serves all of a graph's calls, since each such node slows the graph's launch. */
typedef struct tt_gpu_wake_up {
    tt_proxy *proxy;
    uint64_t launches;
} wake_up;

static void wake_from_graph(void *argument)
{
    const wake_up *own = argument;
    tt_proxy_expect(own->proxy, own->launches);
}

static tutti_status add_wake_up(tt_gpu *gpu, void *stream)
{
    wake_up *made = malloc(sizeof *made);
    if (!made)
        return TT_FAIL_SYSTEM("cannot allocate a graph's call to the proxy");
    *made = (wake_up){gpu->proxy};
    TT_TRY(tt_cuda_retain_in_graph(stream, free, made));
    TT_TRY(tt_cuda_call_at_launch(stream, wake_from_graph, made));
    gpu->proxy_setup.wake_up = made;
    tt_proxy_expect_graphs(gpu->proxy);
    return TUTTI_OK;
}

tutti_status tt_gpu_proxy_expect(const tt_gpu_task_list *list)
{
    tt_gpu_proxy_setup *setup = &list->gpu->proxy_setup;
    if (!list->capture) {
        tt_proxy_expect(list->gpu->proxy, 1);
        return TUTTI_OK;
    }
    if (list->capture != setup->capture)
        TT_TRY(add_wake_up(list->gpu, list->streams[TT_GPU_SOLO]));
    setup->capture = list->capture;
    setup->wake_up->launches++;
    return TUTTI_OK;
}

/* ---- For the layers above ---- */

bool tt_gpu_has_proxied_graphs(const tt_gpu *gpu)
{
    return gpu->proxy_setup.capture != 0;
}

void tt_gpu_pause_proxy(tt_gpu *gpu)
{
    if (tt_gpu_is_bound(gpu))
        tt_proxy_pause(gpu->proxy);
}

void tt_gpu_resume_proxy(tt_gpu *gpu)
{
    if (tt_gpu_is_bound(gpu))
        tt_proxy_resume(gpu->proxy);
}

void tt_gpu_stop_proxy(tt_gpu *gpu)
{
    if (gpu->proxy)
        tt_proxy_stop(gpu->proxy);
}

tt_host_delegate tt_gpu_delegate(const tt_gpu *gpu)
{
    return (tt_host_delegate){tt_proxy_advance_transfer, gpu->proxy};
}
