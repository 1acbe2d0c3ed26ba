/* The order of calls across streams, groups, graphs and communicators. */
#include "gpu/job.h"

#define COUNT 3001
#define MOMENT_MICROSECONDS 20000

static int32_t power(int32_t base, int exponent)
{
    return exponent == 0 ? 1 : base * power(base, exponent - 1);
}

static void sum_in_place(tutti_comm *comm, int32_t *values, size_t count, void *stream)
{
    CHECK_OK(tutti_allreduce(comm, values, values, count, TUTTI_I32, TUTTI_SUM, stream));
}

/* The first call's stream is held back, so a later one that overtook it would read stale data. */
static void issue_order_across_streams(gpu_rank *self)
{
    int32_t *first = gpu_ints(self, COUNT, 1);
    int32_t *second = gpu_ints(self, COUNT, 0);
    void *streams[] = {gpu_new_stream(), gpu_new_stream()};
    sum_in_place(self->comm, first, COUNT, streams[0]);
    CHECK_OK(tutti_sync(self->comm));
    gpu_barrier(self);

    gpu_gate gate = gpu_gate_close(streams[0]);
    sum_in_place(self->comm, first, COUNT, streams[0]);
    CHECK_OK(tutti_allreduce(self->comm, first, second, COUNT, TUTTI_I32, TUTTI_SUM, streams[1]));
    sleep_microseconds(MOMENT_MICROSECONDS);
    CHECK_STATUS(tutti_poll(self->comm), TUTTI_IN_PROGRESS);
    gpu_gate_open(gate);
    CUDA(cuStreamSynchronize, streams[1]);
    gpu_expect_ints(self, second, COUNT, power(self->size, 3));
    CHECK_OK(tutti_poll(self->comm));
}

/* Each call reads what the one before it wrote, at another offset and so on other channels. */
static void dependent_calls_in_a_group(gpu_rank *self)
{
    enum { CALLS = 6 };
    size_t count = gpu_scale(300007, 20011);
    int32_t *chain[CALLS + 1];
    for (int i = 0; i <= CALLS; i++)
        chain[i] = gpu_ints(self, count, i == 0);
    void *other_stream = gpu_new_stream();
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < CALLS; i++)
        CHECK_OK(tutti_allreduce(self->comm, chain[i], chain[i + 1], count, TUTTI_I32, TUTTI_SUM,
                                 i % 2 ? self->stream : other_stream));
    CHECK_OK(tutti_group_end());
    gpu_expect_ints(self, chain[CALLS], count, power(self->size, CALLS));
}

static void a_very_long_group(gpu_rank *self)
{
    /* Through the proxy they run in turn, and each costs processes on one GPU a time slice. */
    bool is_time_sliced = gpu_is_proxied(self->place) && self->place->processes > 1;
    size_t calls = gpu_scale(is_time_sliced ? 300 : 65536, 3000);
    int32_t *values = gpu_ints(self, calls, 3);
    CHECK_OK(tutti_group_begin());
    for (size_t i = 0; i < calls; i++)
        sum_in_place(self->comm, values + i, 1, self->stream);
    CHECK_OK(tutti_group_end());
    gpu_expect_ints(self, values, calls, 3 * self->size);
}

/* Longer than any FIFO, receives last, and with a collective in the middle. */
static void sends_progress_together(gpu_rank *self)
{
    size_t count = gpu_scale(5 * MIB, 100003);
    int32_t *out = gpu_ints(self, count, self->rank + 1);
    int32_t *in = gpu_ints(self, count * (size_t)self->size, 0);
    int32_t *total = gpu_ints(self, COUNT, 1);
    CHECK_OK(tutti_group_begin());
    for (int peer = 0; peer < self->size; peer++)
        CHECK_OK(tutti_send(self->comm, out, count, TUTTI_I32, peer, self->stream));
    sum_in_place(self->comm, total, COUNT, self->stream);
    for (int peer = self->size; peer-- > 0;)
        CHECK_OK(tutti_recv(self->comm, in + count * peer, count, TUTTI_I32, peer, self->stream));
    CHECK_OK(tutti_group_end());
    for (int peer = 0; peer < self->size; peer++)
        gpu_expect_ints(self, in + count * peer, count, peer + 1);
    gpu_expect_ints(self, total, COUNT, self->size);
}

