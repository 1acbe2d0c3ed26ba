/* Ranks that wait for each other in different communicators, and ranks that only seem to. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>

#include "comm/comm.h"
#include "support/jobs.h"

#define CYCLE "ranks wait for each other in different communicators, in a circle: "
#define LONGER_THAN_THE_TIMEOUT_MS (PEER_TIMEOUT_MS + 1000)
#define IDLE_COMMUNICATORS 100
#define MORE_THAN_A_LANE_HOLDS ((size_t)32 << 20)

enum { FAILED };

/* Bits of a job's argument. */
enum { CALL, GROUP, WAIT, SYNC, LATER_CALL, BLOCKING = 7 };
enum { BARRIER = 0, SUM = 8, RECEIVE = 16, SEND = 24, OPERATION = 24 };
enum { UNRELATED = 32, USED_BEFORE = 64, SKIPPED_BEFORE = 128, AMONG_IDLE = 256 };

static tutti_comm *split(const rank_context *self, bool is_member)
{
    tutti_comm *part;
    CHECK_OK(tutti_split(self->comm, is_member ? 0 : TUTTI_NO_COLOR, 0, &part, NULL));
    return part;
}

/* Of all ranks. */
static tutti_comm *another_communicator(const rank_context *self)
{
    if (!(job_argument(self) & UNRELATED))
        return split(self, true);
    tutti_id id;
    if (self->rank == 0)
        CHECK_OK(tutti_id_create(&id));
    CHECK_OK(tutti_broadcast(self->comm, &id, &id, sizeof id, TUTTI_U8, 0, TUTTI_HOST));
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, &id, self->rank, self->size, NULL));
    return comm;
}

static tutti_status send_one(tutti_comm *comm, int peer)
{
    static const int value = 7;
    return tutti_send(comm, &value, 1, TUTTI_I32, peer, TUTTI_HOST);
}

static tutti_status receive_one(tutti_comm *comm, int peer)
{
    int value = 0;
    tutti_status status = tutti_recv(comm, &value, 1, TUTTI_I32, peer, TUTTI_HOST);
    CHECK(status != TUTTI_OK || value == 7);
    return status;
}

static tutti_request *start_barrier(tutti_comm *comm)
{
    tutti_request *request;
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_barrier(comm, TUTTI_HOST));
    CHECK_OK(tutti_group_end_async(&request));
    return request;
}

static tutti_status barriers_in_a_group(tutti_comm *first, tutti_comm *second)
{
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_barrier(first, TUTTI_HOST));
    CHECK_OK(tutti_barrier(second, TUTTI_HOST));
    return tutti_group_end();
}

static void shrink_and_sum(tutti_comm *comm)
{
    tutti_comm *shrunk;
    CHECK_OK(tutti_shrink(comm, NULL, 0, &shrunk));
    CHECK(tutti_size(shrunk) == tutti_size(comm));
    CHECK_OK(tutti_destroy(comm));
    CHECK_OK(checked_sum(shrunk, 1000));
    CHECK_OK(tutti_destroy(shrunk));
}

/* ---- Cycles ---- */

static tutti_status operate(tutti_comm *comm, long how, void *buffer)
{
    int peer = 1 - tutti_rank(comm);
    switch (how & OPERATION) {
    case SUM:
        return tutti_allreduce(comm, buffer, buffer, 100000, TUTTI_I32, TUTTI_SUM, TUTTI_HOST);
    case RECEIVE:
        return tutti_recv(comm, buffer, 1, TUTTI_U8, peer, TUTTI_HOST);
    case SEND:
        return tutti_send(comm, buffer, MORE_THAN_A_LANE_HOLDS, TUTTI_U8, peer, TUTTI_HOST);
    default:
        return tutti_barrier(comm, TUTTI_HOST);
    }
}

static tutti_status block_in(tutti_comm *comm, long how, void *buffer)
{
    long blocking = how & BLOCKING;
    if (blocking == CALL)
        return operate(comm, how, buffer);
    CHECK_OK(tutti_group_begin());
    CHECK_OK(operate(comm, how, buffer));
    if (blocking == GROUP)
        return tutti_group_end();
    tutti_request *request;
    CHECK_OK(tutti_group_end_async(&request));
    if (blocking != WAIT)
        CHECK_STATUS(blocking == SYNC ? tutti_sync(comm) : tutti_barrier(comm, TUTTI_HOST),
                     TUTTI_ERR_MISMATCH);
    return tutti_wait(request);
}

