/* Suspending and resuming: what comes back, what still works afterwards, and what fails between. */
#include <dirent.h>
#include <dlfcn.h>
#include <signal.h>

#include "gpu/job.h"

#define SHORT_COUNT 100
#define CYCLES 3
#define MOST_KEPT (4 * KIB) /* of GPU memory: a rank's state */

static size_t long_count(void)
{
    return gpu_scale(2 * MIB, 300 * KIB);
}

static tutti_memory_usage usage_of(const gpu_rank *self, tutti_memory where)
{
    tutti_memory_usage usage = {sizeof usage};
    CHECK_OK(tutti_memory_stats(self->comm, where, &usage));
    return usage;
}

/* The simulator's function, or NULL on a GPU. */
static void *from_simulator(const char *name)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    CHECK(library);
    void *function = dlsym(library, name);
    CHECK(dlclose(library) == 0 && !function == !gpu_is_simulated());
    return function;
}

static size_t ask_simulator(const char *name)
{
    size_t (*function)(void);
    *(void **)&function = from_simulator(name);
    return function ? function() : 0;
}

/* A descriptor of GPU memory keeps it alive. The simulator has one for each handle. */
static size_t count_gpu_files(void)
{
    size_t count = 0;
    DIR *files = opendir("/proc/self/fd");
    CHECK(files);
    for (const struct dirent *file; (file = readdir(files));) {
        char target[64] = "";
        if (readlinkat(dirfd(files), file->d_name, target, sizeof target - 1) > 0)
            count += strstr(target, "simulated GPU") || strstr(target, "/dev/nvidia");
    }
    CHECK(closedir(files) == 0);
    return count;
}

typedef struct {
    size_t free_bytes; /* the simulator counts what this process has mapped */
    size_t files;
    size_t reserved;
    size_t pinned;
} resources;

static resources measure(const gpu_rank *self)
{
    resources now;
    size_t total;
    gpu_barrier(self);
    CUDA(cuMemGetInfo_v2, &now.free_bytes, &total);
    now.files = count_gpu_files();
    now.reserved = ask_simulator("sim_reserved_bytes");
    now.pinned = ask_simulator("sim_pinned_bytes");
    gpu_barrier(self);
    return now;
}

static void check_same(resources a, resources b)
{
    if (memcmp(&a, &b, sizeof a) != 0)
        FAIL("free bytes %zu then %zu, files %zu then %zu, reserved %zu then %zu, pinned %zu then "
             "%zu",
             a.free_bytes, b.free_bytes, a.files, b.files, a.reserved, b.reserved, a.pinned,
             b.pinned);
}

/* ---- Cycles ---- */

/* Short and long collectives and sends, which between them use every class of FIFO. */
typedef struct {
    size_t counts[2];
    int32_t *in[2], *sums[2], *shifted[2];
} workload;

static workload make_workload(gpu_rank *self)
{
    workload work = {{SHORT_COUNT, long_count()}};
    for (int i = 0; i < 2; i++) {
        work.in[i] = gpu_ints(self, work.counts[i], 0);
        work.sums[i] = gpu_ints(self, work.counts[i], 0);
        work.shifted[i] = gpu_ints(self, work.counts[i], 0);
    }
    return work;
}

static int previous_of(const gpu_rank *self)
{
    return (self->rank + self->size - 1) % self->size;
}

static void issue(const gpu_rank *self, const workload *work)
{
    for (int i = 0; i < 2; i++) {
        size_t count = work->counts[i];
        CHECK_OK(tutti_allreduce(self->comm, work->in[i], work->sums[i], count, TUTTI_I32,
                                 TUTTI_SUM, self->stream));
        CHECK_OK(tutti_group_begin());
        CHECK_OK(tutti_send(self->comm, work->in[i], count, TUTTI_I32,
                            (self->rank + 1) % self->size, self->stream));
        CHECK_OK(tutti_recv(self->comm, work->shifted[i], count, TUTTI_I32, previous_of(self),
                            self->stream));
        CHECK_OK(tutti_group_end());
    }
}

/* Eagerly if there is no graph. */
static void start(gpu_rank *self, const workload *work, void *graph, int32_t base)
{
    for (int i = 0; i < 2; i++)
        gpu_set_ints(self, work->in[i], work->counts[i], base + self->rank);
    gpu_barrier(self);
    if (graph)
        CUDA(cuGraphLaunch, graph, self->stream);
    else
        issue(self, work);
}

static void expect_results(gpu_rank *self, const workload *work, int32_t base)
{
    for (int i = 0; i < 2; i++) {
        gpu_expect_ints(self, work->sums[i], work->counts[i],
                        self->size * base + self->size * (self->size - 1) / 2);
        gpu_expect_ints(self, work->shifted[i], work->counts[i], base + previous_of(self));
    }
}

