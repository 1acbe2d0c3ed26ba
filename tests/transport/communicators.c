/* A process's communicators share its sockets, and an idle one holds none. */
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

#include "comm/comm.h"
#include "support/resources.h"
#include "transport/sockets.h"
#include "transport/traffic.h"

#define RANKS 3
#define THREADS 4
#define MANY (UNDER_SANITIZER ? 250 : 1000)

static void limit_descriptors(rlim_t count)
{
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){count, count}) == 0);
}

/* A communicator has an epoll descriptor for just as long as it has connections. */
static int count_epolls(void)
{
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        char path[32];
        char target[32] = "";
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
        count += readlink(path, target, sizeof target - 1) > 0 && strstr(target, "eventpoll");
    }
    return count;
}

static void await_idle(const rank_context *self)
{
    enum { EVENT_LOOPS = 2 };
    ranks_barrier(self);
    for (int waited = 0; count_epolls() > EVENT_LOOPS; waited++) {
        CHECK(waited < 3000);
        sleep_microseconds(20000);
    }
    ranks_barrier(self);
}

/* A message that strayed into another communicator would change the sum. */
static void use(tutti_comm *comm, int salt)
{
    int size = tutti_size(comm);
    int value = salt * 100 + tutti_rank(comm);
    CHECK_OK(tutti_allreduce(comm, &value, &value, 1, TUTTI_I32, TUTTI_SUM, TUTTI_HOST));
    CHECK(value == salt * 100 * size + size * (size - 1) / 2);
}

static tutti_comm *split(tutti_comm *parent, int key)
{
    tutti_comm *child;
    CHECK_OK(tutti_split(parent, 0, key, &child, NULL));
    return child;
}

static tutti_comm *make_from_new_id(tutti_comm *world)
{
    tutti_id id = {0};
    if (tutti_rank(world) == 0)
        CHECK_OK(tutti_id_create(&id));
    CHECK_OK(tutti_broadcast(world, &id, &id, sizeof id, TUTTI_U8, 0, TUTTI_HOST));
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, &id, tutti_rank(world), tutti_size(world), NULL));
    return comm;
}

static void many_under_the_limit(const rank_context *self)
{
    static tutti_comm *comms[MANY];
    limit_descriptors(UNDER_SANITIZER ? 256 : 1024);
    for (int i = 0; i < MANY; i++) {
        comms[i] = split(self->comm, (self->rank + i) % self->size);
        use(comms[i], i);
    }
    for (int i = 0; i < 2 * MANY; i++)
        use(comms[i % MANY], i);
    await_idle(self);
    use(comms[0], 1);
    for (int i = 0; i < MANY; i++)
        CHECK_OK(tutti_destroy(comms[i]));
}

/* Only rank 0 dials, so that the number of sockets is known. */
static void call_from_rank_0(tutti_comm *comm, size_t bytes)
{
    int rank = tutti_rank(comm);
    message_finish((rank ? message_receive : message_send)(comm, !rank, 1, bytes));
    message_finish((rank ? message_send : message_receive)(comm, !rank, 2, bytes));
}

static void make_two(const rank_context *self, tutti_comm *comms[2])
{
    for (int i = 0; i < 2; i++)
        comms[i] = make_from_new_id(self->comm);
    await_idle(self);
    call_from_rank_0(comms[0], MIB);
    await_idle(self);
}

static void destroy_two(tutti_comm *comms[2])
{
    for (int i = 0; i < 2; i++)
        CHECK_OK(tutti_destroy(comms[i]));
}

static void another_secret_reuses_the_socket(const rank_context *self)
{
    tutti_comm *comms[2];
    make_two(self, comms);
    /* Control connections for the address are made on first use. */
    call_from_rank_0(comms[1], MIB);
    await_idle(self);
    long opened = sockets_opened();
    for (int i = 0; i < 2; i++) {
        call_from_rank_0(comms[i], MIB);
        await_idle(self);
    }
    CHECK(sockets_opened() == opened);
    CHECK(sockets_count(MIB) == 1);
    /* A rank that destroys its last communicator closes the pooled socket at both ends. */
    ranks_barrier(self);
    destroy_two(comms);
}

