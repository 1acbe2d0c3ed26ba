/* Signals, scarce descriptors and scarce cores. */
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>

#include "support/case.h"
#include "support/jobs.h"
#include "support/resources.h"

static void work_and_leave(const rank_context *self)
{
    tutti_comm *comm;
    tutti_comm *shrunk;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    uint64_t random = 5;
    for (int i = 0; i < 40; i++) {
        case_spec spec = case_draw(&random, CASE_KIND_COUNT, self->size, 100000);
        if (i % 10 == self->rank)
            sleep_ms(30);
        case_run(comm, &spec, i % 2 ? &memory_heap : &memory_library);
    }
    CHECK_OK(tutti_shrink(comm, NULL, 0, &shrunk));
    CHECK_OK(checked_sum(shrunk, 10));
    CHECK_OK(tutti_destroy(shrunk));
    CHECK_OK(tutti_destroy(comm));
}

static volatile sig_atomic_t interruptions;

static void count_interruption(int signal)
{
    (void)signal;
    interruptions++;
}

static void timer_interrupts_everything(const rank_context *self)
{
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_interruption}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL) == 0);
    sleep_ms(100L * self->rank);
    work_and_leave(self);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0}}, NULL) == 0);
    CHECK(interruptions > 10);
    struct sigaction action;
    CHECK(sigaction(SIGPIPE, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
}

/* Rank 1 connects and closes while rank 0 is stopped, so rank 0 replies to a closed socket. */
static void peer_hangs_up(const rank_context *self)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.nonblocking = 1;
    tutti_comm *comm;
    if (self->rank == 1)
        job_wait_stopped(self, 0);
    CHECK_STATUS(tutti_init_rank(&comm, self->id, self->rank, 2, &config), TUTTI_IN_PROGRESS);
    sleep_ms(500);
    if (self->rank == 0) {
        raise(SIGSTOP);
    } else {
        CHECK_OK(tutti_destroy(comm));
        job_signal_rank(self, 0, SIGCONT);
        CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, 2, NULL));
    }
    CHECK_OK(checked_sum(comm, 1));
    CHECK_OK(tutti_destroy(comm));
}

static void create_and_destroy(const rank_context *self, int cycles)
{
    for (int i = 0; i < cycles; i++) {
        tutti_comm *comm;
        CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
        CHECK_OK(checked_sum(comm, 10));
        CHECK_OK(tutti_destroy(comm));
    }
}

/* A leak grows the heap in every interval. One-time set-up does so once, but at any time: OpenSSL's
 * comes with the first init that is slow enough to try the network. A sanitizer has its own heap,
 * and its own check. */
static void cycles_leak_nothing(const rank_context *self)
{
    enum { INTERVALS = 10, HALF_THE_SMALLEST_ALLOCATION = 16 };
    int cycles = UNDER_SANITIZER && ranks_use_network() ? 10 : 100;
    resources before = resources_count();
    create_and_destroy(self, 20);
    int grown = 0;
    for (int i = 0; i < INTERVALS; i++) {
        size_t heap = mallinfo2().uordblks;
        create_and_destroy(self, cycles);
        grown += mallinfo2().uordblks >= heap + (size_t)cycles * HALF_THE_SMALLEST_ALLOCATION;
    }
    CHECK(resources_return_to(before));
    CHECK(grown <= INTERVALS / 2);
}

static rlim_t limit_descriptors(rlim_t most)
{
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    rlim_t before = limit.rlim_cur;
    limit.rlim_cur = most;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    return before;
}

/* Leaves the process `spare` descriptors to open. */
static rlim_t leave_descriptors(int spare)
{
    int limit = 0;
    for (; spare > 0 || fcntl(limit, F_GETFD) >= 0; limit++)
        spare -= fcntl(limit, F_GETFD) < 0;
    return limit_descriptors((rlim_t)limit);
}

static int enough_descriptors(void)
{
    return ranks_use_network() ? 24 : 8;
}

