/* What is particular to the proxy: host ranks, host calls on its lanes, and what could deadlock it.
 */
#include <stdlib.h>

#include "gpu/job.h"
#include "support/case_layout.h"
#include "support/pretend.h"
#include "support/resets.h"

#define SHORT 1001
#define LONG (5 * MIB / sizeof(int32_t) + 3) /* more than a lane's channels hold */
#define MOMENT_MICROSECONDS 100000

static void sum(tutti_comm *comm, const int32_t *in, int32_t *out, size_t count, void *stream)
{
    CHECK_OK(tutti_allreduce(comm, in, out, count, TUTTI_I32, TUTTI_SUM, stream));
}

static void send_ints(gpu_rank *self, const int32_t *ints, size_t count, int peer)
{
    CHECK_OK(tutti_send(self->comm, ints, count, TUTTI_I32, peer, self->stream));
}

static void receive_ints(gpu_rank *self, int32_t *ints, size_t count, int peer)
{
    CHECK_OK(tutti_recv(self->comm, ints, count, TUTTI_I32, peer, self->stream));
}

static bool has_proxy_thread(void)
{
    return gpu_find_proxy_file("comm", (char[GPU_THREAD_PATH_BYTES]){0});
}

/* ---- Long calls ---- */

static case_spec long_case(const gpu_rank *self, case_kind kind, int variant)
{
    const case_traits *traits = case_traits_of(kind);
    bool per_rank = traits->per_rank[SIDE_IN] || traits->per_rank[SIDE_OUT];
    size_t count = (traits->varies ? 4 : 2) * LONG / (per_rank ? (size_t)self->size : 1) + 1;
    return (case_spec){kind,
                       TUTTI_BF16,
                       TUTTI_SUM,
                       count,
                       .root = (variant + 1) % self->size,
                       .premul = variant % 2 ? PREMUL_GPU_SCALAR : PREMUL_NONE,
                       .in_place = variant % 2 == 0,
                       .misaligned = (kind + variant) % 2,
                       .gaps = true,
                       .seed = 2 * kind + variant};
}

static void every_long_kind(gpu_rank *self)
{
    for (int i = 0; i < 2 * CASE_KIND_COUNT; i++)
        gpu_run_case(self, long_case(self, (case_kind)(i / 2), i % 2));
}

static void add_reconnects(void *count, const tutti_stat *row)
{
    *(uint64_t *)count += strcmp(row->group, "reconnect") == 0 ? row->calls : 0;
}

/* A kernel goes on while its message may still have to be sent again. */
static void connections_are_reset(gpu_rank *self)
{
    resets_start((uint64_t)self->rank, 30000, 50);
    for (int round = 0, has_enough = false; !has_enough; round++) {
        gpu_run_case(self, long_case(self, round % 2 ? CASE_SHIFT : CASE_ALLREDUCE, 0));
        uint64_t reconnects = 0;
        CHECK_OK(tutti_stats(self->comm, add_reconnects, &reconnects));
        has_enough = round > 0 && reconnects >= 20;
        CHECK_OK(tutti_allreduce(self->comm, &has_enough, &has_enough, 1, TUTTI_I32, TUTTI_MIN,
                                 TUTTI_HOST));
    }
    resets_stop();
}

/* Some of these plans keep several rounds open, or read their own output. */
static void what_the_algorithm_serves(gpu_rank *self)
{
    int served = 0;
    for (case_kind kind = 0; kind < CASE_BARRIER; kind++) {
        case_spec spec = long_case(self, kind, 2 * (int)kind);
        spec.op = TUTTI_MAX;
        spec.in_place = kind % 2;
        op_case *test = gpu_prepare(self, spec);
        tutti_status status = case_issue(test);
        if (status != TUTTI_ERR_UNSUPPORTED) {
            CHECK_OK(status);
            case_verify(test);
            served++;
        }
        case_free(test);
        if (served == (int)gpu_scale(CASE_BARRIER, 2))
            break;
    }
    CHECK(served > 0);
}

