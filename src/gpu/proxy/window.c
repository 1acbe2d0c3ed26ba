/* Stages a long call for the executor through rings of a few slices, one for its input and one for
 * its output. When the executor leaves a slice, that slice's output is stored and the input of the
 * slice that takes over the slots is fetched. The next slice there is ready once both errands are
 * done.
 *
 * Calls that run one after another (a queue of the executor) share their rings. */
#include <stdlib.h>

#include "gpu/buffers.h"
#include "gpu/proxy/job.h"

#define RING_BUDGET ((size_t)32 << 20) /* of a job, unless a few rounds of each queue take more */
#define MIN_SLICE_BYTES ((size_t)512 << 10)
#define MAX_SLICE_BYTES ((size_t)4 << 20)
#define SLICES_PER_CALL 8
#define USUAL_DEPTH 3

/* One buffer's use of its ring. A slot has a range for each of the buffer's blocks. */
typedef struct {
    uint32_t blocks; /* 0 if the buffer is packed or empty */
    size_t stretch_bytes;
    size_t ring; /* its offset */
} passage;

typedef struct {
    tt_staging face;
    tt_call *call;
    int ranks;
    tt_pinned memory;
    tt_courier *courier;

    passage passages[2];
    bool stores;
    uint64_t rounds;
    uint64_t slice_rounds;
    uint64_t slice_bytes; /* of one block */
    uint64_t slices;
    uint64_t depth;

    tt_gpu_range scalar; /* on the GPU; it is fetched with the first slice unless it is packed */
    size_t scalar_place;
    bool fetches_scalar;

    uint64_t ready_rounds;
    uint64_t dues[]; /* per slot: the errands after which it is ready */
} window;

/* ---- While the call runs ---- */

/* A slice's part of one block. */
static tt_gpu_range stretch_of(const window *w, tt_space space, uint32_t block, uint64_t slice)
{
    tt_gpu_range whole = tt_gpu_block_of(w->call, w->ranks, space, (int)block);
    size_t done = slice * w->slice_bytes;
    if (done >= whole.bytes)
        return (tt_gpu_range){NULL, 0};
    return (tt_gpu_range){whole.start + done, TT_MIN(w->slice_bytes, whole.bytes - done)};
}

static size_t place_of(const window *w, tt_space space, uint32_t block, uint64_t slice,
                       const char *stretch)
{
    const passage *way = &w->passages[space];
    size_t index = slice % w->depth * way->blocks + block;
    return tt_job_align(way->ring + index * way->stretch_bytes, stretch);
}

static void post(const window *w, tt_space space, tt_gpu_range range, size_t place)
{
    char *pinned = w->memory.on_gpu + place;
    tt_courier_post(w->courier, (tt_gpu_errand){space == TT_IN ? pinned : range.start,
                                                space == TT_IN ? range.start : pinned, range.bytes,
                                                (uintptr_t)range.start});
}

static void post_slice(const window *w, tt_space space, uint64_t slice)
{
    for (uint32_t block = 0; block < w->passages[space].blocks; block++) {
        tt_gpu_range stretch = stretch_of(w, space, block, slice);
        if (stretch.start)
            post(w, space, stretch, place_of(w, space, block, slice, stretch.start));
    }
}

static void prepare_slice(window *w, uint64_t slice)
{
    post_slice(w, TT_IN, slice);
    w->dues[slice % w->depth] = w->courier->posted;
}

static tutti_status begin(tt_staging *face, const tt_plan *plan, const tt_layout *layout)
{
    (void)plan, (void)layout;
    window *w = (window *)face;
    w->ready_rounds = 0;
    if (w->fetches_scalar)
        post(w, TT_IN, w->scalar, w->scalar_place);
    for (uint64_t slice = 0; slice < w->depth; slice++)
        prepare_slice(w, slice);
    tt_courier_call(w->courier);
    return TUTTI_OK;
}

static bool enter(tt_staging *face, uint64_t round)
{
    window *w = (window *)face;
    while (TT_UNLIKELY(round >= w->ready_rounds)) {
        uint64_t slice = w->ready_rounds / w->slice_rounds;
        if (!tt_courier_has_done(w->courier, w->dues[slice % w->depth]))
            return false;
        if (slice == 0 && w->scalar.start) {
            w->call->scalar = 0;
            memcpy(&w->call->scalar, w->memory.on_host + w->scalar_place, w->scalar.bytes);
        }
        w->ready_rounds += w->slice_rounds;
    }
    return true;
}

