/* A dead rank is found although each scan probes only a few peers, and idle monitors scan seldom.
 */
#include <signal.h>

#include "support/jobs.h"

#define RANKS 8
#define IDLE_COMMUNICATORS 200
#define KILLED "was killed or crashed"

/* Rank 0's nearest neighbours are stopped, and use up the probes of its first scan. */
static void dead_behind_stopped_ranks(const rank_context *self)
{
    ranks_barrier(self);
    if (self->rank > 0)
        for (;;)
            pause();
    for (int rank = 1; rank < RANKS - 1; rank++)
        job_stop_rank(self, rank);
    job_signal_rank(self, RANKS - 1, SIGKILL);
    CHECK_FAULT(self->comm, poll_until_failure(self->comm), TUTTI_ERR_PEER_LOST, RANK(RANKS - 1),
                KILLED);
    for (int rank = 1; rank < RANKS - 1; rank++)
        job_signal_rank(self, rank, SIGKILL);
}

static void dead_among_idle_communicators(const rank_context *self)
{
    tutti_comm *comms[IDLE_COMMUNICATORS];
    for (int i = 0; i < IDLE_COMMUNICATORS; i++)
        CHECK_OK(tutti_split(self->comm, 0, 0, &comms[i], NULL));
    ranks_barrier(self);
    if (self->rank == 1)
        raise(SIGKILL);
    CHECK_FAULT(comms[0], checked_sum(comms[0], 1), TUTTI_ERR_PEER_LOST, RANK(1), KILLED);
    CHECK_FAULT(comms[1], poll_until_failure(comms[1]), TUTTI_ERR_PEER_LOST, RANK(1), KILLED);
    for (int i = 0; i < IDLE_COMMUNICATORS; i++)
        CHECK_OK(tutti_destroy(comms[i]));
}

int main(void)
{
    /* So that a stopped rank is never taken for lost. */
    set_setting("TUTTI_PEER_TIMEOUT", "0");
    START_JOB(dead_behind_stopped_ranks, RANKS, .killed = RANK(RANKS) - 1 - RANK(0));
    START_JOB(dead_among_idle_communicators, 2, .killed = RANK(1));
    jobs_wait();
    return 0;
}
