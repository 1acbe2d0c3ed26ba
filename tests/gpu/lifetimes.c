/* Memory lasts as long as some kernel or graph may use it, and then comes back by itself. A
 * driver that blocks, or has few queues, holds up neither the heartbeat nor a call. */
#include <signal.h>
#include <stdlib.h>

#include "gpu/job.h"

#define COUNT 1000
#define FRESH_BUFFERS 32
#define FRESH_COUNT (64 * KIB)
#define ZERO_COPY_COUNT (100 * KIB) /* too long for low latency with two blocks */
#define LARGE_BYTES (64 * MIB)
#define SLACK (LARGE_BYTES / 2) /* the driver keeps some memory for itself */
#define TIMEOUT_MILLISECONDS 20000
#define PEER_TIMEOUT_SECONDS 2

static tutti_status sum(tutti_comm *comm, int32_t *values, size_t count, void *stream)
{
    return tutti_allreduce(comm, values, values, count, TUTTI_I32, TUTTI_SUM, stream);
}

static size_t free_memory(void)
{
    size_t free_bytes;
    size_t total;
    CUDA(cuMemGetInfo_v2, &free_bytes, &total);
    return free_bytes;
}

/* With this rank's kernels loaded, and all ranks at rest. */
static size_t free_memory_at_rest(gpu_rank *self)
{
    CHECK_OK(sum(self->comm, gpu_ints(self, COUNT, 1), COUNT, self->stream));
    CHECK_OK(tutti_sync(self->comm));
    gpu_barrier(self);
    size_t free_bytes = free_memory();
    gpu_barrier(self);
    return free_bytes;
}

/* No rank calls the library meanwhile. */
static void expect_memory_back(const gpu_rank *self, size_t at_first)
{
    gpu_barrier(self);
    for (int waited = 0; free_memory() + SLACK < at_first; waited++) {
        if (waited == TIMEOUT_MILLISECONDS)
            FAIL("rank %d: %zu MiB have not come back", self->rank,
                 (at_first - free_memory()) / MIB);
        sleep_microseconds(1000);
    }
    gpu_barrier(self);
}

static int32_t *allocate(size_t bytes)
{
    void *memory;
    CUDA(cuMemAlloc_v2, &memory, bytes);
    return memory;
}

/* Where the driver would put them if the library had just freed something small. */
static void take_fresh_buffers(int32_t *fresh[FRESH_BUFFERS])
{
    void *stream = gpu_new_stream();
    for (int i = 0; i < FRESH_BUFFERS; i++) {
        fresh[i] = allocate(FRESH_COUNT * sizeof **fresh);
        CUDA(cuMemsetD8Async, fresh[i], 0, FRESH_COUNT * sizeof **fresh, stream);
    }
    CUDA(cuStreamSynchronize, stream);
}

static void expect_untouched(gpu_rank *self, int32_t *fresh[FRESH_BUFFERS])
{
    for (int i = 0; i < FRESH_BUFFERS; i++)
        gpu_expect_ints(self, fresh[i], FRESH_COUNT, 0);
    gpu_barrier(self);
    for (int i = 0; i < FRESH_BUFFERS; i++)
        CUDA(cuMemFree_v2, fresh[i]);
}

/* A new communicator with its FIFOs for short and for long collectives. */
static tutti_comm *connect_anew(gpu_rank *self, int32_t *values)
{
    tutti_comm *comm;
    CHECK_OK(tutti_split(self->comm, 0, 0, &comm, NULL));
    CHECK_OK(sum(comm, values, COUNT, self->stream));
    CHECK_OK(sum(comm, values, MIB, self->stream));
    CHECK_OK(tutti_sync(comm));
    gpu_barrier(self);
    return comm;
}

static void abort_and_destroy(tutti_comm *comm)
{
    CHECK_OK(tutti_abort(comm));
    CHECK_OK(tutti_destroy(comm));
}

/* ---- Late kernels ---- */