static char *locate(tt_staging *face, uint64_t round, tt_operand operand, tt_extent piece)
{
    const window *w = (const window *)face;
    tt_space space = operand.space;
    char *buffer = space == TT_IN ? (char *)w->call->in : w->call->out;
    char *start = buffer + piece.offset * w->call->unit;
    if (w->passages[space].blocks == 0)
        return start;
    uint32_t block = w->passages[space].blocks > 1 ? operand.index : 0;
    uint64_t slice = round / w->slice_rounds;
    const char *stretch = stretch_of(w, space, block, slice).start;
    return w->memory.on_host + place_of(w, space, block, slice, stretch) + (start - stretch);
}

static void leave(tt_staging *face, uint64_t round)
{
    window *w = (window *)face;
    if ((round + 1) % w->slice_rounds != 0 && round + 1 != w->rounds)
        return;
    uint64_t slice = round / w->slice_rounds;
    if (w->stores)
        post_slice(w, TT_OUT, slice);
    if (slice + w->depth < w->slices)
        prepare_slice(w, slice + w->depth);
    tt_courier_call(w->courier);
}

void tt_job_place_window(tt_staging *face, tt_pinned memory, tt_courier *courier)
{
    window *w = (window *)face;
    w->memory = memory;
    w->courier = courier;
}

/* ---- Laying out the rings ---- */

typedef struct {
    uint64_t track;
    size_t index;
} candidate;

static uint32_t blocks_outside_pack(const tt_job *job, size_t index, tt_space space)
{
    const tt_call *call = &job->calls[index];
    const tt_job_entry *entry = &job->entries[index];
    int ranks = job->members[entry->member].ranks;
    if (entry->places[space] != TT_NOT_PACKED || !tt_gpu_span_of(call, ranks, space).start)
        return 0;
    return tt_gpu_has_blocks(call, space) ? (uint32_t)ranks : 1;
}

static bool needs_window(const tt_job *job, size_t index)
{
    const tt_call *call = &job->calls[index];
    return call->stream != TUTTI_HOST &&
           (tt_gpu_scalar_of(call).start || blocks_outside_pack(job, index, TT_IN) > 0 ||
            blocks_outside_pack(job, index, TT_OUT) > 0);
}

static uint64_t queue_key_of(const tt_job *job, size_t index)
{
    const tt_signature *call = &job->calls[index].signature;
    uint64_t own = tt_kind_is_collective(call->kind)
                       ? 0
                       : 1 + 2 * (uint64_t)call->root + (call->kind == TT_RECV);
    return (uint64_t)job->entries[index].member << 32 | own;
}

static int compare_by_queue(const void *left, const void *right)
{
    uint64_t a = ((const candidate *)left)->track;
    uint64_t b = ((const candidate *)right)->track;
    return (a > b) - (a < b);
}

/* The executor has max_lag + 1 rounds open, and one more slice is on its way meanwhile. */
static void cut_into_slices(window *w, const tt_layout *layout, uint32_t max_lag, size_t budget)
{
    uint32_t in_blocks = w->passages[TT_IN].blocks;
    uint32_t out_blocks = w->passages[TT_OUT].blocks;
    size_t blocks = TT_MAX(TT_MAX(in_blocks, out_blocks), 1);
    size_t block_bytes = layout->count * w->call->unit;
    size_t round_bytes = layout->chunk * (layout->split ? layout->blocks : 1) * w->call->unit;
    size_t wanted = TT_MAX(block_bytes / SLICES_PER_CALL, MIN_SLICE_BYTES / blocks);
    size_t allowed =
        TT_MIN(MAX_SLICE_BYTES / blocks, budget / USUAL_DEPTH / TT_MAX(in_blocks + out_blocks, 1));
    w->rounds = tt_layout_rounds(layout);
    w->slice_rounds = TT_MAX(TT_MIN(wanted, allowed) / round_bytes, 1);
    w->slice_bytes = w->slice_rounds * round_bytes;
    w->slices = TT_DIVIDE_UP(w->rounds, w->slice_rounds);
    w->depth = TT_MIN(w->slices, TT_MAX(2 + TT_DIVIDE_UP(max_lag, w->slice_rounds), USUAL_DEPTH));
    for (tt_space space = TT_IN; space <= TT_OUT; space++)
        w->passages[space].stretch_bytes =
            TT_ROUND_UP(TT_MIN(w->slice_bytes, block_bytes), TT_CACHE_LINE) + TT_CACHE_LINE;
}

