/* All of a process's communicators share its control sockets, and each still finds its own faults.
 */
#include <netinet/in.h>
#include <signal.h>
#include <sys/socket.h>

#include "support/jobs.h"

#define RANKS 3
#define COMMS 12
#define MAX_DESCRIPTOR 1024

/* Transports connect at their first message, so without calls these are all control sockets. */
static int count_tcp_sockets(void)
{
    int count = 0;
    for (int descriptor = 0; descriptor < MAX_DESCRIPTOR; descriptor++) {
        struct sockaddr_storage peer = {0};
        count +=
            getpeername(descriptor, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0 &&
            peer.ss_family != AF_UNIX;
    }
    return count;
}

/* A bootstrap's sockets close a moment after it. */
static void await_tcp_sockets(int most)
{
    for (double until = seconds_now() + 20; count_tcp_sockets() > most; sleep_ms(10))
        if (seconds_now() > until)
            FAIL("%d sockets are open, not %d", count_tcp_sockets(), most);
}

static tutti_comm *split(const rank_context *self)
{
    tutti_comm *part;
    CHECK_OK(tutti_split(self->comm, 0, self->rank, &part, NULL));
    return part;
}

static tutti_comm *join_new_id(const rank_context *self)
{
    tutti_id *id = job_shared(self);
    ranks_barrier(self);
    if (self->rank == 0)
        CHECK_OK(tutti_id_create(id));
    ranks_barrier(self);
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, id, self->rank, self->size, NULL));
    return comm;
}

static void communicators_share_sockets(const rank_context *self)
{
    tutti_comm *(*create)(const rank_context *) = job_argument(self) ? split : join_new_id;
    tutti_comm *comms[COMMS] = {create(self)};
    ranks_barrier(self);
    /* A split also sends data in the parent. */
    int most = job_argument(self) ? count_tcp_sockets() : 2 * (self->size - 1);
    for (int i = 1; i < COMMS; i++)
        comms[i] = create(self);
    await_tcp_sockets(most);
    ranks_barrier(self);

    /* The sockets outlive the communicator that they were dialled for. */
    for (int i = 0; i < COMMS; i++) {
        CHECK_OK(checked_sum(comms[i], 5));
        CHECK_OK(tutti_destroy(comms[i]));
    }
}

/* Only a socket that closes in good order shows a death, so nothing may lie unread in it. */
static void killed_among_splits(const rank_context *self)
{
    CHECK_OK(tutti_destroy(split(self)));
    if (self->rank == 1)
        signal_self_after(SIGKILL, job_argument(self));
    for (tutti_status status = TUTTI_OK; status == TUTTI_OK;) {
        tutti_comm *part = NULL;
        status = tutti_split(self->comm, 0, self->rank, &part, NULL);
        if (part)
            tutti_destroy(part);
    }
    CHECK_FAULT(self->comm, poll_until_failure(self->comm), TUTTI_ERR_PEER_LOST, RANK(1),
                "was killed");
    job_raise_flag(self, 0);
    job_wait_flag(self, 0, self->size - 1);
}

static void stopped_in_idle_communicators(const rank_context *self)
{
    tutti_comm *comms[] = {split(self), join_new_id(self), split(self)};
    CHECK_OK(tutti_destroy(comms[2]));
    comms[2] = self->comm;
    sleep_ms(2L * PEER_TIMEOUT_MS);
    for (int i = 0; i < 3; i++)
        CHECK_OK(tutti_poll(comms[i]));
    ranks_barrier(self);
    if (self->rank == 1)
        raise(SIGSTOP);
    for (int i = 0; i < 3; i++)
        CHECK_FAULT(comms[i], poll_until_failure(comms[i]), TUTTI_ERR_PEER_LOST, RANK(1),
                    "stopped");
    job_raise_flag(self, 0);
    job_wait_flag(self, 0, self->size - 1);
    if (self->rank == 0)
        job_signal_rank(self, 1, SIGKILL);
    for (int i = 0; i < 2; i++)
        CHECK_OK(tutti_destroy(comms[i]));
}

int main(void)
{
    set_setting("TUTTI_TRANSPORT", "tcp");
    jobs_set_limit(2);
    for (int tls = 0; tls <= 1; tls++) {
        set_setting("TUTTI_TLS", tls ? "1" : "0");
        set_setting("TUTTI_PEER_TIMEOUT", NULL);
        START_JOB(communicators_share_sockets, RANKS, .argument = true);
        START_JOB(communicators_share_sockets, RANKS, .argument = false);
        for (long delay = 1000; delay < 100000; delay = delay * 3 / 2)
            START_JOB(killed_among_splits, RANKS, .argument = delay, .killed = RANK(1));
        set_setting("TUTTI_PEER_TIMEOUT", PEER_TIMEOUT_TEXT);
        START_JOB(stopped_in_idle_communicators, RANKS, .killed = RANK(1));
    }
    jobs_wait();
    return 0;
}
