#include "gpu/exec/order.h"

#include "gpu/exec/import.h"
#include "gpu/exec/rank.h"

/* Just below the limit, so that every run goes through the wrap-around. */
#define FIRST_SEQUENCE (UINT32_MAX - 8)

tutti_status tt_gpu_order_prepare(tt_gpu *gpu)
{
    gpu->order.sequence = FIRST_SEQUENCE;
    gpu->page->completion = FIRST_SEQUENCE;
    TT_TRY(tt_gpu_new_event(gpu, &gpu->order.cleared));
    TT_TRY(tt_cuda_record(gpu->order.cleared, gpu->setup_stream));
    return tt_gpu_new_event(gpu, &gpu->order.event);
}

static bool is_complete(const tt_gpu *gpu)
{
    uint32_t due = gpu->order.sequence;
    /* Acquire: pairs with the kernel's release, for the results. */
    uint32_t done = (uint32_t)__atomic_load_n(&gpu->page->completion, __ATOMIC_ACQUIRE);
    return (int32_t)(done - due) >= 0;
}

tutti_status tt_gpu_order_state(const tt_gpu *gpu)
{
    if (!gpu->order.captured)
        return is_complete(gpu) ? TUTTI_OK : TUTTI_IN_PROGRESS;
    return TT_CUDA_IN_CONTEXT(gpu->context->handle,
                              tt_cuda_state_of(tt_cuda.cuEventQuery(gpu->order.last_work)));
}

static void list_stream(tt_gpu_task_list *list, void *stream)
{
    stream = stream == TT_CUDA_LEGACY_STREAM ? NULL : stream;
    for (size_t i = list->user_stream_count; i > 0; i--)
        if (list->user_streams[i - 1] == stream)
            return;
    list->user_streams[list->user_stream_count++] = stream;
}

tutti_status tt_gpu_order_list_streams(tt_gpu_task_list *list)
{
    const tt_gpu_batch *batch = list->batch;
    for (const tt_call *call = batch->calls; call < batch->calls + batch->count; call++)
        list_stream(list, call->stream);
    for (size_t i = 0; i < list->user_stream_count; i++) {
        uint64_t capture;
        TT_TRY(tt_cuda_stream_capture(list->user_streams[i], &capture));
        if (i > 0 && capture != list->capture)
            return TT_FAIL(TUTTI_ERR_ARGUMENT, "a group's calls on one communicator must all be "
                                               "captured in one graph, or none of them");
        list->capture = capture;
    }
    return TUTTI_OK;
}

/* Makes `later` wait for the work that is now in `earlier`. */
static tutti_status chain_streams(const tt_gpu *gpu, void *earlier, void *later)
{
    if (earlier == later)
        return TUTTI_OK;
    TT_TRY(tt_cuda_record(gpu->order.event, earlier));
    return tt_cuda_await(gpu->order.event, later, false);
}

static tutti_status use_own_stream(tt_gpu_task_list *list, tt_gpu_launch_mode mode)
{
    void **own = &list->gpu->order.own[mode];
    if (!*own)
        TT_TRY(tt_gpu_new_stream(list->gpu, own));
    list->streams[mode] = *own;
    return TUTTI_OK;
}

static tutti_status await_completion(const tt_gpu *gpu, void *stream)
{
    if (is_complete(gpu))
        return TUTTI_OK;
    return TT_CUDA_MEMORY_OPERATIONS(stream, {TT_CUDA_WAIT_32, &tt_gpu_page_on_gpu(gpu)->completion,
                                              gpu->order.sequence, TT_CUDA_AT_LEAST});
}

/* `last_work` is first recorded behind the eager calls so far. */
static tutti_status switch_to_events(tt_gpu *gpu)
{
    tt_gpu_order *order = &gpu->order;
    void *stream;
    TT_TRY(tt_gpu_new_event(gpu, &order->last_work));
    TT_TRY(tt_gpu_new_event(gpu, &order->last_in_graph));
    TT_TRY(tt_gpu_new_stream(gpu, &stream));
    TT_TRY(await_completion(gpu, stream));
    TT_TRY(tt_cuda_record(order->last_work, stream));
    order->captured = true;
    return TUTTI_OK;
}

