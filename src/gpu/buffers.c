#include "gpu/buffers.h"

/* More independent calls than this get a mark anyway, which keeps the search linear. */
#define WINDOW_CALLS 512

bool tt_gpu_has_blocks(const tt_call *call, tt_space space)
{
    switch (call->signature.kind) {
    case TT_REDUCE_SCATTER:
    case TT_REDUCE_SCATTERV:
    case TT_SCATTER:
        return space == TT_IN;
    case TT_ALLGATHER:
    case TT_ALLGATHERV:
    case TT_GATHER:
        return space == TT_OUT;
    default:
        return call->signature.kind == TT_ALLTOALL || call->signature.kind == TT_ALLTOALLV;
    }
}

tt_gpu_range tt_gpu_block_of(const tt_call *call, int ranks, tt_space space, int rank)
{
    char *buffer = space == TT_IN ? (char *)call->in : call->out;
    int block = tt_gpu_has_blocks(call, space) ? rank : 0;
    tt_extent extent = {(uint64_t)block * call->count, call->count};
    if (call->parts)
        extent = call->parts[space * ranks + block];
    if (!buffer || extent.count == 0)
        return (tt_gpu_range){NULL, 0};
    return (tt_gpu_range){buffer + extent.offset * call->unit, extent.count * call->unit};
}

static uintptr_t end_of(tt_gpu_range range)
{
    return (uintptr_t)range.start + range.bytes;
}

static tt_gpu_range hull_of(tt_gpu_range a, tt_gpu_range b)
{
    if (!a.start || !b.start)
        return a.start ? a : b;
    char *start = (uintptr_t)a.start < (uintptr_t)b.start ? a.start : b.start;
    return (tt_gpu_range){start, TT_MAX(end_of(a), end_of(b)) - (uintptr_t)start};
}

tt_gpu_range tt_gpu_span_of(const tt_call *call, int ranks, tt_space space)
{
    tt_gpu_range span = tt_gpu_block_of(call, ranks, space, ranks - 1);
    int others = !tt_gpu_has_blocks(call, space) ? 0 : call->parts ? ranks - 1 : 1;
    for (int rank = 0; rank < others; rank++)
        span = hull_of(span, tt_gpu_block_of(call, ranks, space, rank));
    return span;
}

tt_gpu_range tt_gpu_scalar_of(const tt_call *call)
{
    if (call->signature.op != TT_OP_PREMUL_SUM || !call->scalar_on_gpu)
        return (tt_gpu_range){NULL, 0};
    return (tt_gpu_range){(char *)(uintptr_t)call->scalar, call->unit};
}

typedef struct {
    tt_gpu_range in;
    tt_gpu_range out;
    tt_gpu_range scalar;
} footprint;

static bool overlap(tt_gpu_range a, tt_gpu_range b)
{
    return (uintptr_t)a.start < end_of(b) && (uintptr_t)b.start < end_of(a);
}

static bool conflict(const footprint *a, const footprint *b)
{
    return overlap(a->out, b->out) || overlap(a->out, b->in) || overlap(a->in, b->out) ||
           overlap(a->out, b->scalar) || overlap(a->scalar, b->out);
}

static footprint footprint_of(const tt_call *call, int ranks)
{
    return (footprint){tt_gpu_span_of(call, ranks, TT_IN), tt_gpu_span_of(call, ranks, TT_OUT),
                       tt_gpu_scalar_of(call)};
}

void tt_gpu_find_dependencies(tt_gpu_task *entries, size_t count, int ranks)
{
    footprint window[WINDOW_CALLS];
    footprint hull = {{0}}; /* spares the search where each call lies beyond those before it */
    size_t held = 0;
    for (size_t i = 0; i < count && count > 1; i++) {
        footprint next = footprint_of(entries[i].call, ranks);
        bool depends = held == WINDOW_CALLS;
        for (size_t j = conflict(&next, &hull) ? held : 0; j > 0 && !depends; j--)
            depends = conflict(&next, &window[j - 1]);
        entries[i].depends = depends;
        if (depends) {
            held = 0;
            hull = (footprint){{0}};
        }
        window[held++] = next;
        hull = (footprint){hull_of(hull.in, next.in), hull_of(hull.out, next.out),
                           hull_of(hull.scalar, next.scalar)};
    }
}