static void opposite_orders(const rank_context *self)
{
    long how = job_argument(self);
    tutti_comm *idle[IDLE_COMMUNICATORS];
    int idle_count = how & AMONG_IDLE ? IDLE_COMMUNICATORS : 0;
    for (int i = 0; i < idle_count; i++)
        idle[i] = split(self, true);
    tutti_comm *comms[2];
    for (int i = 0; i < 2; i++) {
        comms[i] = another_communicator(self);
        if (how & USED_BEFORE) {
            CHECK_OK(checked_sum(comms[i], 1));
            CHECK_OK(self->rank == i ? receive_one(comms[i], 1 - i) : send_one(comms[i], i));
        }
    }
    void *buffer = calloc(1, MORE_THAN_A_LANE_HOLDS);
    CHECK(buffer);
    tutti_comm *own = comms[self->rank];
    double began = seconds_now();
    CHECK_FAULT(own, block_in(own, how, buffer), TUTTI_ERR_MISMATCH, RANK(0) | RANK(1), CYCLE);
    CHECK(seconds_now() - began >= PEER_TIMEOUT_MS / 1000.0);
    /* At once: otherwise this call could still match the peer's. */
    tutti_comm *other = comms[1 - self->rank];
    CHECK_FAULT(other, tutti_poll(other), TUTTI_ERR_MISMATCH, RANK(0) | RANK(1), CYCLE);
    free(buffer);
    for (int i = 0; i < idle_count; i++)
        CHECK_OK(tutti_destroy(idle[i]));
    shrink_and_sum(comms[0]);
    shrink_and_sum(comms[1]);
    CHECK_OK(checked_sum(self->comm, 1));
}

/* Each rank has one communicator with the next and one with the one before, in an even ring. */
static void ring_of_pairs(const rank_context *self)
{
    tutti_comm *pairs[2];
    for (int odd = 0; odd < 2; odd++) {
        int place = (self->rank + odd) % self->size;
        CHECK_OK(tutti_split(self->comm, place / 2, place, &pairs[odd], NULL));
    }
    tutti_comm *with_next = pairs[self->rank % 2];
    tutti_comm *with_previous = pairs[1 - self->rank % 2];
    CHECK_FAULT(with_next, self->rank % 3 ? checked_sum(with_next, 1) : receive_one(with_next, 1),
                TUTTI_ERR_MISMATCH, RANK(0) | RANK(1), CYCLE);
    char ending[64] = "for rank 1, which is the first";
    if (self->size > 8)
        snprintf(ending, sizeof ending, "through %d waits in all", self->size);
    CHECK_CONTAINS(tutti_last_error(), ending);
    CHECK_FAULT(with_previous, tutti_poll(with_previous), TUTTI_ERR_MISMATCH, RANK(0) | RANK(1),
                CYCLE);
    shrink_and_sum(pairs[0]);
    shrink_and_sum(pairs[1]);
    CHECK_OK(checked_sum(self->comm, 1));
}

/* Ranks 1 and 3 are the cycle. Rank 0 is late, rank 2 waits for it, and rank 4 waits with 1. */
static void with_bystanders(const rank_context *self)
{
    tutti_comm *all = split(self, true);
    tutti_comm *odd = split(self, self->rank % 2 == 1);
    if (self->rank == 0) {
        job_wait_flag(self, FAILED, 3);
        CHECK_OK(send_one(self->comm, 2));
    }
    if (self->rank == 2)
        CHECK_OK(receive_one(self->comm, 0));
    if (self->rank == 3)
        CHECK_FAULT(odd, checked_sum(odd, 1), TUTTI_ERR_MISMATCH, RANK(0) | RANK(1), CYCLE);
    CHECK_FAULT(all, checked_sum(all, 1), TUTTI_ERR_MISMATCH, RANK(1) | RANK(3), CYCLE);
    job_raise_flag(self, FAILED);
    shrink_and_sum(all);
    CHECK_OK(tutti_destroy(odd));
}

/* Rank 0 waits for 1 and that for 2 in one communicator, and 2 for 0 in another. */
static void two_waits_in_one_communicator(const rank_context *self)
{
    tutti_comm *first = split(self, true);
    tutti_comm *second = split(self, true);
    CHECK_STATUS(receive_one(self->rank == 2 ? second : first, (self->rank + 1) % 3),
                 TUTTI_ERR_MISMATCH);
    CHECK_FAULT(first, poll_until_failure(first), TUTTI_ERR_MISMATCH, RANK(3) - 1, CYCLE);
    CHECK_FAULT(second, poll_until_failure(second), TUTTI_ERR_MISMATCH, RANK(0) | RANK(2), CYCLE);
    shrink_and_sum(first);
    shrink_and_sum(second);
}

