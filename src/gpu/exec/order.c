#include "gpu/exec/order.h"

#include <stdlib.h>

#include "gpu/exec/import.h"
#include "gpu/exec/rank.h"

/* Just below the limit, so that every run goes through the wrap-around. */
#define FIRST_TICKET (UINT32_MAX - 8)

tutti_status tt_gpu_order_prepare(tt_gpu *gpu)
{
    gpu->order.ticket = FIRST_TICKET;
    gpu->page->receipt = FIRST_TICKET;
    TT_TRY(tt_gpu_new_event(gpu, &gpu->order.cleared));
    TT_TRY(tt_cuda_record(gpu->order.cleared, gpu->setup_stream, false));
    return tt_gpu_new_event(gpu, &gpu->order.tie);
}

static bool ticket_is_back(const tt_gpu *gpu)
{
    uint32_t due = gpu->order.ticket;
    /* Acquire: pairs with the kernel's release, for the results. */
    return (int32_t)((uint32_t)__atomic_load_n(&gpu->page->receipt, __ATOMIC_ACQUIRE) - due) >= 0;
}

tutti_status tt_gpu_order_state(const tt_gpu *gpu)
{
    if (!gpu->order.captured)
        return ticket_is_back(gpu) ? TUTTI_OK : TUTTI_IN_PROGRESS;
    tt_cuda_scope scope;
    TT_TRY(tt_cuda_enter(gpu->context->handle, &scope));
    tutti_status state = tt_cuda_event_state(gpu->order.last_work);
    tt_cuda_leave(&scope);
    return state;
}

static tutti_status list_stream(tt_gpu_order *order, void *stream)
{
    stream = stream == TT_CUDA_LEGACY_STREAM ? NULL : stream;
    for (size_t i = order->stream_count; i > 0; i--)
        if (order->streams[i - 1] == stream)
            return TUTTI_OK;
    if (order->stream_count == order->stream_capacity) {
        size_t capacity = 2 * order->stream_capacity + 2;
        void **grown = realloc(order->streams, capacity * sizeof *grown);
        if (!grown)
            return TT_FAIL_SYSTEM("cannot allocate a list of streams");
        order->streams = grown;
        order->stream_capacity = capacity;
    }
    order->streams[order->stream_count++] = stream;
    return TUTTI_OK;
}

tutti_status tt_gpu_order_survey(tt_gpu_turn *turn, const tt_gpu_batch *batch)
{
    tt_gpu_order *order = &turn->gpu->order;
    order->stream_count = 0;
    bool host_calls = false;
    for (const tt_call *call = batch->calls; call < batch->calls + batch->count; call++) {
        host_calls |= call->stream == TUTTI_HOST;
        if (call->stream != TUTTI_HOST)
            TT_TRY(list_stream(order, call->stream));
    }
    for (size_t i = 0; i < order->stream_count; i++) {
        uint64_t capture;
        TT_TRY(tt_cuda_stream_capture(order->streams[i], &capture));
        if ((i > 0 && capture != turn->capture) || (capture && host_calls))
            return TT_FAIL(TUTTI_ERR_ARGUMENT, "a group's calls on one communicator must all be "
                                               "captured in one graph, or none of them");
        turn->capture = capture;
    }
    return TUTTI_OK;
}

/* Has `later` wait for what `earlier` holds now. */
static tutti_status tie(const tt_gpu *gpu, void *earlier, void *later)
{
    if (earlier == later)
        return TUTTI_OK;
    TT_TRY(tt_cuda_record(gpu->order.tie, earlier, false));
    return tt_cuda_await(gpu->order.tie, later, false);
}

static tutti_status use_own_stream(tt_gpu_turn *turn, tt_gpu_launch_kind kind)
{
    void **own = &turn->gpu->order.own[kind];
    if (!*own)
        TT_TRY(tt_gpu_new_stream(turn->gpu, own));
    turn->streams[kind] = *own;
    return TUTTI_OK;
}