/* Each reads what the one before it wrote. The last is scaled by a word of that output. */
static void dependent_long_calls(gpu_rank *self)
{
    int32_t *first = gpu_ints(self, LONG, 1);
    int32_t *second = gpu_ints(self, LONG, 0);
    int32_t *tail = gpu_ints(self, SHORT, 0);
    int32_t squared = self->size * self->size;
    tutti_op scaled;
    CHECK_OK(gpu_is_host_rank(self)
                 ? tutti_op_create_premul_sum(&scaled, &squared, TUTTI_I32, TUTTI_MEMORY_HOST)
                 : tutti_op_create_premul_sum(&scaled, first + 77, TUTTI_I32, TUTTI_MEMORY_GPU));
    CHECK_OK(tutti_group_begin());
    sum(self->comm, first, second, LONG, self->stream);
    sum(self->comm, second + 1, first, LONG - 1, self->stream);
    CHECK_OK(tutti_allreduce(self->comm, first + LONG - 1 - SHORT, tail, SHORT, TUTTI_I32, scaled,
                             self->stream));
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_op_destroy(scaled));
    gpu_expect_ints(self, first, LONG - 1, squared);
    gpu_expect_ints(self, tail, SHORT, squared * squared * self->size);
}

static void a_group_of_thousands(gpu_rank *self)
{
    enum { MEDIUM_CALLS = 7, TINY_CALLS = 1100 };
    size_t medium = 3 * MIB / sizeof(int32_t);
    int32_t *tiny = gpu_ints(self, 2 * (size_t)TINY_CALLS, 1);
    int32_t *values = gpu_ints(self, MEDIUM_CALLS * medium, 1);
    for (size_t half = 0; half < 2; half++) {
        CHECK_OK(tutti_group_begin());
        for (size_t i = 0; i < TINY_CALLS; i++)
            sum(self->comm, tiny + 2 * i + half, tiny + 2 * i + half, 1, self->stream);
        for (size_t i = 0; i < MEDIUM_CALLS && half == 0; i++)
            sum(self->comm, values + i * medium, values + i * medium, medium, self->stream);
        CHECK_OK(tutti_group_end());
    }
    gpu_expect_ints(self, tiny, 2 * (size_t)TINY_CALLS, self->size);
    gpu_expect_ints(self, values, MEDIUM_CALLS * medium, self->size);
}

/* Rank 1 takes nothing of rank 0's first send before all of the second has been through rank 2. */
static void peers_choose_the_order(gpu_rank *self)
{
    int32_t *first = gpu_ints(self, 3 * LONG, self->rank == 0 ? 5 : 0);
    int32_t *second = gpu_ints(self, 3 * LONG, self->rank == 0 ? 6 : 0);
    if (self->rank == 0) {
        int32_t *own = gpu_ints(self, LONG, 0);
        CHECK_OK(tutti_group_begin());
        send_ints(self, first, 3 * LONG, 1);
        send_ints(self, second, 3 * LONG, 2);
        send_ints(self, first + 1, LONG, 0);
        receive_ints(self, own, LONG, 0);
        CHECK_OK(tutti_group_end());
        gpu_expect_ints(self, own, LONG, 5);
    } else if (self->rank == 1) {
        receive_ints(self, second, 3 * LONG, 2);
        receive_ints(self, first, 3 * LONG, 0);
        gpu_expect_ints(self, first, 3 * LONG, 5);
    } else {
        receive_ints(self, second, 3 * LONG, 0);
        send_ints(self, second, 3 * LONG, 1);
    }
    gpu_expect_ints(self, second, 3 * LONG, 6);
}