static void *capture(gpu_rank *self, const workload *work)
{
    CUDA(cuStreamBeginCapture_v2, self->stream, CUDA_CAPTURE_THREAD_LOCAL);
    issue(self, work);
    return gpu_end_capture(self->stream);
}

static bool can_release(const placement *place)
{
    return !gpu_is_simulated() || !place->topology || strcmp(place->topology, "no-vmm") != 0;
}

static void check_suspended(gpu_rank *self, const tutti_memory_usage active[2])
{
    for (tutti_memory where = TUTTI_MEMORY_HOST; where <= TUTTI_MEMORY_GPU; where++) {
        tutti_memory_usage now = usage_of(self, where);
        CHECK(now.suspended && now.releasable == 0 && now.released == active[where].releasable);
        CHECK(now.held == active[where].held - active[where].releasable);
    }
    CHECK(!can_release(self->place) || usage_of(self, TUTTI_MEMORY_GPU).held <= MOST_KEPT);
}

/* Host calls work meanwhile. A real GPU frees every rank's memory; the simulator shows this
 * process's own, and its mappings of others'. */
static void check_release(gpu_rank *self, const tutti_memory_usage active[2], resources before,
                          resources after)
{
    uint64_t own = active[TUTTI_MEMORY_GPU].releasable;
    uint64_t all = 0;
    CHECK_OK(tutti_allreduce(self->comm, &own, &all, 1, TUTTI_U64, TUTTI_SUM, TUTTI_HOST));
    size_t freed = after.free_bytes - before.free_bytes;
    if (self->rank == 0)
        fprintf(stderr, "  KiB: GPU %zu released, %zu of all ranks, %zu freed; host %zu of %zu\n",
                (size_t)own / KIB, (size_t)all / KIB, freed / KIB,
                (size_t)active[TUTTI_MEMORY_HOST].releasable / KIB,
                (size_t)active[TUTTI_MEMORY_HOST].held / KIB);
    CHECK(after.free_bytes >= before.free_bytes && after.reserved == before.reserved);
    if (gpu_is_simulated()) {
        CHECK(freed >= own);
        CHECK(before.pinned - after.pinned >= active[TUTTI_MEMORY_HOST].releasable);
    } else if (!self->place->gpus) {
        CHECK(freed >= all);
    }
}

static void cycles(gpu_rank *self)
{
    resources at_first = measure(self);
    workload work = make_workload(self);
    start(self, &work, NULL, 1);
    expect_results(self, &work, 1);
    void *graph = capture(self, &work);
    start(self, &work, graph, 2);
    expect_results(self, &work, 2);
    resources active = measure(self);
    tutti_memory_usage usage[2] = {usage_of(self, TUTTI_MEMORY_HOST),
                                   usage_of(self, TUTTI_MEMORY_GPU)};
    bool is_proxied = gpu_is_proxied(self->place);
    bool has_gpu_fifos = !is_proxied && !strstr(self->place->name, "host memory");
    CHECK(!usage[TUTTI_MEMORY_GPU].suspended && usage[TUTTI_MEMORY_GPU].released == 0);
    CHECK(!has_gpu_fifos || !can_release(self->place) ||
          usage[TUTTI_MEMORY_GPU].releasable >= 16 * MIB);
    CHECK(!is_proxied || usage[TUTTI_MEMORY_HOST].releasable >= 16 * MIB);

    resources first_suspended = {0};
    for (int32_t cycle = 0; cycle < CYCLES; cycle++) {
        /* A suspend waits for work in flight. */
        start(self, &work, cycle % 2 ? NULL : graph, 10 + cycle);
        CHECK_OK(tutti_suspend(self->comm));
        expect_results(self, &work, 10 + cycle);
        check_suspended(self, usage);
        resources suspended = measure(self);
        if (cycle == 0) {
            check_release(self, usage, active, suspended);
            first_suspended = suspended;
        }
        check_same(first_suspended, suspended);
        size_t states = (size_t)self->place->threads;
        if (gpu_is_simulated() && can_release(self->place))
            CHECK(at_first.free_bytes - suspended.free_bytes <= MOST_KEPT * states &&
                  suspended.files - at_first.files <= states);

        CHECK_OK(tutti_resume(self->comm));
        for (tutti_memory where = TUTTI_MEMORY_HOST; where <= TUTTI_MEMORY_GPU; where++) {
            tutti_memory_usage now = usage_of(self, where);
            CHECK(memcmp(&now, &usage[where], sizeof now) == 0);
        }
        start(self, &work, graph, 20 + cycle);
        expect_results(self, &work, 20 + cycle);
    }
    gpu_barrier(self);
    CUDA(cuGraphExecDestroy, graph);
}

/* ---- Around a suspension ---- */

