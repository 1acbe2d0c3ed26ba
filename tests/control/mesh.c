/* Jobs with so many machines that most ranks are not each other's neighbours: those are the ranks
 * 1, 2 and 8 before and after. */
#include <signal.h>

#include "support/jobs.h"
#include "support/resources.h"

#define RANKS 20
#define EVERYBODY (RANK(RANKS) - 1)
#define NEIGHBOURS_OF_0 (RANK(1) | RANK(2) | RANK(8) | RANK(12) | RANK(18) | RANK(19))

enum { TOLD };

static void await_stopped(const rank_context *self, uint64_t ranks)
{
    if (ranks & RANK(self->rank))
        raise(SIGSTOP);
    for (int rank = 0; rank < self->size; rank++)
        if (ranks & RANK(rank) && !(ranks & RANK(self->rank)))
            job_wait_stopped(self, rank);
}

static void signal_when_told(const rank_context *self, int told, uint64_t ranks, int signal)
{
    job_raise_flag(self, TOLD);
    if (self->rank != 0)
        return;
    job_wait_flag(self, TOLD, told);
    for (int rank = 0; rank < self->size; rank++)
        if (ranks & RANK(rank))
            job_signal_rank(self, rank, signal);
}

static void shrink_to(const rank_context *self, uint64_t members)
{
    tutti_comm *shrunk;
    CHECK_OK(tutti_shrink(self->comm, NULL, 0, &shrunk));
    CHECK(tutti_size(shrunk) == __builtin_popcountll(members));
    for (int rank = 0; rank < tutti_size(shrunk); rank++)
        CHECK(members & RANK(tutti_parent_rank(shrunk, rank)));
    CHECK_OK(checked_sum(shrunk, 10));
    CHECK_OK(tutti_destroy(shrunk));
}

static void mismatch_far_away(const rank_context *self)
{
    ranks_barrier(self);
    CHECK_FAULT(self->comm, checked_sum(self->comm, self->rank == 5 ? 300000 : 7),
                TUTTI_ERR_MISMATCH, RANK(5), "rank 5 called allreduce(count=300000, u32, sum); ");
}

/* Each rank waits for one that is not a neighbour. In a chain, rank 0 is late. */
static void waits_between_non_neighbours(const rank_context *self)
{
    bool cycle = job_argument(self);
    int value;
    ranks_barrier(self);
    if (self->rank == 0 && !cycle)
        job_wait_flag(self, TOLD, RANKS - 1);
    tutti_status status =
        tutti_recv(self->comm, &value, 1, TUTTI_I32, (self->rank + 7) % RANKS, TUTTI_HOST);
    job_raise_flag(self, TOLD);
    if (cycle)
        CHECK_FAULT(self->comm, status, TUTTI_ERR_MISMATCH, EVERYBODY, "wait for each other");
    else
        CHECK_FAULT(self->comm, status, TUTTI_ERR_TIMEOUT, RANK(0), "rank 0: alive, but late");
}

static void events_pass_stopped_neighbours(const rank_context *self)
{
    await_stopped(self, NEIGHBOURS_OF_0);
    if (self->rank == job_argument(self))
        CHECK_OK(tutti_abort(self->comm));
    CHECK_FAULT(self->comm, poll_until_failure(self->comm), TUTTI_ERR_ABORTED,
                RANK(job_argument(self)), "aborted the communicator");
    signal_when_told(self, RANKS - 6, NEIGHBOURS_OF_0, SIGCONT);
    ranks_barrier(self);
}

/* No surviving rank has seen rank 0 die. */
static void rank_dies_with_its_neighbours(const rank_context *self)
{
    uint64_t victims = NEIGHBOURS_OF_0 | RANK(0);
    if (self->rank == 3 || victims & RANK(self->rank))
        await_stopped(self, victims);
    for (int rank = 0; self->rank == 3 && rank < RANKS; rank++)
        if (victims & RANK(rank))
            job_signal_rank(self, rank, SIGKILL);
    CHECK_STATUS(poll_until_failure(self->comm), TUTTI_ERR_PEER_LOST);
    CHECK((faulty_ranks(self->comm) & ~victims) == 0);
    shrink_to(self, EVERYBODY & ~victims);
}

