/* A second thread aborts whatever the first one waits in. */
#include <pthread.h>
#include <signal.h>

#include "support/jobs.h"

#define ABORTED "rank 0 aborted the communicator"

enum { NOTIFIED };

typedef struct {
    pthread_t thread;
    tutti_comm *comm; /* may be stored late, by an init */
    long delay_microseconds;
} aborter;

static void *abort_later(void *context)
{
    aborter *self = context;
    sleep_microseconds(self->delay_microseconds);
    tutti_comm *comm;
    /* Acquire: pairs with init's store of the handle. */
    while (!(comm = __atomic_load_n(&self->comm, __ATOMIC_ACQUIRE)))
        sleep_ms(1);
    CHECK_OK(tutti_abort(comm));
    return NULL;
}

static void aborter_start(aborter *self, tutti_comm *comm, long delay_microseconds)
{
    *self = (aborter){.comm = comm, .delay_microseconds = delay_microseconds};
    CHECK(pthread_create(&self->thread, NULL, abort_later, self) == 0);
}

static void aborter_finish(aborter *self)
{
    CHECK(pthread_join(self->thread, NULL) == 0);
}

/* One more rank is expected than there are. */
static void abort_during_init(const rank_context *self)
{
    aborter second = {0};
    ranks_barrier(self);
    if (self->rank == 0)
        aborter_start(&second, NULL, 1000000);
    CHECK_FAULT(second.comm,
                tutti_init_rank(&second.comm, self->id, self->rank, self->size + 1, NULL),
                TUTTI_ERR_ABORTED, RANK(0), ABORTED " during init");
    CHECK_OK(tutti_destroy(second.comm));
    if (self->rank == 0)
        aborter_finish(&second);
}

typedef enum { IN_COLLECTIVE, IN_GROUP, IN_REQUEST, IN_SPLIT, WAITS } wait_kind;

static tutti_status wait_in(wait_kind kind, tutti_comm *comm)
{
    tutti_comm *part;
    if (kind == IN_COLLECTIVE)
        return checked_sum(comm, 100000);
    if (kind == IN_SPLIT)
        return tutti_split(comm, 0, 0, &part, NULL);
    int value;
    CHECK_OK(tutti_group_begin());
    tutti_barrier(comm, TUTTI_HOST);
    tutti_recv(comm, &value, 1, TUTTI_I32, 2, TUTTI_HOST);
    tutti_request *request;
    tutti_status status = kind == IN_GROUP ? tutti_group_end() : tutti_group_end_async(&request);
    if (kind == IN_REQUEST && status == TUTTI_OK)
        status = tutti_wait(request);
    return status == TUTTI_OK ? tutti_poll(comm) : status;
}

/* Rank 2 makes no call until it is too late. */
static void abort_during_a_wait(const rank_context *self)
{
    aborter second;
    if (self->rank == 0)
        aborter_start(&second, self->comm, 200000);
    if (self->rank == 2) {
        job_wait_flag(self, NOTIFIED, 2);
        poll_until_failure(self->comm);
    }
    CHECK_FAULT(self->comm, wait_in((wait_kind)job_argument(self), self->comm), TUTTI_ERR_ABORTED,
                RANK(0), ABORTED);
    job_raise_flag(self, NOTIFIED);
    if (self->rank == 0)
        aborter_finish(&second);
}

/* The buffer is one that the stopped peer is asked to map. */
static void abort_with_stopped_peer(const rank_context *self)
{
    if (self->rank == 1)
        raise(SIGSTOP);
    job_wait_stopped(self, 1);
    size_t bytes = (size_t)1 << 20;
    void *buffer;
    CHECK_OK(tutti_alloc(&buffer, bytes, TUTTI_MEMORY_HOST));
    aborter second;
    aborter_start(&second, self->comm, 100000);
    CHECK_FAULT(self->comm, tutti_send(self->comm, buffer, bytes, TUTTI_U8, 1, TUTTI_HOST),
                TUTTI_ERR_ABORTED, RANK(0), ABORTED);
    aborter_finish(&second);
    CHECK_OK(tutti_free(buffer));
    job_signal_rank(self, 1, SIGKILL);
}