static void count_errands(tt_job *job, const window *w)
{
    uint64_t in_blocks = w->passages[TT_IN].blocks;
    uint64_t out_blocks = w->stores ? w->passages[TT_OUT].blocks : 0;
    uint64_t calls = in_blocks > 0 || w->fetches_scalar;
    calls += out_blocks > 0 ? w->slices : in_blocks > 0 ? w->slices - w->depth : 0;
    job->streamed += calls > 0;
    job->courier_calls += calls;
    job->errands += w->slices * (in_blocks + out_blocks) + w->fetches_scalar;
}

static tutti_status add_window(tt_job *job, size_t index, size_t budget)
{
    const tt_job_entry *entry = &job->entries[index];
    const tt_job_member *member = &job->members[entry->member];
    window model = {.face = {begin, enter, locate, leave},
                    .call = &job->calls[index],
                    .ranks = member->ranks,
                    .passages = {{blocks_outside_pack(job, index, TT_IN)},
                                 {blocks_outside_pack(job, index, TT_OUT)}},
                    .stores = tt_job_changes_output(job, index),
                    .scalar = tt_gpu_scalar_of(&job->calls[index]),
                    .scalar_place = entry->places[TT_SCALAR]};
    tt_layout layout;
    uint32_t max_lag;
    TT_TRY(tt_host_layout(member->host, model.call, &layout, &max_lag));
    cut_into_slices(&model, &layout, max_lag, budget);
    model.fetches_scalar = model.scalar.start && model.scalar_place == TT_NOT_PACKED;
    if (model.fetches_scalar) {
        model.scalar_place = tt_job_align(job->bytes, model.scalar.start);
        job->bytes = model.scalar_place + model.scalar.bytes;
    }
    window *made = malloc(sizeof *made + model.depth * sizeof *made->dues);
    if (!made)
        return TT_FAIL_SYSTEM("cannot allocate a GPU call");
    *made = model;
    job->windows[index] = &made->face;
    count_errands(job, made);
    return TUTTI_OK;
}

/* The rings are separate: a call fetches input while the previous one still stores output. */
static void add_rings(tt_job *job, const candidate *track, size_t count)
{
    for (tt_space space = TT_IN; space <= TT_OUT; space++) {
        size_t ring = TT_ROUND_UP(job->bytes, TT_CACHE_LINE);
        for (size_t i = 0; i < count; i++) {
            window *w = (window *)job->windows[track[i].index];
            passage *way = &w->passages[space];
            way->ring = ring;
            job->bytes = TT_MAX(job->bytes, ring + w->depth * way->blocks * way->stretch_bytes);
        }
    }
}

static tutti_status add_queue_rings(tt_job *job, candidate *candidates, size_t count)
{
    qsort(candidates, count, sizeof *candidates, compare_by_queue);
    size_t tracks = 1;
    for (size_t i = 1; i < count; i++)
        tracks += candidates[i].track != candidates[i - 1].track;
    for (size_t first = 0, end = 0; first < count; first = end) {
        for (; end < count && candidates[end].track == candidates[first].track; end++)
            TT_TRY(add_window(job, candidates[end].index, RING_BUDGET / tracks));
        add_rings(job, candidates + first, end - first);
    }
    return TUTTI_OK;
}

tutti_status tt_job_add_windows(tt_job *job)
{
    candidate *candidates = NULL;
    size_t count = 0;
    for (size_t i = 0; i < job->call_count; i++) {
        if (!needs_window(job, i))
            continue;
        if (!candidates && !(candidates = malloc(job->call_count * sizeof *candidates)))
            return TT_FAIL_SYSTEM("cannot allocate a group of %zu GPU calls", job->call_count);
        candidates[count++] = (candidate){queue_key_of(job, i), i};
    }
    tutti_status status = candidates ? add_queue_rings(job, candidates, count) : TUTTI_OK;
    free(candidates);
    return status;
}
