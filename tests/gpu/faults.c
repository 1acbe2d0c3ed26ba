/* A fault is an error that names its cause; it holds the stream, and leaves the context usable. */
#include <signal.h>
#include <stdlib.h>

#include "gpu/job.h"

#define COUNT 1000
#define MOMENT_MICROSECONDS 200000
#define PAST_PEER_TIMEOUT_MICROSECONDS 2300000

static tutti_status sum(tutti_comm *comm, int32_t *values, size_t count, void *stream)
{
    return tutti_allreduce(comm, values, values, count, TUTTI_I32, TUTTI_SUM, stream);
}

/* Ranks that match on the host learn of a fault in the call itself, and the others afterwards. */
static void expect_fault(gpu_rank *self, tutti_status issued, tutti_status fault, const char *words)
{
    CHECK(issued == TUTTI_OK || issued == fault);
    CHECK_STATUS(tutti_sync(self->comm), fault);
    CHECK_CONTAINS(tutti_last_error(), words);
}

static void expect_held(const gpu_rank *self)
{
    sleep_microseconds(MOMENT_MICROSECONDS);
    CHECK(cuda.cuStreamQuery(self->stream) == TT_CUDA_NOT_READY);
}

static void expect_usable_after_abort(gpu_rank *self)
{
    CHECK_OK(tutti_abort(self->comm));
    CUDA(cuStreamSynchronize, self->stream);
    gpu_expect_ints(self, gpu_ints(self, COUNT, 5), COUNT, 5);
}

static int32_t *warm_up(gpu_rank *self, size_t count)
{
    int32_t *values = gpu_ints(self, count, 1);
    CHECK_OK(sum(self->comm, values, count, self->stream));
    gpu_expect_ints(self, values, count, self->size);
    gpu_barrier(self);
    return values;
}

static void wrong_count(gpu_rank *self)
{
    int32_t *values = warm_up(self, COUNT);
    tutti_status issued = sum(self->comm, values, self->rank == 1 ? 78 : 77, self->stream);
    expect_fault(self, issued, TUTTI_ERR_MISMATCH, "rank 1 called allreduce(count=78");
    expect_usable_after_abort(self);
    gpu_expect_ints(self, values, COUNT, self->size);
}

/* The wrong rank uses another FIFO class, so no peer ever sees its messages. */
static void far_wrong_count(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, MIB, 1);
    tutti_status issued = sum(self->comm, values, self->rank == 1 ? MIB : 8, self->stream);
    expect_fault(self, issued, TUTTI_ERR_MISMATCH, "count=1048576");
    expect_usable_after_abort(self);
}

static void short_receive(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, COUNT, self->rank);
    tutti_status issued =
        self->rank == 0 ? tutti_send(self->comm, values, COUNT, TUTTI_I32, 1, self->stream)
                        : tutti_recv(self->comm, values, COUNT - 1, TUTTI_I32, 0, self->stream);
    if (self->rank == 1) {
        expect_fault(self, issued, TUTTI_ERR_MISMATCH, "999");
        CHECK(strstr(tutti_last_error(), "1000") || strstr(tutti_last_error(), "4000"));
    }
    gpu_barrier(self);
    expect_usable_after_abort(self);
    gpu_expect_ints(self, values, COUNT, self->rank);
}

static void uneven_parts_disagree(gpu_rank *self)
{
    int32_t *in = gpu_ints(self, COUNT, 1);
    int32_t *out = gpu_ints(self, COUNT, 0);
    const size_t given[] = {10, 10};
    const size_t expected[] = {self->rank == 1 ? 11 : 10, 10};
    tutti_status issued =
        tutti_alltoallv(self->comm, in, given, NULL, out, expected, NULL, TUTTI_I32, self->stream);
    if (self->rank == 1)
        expect_fault(self, issued, TUTTI_ERR_MISMATCH, "alltoallv");
    gpu_barrier(self);
    expect_usable_after_abort(self);
}