/* Rank 0's group has ended on one of its communicators, which is then no part of the cycle. */
static void through_a_group(const rank_context *self)
{
    tutti_comm *done = split(self, true);
    tutti_comm *stuck = split(self, true);
    tutti_comm *third = split(self, true);
    if (self->rank == 1)
        CHECK_OK(tutti_barrier(done, TUTTI_HOST));
    CHECK_STATUS(self->rank == 0 ? barriers_in_a_group(done, stuck) : checked_sum(third, 1),
                 TUTTI_ERR_MISMATCH);
    CHECK_FAULT(stuck, tutti_poll(stuck), TUTTI_ERR_MISMATCH, RANK(0) | RANK(1), CYCLE);
    CHECK_FAULT(third, tutti_poll(third), TUTTI_ERR_MISMATCH, RANK(0) | RANK(1), CYCLE);
    CHECK_OK(checked_sum(done, 1));
    CHECK_OK(tutti_destroy(done));
    shrink_and_sum(stuck);
    shrink_and_sum(third);
}

#define MAX_PREEMPTIONS 30

static _Atomic uint64_t *stall_version;

/* As if the waiting thread lost its core halfway through a report of its stall. */
static void preempt_report(int signal)
{
    (void)signal;
    static int preemptions;
    CHECK(++preemptions <= MAX_PREEMPTIONS);
    uint64_t version = atomic_fetch_or(stall_version, 1);
    sleep_ms(3 * TT_TICK / TT_MILLISECOND);
    atomic_store(stall_version, version);
}

static void reports_are_preempted(const rank_context *self)
{
    tutti_comm *comms[2] = {split(self, true), split(self, true)};
    tutti_comm *own = comms[self->rank];
    stall_version = own->team.own->stalls[TT_STALL_HOST].words;
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = preempt_report}, NULL) == 0);
    struct timeval within_the_timeout = {.tv_sec = 1};
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){within_the_timeout, within_the_timeout},
                    NULL) == 0);
    CHECK_FAULT(own, tutti_barrier(own, TUTTI_HOST), TUTTI_ERR_MISMATCH, RANK(0) | RANK(1), CYCLE);
    CHECK(signal(SIGALRM, SIG_IGN) != SIG_ERR);
    CHECK_STATUS(tutti_poll(comms[1 - self->rank]), TUTTI_ERR_MISMATCH);
    shrink_and_sum(comms[0]);
    shrink_and_sum(comms[1]);
}

/* ---- Cycles that are named, and are no error ---- */

static void *barrier_in(void *comm)
{
    CHECK_OK(tutti_barrier(comm, TUTTI_HOST));
    return NULL;
}

static void *skip_in(void *comm)
{
    CHECK_OK(tutti_skip(comm, NULL));
    return NULL;
}

static void in_a_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static void note_cycle(void *found, const tutti_sighting *sighting)
{
    if (sighting->pid == getpid() && strstr(sighting->circle, "which is the first"))
        *(bool *)found = true;
}

/* Until tutti_survey has shown a cycle for longer than the timeout. */
static void outlast_cycle(void)
{
    for (bool found = false; !found; sleep_ms(100))
        CHECK_OK(tutti_survey(note_cycle, &found));
    sleep_ms(LONGER_THAN_THE_TIMEOUT_MS);
}

static void *barrier_after_cycle(void *comm)
{
    outlast_cycle();
    return barrier_in(comm);
}

static void *abort_after_cycle(void *comm)
{
    outlast_cycle();
    CHECK_OK(tutti_abort(comm));
    return NULL;
}

static void check_log(const char *ending)
{
    const char *log = log_release();
    const char *warning = strstr(log, "warning: " CYCLE "rank 0 (pid ");
    CHECK_CONTAINS(log, ending);
    if (!warning || strstr(warning + 1, "warning: " CYCLE))
        FAIL("the cycle is not logged exactly once: %s", log);
    CHECK_CONTAINS(warning, ": barrier() on communicator ");
    CHECK_CONTAINS(warning, " for rank 1, which as rank 1 (pid ");
}