typedef struct {
    uint64_t capture;
    void *node;
} earlier_record;

/* A program may capture several graphs in turns. A call must then still follow the last one in its
 * graph, whichever stream that had, and so it follows that call's record of `last_work`. */
static tutti_status switch_capture(tt_gpu_order *order, uint64_t capture, void *stream)
{
    TT_TRY(tt_buffer_reserve(&order->earlier_records,
                             (order->earlier_count + 1) * sizeof(earlier_record), "a graph"));
    earlier_record *records = order->earlier_records.data;
    if (order->last_capture)
        records[order->earlier_count++] = (earlier_record){order->last_capture, order->record.node};
    order->record = (tt_cuda_record_node){0};
    order->last_capture = 0;
    bool may_be_known = capture <= order->highest_capture;
    order->highest_capture = TT_MAX(order->highest_capture, capture);
    for (size_t i = 0; may_be_known && i < order->earlier_count; i++)
        if (records[i].capture == capture)
            order->record.node = records[i].node;
    if (!order->record.node)
        return TUTTI_OK;
    return tt_cuda_check(tt_cuda.cuStreamUpdateCaptureDependencies(stream, &order->record.node, 1,
                                                                   TT_CUDA_ADD_DEPENDENCIES),
                         "order the calls of a graph");
}

static tutti_status follow_earlier_work(const tt_gpu_task_list *list, void *stream)
{
    tt_gpu *gpu = list->gpu;
    tt_gpu_order *order = &gpu->order;
    if (list->capture && !order->captured)
        TT_TRY(switch_to_events(gpu));
    if (list->capture && list->capture != order->last_capture) {
        TT_TRY(switch_capture(order, list->capture, stream));
        TT_TRY(tt_gpu_process_retain_in_graph(gpu->process, stream));
        TT_TRY(tt_gpu_import_retain_in_graph(gpu->team, stream));
    }
    if (list->capture && list->capture == order->last_capture)
        return tt_cuda_await(order->last_in_graph, stream, false);
    if (order->captured)
        return tt_cuda_await(order->last_work, stream, list->capture);
    /* Unlike the handle, the id differs between threads' default streams and is never reused. */
    TT_TRY(tt_cuda_check(tt_cuda.cuStreamGetId(stream, &order->stream), "use the stream"));
    return order->stream == order->last_stream ? TUTTI_OK : await_completion(gpu, stream);
}

/* Never 0, which tells a kernel not to set the flag. */
static uint32_t next_sequence(const tt_gpu_order *order)
{
    return order->sequence + (order->sequence == UINT32_MAX ? 2 : 1);
}

static uint64_t completion_for(const tt_gpu_order *order, uint64_t number)
{
    return number << 32 | next_sequence(order);
}

static bool uses_mode(const tt_gpu_task_list *list, tt_gpu_launch_mode mode)
{
    for (size_t i = 0; i < list->queue_count; i++)
        if (list->queues[i].mode == mode)
            return true;
    return false;
}

static tutti_status await_cleared_state(tt_gpu *gpu)
{
    if (!gpu->order.state_is_clear)
        TT_TRY(tt_cuda_check(tt_cuda.cuEventSynchronize(gpu->order.cleared),
                             "finish a stream's work"));
    gpu->order.state_is_clear = true;
    return TUTTI_OK;
}