static void abort_after_a_death(const rank_context *self)
{
    if (self->rank == 1)
        raise(SIGKILL);
    CHECK_STATUS(checked_sum(self->comm, 1), TUTTI_ERR_PEER_LOST);
    CHECK_OK(tutti_abort(self->comm));
    CHECK_OK(tutti_abort(self->comm));
    CHECK_FAULT(self->comm, tutti_poll(self->comm), TUTTI_ERR_PEER_LOST, RANK(1), "was killed");
}

/* Threads read each other's buffers in place. Each frees its own, and destroys its handle, the
 * moment its call fails, when the aborting thread may not even have returned. */
static void free_everything_at_once(const rank_context *self)
{
    size_t count = 40000;
    uint64_t random = 1;
    for (int round = 0; round < 60; round++) {
        tutti_comm *comm;
        CHECK_OK(tutti_split(self->comm, 0, 0, &comm, NULL));
        aborter second;
        if (self->rank == 0)
            aborter_start(&second, comm, (long)random_below(&random, 3000));
        tutti_status status = TUTTI_OK;
        while (status == TUTTI_OK)
            status = checked_sum(comm, count);
        CHECK_FAULT(comm, status, TUTTI_ERR_ABORTED, RANK(0), ABORTED);
        CHECK_OK(tutti_destroy(comm));
        if (self->rank == 0)
            aborter_finish(&second);
    }
}

/* Rank 0 aborts while it waits for the agreement, or for a stopped rank to join the new
 * communicator. */
static void abort_during_a_shrink(const rank_context *self)
{
    bool during_bootstrap = job_argument(self);
    if (self->rank == 2 && during_bootstrap)
        signal_self_after(SIGSTOP, 300000);
    else if (during_bootstrap)
        job_wait_stopped(self, 2);
    else if (self->rank != 0)
        job_wait_flag(self, NOTIFIED, 1);
    aborter second;
    if (self->rank == 0)
        aborter_start(&second, self->comm, 500000);
    tutti_comm *shrunk;
    tutti_status status = tutti_shrink(self->comm, NULL, 0, &shrunk);
    if (self->rank == 0) {
        CHECK_STATUS(status, TUTTI_ERR_ABORTED);
        aborter_finish(&second);
        job_signal_rank(self, 2, SIGCONT);
        job_raise_flag(self, NOTIFIED);
        return;
    }
    CHECK_OK(status);
    CHECK(tutti_size(shrunk) == 2 && tutti_parent_rank(shrunk, 0) == 1);
    CHECK_OK(checked_sum(shrunk, 10));
    CHECK_OK(tutti_destroy(shrunk));
}

/* Some ranks complete the split's exchange and others get the error. None may be left waiting for
 * its new communicator. */
static void abort_between_splits(const rank_context *self)
{
    uint64_t random = 2;
    for (int round = 0; round < 15; round++) {
        tutti_comm *parent;
        CHECK_OK(tutti_split(self->comm, 0, 0, &parent, NULL));
        aborter second;
        if (self->rank == 0)
            aborter_start(&second, parent, (long)random_below(&random, 5000));
        tutti_status status = TUTTI_OK;
        while (status == TUTTI_OK) {
            tutti_comm *part;
            status = tutti_split(parent, self->rank % 2, 0, &part, NULL);
            CHECK_OK(tutti_destroy(part));
        }
        CHECK_STATUS(status, TUTTI_ERR_ABORTED);
        ranks_barrier(self);
        if (self->rank == 0)
            aborter_finish(&second);
        CHECK_OK(tutti_destroy(parent));
    }
}

int main(void)
{
    START_JOB(abort_between_splits, 4);
    START_JOB(abort_during_a_shrink, 3, .argument = false);
    START_JOB(abort_during_a_shrink, 3, .argument = true);
    START_JOB(abort_during_init, 1, .no_comm = true);
    START_JOB(abort_during_init, 3, .no_comm = true);
    for (long kind = 0; kind < WAITS; kind++)
        START_JOB(abort_during_a_wait, 3, .argument = kind);
    START_JOB(abort_with_stopped_peer, 2, .killed = RANK(1));
    START_JOB(abort_after_a_death, 2, .killed = RANK(1));
    START_JOB(free_everything_at_once, 2, .as_threads = true);
    START_JOB(free_everything_at_once, 3, .as_threads = true);
    jobs_wait();
    return 0;
}
