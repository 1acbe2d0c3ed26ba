#include "gpu/simulator/stream.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpu/simulator/access.h"

sim_stream *sim_streams;

static _Thread_local sim_stream *per_thread_streams[SIM_GPUS];

/* Tutti's words are 64 bits wide, and sanitizers follow accesses of one width best. */
static void write_word(const tt_cuda_memory_operation *operation)
{
    uint64_t *word = operation->address;
    uint64_t kept = ~(uint64_t)UINT32_MAX;
    uint64_t old = __atomic_load_n(word, __ATOMIC_SEQ_CST);
    while (!__atomic_compare_exchange_n(word, &old, (old & kept) | operation->value, true,
                                        __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        continue;
}

static void act_on_memory(const sim_context *context, const tt_cuda_memory_operation *operation)
{
    if (operation->operation == TT_CUDA_WRITE_32) {
        write_word(operation);
        return;
    }
    while (!context->crashed) {
        uint64_t word = __atomic_load_n((uint64_t *)operation->address, __ATOMIC_SEQ_CST);
        int32_t ahead = (int32_t)(word - operation->value);
        if (operation->flags == TT_CUDA_EQUAL ? ahead == 0 : ahead >= 0)
            return;
        usleep(SIM_POLL_MICROSECONDS);
    }
}

static void write_bytes(const sim_context *context, const sim_operation *operation)
{
    int owner = sim_region_at(operation->to).owner;
    if (sim_loses_writes(context->index, owner))
        return;
    sim_count_write(context->index, owner, SIM_DATA, operation->bytes);
    if (operation->action == FILL) {
        memset(operation->to, operation->argument[0], operation->bytes);
        return;
    }
    sim_count_read(context->index, sim_region_at(operation->from).owner, SIM_DATA,
                   operation->bytes);
    memcpy(operation->to, operation->from, operation->bytes);
}

static void carry_out(sim_context *context, const sim_operation *operation)
{
    if (operation->action == LAUNCH)
        sim_run_kernel(&(sim_launch){context, operation->kernel, operation->blocks,
                                     operation->threads, operation->argument});
    else if (operation->action == FILL || operation->action == COPY)
        write_bytes(context, operation);
    else if (operation->action == MEMORY_OPERATION)
        act_on_memory(context, &operation->on_memory);
    else if (operation->action == HOST_CALL)
        operation->on_host.function(operation->on_host.argument);
}

static bool has_one_queue(void)
{
    const char *queues = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    return queues && strcmp(queues, "1") == 0;
}

static bool can_start(const sim_context *context, const sim_operation *operation)
{
    if (operation->position > context->passed + 1)
        return false;
    return operation->action != AWAIT || !operation->point.stream ||
           operation->point.stream->done >= operation->point.position;
}

static void *run_stream(void *handle)
{
    sim_stream *stream = handle;
    pthread_mutex_lock(&sim_lock);
    while (stream->operations.first || !stream->destroyed) {
        sim_operation *operation = stream->operations.first;
        if (!operation || !can_start(stream->context, operation)) {
            pthread_cond_wait(&sim_changed, &sim_lock);
            continue;
        }
        bool holds_queue = operation->action == MEMORY_OPERATION;
        if (operation->position && !holds_queue) {
            stream->context->passed++;
            pthread_cond_broadcast(&sim_changed);
        }
        pthread_mutex_unlock(&sim_lock);
        if (operation->action == END_OF_GRAPH)
            sim_graph_release(operation->point.graph);
        else if (!stream->context->crashed)
            carry_out(stream->context, operation);
        pthread_mutex_lock(&sim_lock);
        stream->operations.first = operation->next;
        stream->done++;
        stream->context->passed += operation->position && holds_queue;
        free(operation);
        pthread_cond_broadcast(&sim_changed);
    }
    pthread_mutex_unlock(&sim_lock);
    return NULL;
}

static sim_stream *new_stream(void)
{
    sim_stream *stream = sim_allocate(sizeof *stream);
    *stream = (sim_stream){sim_streams, sim_current(), sim_streams ? sim_streams->id + 1 : 1};
    return sim_streams = stream;
}

sim_stream *sim_stream_of(void *handle)
{
    if ((uintptr_t)handle > (uintptr_t)TT_CUDA_PER_THREAD_STREAM)
        return handle;
    sim_stream **stream = handle == TT_CUDA_PER_THREAD_STREAM
                              ? &per_thread_streams[sim_current()->index]
                              : &sim_current()->legacy_stream;
    return *stream ? *stream : (*stream = new_stream());
}

int sim_enqueue(sim_stream *stream, const sim_operation *model, const void *argument)
{
    while (stream->context->freeing)
        pthread_cond_wait(&sim_changed, &sim_lock);
    if (stream->context->crashed)
        return SIM_LAUNCH_FAILED;
    sim_operation *operation = sim_allocate(sizeof *operation + model->argument_bytes);
    *operation = *model;
    operation->next = NULL;
    operation->position = !stream->capture && has_one_queue() ? ++stream->context->queued : 0;
    if (model->argument_bytes)
        memcpy(operation->argument, argument, model->argument_bytes);
    sim_queue *queue = stream->capture ? &stream->capture->operations : &stream->operations;
    *(queue->first ? &queue->last->next : &queue->first) = operation;
    queue->last = operation;
    stream->enqueued += !stream->capture;

    pthread_t thread;
    if (!stream->has_thread &&
        (pthread_create(&thread, NULL, run_stream, stream) != 0 || pthread_detach(thread) != 0))
        abort();
    stream->has_thread = true;
    pthread_cond_broadcast(&sim_changed);
    return 0;
}

static int submit(void *stream, const sim_operation *model, const void *argument)
{
    pthread_mutex_lock(&sim_lock);
    sim_stream *found = sim_stream_of(stream);
    int result =
        found->context == sim_current() ? sim_enqueue(found, model, argument) : SIM_INVALID_HANDLE;
    pthread_mutex_unlock(&sim_lock);
    return result;
}

void sim_await_frees(void)
{
    pthread_mutex_lock(&sim_lock);
    while (sim_current() && sim_current()->freeing)
        pthread_cond_wait(&sim_changed, &sim_lock);
    pthread_mutex_unlock(&sim_lock);
}

void sim_drain(sim_context *context)
{
    pthread_mutex_lock(&sim_lock);
    context->freeing++;
    for (const sim_stream *stream = sim_streams; stream; stream = stream->next)
        while (stream->context == context && stream->done < stream->enqueued)
            pthread_cond_wait(&sim_changed, &sim_lock);
    context->freeing--;
    pthread_cond_broadcast(&sim_changed);
    pthread_mutex_unlock(&sim_lock);
}

/* A copy of the stream's fields. */
static sim_stream look_at(void *handle)
{
    pthread_mutex_lock(&sim_lock);
    sim_stream copy = *sim_stream_of(handle);
    pthread_mutex_unlock(&sim_lock);
    return copy;
}

int cuStreamCreate(void **stream, unsigned flags)
{
    (void)flags;
    pthread_mutex_lock(&sim_lock);
    *stream = new_stream();
    pthread_mutex_unlock(&sim_lock);
    return 0;
}

int cuStreamDestroy_v2(void *stream)
{
    pthread_mutex_lock(&sim_lock);
    sim_stream_of(stream)->destroyed = true;
    pthread_cond_broadcast(&sim_changed);
    pthread_mutex_unlock(&sim_lock);
    return 0;
}

int cuStreamQuery(void *stream)
{
    sim_await_frees();
    sim_stream seen = look_at(stream);
    if (seen.capture || sim_capture_forbids())
        return SIM_CAPTURE_FORBIDS;
    if (seen.context->crashed)
        return SIM_LAUNCH_FAILED;
    return seen.done < seen.enqueued ? TT_CUDA_NOT_READY : 0;
}

int cuStreamSynchronize(void *stream)
{
    pthread_mutex_lock(&sim_lock);
    const sim_stream *found = sim_stream_of(stream);
    for (uint64_t due = found->enqueued; found->done < due;)
        pthread_cond_wait(&sim_changed, &sim_lock);
    pthread_mutex_unlock(&sim_lock);
    int result = cuStreamQuery(stream);
    return result == TT_CUDA_NOT_READY ? 0 : result;
}

int cuStreamGetId(void *stream, uint64_t *id)
{
    *id = look_at(stream).id;
    return 0;
}

sim_context *sim_context_of(void *stream)
{
    return look_at(stream).context;
}

/* `extra` gives the parameters' address and size, and may leave out their end. */
int cuLaunchKernelEx(const tt_cuda_launch_config *config, void *function, void **arguments,
                     void **extra)
{
    const sim_kernel *kernel = function;
    const unsigned *blocks = config->blocks;
    const unsigned *threads = config->threads;
    size_t bytes = extra ? *(size_t *)extra[3] : kernel->argument_bytes;
    if (blocks[0] == 0 || threads[0] == 0 || threads[0] > SIM_MAX_BLOCK_THREADS ||
        blocks[1] * blocks[2] * threads[1] * threads[2] != 1 || config->shared_bytes ||
        !extra == !arguments || bytes > kernel->argument_bytes)
        return SIM_INVALID_VALUE;
    sim_operation launch = {.action = LAUNCH,
                            .kernel = kernel,
                            .blocks = blocks[0],
                            .threads = threads[0],
                            .argument_bytes = bytes};
    return submit(config->stream, &launch, extra ? extra[1] : arguments[0]);
}

int cuLaunchKernel(void *function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                   void *stream, void **arguments, void **extra)
{
    tt_cuda_launch_config config = {
        {blocks, blocks_y, blocks_z}, {threads, threads_y, threads_z}, shared, stream};
    return cuLaunchKernelEx(&config, function, arguments, extra);
}

int cuMemsetD8Async(void *memory, unsigned char value, size_t bytes, void *stream)
{
    sim_operation fill = {.action = FILL, .to = memory, .bytes = bytes, .argument_bytes = 1};
    return submit(stream, &fill, &value);
}

/* As CUDA's, a copy waits for the stream unless it is between GPU memory and pinned memory. */
int cuMemcpyAsync(void *to, const void *from, size_t bytes, void *stream)
{
    sim_memory target = sim_memory_of(to, bytes);
    sim_memory source = sim_memory_of(from, bytes);
    if (target == SIM_TORN || source == SIM_TORN)
        return SIM_INVALID_VALUE;
    int result = submit(
        stream, &(sim_operation){.action = COPY, .to = to, .from = from, .bytes = bytes}, NULL);
    bool waits = target == SIM_PAGEABLE || source == SIM_PAGEABLE ||
                 (target == SIM_PINNED && source == SIM_PINNED);
    return result == 0 && waits ? cuStreamSynchronize(stream) : result;
}

int cuStreamBatchMemOp_v2(void *stream, unsigned count, tt_cuda_memory_operation *operations,
                          unsigned flags)
{
    int result = flags ? SIM_INVALID_VALUE : 0;
    for (unsigned i = 0; i < count; i++)
        if (sim_memory_of(operations[i].address, sizeof(uint64_t)) != SIM_PINNED)
            result = SIM_INVALID_VALUE;
    for (unsigned i = 0; i < count && result == 0; i++)
        result = submit(
            stream, &(sim_operation){.action = MEMORY_OPERATION, .on_memory = operations[i]}, NULL);
    return result;
}
