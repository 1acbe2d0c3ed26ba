/* Ranks that are killed, exit or destroy their communicator. */
#include <signal.h>
#include <stdlib.h>

#include "support/jobs.h"

#define RANKS 4
#define KILLED "was killed or crashed"

enum { GONE, NOTIFIED };

static void killed_at_random(const rank_context *self)
{
    uint64_t random = random_fork((uint64_t)job_argument(self), 0);
    int victim = (int)(job_argument(self) % RANKS);
    if (self->rank == victim)
        signal_self_after(SIGKILL, (long)random_below(&random, 30000));
    CHECK_FAULT(self->comm, sum_until_failure(self->comm), TUTTI_ERR_PEER_LOST, RANK(victim),
                KILLED);
}

/* The peers read the victim's buffer in place, and write into a lane that it no longer empties. */
static void killed_during_zero_copy(const rank_context *self)
{
    size_t bytes = (size_t)8 << 20;
    void *buffer;
    CHECK_OK(tutti_alloc(&buffer, bytes, TUTTI_MEMORY_HOST));
    if (self->rank == 1)
        signal_self_after(SIGKILL, 50000);
    tutti_status status = TUTTI_OK;
    while (status == TUTTI_OK)
        status =
            tutti_allreduce(self->comm, buffer, buffer, bytes, TUTTI_U8, TUTTI_MAX, TUTTI_HOST);
    CHECK_FAULT(self->comm, status, TUTTI_ERR_PEER_LOST, RANK(1), KILLED);
    CHECK_OK(tutti_free(buffer));
}

static tutti_status receive_from_next(const rank_context *self)
{
    int value;
    return tutti_recv(self->comm, &value, 1, TUTTI_I32, self->rank + 1, TUTTI_HOST);
}

static void killed_at_end_of_chain(const rank_context *self)
{
    if (self->rank == RANKS - 1)
        raise(SIGKILL);
    CHECK_FAULT(self->comm, receive_from_next(self), TUTTI_ERR_PEER_LOST, RANK(RANKS - 1), KILLED);
}

static void poll_finds_a_death(const rank_context *self)
{
    CHECK_OK(checked_sum(self->comm, 7));
    ranks_barrier(self); /* a detected death also fails the sum of a slower rank */
    if (self->rank == 0)
        raise(SIGKILL);
    CHECK_FAULT(self->comm, poll_until_failure(self->comm), TUTTI_ERR_PEER_LOST, RANK(0), KILLED);
    /* A rank on another machine knows only of the calls that were reported to it. */
    if (!ranks_use_network())
        CHECK_CONTAINS(tutti_last_error(),
                       "the last calls of rank 0:\n    call 1: allreduce(count=7,");
}

static void death_is_logged_once(const rank_context *self)
{
    set_setting("TUTTI_LOG", NULL);
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    if (self->rank == 0)
        raise(SIGKILL);
    log_capture();
    tutti_status status = checked_sum(comm, 1);
    checked_sum(comm, 1);
    tutti_destroy(comm);
    const char *log = log_release();
    CHECK_STATUS(status, TUTTI_ERR_PEER_LOST);
    CHECK(strstr(log, "tutti[1] error: rank 0 was lost") == log && !strstr(log + 1, "tutti["));
}

static void destroys_early(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    CHECK_OK(checked_sum(comm, 1));
    if (self->rank != 2)
        CHECK_FAULT(comm, checked_sum(comm, (size_t)job_argument(self)), TUTTI_ERR_PEER_LOST,
                    RANK(2), "it destroyed its communicator; this stops call 2: allreduce(");
    CHECK_OK(tutti_destroy(comm));
}

static void exits_early(const rank_context *self)
{
    if (self->rank == RANKS - 1)
        exit(0);
    CHECK_FAULT(self->comm, receive_from_next(self), TUTTI_ERR_PEER_LOST, RANK(RANKS - 1),
                ") exited");
}

/* The root destroys its communicator or just exits, long before the others take its data. */
static void leaves_after_last_call(const rank_context *self)
{
    int value = self->rank == 0 ? 42 : 0;
    if (self->rank > 0) {
        job_wait_flag(self, GONE, 1);
        sleep_ms(400);
    }
    CHECK_OK(tutti_broadcast(self->comm, &value, &value, 1, TUTTI_I32, 0, TUTTI_HOST));
    CHECK(value == 42);
    if (self->rank == 0) {
        job_raise_flag(self, GONE);
        if (job_argument(self))
            exit(0);
        return;
    }
    if (self->rank == 1)
        sleep_ms(500);
    CHECK_OK(self->rank == 1 ? tutti_send(self->comm, &value, 1, TUTTI_I32, 2, TUTTI_HOST)
                             : tutti_recv(self->comm, &value, 1, TUTTI_I32, 1, TUTTI_HOST));
    CHECK_OK(tutti_poll(self->comm));
}

/* Rank 0 is stopped throughout, so the others must find the fault without it. */
static void found_without_rank_0(const rank_context *self)
{
    if (self->rank == 0)
        raise(SIGSTOP);
    job_wait_stopped(self, 0);
    if (self->rank == 3)
        raise(SIGKILL);
    CHECK_FAULT(self->comm, checked_sum(self->comm, 1), TUTTI_ERR_PEER_LOST, RANK(3), KILLED);
    job_raise_flag(self, NOTIFIED);
    job_wait_flag(self, NOTIFIED, 2);
    if (self->rank == 1)
        job_signal_rank(self, 0, SIGKILL);
}

int main(void)
{
    START_JOB(leaves_after_last_call, 3, .argument = false);
    START_JOB(leaves_after_last_call, 3, .argument = true);
    for (long seed = 0; seed < 12; seed++)
        START_JOB(killed_at_random, RANKS, .argument = seed, .killed = RANK(seed % RANKS));
    START_JOB(killed_during_zero_copy, 3, .killed = RANK(1));
    START_JOB(killed_at_end_of_chain, RANKS, .killed = RANK(RANKS - 1));
    START_JOB(poll_finds_a_death, 3, .killed = RANK(0));
    START_JOB(death_is_logged_once, 2, .no_comm = true, .killed = RANK(0));
    START_JOB(destroys_early, RANKS, .no_comm = true, .argument = 1);
    START_JOB(destroys_early, RANKS, .no_comm = true, .argument = 500000);
    START_JOB(destroys_early, RANKS, .no_comm = true, .argument = 500000, .as_threads = true);
    START_JOB(exits_early, RANKS);
    START_JOB(found_without_rank_0, RANKS, .killed = RANK(0) | RANK(3));
    jobs_wait();
    return 0;
}
