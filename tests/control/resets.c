/* A broken control connection is no fault, and hides none. */
#include "support/resets.h"

#include <linux/filter.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "support/jobs.h"

#define MAX_DESCRIPTOR 1024

static void start_resets(const rank_context *self)
{
    resets_start_easing((uint64_t)(job_argument(self) * RANKS_LIMIT + self->rank),
                        500L * self->size, 50);
}

static tutti_comm *join(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    return comm;
}

static void check_recv_fails(tutti_comm *comm, int from, const char *words)
{
    CHECK_FAULT(comm, tutti_recv(comm, &(int){0}, 1, TUTTI_I32, from, TUTTI_HOST),
                TUTTI_ERR_PEER_LOST, RANK(from), words);
}

/* The last rank is late, so that the others wait in the tree. */
static void during_init(const rank_context *self)
{
    start_resets(self);
    sleep_ms(self->rank == self->size - 1 ? 300 : 0);
    tutti_comm *comm = join(self);
    CHECK_OK(checked_sum(comm, 5));
    resets_stop();
    CHECK_OK(tutti_destroy(comm));
}

/* Each shrink leaves out the last rank, and the old communicators go on sharing the sockets. */
static void during_shrinks(const rank_context *self)
{
    tutti_comm *comms[RANKS_LIMIT] = {join(self)};
    int count = 1;
    start_resets(self);
    for (int last = self->size - 1; last > self->rank; last--) {
        CHECK_OK(tutti_shrink(comms[count - 1], &last, 1, &comms[count]));
        CHECK(tutti_size(comms[count]) == last && tutti_rank(comms[count]) == self->rank);
        count++;
    }
    ranks_barrier(self);
    while (count > 0)
        CHECK_OK(tutti_destroy(comms[--count]));
    resets_stop();
}

static void during_splits(const rank_context *self)
{
    tutti_comm *parts[4];
    start_resets(self);
    for (int i = 0; i < (int)COUNT_OF(parts); i++)
        CHECK_OK(tutti_split(self->comm, self->rank % (1 + i % 2), 0, &parts[i], NULL));
    for (int i = 0; i < (int)COUNT_OF(parts); i++) {
        CHECK_OK(checked_sum(parts[i], 5));
        CHECK_OK(tutti_destroy(parts[i]));
    }
    resets_stop();
}

static void as_a_rank_leaves(const rank_context *self)
{
    tutti_comm *comm = join(self);
    ranks_barrier(self);
    if (self->rank == 1) {
        if (job_argument(self) % 2 == 0)
            resets_all();
        CHECK_OK(tutti_destroy(comm));
        return;
    }
    for (long i = 0; i < job_argument(self); i++) {
        resets_all();
        sleep_microseconds(200);
    }
    check_recv_fails(comm, 1, "it destroyed its communicator");
    CHECK_OK(tutti_destroy(comm));
}

static void outlast_peer_timeout(const rank_context *self)
{
    sleep_ms(PEER_TIMEOUT_MS + 700);
    CHECK_OK(tutti_poll(self->comm));
    ranks_barrier(self);
}

/* One survivor is a majority only if the other is known to be dead. */
static void before_a_death(const rank_context *self)
{
    CHECK(self->rank == 1 || resets_all() > 0);
    outlast_peer_timeout(self);
    if (self->rank == 1)
        raise(SIGKILL);
    CHECK_FAULT(self->comm, poll_until_failure(self->comm), TUTTI_ERR_PEER_LOST, RANK(1),
                "was killed");
    tutti_comm *alone;
    CHECK_OK(tutti_shrink(self->comm, NULL, 0, &alone));
    CHECK_OK(tutti_destroy(alone));
}

/* The argument is the signal that ends the stop, or 0 if it is to outlast the peer timeout. */
static void of_a_stopped_rank(const rank_context *self)
{
    ranks_barrier(self);
    int signal = (int)job_argument(self);
    if (self->rank == 1) {
        raise(SIGSTOP);
    } else {
        job_wait_stopped(self, 1);
        CHECK(resets_all() > 0);
        sleep_ms(500);
        CHECK_OK(tutti_poll(self->comm));
        if (signal == 0)
            check_recv_fails(self->comm, 1, "stopped or frozen");
        job_signal_rank(self, 1, signal ? signal : SIGKILL);
    }
    if (signal == SIGCONT) {
        outlast_peer_timeout(self);
    } else if (signal == SIGKILL) {
        /* A firewall that rejects connections would look the same, so there is no majority. */
        check_recv_fails(self->comm, 1, "has gone, or a firewall rejects connections");
        CHECK_STATUS(tutti_shrink(self->comm, NULL, 0, &(tutti_comm *){NULL}), TUTTI_ERR_PEER_LOST);
    }
}