static void is_logged_first(const rank_context *self)
{
    tutti_comm *comms[2] = {split(self, true), split(self, true)};
    log_capture();
    tutti_status status = tutti_barrier(comms[self->rank], TUTTI_HOST);
    poll_until_failure(comms[1 - self->rank]);
    check_log("; this becomes an error after " PEER_TIMEOUT_TEXT " s");
    CHECK_STATUS(status, TUTTI_ERR_MISMATCH);
    shrink_and_sum(comms[0]);
    shrink_and_sum(comms[1]);
}

/* On rank 0, the second communicator's calls are made by threads that come and go. */
static void another_thread_has_used_one(const rank_context *self)
{
    tutti_comm *first = split(self, true);
    tutti_comm *second = split(self, true);
    void *(*use)(void *) = job_argument(self) & SKIPPED_BEFORE ? skip_in : barrier_in;
    if (self->rank == 0)
        in_a_thread(use, second);
    else
        use(second);
    if (job_argument(self) & USED_BEFORE)
        barrier_in(second);
    log_capture();
    pthread_t thread;
    if (self->rank == 0)
        CHECK(pthread_create(&thread, NULL, barrier_after_cycle, second) == 0);
    tutti_status status = self->rank == 0 ? TUTTI_OK : tutti_barrier(second, TUTTI_HOST);
    status = status == TUTTI_OK ? tutti_barrier(first, TUTTI_HOST) : status;
    check_log("; this is no error, since another thread may yet make one of the calls");
    CHECK_OK(status);
    CHECK(self->rank != 0 || pthread_join(thread, NULL) == 0);
    CHECK_OK(tutti_destroy(first));
    CHECK_OK(tutti_destroy(second));
}

static void without_a_peer_timeout(const rank_context *self)
{
    tutti_comm *comms[2] = {split(self, true), split(self, true)};
    log_capture();
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, abort_after_cycle, comms[self->rank]) == 0);
    tutti_status status = tutti_barrier(comms[self->rank], TUTTI_HOST);
    check_log("; this is no error, since the peer timeout is 0");
    CHECK_STATUS(status, TUTTI_ERR_ABORTED);
    CHECK(pthread_join(thread, NULL) == 0);
    shrink_and_sum(comms[0]);
    shrink_and_sum(comms[1]);
}

/* ---- No cycles: these have two communicators of all ranks, and log nothing ---- */

typedef void healthy_body(const rank_context *self, tutti_comm *first, tutti_comm *second);

static void be_late(void)
{
    sleep_ms(LONGER_THAN_THE_TIMEOUT_MS);
}

static void requests_in_opposite_orders(const rank_context *self, tutti_comm *first,
                                        tutti_comm *second)
{
    tutti_request *request = start_barrier(self->rank ? first : second);
    be_late();
    barrier_in(self->rank ? second : first);
    CHECK_OK(tutti_wait(request));
}

static void request_against_a_call(const rank_context *self, tutti_comm *first, tutti_comm *second)
{
    if (self->rank == 1) {
        barrier_in(second);
        barrier_in(first);
        return;
    }
    tutti_request *request = start_barrier(first);
    for (double began = seconds_now(); seconds_now() - began < LONGER_THAN_THE_TIMEOUT_MS / 1e3;) {
        CHECK_STATUS(tutti_test(request), TUTTI_IN_PROGRESS);
        sleep_ms(20);
    }
    barrier_in(second);
    CHECK_OK(tutti_wait(request));
}

static void groups_in_opposite_orders(const rank_context *self, tutti_comm *first,
                                      tutti_comm *second)
{
    if (self->rank == 2)
        be_late();
    CHECK_OK(self->rank ? barriers_in_a_group(first, second) : barriers_in_a_group(second, first));
}

static void group_against_calls(const rank_context *self, tutti_comm *first, tutti_comm *second)
{
    if (self->rank == 0) {
        CHECK_OK(barriers_in_a_group(first, second));
        return;
    }
    if (self->rank == 2)
        be_late();
    barrier_in(second);
    barrier_in(first);
}

/* Rank 1 waits for a call of rank 0's that is queued, behind one that waits for the late rank. */
static void call_is_queued(const rank_context *self, tutti_comm *first, tutti_comm *second)
{
    tutti_request *requests[2];
    int value;
    if (self->rank == 0) {
        for (int i = 0; i < 2; i++) {
            CHECK_OK(tutti_group_begin());
            CHECK_OK(i ? send_one(first, 1)
                       : tutti_recv(first, &value, 1, TUTTI_I32, 2, TUTTI_HOST));
            CHECK_OK(tutti_group_end_async(&requests[i]));
        }
        CHECK_OK(receive_one(second, 1));
        CHECK_OK(tutti_wait(requests[0]));
        CHECK_OK(tutti_wait(requests[1]));
    } else if (self->rank == 1) {
        CHECK_OK(receive_one(first, 0));
        CHECK_OK(send_one(second, 0));
    } else {
        be_late();
        CHECK_OK(send_one(first, 0));
    }
}

