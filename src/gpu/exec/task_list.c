#include "gpu/exec/task_list.h"

#include <stdlib.h>

#include "gpu/buffers.h"
#include "gpu/exec/rank.h"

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

static tutti_status reserve_tasks(tt_gpu_task_list *list, size_t calls)
{
    size_t queues = TT_MIN(calls, 1 + 2 * (size_t)list->gpu->team->size);
    if (calls <= list->task_capacity)
        return TUTTI_OK;
    tt_gpu_task_list_free(list);
    list->tasks = malloc(calls * sizeof *list->tasks);
    list->queues = malloc(queues * sizeof *list->queues);
    if (!list->tasks || !list->queues)
        return TT_FAIL_SYSTEM("cannot allocate a group of %zu GPU calls", calls);
    list->task_capacity = calls;
    return TUTTI_OK;
}

/* Returns how many there are. */
static size_t sort_tasks(tt_gpu_task_list *list, const tt_gpu_batch *batch)
{
    bool sorted = true;
    size_t count = 0;
    for (const tt_call *call = batch->calls; call < batch->calls + batch->count; call++) {
        if (tt_gpu_is_proxied(batch->gpu, call))
            continue;
        sorted &= count == 0 || key_of_call(list->tasks[count - 1].call) <= key_of_call(call);
        list->tasks[count++] = (tt_gpu_task){.call = call};
    }
    if (!sorted)
        qsort(list->tasks, count, sizeof *list->tasks, compare_tasks);
    return count;
}

tutti_status tt_gpu_task_list_open(tt_gpu_task_list *list, const tt_gpu_batch *batch)
{
    *list = (tt_gpu_task_list){.gpu = batch->gpu,
                               .rank = (uint16_t)batch->gpu->team->local_rank,
                               .kind = batch->calls->signature.kind,
                               .launcher = (uint16_t)batch->gpu->team->local_rank,
                               .batch = batch,
                               .waiter = tt_waiter_start(batch->gpu->team),
                               .queues = list->queues,
                               .tasks = list->tasks,
                               .task_capacity = list->task_capacity};
    TT_TRY(reserve_tasks(list, batch->count));
    size_t count = sort_tasks(list, batch);
    list->proxied = list->proxy_due = count < batch->count;
    for (size_t first = 0, end = 0; first < count; first = end) {
        const tt_call *call = list->tasks[first].call;
        while (end < count && key_of_call(list->tasks[end].call) == key_of_call(call))
            end++;
        list->queues[list->queue_count++] = (tt_gpu_queue){.peer = peer_of(call),
                                                           .sends = call->signature.kind == TT_SEND,
                                                           .tasks = list->tasks + first,
                                                           .count = end - first};
        tt_gpu_find_dependencies(list->tasks + first, end - first, batch->gpu->team->size);
    }
    return TUTTI_OK;
}

void tt_gpu_task_list_free(tt_gpu_task_list *list)
{
    free(list->tasks);
    free(list->queues);
    list->tasks = NULL;
    list->queues = NULL;
    list->task_capacity = 0;
}

tt_gpu_queue *tt_gpu_task_list_queue(const tt_gpu_task_list *list, int peer, bool sends)
{
    tt_gpu_queue key = {.peer = peer, .sends = sends};
    return bsearch(&key, list->queues, list->queue_count, sizeof key, compare_queues);
}
