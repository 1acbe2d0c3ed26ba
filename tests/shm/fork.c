/* A rank's child exits, execs, or outlives it. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "support/jobs.h"

enum { CHILD_RUNS, NOTIFIED, CHILD_ENDS };

typedef enum { EXITS, EXECS, USES_THE_HANDLE, CHILD_KINDS } child_kind;

static void be_child(child_kind kind, tutti_comm *comm)
{
    if (kind == EXECS) {
        execl("/bin/sh", "sh", "-c", "! ls -l /proc/$$/fd | grep -q memfd:tutti", NULL);
        FAIL("cannot run a shell");
    }
    if (kind == USES_THE_HANDLE) {
        CHECK_STATUS(tutti_barrier(comm, TUTTI_HOST), TUTTI_ERR_ARGUMENT);
        CHECK_CONTAINS(tutti_last_error(), "forked");
        CHECK_OK(tutti_abort(comm));
        CHECK_OK(tutti_destroy(comm));
    }
    /* The library's exit handler is under test, but a leak check cannot run after a fork. */
    if (UNDER_SANITIZER)
        _exit(0);
    exit(0);
}

static void child_comes_and_goes(const rank_context *self)
{
    void *buffer;
    size_t bytes = (size_t)1 << 20;
    CHECK_OK(tutti_alloc(&buffer, bytes, TUTTI_MEMORY_HOST));
    for (int round = 0; round < 3; round++) {
        CHECK_OK(
            tutti_allreduce(self->comm, buffer, buffer, bytes, TUTTI_U8, TUTTI_MAX, TUTTI_HOST));
        if (self->rank != 0)
            continue;
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0)
            be_child((child_kind)job_argument(self), self->comm);
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
        /* Long enough for the peer to react, if it took the child's exit for this rank's. */
        sleep_ms(250);
    }
    CHECK_OK(checked_sum(self->comm, 100));
    CHECK_OK(tutti_free(buffer));
}

static void child_outlives_its_parent(const rank_context *self)
{
    if (self->rank == 0) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) {
            alarm(60);
            job_raise_flag(self, CHILD_RUNS);
            job_wait_flag(self, NOTIFIED, 1);
            job_raise_flag(self, CHILD_ENDS);
            _exit(0);
        }
        job_wait_flag(self, CHILD_RUNS, 1);
        raise(SIGKILL);
    }
    CHECK_FAULT(self->comm, checked_sum(self->comm, 1), TUTTI_ERR_PEER_LOST, RANK(0), "was killed");
    job_raise_flag(self, NOTIFIED);
    job_wait_flag(self, CHILD_ENDS, 1);
}

/* The request cannot end before the child does, and its thread stayed with the parent. */
static void child_waits_for_a_request(const rank_context *self)
{
    job_wait_flag(self, CHILD_ENDS, self->rank);
    tutti_request *request;
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
    CHECK_OK(tutti_group_end_async(&request));
    if (self->rank == 0) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) {
            CHECK_STATUS(tutti_test(request), TUTTI_ERR_ARGUMENT);
            CHECK_STATUS(tutti_wait(request), TUTTI_ERR_ARGUMENT);
            CHECK_CONTAINS(tutti_last_error(), "forked");
            _exit(0);
        }
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
        job_raise_flag(self, CHILD_ENDS);
    }
    CHECK_OK(tutti_wait(request));
}

int main(void)
{
    START_JOB(child_waits_for_a_request, 2);
    for (long kind = 0; kind < CHILD_KINDS; kind++)
        START_JOB(child_comes_and_goes, 2, .argument = kind);
    START_JOB(child_outlives_its_parent, 2, .killed = RANK(0));
    jobs_wait();
    return 0;
}
