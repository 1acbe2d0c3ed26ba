/* Ranks that are stopped, and ranks that are late. */
#include <signal.h>
#include <time.h>

#include "support/jobs.h"
#include "support/resources.h"

#define RANKS 4
#define LAST (RANKS - 1)

enum { NOTIFIED, SUMMED };

/* Along a chain, so that most ranks wait for a neighbour that is not the cause. */
static tutti_status pass_along(const rank_context *self)
{
    int value = 0;
    tutti_status status = TUTTI_OK;
    if (self->rank < LAST)
        status = tutti_recv(self->comm, &value, 1, TUTTI_I32, self->rank + 1, TUTTI_HOST);
    if (self->rank > 0 && status == TUTTI_OK)
        status = tutti_send(self->comm, &value, 1, TUTTI_I32, self->rank - 1, TUTTI_HOST);
    return status;
}

static tutti_status chain_or_sum(const rank_context *self)
{
    return job_argument(self) ? pass_along(self) : checked_sum(self->comm, 100000);
}

static void resume_when_all_are_notified(const rank_context *self, int victim)
{
    job_raise_flag(self, NOTIFIED);
    if (self->rank != 1)
        return;
    job_wait_flag(self, NOTIFIED, RANKS - 1);
    job_signal_rank(self, victim, SIGCONT);
}

static void stopped_between_calls(const rank_context *self)
{
    double start = seconds_now();
    ranks_barrier(self);
    if (self->rank == LAST)
        raise(SIGSTOP);
    CHECK_FAULT(self->comm, chain_or_sum(self), TUTTI_ERR_PEER_LOST, RANK(LAST),
                "has been stopped or frozen for ");
    CHECK(seconds_now() - start > 0.5e-3 * PEER_TIMEOUT_MS);
    resume_when_all_are_notified(self, LAST);
}

static void stopped_inside_a_call(const rank_context *self)
{
    if (self->rank == 0)
        signal_self_after(SIGSTOP, 20000);
    CHECK_FAULT(self->comm, sum_until_failure(self->comm), TUTTI_ERR_PEER_LOST, RANK(0),
                "has been stopped or frozen");
    resume_when_all_are_notified(self, 0);
}

/* Each buffer is one that the stopped rank is asked to map, and then to unmap. */
static void stopped_rank_is_offered_buffers(const rank_context *self)
{
    enum { BUFFERS = 100, BYTES = 20000 };
    if (self->rank == 1)
        raise(SIGSTOP);
    job_wait_stopped(self, 1);
    double start = seconds_now();
    void *buffers[BUFFERS];
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < BUFFERS; i++) {
        CHECK_OK(tutti_alloc(&buffers[i], BYTES, TUTTI_MEMORY_HOST));
        CHECK_OK(tutti_send(self->comm, buffers[i], BYTES, TUTTI_U8, 1, TUTTI_HOST));
    }
    CHECK_FAULT(self->comm, tutti_group_end(), TUTTI_ERR_PEER_LOST, RANK(1), "stopped or frozen");
    for (int i = 0; i < BUFFERS; i++)
        CHECK_OK(tutti_free(buffers[i]));
    /* Well under a second for each buffer that the lane takes. */
    CHECK(seconds_now() - start < 6);
    job_signal_rank(self, 1, SIGKILL);
}

/* More buffers are freed than the stopped rank's socket can hold messages for, by default. */
static void stopped_rank_unmaps_later(const rank_context *self)
{
    enum { BUFFERS = 100, BYTES = 20000 };
    static char received[BYTES];
    void *buffers[BUFFERS] = {0};
    resources before = resources_count();
    ranks_barrier(self);
    for (int i = 0; i < BUFFERS && self->rank == 0; i++) {
        CHECK_OK(tutti_alloc(&buffers[i], BYTES, TUTTI_MEMORY_HOST));
        CHECK_OK(tutti_send(self->comm, buffers[i], BYTES, TUTTI_U8, 1, TUTTI_HOST));
    }
    for (int i = 0; i < BUFFERS && self->rank == 1; i++)
        CHECK_OK(tutti_recv(self->comm, received, BYTES, TUTTI_U8, 0, TUTTI_HOST));
    if (self->rank == 1) {
        CHECK(resources_count().mappings > before.mappings);
        raise(SIGSTOP);
        while (resources_count().mappings > before.mappings)
            sleep_ms(20);
    } else {
        job_wait_stopped(self, 1);
        for (int i = 0; i < BUFFERS; i++)
            CHECK_OK(tutti_free(buffers[i]));
        job_signal_rank(self, 1, SIGCONT);
    }
    CHECK_OK(checked_sum(self->comm, 1));
}