/* Rank 1's kernel starts after rank 0, and perhaps rank 1 too, has destroyed and allocated. */
static void run_late_kernel(gpu_rank *self, bool both_destroy)
{
    size_t at_first = free_memory_at_rest(self);
    int32_t *values = gpu_ints(self, MIB, 1);
    tutti_comm *comm = connect_anew(self, values);
    bool is_late = self->rank == 1;
    gpu_gate gate = {NULL};
    if (is_late) {
        gate = gpu_gate_close(self->stream);
        CHECK_OK(sum(comm, values, COUNT, self->stream));
    }
    gpu_barrier(self);
    if (!is_late || both_destroy)
        abort_and_destroy(comm);
    gpu_barrier(self);
    int32_t *fresh[FRESH_BUFFERS];
    take_fresh_buffers(fresh);
    gpu_barrier(self);
    if (is_late)
        gpu_gate_open(gate);
    if (is_late && !both_destroy)
        abort_and_destroy(comm);
    CUDA(cuStreamSynchronize, self->stream);
    gpu_barrier(self);
    expect_untouched(self, fresh);
    expect_memory_back(self, at_first);
}

static void late_kernel(gpu_rank *self)
{
    run_late_kernel(self, false);
    run_late_kernel(self, true);
}

/* ---- Graphs that outlive their communicator ---- */

static void *capture_sum(gpu_rank *self, tutti_comm *comm, int32_t *values)
{
    CUDA(cuStreamBeginCapture_v2, self->stream, CUDA_CAPTURE_THREAD_LOCAL);
    CHECK_OK(sum(comm, values, COUNT, self->stream));
    void *graph = gpu_end_capture(self->stream);
    gpu_barrier(self);
    return graph;
}

static void replay_after_abort(gpu_rank *self)
{
    size_t at_first = free_memory_at_rest(self);
    int32_t *values = gpu_ints(self, MIB, 1);
    tutti_comm *comm = connect_anew(self, values);
    void *graph = capture_sum(self, comm, values);
    abort_and_destroy(comm);
    gpu_barrier(self);
    int32_t *fresh[FRESH_BUFFERS];
    take_fresh_buffers(fresh);
    gpu_barrier(self);
    CUDA(cuGraphLaunch, graph, self->stream);
    CUDA(cuStreamSynchronize, self->stream);
    gpu_barrier(self);
    expect_untouched(self, fresh);
    CUDA(cuGraphExecDestroy, graph);
    expect_memory_back(self, at_first);
}

/* No error was ever returned, so the stream must not go on as if it had the sum. */
static void replay_after_destroy(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, MIB, 1);
    tutti_comm *comm = connect_anew(self, values);
    void *graph = capture_sum(self, comm, values);
    CHECK_OK(tutti_destroy(comm));
    gpu_barrier(self);
    if (self->rank == 0) {
        CUDA(cuGraphLaunch, graph, self->stream);
        CHECK(cuda.cuStreamSynchronize(self->stream) != 0);
    }
    gpu_barrier(self);
}

static void outliving_work(gpu_rank *self)
{
    late_kernel(self);
    replay_after_abort(self);
    replay_after_destroy(self);
}

/* While threads can replay graphs that wait for each other, freeing could deadlock. */
static void freed_once_the_graphs_are_gone(gpu_rank *self)
{
    size_t at_first = free_memory_at_rest(self);
    void *buffer;
    CHECK_OK(tutti_alloc(&buffer, LARGE_BYTES, TUTTI_MEMORY_GPU));
    void *graph = capture_sum(self, self->comm, buffer);
    CUDA(cuGraphLaunch, graph, self->stream);
    CUDA(cuStreamSynchronize, self->stream);
    CHECK_OK(tutti_free(buffer));
    CUDA(cuGraphExecDestroy, graph);
    expect_memory_back(self, at_first);
}

/* ---- Buffers that a peer has mapped ---- */

typedef enum { DEREGISTERED, FREED, SENDER_BUSY, RECEIVER_BUSY, CAPTURED, ENDINGS } ending;

static void transfer(gpu_rank *self, int32_t *values)
{
    CHECK_OK(self->rank == 0
                 ? tutti_send(self->comm, values, ZERO_COPY_COUNT, TUTTI_I32, 1, self->stream)
                 : tutti_recv(self->comm, values, ZERO_COPY_COUNT, TUTTI_I32, 0, self->stream));
}

