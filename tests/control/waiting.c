/* When a waiter yields, and when it sleeps instead. The yields are this program's, so that it can
 * count them and make them slow, as a busy process on the same core would. */
#include <limits.h>
#include <sched.h>

#include "base/backoff.h"
#include "support/common.h"
#include "support/pretend.h"

#define CALLS 200

/* In microseconds. The long one far exceeds a call's own work, even under a sanitizer. */
#define SHORT_SLICE 2000
#define LONG_SLICE 8000

static _Thread_local int yields;
static _Thread_local long slice; /* that each yield gives away */

__attribute__((visibility("default"))) int sched_yield(void)
{
    yields++;
    if (slice > 0)
        sleep_microseconds(slice);
    return 0;
}

static void compute(int64_t nanoseconds)
{
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    while ((now.tv_sec - start.tv_sec) * TT_SECOND + now.tv_nsec - start.tv_nsec < nanoseconds);
}

/* Rank 0 waits in each, after its own `work`. Returns in how many of them it yielded. */
static int make_calls(const rank_context *self, int count, int64_t work)
{
    _Atomic int *calls_begun = self->shared;
    static int made;
    int yielding = 0;
    for (int i = 0; i < count; i++, made++) {
        if (self->rank == 0) {
            compute(work);
            ++*calls_begun;
        }
        while (self->rank == 1 && *calls_begun <= made)
            sleep_microseconds(100);
        if (self->rank == 1)
            sleep_microseconds(200);
        int before = yields;
        int32_t sum = made;
        CHECK_OK(tutti_allreduce(self->comm, &sum, &sum, 1, TUTTI_I32, TUTTI_SUM, TUTTI_HOST));
        CHECK(sum == 2 * made);
        yielding += yields > before;
    }
    return yielding;
}

static void stops_yielding_for_a_while(const rank_context *self)
{
    slice = self->rank == 0 ? LONG_SLICE : 0;
    int64_t began = tt_now();
    int yielding = make_calls(self, CALLS, 0);
    /* A few to be sure, a few while the pause grows, and then one for each pause. */
    int most = 25 + (int)((tt_now() - began) / TT_BACKOFF_MOST);
    CHECK(self->rank == 1 || (yielding > 0 && yielding <= most));

    slice = 0;
    sleep_microseconds(2 * TT_BACKOFF_MOST / TT_MICROSECOND);
    CHECK(make_calls(self, 10, 0) > 0 || self->rank == 1);
}

/* A rank that works longer than it then waits has lost nothing to a stranger. */
static void keeps_yielding_to_ranks(const rank_context *self)
{
    slice = self->rank == 0 ? SHORT_SLICE : 0;
    make_calls(self, 20, 5 * TT_MILLISECOND);
    CHECK(make_calls(self, 60, 5 * TT_MILLISECOND) > 20 || self->rank == 1);
}

static void yields_if_allowed(const rank_context *self)
{
    const bool *allowed = self->argument;
    int yielding = make_calls(self, 20, 0);
    CHECK(self->rank == 1 || (yielding > 0) == *allowed);
}

static void under_quota(const char *limit, bool may_yield)
{
    char folder[] = "/tmp/tutti-cgroup-XXXXXX";
    char path[PATH_MAX];
    CHECK(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/cpu.max", folder);
    FILE *file = fopen(path, "we");
    CHECK(file && fputs(limit, file) >= 0 && fclose(file) == 0);
    pretend_cgroup(folder);
    ranks_run(2, AS_PROCESSES, yields_if_allowed, &may_yield);
    pretend_cgroup(NULL);
    CHECK(unlink(path) == 0 && rmdir(folder) == 0);
}

int main(void)
{
    pretend_cores(2);
    ranks_run(2, AS_PROCESSES, stops_yielding_for_a_while, NULL);
    ranks_run(2, AS_PROCESSES, yields_if_allowed, &(bool){true});
    if (access("/sys/fs/cgroup", F_OK) == 0)
        under_quota("150000 100000\n", false);
    pretend_cores(1);
    ranks_run(2, AS_PROCESSES, stops_yielding_for_a_while, NULL);
    ranks_run(2, AS_PROCESSES, keeps_yielding_to_ranks, NULL);
    return 0;
}