/* As if a firewall had forgotten it. */
static void a_dead_pooled_socket_is_replaced(const rank_context *self)
{
    tutti_comm *comms[2];
    make_two(self, comms);
    if (self->rank == 1)
        CHECK(sockets_visit(MIB, sockets_drop_input) == 1);
    ranks_barrier(self);
    call_from_rank_0(comms[1], MIB);
    destroy_two(comms);
}

static void a_death_is_named_while_idle(const rank_context *self)
{
    call_from_rank_0(self->comm, 8);
    await_idle(self);
    if (self->rank == 1)
        raise(SIGKILL);
    CHECK_STATUS(tutti_barrier(self->comm, TUTTI_HOST), TUTTI_ERR_PEER_LOST);
    CHECK_CONTAINS(tutti_last_error(), "rank 1 was lost");
}

/* Otherwise it would keep the budget from the communicator that replaces it. */
static void a_failed_communicator_gives_up_its_sockets(const rank_context *self)
{
    tutti_comm *comm = split(self->comm, 0);
    use(comm, 0);
    ranks_barrier(self);
    if (self->rank == 0)
        CHECK_OK(tutti_abort(comm));
    if (self->rank == 1)
        CHECK_STATUS(tutti_barrier(comm, TUTTI_HOST), TUTTI_ERR_ABORTED);
    await_idle(self);
    CHECK_STATUS(tutti_barrier(comm, TUTTI_HOST), TUTTI_ERR_ABORTED);
    use(self->comm, 1);
    tutti_destroy(comm);
}

static void an_idle_receiver_takes_a_send(const rank_context *self)
{
    use(self->comm, 0);
    await_idle(self);
    if (self->rank == 0)
        message_finish(message_send(self->comm, 1, 0, 6 * MIB));
    await_idle(self);
    if (self->rank == 1)
        message_finish(message_receive(self->comm, 0, 0, 6 * MIB));
}

static void *receive_from_rank_1(void *comm)
{
    message_finish(message_receive(comm, 1, 3, 8));
    return NULL;
}

static int64_t await_stall(const tutti_comm *comm)
{
    const _Atomic uint64_t *words = comm->team.own->stalls[TT_STALL_HOST].words;
    tt_stall stall;
    for (int waited = 0; !tt_seqlock_read(words, &stall, sizeof stall) || stall.call.number == 0;
         waited++) {
        CHECK(waited < 60000);
        sleep_microseconds(1000);
    }
    return stall.since;
}

/* Timeouts count from the start of a stall, and a late peer is an idle one. */
static void a_stall_outlasts_its_connection(const rank_context *self)
{
    call_from_rank_0(self->comm, 8);
    if (self->rank == 1) {
        await_idle(self);
        ranks_barrier(self);
        message_finish(message_send(self->comm, 0, 3, 8));
        return;
    }
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, receive_from_rank_1, self->comm) == 0);
    int64_t since = await_stall(self->comm);
    await_idle(self);
    sleep_microseconds(20000);
    CHECK(await_stall(self->comm) == since);
    ranks_barrier(self);
    CHECK(pthread_join(thread, NULL) == 0);
}

static void await_threads(const rank_context *self, int count, bool sends)
{
    for (int rounds = 0, reached = false; !reached; rounds++) {
        CHECK(rounds < 3000);
        sleep_microseconds(20000);
        if (sends)
            call_from_rank_0(self->comm, 4 * MIB);
        reached = resources_count().threads == count;
        if (sends)
            CHECK_OK(tutti_allreduce(self->comm, &reached, &reached, 1, TUTTI_I32, TUTTI_MIN,
                                     TUTTI_HOST));
    }
}

static void stripes_close_and_come_back(const rank_context *self)
{
    use(self->comm, 0);
    await_idle(self);
    int threads = resources_count().threads;
    for (int i = 0; i < 2; i++) {
        await_threads(self, threads + 4, true);
        call_from_rank_0(self->comm, 4 * MIB);
        await_threads(self, threads, false);
        ranks_barrier(self);
    }
}

