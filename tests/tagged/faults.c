/* Requests whose peers leave, crash, stop or are late. */
#include <math.h>
#include <signal.h>
#include <sys/wait.h>

#include "comm/comm.h"
#include "support/jobs.h"
#include "tagged/messages.h"

enum { DONE, FAILED };

static tutti_comm *own_communicator(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_OK(tutti_split(self->comm, 0, 0, &comm, NULL));
    return comm;
}

static void check_culprit(tutti_comm *comm, int rank)
{
    int culprit = -1;
    CHECK(tutti_faulty_ranks(comm, &culprit, 1) == 1 && culprit == rank);
}

static tutti_status receive_status(tutti_comm *comm, int peer)
{
    message one;
    receive_begin(&one, comm, 1, peer, 0);
    return message_end(&one);
}

/* What it sent first still arrives, and the other two go on. */
static void a_rank_leaves(const rank_context *self)
{
    tutti_comm *comm = own_communicator(self);
    if (self->rank == 2) {
        CHECK_OK(send_now(comm, 100, 0, 1, 3));
        CHECK_OK(tutti_destroy(comm));
        job_raise_flag(self, DONE);
        return;
    }
    job_wait_flag(self, DONE, 1);
    CHECK_STATUS(receive_status(comm, 2), TUTTI_ERR_PEER_LOST);
    CHECK_CONTAINS(tutti_last_error(), "rank 2 was lost: it destroyed its communicator; this stops "
                                       "irecv(count=1, u8, from=2, tag=0)");
    CHECK_STATUS(send_now(comm, 1, 2, 0, 0), TUTTI_ERR_PEER_LOST);
    if (self->rank == 0) {
        receive_now(comm, 100, 2, 1, 3);
        receive_now(comm, LONG_BYTES, 1, 0, 4);
        CHECK_STATUS(receive_status(comm, TUTTI_ANY_SOURCE), TUTTI_ERR_PEER_LOST);
        CHECK_CONTAINS(tutti_last_error(), "rank 1 was lost");
    } else {
        CHECK_OK(send_now(comm, LONG_BYTES, 0, 0, 4));
    }
    CHECK(tutti_faulty_ranks(comm, NULL, 0) == 0);
    CHECK_OK(tutti_destroy(comm));
}

/* As a long copy does, rank 0 stays in the transport without reading from the network. */
static void a_rank_leaves_during_a_call(const rank_context *self)
{
    tutti_comm *comm = own_communicator(self);
    if (self->rank == 1) {
        receive_now(comm, 1, 0, 1, 0);
        job_wait_flag(self, DONE, 1);
        CHECK_OK(send_now(comm, 1, 0, 0, 5));
    } else {
        CHECK_OK(send_now(comm, 1, 1, 1, 0));
        message one;
        receive_begin(&one, comm, 1, 1, 0);
        tt_remote_enter(comm->transport.remote);
        job_raise_flag(self, DONE);
        sleep_ms(900);
        tt_remote_leave(comm->transport.remote);
        receive_end(&one, 1, 1, 0, 5);
    }
    CHECK_OK(tutti_destroy(comm));
}

enum { NAMED, FROM_ANY, POLLED, SENDING, ANNOUNCED };

/* It matters to no request that does not need the rank. */
static void a_rank_crashes(const rank_context *self)
{
    long how = job_argument(self);
    message one;
    CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
    if (self->rank == 2) {
        if (how == ANNOUNCED)
            send_begin(&one, self->comm, LONG_BYTES, 0, 0, 0);
        sleep_ms(100);
        raise(SIGKILL);
    }
    if (self->rank == 1) {
        sleep_ms(900);
        CHECK_OK(send_now(self->comm, 1, 0, 9, 0));
        CHECK_STATUS(receive_status(self->comm, 0), TUTTI_ERR_PEER_LOST);
        check_culprit(self->comm, 2);
        job_raise_flag(self, FAILED);
        return;
    }
    receive_now(self->comm, 1, 1, 9, 0);
    if (how == SENDING)
        send_begin(&one, self->comm, LONG_BYTES, 2, 0, 0);
    else
        receive_begin(&one, self->comm, LONG_BYTES, how == FROM_ANY ? TUTTI_ANY_SOURCE : 2, 0);
    while (how == POLLED && tutti_test(one.request) == TUTTI_IN_PROGRESS)
        sleep_ms(1);
    CHECK_STATUS(message_end(&one), TUTTI_ERR_PEER_LOST);
    CHECK_CONTAINS(tutti_last_error(), "rank 2 was lost: its process");
    check_culprit(self->comm, 2);
    job_wait_flag(self, FAILED, 1);
}