tutti_status tt_gpu_private_stream(tt_gpu *gpu, void **stream)
{
    void **own = &gpu->order.own[TT_GPU_DIRECT];
    tt_cuda_scope scope;
    TT_TRY(tt_cuda_enter(gpu->context->handle, &scope));
    tutti_status status = *own ? TUTTI_OK : tt_gpu_new_stream(gpu, own);
    tt_cuda_leave(&scope);
    *stream = *own;
    return status;
}

static tutti_status await_ticket(const tt_gpu *gpu, void *stream)
{
    if (ticket_is_back(gpu))
        return TUTTI_OK;
    return tt_cuda_await_count(&tt_gpu_page_on_gpu(gpu)->receipt, gpu->order.ticket, stream);
}

/* The event starts out after the eager calls so far. */
static tutti_status switch_to_events(tt_gpu *gpu)
{
    tt_gpu_order *order = &gpu->order;
    void *stream;
    TT_TRY(tt_gpu_new_event(gpu, &order->last_work));
    TT_TRY(tt_gpu_new_event(gpu, &order->last_in_graph));
    TT_TRY(tt_gpu_new_stream(gpu, &stream));
    TT_TRY(await_ticket(gpu, stream));
    TT_TRY(tt_cuda_record(order->last_work, stream, false));
    order->captured = true;
    return TUTTI_OK;
}

static tutti_status follow_earlier_work(const tt_gpu_turn *turn, void *stream)
{
    tt_gpu *gpu = turn->gpu;
    tt_gpu_order *order = &gpu->order;
    if (turn->capture && !order->captured)
        TT_TRY(switch_to_events(gpu));
    if (turn->capture && turn->capture != order->last_capture) {
        TT_TRY(tt_gpu_house_retain_in_graph(gpu->house, stream));
        TT_TRY(tt_gpu_import_retain_in_graph(gpu->team, stream));
    }
    if (turn->capture && turn->capture == order->last_capture)
        return tt_cuda_await(order->last_in_graph, stream, false);
    if (order->captured)
        return tt_cuda_await(order->last_work, stream, turn->capture);
    TT_TRY(tt_cuda_stream_id(stream, &order->stream));
    return order->stream == order->last_stream ? TUTTI_OK : await_ticket(gpu, stream);
}

/* Never 0, which stands for no receipt. */
static uint32_t next_ticket(const tt_gpu_order *order)
{
    return order->ticket + (order->ticket == UINT32_MAX ? 2 : 1);
}

static uint64_t receipt_for(const tt_gpu_order *order, uint64_t number)
{
    return number << 32 | next_ticket(order);
}

static bool has_way(const tt_gpu_turn *turn, tt_gpu_launch_kind way)
{
    for (size_t i = 0; i < turn->queue_count; i++)
        if (turn->queues[i].way == way)
            return true;
    return way == TT_GPU_PROXIED && turn->proxied;
}

/* Only for calls that use the state. The clearing may share a hardware queue with the stream of
 * another thread's proxied call, which waits for this rank's first call to be enqueued. */
static tutti_status await_cleared_state(tt_gpu *gpu)
{
    if (!gpu->order.state_is_clear)
        TT_TRY(tt_cuda_event_wait(gpu->order.cleared));
    gpu->order.state_is_clear = true;
    return TUTTI_OK;
}

