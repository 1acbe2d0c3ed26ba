/* GPUs on several machines: what crosses between them, and what the proxy costs. */
#include <dlfcn.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>

#include "gpu/job.h"

#define SHORT 1001
#define IDLE_MICROSECONDS 500000
#define MOST_DESCRIPTORS 1024

static void sum(gpu_rank *self, int32_t *values, size_t count)
{
    CHECK_OK(
        tutti_allreduce(self->comm, values, values, count, TUTTI_I32, TUTTI_SUM, self->stream));
}

static void every_kind_with(gpu_rank *self, tutti_dtype type, size_t bytes)
{
    for (case_kind kind = 0; kind < CASE_ALLGATHER_ALLOC; kind++) {
        size_t parts = kind > CASE_REDUCE && kind < CASE_BROADCAST ? (size_t)self->size : 1;
        gpu_run_case(self,
                     (case_spec){kind, type, TUTTI_SUM, bytes / tutti_dtype_size(type) / parts + 1,
                                 .root = (self->size + 1) / 2, .in_place = kind % 2, .gaps = true,
                                 .seed = bytes + kind});
    }
}

static void replays_of_a_group(gpu_rank *self)
{
    op_case *cases[] = {
        gpu_prepare(self, (case_spec){CASE_ALLREDUCE, TUTTI_BF16, .count = SHORT}),
        gpu_prepare(self, (case_spec){CASE_REDUCE_SCATTER, TUTTI_F32, .count = 20011}),
        gpu_prepare(self, (case_spec){CASE_SHIFT, TUTTI_F32, .count = 100003, .root = 1}),
    };
    CUDA(cuStreamBeginCapture_v2, self->stream, CUDA_CAPTURE_THREAD_LOCAL);
    CHECK_OK(tutti_group_begin());
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_OK(case_issue(cases[i]));
    CHECK_OK(tutti_group_end());
    void *graph = gpu_end_capture(self->stream);
    for (uint64_t replay = 1; replay <= 2; replay++) {
        for (size_t i = 0; i < COUNT_OF(cases); i++)
            case_refill(cases[i], replay);
        gpu_barrier(self);
        CUDA(cuGraphLaunch, graph, self->stream);
        for (size_t i = 0; i < COUNT_OF(cases); i++)
            case_verify(cases[i]);
        CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
    }
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        case_free(cases[i]);
}

static void operations(gpu_rank *self)
{
    every_kind_with(self, TUTTI_BF16, SHORT);
    every_kind_with(self, TUTTI_F32, gpu_scale(3 * MIB, 300 * KIB));
    gpu_run_case(self, (case_spec){CASE_ALLREDUCE, TUTTI_BF16, TUTTI_AVG, gpu_scale(9 * MIB, MIB)});
    replays_of_a_group(self);
}

/* A full machine's host plans have shorter messages than its GPUs'. */
static void longest_messages(gpu_rank *self)
{
    gpu_run_case(self, (case_spec){CASE_BROADCAST, TUTTI_F32, .count = MIB});
}

/* ---- Traffic ---- */

/* Unlike a descriptor, this number is never reused. 0 if it is no socket. */
static uint64_t socket_cookie(int descriptor)
{
    uint64_t cookie = 0;
    getsockopt(descriptor, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie});
    return cookie;
}

/* Data sockets are dialled on first use, so all that are open before any rank's first call are
 * control sockets. Size would not tell: two ranks that dial at once change sockets in mid-call. */
static void find_control_sockets(const gpu_rank *self, uint64_t control[MOST_DESCRIPTORS])
{
    for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++)
        control[descriptor] = socket_cookie(descriptor);
    gpu_barrier(self);
}

/* Control sockets are left out, since they carry more the longer a call takes. */
static uint64_t bytes_this_process_received(const uint64_t control[MOST_DESCRIPTORS])
{
    uint64_t bytes = 0;
    for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++) {
        struct tcp_info info = {0};
        if (socket_cookie(descriptor) != control[descriptor] &&
            getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0)
            bytes += info.tcpi_bytes_received;
    }
    return bytes;
}