static void *continue_later(void *process)
{
    sleep_microseconds(1500000);
    CHECK(kill(*(pid_t *)process, SIGCONT) == 0);
    return NULL;
}

/* The peer is stopped for longer than the reuse of a pooled socket may take. */
static void a_slow_peer_opens_a_stripe_once(const rank_context *self)
{
    tutti_comm *comms[2];
    make_two(self, comms);
    pid_t peer = getpid();
    CHECK_OK(tutti_broadcast(self->comm, &peer, &peer, sizeof peer, TUTTI_U8, 1, TUTTI_HOST));
    for (int i = 0; i < 2; i++)
        call_from_rank_0(comms[i], 8);
    await_idle(self);
    call_from_rank_0(comms[1], 8);
    pthread_t thread;
    bool stops_peer = self->rank == 0;
    if (stops_peer) {
        CHECK(kill(peer, SIGSTOP) == 0);
        CHECK(pthread_create(&thread, NULL, continue_later, &peer) == 0);
        sleep_microseconds(50000);
    }
    call_from_rank_0(comms[1], 16 * MIB);
    if (stops_peer)
        CHECK(pthread_join(thread, NULL) == 0);
    await_idle(self);
    call_from_rank_0(comms[1], 8);
    destroy_two(comms);
}

enum { EACH = 10 };

static void *use_in_turn(void *comms)
{
    for (int i = 0; i < SCALED(10) * EACH; i++) {
        tutti_comm *comm = ((tutti_comm **)comms)[i % EACH];
        use(comm, i);
        case_run(comm,
                 &(case_spec){CASE_SHIFT, TUTTI_U8, TUTTI_SUM, 2 * KIB, 1, .seed = (uint64_t)i},
                 &memory_heap);
    }
    return NULL;
}

/* The budget holds about half of these communicators at a time. */
static void threads_compete_for_sockets(const rank_context *self)
{
    limit_descriptors(256);
    tutti_comm *comms[THREADS][EACH];
    for (int i = 0; i < THREADS * EACH; i++)
        comms[i / EACH][i % EACH] = split(self->comm, 0);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, use_in_turn, comms[i]) == 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    for (int i = 0; i < THREADS * EACH; i++)
        CHECK_OK(tutti_destroy(comms[i / EACH][i % EACH]));
}

int main(void)
{
    set_variable("TUTTI_TRANSPORT", "tcp");
    set_variable("TUTTI_STREAMS", "1");
    ranks_run(2, AS_PROCESSES, a_stall_outlasts_its_connection, NULL);
    ranks_run(RANKS, AS_PROCESSES, many_under_the_limit, NULL);
    ranks_run(2, AS_PROCESSES, a_dead_pooled_socket_is_replaced, NULL);
    ranks_run(2, AS_PROCESSES, an_idle_receiver_takes_a_send, NULL);
    ranks_run(RANKS, AS_PROCESSES, a_failed_communicator_gives_up_its_sockets, NULL);
    ranks_run_with(&(rank_options){2, AS_PROCESSES, .killed_ranks = 1 << 1},
                   a_death_is_named_while_idle);
    set_variable("TUTTI_STREAMS", "2");
    ranks_run(2, AS_PROCESSES, a_slow_peer_opens_a_stripe_once, NULL);
    for (int tls = 0; tls <= 1; tls++) {
        set_variable("TUTTI_TLS", tls ? "1" : "0");
        set_variable("TUTTI_STREAMS", "1");
        ranks_run(2, AS_PROCESSES, another_secret_reuses_the_socket, NULL);
        sockets_chop = true;
        ranks_run(RANKS, AS_PROCESSES, threads_compete_for_sockets, NULL);
        sockets_chop = false;
        set_variable("TUTTI_STREAMS", "3");
        ranks_run(2, AS_PROCESSES, stripes_close_and_come_back, NULL);
    }
    return 0;
}