static size_t tokens_for(int from, int to, size_t most)
{
    return most * (size_t)((3 * from + to) % 4) / 3;
}

/* A mixture-of-experts layer: parts of uneven sizes, some empty, with one rank late in each turn.
 */
static void sends_to_all(gpu_rank *self)
{
    const size_t sizes[] = {5, 3001, 40003};
    size_t most = sizes[COUNT_OF(sizes) - 1];
    int32_t *out = gpu_ints(self, most * (size_t)self->size, 0);
    int32_t *in = gpu_ints(self, most * (size_t)self->size, 0);
    for (int turn = 0; turn < 2 * (int)COUNT_OF(sizes); turn++) {
        for (int peer = 0; peer < self->size; peer++)
            gpu_set_ints(self, out + most * peer, most, 10000 * turn + 100 * self->rank + peer);
        sleep_microseconds(turn % 2 && turn / 2 % self->size == self->rank ? 5000 : 0);
        CHECK_OK(tutti_group_begin());
        for (int peer = 0; peer < self->size; peer++) {
            CHECK_OK(tutti_send(self->comm, out + most * peer,
                                tokens_for(self->rank, peer, sizes[turn / 2]), TUTTI_I32, peer,
                                self->stream));
            CHECK_OK(tutti_recv(self->comm, in + most * peer,
                                tokens_for(peer, self->rank, sizes[turn / 2]), TUTTI_I32, peer,
                                self->stream));
        }
        CHECK_OK(tutti_group_end());
        for (int peer = 0; peer < self->size; peer++)
            gpu_expect_ints(self, in + most * peer, tokens_for(peer, self->rank, sizes[turn / 2]),
                            10000 * turn + 100 * peer + self->rank);
    }
}

/* Rank 0's receive is grouped with the send that leads to it, and these are the first sends. */
static void a_relay(gpu_rank *self)
{
    int32_t *baton = gpu_ints(self, COUNT, self->rank == 0 ? 77 : 0);
    int32_t *back = gpu_ints(self, COUNT, 0);
    int next = (self->rank + 1) % self->size;
    int previous = (self->rank + self->size - 1) % self->size;
    if (self->rank == 0) {
        CHECK_OK(tutti_group_begin());
        CHECK_OK(tutti_recv(self->comm, back, COUNT, TUTTI_I32, previous, self->stream));
        CHECK_OK(tutti_send(self->comm, baton, COUNT, TUTTI_I32, next, self->stream));
        CHECK_OK(tutti_group_end());
    } else {
        CHECK_OK(tutti_recv(self->comm, back, COUNT, TUTTI_I32, previous, self->stream));
        if (self->place->streams == OWN_STREAMS)
            CUDA(cuStreamSynchronize, self->stream);
        CHECK_OK(tutti_send(self->comm, back, COUNT, TUTTI_I32, next, self->stream));
    }
    gpu_expect_ints(self, back, COUNT, 77);
}

static void sub_communicators(gpu_rank *self)
{
    tutti_comm *half;
    CHECK_OK(tutti_split(self->comm, self->rank % 2, -self->rank, &half, NULL));
    int32_t *in_half = gpu_ints(self, COUNT, 1);
    int32_t *in_all = gpu_ints(self, COUNT, 1);
    sum_in_place(half, in_half, COUNT, self->stream);
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < 2; i++) {
        bool whole = (i + self->rank) % 2;
        sum_in_place(whole ? self->comm : half, whole ? in_all : in_half, COUNT, self->stream);
    }
    CHECK_OK(tutti_group_end());
    gpu_expect_ints(self, in_half, COUNT, power(tutti_size(half), 2));

    /* Others may already wait in the next call, so freeing memory here would deadlock. */
    sleep_microseconds(self->rank == 0 ? MOMENT_MICROSECONDS : 0);
    CHECK_OK(tutti_destroy(half));
    sum_in_place(self->comm, in_all, COUNT, self->stream);
    gpu_expect_ints(self, in_all, COUNT, power(self->size, 2));
}

