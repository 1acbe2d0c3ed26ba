/* Survivors agree on a new communicator, and go on. */
#include <signal.h>

#include "comm/comm.h"
#include "support/jobs.h"

#define EVERYBODY(size) (RANK(size) - 1)

enum { DONE, REFUSED };

static uint64_t members_of(const tutti_comm *shrunk)
{
    uint64_t members = 0;
    for (int rank = 0; rank < tutti_size(shrunk); rank++) {
        CHECK(RANK(tutti_parent_rank(shrunk, rank)) > members);
        members |= RANK(tutti_parent_rank(shrunk, rank));
    }
    return members;
}

static tutti_comm *shrink_to(tutti_comm *comm, uint64_t members, const int *exclude, int count)
{
    tutti_comm *shrunk;
    CHECK_OK(tutti_shrink(comm, exclude, count, &shrunk));
    CHECK(members_of(shrunk) == members);
    CHECK(tutti_parent_rank(shrunk, tutti_rank(shrunk)) == tutti_rank(comm));
    CHECK(tutti_barrier(comm, TUTTI_HOST) > TUTTI_IN_PROGRESS);
    CHECK_OK(checked_sum(shrunk, 1));
    CHECK_OK(checked_sum(shrunk, 50000));
    CHECK_OK(tutti_poll(shrunk));
    return shrunk;
}

static void check_left_out(tutti_comm *comm, const char *words)
{
    tutti_comm *shrunk;
    CHECK_STATUS(tutti_shrink(comm, NULL, 0, &shrunk), TUTTI_ERR_ABORTED);
    CHECK_CONTAINS(tutti_last_error(), words);
    CHECK(!shrunk);
}

static void lose_ranks(const rank_context *self)
{
    uint64_t victims = (uint64_t)job_argument(self);
    if (victims & RANK(self->rank))
        signal_self_after(SIGKILL, 20000);
    uint64_t completed = 0;
    while (checked_sum(self->comm, 3000) == TUTTI_OK)
        completed++;
    if (victims & RANK(self->rank))
        pause();
    CHECK(faulty_ranks(self->comm) != 0 && (faulty_ranks(self->comm) & ~victims) == 0);
    tutti_comm *shrunk = shrink_to(self->comm, EVERYBODY(self->size) & ~victims, NULL, 0);
    CHECK_OK(tutti_allreduce(shrunk, &completed, &completed, 1, TUTTI_U64, TUTTI_MIN, TUTTI_HOST));
    CHECK(tutti_parent_calls(shrunk) == completed);
    CHECK_OK(tutti_destroy(shrunk));
}

/* The root has finished three broadcasts that rank 2 never makes. */
static void last_common_call(const rank_context *self)
{
    int value = 0;
    for (int call = 0; call < (self->rank == 2 ? 2 : 5); call++)
        if (self->rank != 1 || call < 2)
            CHECK_OK(tutti_broadcast(self->comm, &value, &value, 1, TUTTI_I32, 0, TUTTI_HOST));
    ranks_barrier(self);
    tutti_comm *shrunk = shrink_to(self->comm, EVERYBODY(3), NULL, 0);
    CHECK(tutti_parent_calls(shrunk) == 2);
    CHECK_STATUS(tutti_shrink(self->comm, NULL, 0, &(tutti_comm *){NULL}), TUTTI_ERR_ARGUMENT);
    CHECK_OK(tutti_destroy(shrunk));
}

static void lose_one_after_another(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    for (int size = self->size; size > 1; size--) {
        if (tutti_rank(comm) == 0)
            raise(SIGKILL);
        CHECK_FAULT(comm, checked_sum(comm, 1), TUTTI_ERR_PEER_LOST, RANK(0), "was killed");
        tutti_comm *shrunk;
        CHECK_OK(tutti_shrink(comm, NULL, 0, &shrunk));
        CHECK(members_of(shrunk) == EVERYBODY(size) - RANK(0));
        CHECK_OK(tutti_destroy(comm));
        comm = shrunk;
    }
    CHECK_OK(checked_sum(comm, 10));
    CHECK_OK(tutti_destroy(comm));
}

/* Rank 1 is stopped inside its shrink, so it counts as a survivor but never joins. */
static void lose_another_while_shrinking(const rank_context *self)
{
    int sent_signal = (int)job_argument(self);
    if (self->rank == 0)
        raise(SIGKILL);
    CHECK_STATUS(checked_sum(self->comm, 1), TUTTI_ERR_PEER_LOST);
    if (self->rank == 1) {
        signal_self_after(SIGSTOP, 300000);
        check_left_out(self->comm, "rank 1 was left out of the shrunk communicator");
        return;
    }
    job_wait_stopped(self, 1);
    job_raise_flag(self, DONE);
    job_wait_flag(self, DONE, 3);
    if (self->rank == 2 && sent_signal == SIGKILL)
        job_signal_rank(self, 1, SIGKILL);
    CHECK_OK(tutti_destroy(shrink_to(self->comm, RANK(2) | RANK(3) | RANK(4), NULL, 0)));
    if (self->rank == 2 && sent_signal == SIGCONT)
        job_signal_rank(self, 1, SIGCONT);
}

/* Only rank 0 names the rank to leave out, which is busy with a call of its own. */
static void exclude_a_live_rank(const rank_context *self)
{
    if (self->rank == 2) {
        CHECK_STATUS(checked_sum(self->comm, 1), TUTTI_ERR_ABORTED);
        check_left_out(self->comm, "it was excluded");
        return;
    }
    uint64_t members = EVERYBODY(self->size) - RANK(2);
    CHECK_OK(tutti_destroy(shrink_to(self->comm, members, (int[]){2}, self->rank == 0)));
}

