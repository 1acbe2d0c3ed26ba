/* The simulator notices a missing barrier: a short job fails without any one of the staged
 * kernel's, but for the few that is_exempt lists. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "gpu/job.h"
#include "gpu/simulator/barrier_site.h"
#include "support/terms_case.h"

/* A race need not show at once, so a job that passes is repeated with other seeds. */
#define SEEDS 30

/* A job hangs if it takes this many times as long as with all its barriers. */
#define HANG_FACTOR 4

#define LATE_MICROSECONDS 5000 /* long enough for waiting launches to shrink */

static void lone_calls(gpu_rank *self)
{
    const size_t counts[] = {3, 1031, 20011, 70001};
    const case_kind kinds[] = {CASE_ALLREDUCE, CASE_SHIFT};
    for (size_t i = 0; i < COUNT_OF(counts) * COUNT_OF(kinds); i++) {
        op_case *test =
            gpu_prepare(self, (case_spec){kinds[i % COUNT_OF(kinds)], TUTTI_F32, TUTTI_SUM,
                                          counts[i / COUNT_OF(kinds)], .root = 1, .seed = i});
        if (i % (size_t)(self->size + 1) == (size_t)self->rank)
            sleep_microseconds(LATE_MICROSECONDS);
        CHECK_OK(case_issue(test));
        case_finish(test);
    }
}

/* Each call reads what the one before it wrote. */
static void dependent_calls(gpu_rank *self)
{
    enum { COUNT = 20011 };
    int32_t *values = gpu_ints(self, COUNT, 1);
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < 2; i++)
        CHECK_OK(
            tutti_allreduce(self->comm, values, values, COUNT, TUTTI_I32, TUTTI_SUM, self->stream));
    CHECK_OK(tutti_group_end());
    gpu_expect_ints(self, values, COUNT, self->size * self->size);
}

/* The last rank aborts in place of its call. */
static void aborted_call(gpu_rank *self)
{
    int32_t *value = gpu_ints(self, 1, 1);
    if (self->rank != self->size - 1)
        CHECK_OK(tutti_allreduce(self->comm, value, value, 1, TUTTI_I32, TUTTI_SUM, self->stream));
    gpu_barrier(self);
    CHECK_OK(tutti_abort(self->comm));
    CUDA(cuStreamSynchronize, self->stream);
}

static void all_calls(gpu_rank *self)
{
    lone_calls(self);
    dependent_calls(self);
    aborted_call(self);
}

/* On the low-latency path, a block then runs two rounds. */
static void call_of_two_passes(gpu_rank *self)
{
    op_case *test =
        gpu_prepare(self, (case_spec){CASE_SHIFT, TUTTI_I32, .count = 66000, .root = 1});
    gpu_barrier(self);
    CHECK_OK(case_issue(test));
    case_finish(test);
}

static void sum_over_irregular_shares(gpu_rank *self)
{
    terms_spec spec = terms_divided(12, self->size, TUTTI_F32, TUTTI_SUM, 1000);
    terms_run(self->comm, &spec, 1, false, &self->memory);
}

static void run_job(void)
{
    const placement places[] = {
        {"4 threads, staged", 1, 4, .path = "staged", .algorithm = "two-shot"},
        {"2 processes", 2, 1},
    };
    GPU_RUN_EACH(places, all_calls);
    gpu_run(&(placement){"two passes", 1, 2, .path = "staged", .sms = "64"}, call_of_two_passes);
    gpu_run(&(placement){"terms", 1, 2, .path = "staged"}, sum_over_irregular_shares);
}

static void set_number(const char *name, int number)
{
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    CHECK(setenv(name, text, 1) == 0);
}

/* The job's processes die with their parent, and print nothing. */
static bool job_passes(int seed, int64_t patience)
{
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && freopen("/dev/null", "w", stderr));
        CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
        set_number("TESTS_GPU_SEED", seed);
        run_job();
        _exit(0);
    }
    int status = -1;
    for (int64_t deadline = tt_now() + patience; waitpid(child, &status, WNOHANG) == 0;) {
        if (tt_now() > deadline)
            kill(child, SIGKILL);
        sleep_microseconds(1000);
    }
    return status == 0;
}

static bool is_missed_without(const sim_barrier_site *site, int64_t patience)
{
    char name[128];
    snprintf(name, sizeof name, "%s:%d", basename(site->path), site->line);
    CHECK(setenv("TESTS_GPU_NO_BARRIER", name, 1) == 0);
    int passes = 0;
    while (passes < SEEDS && job_passes(passes, patience))
        passes++;
    fprintf(stderr, "without the barrier at %s, in %s, the job passed %d times%s\n", name,
            site->function, passes, passes < SEEDS ? " and then failed" : "");
    return passes < SEEDS;
}

static bool is_of_staged_kernel(const sim_barrier_site *site)
{
    return strcmp(basename(site->path), "direct.h") != 0;
}

static bool is_exempt(const sim_barrier_site *site)
{
    static const struct {
        const char *function;
        const char *condition; /* how it begins */
    } exempt[] = {
        /* It matters only if a sender aborts in the moment that its buffer is being read. */
        {"undo_if_revoked", ""},
        /* These two close a window of a few instructions, which another simulated block seldom
         * hits: between a slot's last load and its release, and between the counts and the exit. */
        {"run_phases", "!valid"},
        {"run_staged", ""},
    };
    for (size_t i = 0; i < COUNT_OF(exempt); i++)
        if (strcmp(site->function, exempt[i].function) == 0 &&
            strncmp(site->condition, exempt[i].condition, strlen(exempt[i].condition)) == 0)
            return true;
    return false;
}

int main(void)
{
    if (!gpu_is_simulated())
        SKIP("only the simulator can leave a barrier out");
    run_job(); /* where a failure can be seen */
    int64_t start = tt_now();
    CHECK(job_passes(0, INT64_MAX / 2));
    int64_t patience = HANG_FACTOR * (tt_now() - start);

    __typeof__(sim_barrier_site_at) *site_at;
    CHECK((*(void **)&site_at = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "sim_barrier_site_at")));
    CHECK(site_at(0));
    bool all_are_missed = true;
    for (size_t i = 0; site_at(i); i++)
        if (is_of_staged_kernel(site_at(i)) && !is_exempt(site_at(i)))
            all_are_missed &= is_missed_without(site_at(i), patience);
    CHECK(all_are_missed);
    return 0;
}
