/* Long calls spread over a rank's cores. The machine is made to seem large, since a small one would
 * never spread them. */
#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "comm/comm.h"
#include "host/state.h"
#include "support/common.h"
#include "support/pretend.h"

static int count_helpers(void)
{
    DIR *folder = opendir("/proc/self/task");
    CHECK(folder);
    int count = 0;
    for (struct dirent *task; (task = readdir(folder));) {
        char path[300];
        char name[32] = "";
        snprintf(path, sizeof path, "/proc/self/task/%s/comm", task->d_name);
        FILE *file = fopen(path, "re");
        count += file && fgets(name, sizeof name, file) && strcmp(name, "tutti-helper\n") == 0;
        if (file)
            fclose(file);
    }
    closedir(folder);
    return count;
}

/* On the real machine helpers come late, and would soon be left out. */
static void forget_busy_cores(tutti_comm *comm)
{
    comm->host->helper_backoff = (tt_backoff){0};
}

static tutti_comm *join(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    return comm;
}

static void long_allreduce(tutti_comm *comm)
{
    case_run(comm, &(case_spec){CASE_ALLREDUCE, TUTTI_BF16, TUTTI_SUM, 2 * MIB, .seed = 1},
             &memory_heap);
}

/* ---- Results ---- */

static case_spec draw_long(uint64_t *random, case_kind kind, int ranks)
{
    case_spec spec;
    do
        spec = case_draw(random, CASE_KIND_COUNT, ranks, KIB);
    while (spec.kind != kind);
    bool is_divided =
        kind == CASE_ALLGATHER || kind == CASE_ALLTOALL || kind == CASE_REDUCE_SCATTER;
    size_t bytes = (ranks == 2 || kind == CASE_SHIFT ? 2 * MIB : MIB) + random_below(random, MIB);
    spec.count = bytes / (is_divided ? ranks : 1) / facts_of(spec.type)->size + 1;
    return spec;
}

static void every_kind(const rank_context *self)
{
    uint64_t random = 10 * self->size + self->mode;
    for (int pass = 0; pass < (UNDER_SANITIZER ? 1 : 2); pass++) {
        for (case_kind kind = 0; kind < CASE_KIND_COUNT; kind++) {
            case_spec spec = draw_long(&random, kind, self->size);
            forget_busy_cores(self->comm);
            case_run(self->comm, &spec, (pass + kind) % 2 ? &memory_library : &memory_guarded);
        }
    }
    CHECK(count_helpers() >= 3);
}

static void forced_algorithm(const rank_context *self)
{
    case_run(self->comm, &(case_spec){CASE_ALLREDUCE, TUTTI_I32, TUTTI_SUM, MIB / 2 + 3},
             &memory_guarded);
    CHECK(count_helpers() == 3);
}

/* Its order is free, but must not depend on how many threads happen to help. */
static void ring_keeps_its_bits(const rank_context *self)
{
    enum { COUNT = MIB / 4 + 1000 };
    float *in = malloc(3 * sizeof(float) * COUNT);
    CHECK(in);
    float *spread = in + COUNT;
    float *alone = spread + COUNT;
    uint64_t random = 1 + self->rank;
    for (int i = 0; i < COUNT; i++)
        in[i] = 1.0F / (float)(1 + random_below(&random, 1000));
    CHECK_OK(tutti_allreduce(self->comm, in, spread, COUNT, TUTTI_F32, TUTTI_SUM, TUTTI_HOST));
    CHECK(count_helpers() > 0);
    self->comm->host->helper_backoff.until = INT64_MAX;
    CHECK_OK(tutti_allreduce(self->comm, in, alone, COUNT, TUTTI_F32, TUTTI_SUM, TUTTI_HOST));
    CHECK(memcmp((char *)spread, (char *)alone, sizeof(float) * COUNT) == 0);
    free(in);
}

