/* A long work buffer is uploaded in the parameters of small kernels. Unlike a copy from host
 * memory, that leaves nothing for the host to keep alive for a stream or for a graph. */
#include "gpu/exec/work_buffer.h"

#include "gpu/exec/rank.h"

#define VECTOR_BYTES TT_GPU_PACK_BYTES /* kernels copy work buffers in whole vectors */
#define MIN_WORKSPACE ((size_t)64 << 10)

_Static_assert((sizeof(tt_gpu_job) | sizeof(tt_gpu_work_queue)) % VECTOR_BYTES == 0,
               "items are added one by one, and make an array");

tutti_status tt_gpu_work_add(tt_gpu_work_buffer *work, const void *data, size_t bytes, uint32_t *at)
{
    size_t end = work->used + TT_ROUND_UP(bytes, VECTOR_BYTES);
    if (end > UINT32_MAX)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "the description of a group exceeds 4 GiB; split it");
    TT_TRY(tt_buffer_reserve(&work->memory, end, "the description of a launch"));
    char *to = TT_GPU_AT(char, work->memory.data, work->used);
    if (data)
        memcpy(to, data, bytes);
    else
        memset(to, 0, bytes);
    *at = (uint32_t)work->used;
    work->used = end;
    return TUTTI_OK;
}

tutti_status tt_gpu_work_start(const tt_gpu_launch_group *group)
{
    tt_gpu *gpu = group->lists[0]->gpu;
    uint32_t at;
    gpu->work.used = 0;
    gpu->items.used = 0;
    return tt_gpu_work_add(&gpu->work, NULL,
                           sizeof(tt_gpu_work_header) + group->count * sizeof(tt_gpu_rank), &at);
}

unsigned tt_gpu_limit_blocks(const tt_gpu_launch_group *group, uint64_t wanted)
{
    for (size_t i = 0; i < group->count; i++)
        wanted = TT_MIN(wanted, group->lists[i]->gpu->max_blocks);
    return (unsigned)TT_MAX(1, TT_MIN(wanted, INT32_MAX));
}

/* For a shared launch it must not read `is_proxied`, which a list's own thread may still set. */
static void fill_ranks(const tt_gpu_launch_group *group, tt_gpu_rank *ranks)
{
    for (size_t i = 0; i < group->count; i++) {
        const tt_gpu_task_list *list = group->lists[i];
        bool due = group->final && (group->mode == TT_GPU_SOLO || list->completion_due);
        ranks[i] = (tt_gpu_rank){
            list->gpu->state,           tt_gpu_page_on_gpu(list->gpu),
            due ? list->completion : 0, group->mode * TT_KIND_COUNT + list->kind,
            list->capture != 0,         group->mode == TT_GPU_SOLO && list->is_proxied};
    }
}

/* Outgrown workspaces stay, since a graph may use them. Their sum is less than the new one. */
static tutti_status reserve(tt_gpu *gpu, tt_gpu_workspace *workspace, size_t bytes)
{
    if (bytes <= workspace->bytes)
        return TUTTI_OK;
    size_t grown = MIN_WORKSPACE;
    while (grown < bytes)
        grown *= 2;
    void *memory;
    TT_TRY(tt_gpu_blocks_take(gpu, grown, &memory, NULL));
    *workspace = (tt_gpu_workspace){memory, grown};
    return TUTTI_OK;
}

static tutti_status upload(const tt_gpu *gpu, char *to, void *stream)
{
    tt_gpu_upload part;
    for (size_t at = 0; at < gpu->work.used; at += TT_GPU_UPLOAD_BYTES) {
        part.to = to + at;
        part.bytes = TT_MIN(TT_GPU_UPLOAD_BYTES, gpu->work.used - at);
        memcpy(part.data, TT_GPU_AT(char, gpu->work.memory.data, at), part.bytes);
        size_t bytes = offsetof(tt_gpu_upload, data) + part.bytes;
        TT_TRY(tt_cuda_launch(&(tt_cuda_kernel_call){gpu->context->kernels[TT_KERNEL_UPLOAD], 1,
                                                     TT_GPU_STAGED_THREADS, &part, bytes},
                              stream));
    }
    return TUTTI_OK;
}

tutti_status tt_gpu_work_reserve(const tt_gpu_launch_group *group, const tt_gpu_work_needs *needs)
{
    tt_gpu *gpu = group->lists[0]->gpu;
    size_t bytes = MIN_WORKSPACE;
    if (needs)
        bytes = gpu->work.used + gpu->items.used + needs->cursor_bytes;
    return reserve(gpu, &gpu->workspaces[group->mode], bytes);
}

tutti_status tt_gpu_work_seal(const tt_gpu_launch_group *group, tt_gpu_work_needs needs,
                              tt_gpu_arguments *arguments)
{
    tt_gpu *gpu = group->lists[0]->gpu;
    tt_gpu_work_buffer *work = &gpu->work;
    uint32_t items;
    TT_TRY(tt_gpu_work_add(work, gpu->items.memory.data, gpu->items.used, &items));
    fill_ranks(group, TT_GPU_AT(tt_gpu_rank, work->memory.data, sizeof(tt_gpu_work_header)));

    bool uploads = needs.writable || work->used > TT_GPU_INLINE_BYTES;
    size_t uploaded_bytes = uploads ? work->used : 0;
    tt_gpu_workspace *workspace = &gpu->workspaces[group->mode];
    TT_TRY(reserve(gpu, workspace, uploaded_bytes + needs.cursor_bytes));

    tt_gpu_work_header *header = tt_gpu_work_header_of(work);
    header->launch = &gpu->state->launches[group->mode];
    header->profiles = gpu->stats.on_gpu.profiles;
    header->rank_count = (uint32_t)group->count;
    header->items = items;
    header->item_count = (uint32_t)(gpu->items.used / needs.item_bytes);
    header->doorbell_rank = (uint32_t)gpu->team->local_rank;
    if (needs.cursor_bytes)
        header->cursors = TT_GPU_AT(tt_gpu_cursor, workspace->memory, uploaded_bytes);

    arguments->uploaded = uploads ? workspace->memory : NULL;
    arguments->bytes = (uint32_t)(uploads ? sizeof *header + sizeof(tt_gpu_rank) : work->used);
    memcpy(arguments->work, header, arguments->bytes);
    return uploads ? upload(gpu, workspace->memory, group->lists[0]->streams[group->mode])
                   : TUTTI_OK;
}