static void between_host_calls(gpu_rank *self)
{
    case_spec spec = {CASE_ALLREDUCE, TUTTI_F32, TUTTI_SUM, COUNT, .seed = 1};
    op_case *on_gpu = case_start(self->comm, &spec, &self->memory);
    case_run(self->comm, &spec, &memory_heap);
    CHECK_OK(tutti_poll(self->comm));
    case_finish(on_gpu);
}

static void eager_calls(gpu_rank *self)
{
    a_relay(self);
    sends_progress_together(self);
    issue_order_across_streams(self);
    dependent_calls_in_a_group(self);
    a_very_long_group(self);
    between_host_calls(self);
    sub_communicators(self);
}

/* ---- Graphs ---- */

static void replays_with_new_data(gpu_rank *self)
{
    const case_spec specs[] = {
        {CASE_ALLREDUCE, TUTTI_BF16, .count = gpu_scale(MIB, 70001), .premul = PREMUL_GPU_SCALAR},
        {CASE_ALLTOALLV, TUTTI_U8, .count = 5000, .gaps = true, .seed = 4},
        {CASE_SHIFT, TUTTI_F32, .count = 999, .root = 1},
        {CASE_REDUCE_SCATTER, TUTTI_F32, TUTTI_AVG, 77, .in_place = true},
        {CASE_SHIFT, TUTTI_F32, .count = 5}};
    op_case *cases[COUNT_OF(specs)];
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        cases[i] = case_prepare(self->comm, &specs[i], &self->memory);
    gpu_barrier(self);
    CUDA(cuStreamBeginCapture_v2, self->stream, CUDA_CAPTURE_GLOBAL);
    CHECK_OK(case_issue(cases[0]));
    CHECK_OK(tutti_group_begin());
    for (size_t i = 1; i < COUNT_OF(specs); i++)
        CHECK_OK(case_issue(cases[i]));
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_poll(self->comm));
    gpu_barrier(self);
    void *graph = gpu_end_capture(self->stream);
    gpu_barrier(self);

    for (uint64_t replay = 1; replay <= 4; replay++) {
        for (size_t i = 0; i < COUNT_OF(specs); i++)
            case_refill(cases[i], replay);
        gpu_barrier(self);
        CUDA(cuGraphLaunch, graph, self->stream);
        for (size_t i = 0; i < COUNT_OF(specs); i++)
            case_verify(cases[i]);
        case_run(self->comm, &specs[replay], &self->memory);
    }
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        case_free(cases[i]);
}

static void replays_keep_their_place(gpu_rank *self)
{
    int32_t *first = gpu_ints(self, COUNT, 1);
    int32_t *second = gpu_ints(self, COUNT, 0);
    void *other = gpu_new_stream();
    CUDA(cuStreamBeginCapture_v2, other, CUDA_CAPTURE_THREAD_LOCAL);
    sum_in_place(self->comm, first, COUNT, other);
    void *graph = gpu_end_capture(other);
    gpu_barrier(self);

    gpu_gate gate = gpu_gate_close(other);
    CUDA(cuGraphLaunch, graph, other);
    CHECK_STATUS(tutti_poll(self->comm), TUTTI_IN_PROGRESS);
    gpu_barrier(self);
    CHECK_OK(tutti_allreduce(self->comm, first, second, COUNT, TUTTI_I32, TUTTI_SUM, self->stream));
    sleep_microseconds(MOMENT_MICROSECONDS);
    gpu_gate_open(gate);
    CHECK_OK(tutti_sync(self->comm));
    gpu_expect_ints(self, second, COUNT, power(self->size, 2));
}

/* Two captures are open at once, and the first gets a call after the second has. */
static void captures_in_turns(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, COUNT, 1);
    void *streams[] = {gpu_new_stream(), gpu_new_stream()};
    void *runnable[COUNT_OF(streams)];
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        CUDA(cuStreamBeginCapture_v2, streams[i], TT_CUDA_CAPTURE_RELAXED);
    for (size_t i = 0; i < 3; i++)
        sum_in_place(self->comm, values, COUNT, streams[i % 2]);
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        runnable[i] = gpu_end_capture(streams[i]);
    gpu_barrier(self);
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        CUDA(cuGraphLaunch, runnable[i], self->stream);
    CHECK_OK(tutti_sync(self->comm));
    gpu_expect_ints(self, values, COUNT, power(self->size, 3));
}