static void transfers_of_both_kinds(gpu_rank *self)
{
    int next = (self->rank + 1) % self->size;
    int previous = (self->rank + self->size - 1) % self->size;
    int32_t *out = gpu_ints(self, LONG, self->rank);
    int32_t *in = gpu_ints(self, LONG, -1);
    int32_t *on_host = calloc(2 * LONG, sizeof *on_host);
    CHECK(on_host);
    on_host[LONG - 1] = 100 + self->rank;
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_send(self->comm, on_host, LONG, TUTTI_I32, next, TUTTI_HOST));
    send_ints(self, out, LONG, next);
    CHECK_OK(tutti_recv(self->comm, on_host + LONG, LONG, TUTTI_I32, previous, TUTTI_HOST));
    receive_ints(self, in, LONG, previous);
    CHECK_OK(tutti_group_end());
    CHECK(on_host[2 * LONG - 1] == 100 + previous);
    gpu_expect_ints(self, in, LONG, previous);
    free(on_host);
}

/* The proxy is often still polling when the next kernel asks, and so takes no lock after the host
 * call. ThreadSanitizer then checks that the request alone hands it the lanes. */
static void host_calls_between_kernels(gpu_rank *self)
{
    int32_t *ones = gpu_ints(self, 1, 1);
    int32_t *total = gpu_ints(self, 1, 0);
    for (int round = 0; round < 200; round++) {
        int32_t on_host = round;
        sum(self->comm, ones, total, 1, self->stream);
        sum(self->comm, &on_host, &on_host, 1, TUTTI_HOST);
        CHECK(on_host == round * self->size);
    }
    gpu_expect_ints(self, total, 1, self->size);
}

/* ---- Graphs ---- */

/* Other calls come between the launches, and may still be running. */
static void replays_beside_plain_calls(gpu_rank *self)
{
    op_case *cases[] = {
        gpu_prepare(self, (case_spec){CASE_ALLREDUCE, TUTTI_F32, .count = SHORT}),
        gpu_prepare(self, long_case(self, CASE_ALLREDUCE, 1)),
    };
    CUDA(cuStreamBeginCapture_v2, self->stream, CUDA_CAPTURE_GLOBAL);
    CHECK_OK(case_issue(cases[0]));
    CHECK_OK(case_issue(cases[1]));
    void *graph = gpu_end_capture(self->stream);
    CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
    for (uint64_t replay = 1; replay <= 3; replay++) {
        case_refill(cases[0], replay);
        case_refill(cases[1], replay);
        int32_t on_host = 1;
        tutti_request *request;
        CHECK_OK(tutti_group_begin());
        sum(self->comm, &on_host, &on_host, 1, TUTTI_HOST);
        sleep_microseconds(self->rank == 1 ? MOMENT_MICROSECONDS / 4 : 0);
        CHECK_OK(tutti_group_end_async(&request));
        CUDA(cuGraphLaunch, graph, self->stream);
        gpu_run_case(self, (case_spec){CASE_ALLGATHER, .count = replay, .seed = replay});
        case_verify(cases[0]);
        case_verify(cases[1]);
        CHECK_OK(tutti_wait(request));
        CHECK(on_host == self->size);
    }
    case_free(cases[0]);
    case_free(cases[1]);
}

/* ---- Deadlocks ---- */

/* Freeing locks the driver until the stream ends, as loading a kernel does. */
static void the_driver_is_locked(gpu_rank *self)
{
    for (size_t count = SHORT; count > 0; count = count == SHORT ? LONG : 0) {
        int32_t *values = gpu_ints(self, count, 1);
        void *spare = NULL;
        if (!gpu_is_host_rank(self))
            CUDA(cuMemAlloc_v2, &spare, MIB);
        gpu_barrier(self);
        sleep_microseconds(self->rank == 1 ? MOMENT_MICROSECONDS : 0);
        sum(self->comm, values, values, count, self->stream);
        if (spare)
            CUDA(cuMemFree_v2, spare);
        gpu_expect_ints(self, values, count, self->size);
    }
}