/* As if a firewall had forgotten the connections, and dropped their packets. */
static void without_a_reset(const rank_context *self)
{
    ranks_barrier(self);
    struct sock_fprog drop_all = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0)};
    int count = 0;
    for (int descriptor = 3; descriptor < MAX_DESCRIPTOR && self->rank == 1; descriptor++) {
        struct sockaddr_storage peer = {0};
        if (getpeername(descriptor, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0 &&
            peer.ss_family != AF_UNIX)
            count += setsockopt(descriptor, SOL_SOCKET, SO_ATTACH_FILTER, &drop_all,
                                sizeof drop_all) == 0;
    }
    CHECK(count > 0 || self->rank != 1);
    sleep_ms(PEER_TIMEOUT_MS);
    outlast_peer_timeout(self);
}

/* Rank 1 has dialled rank 0, its parent in the tree. The argument ends its stop. */
static void of_a_rank_stopped_in_init(const rank_context *self)
{
    bool is_killed = job_argument(self) == SIGKILL;
    tutti_config config = TUTTI_CONFIG_INIT;
    config.nonblocking = 1;
    tutti_comm *comm;
    if (self->rank == 2) {
        job_wait_flag(self, 0, 1);
        if (is_killed)
            return;
    }
    sleep_ms(self->rank == 1 ? 500 : 0);
    CHECK_STATUS(tutti_init_rank(&comm, self->id, self->rank, 3, &config), TUTTI_IN_PROGRESS);
    if (self->rank == 0) {
        sleep_ms(1500);
        job_stop_rank(self, 1);
        CHECK(resets_all() > 0);
        sleep_ms(300);
        CHECK_STATUS(tutti_poll(comm), TUTTI_IN_PROGRESS);
        job_signal_rank(self, 1, (int)job_argument(self));
        job_raise_flag(self, 0);
    }
    tutti_status status;
    while ((status = tutti_poll(comm)) == TUTTI_IN_PROGRESS)
        sleep_ms(10);
    if (is_killed)
        CHECK_FAULT(comm, status, TUTTI_ERR_PEER_LOST, RANK(1), "ended during init");
    else
        CHECK_OK(checked_sum(comm, 5));
    CHECK_OK(tutti_destroy(comm));
}

int main(int count, char **arguments)
{
    long seeds = count > 1 ? strtol(arguments[1], NULL, 10) : UNDER_SANITIZER ? 1 : 3;
    set_setting("TUTTI_TRANSPORT", "tcp");
    jobs_set_limit(MAX_JOBS_AT_ONCE); /* these mostly sleep */
    for (int tls = 0; tls <= 1; tls++) {
        set_setting("TUTTI_TLS", tls ? "1" : "0");
        set_setting("TUTTI_PEER_TIMEOUT", "3");
        START_JOB(without_a_reset, 2);
        set_setting("TUTTI_PEER_TIMEOUT", PEER_TIMEOUT_TEXT);
        START_JOB(before_a_death, 2, .killed = RANK(1));
        START_JOB(of_a_stopped_rank, 2, .argument = SIGCONT);
        START_JOB(of_a_stopped_rank, 2, .argument = SIGKILL, .killed = RANK(1));
        START_JOB(of_a_stopped_rank, 2, .argument = 0, .killed = RANK(1));
        set_setting("TUTTI_PEER_TIMEOUT", NULL);
        START_JOB(of_a_rank_stopped_in_init, 3, .argument = SIGCONT, .no_comm = true);
        START_JOB(of_a_rank_stopped_in_init, 3, .argument = SIGKILL, .no_comm = true,
                  .killed = RANK(1));
    }
    jobs_wait();
    jobs_set_limit(UNDER_SANITIZER ? 2 : 4);
    for (int tls = 0; tls <= 1; tls++) {
        set_setting("TUTTI_TLS", tls ? "1" : "0");
        for (long seed = 0; seed < seeds; seed++) {
            START_JOB(during_init, 2 + (int)(seed * 3 % 7), .argument = seed, .no_comm = true);
            START_JOB(during_shrinks, 6, .argument = seed, .no_comm = true);
            START_JOB(during_splits, 4, .argument = seed);
            START_JOB(as_a_rank_leaves, 2, .argument = seed % 16, .no_comm = true);
        }
    }
    jobs_wait();
    return 0;
}
