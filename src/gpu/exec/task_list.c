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

static int compare_entries(const void *left, const void *right)
{
    const tt_call *a = ((const tt_gpu_entry *)left)->call;
    const tt_call *b = ((const tt_gpu_entry *)right)->call;
    int order = key_of_call(a) - key_of_call(b);
    return order ? order : (a > b) - (a < b);
}

static int compare_queues(const void *left, const void *right)
{
    const tt_gpu_queue *a = left;
    const tt_gpu_queue *b = right;
    return key_of(a->peer, a->sends) - key_of(b->peer, b->sends);
}

static tutti_status make_room(tt_gpu_turn *turn, size_t calls)
{
    size_t queues = TT_MIN(calls, 1 + 2 * (size_t)turn->gpu->team->size);
    if (calls <= turn->entry_capacity)
        return TUTTI_OK;
    tt_gpu_turn_free(turn);
    turn->entries = malloc(calls * sizeof *turn->entries);
    turn->queues = malloc(queues * sizeof *turn->queues);
    if (!turn->entries || !turn->queues)
        return TT_FAIL_SYSTEM("cannot allocate a group of %zu GPU calls", calls);
    turn->entry_capacity = calls;
    return TUTTI_OK;
}

/* Returns how many there are. */
static size_t sort_entries(tt_gpu_turn *turn, const tt_gpu_batch *batch)
{
    bool sorted = true;
    size_t count = 0;
    for (const tt_call *call = batch->calls; call < batch->calls + batch->count; call++) {
        if (tt_gpu_is_proxied(batch->gpu, call))
            continue;
        sorted &= count == 0 || key_of_call(turn->entries[count - 1].call) <= key_of_call(call);
        turn->entries[count++] = (tt_gpu_entry){.call = call};
    }
    if (!sorted)
        qsort(turn->entries, count, sizeof *turn->entries, compare_entries);
    return count;
}

tutti_status tt_gpu_turn_open(tt_gpu_turn *turn, const tt_gpu_batch *batch)
{
    *turn = (tt_gpu_turn){.gpu = batch->gpu,
                          .rank = (uint16_t)batch->gpu->team->local_rank,
                          .kind = batch->calls->signature.kind,
                          .launcher = (uint16_t)batch->gpu->team->local_rank,
                          .batch = batch,
                          .waiter = tt_waiter_start(batch->gpu->team),
                          .queues = turn->queues,
                          .entries = turn->entries,
                          .entry_capacity = turn->entry_capacity};
    TT_TRY(make_room(turn, batch->count));
    size_t count = sort_entries(turn, batch);
    turn->proxied = turn->proxy_due = count < batch->count;
    for (size_t first = 0, end = 0; first < count; first = end) {
        const tt_call *call = turn->entries[first].call;
        while (end < count && key_of_call(turn->entries[end].call) == key_of_call(call))
            end++;
        turn->queues[turn->queue_count++] = (tt_gpu_queue){.peer = peer_of(call),
                                                           .sends = call->signature.kind == TT_SEND,
                                                           .entries = turn->entries + first,
                                                           .count = end - first};
        tt_gpu_find_dependencies(turn->entries + first, end - first, batch->gpu->team->size);
    }
    return TUTTI_OK;
}

void tt_gpu_turn_free(tt_gpu_turn *turn)
{
    free(turn->entries);
    free(turn->queues);
    turn->entries = NULL;
    turn->queues = NULL;
    turn->entry_capacity = 0;
}

tt_gpu_queue *tt_gpu_turn_queue(const tt_gpu_turn *turn, int peer, bool sends)
{
    tt_gpu_queue key = {.peer = peer, .sends = sends};
    return bsearch(&key, turn->queues, turn->queue_count, sizeof key, compare_queues);
}