tutti_status tt_gpu_order_begin(tt_gpu_task_list *list)
{
    tt_gpu_order *order = &list->gpu->order;
    TT_TRY(await_cleared_state(list->gpu));
    const tt_gpu_queue *collectives = tt_gpu_task_list_queue(list, TT_GPU_COLLECTIVES, false);
    if (collectives)
        order->numbered = collectives->tasks[collectives->count - 1].call->signature.number;
    list->completion = completion_for(order, order->numbered);

    /* In another thread that launches for this rank, the per-thread handle means another stream. */
    list->streams[TT_GPU_DIRECT] = list->user_streams[0];
    if (list->user_streams[0] == TT_CUDA_PER_THREAD_STREAM && !list->capture)
        TT_TRY(use_own_stream(list, TT_GPU_DIRECT));
    void *main_stream = list->streams[TT_GPU_DIRECT];
    for (size_t i = 0; i < list->user_stream_count; i++)
        TT_TRY(chain_streams(list->gpu, list->user_streams[i], main_stream));
    TT_TRY(follow_earlier_work(list, main_stream));

    for (tt_gpu_launch_mode mode = TT_GPU_JOINT; mode < TT_GPU_LAUNCH_MODES; mode++) {
        list->streams[mode] = main_stream;
        if (list->forked && uses_mode(list, mode))
            TT_TRY(use_own_stream(list, mode));
        TT_TRY(chain_streams(list->gpu, main_stream, list->streams[mode]));
    }
    list->begun = true;
    return TUTTI_OK;
}

static tutti_status write_completion(tt_gpu_task_list *list, void *stream)
{
    tt_gpu *gpu = list->gpu;
    tt_gpu_order *order = &gpu->order;
    if (list->status == TUTTI_OK)
        order->launched_number = order->numbered;
    tt_gpu_rank rank = {gpu->state, tt_gpu_page_on_gpu(gpu),
                        completion_for(order, order->launched_number)};
    if (!list->completion_launched)
        TT_TRY(tt_cuda_launch(&(tt_cuda_kernel_call){gpu->context->kernels[TT_KERNEL_FINISH], 1, 1,
                                                     &rank, sizeof rank},
                              stream));
    order->sequence = next_sequence(order);
    order->last_stream = order->stream;
    if (!list->capture)
        return order->captured ? tt_cuda_record(order->last_work, stream) : TUTTI_OK;
    TT_TRY(tt_cuda_record_aside(order->last_work, stream, &order->record));
    order->last_capture = list->capture;
    return tt_cuda_record(order->last_in_graph, stream);
}

tutti_status tt_gpu_order_end(tt_gpu_task_list *list)
{
    void *main_stream = list->streams[TT_GPU_DIRECT];
    for (tt_gpu_launch_mode mode = TT_GPU_JOINT; mode < TT_GPU_LAUNCH_MODES; mode++)
        TT_TRY(chain_streams(list->gpu, list->streams[mode], main_stream));
    if (list->launched || list->solo == TT_GPU_LAUNCHED)
        TT_TRY(write_completion(list, main_stream));
    for (size_t i = 0; i < list->user_stream_count; i++)
        TT_TRY(chain_streams(list->gpu, main_stream, list->user_streams[i]));
    return TUTTI_OK;
}

tutti_status tt_gpu_order_join(tt_gpu_task_list *const *lists, size_t count,
                               tt_gpu_launch_mode mode)
{
    for (size_t i = 1; i < count; i++)
        TT_TRY(chain_streams(lists[0]->gpu, lists[i]->streams[mode], lists[0]->streams[mode]));
    return TUTTI_OK;
}

tutti_status tt_gpu_order_fork(tt_gpu_task_list *const *lists, size_t count,
                               tt_gpu_launch_mode mode)
{
    void *event = lists[0]->gpu->order.event;
    bool recorded = false;
    for (size_t i = 1; i < count; i++) {
        if (lists[i]->streams[mode] == lists[0]->streams[mode])
            continue;
        if (!recorded)
            TT_TRY(tt_cuda_record(event, lists[0]->streams[mode]));
        recorded = true;
        TT_TRY(tt_cuda_await(event, lists[i]->streams[mode], false));
    }
    return TUTTI_OK;
}