/* Rank 1's count of 0 is not an empty call. */
static void gathered_part_disagrees(gpu_rank *self)
{
    int32_t *in = gpu_ints(self, COUNT, 1);
    int32_t *out = gpu_ints(self, COUNT, 0);
    tutti_status issued = tutti_gatherv(self->comm, in, self->rank == 0 ? 10 : 0, out,
                                        (size_t[]){10, 10}, NULL, TUTTI_I32, 0, self->stream);
    if (self->rank == 0)
        expect_fault(self, issued, TUTTI_ERR_MISMATCH,
                     "gatherv(i32, root=0) for 40 bytes from rank 1, which sends it 0 bytes");
    gpu_barrier(self);
    expect_usable_after_abort(self);
}

static void scattered_part_disagrees(gpu_rank *self)
{
    int32_t *in = gpu_ints(self, COUNT, 1);
    int32_t *out = gpu_ints(self, COUNT, 0);
    tutti_status issued = tutti_scatterv(self->comm, in, (size_t[]){10, 10}, NULL, out,
                                         10 + (size_t)self->rank, TUTTI_I32, 0, self->stream);
    if (self->rank == 1)
        expect_fault(self, issued, TUTTI_ERR_MISMATCH,
                     "scatterv(i32, root=0) for 44 bytes from rank 0, which sends it 40 bytes");
    gpu_barrier(self);
    expect_usable_after_abort(self);
}

/* The last rank aborts in place of its call. Rank 0's release must free no other rank's stream. */
static void held_until_released(gpu_rank *self)
{
    int32_t *values = warm_up(self, MIB);
    /* A second launch that threads share would wait for all their streams, held ones too. */
    bool shares_context =
        self->place->threads > 1 && !self->place->path && !gpu_is_proxied(self->place);
    bool absent = self->rank >= self->size - (shares_context ? self->place->threads : 1);
    for (int call = 0; call < (shares_context ? 1 : 2) && !absent; call++)
        CHECK_OK(sum(self->comm, values, MIB, self->stream));
    gpu_barrier(self);
    if (absent) {
        CHECK_OK(tutti_abort(self->comm));
    } else {
        expect_fault(self, TUTTI_OK, TUTTI_ERR_ABORTED, "abort");
        expect_held(self);
    }
    gpu_barrier(self);
    if (self->rank == 0)
        expect_usable_after_abort(self);
    gpu_barrier(self);
    if (self->rank != 0 && !absent) {
        expect_held(self);
        expect_usable_after_abort(self);
    }
}

/* The sender aborts and overwrites its zero-copy buffer, so the late receiver must not succeed. */
static void revoked_zero_copy(gpu_rank *self)
{
    int32_t *values = warm_up(self, MIB);
    gpu_gate gate = {NULL};
    if (self->rank == 1)
        gate = gpu_gate_close(self->stream);
    CHECK_OK(self->rank == 0 ? tutti_send(self->comm, values, MIB, TUTTI_I32, 1, self->stream)
                             : tutti_recv(self->comm, values, MIB, TUTTI_I32, 0, self->stream));
    gpu_barrier(self);
    if (self->rank == 0) {
        expect_held(self);
        CHECK_OK(tutti_abort(self->comm));
        gpu_set_ints(self, values, MIB, -1);
    }
    gpu_barrier(self);
    if (self->rank == 1) {
        gpu_gate_open(gate);
        expect_held(self);
        expect_usable_after_abort(self);
        gpu_expect_ints(self, values, MIB, self->size);
    }
}

/* The survivors go on to write into the dead rank's FIFOs. */
static void killed_and_shrunk(gpu_rank *self)
{
    int32_t *values = warm_up(self, MIB);
    if (self->rank == 1)
        raise(SIGKILL);
    tutti_status issued = sum(self->comm, values, MIB, self->stream);
    expect_fault(self, issued, TUTTI_ERR_PEER_LOST, "rank 1");
    if (issued == TUTTI_OK)
        expect_held(self);

    tutti_comm *survivors;
    CHECK_OK(tutti_shrink(self->comm, NULL, 0, &survivors));
    CHECK(tutti_parent_calls(survivors) == 1);
    gpu_set_ints(self, values, MIB, 2);
    CHECK_OK(sum(survivors, values, MIB, self->stream));
    gpu_expect_ints(self, values, MIB, 2 * (self->size - 1));
    CHECK_OK(tutti_destroy(survivors));
}