static void add_sent_through_host(void *total, const tutti_stat *row)
{
    if (strcmp(row->group, "sent") == 0 && strcmp(row->name, "gpu") != 0)
        *(uint64_t *)total += row->bytes;
}

static uint64_t bytes_sent_through_host(const gpu_rank *self)
{
    uint64_t total = 0;
    CHECK_OK(tutti_sync(self->comm));
    CHECK_OK(tutti_stats(self->comm, add_sent_through_host, &total));
    return total;
}

static void expect_near(const char *what, uint64_t bytes, double due)
{
    if ((double)bytes < 0.98 * due || (double)bytes > 1.02 * due)
        FAIL("%s %zu bytes, where %.0f are due", what, (size_t)bytes, due);
}

/* Each process is a machine. */
static void only_the_least_crosses(gpu_rank *self)
{
    int machines = self->place->processes;
    size_t longest = gpu_scale(16 * MIB, 2 * MIB);
    int32_t *values = gpu_ints(self, longest / sizeof(float), 0);
    uint64_t control[MOST_DESCRIPTORS];
    find_control_sockets(self, control);
    sum(self, values, 2 * MIB / sizeof *values);
    for (size_t bytes = MIB; bytes <= longest; bytes *= 2) {
        uint64_t sent = bytes_sent_through_host(self);
        gpu_barrier(self);
        uint64_t received = bytes_this_process_received(control);
        gpu_barrier(self);
        CHECK_OK(tutti_allreduce(self->comm, values, values, bytes / sizeof(float), TUTTI_F32,
                                 TUTTI_SUM, self->stream));
        sent = bytes_sent_through_host(self) - sent;
        gpu_barrier(self);
        received = bytes_this_process_received(control) - received;
        gpu_barrier(self);
        double due = 2.0 * (machines - 1) / machines * (double)bytes;
        expect_near("a rank sent", sent, due / self->place->threads);
        expect_near("a machine's sockets received", received, due);
    }
}

/* ---- The proxy's costs ---- */

static void pinned_memory_is_bounded(gpu_rank *self)
{
    size_t (*pinned_bytes)(void);
    CHECK((*(void **)&pinned_bytes = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "sim_pinned_bytes")));
    every_kind_with(self, TUTTI_BF16, SHORT);
    every_kind_with(self, TUTTI_F32, 3 * MIB);
    CHECK(pinned_bytes() > 0 && pinned_bytes() <= 64 * MIB);
}

static uint64_t nanoseconds_that_the_proxy_ran(void)
{
    char path[GPU_THREAD_PATH_BYTES];
    char text[64] = "";
    CHECK(gpu_find_proxy_file("schedstat", path));
    FILE *file = fopen(path, "r");
    if (!file)
        SKIP("this kernel keeps no scheduler statistics");
    CHECK(fgets(text, sizeof text, file) && fclose(file) == 0);
    return strtoull(text, NULL, 10);
}

static void expect_idle_proxy(gpu_rank *self)
{
    CHECK_OK(tutti_sync(self->comm));
    sleep_microseconds(IDLE_MICROSECONDS / 5);
    uint64_t before = nanoseconds_that_the_proxy_ran();
    sleep_microseconds(IDLE_MICROSECONDS);
    CHECK(nanoseconds_that_the_proxy_ran() - before < IDLE_MICROSECONDS * 1000 / 100);
}

static void an_idle_proxy_sleeps(gpu_rank *self)
{
    sum(self, gpu_ints(self, SHORT, 1), SHORT);
    expect_idle_proxy(self);
    replays_of_a_group(self);
    expect_idle_proxy(self);
}

/* ---- One hardware queue ---- */