/* Nobody waits for the peer timeout, nor for a request that needs the excluded rank. */
static void exclude_a_stopped_rank(const rank_context *self)
{
    if (self->rank == 1)
        raise(SIGSTOP);
    job_wait_stopped(self, 1);
    tutti_request *request;
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
    CHECK_OK(tutti_group_end_async(&request));
    job_raise_flag(self, DONE);
    job_wait_flag(self, DONE, 2);
    CHECK_OK(tutti_destroy(shrink_to(self->comm, RANK(0) | RANK(2), (int[]){1}, 1)));
    CHECK_STATUS(tutti_wait(request), TUTTI_ERR_ABORTED);
    if (self->rank == 0)
        job_signal_rank(self, 1, SIGKILL);
}

static void shrink_after_abort_or_mismatch(const rank_context *self)
{
    bool aborts = job_argument(self);
    if (self->rank == 1 && aborts)
        CHECK_OK(tutti_abort(self->comm));
    CHECK_STATUS(checked_sum(self->comm, 1 + (self->rank == 1)),
                 aborts ? TUTTI_ERR_ABORTED : TUTTI_ERR_MISMATCH);
    CHECK_OK(tutti_destroy(shrink_to(self->comm, EVERYBODY(self->size), NULL, 0)));
}

/* Half of the ranks fall silent. Once they are killed or continued, a second try succeeds. */
static void no_majority(const rank_context *self)
{
    int remedy = (int)job_argument(self);
    tutti_comm *shrunk;
    if (self->rank >= 2) {
        raise(SIGSTOP);
    } else {
        CHECK_STATUS(checked_sum(self->comm, 1), TUTTI_ERR_PEER_LOST);
        CHECK_STATUS(tutti_shrink(self->comm, NULL, 0, &shrunk), TUTTI_ERR_PEER_LOST);
        CHECK_CONTAINS(tutti_last_error(), "without a majority: rank 2, rank 3 fell silent");
        CHECK(!shrunk);
        job_raise_flag(self, REFUSED);
        job_wait_flag(self, REFUSED, 2);
        job_signal_rank(self, self->rank + 2, remedy);
        sleep_ms(1000);
    }
    CHECK_OK(tutti_destroy(shrink_to(self->comm, EVERYBODY(remedy == SIGKILL ? 2 : 4), NULL, 0)));
}

static void rank_never_shrinks(const rank_context *self)
{
    tutti_comm *shrunk;
    if (self->rank == 0)
        CHECK_FAULT(self->comm, tutti_shrink(self->comm, NULL, 0, &shrunk), TUTTI_ERR_TIMEOUT,
                    RANK(1), " s for rank 1 to call it");
    ranks_barrier(self);
}

static void rank_leaves_instead(const rank_context *self)
{
    if (self->rank != 1)
        CHECK_OK(tutti_destroy(shrink_to(self->comm, RANK(0) | RANK(2), NULL, 0)));
}

/* As when a proxy between two machines closes a control socket, which looks like a death. */
static void live_rank_is_reported_dead(const rank_context *self)
{
    ranks_barrier(self);
    atomic_store(&self->comm->team.entries[1].state, TT_PEER_DEAD);
    ranks_barrier(self);
    if (self->rank == 1)
        check_left_out(self->comm, "rank 1 was left out of the shrunk communicator");
    else
        CHECK_OK(tutti_destroy(shrink_to(self->comm, RANK(0) | RANK(2), NULL, 0)));
}

static void start_losing(int size, uint64_t victims)
{
    START_JOB(lose_ranks, size, .argument = (long)victims, .killed = victims);
}

int main(void)
{
    set_setting("TUTTI_PEER_TIMEOUT", PEER_TIMEOUT_TEXT);
    START_JOB(no_majority, 4, .argument = SIGKILL, .killed = RANK(2) | RANK(3));
    START_JOB(no_majority, 4, .argument = SIGCONT);
    START_JOB(lose_another_while_shrinking, 5, .argument = SIGCONT, .killed = RANK(0));
    set_setting("TUTTI_PEER_TIMEOUT", "0");
    START_JOB(lose_another_while_shrinking, 5, .argument = SIGKILL, .killed = RANK(0) | RANK(1));
    START_JOB(lose_one_after_another, 4, .no_comm = true, .killed = EVERYBODY(3));
    START_JOB(exclude_a_stopped_rank, 3, .killed = RANK(1));
    START_JOB(exclude_a_live_rank, 4);
    START_JOB(exclude_a_live_rank, 4, .as_threads = true);
    START_JOB(shrink_after_abort_or_mismatch, 3, .argument = true);
    START_JOB(shrink_after_abort_or_mismatch, 3, .argument = false);
    START_JOB(last_common_call, 3);
    START_JOB(rank_leaves_instead, 3);
    START_JOB(live_rank_is_reported_dead, 3);
    start_losing(2, RANK(1));
    start_losing(4, RANK(0));
    start_losing(5, RANK(1) | RANK(3));
    start_losing(5, RANK(0) | RANK(1) | RANK(4));
    start_losing(16, RANK(9));
    set_setting("TUTTI_TIMEOUT", "2");
    START_JOB(rank_never_shrinks, 2);
    jobs_wait();
    return 0;
}