/* The silent rank is the root cause, and the stream stays held. Rank 0 wakes it at the end. */
static void stopped(gpu_rank *self)
{
    int32_t pid = getpid();
    CHECK_OK(tutti_broadcast(self->comm, &pid, &pid, 1, TUTTI_I32, 1, TUTTI_HOST));
    int32_t *values = warm_up(self, COUNT);
    if (self->rank == 1) {
        raise(SIGSTOP);
        return;
    }
    expect_fault(self, sum(self->comm, values, COUNT, self->stream), TUTTI_ERR_PEER_LOST, "rank 1");
    expect_held(self);
    expect_usable_after_abort(self);
    CHECK(kill(pid, SIGCONT) == 0);
}

static void late(gpu_rank *self)
{
    int32_t *values = warm_up(self, COUNT);
    if (self->rank != 1) {
        expect_fault(self, sum(self->comm, values, COUNT, self->stream), TUTTI_ERR_TIMEOUT,
                     "rank 1");
        expect_held(self);
        expect_usable_after_abort(self);
    }
    gpu_barrier(self);
}

static void left_before_a_replay(gpu_rank *self)
{
    int32_t *values = warm_up(self, COUNT);
    CUDA(cuStreamBeginCapture_v2, self->stream, CUDA_CAPTURE_THREAD_LOCAL);
    CHECK_OK(sum(self->comm, values, COUNT, self->stream));
    void *graph = gpu_end_capture(self->stream);
    gpu_barrier(self);
    CUDA(cuGraphLaunch, graph, self->stream);
    gpu_expect_ints(self, values, COUNT, self->size * self->size);
    if (self->rank == 1)
        return;
    CUDA(cuGraphLaunch, graph, self->stream);
    expect_fault(self, TUTTI_OK, TUTTI_ERR_PEER_LOST, "rank 1");
    expect_held(self);
    expect_usable_after_abort(self);
    CUDA(cuGraphLaunch, graph, self->stream);
    CUDA(cuStreamSynchronize, self->stream);
}

/* The receiver cannot share its new FIFO with a peer that has gone, which is no fault of its own.
 */
static void left_before_a_fifo(gpu_rank *self)
{
    int32_t *values = warm_up(self, COUNT);
    if (self->rank == 1) {
        CHECK_OK(tutti_destroy(self->comm));
        self->comm = NULL;
    }
    gpu_barrier(self);
    if (self->rank == 0)
        expect_fault(self, tutti_recv(self->comm, values, COUNT, TUTTI_I32, 1, self->stream),
                     TUTTI_ERR_PEER_LOST, "rank 1");
}

static void both_receive_first(gpu_rank *self)
{
    int32_t *values = warm_up(self, COUNT);
    tutti_status issued =
        tutti_recv(self->comm, values, COUNT, TUTTI_I32, 1 - self->rank, self->stream);
    expect_fault(self, issued, TUTTI_ERR_MISMATCH, "wait for each other");
    gpu_barrier(self);
    expect_usable_after_abort(self);
}

static tutti_comm *warm_copy(gpu_rank *self)
{
    tutti_comm *copy;
    CHECK_OK(tutti_split(self->comm, 0, 0, &copy, NULL));
    int32_t *values = gpu_ints(self, COUNT, 1);
    CHECK_OK(sum(copy, values, COUNT, self->stream));
    gpu_expect_ints(self, values, COUNT, self->size);
    return copy;
}

static void cycle_through_communicators(gpu_rank *self)
{
    tutti_comm *copy = warm_copy(self);
    int32_t *values = warm_up(self, COUNT);
    tutti_comm *own = self->rank == 0 ? self->comm : copy;
    CHECK_OK(sum(own, values, COUNT, self->stream));
    CHECK_STATUS(tutti_sync(own), TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "in different communicators, in a circle");
    CHECK_OK(tutti_abort(copy));
    expect_usable_after_abort(self);
    CHECK_OK(tutti_destroy(copy));
}