/* Rank 0 waits for a request that has ended on `first`, where a later one waits for rank 1. */
static void later_request_is_stalled(const rank_context *self, tutti_comm *first,
                                     tutti_comm *second)
{
    int values[3];
    if (self->rank == 0) {
        tutti_request *requests[2];
        CHECK_OK(tutti_group_begin());
        CHECK_OK(tutti_recv(first, &values[0], 1, TUTTI_I32, 1, TUTTI_HOST));
        CHECK_OK(tutti_recv(second, &values[1], 1, TUTTI_I32, 2, TUTTI_HOST));
        CHECK_OK(tutti_group_end_async(&requests[0]));
        CHECK_OK(tutti_group_begin());
        CHECK_OK(tutti_recv(first, &values[2], 1, TUTTI_I32, 1, TUTTI_HOST));
        CHECK_OK(tutti_group_end_async(&requests[1]));
        CHECK_OK(tutti_wait(requests[0]));
        CHECK_OK(send_one(self->comm, 1));
        CHECK_OK(tutti_wait(requests[1]));
    } else if (self->rank == 1) {
        CHECK_OK(send_one(first, 0));
        CHECK_OK(receive_one(self->comm, 0));
        CHECK_OK(send_one(first, 0));
    } else {
        be_late();
        CHECK_OK(send_one(second, 0));
    }
}

/* Rank 0 has not begun the broadcast, and rank 1 can end it without that. */
static void root_is_late(const rank_context *self, tutti_comm *first, tutti_comm *second)
{
    int value = self->rank;
    if (self->rank == 0)
        CHECK_OK(receive_one(second, 1));
    if (self->rank == 2)
        be_late();
    CHECK_OK(tutti_broadcast(first, &value, &value, 1, TUTTI_I32, 2, TUTTI_HOST));
    CHECK(value == 2);
    if (self->rank == 1)
        CHECK_OK(send_one(second, 0));
}

/* At any moment all but one rank wait, each for the one before. */
static void slow_token_ring(const rank_context *self, tutti_comm *first, tutti_comm *second)
{
    tutti_comm *in = self->rank % 2 ? first : second;
    tutti_comm *out = self->rank % 2 ? second : first;
    int before = (self->rank + self->size - 1) % self->size;
    for (int lap = 0; lap < 3; lap++) {
        if (lap > 0 || self->rank > 0)
            CHECK_OK(receive_one(in, before));
        sleep_ms(200);
        CHECK_OK(send_one(out, (self->rank + 1) % self->size));
    }
    if (self->rank == 0)
        CHECK_OK(receive_one(in, before));
}

static void *sum_late(void *comm)
{
    be_late();
    CHECK_OK(checked_sum(comm, 1));
    return NULL;
}

static void *sum_now(void *comm)
{
    CHECK_OK(checked_sum(comm, 1));
    return NULL;
}

/* Each rank has a thread for each communicator, and another of the two is late on each. */
static void thread_for_each(const rank_context *self, tutti_comm *first, tutti_comm *second)
{
    pthread_t threads[2];
    CHECK(pthread_create(&threads[0], NULL, self->rank ? sum_late : sum_now, first) == 0);
    CHECK(pthread_create(&threads[1], NULL, self->rank ? sum_now : sum_late, second) == 0);
    CHECK(pthread_join(threads[0], NULL) == 0 && pthread_join(threads[1], NULL) == 0);
}

static void *abort_soon(void *comm)
{
    sleep_ms(400);
    CHECK_OK(tutti_abort(comm));
    return NULL;
}

/* A failed communicator keeps the stall in which it failed, though that thread has gone on. */
static void failure_and_shrink(const rank_context *self, tutti_comm *first, tutti_comm *second)
{
    tutti_comm *failing = split(self, true);
    if (self->rank == 2)
        abort_soon(failing);
    if (self->rank == 0) {
        CHECK_STATUS(receive_one(failing, 1), TUTTI_ERR_ABORTED);
        job_raise_flag(self, FAILED);
        be_late();
        CHECK_OK(send_one(second, 1));
    }
    if (self->rank == 1) {
        job_wait_flag(self, FAILED, 1);
        CHECK_OK(receive_one(second, 0));
    }
    shrink_and_sum(failing);
    barrier_in(first);
}