static void sum_ones(gpu_rank *self, tutti_comm *comm, size_t count)
{
    int32_t *values = gpu_ints(self, count, 1);
    CHECK_OK(tutti_allreduce(comm, values, values, count, TUTTI_I32, TUTTI_SUM, self->stream));
    gpu_expect_ints(self, values, count, tutti_size(comm));
}

/* In this algorithm's barriers rank 3 sends nothing to rank 0, whose slot is thus likely to be
 * still unacknowledged. */
static void unacknowledged_send(gpu_rank *self)
{
    enum { COUNT = 20000 };
    int32_t *values = gpu_ints(self, COUNT, self->rank);
    if (self->rank == 0)
        CHECK_OK(tutti_send(self->comm, values, COUNT, TUTTI_I32, 3, self->stream));
    if (self->rank == 3)
        CHECK_OK(tutti_recv(self->comm, values, COUNT, TUTTI_I32, 0, self->stream));
    tutti_memory_usage usage[2] = {usage_of(self, TUTTI_MEMORY_HOST),
                                   usage_of(self, TUTTI_MEMORY_GPU)};
    CHECK_OK(tutti_suspend(self->comm));
    check_suspended(self, usage);
    gpu_expect_ints(self, values, COUNT, self->rank % 3);
}

static void refusals(gpu_rank *self)
{
    int32_t *values = gpu_ints(self, SHORT_COUNT, 1);
    CHECK_STATUS(tutti_resume(self->comm), TUTTI_ERR_ARGUMENT);
    CHECK_CONTAINS(tutti_last_error(), "is not suspended");
    CHECK_OK(tutti_group_begin());
    CHECK_STATUS(tutti_suspend(self->comm), TUTTI_ERR_ARGUMENT);
    CHECK_CONTAINS(tutti_last_error(), "a group is open");
    CHECK_OK(tutti_group_end());
    CHECK_STATUS(tutti_memory_stats(self->comm, TUTTI_MEMORY_GPU, &(tutti_memory_usage){0}),
                 TUTTI_ERR_ARGUMENT);

    /* At first it has made no GPU call. Later calls need FIFOs that are new since the resume. */
    for (size_t count = SHORT_COUNT; count; count = count == SHORT_COUNT ? long_count() : 0) {
        CHECK_OK(tutti_suspend(self->comm));
        CHECK_STATUS(tutti_suspend(self->comm), TUTTI_ERR_ARGUMENT);
        CHECK_CONTAINS(tutti_last_error(), "is already suspended");
        CHECK_STATUS(tutti_allreduce(self->comm, values, values, SHORT_COUNT, TUTTI_I32, TUTTI_SUM,
                                     self->stream),
                     TUTTI_ERR_ARGUMENT);
        CHECK_CONTAINS(tutti_last_error(), "tutti_allreduce: the communicator is suspended");
        CHECK_OK(tutti_group_begin());
        CHECK_STATUS(tutti_send(self->comm, values, 1, TUTTI_I32, 0, self->stream),
                     TUTTI_ERR_ARGUMENT);
        CHECK_OK(tutti_group_end());
        CHECK_OK(tutti_resume(self->comm));
        sum_ones(self, self->comm, count);
    }
}

/* Both sends fit their FIFOs, and so end before their receives begin. */
static void unread_sends_survive(gpu_rank *self)
{
    size_t counts[] = {SHORT_COUNT, 300 * KIB};
    int32_t *values[2];
    sum_ones(self, self->comm, SHORT_COUNT);
    for (int i = 0; i < 2; i++) {
        values[i] = gpu_ints(self, counts[i], self->rank == 0 ? 7 + i : 0);
        if (self->rank == 0)
            CHECK_OK(tutti_send(self->comm, values[i], counts[i], TUTTI_I32, 1, self->stream));
    }
    CHECK_OK(tutti_suspend(self->comm));
    CHECK_OK(tutti_resume(self->comm));
    for (int i = 0; i < 2 && self->rank == 1; i++) {
        CHECK_OK(tutti_recv(self->comm, values[i], counts[i], TUTTI_I32, 0, self->stream));
        gpu_expect_ints(self, values[i], counts[i], 7 + i);
    }
}

static void other_communicators_go_on(gpu_rank *self)
{
    tutti_comm *other;
    sum_ones(self, self->comm, long_count());
    CHECK_OK(tutti_split(self->comm, 0, 0, &other, NULL));
    sum_ones(self, other, SHORT_COUNT);
    CHECK_OK(tutti_suspend(self->comm));
    sum_ones(self, other, long_count());
    CHECK_OK(tutti_resume(self->comm));
    sum_ones(self, self->comm, long_count());
    CHECK_OK(tutti_destroy(other));
}

static void lone_suspend_is_a_mismatch(gpu_rank *self)
{
    CHECK_STATUS(self->rank == 1 ? tutti_suspend(self->comm)
                                 : tutti_barrier(self->comm, TUTTI_HOST),
                 TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "rank 1 called suspend()");
}