static void *open_after_the_timeout(void *gate)
{
    sleep_microseconds(PAST_PEER_TIMEOUT_MICROSECONDS);
    gpu_gate_open(*(gpu_gate *)gate);
    return NULL;
}

/* Both ranks wait for their first FIFOs, whose set-up is behind a gate in the only queue. */
static void slow_setup_is_no_deadlock(gpu_rank *self)
{
    int32_t *values = warm_up(self, COUNT);
    int32_t *received = gpu_ints(self, COUNT, 0);
    gpu_gate gate = gpu_gate_close(gpu_new_stream());
    pthread_t opener;
    CHECK(pthread_create(&opener, NULL, open_after_the_timeout, &gate) == 0);
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_send(self->comm, values, COUNT, TUTTI_I32, 1 - self->rank, self->stream));
    CHECK_OK(tutti_recv(self->comm, received, COUNT, TUTTI_I32, 1 - self->rank, self->stream));
    CHECK_OK(tutti_group_end());
    CHECK(pthread_join(opener, NULL) == 0);
    gpu_expect_ints(self, received, COUNT, self->size);
}

/* First rank 0's enqueued call waits for rank 1, and then rank 1 for one that has yet to start. */
static void enqueued_calls_are_no_cycle(gpu_rank *self)
{
    tutti_comm *copy = warm_copy(self);
    int32_t *values = warm_up(self, COUNT);
    if (self->rank == 0) {
        CHECK_OK(sum(self->comm, values, COUNT, self->stream));
        sleep_microseconds(PAST_PEER_TIMEOUT_MICROSECONDS);
    }
    CHECK_OK(tutti_barrier(copy, TUTTI_HOST));
    if (self->rank == 1)
        CHECK_OK(sum(self->comm, values, COUNT, self->stream));
    CHECK_OK(tutti_sync(self->comm));

    gpu_gate gate = {0};
    pthread_t opener;
    if (self->rank == 0) {
        gate = gpu_gate_close(self->stream);
        CHECK(pthread_create(&opener, NULL, open_after_the_timeout, &gate) == 0);
    }
    CHECK_OK(sum(self->comm, values, COUNT, self->stream));
    if (self->rank == 1)
        CHECK_OK(tutti_sync(self->comm));
    CHECK_OK(tutti_barrier(copy, TUTTI_HOST));
    CHECK(!gate.word || pthread_join(opener, NULL) == 0);
    gpu_expect_ints(self, values, COUNT, 8);
    CHECK_OK(tutti_destroy(copy));
}

/* Failing the stream ends the context, which a bystander with work on it learns from the driver. */
static void nobody_asks(gpu_rank *self)
{
    int32_t *values = warm_up(self, COUNT);
    if (self->rank == 1) {
        gpu_barrier(self);
        CHECK_OK(tutti_abort(self->comm));
        return;
    }
    tutti_comm *bystander;
    CHECK_OK(tutti_init(&bystander, NULL));
    CHECK_OK(sum(self->comm, values, COUNT, self->stream));
    CHECK_OK(tutti_broadcast(bystander, values, values + 1, 1, TUTTI_I32, 0, self->stream));
    gpu_barrier(self);
    CHECK(cuda.cuStreamSynchronize(self->stream) != 0);
    CHECK_STATUS(tutti_sync(bystander), TUTTI_ERR_DEVICE);
    CHECK_OK(tutti_destroy(bystander));
}

static void two_calls(gpu_rank *self)
{
    warm_up(self, COUNT);
    warm_up(self, COUNT);
}

static void sharing_is_logged_once(void)
{
    char *text = gpu_run_for_log(&(placement){"a log line", 2, 2, .transport = "shm", .logs = true},
                                 two_calls);
    const char *line = strstr(text, "ranks 0-3 share a GPU");
    bool ran = strstr(text, "a log line");
    CHECK(!ran || (line && !strstr(line + 1, "ranks 0-3")));
    free(text);
}