/* Ranks 0 and 2 use kernels between themselves and the proxy for rank 1, which has rank 0's receive
 * wait for its send, and rank 2's send for its receive. */
static void kernels_and_proxy_in_one_group(gpu_rank *self)
{
    int32_t *out = gpu_ints(self, LONG, self->rank);
    int32_t *in = gpu_ints(self, LONG, -1);
    for (int step = 1; step <= 2; step++) {
        int previous = (self->rank + self->size - step) % self->size;
        CHECK_OK(tutti_group_begin());
        receive_ints(self, in, LONG, previous);
        if (self->rank == 1) {
            CHECK_OK(tutti_group_end());
            CHECK_OK(tutti_group_begin());
        }
        send_ints(self, out, LONG, (self->rank + step) % self->size);
        CHECK_OK(tutti_group_end());
        gpu_expect_ints(self, in, LONG, previous);
    }
}

/* The two communicators' GPU calls share a kernel, and the second's host call follows that. */
static void mixed_groups_of_two_communicators(gpu_rank *self)
{
    tutti_comm *other;
    CHECK_OK(tutti_split(self->comm, 0, 0, &other, NULL));
    int32_t *values = gpu_ints(self, SHORT, 1);
    int32_t *passed = gpu_ints(self, SHORT, self->rank);
    int32_t on_host[] = {1, self->rank};
    CHECK_OK(tutti_group_begin());
    if (self->rank == 0)
        send_ints(self, passed, SHORT, 1);
    else
        receive_ints(self, passed, SHORT, 0);
    CHECK_OK(self->rank == 0 ? tutti_recv(self->comm, &on_host[1], 1, TUTTI_I32, 1, TUTTI_HOST)
                             : tutti_send(self->comm, &on_host[1], 1, TUTTI_I32, 0, TUTTI_HOST));
    sum(other, values, values, SHORT, self->stream);
    sum(other, on_host, on_host, 1, TUTTI_HOST);
    CHECK_OK(tutti_group_end());
    CHECK(on_host[0] == 2 && on_host[1] == 1);
    gpu_expect_ints(self, values, SHORT, 2);
    gpu_expect_ints(self, passed, SHORT, 0);
    CHECK_OK(tutti_destroy(other));
}

/* Rank 0's graph must wait for its host receive from rank 2. Rank 1 has sent and left by then. */
static void a_sender_may_leave_before_a_replay(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, SHORT, self->rank);
    int32_t on_host = self->rank;
    if (self->rank == 2) {
        gpu_barrier(self);
        sleep_microseconds(15 * MOMENT_MICROSECONDS);
        CHECK_OK(tutti_send(self->comm, &on_host, 1, TUTTI_I32, 0, TUTTI_HOST));
        return;
    }
    CUDA(cuStreamBeginCapture_v2, self->stream, CUDA_CAPTURE_GLOBAL);
    if (self->rank == 1)
        send_ints(self, values, SHORT, 0);
    else
        receive_ints(self, values, SHORT, 1);
    void *graph = gpu_end_capture(self->stream);
    tutti_request *request = NULL;
    if (self->rank == 0) {
        CHECK_OK(tutti_group_begin());
        CHECK_OK(tutti_recv(self->comm, &on_host, 1, TUTTI_I32, 2, TUTTI_HOST));
        CHECK_OK(tutti_group_end_async(&request));
    }
    gpu_barrier(self);
    CUDA(cuGraphLaunch, graph, self->stream);
    CHECK_OK(request ? tutti_wait(request) : TUTTI_OK);
    gpu_expect_ints(self, values, SHORT, 1);
}

/* ---- Host ranks ---- */

static void gpu_ranks_keep_their_kernels(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, SHORT, self->rank);
    CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
    if (self->rank == 0)
        send_ints(self, values, SHORT, 2);
    else if (self->rank == 2)
        receive_ints(self, values, SHORT, 0);
    gpu_expect_ints(self, values, SHORT, self->rank == 1);
    CHECK(!has_proxy_thread());
    sum(self->comm, values, values, SHORT, self->stream);
    gpu_expect_ints(self, values, SHORT, 1);
    CHECK(has_proxy_thread() == !gpu_is_host_rank(self));
}