static void block_falls_silent(const rank_context *self)
{
    uint64_t block = RANK(13) - RANK(4);
    await_stopped(self, block);
    CHECK_STATUS(checked_sum(self->comm, 1), TUTTI_ERR_PEER_LOST);
    CHECK((faulty_ranks(self->comm) & ~block) == 0);
    if (block & RANK(self->rank)) {
        CHECK_STATUS(tutti_shrink(self->comm, NULL, 0, &(tutti_comm *){NULL}), TUTTI_ERR_ABORTED);
        return;
    }
    shrink_to(self, EVERYBODY & ~block);
    signal_when_told(self, RANKS - 9, block, SIGCONT);
}

/* To each half, the other looks cut off. Naming its ranks does not make a majority. */
static void half_cannot_exclude_the_other(const rank_context *self)
{
    uint64_t others = RANK(2) | RANK(3);
    await_stopped(self, others);
    tutti_comm *shrunk;
    CHECK_STATUS(tutti_shrink(self->comm, (int[]){2, 3}, 2, &shrunk), TUTTI_ERR_PEER_LOST);
    CHECK_CONTAINS(tutti_last_error(), "without a majority: rank 2, rank 3 ");
    signal_when_told(self, 2, others, SIGKILL);
}

/* Ranks that have left must not count as dead, whoever got their departure notices. */
static void most_ranks_leave(const rank_context *self)
{
    int value = 0;
    CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
    if (self->rank != 0 && self->rank != 10)
        return;
    sleep_ms(self->rank ? PEER_TIMEOUT_MS + 1500 : 0);
    CHECK_OK(self->rank ? tutti_send(self->comm, &value, 1, TUTTI_I32, 0, TUTTI_HOST)
                        : tutti_recv(self->comm, &value, 1, TUTTI_I32, 10, TUTTI_HOST));
    CHECK_OK(tutti_poll(self->comm));
}

static void non_neighbour_shows_its_calls(const rank_context *self)
{
    char text[256];
    CHECK_OK(checked_sum(self->comm, 9));
    ranks_barrier(self);
    tutti_recent_calls(self->comm, (self->rank + 5) % RANKS, text, sizeof text);
    CHECK(strcmp(text, "call 1: allreduce(count=9, u32, sum)\n") == 0);
    ranks_barrier(self);
}

/* Eight neighbours with two sockets each, a few detours, and what any process needs. */
static void descriptors_do_not_grow_with_the_job(const rank_context *self)
{
    resources before = resources_count();
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    CHECK_OK(checked_sum(comm, 1));
    ranks_barrier(self);
    CHECK(resources_count().descriptors - before.descriptors < self->size - 8);
    ranks_barrier(self);
    CHECK_OK(tutti_destroy(comm));
}

static void largest_job_names_the_absent(const rank_context *self)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.timeout = 2;
    tutti_comm *comm;
    ranks_barrier(self);
    CHECK_STATUS(tutti_init_rank(&comm, self->id, 65535 * self->rank, 65536, &config),
                 TUTTI_ERR_TIMEOUT);
    CHECK_CONTAINS(tutti_last_error(), "ranks 1-65534 did not join");
    CHECK(tutti_faulty_ranks(comm, NULL, 0) == 65534);
    CHECK_OK(tutti_destroy(comm));
}

int main(void)
{
    set_setting("TUTTI_TRANSPORT", "tcp");
    jobs_set_limit(UNDER_SANITIZER ? 1 : 2);
    START_JOB(largest_job_names_the_absent, 2, .no_comm = true);
    START_JOB(mismatch_far_away, RANKS);
    START_JOB(waits_between_non_neighbours, RANKS, .argument = true);
    START_JOB(events_pass_stopped_neighbours, RANKS, .argument = 0);
    START_JOB(events_pass_stopped_neighbours, RANKS, .argument = 10);
    START_JOB(rank_dies_with_its_neighbours, RANKS, .killed = NEIGHBOURS_OF_0 | RANK(0));
    START_JOB(non_neighbour_shows_its_calls, RANKS);
    if (!UNDER_SANITIZER)
        START_JOB(descriptors_do_not_grow_with_the_job, RANKS_LIMIT - 1, .no_comm = true);
    set_setting("TUTTI_TIMEOUT", "3");
    START_JOB(waits_between_non_neighbours, RANKS, .argument = false);
    set_setting("TUTTI_TIMEOUT", NULL);
    set_setting("TUTTI_PEER_TIMEOUT", PEER_TIMEOUT_TEXT);
    START_JOB(block_falls_silent, RANKS);
    START_JOB(most_ranks_leave, RANKS);
    START_JOB(half_cannot_exclude_the_other, 4, .killed = RANK(2) | RANK(3));
    jobs_wait();
    return 0;
}