static void send_then_free(gpu_rank *self, ending how)
{
    void *values = NULL;
    if (how == FREED)
        CHECK_OK(tutti_alloc(&values, LARGE_BYTES, TUTTI_MEMORY_GPU));
    else
        CHECK_OK(tutti_register(values = allocate(LARGE_BYTES), LARGE_BYTES));
    gpu_set_ints(self, values, ZERO_COPY_COUNT, 1 + (int32_t)how);
    if (how == CAPTURED)
        CUDA(cuStreamBeginCapture_v2, self->stream, CUDA_CAPTURE_THREAD_LOCAL);
    transfer(self, values);
    void *graph = how == CAPTURED ? gpu_end_capture(self->stream) : NULL;
    if (how != SENDER_BUSY)
        CUDA(cuStreamSynchronize, self->stream);
    if (how == RECEIVER_BUSY)
        gpu_barrier(self);
    CHECK_OK(how == FREED ? tutti_free(values) : tutti_deregister(values));
    if (how >= SENDER_BUSY)
        gpu_barrier(self);
    if (graph) {
        CUDA(cuGraphLaunch, graph, self->stream);
        CUDA(cuGraphExecDestroy, graph);
    }
    CUDA(cuStreamSynchronize, self->stream);
    if (how != FREED)
        CUDA(cuMemFree_v2, values);
}

/* Where it is late, the sender has deregistered before the receiver makes its call. */
static void receive_zero_copy(gpu_rank *self, ending how, int32_t *values)
{
    if (how == CAPTURED)
        CUDA(cuStreamBeginCapture_v2, self->stream, CUDA_CAPTURE_THREAD_LOCAL);
    if (how == SENDER_BUSY)
        gpu_barrier(self);
    transfer(self, values);
    if (how == CAPTURED) {
        void *graph = gpu_end_capture(self->stream);
        gpu_barrier(self);
        CUDA(cuGraphLaunch, graph, self->stream);
        CUDA(cuGraphExecDestroy, graph);
    }
    gpu_expect_ints(self, values, ZERO_COPY_COUNT, 1 + (int32_t)how);
    if (how == RECEIVER_BUSY) {
        gpu_gate gate = gpu_gate_close(self->stream);
        CHECK_OK(tutti_send(self->comm, values, 1, TUTTI_I32, 0, self->stream));
        gpu_barrier(self);
        gpu_barrier(self);
        gpu_gate_open(gate);
    }
}

static void zero_copy_memory_is_freed(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, ZERO_COPY_COUNT, 0);
    transfer(self, values);
    size_t at_first = free_memory_at_rest(self);
    for (ending how = 0; how < ENDINGS; how++) {
        if (self->rank == 0)
            send_then_free(self, how);
        else
            receive_zero_copy(self, how, values);
        expect_memory_back(self, at_first);
    }
}

/* The receiver makes its call once it has noticed that the sender's process is gone. */
static void zero_copy_from_killed_rank(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, ZERO_COPY_COUNT, self->rank);
    transfer(self, values);
    gpu_set_ints(self, values, ZERO_COPY_COUNT, 7 + self->rank);
    if (self->rank == 0) {
        transfer(self, values);
        sleep_microseconds(200000);
        gpu_barrier(self);
        raise(SIGKILL);
    }
    gpu_barrier(self);
    sleep_microseconds(1500000);
    tutti_status status =
        tutti_recv(self->comm, values, ZERO_COPY_COUNT, TUTTI_I32, 0, self->stream);
    if (status == TUTTI_OK)
        status = tutti_sync(self->comm);
    CHECK(status == TUTTI_OK || status == TUTTI_ERR_PEER_LOST);
    CHECK_OK(tutti_abort(self->comm));
    CUDA(cuStreamSynchronize, self->stream);
    if (status == TUTTI_OK)
        gpu_expect_ints(self, values, ZERO_COPY_COUNT, 7);
}

/* The address is in the FIFO when the receiver's graph starts, so that graph never waits.
 * Neither process has a communicator left, and the receiver has allocated since. */