/* Rank 2 answers only after rank 0's send has come round. */
static void a_relay_through_host_ranks(gpu_rank *self)
{
    int32_t *baton = gpu_ints(self, SHORT, self->rank == 0 ? 77 : 0);
    int32_t *back = gpu_ints(self, SHORT, 0);
    CHECK_OK(self->rank == 0 ? tutti_group_begin() : TUTTI_OK);
    receive_ints(self, back, SHORT, (self->rank + 2) % 3);
    send_ints(self, self->rank == 0 ? baton : back, SHORT, (self->rank + 1) % 3);
    CHECK_OK(self->rank == 0 ? tutti_group_end() : TUTTI_OK);
    gpu_expect_ints(self, back, SHORT, 77);
}

static void a_rank_without_gpus_need_not_answer(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, SHORT, 1);
    if (gpu_is_host_rank(self))
        gpu_barrier(self);
    sum(self->comm, values, values, SHORT, self->stream);
    if (!gpu_is_host_rank(self))
        gpu_barrier(self);
    gpu_expect_ints(self, values, SHORT, self->size);
}

/* Rank 1 has a GPU, but answers with host memory; later the two swap. */
static void a_host_rank_by_choice(gpu_rank *self)
{
    for (int on_host = 1; on_host >= -1; on_host--) {
        case_spec spec = {CASE_ALLREDUCE, TUTTI_F16, .count = SHORT};
        case_run(self->comm, &spec, self->rank == on_host ? &memory_heap : &self->memory);
    }
}

static void a_gpu_rank_keeps_to_its_gpu(gpu_rank *self)
{
    int32_t on_host = 1;
    int32_t *values = gpu_ints(self, 1, 1);
    sum(self->comm, values, values, 1, self->stream);
    int32_t *mine = self->rank == 1 ? &on_host : values;
    tutti_allreduce(self->comm, mine, mine, 1, TUTTI_I32, TUTTI_SUM,
                    self->rank == 1 ? TUTTI_HOST : self->stream);
    CHECK_STATUS(tutti_sync(self->comm), TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "rank 1, which used its GPU before, passed TUTTI_HOST");
    CHECK(!has_proxy_thread());
}

/* ---- Faults ---- */

static void expect_held(const gpu_rank *self)
{
    sleep_microseconds(MOMENT_MICROSECONDS);
    CHECK(cuda.cuStreamQuery(self->stream) == TT_CUDA_NOT_READY);
}

/* The stream has not reached the calls when their proxy ends. */
static void destroyed_with_calls_to_come(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, LONG, 1);
    sum(self->comm, values, values, LONG, self->stream);
    gpu_expect_ints(self, values, LONG, self->size);
    gpu_gate gate = gpu_gate_close(self->stream);
    for (int i = 0; i < 4; i++)
        sum(self->comm, values, values, i % 2 ? LONG : SHORT, self->stream);
    gpu_barrier(self);
    CHECK_OK(tutti_abort(self->comm));
    pthread_t opener = gpu_gate_open_later(gate);
    CHECK_OK(tutti_destroy(self->comm));
    self->comm = NULL;
    CUDA(cuStreamSynchronize, self->stream);
    CHECK(pthread_join(opener, NULL) == 0);
    gpu_expect_ints(self, gpu_ints(self, SHORT, 5), SHORT, 5);
}