static void suspend_after_use(gpu_rank *self)
{
    sum_ones(self, self->comm, SHORT_COUNT);
    sum_ones(self, self->comm, long_count());
    CHECK_OK(tutti_suspend(self->comm));
    gpu_barrier(self);
}

static void abort_while_suspended(gpu_rank *self)
{
    suspend_after_use(self);
    if (self->rank == 0)
        CHECK_OK(tutti_abort(self->comm));
    CHECK_STATUS(tutti_resume(self->comm), TUTTI_ERR_ABORTED);
    CHECK(usage_of(self, TUTTI_MEMORY_GPU).suspended);
}

static void shrink_and_go_on(gpu_rank *self, int size)
{
    tutti_comm *survivors;
    CHECK_OK(tutti_shrink(self->comm, NULL, 0, &survivors));
    CHECK_OK(tutti_destroy(self->comm));
    self->comm = survivors;
    CHECK(tutti_size(survivors) == size && !usage_of(self, TUTTI_MEMORY_GPU).suspended);
    sum_ones(self, survivors, long_count());
}

static void shrink_while_suspended(gpu_rank *self)
{
    suspend_after_use(self);
    shrink_and_go_on(self, self->size);
}

/* The first round leaves what the driver keeps for kernels and streams. */
static void endings(gpu_rank *self)
{
    gpu_body *const first[] = {refusals, unread_sends_survive, other_communicators_go_on};
    gpu_body *const second[] = {lone_suspend_is_a_mismatch, suspend_after_use,
                                abort_while_suspended, shrink_while_suspended};
    GPU_RUN_FRESH_COMMS(self, first);
    resources before = measure(self);
    GPU_RUN_FRESH_COMMS(self, second);
    check_same(before, measure(self));
}

static void expect_culprit(const gpu_rank *self, int rank)
{
    int culprit = -1;
    CHECK(tutti_faulty_ranks(self->comm, &culprit, 1) == 1 && culprit == rank);
}

static void death_while_suspended(gpu_rank *self)
{
    suspend_after_use(self);
    if (self->rank == 1)
        raise(SIGKILL);
    CHECK_STATUS(tutti_resume(self->comm), TUTTI_ERR_PEER_LOST);
    expect_culprit(self, 1);
    shrink_and_go_on(self, self->size - 1);
}

static void no_room_to_resume(gpu_rank *self)
{
    void (*exhaust_memory)(void);
    *(void **)&exhaust_memory = from_simulator("sim_exhaust_memory");
    suspend_after_use(self);
    if (self->rank == 1)
        exhaust_memory();
    CHECK_STATUS(tutti_resume(self->comm), TUTTI_ERR_DEVICE);
    CHECK_CONTAINS(tutti_last_error(), "has no room");
    expect_culprit(self, 1);
}

int main(void)
{
    const placement cycled[] = {
        {"processes, staged", 3, 1, .path = "staged"},
        {"processes on one GPU", 2, 1},
        {"processes with a GPU each", 2, 1, .gpus = "01"},
        {"processes, some pairs in host memory", 3, 1, .gpus = "012"},
        {"threads on one GPU", 1, 2},
        {"threads with a GPU each", 1, 2, .gpus = "01", .counts_traffic = true},
        {"threads of processes, with scratch", 2, 2, .path = "staged",
         .algorithm = "halving-doubling"},
        {"FIFOs in host memory", 2, 1, .path = "host"},
        {"proxy: one machine", 1, 2, .path = "proxy"},
        {"proxy: 2 machines of 2", 2, 2, .path = "staged", .machines = "ab"},
        {"proxy: libfabric", 2, 1, .machines = "ab", .fabric = true},
    };
    GPU_RUN_EACH(cycled, cycles);
    gpu_run(&(placement){"proxy: a send in one direction", 4, 1, .transport = "tcp",
                         .algorithm = "binomial"},
            unacknowledged_send);
    const placement ended[] = {
        {"endings, processes", 3, 1},
        {"endings, threads", 1, 2, .path = "staged", .memory = POOLED},
        {"endings, machines", 2, 1, .machines = "ab"},
    };
    GPU_RUN_EACH(ended, endings);
    const placement killed[] = {
        {"a death, processes", 3, 1, .killed_ranks = 1 << 1},
        {"a death, machines", 3, 1, .machines = "abb", .killed_ranks = 1 << 1},
    };
    GPU_RUN_EACH(killed, death_while_suspended);
    if (!gpu_is_simulated())
        return 0;
    gpu_run(&(placement){"no room", 2, 1}, no_room_to_resume);
    gpu_run(&(placement){"no virtual memory", 2, 2, .gpus = "0123", .topology = "no-vmm"}, cycles);
    return 0;
}