static void faults_of_pairs(gpu_rank *self)
{
    gpu_body *const faults[] = {
        wrong_count,           far_wrong_count,         short_receive,
        uneven_parts_disagree, gathered_part_disagrees, scattered_part_disagrees,
        left_before_a_replay};
    GPU_RUN_FRESH_COMMS(self, faults);
}

static void faults_of_kernels(gpu_rank *self)
{
    gpu_body *const faults[] = {wrong_count, held_until_released};
    GPU_RUN_FRESH_COMMS(self, faults);
}

int main(void)
{
    const placement pairs[] = {
        {"2 threads", 1, 2},
        {"2 threads, staged", 1, 2, .path = "staged"},
        {"2 processes", 2, 1},
        {"proxy: 2 processes over TCP", 2, 1, .transport = "tcp"},
    };
    GPU_RUN_EACH(pairs, faults_of_pairs);

    const placement waiting[] = {
        {"3 threads, staged", 1, 3, .path = "staged"},
        {"3 processes", 3, 1},
        {"2 processes of 2 threads", 2, 2},
        {"proxy: 3 threads", 1, 3, .path = "proxy"},
        {"proxy: 3 processes on 2 machines", 3, 1, .machines = "aba"},
        {"proxy: 2 machines of 2 GPUs, by libfabric", 4, 1, .machines = "aabb", .fabric = true,
         .gpus = "0101"},
    };
    GPU_RUN_EACH(waiting, faults_of_kernels);
    gpu_run(&(placement){"revoked zero copy", 1, 2, .path = "staged", .transport = "shm"},
            revoked_zero_copy);

    gpu_run(&(placement){"a FIFO in host memory", 2, 1, .path = "host", .transport = "shm"},
            left_before_a_fifo);
    gpu_run(&(placement){"a deadlock", 2, 1, .transport = "shm"}, both_receive_first);
    gpu_run(&(placement){"a slow set-up", 2, 1, .transport = "shm", .one_queue = true},
            slow_setup_is_no_deadlock);

    const placement circles[] = {
        {"a circle", 2, 1, .transport = "shm", .peer_timeout = 1.5},
        {"proxy: a circle, over TCP", 2, 1, .transport = "tcp", .peer_timeout = 1.5},
    };
    GPU_RUN_EACH(circles, cycle_through_communicators);
    GPU_RUN_EACH(circles, enqueued_calls_are_no_cycle);

    const placement killed[] = {
        {"a killed process", 3, 1, .killed_ranks = 2},
        {"a killed process, staged", 3, 1, .path = "staged", .memory = REGISTERED,
         .killed_ranks = 2},
        {"proxy: a killed process, over TCP", 3, 1, .transport = "tcp", .killed_ranks = 2},
        {"proxy: a killed process on 2 machines of 4 GPUs", 8, 1, .machines = "aaaabbbb",
         .gpus = "01234567", .topology = "nvlink", .killed_ranks = 2},
        {"proxy: a killed machine of 3, by libfabric", 5, 1, .machines = "abcac", .fabric = true,
         .gpus = "00011", .killed_ranks = 2},
    };
    GPU_RUN_EACH(killed, killed_and_shrunk);

    gpu_run(&(placement){"proxy: a stopped process, over TCP", 2, 1, .transport = "tcp",
                         .peer_timeout = 3},
            stopped);
    gpu_run(&(placement){"proxy: a late process, over TCP", 2, 1, .transport = "tcp",
                         .timeout = gpu_scale(10, 3)},
            late);

    const placement unasked[] = {
        {"nobody asks", 2, 1, .peer_timeout = 2},
        {"nobody asks, staged", 2, 1, .path = "staged", .peer_timeout = 2},
        {"proxy: nobody asks, on a shared GPU over TCP", 2, 1, .transport = "tcp",
         .peer_timeout = 2},
        {"proxy: nobody asks, beside a host rank", 2, 1, .host_ranks = 2, .peer_timeout = 2},
    };
    GPU_RUN_EACH(unasked, nobody_asks);
    sharing_is_logged_once();
    return 0;
}