static void a_rank_stops(const rank_context *self)
{
    CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
    if (self->rank == 0) {
        job_stop_rank(self, 1);
        CHECK_STATUS(receive_status(self->comm, 1), TUTTI_ERR_PEER_LOST);
        CHECK_CONTAINS(tutti_last_error(), "stopped or frozen");
        job_signal_rank(self, 1, SIGCONT);
        job_raise_flag(self, DONE);
    }
    job_wait_flag(self, DONE, 1);
}

static void an_abort_ends_all(const rank_context *self)
{
    message pending[3];
    receive_begin(&pending[0], self->comm, 1, TUTTI_ANY_SOURCE, 1);
    send_begin(&pending[1], self->comm, LONG_BYTES, 1 - self->rank, 2, 0);
    send_begin(&pending[2], self->comm, LONG_BYTES, self->rank, 3, 0);
    ranks_barrier(self);
    if (self->rank == 1)
        CHECK_OK(tutti_abort(self->comm));
    for (size_t i = 0; i < COUNT_OF(pending); i++) {
        CHECK_STATUS(message_end(&pending[i]), TUTTI_ERR_ABORTED);
        CHECK_CONTAINS(tutti_last_error(), "rank 1 aborted");
    }
    CHECK_STATUS(tutti_isend(self->comm, NULL, 0, TUTTI_U8, 0, 0, &pending[0].request),
                 TUTTI_ERR_ABORTED);
    tutti_comm *shrunk;
    CHECK_OK(tutti_shrink(self->comm, NULL, 0, &shrunk));
    CHECK_OK(send_now(shrunk, 5, 1 - self->rank, 2, 6));
    receive_now(shrunk, 5, 1 - self->rank, 2, 6);
    CHECK_OK(tutti_destroy(shrunk));
}

/* The buffers are freed at once, so a sanitizer sees any later use. */
static void a_crash_during_transfers(const rank_context *self)
{
    if (self->rank == 0)
        signal_self_after(SIGKILL, 300000);
    for (tutti_status status = TUTTI_OK; status == TUTTI_OK;) {
        message both[2] = {{malloc(LONG_BYTES)}, {calloc(LONG_BYTES, 1)}};
        int peer = 1 - self->rank;
        status = tutti_irecv(self->comm, both[0].data, LONG_BYTES, TUTTI_U8, peer, 0, NULL,
                             &both[0].request);
        tutti_isend(self->comm, both[1].data, LONG_BYTES, TUTTI_U8, peer, 0, &both[1].request);
        for (int i = 0; i < 2; i++) {
            if (both[i].request)
                status = message_end(&both[i]);
            else
                free(both[i].data);
        }
    }
    CHECK_STATUS(tutti_poll(self->comm), TUTTI_ERR_PEER_LOST);
    check_culprit(self->comm, 0);
}

static tutti_wait_advice stop_at_the_third(void *calls)
{
    return ++*(int *)calls == 3 ? TUTTI_WAIT_STOP : TUTTI_WAIT_ON;
}

/* Only a wait has a timeout: a receive may be pending for any time. */
static void timeouts(const rank_context *self)
{
    if (self->rank == 1) {
        job_wait_flag(self, FAILED, 1);
        return;
    }
    CHECK_OK(tutti_set_timeout(self->comm, 0.3));
    message one;
    receive_begin(&one, self->comm, 1, 1, 4);
    sleep_ms(600);
    int calls = 0;
    const tutti_wait_options harmless[] = {
        {sizeof *harmless, .limit = 0.01},
        {sizeof *harmless, .limit = 0.6, .timeout = INFINITY},
        {sizeof *harmless, .limit = 0.6, .background = 1},
        {sizeof *harmless, .timeout = 60, .check = stop_at_the_third, .context = &calls}};
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        CHECK_STATUS(tutti_wait_with(one.request, &harmless[i]), TUTTI_IN_PROGRESS);
    CHECK(calls == 3);
    CHECK_STATUS(message_end(&one), TUTTI_ERR_TIMEOUT);
    CHECK_CONTAINS(tutti_last_error(), "irecv(count=1, u8, from=1, tag=4) has waited");
    check_culprit(self->comm, 1);
    job_raise_flag(self, FAILED);
}

static void traffic_hides_no_late_rank(const rank_context *self)
{
    static char byte;
    tutti_request *request;
    if (self->rank == 0) {
        CHECK_OK(tutti_set_timeout(self->comm, 0.5));
        CHECK_OK(tutti_irecv(self->comm, &byte, 1, TUTTI_U8, 1, 1, NULL, &request));
        CHECK_STATUS(tutti_barrier(self->comm, TUTTI_HOST), TUTTI_ERR_TIMEOUT);
        CHECK_STATUS(tutti_wait(request), TUTTI_ERR_TIMEOUT);
        return;
    }
    /* These are eager for longer than the watchdog waits. */
    while (tutti_isend(self->comm, &byte, 1, TUTTI_U8, 0, 0, &request) == TUTTI_OK &&
           tutti_wait(request) == TUTTI_OK)
        sleep_ms(30);
}