/* Over the network, the number of open descriptors varies, since peers connect on first use. */
static void few_descriptors(const rank_context *self)
{
    int spare = (int)job_argument(self);
    resources before = resources_count();
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = ranks_use_network() && spare < enough_descriptors() ? 2 : 0;
    rlim_t usual = leave_descriptors(spare);
    tutti_comm *comm;
    tutti_status status = tutti_init_rank(&comm, self->id, self->rank, self->size, &config);
    limit_descriptors(usual);
    if (!ranks_use_network() || spare == 0 || spare == enough_descriptors())
        CHECK_STATUS(status, spare < enough_descriptors() ? TUTTI_ERR_SYSTEM : TUTTI_OK);
    if (status == TUTTI_OK)
        status = checked_sum(comm, 100000);
    if (status != TUTTI_OK && strstr(tutti_last_error(), "raise the descriptor limit (ulimit -n)"))
        job_raise_flag(self, 0);
    ranks_barrier(self);
    if (status != TUTTI_OK && (spare == enough_descriptors() || job_flag(self, 0) == 0))
        FAIL("with %d descriptors: %s", spare, tutti_last_error());
    CHECK_OK(tutti_destroy(comm));
    CHECK(resources_return_to(before));
}

/* Rank 1 cannot receive the descriptor of rank 0's buffer, so the data is staged. */
static void no_descriptor_for_a_buffer(const rank_context *self)
{
    op_case *sum = case_prepare(
        self->comm, &(case_spec){CASE_ALLREDUCE, TUTTI_I32, TUTTI_SUM, 100000}, &memory_library);
    rlim_t usual = leave_descriptors(self->rank == 1 ? 0 : 10);
    void *buffer;
    if (self->rank == 1) {
        CHECK_STATUS(tutti_alloc(&buffer, 1 << 20, TUTTI_MEMORY_HOST), TUTTI_ERR_SYSTEM);
        CHECK_CONTAINS(tutti_last_error(), "ulimit -n");
    }
    ranks_barrier(self);
    CHECK_OK(case_issue(sum));
    limit_descriptors(usual);
    case_finish(sum);
}

static void descriptors_above_1024(const rank_context *self)
{
    limit_descriptors(2048);
    while (dup(STDERR_FILENO) < 1100)
        CHECK(errno != EMFILE);
    work_and_leave(self);
}

/* Processor time, which other programs do not add to: spinning would use up whole time slices. */
static void eight_ranks_on_one_core(const rank_context *self)
{
    enum { CALLS = 200 };
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(job_argument(self), &cores);
    CHECK(sched_setaffinity(0, sizeof cores, &cores) == 0);
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    clock_t start = clock();
    for (int i = 0; i < CALLS; i++)
        CHECK_OK(checked_sum(comm, 2));
    /* A sanitizer's own work can take as long. */
    CHECK(UNDER_SANITIZER || (double)(clock() - start) / CLOCKS_PER_SEC / CALLS < 0.5e-3);
    CHECK_OK(tutti_destroy(comm));
}

int main(void)
{
    signal(SIGPIPE, SIG_DFL);
    /* Over a network, its thousand inits take about a minute. */
    START_JOB(cycles_leak_nothing, 2, .no_comm = true, .watchdog_seconds = RANKS_WATCHDOG_SECONDS);
    START_JOB(timer_interrupts_everything, 3, .no_comm = true);
    for (long spare = 0; spare <= enough_descriptors(); spare++)
        START_JOB(few_descriptors, 2, .no_comm = true, .argument = spare);
    if (!ranks_use_network()) {
        START_JOB(peer_hangs_up, 2, .no_comm = true);
        START_JOB(no_descriptor_for_a_buffer, 2);
    }
    START_JOB(descriptors_above_1024, 2, .no_comm = true);
    jobs_wait();
    START_JOB(eight_ranks_on_one_core, 8, .no_comm = true, .argument = sched_getcpu());
    jobs_wait();
    return 0;
}