/* The first graph's calls are on two of its streams, of which the earlier call's is held up. */
static void forked_capture_in_turns(gpu_rank *self)
{
    int32_t *first = gpu_ints(self, COUNT, 1);
    int32_t *second = gpu_ints(self, COUNT, 0);
    void *origin = gpu_new_stream();
    void *forked = gpu_new_stream();
    void *other = gpu_new_stream();
    gpu_gate gate = gpu_gate_new();
    void *event;
    CUDA(cuEventCreate, &event, TT_CUDA_EVENT_NO_TIMING);
    CUDA(cuStreamBeginCapture_v2, origin, TT_CUDA_CAPTURE_RELAXED);
    CUDA(cuStreamBeginCapture_v2, other, TT_CUDA_CAPTURE_RELAXED);
    CUDA(cuEventRecordWithFlags, event, origin, 0);
    CUDA(cuStreamWaitEvent, forked, event, 0);
    gpu_gate_await(gate, origin);
    sum_in_place(self->comm, first, COUNT, origin);
    sum_in_place(self->comm, first, COUNT, other);
    CHECK_OK(tutti_allreduce(self->comm, first, second, COUNT, TUTTI_I32, TUTTI_SUM, forked));
    CUDA(cuEventRecordWithFlags, event, forked, 0);
    CUDA(cuStreamWaitEvent, origin, event, 0);
    void *graph = gpu_end_capture(origin);
    gpu_end_capture(other);
    CUDA(cuEventDestroy_v2, event);
    gpu_barrier(self);

    CUDA(cuGraphLaunch, graph, self->stream);
    sleep_microseconds(MOMENT_MICROSECONDS);
    gpu_gate_open(gate);
    CHECK_OK(tutti_sync(self->comm));
    gpu_expect_ints(self, second, COUNT, power(self->size, 2));
}

static void graphs(gpu_rank *self)
{
    replays_with_new_data(self);
    replays_keep_their_place(self);
    captures_in_turns(self);
    forked_capture_in_turns(self);
}

/* ---- One thread for all ranks ---- */

enum { DRIVEN_RANKS = 3 };

static void drive_all(tutti_comm **comms, int32_t **values, void **streams)
{
    CHECK_OK(tutti_group_begin());
    for (int rank = 0; rank < DRIVEN_RANKS; rank++)
        sum_in_place(comms[rank], values[rank], COUNT, streams[rank]);
    CHECK_OK(tutti_group_end());
}

static void one_thread_drives_all(gpu_rank *self)
{
    tutti_comm *comms[DRIVEN_RANKS];
    int32_t *values[DRIVEN_RANKS];
    void *own[DRIVEN_RANKS];
    void *shared[DRIVEN_RANKS];
    CHECK_OK(tutti_group_begin());
    for (int rank = 0; rank < DRIVEN_RANKS; rank++) {
        CHECK_OK(tutti_init_rank(&comms[rank], self->id, rank, DRIVEN_RANKS, NULL));
        values[rank] = gpu_ints(self, COUNT, 1);
        own[rank] = gpu_new_stream();
        shared[rank] = self->stream;
    }
    CHECK_OK(tutti_group_end());
    drive_all(comms, values, own);
    drive_all(comms, values, shared);

    CUDA(cuStreamBeginCapture_v2, self->stream, CUDA_CAPTURE_GLOBAL);
    drive_all(comms, values, shared);
    void *graph = gpu_end_capture(self->stream);
    for (int replay = 0; replay < 2; replay++)
        CUDA(cuGraphLaunch, graph, self->stream);
    drive_all(comms, values, own);
    for (int rank = 0; rank < DRIVEN_RANKS; rank++) {
        CHECK_OK(tutti_destroy(comms[rank]));
        gpu_expect_ints(self, values[rank], COUNT, power(DRIVEN_RANKS, 5));
    }
}