/* Only one run of a group can have the channels, and ranks may differ in which that is. */
static void grouped(const rank_context *self)
{
    uint64_t random = 3;
    for (int i = 0; i < SCALED(8); i++) {
        case_spec specs[3] = {draw_long(&random, CASE_SHIFT, self->size),
                              draw_long(&random, CASE_ALLREDUCE, self->size),
                              draw_long(&random, CASE_BROADCAST, self->size)};
        forget_busy_cores(self->comm);
        case_run_group(self->comm, specs, COUNT_OF(specs), &memory_heap);
    }
}

static void send_and_count(const rank_context *self)
{
    enum { COUNT = MIB + 5 };
    uint32_t *data = calloc(COUNT, sizeof *data);
    CHECK(data);
    for (uint32_t i = 0; self->rank == 0 && i < COUNT; i++)
        data[i] = i;
    CHECK_OK(self->rank == 0 ? tutti_send(self->comm, data, COUNT, TUTTI_U32, 1, TUTTI_HOST)
                             : tutti_recv(self->comm, data, COUNT, TUTTI_U32, 0, TUTTI_HOST));
    for (uint32_t i = 0; i < COUNT; i++)
        CHECK(data[i] == i);
    CHECK(count_helpers() == 7);
    const tt_stats *stats = self->comm->telemetry.stats;
    CHECK((self->rank == 0 ? stats->sent : stats->received)[TT_VIA_SHM] == COUNT * sizeof *data);
    free(data);
}

/* ---- How many threads ---- */

typedef struct {
    const char *limit_of_rank_0;
    int helpers;
} expectation;

static void has_helpers(const rank_context *self)
{
    const expectation *expected = self->argument;
    set_variable("TUTTI_THREADS", self->rank == 0 ? expected->limit_of_rank_0 : NULL);
    tutti_comm *comm = join(self);
    check_usable(comm);
    CHECK(count_helpers() == 0);
    long_allreduce(comm);
    CHECK(count_helpers() == expected->helpers);
    CHECK_OK(tutti_destroy(comm));
}

static void expect_helpers(int cores, int ranks, const char *limit_of_rank_0, int helpers)
{
    pretend_cores(cores);
    ranks_run_with(&(rank_options){ranks, AS_PROCESSES, &(expectation){limit_of_rank_0, helpers},
                                   .no_comm = true},
                   has_helpers);
}

static void split_keeps_its_share(const rank_context *self)
{
    tutti_comm *pair;
    CHECK_OK(tutti_split(self->comm, self->rank / 2, self->rank, &pair, NULL));
    long_allreduce(pair);
    CHECK(count_helpers() == 1);
    CHECK_OK(tutti_destroy(pair));
}

/* ---- Between calls ---- */

static int64_t cpu_time_of_other_threads(void)
{
    struct timespec all, own;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &all);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &own);
    return (all.tv_sec - own.tv_sec) * 1000000000 + all.tv_nsec - own.tv_nsec;
}

static void sleeps_between_calls(const rank_context *self)
{
    long_allreduce(self->comm);
    int64_t before = cpu_time_of_other_threads();
    sleep_microseconds(500000);
    CHECK(cpu_time_of_other_threads() - before < 50000000);
}