static void zero_copy_between_outliving_graphs(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, ZERO_COPY_COUNT, self->rank);
    transfer(self, values);
    gpu_set_ints(self, values, ZERO_COPY_COUNT, 7 + self->rank);
    CUDA(cuStreamBeginCapture_v2, self->stream, CUDA_CAPTURE_THREAD_LOCAL);
    transfer(self, values);
    void *graph = gpu_end_capture(self->stream);
    gpu_barrier(self);
    CHECK_OK(tutti_destroy(self->comm));
    self->comm = NULL;
    sleep_microseconds(200000);
    gpu_set_ints(self, allocate(LARGE_BYTES), ZERO_COPY_COUNT, 0);
    gpu_barrier(self);
    for (int rank = 0; rank < self->size; rank++) {
        if (rank == self->rank) {
            CUDA(cuGraphLaunch, graph, self->stream);
            if (cuda.cuStreamSynchronize(self->stream) == 0)
                gpu_expect_ints(self, values, ZERO_COPY_COUNT, 7);
        }
        gpu_barrier(self);
    }
}

/* ---- A driver that blocks ---- */

typedef struct {
    void *context;
    void *memory;
} doomed_memory;

static void *free_on_the_side(void *argument)
{
    const doomed_memory *doomed = argument;
    CUDA(cuCtxSetCurrent, doomed->context);
    CUDA(cuMemFree_v2, doomed->memory);
    return NULL;
}

/* A free waits for rank 0's stream, and locks the driver for longer than the peer timeout. Rank 1
 * then needs a FIFO and a mapping from rank 0, which also has a call in flight. */
static void heartbeat_outlasts_a_free(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, ZERO_COPY_COUNT, 1 + self->rank);
    free_memory_at_rest(self);
    gpu_gate gate = {NULL};
    doomed_memory doomed = {NULL, allocate(LARGE_BYTES)};
    CUDA(cuCtxGetCurrent, &doomed.context);
    if (self->rank == 0)
        gate = gpu_gate_close(self->stream);
    CHECK_OK(sum(self->comm, values, COUNT, self->stream));
    if (self->rank == 0) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, free_on_the_side, &doomed) == 0);
        gpu_barrier(self);
        sleep_microseconds((PEER_TIMEOUT_SECONDS + 1) * 1000000L);
        gpu_gate_open(gate);
        CHECK(pthread_join(thread, NULL) == 0);
        CHECK_OK(tutti_recv(self->comm, values, ZERO_COPY_COUNT, TUTTI_I32, 1, self->stream));
    } else {
        gpu_barrier(self);
        CHECK_OK(tutti_send(self->comm, values, ZERO_COPY_COUNT, TUTTI_I32, 0, self->stream));
    }
    CHECK_OK(tutti_sync(self->comm));
    gpu_expect_ints(self, values, COUNT, 3);
    gpu_expect_ints(self, values + COUNT, ZERO_COPY_COUNT - COUNT, 2);
}

int main(void)
{
    const placement waiting[] = {
        {"outlived: 2 processes", 2, 1},
        {"outlived: 2 processes, FIFOs in host memory", 2, 1, .path = "host"},
        {"outlived: 2 threads, staged", 1, 2, .path = "staged"},
        {"outlived: threads on 2 GPUs", 1, 2, .gpus = "01"},
        {"outlived: proxy, 2 processes over TCP", 2, 1, .transport = "tcp"},
    };
    GPU_RUN_EACH(waiting, outliving_work);
    gpu_run(&(placement){"threads' graphs", 1, 2}, freed_once_the_graphs_are_gone);
    gpu_run(&(placement){"zero-copy memory", 2, 1, .path = "staged", .transport = "shm",
                         .max_blocks = 2},
            zero_copy_memory_is_freed);
    gpu_run(&(placement){"a killed zero-copy sender", 2, 1, .path = "staged", .transport = "shm",
                         .memory = REGISTERED, .max_blocks = 2, .killed_ranks = 1},
            zero_copy_from_killed_rank);
    gpu_run(&(placement){"zero copy between graphs", 2, 1, .path = "staged", .transport = "shm",
                         .memory = REGISTERED, .arena_bytes = LARGE_BYTES, .max_blocks = 2},
            zero_copy_between_outliving_graphs);
    gpu_run(&(placement){"a locked driver", 2, 1, .path = "staged", .transport = "shm",
                         .memory = REGISTERED, .peer_timeout = PEER_TIMEOUT_SECONDS},
            heartbeat_outlasts_a_free);
    return 0;
}
