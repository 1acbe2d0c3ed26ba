#include "gpu/exec/blocks.h"

#include <stdlib.h>

#include "gpu/exec/rank.h"

#define ALIGNMENT 256 /* as of the driver's own allocations */

typedef struct tt_gpu_block {
    tt_cuda_range range; /* first, so that freeing it frees the block */
    struct tt_gpu_block *next;
    size_t used;
} block;

static tutti_status new_block(tt_gpu *gpu, size_t bytes, block **result)
{
    block *made = malloc(sizeof *made);
    if (!made)
        return TT_FAIL_SYSTEM("cannot keep track of GPU memory");
    *made = (block){{bytes}};
    TT_TRY(tt_gpu_keep(gpu, TT_CUDA_RANGE, made, NULL));
    *result = made;
    return TUTTI_OK;
}

tutti_status tt_gpu_new_range(tt_gpu *gpu, size_t bytes, tt_cuda_range **range)
{
    block *made;
    TT_TRY(new_block(gpu, bytes, &made));
    *range = &made->range;
    return TUTTI_OK;
}

static tutti_status find_room(tt_gpu *gpu, size_t bytes, block **found)
{
    block **link = &gpu->blocks.first;
    while (*link && (*link)->range.bytes - (*link)->used < bytes)
        link = &(*link)->next;
    *found = *link;
    if (*found)
        return TUTTI_OK;
    TT_TRY(new_block(gpu, TT_ROUND_UP(bytes, TT_CUDA_BLOCK_BYTES), found));
    tt_cuda_range *range = &(*found)->range;
    TT_TRY(tt_cuda_range_allocate(range, &gpu->context->device));
    tt_gpu_usage_add(&gpu->usage[TUTTI_MEMORY_GPU],
                     range->state == TT_RANGE_PLAIN ? TT_GPU_FIXED : TT_GPU_RELEASABLE,
                     range->bytes);
    *link = *found;
    return TUTTI_OK;
}

tutti_status tt_gpu_blocks_take(tt_gpu *gpu, size_t bytes, void **memory,
                                const tt_cuda_range **range)
{
    bytes = TT_ROUND_UP(bytes, ALIGNMENT);
    block *found;
    pthread_mutex_lock(&gpu->blocks.lock);
    tutti_status status = find_room(gpu, bytes, &found);
    if (status == TUTTI_OK) {
        *memory = found->range.start + found->used;
        found->used += bytes;
        if (range)
            *range = &found->range;
    }
    pthread_mutex_unlock(&gpu->blocks.lock);
    return status;
}

static tutti_status release(tt_gpu *gpu, tt_cuda_range *range)
{
    if (range->state != TT_RANGE_MAPPED)
        return TUTTI_OK;
    tt_gpu_usage_move(&gpu->usage[TUTTI_MEMORY_GPU], TT_GPU_RELEASABLE, TT_GPU_RELEASED,
                      range->bytes);
    return tt_cuda_range_unmap(range);
}

static tutti_status restore(tt_gpu *gpu, tt_cuda_range *range)
{
    if (range->state != TT_RANGE_EMPTY)
        return TUTTI_OK;
    TT_TRY(tt_cuda_range_allocate(range, &gpu->context->device));
    tt_gpu_usage_move(&gpu->usage[TUTTI_MEMORY_GPU], TT_GPU_RELEASED, TT_GPU_RELEASABLE,
                      range->bytes);
    return TUTTI_OK;
}

static tutti_status for_each(tt_gpu *gpu, tutti_status (*step)(tt_gpu *gpu, tt_cuda_range *range))
{
    tutti_status status = TUTTI_OK;
    pthread_mutex_lock(&gpu->blocks.lock);
    for (block *each = gpu->blocks.first; each && status == TUTTI_OK; each = each->next)
        status = step(gpu, &each->range);
    pthread_mutex_unlock(&gpu->blocks.lock);
    return status;
}

tutti_status tt_gpu_blocks_release(tt_gpu *gpu)
{
    return for_each(gpu, release);
}

tutti_status tt_gpu_blocks_restore(tt_gpu *gpu)
{
    return for_each(gpu, restore);
}
