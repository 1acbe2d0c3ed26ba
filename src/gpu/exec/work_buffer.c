/* A long table is uploaded in the parameters of small kernels. Unlike a copy from host memory, that
 * leaves nothing for the host to keep alive for a stream or for a graph. */
#include "gpu/exec/work_buffer.h"

#include <stdlib.h>

#include "gpu/exec/rank.h"

#define VECTOR_BYTES TT_GPU_PACK_BYTES /* kernels copy tables in whole vectors */
#define LEAST_WORKSPACE ((size_t)64 << 10)

tutti_status tt_gpu_table_add(tt_gpu_table *table, const void *data, size_t bytes, uint32_t *at)
{
    size_t end = table->used + TT_ROUND_UP(bytes, 8);
    if (end > UINT32_MAX)
        return TT_FAIL(TUTTI_ERR_UNSUPPORTED, "the description of a group exceeds 4 GiB; split it");
    if (end + VECTOR_BYTES > table->capacity) {
        size_t capacity = 2 * end + TT_GPU_INLINE_BYTES;
        char *grown = realloc(table->bytes, capacity);
        if (!grown)
            return TT_FAIL_SYSTEM("cannot allocate the description of a launch");
        table->bytes = grown;
        table->capacity = capacity;
    }
    if (data)
        memcpy(table->bytes + table->used, data, bytes);
    else
        memset(table->bytes + table->used, 0, bytes);
    *at = (uint32_t)table->used;
    table->used = end;
    return TUTTI_OK;
}

void tt_gpu_table_free(tt_gpu_table *table)
{
    free(table->bytes);
}

tutti_status tt_gpu_table_start(tt_gpu *gpu)
{
    uint32_t at;
    gpu->table.used = 0;
    gpu->items.used = 0;
    return tt_gpu_table_add(&gpu->table, NULL, sizeof(tt_gpu_header), &at);
}

unsigned tt_gpu_crew_blocks(const tt_gpu_crew *crew, uint64_t wanted)
{
    for (size_t i = 0; i < crew->count; i++)
        wanted = TT_MIN(wanted, crew->turns[i]->gpu->max_blocks);
    return (unsigned)TT_MAX(1, TT_MIN(wanted, INT32_MAX));
}

static tutti_status add_ranks(tt_gpu_table *table, const tt_gpu_crew *crew, uint32_t *at)
{
    TT_TRY(tt_gpu_table_add(table, NULL, crew->count * sizeof(tt_gpu_rank), at));
    for (size_t i = 0; i < crew->count; i++) {
        const tt_gpu_turn *turn = crew->turns[i];
        bool due = crew->final && (crew->kind == TT_GPU_SOLO || turn->receipt_due);
        TT_GPU_AT(tt_gpu_rank, table->bytes, *at)
        [i] = (tt_gpu_rank){turn->gpu->state, tt_gpu_page_on_gpu(turn->gpu),
                            due ? turn->receipt : 0, turn->kind};
    }
    return TUTTI_OK;
}

/* One that is outgrown stays, since a graph may use it; together they are smaller than the new. */
static tutti_status reserve(tt_gpu *gpu, tt_gpu_workspace *workspace, size_t bytes)
{
    if (bytes <= workspace->bytes)
        return TUTTI_OK;
    size_t grown = LEAST_WORKSPACE;
    while (grown < bytes)
        grown *= 2;
    void *memory;
    TT_TRY(tt_gpu_new_memory(gpu, grown, &memory));
    *workspace = (tt_gpu_workspace){memory, grown};
    return TUTTI_OK;
}

static tutti_status upload(const tt_gpu *gpu, char *to, void *stream)
{
    tt_gpu_upload part;
    for (size_t at = 0; at < gpu->table.used; at += TT_GPU_UPLOAD_BYTES) {
        part.to = to + at;
        part.bytes = TT_MIN(TT_GPU_UPLOAD_BYTES, gpu->table.used - at);
        memcpy(part.data, gpu->table.bytes + at, part.bytes);
        TT_TRY(tt_cuda_launch(gpu->context->kernels[TT_KERNEL_UPLOAD], 1, TT_GPU_STAGED_THREADS,
                              &part, stream));
    }
    return TUTTI_OK;
}

tutti_status tt_gpu_table_seal(const tt_gpu_crew *crew, tt_gpu_needs needs,
                               tt_gpu_arguments *arguments)
{
    tt_gpu *gpu = crew->turns[0]->gpu;
    tt_gpu_table *table = &gpu->table;
    uint32_t items;
    uint32_t ranks;
    TT_TRY(tt_gpu_table_add(table, gpu->items.bytes, gpu->items.used, &items));
    TT_TRY(add_ranks(table, crew, &ranks));

    bool uploads = needs.writable || table->used > TT_GPU_INLINE_BYTES;
    size_t uploaded_bytes = uploads ? TT_ROUND_UP(table->used, VECTOR_BYTES) : 0;
    tt_gpu_workspace *workspace = &gpu->workspaces[crew->kind];
    TT_TRY(reserve(gpu, workspace, uploaded_bytes + needs.cursor_bytes));

    tt_gpu_header *header = tt_gpu_table_header(table);
    header->tally = &gpu->state->tallies[crew->kind];
    header->profiled = gpu->settings.profile ? gpu->books.ledger_on_gpu : NULL;
    header->sprints &= !uploads; /* a sprint reads the table in shared memory */
    header->ranks = ranks;
    header->rank_count = (uint32_t)crew->count;
    header->items = items;
    header->item_count = (uint32_t)(gpu->items.used / needs.item_bytes);
    header->bell_rank = (uint32_t)gpu->team->rank;
    if (needs.cursor_bytes)
        header->cursors = TT_GPU_AT(tt_gpu_cursor, workspace->memory, uploaded_bytes);

    arguments->uploaded = uploads ? workspace->memory : NULL;
    arguments->bytes = (uint32_t)table->used;
    if (uploads)
        return upload(gpu, workspace->memory, crew->turns[0]->streams[crew->kind]);
    memcpy(arguments->table, table->bytes, table->used);
    return TUTTI_OK;
}
