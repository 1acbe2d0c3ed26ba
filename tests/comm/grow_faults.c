/* Whoever dies or stops, and whenever in an admission, those who are left end up in one job.
 * Usage: test_comm_grow_faults [REPEATS] */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "comm/grow_steps.h"

#define MEMBERS 3
#define PROCESSES 5

enum { DONE, DIED };

/* Among the ranks that are present: one of them knows that the victim has died. */
#define AFTER_DEATH RANK(PROCESSES)

/* The victim dies as it is about to make its nth host call in the admission, or just after it. */
static int calls_left = -1;
static bool dies_after;
static int fatal_signal = SIGKILL;
static const rank_context *victim_self;

static void raise_fatal_signal(void)
{
    if (victim_self)
        job_raise_flag(victim_self, DIED);
    raise(fatal_signal);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
tutti_status __real_tt_comm_issue(tutti_comm *comm, void *call);
tutti_status __wrap_tt_comm_issue(tutti_comm *comm, void *call);

tutti_status __wrap_tt_comm_issue(tutti_comm *comm, void *call)
{
    bool is_due = calls_left >= 0 && calls_left-- == 0;
    if (is_due && !dies_after)
        raise_fatal_signal();
    tutti_status status = __real_tt_comm_issue(comm, call);
    if (is_due && dies_after)
        raise_fatal_signal();
    return status;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static tutti_comm *replace(tutti_comm *comm, tutti_comm *next)
{
    CHECK_OK(tutti_destroy(comm));
    return next;
}

/* As a program would: asks, and shrinks after any error, until just `expected` take part. */
static void settle(const rank_context *self, tutti_comm *comm, uint64_t expected)
{
    for (uint64_t present = 0; present != expected;) {
        tutti_comm *next = NULL;
        uint64_t own = RANK(self->rank) | (job_flag(self, DIED) ? AFTER_DEATH : 0);
        tutti_status status =
            tutti_allreduce(comm, &own, &present, 1, TUTTI_U64, TUTTI_BOR, TUTTI_HOST);
        if (status == TUTTI_OK && present != expected)
            status = tutti_grow(comm, 0, &next);
        if (status != TUTTI_OK) {
            CHECK(status == TUTTI_ERR_PEER_LOST || status == TUTTI_ERR_ABORTED);
            CHECK_OK(tutti_shrink(comm, NULL, 0, &next));
            present = 0;
        }
        comm = next ? replace(comm, next) : comm;
    }
    CHECK_OK(checked_sum(comm, 50000));
    /* The worker of a newcomer whose first admission has failed must outlast an idle moment. */
    for (int i = 0; i < 2; i++, sleep_ms(5)) {
        tutti_request *request;
        CHECK_OK(tutti_group_begin());
        CHECK_OK(tutti_barrier(comm, TUTTI_HOST));
        CHECK_OK(tutti_group_end_async(&request));
        CHECK_OK(tutti_wait(request));
    }
    CHECK_OK(tutti_destroy(comm));
}

/* The argument is 100 * the victim + the moment: one of its calls, or else a delay. */
#define CALL_MOMENTS 14

static void one_dies(const rank_context *self)
{
    int victim = (int)job_argument(self) / 100;
    int moment = (int)job_argument(self) % 100;
    tutti_comm *comm = self->rank < MEMBERS ? start_as_member(self, MEMBERS) : NULL;
    if (comm) {
        await_newcomer(comm);
        job_raise_flag(self, DONE);
        job_wait_flag(self, DONE, MEMBERS);
    }
    if (self->rank == victim)
        job_wait_flag(self, DONE, MEMBERS);
    if (self->rank == victim && moment < CALL_MOMENTS) {
        victim_self = self;
        calls_left = moment / 2;
        dies_after = moment % 2;
    } else if (self->rank == victim) {
        job_raise_flag(self, DIED);
        signal_self_after(SIGKILL, 1 + (moment - CALL_MOMENTS) * 300L);
    }
    if (!comm)
        CHECK_OK(tutti_join(&comm, self->id, NULL));
    /* Others that ended sooner could leave a victim that is a newcomer waiting for ever. */
    uint64_t others = (RANK(PROCESSES) - 1 - RANK(victim)) | AFTER_DEATH;
    settle(self, comm, self->rank == victim ? UINT64_MAX : others);
}

static void rank_0_is_replaced(const rank_context *self)
{
    tutti_comm *comm = NULL;
    if (self->rank < MEMBERS) {
        comm = start_as_member(self, MEMBERS);
        CHECK_OK(tutti_grow(comm, 0, &(tutti_comm *){NULL}));
        ranks_barrier(self);
        if (self->rank == 0)
            raise(SIGKILL);
        CHECK_FAULT(comm, sum_until_failure(comm), TUTTI_ERR_PEER_LOST, RANK(0), "rank 0");
        job_raise_flag(self, DONE);
        job_wait_flag(self, DONE, MEMBERS - 1);
    } else {
        ranks_barrier(self);
        job_wait_flag(self, DONE, MEMBERS - 1);
        CHECK_OK(tutti_join(&comm, self->id, NULL));
    }
    settle(self, comm, RANK(MEMBERS + 1) - 2);
}

/* It holds up no ask but the first, and is admitted once it goes on. */
static void newcomer_is_stopped(const rank_context *self)
{
    if (self->rank == MEMBERS) {
        CHECK_OK(tutti_destroy(start_as_newcomer(self->id)));
        return;
    }
    tutti_comm *comm = start_as_member(self, MEMBERS);
    if (self->rank == 0) {
        await_newcomer(comm);
        job_stop_rank(self, MEMBERS);
    }
    CHECK_OK(checked_sum(comm, 1));
    /* At a second for each, these would outlast the watchdog. */
    for (int step = 0; step < 500; step++) {
        tutti_comm *grown;
        CHECK_OK(tutti_grow(comm, 0, &grown));
        CHECK(!grown);
    }
    CHECK_OK(checked_sum(comm, 1));
    if (self->rank == 0)
        job_signal_rank(self, MEMBERS, SIGCONT);
    CHECK_OK(tutti_destroy(grow_once(comm, 0)));
}

/* As if a rank had been stopped between its connecting and its query. */
static void caller_never_asks(const rank_context *self)
{
    if (self->rank == 1) {
        CHECK_OK(tutti_destroy(start_as_newcomer(self->id)));
        return;
    }
    tutti_comm *comm = start_as_member(self, 1);
    await_newcomer(comm);
    call_newcomer(comm);
    CHECK_OK(tutti_destroy(grow_once(comm, 0)));
}

typedef struct {
    const rank_context *self;
    tutti_comm *comm;
} stop_watcher;

static void *abort_once_stopped(void *context)
{
    const stop_watcher *watcher = context;
    job_wait_stopped(watcher->self, 1);
    CHECK_OK(tutti_abort(watcher->comm));
    return NULL;
}

static void *time_out_once_stopped(void *context)
{
    const stop_watcher *watcher = context;
    job_wait_stopped(watcher->self, 2);
    CHECK_OK(tutti_set_timeout(watcher->comm, 0.2));
    return NULL;
}

/* It has finished its bootstrap. One member alone would have no majority against it. */
static void newcomer_stops_late(const rank_context *self)
{
    set_setting("TUTTI_PEER_TIMEOUT", job_argument(self) ? "0" : PEER_TIMEOUT_TEXT);
    tutti_comm *comm;
    if (self->rank == 1) {
        calls_left = 0;
        fatal_signal = SIGSTOP;
        CHECK_OK(tutti_destroy(start_as_newcomer(self->id)));
        return;
    }
    comm = start_as_member(self, 1);
    await_newcomer(comm);
    tutti_comm *next;
    if (job_argument(self)) {
        pthread_t thread;
        stop_watcher watcher = {self, comm};
        CHECK(pthread_create(&thread, NULL, abort_once_stopped, &watcher) == 0);
        CHECK_STATUS(tutti_grow(comm, 0, &next), TUTTI_ERR_ABORTED);
        CHECK(pthread_join(thread, NULL) == 0);
        CHECK_OK(tutti_shrink(comm, NULL, 0, &next));
        comm = replace(comm, next);
    } else {
        CHECK_OK(tutti_grow(comm, 0, &next));
        CHECK(!next);
    }
    job_signal_rank(self, 1, SIGCONT);
    CHECK_OK(tutti_destroy(grow_once(comm, 0)));
}

/* Rank 2 stops just before the agreement, in which the others time out. Their votes stand. */
static void agreement_times_out(const rank_context *self)
{
    tutti_comm *comm;
    if (self->rank == MEMBERS) {
        CHECK_OK(tutti_join(&comm, self->id, NULL));
    } else {
        comm = start_as_member(self, MEMBERS);
        await_newcomer(comm);
        calls_left = self->rank == 2 ? 4 : -1;
        dies_after = true;
        fatal_signal = SIGSTOP;
        pthread_t thread;
        stop_watcher watcher = {self, comm};
        CHECK(self->rank == 2 ||
              pthread_create(&thread, NULL, time_out_once_stopped, &watcher) == 0);
        tutti_comm *next;
        tutti_status status = tutti_grow(comm, 0, &next);
        if (self->rank != 2) {
            CHECK(status == TUTTI_ERR_TIMEOUT && pthread_join(thread, NULL) == 0);
            CHECK_OK(tutti_set_timeout(comm, 0));
            job_raise_flag(self, DONE);
            job_wait_flag(self, DONE, 2);
            job_signal_rank(self, 2, SIGCONT);
        }
        if (status != TUTTI_OK)
            CHECK_OK(tutti_shrink(comm, NULL, 0, &next));
        comm = replace(comm, next);
    }
    settle(self, comm, RANK(MEMBERS + 1) - 1);
}

/* It can be granted a rank, but shares no memory with a job that has no network. */
static void newcomer_cannot_reach(const rank_context *self)
{
    set_setting("TUTTI_PEER_TIMEOUT", PEER_TIMEOUT_TEXT);
    set_setting("TUTTI_TRANSPORT", "shm");
    tutti_comm *comm;
    if (self->rank == 1) {
        set_setting("TUTTI_MACHINE", "elsewhere");
        CHECK_STATUS(tutti_join(&comm, self->id, NULL), TUTTI_ERR_TIMEOUT);
        CHECK_CONTAINS(tutti_last_error(), "rank 0 did not join");
        job_raise_flag(self, DONE);
    } else {
        comm = start_as_member(self, 1);
        ask_in_vain_until(self, comm, DONE);
    }
    CHECK_OK(tutti_destroy(comm));
}

/* An error names a newcomer by a number that no earlier rank had. */
static void newcomer_is_named(const rank_context *self)
{
    tutti_comm *comm = self->rank < MEMBERS ? start_as_member(self, MEMBERS) : NULL;
    if (comm) {
        tutti_comm *next;
        tutti_status status = tutti_shrink(comm, (int[]){1}, 1, &next);
        CHECK_STATUS(status, self->rank == 1 ? TUTTI_ERR_ABORTED : TUTTI_OK);
        comm = replace(comm, next);
    }
    if (self->rank == 1)
        return;
    comm = comm ? grow_once(comm, 0) : start_as_newcomer(self->id);
    job_raise_flag(self, DONE);
    job_wait_flag(self, DONE, MEMBERS);
    if (self->rank == MEMBERS)
        raise(SIGKILL);
    CHECK_STATUS(sum_until_failure(comm), TUTTI_ERR_PEER_LOST);
    CHECK_CONTAINS(tutti_last_error(), "rank 2 (rank 3 of the original communicator)");
    CHECK_OK(tutti_destroy(comm));
}

int main(int argc, char **argv)
{
    set_setting("TUTTI_LOG", "off");
    jobs_set_limit(8);
    START_JOB(rank_0_is_replaced, MEMBERS + 1, .no_comm = true, .killed = RANK(0));
    START_JOB(newcomer_is_stopped, MEMBERS + 1, .no_comm = true);
    START_JOB(caller_never_asks, 2, .no_comm = true);
    START_JOB(newcomer_is_named, MEMBERS + 1, .no_comm = true, .killed = RANK(MEMBERS));
    START_JOB(newcomer_stops_late, 2, .no_comm = true, .argument = 0);
    START_JOB(newcomer_stops_late, 2, .no_comm = true, .argument = 1);
    START_JOB(agreement_times_out, MEMBERS + 1, .no_comm = true);
    if (!ranks_use_network())
        START_JOB(newcomer_cannot_reach, 2, .no_comm = true);
    static const int victims[] = {0, 2, MEMBERS};
    for (long repeats = argc > 1 ? strtol(argv[1], NULL, 10) : 1; repeats > 0; repeats--)
        for (int i = 0; i < 3; i++)
            for (int moment = 0; moment < CALL_MOMENTS + 10; moment++)
                START_JOB(one_dies, PROCESSES, .no_comm = true, .killed = RANK(victims[i]),
                          .argument = 100 * victims[i] + moment);
    jobs_wait();
    return 0;
}