/* If one GPU's kernel started early, it would wait for a rank whose allocation waits for it. */
static void one_thread_drives_several_gpus(gpu_rank *self)
{
    tutti_comm *comms[DRIVEN_RANKS];
    int32_t *values[DRIVEN_RANKS];
    void *streams[DRIVEN_RANKS];
    const int32_t one = 1;
    CHECK_OK(tutti_group_begin());
    for (int rank = 0; rank < DRIVEN_RANKS; rank++) {
        gpu_select(rank);
        CHECK_OK(tutti_init_rank(&comms[rank], self->id, rank, DRIVEN_RANKS, NULL));
        streams[rank] = gpu_new_stream();
        CUDA(cuMemAlloc_v2, (void **)&values[rank], DRIVEN_RANKS * sizeof one);
        CUDA(cuMemcpyAsync, values[rank], &one, sizeof one, streams[rank]);
    }
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_group_begin());
    for (int rank = 0; rank < DRIVEN_RANKS; rank++) {
        /* The others have more to connect than the first. */
        if (rank > 0) {
            int other = DRIVEN_RANKS - rank;
            CHECK_OK(tutti_send(comms[rank], values[rank], 1, TUTTI_I32, other, streams[rank]));
            CHECK_OK(tutti_recv(comms[rank], values[rank] + 2, 1, TUTTI_I32, other, streams[rank]));
        }
        CHECK_OK(tutti_allreduce(comms[rank], values[rank], values[rank] + 1, 1, TUTTI_I32,
                                 TUTTI_SUM, streams[rank]));
    }
    CHECK_OK(tutti_group_end());
    for (int rank = 0; rank < DRIVEN_RANKS; rank++) {
        int32_t sum;
        gpu_select(rank);
        CUDA(cuMemcpyAsync, &sum, values[rank] + 1, sizeof sum, streams[rank]);
        CUDA(cuStreamSynchronize, streams[rank]);
        CHECK(sum == DRIVEN_RANKS);
    }
    for (int rank = 0; rank < DRIVEN_RANKS; rank++)
        CHECK_OK(tutti_destroy(comms[rank]));
}

int main(void)
{
    const placement eager[] = {
        {"4 threads", 1, 4},
        {"3 threads on their default streams", 1, 3, PER_THREAD_STREAMS},
        {"3 threads, staged", 1, 3, .path = "staged"},
        {"3 processes", 3, 1},
        {"2 processes of 2 threads", 2, 2},
        {"2 processes of 2 threads on 2 GPUs", 2, 2, .gpus = "0101"},
        {"proxy: 3 processes over TCP", 3, 1, .transport = "tcp"},
        {"proxy: 3 threads over TCP", 1, 3, .transport = "tcp"},
        {"proxy: 2 machines of 2 GPUs", 2, 2, .machines = "ab", .gpus = "0101"},
        {"proxy: 2 processes with one hardware queue", 2, 1, .path = "proxy", .one_queue = true},
    };
    GPU_RUN_EACH(eager, eager_calls);

    const placement exchanging[] = {
        {"sends to all, 8 threads, staged", 1, 8, .path = "staged"},
        {"sends to all, 3 processes", 3, 1},
        {"sends to all, processes on 3 GPUs", 3, 1, .gpus = "012"},
    };
    GPU_RUN_EACH(exchanging, sends_to_all);

    const placement captured[] = {
        {"graphs, 3 threads", 1, 3},
        {"graphs, 2 processes", 2, 1},
        {"graphs, 2 processes of 2 threads", 2, 2},
        {"proxy: graphs over TCP", 2, 1, .transport = "tcp"},
        {"proxy: graphs on 2 machines of 2 GPUs", 2, 2, .machines = "ab", .gpus = "0101"},
    };
    GPU_RUN_EACH(captured, graphs);
    gpu_run(&(placement){"graphs, one rank", 1, 1}, replays_with_new_data);

    const placement driven[] = {
        {"one thread for 3 ranks", 1, 1, .no_comm = true},
        {"one thread for 3 ranks, staged", 1, 1, .path = "staged", .no_comm = true},
        {"proxy: one thread for 3 ranks", 1, 1, .path = "proxy", .no_comm = true,
         .one_queue = true},
        {"proxy: one thread for 3 ranks over TCP", 1, 1, .transport = "tcp", .no_comm = true},
    };
    GPU_RUN_EACH(driven, one_thread_drives_all);
    gpu_run(&(placement){"one thread for 3 GPUs", 1, 1, .gpus = "2", .no_comm = true,
                         .allocation_waits = true},
            one_thread_drives_several_gpus);
    return 0;
}
