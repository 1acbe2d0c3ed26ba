/* Causes that lie in another communicator. The four ranks form a grid, with rows {0, 1} and {2, 3}
 * and columns {0, 2} and {1, 3}. Rank 3 is the cause: rank 2 waits for it in their row, and so
 * keeps rank 0 waiting in their column. */
#include <signal.h>

#include "support/jobs.h"

#define RANKS 4
#define CAUSE "rank 3 of the original communicator"

enum { NOTIFIED };

typedef struct {
    tutti_comm *row;
    tutti_comm *column;
} grid;

static grid grid_create(const rank_context *self, double column_timeout)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = column_timeout;
    grid made;
    CHECK_OK(tutti_split(self->comm, self->rank / 2, 0, &made.row, NULL));
    CHECK_OK(tutti_split(self->comm, self->rank % 2, 0, &made.column, &config));
    ranks_barrier(self);
    return made;
}

static void grid_destroy(grid done)
{
    CHECK_OK(tutti_destroy(done.column));
    CHECK_OK(tutti_destroy(done.row));
}

static void check_timeout_names_the_cause(const rank_context *self, tutti_comm *comm)
{
    CHECK_STATUS(checked_sum(comm, 1), TUTTI_ERR_TIMEOUT);
    CHECK_CONTAINS(tutti_last_error(), " s for " CAUSE ", which holds up ");
    CHECK(faulty_ranks(comm) == RANK(1));
    job_raise_flag(self, NOTIFIED);
}

static void late_or_stopped_elsewhere(const rank_context *self)
{
    bool stops = job_argument(self);
    grid own = grid_create(self, 1.5);
    if (self->rank == 0) {
        check_timeout_names_the_cause(self, own.column);
        job_signal_rank(self, 3, SIGCONT);
    }
    if (self->rank == 3 && stops)
        raise(SIGSTOP);
    if (self->rank == 3)
        job_wait_flag(self, NOTIFIED, 1);
    if (self->rank >= 2)
        CHECK_OK(checked_sum(own.row, 1));
    grid_destroy(own);
}

/* Ranks 0 and 1 wait for both 2 and 3, but only 3 is the root cause. */
static void late_member_holds_up_another(const rank_context *self)
{
    grid own = grid_create(self, 0);
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = 1.5;
    tutti_comm *all;
    CHECK_OK(tutti_split(self->comm, 0, 0, &all, &config));
    if (self->rank == 3)
        job_wait_flag(self, NOTIFIED, 2);
    if (self->rank >= 2) {
        CHECK_OK(checked_sum(own.row, 1));
        /* Until the loss is reported, the other ranks could still complete a sum. */
        poll_until_failure(all);
    }
    CHECK_FAULT(all, checked_sum(all, 1), TUTTI_ERR_TIMEOUT, RANK(3),
                "for rank 3: alive, but late");
    job_raise_flag(self, NOTIFIED);
    CHECK_OK(tutti_destroy(all));
    grid_destroy(own);
}

/* Rank 2 reacts as programs do, by destroying or aborting all that it has. */
static void lose_rank_3(const rank_context *self, int signal)
{
    bool aborts = job_argument(self);
    grid own = grid_create(self, 0);
    if (self->rank == 3)
        raise(signal);
    if (self->rank == 2) {
        CHECK_FAULT(own.row, checked_sum(own.row, 1), TUTTI_ERR_PEER_LOST, RANK(1),
                    "rank 1 (" CAUSE ") was lost");
        if (aborts)
            CHECK_OK(tutti_abort(own.column));
    }
    if (self->rank == 0) {
        CHECK_FAULT(own.column, checked_sum(own.column, 1),
                    aborts ? TUTTI_ERR_ABORTED : TUTTI_ERR_PEER_LOST, RANK(1),
                    ", after losing " CAUSE);
        if (signal == SIGSTOP)
            job_signal_rank(self, 3, SIGKILL);
    }
    /* A communicator without the lost rank is unharmed. */
    if (self->rank < 2)
        CHECK_OK(checked_sum(own.row, 1));
    grid_destroy(own);
}

static void killed_elsewhere(const rank_context *self)
{
    lose_rank_3(self, SIGKILL);
}

static void silent_elsewhere(const rank_context *self)
{
    lose_rank_3(self, SIGSTOP);
}

static void communicators_in_opposite_order(const rank_context *self)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = 1.5;
    tutti_comm *copy;
    CHECK_OK(tutti_split(self->comm, 0, 0, &copy, &config));
    if (self->rank == 0)
        CHECK_FAULT(copy, checked_sum(copy, 1), TUTTI_ERR_TIMEOUT, RANK(1),
                    "ranks wait for each other in different communicators");
    else
        CHECK_STATUS(checked_sum(self->comm, 1), TUTTI_ERR_PEER_LOST);
    CHECK_OK(tutti_destroy(copy));
}

static void killed_during_splits(const rank_context *self)
{
    if (self->rank == 1)
        signal_self_after(SIGKILL, 3000 + 700 * job_argument(self));
    tutti_status status = TUTTI_OK;
    while (status == TUTTI_OK) {
        tutti_comm *part;
        status = tutti_split(self->comm, 0, 0, &part, NULL);
        CHECK_OK(tutti_destroy(part));
    }
    CHECK_STATUS(status, TUTTI_ERR_PEER_LOST);
    CHECK(ranks_named_in(tutti_last_error()) == RANK(1));
    /* Every survivor has returned from its split, or this call would wait for it. */
    tutti_comm *survivors;
    CHECK_OK(tutti_shrink(self->comm, NULL, 0, &survivors));
    CHECK_OK(tutti_destroy(survivors));
}

int main(void)
{
    START_JOB(late_or_stopped_elsewhere, RANKS, .argument = false);
    START_JOB(late_or_stopped_elsewhere, RANKS, .argument = true);
    START_JOB(late_member_holds_up_another, RANKS);
    START_JOB(communicators_in_opposite_order, 2);
    START_JOB(killed_elsewhere, RANKS, .argument = false, .killed = RANK(3));
    START_JOB(killed_elsewhere, RANKS, .argument = true, .killed = RANK(3));
    for (long moment = 0; moment < 8; moment++)
        START_JOB(killed_during_splits, RANKS, .argument = moment, .killed = RANK(1));
    set_setting("TUTTI_PEER_TIMEOUT", PEER_TIMEOUT_TEXT);
    START_JOB(silent_elsewhere, RANKS, .killed = RANK(3));
    jobs_wait();
    return 0;
}