static const struct {
    healthy_body *body;
    int ranks;
} healthy_jobs[] = {{requests_in_opposite_orders, 2},
                    {request_against_a_call, 2},
                    {groups_in_opposite_orders, 3},
                    {group_against_calls, 3},
                    {call_is_queued, 3},
                    {later_request_is_stalled, 3},
                    {root_is_late, 3},
                    {slow_token_ring, 4},
                    {thread_for_each, 2},
                    {failure_and_shrink, 3}};

static void healthy_job(const rank_context *self)
{
    tutti_comm *first = split(self, true);
    tutti_comm *second = split(self, true);
    log_capture();
    healthy_jobs[job_argument(self)].body(self, first, second);
    const char *logged = log_release();
    if (*logged)
        FAIL("a healthy job logged: %s", logged);
    CHECK_OK(checked_sum(first, 1));
    CHECK_OK(checked_sum(second, 1));
    CHECK_OK(tutti_destroy(first));
    CHECK_OK(tutti_destroy(second));
}

/* One thread makes all ranks, runs the first itself, and leaves the second to one that is late. */
static void creator_is_one_of_the_ranks(const rank_context *self)
{
    tutti_comm *ranks[2];
    CHECK_OK(tutti_group_begin());
    for (int rank = 0; rank < 2; rank++)
        CHECK_OK(tutti_init_rank(&ranks[rank], self->id, rank, 2, NULL));
    CHECK_OK(tutti_group_end());
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, sum_late, ranks[1]) == 0);
    sum_now(ranks[0]);
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK_OK(tutti_destroy(ranks[0]));
    CHECK_OK(tutti_destroy(ranks[1]));
}

int main(void)
{
    static const long variants[] = {CALL | BARRIER,
                                    CALL | SUM | UNRELATED,
                                    CALL | RECEIVE | USED_BEFORE,
                                    CALL | SEND,
                                    GROUP | RECEIVE | UNRELATED,
                                    WAIT | SUM | USED_BEFORE,
                                    SYNC | BARRIER | UNRELATED,
                                    LATER_CALL | RECEIVE};
    set_setting("TUTTI_PEER_TIMEOUT", PEER_TIMEOUT_TEXT);
    /* Under a sanitizer, or with rxm clearing its buffers, so many jobs would keep each other's
     * ranks from a core for longer than the timeout. */
    if (!UNDER_SANITIZER && !ranks_use_network())
        jobs_set_limit(MAX_JOBS_AT_ONCE);
    /* More waits than a chain has entries. As threads, the ranks pass it on several times a tick.
     */
    if (!ranks_use_network())
        START_JOB(ring_of_pairs, 40, .as_threads = true);
    START_JOB(ring_of_pairs, 6);
    for (size_t i = 0; i < COUNT_OF(variants); i++)
        START_JOB(opposite_orders, 2, .argument = variants[i]);
    START_JOB(opposite_orders, 2, .argument = CALL | BARRIER | UNRELATED, .as_threads = true);
    START_JOB(opposite_orders, 2, .argument = WAIT | RECEIVE, .as_threads = true);
    if (!ranks_use_network())
        START_JOB(opposite_orders, 2, .argument = CALL | BARRIER | AMONG_IDLE);
    START_JOB(with_bystanders, 5);
    START_JOB(two_waits_in_one_communicator, 3);
    START_JOB(through_a_group, 2);
    START_JOB(reports_are_preempted, 2);

    set_setting("TUTTI_LOG", "warn");
    START_JOB(is_logged_first, 2);
    START_JOB(another_thread_has_used_one, 2);
    START_JOB(another_thread_has_used_one, 2, .argument = USED_BEFORE);
    START_JOB(another_thread_has_used_one, 2, .argument = SKIPPED_BEFORE);
    for (size_t i = 0; i < COUNT_OF(healthy_jobs); i++)
        START_JOB(healthy_job, healthy_jobs[i].ranks, .argument = (long)i);
    START_JOB(creator_is_one_of_the_ranks, 1, .no_comm = true);
    set_setting("TUTTI_PEER_TIMEOUT", "0");
    START_JOB(without_a_peer_timeout, 2);
    jobs_wait();
    return 0;
}