/* Rank 1 calls only after all of rank 0's calls have returned, and its own kernel has run. */
static void waiting_calls_hold_up_nothing(gpu_rank *self)
{
    enum { CALLS = 500 };
    int32_t *in = gpu_ints(self, SHORT, 1);
    int32_t *out = gpu_ints(self, SHORT, 0);
    gpu_kernel kernel = gpu_kernel_load();
    void *other_stream = gpu_new_stream();
    sum(self, in, SHORT);
    CHECK_OK(tutti_sync(self->comm));
    if (self->rank == 1)
        gpu_barrier(self);
    for (int call = 0; call < CALLS; call++) {
        CHECK_OK(tutti_allreduce(self->comm, in, out, SHORT, TUTTI_I32, TUTTI_SUM, self->stream));
        if (self->rank == 0 && call == 0) {
            gpu_kernel_launch(kernel, other_stream);
            CUDA(cuStreamSynchronize, other_stream);
            CHECK(gpu_kernel_has_run(kernel));
        }
    }
    if (self->rank == 0) {
        CHECK_STATUS(tutti_poll(self->comm), TUTTI_IN_PROGRESS);
        gpu_barrier(self);
    }
    gpu_expect_ints(self, out, SHORT, 4);
}

/* ---- Faults ---- */

static void a_gpu_rank_keeps_to_its_gpu(gpu_rank *self)
{
    int32_t on_host = 1;
    int32_t *values = gpu_ints(self, 1, 1);
    sum(self, values, 1);
    int32_t *mine = self->rank == 1 ? &on_host : values;
    tutti_allreduce(self->comm, mine, mine, 1, TUTTI_I32, TUTTI_SUM,
                    self->rank == 1 ? TUTTI_HOST : self->stream);
    CHECK_STATUS(tutti_sync(self->comm), TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "TUTTI_HOST");
    CHECK(on_host == 1);
    gpu_barrier(self);
    CHECK_OK(tutti_abort(self->comm));
}

int main(void)
{
    const placement places[] = {
        {"2 machines of 1", 2, 1, .machines = "ab", .max_blocks = 1},
        {"2 machines of 4 threads", 2, 4, .machines = "ab", .memory = POOLED},
        {"4 machines of 2 GPUs", 8, 1, .machines = "aabbccdd", .gpus = "01234567",
         .topology = "nvlink", .max_blocks = 3},
        {"machines of 4, 2 and 1 GPUs", 7, 1, .machines = "aaaabbc", .gpus = "0123456",
         .topology = "pcie"},
        {"interleaved GPUs", 5, 1, .machines = "ababa", .gpus = "00112"},
        {"libfabric: 2 machines of 2 threads", 2, 2, .machines = "ab", .fabric = true},
        {"libfabric: 4 machines of 1 GPU", 4, 1, .machines = "abcd", .gpus = "0120",
         .fabric = true},
        {"libfabric: interleaved machines of 4, 1 and 1 GPUs", 6, 1, .machines = "aabaca",
         .gpus = "012345", .topology = "nvlink", .fabric = true},
    };
    GPU_RUN_EACH(places, operations);
    gpu_run(&(placement){"a machine of 10", 11, 1, .machines = "aaaaaaaaaab", .gpus = "01234567012",
                         .topology = "nvlink", .algorithm = "binomial"},
            longest_messages);

    const placement even[] = {
        {"traffic, 2 machines of 1", 2, 1, .machines = "ab"},
        {"traffic, 2 machines of 4", 2, 4, .machines = "ab"},
        {"traffic, 4 machines of 2", 4, 2, .machines = "abcd"},
    };
    CHECK(setenv("TUTTI_STREAMS", "1", 1) == 0);
    GPU_RUN_EACH(even, only_the_least_crosses);
    CHECK(unsetenv("TUTTI_STREAMS") == 0);

    if (gpu_is_simulated())
        gpu_run(&(placement){"pinned memory", 4, 1, .machines = "abcd"}, pinned_memory_is_bounded);
    gpu_run(&(placement){"an idle proxy", 2, 1, .machines = "ab"}, an_idle_proxy_sleeps);
    gpu_run(&(placement){"one hardware queue", 2, 1, .machines = "ab", .one_queue = true},
            waiting_calls_hold_up_nothing);
    gpu_run(&(placement){"a host answer", 2, 1, .machines = "ab"}, a_gpu_rank_keeps_to_its_gpu);
    return 0;
}