static void resumed_in_time(const rank_context *self)
{
    if (self->rank == 0) {
        job_stop_rank(self, 2);
        sleep_ms(600);
        job_signal_rank(self, 2, SIGCONT);
    }
    for (int i = 0; i < 10; i++)
        CHECK_OK(checked_sum(self->comm, 50000));
}

/* The last rank is outside the communicator. Like a shell, it stops and continues the job. */
static void whole_job_is_stopped(const rank_context *self)
{
    enum { JOINED, RESUMED };
    if (self->rank == LAST) {
        job_wait_flag(self, JOINED, LAST);
        for (int rank = 0; rank < LAST; rank++)
            job_stop_rank(self, rank);
        sleep_ms(PEER_TIMEOUT_MS + 1000);
        for (int rank = 0; rank < LAST; rank++)
            job_signal_rank(self, rank, SIGCONT);
        job_raise_flag(self, RESUMED);
        return;
    }
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = 2;
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, LAST, &config));
    job_raise_flag(self, JOINED);
    if (self->rank == 2) {
        job_wait_flag(self, RESUMED, 1);
        sleep_ms(200);
    }
    CHECK_OK(checked_sum(comm, 10));
    CHECK_OK(tutti_destroy(comm));
}

static double processor_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

/* The delay exceeds the peer timeout, which applies only to ranks that send no heartbeats. */
static void late_rank_gets_a_warning(const rank_context *self)
{
    log_capture();
    ranks_barrier(self);
    double start = seconds_now();
    double used = processor_seconds();
    if (self->rank == LAST)
        sleep_ms(PEER_TIMEOUT_MS + 1000);
    tutti_status status = job_argument(self) ? pass_along(self) : checked_sum(self->comm, 1);
    double share = (processor_seconds() - used) / (seconds_now() - start);
    const char *log = log_release();
    CHECK_OK(status);
    CHECK(share < 0.05);
    if (self->rank == LAST)
        return;
    CHECK_CONTAINS(log, "] warning: ");
    CHECK_CONTAINS(log, " s for rank 3: alive, but late");
    CHECK(ranks_named_in(log) == RANK(LAST));
}

static void late_rank_times_out(const rank_context *self)
{
    ranks_barrier(self);
    if (self->rank == LAST) {
        job_wait_flag(self, NOTIFIED, RANKS - 1);
        poll_until_failure(self->comm);
    }
    CHECK_FAULT(self->comm, chain_or_sum(self), TUTTI_ERR_TIMEOUT, RANK(LAST),
                " s for rank 3: alive, but late");
    job_raise_flag(self, NOTIFIED);
}

/* The victim is stopped while it waits, and the ranks that it waited for have come since. */
static void stopped_rank_times_out(const rank_context *self)
{
    if (self->rank == 0)
        signal_self_after(SIGSTOP, 200000);
    else
        job_wait_stopped(self, 0);
    CHECK_FAULT(self->comm, sum_until_failure(self->comm), TUTTI_ERR_TIMEOUT, RANK(0),
                " s for rank 0: stopped or frozen");
    resume_when_all_are_notified(self, 0);
}

/* Its connections are up, so a network may keep asking it for acknowledgements. */
static void connected_rank_times_out(const rank_context *self)
{
    CHECK_OK(checked_sum(self->comm, 1));
    job_raise_flag(self, SUMMED);
    job_wait_flag(self, SUMMED, RANKS);
    stopped_rank_times_out(self);
}

int main(void)
{
    set_setting("TUTTI_PEER_TIMEOUT", PEER_TIMEOUT_TEXT);
    START_JOB(whole_job_is_stopped, RANKS, .no_comm = true);
    set_setting("TUTTI_LOG", "warn");
    set_setting("TUTTI_WARN_AFTER", "1");
    START_JOB(late_rank_gets_a_warning, RANKS, .argument = false);
    START_JOB(late_rank_gets_a_warning, RANKS, .argument = true);
    set_setting("TUTTI_LOG", NULL);
    START_JOB(stopped_between_calls, RANKS, .argument = false);
    START_JOB(stopped_between_calls, RANKS, .argument = true);
    START_JOB(stopped_inside_a_call, RANKS);
    START_JOB(stopped_rank_is_offered_buffers, 2, .killed = RANK(1));

    set_setting("TUTTI_PEER_TIMEOUT", NULL);
    START_JOB(resumed_in_time, RANKS);
    if (!ranks_use_network())
        START_JOB(stopped_rank_unmaps_later, 2);
    set_setting("TUTTI_TIMEOUT", "1.5");
    START_JOB(late_rank_times_out, RANKS, .argument = false);
    START_JOB(late_rank_times_out, RANKS, .argument = true);
    START_JOB(stopped_rank_times_out, RANKS);
    START_JOB(connected_rank_times_out, RANKS);
    jobs_wait();
    return 0;
}
