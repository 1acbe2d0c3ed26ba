#include "gpu/exec/task_list.h"

#include <stdlib.h>

#include "gpu/buffers.h"
#include "gpu/exec/rank.h"

/* After this many independent calls the next counts as dependent, which keeps the search linear. */
#define WINDOW_CALLS 512

static int key_of(int peer, bool sends)
{
    return 2 * peer + sends;
}

static int peer_of(const tt_call *call)
{
    return tt_kind_is_collective(call->signature.kind) ? TT_GPU_COLLECTIVES : call->signature.root;
}

static int key_of_call(const tt_call *call)
{
    return key_of(peer_of(call), call->signature.kind == TT_SEND);
}

static int compare_tasks(const void *left, const void *right)
{
    const tt_call *a = ((const tt_gpu_task *)left)->call;
    const tt_call *b = ((const tt_gpu_task *)right)->call;
    int order = key_of_call(a) - key_of_call(b);
    return order ? order : (a > b) - (a < b);
}

static int compare_queues(const void *left, const void *right)
{
    const tt_gpu_queue *a = left;
    const tt_gpu_queue *b = right;
    return key_of(a->peer, a->sends) - key_of(b->peer, b->sends);
}

typedef struct {
    tt_gpu_range in;
    tt_gpu_range out;
    tt_gpu_range scalar;
} footprint;

static bool overlap(tt_gpu_range a, tt_gpu_range b)
{
    return (uintptr_t)a.start < tt_gpu_range_end(b) && (uintptr_t)b.start < tt_gpu_range_end(a);
}

static bool conflict(const footprint *a, const footprint *b)
{
    return overlap(a->out, b->out) || overlap(a->out, b->in) || overlap(a->in, b->out) ||
           overlap(a->out, b->scalar) || overlap(a->scalar, b->out);
}

static footprint footprint_of(const tt_call *call, int ranks)
{
    tt_gpu_range in = tt_gpu_span_of(call, ranks, TT_IN);
    for (tt_gpu_input input = {0}; tt_gpu_next_input(call, ranks, &input);)
        in = tt_gpu_hull_of(in, input.range);
    return (footprint){in, tt_gpu_span_of(call, ranks, TT_OUT), tt_gpu_scalar_of(call)};
}

/* Sets `depends` on the calls that must wait for all before them. The calls between two such may
 * run in any order, and at once. */
static void find_dependencies(tt_gpu_task *entries, size_t count, int ranks)
{
    footprint window[WINDOW_CALLS];
    footprint hull = {{0}}; /* avoids the search if a call lies beyond all before it */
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
        hull = (footprint){tt_gpu_hull_of(hull.in, next.in), tt_gpu_hull_of(hull.out, next.out),
                           tt_gpu_hull_of(hull.scalar, next.scalar)};
    }
}

static tutti_status reserve_arrays(tt_gpu_task_list *list, size_t calls)
{
    size_t queues = TT_MIN(calls, 1 + 2 * (size_t)list->gpu->team->size);
    size_t bytes = queues * sizeof(tt_gpu_queue) + calls * (sizeof(tt_gpu_task) + sizeof(void *));
    TT_TRY(tt_buffer_reserve(&list->memory, bytes, "a group of GPU calls"));
    list->queues = list->memory.data;
    list->tasks = (tt_gpu_task *)(list->queues + queues);
    list->user_streams = (void **)(list->tasks + calls);
    return TUTTI_OK;
}

static void sort_tasks(tt_gpu_task_list *list, const tt_gpu_batch *batch)
{
    bool sorted = true;
    for (size_t i = 0; i < batch->count; i++) {
        sorted &= i == 0 || key_of_call(&batch->calls[i - 1]) <= key_of_call(&batch->calls[i]);
        list->tasks[i] = (tt_gpu_task){.call = &batch->calls[i]};
    }
    if (!sorted)
        qsort(list->tasks, batch->count, sizeof *list->tasks, compare_tasks);
}

tutti_status tt_gpu_task_list_open(tt_gpu_task_list *list, const tt_gpu_batch *batch)
{
    *list = (tt_gpu_task_list){.gpu = batch->gpu,
                               .rank = (uint16_t)batch->gpu->team->rank,
                               .kind = batch->calls->signature.kind,
                               .launcher = (uint16_t)batch->gpu->team->rank,
                               .batch = batch,
                               .waiter = tt_waiter_start(batch->gpu->team),
                               .memory = list->memory};
    TT_TRY(reserve_arrays(list, batch->count));
    sort_tasks(list, batch);
    for (size_t first = 0, end = 0; first < batch->count; first = end) {
        const tt_call *call = list->tasks[first].call;
        while (end < batch->count && key_of_call(list->tasks[end].call) == key_of_call(call))
            end++;
        list->queues[list->queue_count++] = (tt_gpu_queue){.peer = peer_of(call),
                                                           .sends = call->signature.kind == TT_SEND,
                                                           .tasks = list->tasks + first,
                                                           .count = end - first};
        find_dependencies(list->tasks + first, end - first, batch->gpu->team->size);
    }
    return TUTTI_OK;
}

tt_gpu_queue *tt_gpu_task_list_queue(const tt_gpu_task_list *list, int peer, bool sends)
{
    tt_gpu_queue key = {.peer = peer, .sends = sends};
    return bsearch(&key, list->queues, list->queue_count, sizeof key, compare_queues);
}