tutti_status tt_gpu_order_begin(tt_gpu_turn *turn)
{
    tt_gpu_order *order = &turn->gpu->order;
    if (turn->queue_count > 0)
        TT_TRY(await_cleared_state(turn->gpu));
    const tt_gpu_queue *collectives = tt_gpu_turn_queue(turn, TT_GPU_COLLECTIVES, false);
    if (collectives)
        order->numbered = collectives->entries[collectives->count - 1].call->signature.number;
    turn->receipt = receipt_for(order, order->numbered);

    /* To a sibling that launches for this rank, that handle would mean its own thread's stream. */
    turn->streams[TT_GPU_DIRECT] = order->streams[0];
    if (order->streams[0] == TT_CUDA_PER_THREAD_STREAM && !turn->capture)
        TT_TRY(use_own_stream(turn, TT_GPU_DIRECT));
    void *main_stream = turn->streams[TT_GPU_DIRECT];
    for (size_t i = 0; i < order->stream_count; i++)
        TT_TRY(tie(turn->gpu, order->streams[i], main_stream));
    TT_TRY(follow_earlier_work(turn, main_stream));

    for (tt_gpu_launch_kind kind = TT_GPU_JOINT; kind < TT_GPU_LAUNCH_KINDS; kind++) {
        turn->streams[kind] = main_stream;
        if (turn->forked && has_way(turn, kind))
            TT_TRY(use_own_stream(turn, kind));
        TT_TRY(tie(turn->gpu, main_stream, turn->streams[kind]));
    }
    turn->begun = true;
    return TUTTI_OK;
}

static tutti_status leave_receipt(tt_gpu_turn *turn, void *stream)
{
    tt_gpu *gpu = turn->gpu;
    tt_gpu_order *order = &gpu->order;
    if (turn->status == TUTTI_OK)
        order->launched_number = order->numbered;
    tt_gpu_rank rank = {gpu->state, tt_gpu_page_on_gpu(gpu),
                        receipt_for(order, order->launched_number)};
    if (turn->queue_count == 0)
        TT_TRY(tt_cuda_write(&rank.page->receipt, rank.receipt, stream));
    else if (!turn->receipt_launched)
        TT_TRY(tt_cuda_launch(gpu->context->kernels[TT_KERNEL_FINISH], 1, 1, &rank, stream));
    order->ticket = next_ticket(order);
    order->last_stream = order->stream;
    if (order->captured)
        TT_TRY(tt_cuda_record(order->last_work, stream, turn->capture));
    if (!turn->capture)
        return TUTTI_OK;
    order->last_capture = turn->capture;
    return tt_cuda_record(order->last_in_graph, stream, false);
}

tutti_status tt_gpu_order_end(tt_gpu_turn *turn)
{
    const tt_gpu_order *order = &turn->gpu->order;
    void *main_stream = turn->streams[TT_GPU_DIRECT];
    for (tt_gpu_launch_kind kind = TT_GPU_JOINT; kind < TT_GPU_LAUNCH_KINDS; kind++)
        TT_TRY(tie(turn->gpu, turn->streams[kind], main_stream));
    if (turn->launched || turn->solo_launched || (turn->proxied && !turn->proxy_due))
        TT_TRY(leave_receipt(turn, main_stream));
    for (size_t i = 0; i < order->stream_count; i++)
        TT_TRY(tie(turn->gpu, main_stream, order->streams[i]));
    return TUTTI_OK;
}

tutti_status tt_gpu_order_gather(tt_gpu_turn *const *turns, size_t count, tt_gpu_launch_kind kind)
{
    for (size_t i = 1; i < count; i++)
        TT_TRY(tie(turns[0]->gpu, turns[i]->streams[kind], turns[0]->streams[kind]));
    return TUTTI_OK;
}

tutti_status tt_gpu_order_scatter(tt_gpu_turn *const *turns, size_t count, tt_gpu_launch_kind kind)
{
    void *event = turns[0]->gpu->order.tie;
    bool recorded = false;
    for (size_t i = 1; i < count; i++) {
        if (turns[i]->streams[kind] == turns[0]->streams[kind])
            continue;
        if (!recorded)
            TT_TRY(tt_cuda_record(event, turns[0]->streams[kind], false));
        recorded = true;
        TT_TRY(tt_cuda_await(event, turns[i]->streams[kind], false));
    }
    return TUTTI_OK;
}
