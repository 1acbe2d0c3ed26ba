#include "gpu/exec/peer_block.h"

#include "base/descriptor.h"
#include "gpu/exec/rank.h"

static bool is_in_process(const tt_gpu *gpu, int peer)
{
    return tt_team_same_process(gpu->team, gpu->team->rank, peer);
}

static tt_inbox_name inbox_of(const tt_gpu *gpu, int rank)
{
    return (tt_inbox_name){gpu->team->segment->header->serial, (uint32_t)rank};
}

static uint32_t key_in_inbox(int owner, int key)
{
    return (uint32_t)(owner * TT_GPU_BLOCK_KEYS + key);
}

void tt_gpu_peer_blocks_open(tt_gpu *gpu)
{
    tt_inbox_open(&gpu->connections.inbox, inbox_of(gpu, gpu->team->rank));
}

tutti_status tt_gpu_peer_block_send(tt_gpu *gpu, int peer, int key, const tt_cuda_range *block)
{
    if (is_in_process(gpu, peer))
        return TUTTI_OK;
    int number;
    TT_TRY(tt_cuda_range_export(block, &number));
    tt_descriptor file;
    tt_descriptor_adopt(&file, number);
    uint64_t process = tt_team_process(gpu->team, peer);
    tt_send_result sent =
        tt_inbox_send(process, inbox_of(gpu, peer), key_in_inbox(gpu->team->rank, key), number);
    tt_descriptor_close(&file);
    if (sent == TT_SENT)
        return TUTTI_OK;
    /* The caller's wait reports a peer that has gone. */
    if (sent == TT_CONGESTED || tt_process_has_ended(process))
        return TUTTI_IN_PROGRESS;
    return TT_FAIL(TUTTI_ERR_SYSTEM, "cannot pass GPU memory to the process of rank %d", peer);
}

/* Peer access also serves zero copy, and plain blocks. */
static tutti_status map_in_process(tt_gpu *gpu, int owner, tt_gpu_block_offer offer,
                                   tt_gpu_peer_block *view)
{
    void *theirs = tt_gpu_in_process(gpu, owner)->context;
    if (!tt_cuda_enable_peer_access(gpu->context->handle, theirs))
        return TT_FAIL(TUTTI_ERR_DEVICE, "this GPU has no access to that of rank %d", owner);
    if (theirs != gpu->context->handle && !offer.is_plain)
        TT_TRY(tt_cuda_range_allow(offer.start, offer.bytes, &gpu->context->device));
    view->start = offer.start;
    return TUTTI_OK;
}

static tutti_status import(tt_gpu *gpu, int owner, int file, size_t bytes, tt_gpu_peer_block *view)
{
    if (file < 0)
        return TT_FAIL(TUTTI_ERR_SYSTEM,
                       "cannot receive the GPU memory of rank %d; raise the limit of open files",
                       owner);
    if (!view->import)
        TT_TRY(tt_gpu_new_range(gpu, bytes, &view->import));
    TT_TRY(tt_cuda_range_import(view->import, &gpu->context->device, file));
    view->start = view->import->start;
    return TUTTI_OK;
}

tutti_status tt_gpu_peer_block_map(tt_gpu *gpu, int owner, int key, tt_gpu_block_offer offer,
                                   tt_gpu_peer_block *view)
{
    if (is_in_process(gpu, owner))
        return map_in_process(gpu, owner, offer, view);
    int file;
    if (!tt_inbox_find(&gpu->connections.inbox, key_in_inbox(owner, key), &file))
        return TUTTI_IN_PROGRESS;
    tutti_status status = import(gpu, owner, file, offer.bytes, view);
    tt_inbox_discard(&gpu->connections.inbox, key_in_inbox(owner, key));
    return status;
}

/* A descriptor that stayed in the inbox would keep the block's memory alive. */
tutti_status tt_gpu_peer_block_refuse(tt_gpu *gpu, int owner, int key)
{
    int file;
    if (is_in_process(gpu, owner))
        return TUTTI_OK;
    if (!tt_inbox_find(&gpu->connections.inbox, key_in_inbox(owner, key), &file))
        return TUTTI_IN_PROGRESS;
    tt_inbox_discard(&gpu->connections.inbox, key_in_inbox(owner, key));
    return TUTTI_OK;
}

tutti_status tt_gpu_peer_block_unmap(tt_gpu_peer_block *view)
{
    return view->import ? tt_cuda_range_unmap(view->import) : TUTTI_OK;
}
