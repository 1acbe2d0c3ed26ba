/* The library needs nothing of /dev/shm, and leaves nothing there. */
#include <signal.h>
#include <sys/mount.h>

#include "support/case.h"
#include "support/isolation.h"
#include "support/jobs.h"
#include "support/resources.h"

#define KILLS 200
#define RANKS 8

static void mount_empty(const char *folder, unsigned long flags)
{
    CHECK(mount("none", folder, "tmpfs", flags, "size=4k") == 0);
}

static void large_sum(const rank_context *self)
{
    case_spec sum = {CASE_ALLREDUCE, TUTTI_I32, TUTTI_SUM, 300000};
    case_run(self->comm, &sum, &memory_heap);
    case_run(self->comm, &sum, &memory_library);
}

static void check_it_works(void)
{
    int files = count_entries("/dev/shm");
    START_JOB(large_sum, 3);
    jobs_wait();
    CHECK(count_entries("/dev/shm") == files);
}

static void all_are_killed(const rank_context *self)
{
    uint64_t random = random_fork((uint64_t)job_argument(self), (uint64_t)self->rank);
    signal_self_after(SIGKILL, (long)random_below(&random, 30000));
    tutti_comm *comm;
    void *buffer;
    size_t bytes = 100000;
    CHECK_OK(tutti_alloc(&buffer, bytes, TUTTI_MEMORY_HOST));
    tutti_init_rank(&comm, self->id, self->rank, self->size, NULL);
    for (;;)
        tutti_allreduce(comm, buffer, buffer, bytes, TUTTI_U8, TUTTI_SUM, TUTTI_HOST);
}

int main(void)
{
    if (!isolate())
        SKIP("this user cannot make namespaces");
    check_it_works();
    for (long seed = 0; seed < KILLS / RANKS; seed++)
        START_JOB(all_are_killed, RANKS, .no_comm = true, .argument = seed,
                  .killed = RANK(RANKS) - 1);
    jobs_wait();
    CHECK(count_entries("/dev/shm") == 0);

    CHECK(write_file("/dev/shm/first", "takes the only page"));
    CHECK(!write_file("/dev/shm/second", "finds no room"));
    check_it_works();
    mount_empty("/dev/shm", MS_RDONLY);
    check_it_works();
    mount_empty("/dev", 0);
    CHECK(access("/dev/shm", F_OK) != 0);
    check_it_works();
    return 0;
}