static void survives_fork(const rank_context *self)
{
    long_allreduce(self->comm);
    pid_t child = fork();
    if (child == 0) {
        CHECK(tutti_barrier(self->comm, TUTTI_HOST) != TUTTI_OK);
        tutti_destroy(self->comm);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    forget_busy_cores(self->comm);
    long_allreduce(self->comm);
}

/* ---- Faults ---- */

#define FAULT_BYTES (16 * MIB)

static void *abort_soon(void *comm)
{
    sleep_microseconds(20000);
    tutti_abort(comm);
    return NULL;
}

static void *die_soon(void *unused)
{
    sleep_microseconds(20000);
    kill(getpid(), SIGKILL);
    return unused;
}

/* The buffer is unmapped at once, which a helper that still ran would not survive. */
static void fails_midway(const rank_context *self)
{
    bool kills = self->argument != NULL;
    void *data =
        mmap(NULL, FAULT_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(data != MAP_FAILED);
    pthread_t thread;
    if (self->rank == 1)
        CHECK(pthread_create(&thread, NULL, kills ? die_soon : abort_soon, self->comm) == 0);
    tutti_status status = TUTTI_OK;
    while (status == TUTTI_OK) {
        forget_busy_cores(self->comm);
        status = tutti_allreduce(self->comm, data, data, FAULT_BYTES / 4, TUTTI_F32, TUTTI_SUM,
                                 TUTTI_HOST);
    }
    CHECK(munmap(data, FAULT_BYTES) == 0);
    CHECK_REFUSED(status, kills ? TUTTI_ERR_PEER_LOST : TUTTI_ERR_ABORTED, "rank 1");
    if (self->rank == 1)
        pthread_join(thread, NULL);
}

typedef struct {
    bool is_send;
    size_t bytes[2];
} mismatch;

static void sizes_differ(const rank_context *self)
{
    const mismatch *given = self->argument;
    size_t bytes = given->bytes[self->rank];
    char *data = calloc(bytes, 1);
    CHECK(data);
    tutti_status status;
    if (!given->is_send)
        status = tutti_allreduce(self->comm, data, data, bytes, TUTTI_U8, TUTTI_SUM, TUTTI_HOST);
    else if (self->rank == 0)
        status = tutti_send(self->comm, data, bytes, TUTTI_U8, 1, TUTTI_HOST);
    else
        status = tutti_recv(self->comm, data, bytes, TUTTI_U8, 0, TUTTI_HOST);
    if (status == TUTTI_OK && self->rank == 0 && given->is_send)
        status = tutti_barrier(self->comm, TUTTI_HOST);
    CHECK_REFUSED(status, TUTTI_ERR_MISMATCH, "does not match");
    free(data);
}

static void check_faults(void)
{
    ranks_run_both(3, fails_midway, NULL);
    ranks_run_with(&(rank_options){3, AS_PROCESSES, "kill", .killed_ranks = 2}, fails_midway);
    static const mismatch mismatches[] = {{false, {4 * MIB, 8}},
                                          {false, {4 * MIB, 2 * MIB}},
                                          {true, {4 * MIB, 8}},
                                          {true, {8, 4 * MIB}}};
    for (size_t i = 0; i < COUNT_OF(mismatches); i++)
        ranks_run(2, AS_PROCESSES, sizes_differ, &mismatches[i]);
}

static void check_any_order(void)
{
    pretend_cores(64);
    set_variable("TUTTI_ALGO", "ring");
    set_variable("TUTTI_ORDER", "any");
    ranks_run(16, AS_PROCESSES, ring_keeps_its_bits, NULL);
    set_variable("TUTTI_ALGO", NULL);
    set_variable("TUTTI_ORDER", NULL);
    pretend_cores(16);
}

int main(void)
{
    pretend_cores(16);
    for (int ranks = 2; ranks <= 4; ranks++)
        ranks_run_both(ranks, every_kind, NULL);
    ranks_run_both(2, grouped, NULL);
    ranks_run(3, AS_PROCESSES, grouped, NULL);
    ranks_run(2, AS_PROCESSES, send_and_count, NULL);
    static const char *const algorithms[] = {"one-shot",    "halving-doubling", "ring",
                                             "double-tree", "binomial",         NULL};
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        set_variable("TUTTI_ALGO", algorithms[i]);
        ranks_run(4, AS_PROCESSES, forced_algorithm, NULL);
    }
    check_any_order();
    ranks_run(2, AS_PROCESSES, sleeps_between_calls, NULL);
    ranks_run(2, AS_PROCESSES, survives_fork, NULL);
    check_faults();

    expect_helpers(64, 2, NULL, 7);
    expect_helpers(9, 3, "auto", 2);
    expect_helpers(5, 3, NULL, 0);
    expect_helpers(16, 2, " 3", 2);
    expect_helpers(16, 2, "1", 0);
    pretend_cores(8);
    ranks_run(4, AS_PROCESSES, split_keeps_its_share, NULL);
    return 0;
}
