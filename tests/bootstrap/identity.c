/* Which ranks share a machine is found by probing, not by hostname or pid. */
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "support/host_jobs.h"

#define RANKS 3

static void set_hostname(int number)
{
    char name[16];
    snprintf(name, sizeof name, "name%d", number);
    CHECK(unshare(CLONE_NEWUTS) == 0 && sethostname(name, strlen(name)) == 0);
}

static void join_and_expect(const rank_context *self, bool apart)
{
    tutti_comm *comm = job_join_by_id(self, apart ? self->rank : 0, RANKS);
    CHECK(tutti_local_rank(comm) == (apart ? 0 : self->rank));
    CHECK_OK(job_exchange(comm));
    CHECK(job_bytes_sent(comm, apart ? "tcp" : "shm") > 0);
    CHECK(job_bytes_sent(comm, apart ? "shm" : "tcp") == 0);
    /* A rank that took another's buffer for one of its own process would now read garbage. */
    CHECK_OK(checked_sum(comm, 1 << 20));
    CHECK_OK(tutti_destroy(comm));
}

/* As containers are: on networks of their own, or on one if they are a pod's. */
static void one_hostname_and_equal_pids(const rank_context *self)
{
    set_hostname(0);
    CHECK(unshare(CLONE_NEWPID | CLONE_NEWNS) == 0);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        CHECK(getpid() == 1 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
        /* Where this is not allowed, the outer /proc serves as well. */
        mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
        join_and_expect(self, job_argument(self));
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    _exit(0); /* a leak checker would need a child, and their namespace has ended */
}

static void different_hostnames(const rank_context *self)
{
    set_hostname(self->rank);
    join_and_expect(self, false);
}

int main(void)
{
    hosts_create(RANKS);
    RUN_JOB(one_hostname_and_equal_pids, RANKS, .argument = true);
    RUN_JOB(one_hostname_and_equal_pids, RANKS, .argument = false);
    RUN_JOB(different_hostnames, RANKS);
    return 0;
}