/* Rank 1 aborts the second communicator, and is late on the first, whose call still succeeds. */
static void a_fault_spares_the_other_communicator(gpu_rank *self)
{
    tutti_comm *other;
    CHECK_OK(tutti_split(self->comm, 0, 0, &other, NULL));
    int32_t *values = gpu_ints(self, 2 * LONG, 1);
    if (self->rank == 0) {
        CHECK_OK(tutti_group_begin());
        sum(self->comm, values, values, LONG, self->stream);
        sum(other, values + LONG, values + LONG, LONG, self->stream);
        CHECK_OK(tutti_group_end());
    }
    gpu_barrier(self);
    if (self->rank == 0) {
        CHECK_STATUS(tutti_sync(other), TUTTI_ERR_ABORTED);
        expect_held(self);
    }
    CHECK_OK(tutti_abort(other));
    gpu_barrier(self);
    if (self->rank == 1)
        sum(self->comm, values, values, LONG, self->stream);
    gpu_expect_ints(self, values, LONG, self->size);
    CHECK_OK(tutti_destroy(other));
}

static void groups(gpu_rank *self)
{
    gpu_body *const bodies[] = {dependent_long_calls, a_group_of_thousands, peers_choose_the_order,
                                transfers_of_both_kinds, the_driver_is_locked};
    GPU_RUN_FRESH_COMMS(self, bodies);
}

static void beside_a_host_rank(gpu_rank *self)
{
    gpu_body *const bodies[] = {gpu_ranks_keep_their_kernels, kernels_and_proxy_in_one_group,
                                every_long_kind};
    GPU_RUN_FRESH_COMMS(self, bodies);
    groups(self);
}

static void changing_sides(gpu_rank *self)
{
    gpu_body *const bodies[] = {a_gpu_rank_keeps_to_its_gpu, a_host_rank_by_choice};
    GPU_RUN_FRESH_COMMS(self, bodies);
}

static void faults(gpu_rank *self)
{
    gpu_body *const bodies[] = {destroyed_with_calls_to_come,
                                a_fault_spares_the_other_communicator};
    GPU_RUN_FRESH_COMMS(self, bodies);
}

int main(void)
{
    /* With cores to spare, host ranks offer to spread long calls, which GPU ranks cannot. */
    pretend_cores(16);
    gpu_run(&(placement){"proxy: beside a host rank", 3, 1, .transport = "shm", .host_ranks = 2},
            beside_a_host_rank);
    gpu_run(&(placement){"proxy: groups over TCP, with one hardware queue", 3, 1,
                         .transport = "tcp", .one_queue = true},
            groups);
    gpu_run(&(placement){"proxy: host calls between kernels", 1, 2, .path = "proxy"},
            host_calls_between_kernels);
    gpu_run(&(placement){"proxy: replays", 3, 1, .machines = "aab"}, replays_beside_plain_calls);
    gpu_run(&(placement){"proxy: a sender leaves", 3, 1, .transport = "tcp"},
            a_sender_may_leave_before_a_replay);
    gpu_run(&(placement){"proxy: two communicators", 2, 1, .transport = "tcp"},
            mixed_groups_of_two_communicators);
    gpu_run(&(placement){"proxy: a host rank over TCP", 2, 1, .transport = "tcp", .host_ranks = 1},
            every_long_kind);
    gpu_run(&(placement){"proxy: resets", 2, 1, .transport = "tcp"}, connections_are_reset);
    const char *algorithms[] = {"halving-doubling", "ring", "double-tree", "binomial", "bruck"};
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        gpu_run(&(placement){algorithms[i], 4, 1, .algorithm = algorithms[i], .host_ranks = 11},
                what_the_algorithm_serves);

    gpu_run(&(placement){"proxy: a relay", 3, 1, .host_ranks = 6}, a_relay_through_host_ranks);
    gpu_run(&(placement){"proxy: hidden GPUs", 2, 1, .host_ranks = 1, .hides_gpus = true},
            a_rank_without_gpus_need_not_answer);
    gpu_run(&(placement){"proxy: changing sides", 1, 2, .transport = "shm"}, changing_sides);
    gpu_run(&(placement){"proxy: faults", 2, 1, .path = "proxy"}, faults);
    return 0;
}