/* Each rank's first message is received late, and its second never. */
static void destroy_completes_sends(const rank_context *self)
{
    tutti_comm *comm = own_communicator(self);
    int next = (self->rank + 1) % self->size;
    message sent[2];
    message unmatched;
    send_begin(&sent[0], comm, LONG_BYTES, next, 0, 8);
    send_begin(&sent[1], comm, LONG_BYTES, next, 1, 8);
    receive_begin(&unmatched, comm, 1, self->rank, 2);
    if (self->rank == 1)
        sleep_ms(300);
    receive_now(comm, LONG_BYTES, (self->rank + self->size - 1) % self->size, 0, 8);
    if (self->rank == 0) {
        tutti_request *late;
        CHECK_OK(tutti_finish_tagged(comm));
        CHECK_STATUS(tutti_isend(comm, NULL, 0, TUTTI_U8, 0, 0, &late), TUTTI_ERR_ARGUMENT);
    }
    CHECK_OK(tutti_destroy(comm));
    CHECK_OK(message_end(&sent[0]));
    CHECK_STATUS(message_end(&sent[1]), TUTTI_ERR_PEER_LOST);
    CHECK_STATUS(message_end(&unmatched), TUTTI_ERR_ABORTED);
}

static void finishing_refuses_messages(const rank_context *self)
{
    message one = {0};
    if (self->rank == 0)
        send_begin(&one, self->comm, LONG_BYTES, 1, 0, 0);
    CHECK_OK(tutti_finish_tagged(self->comm));
    CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
    if (self->rank == 1)
        return;
    CHECK_STATUS(message_end(&one), TUTTI_ERR_PEER_LOST);
    CHECK_CONTAINS(tutti_last_error(), "rank 1 is destroying its communicator");
}

static void a_rank_shrinks(const rank_context *self)
{
    if (self->rank == 2) {
        job_wait_flag(self, DONE, 2);
        return;
    }
    if (self->rank == 1)
        CHECK_STATUS(receive_status(self->comm, (int)job_argument(self)), TUTTI_ERR_ABORTED);
    tutti_comm *shrunk;
    CHECK_OK(tutti_shrink(self->comm, &(int){2}, 1, &shrunk));
    CHECK_OK(checked_sum(shrunk, 10));
    CHECK_OK(tutti_destroy(shrunk));
    job_raise_flag(self, DONE);
}

static void a_forked_child_cannot_wait(const rank_context *self)
{
    message one;
    receive_begin(&one, self->comm, 4, 0, 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK_STATUS(tutti_wait(one.request), TUTTI_ERR_ARGUMENT);
        CHECK_STATUS(tutti_cancel(one.request), TUTTI_ERR_ARGUMENT);
        CHECK_STATUS(tutti_isend(self->comm, NULL, 0, TUTTI_U8, 0, 0, &one.request),
                     TUTTI_ERR_ARGUMENT);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK_OK(send_now(self->comm, 4, 0, 0, 1));
    receive_end(&one, 4, 0, 0, 1);
}

int main(void)
{
    set_setting("TUTTI_LOG", "off");
    set_setting("TUTTI_PEER_TIMEOUT", PEER_TIMEOUT_TEXT);
    START_JOB(a_rank_stops, 2);
    set_setting("TUTTI_PEER_TIMEOUT", NULL);
    START_JOB(timeouts, 2);
    START_JOB(a_rank_leaves, 3);
    if (ranks_use_network())
        START_JOB(a_rank_leaves_during_a_call, 2);
    for (long how = NAMED; how <= ANNOUNCED; how++)
        START_JOB(a_rank_crashes, 3, .argument = how, .killed = 1 << 2);
    START_JOB(an_abort_ends_all, 2);
    START_JOB(a_crash_during_transfers, 2, .killed = 1);
    START_JOB(traffic_hides_no_late_rank, 2);
    START_JOB(destroy_completes_sends, 3);
    START_JOB(finishing_refuses_messages, 2);
    START_JOB(a_rank_shrinks, 3, .argument = 0);
    START_JOB(a_rank_shrinks, 3, .argument = TUTTI_ANY_SOURCE);
    START_JOB(a_forked_child_cannot_wait, 1);
    jobs_wait();
    return 0;
}
