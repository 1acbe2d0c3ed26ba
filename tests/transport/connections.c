/* Connections, descriptors, delivery and waiting, between live ranks. */
#include <sys/resource.h>

#include "transport/sockets.h"
#include "transport/traffic.h"

static void exchange(const rank_context *self, size_t bytes)
{
    case_run(self->comm, &(case_spec){CASE_SHIFT, TUTTI_U8, TUTTI_SUM, bytes, 1}, &memory_heap);
}

static void exchange_until_connections_are(const rank_context *self, size_t bytes, int wanted,
                                           bool each_time)
{
    for (int rounds = 0, reached = false; !reached; rounds++) {
        CHECK(rounds < 2000);
        sleep_microseconds(5000);
        if (each_time)
            sockets_reset_counts();
        exchange(self, bytes);
        reached = sockets_count(100 * KIB) == wanted;
        CHECK_OK(
            tutti_allreduce(self->comm, &reached, &reached, 1, TUTTI_I32, TUTTI_MIN, TUTTI_HOST));
    }
}

/* Both ranks dial in their first call, and are left with one connection for data. */
static void both_dial_at_once(const rank_context *self)
{
    ranks_barrier(self);
    exchange(self, 200 * KIB);
    exchange_until_connections_are(self, 200 * KIB, 1, true);
}

static void long_messages_take_stripes(const rank_context *self)
{
    traffic_connect_once(self->comm);
    exchange_until_connections_are(self, 4 * MIB, 5, false);
}

static void short_messages_share_a_write(const rank_context *self)
{
    enum { COUNT = 12 };
    check_usable(self->comm);
    message messages[COUNT];
    long before = sockets_writes();
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < COUNT; i++)
        messages[i] = (self->rank ? message_receive : message_send)(self->comm, !self->rank, i, 99);
    CHECK_OK(tutti_group_end());
    CHECK(sockets_writes() - before < COUNT / 2);
    for (int i = 0; i < COUNT; i++)
        message_finish(messages[i]);
}

enum { FEW_DESCRIPTORS = 62, MANY_RANKS = UNDER_SANITIZER ? 20 : RANKS_LIMIT };

static void all_to_all_with_few_descriptors(const rank_context *self)
{
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){FEW_DESCRIPTORS, FEW_DESCRIPTORS}) == 0);
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    case_run(comm, &(case_spec){CASE_ALLTOALLV, TUTTI_I32, TUTTI_SUM, 3000}, &memory_heap);
    /* Everybody dials a rank that is busy elsewhere, which then answers them all. */
    if (self->rank != 0) {
        message_finish(message_send(comm, 0, self->rank, 70000));
        message_finish(message_receive(comm, 0, self->rank, 10));
    }
    for (int peer = self->size - 1; self->rank == 0 && peer > 0; peer--)
        message_finish(message_receive(comm, peer, peer, 70000));
    for (int peer = 1; self->rank == 0 && peer < self->size; peer++)
        message_finish(message_send(comm, peer, peer, 10));
    check_usable(comm);
    CHECK_OK(tutti_destroy(comm));
}

int main(void)
{
    set_variable("TUTTI_TRANSPORT", "tcp");
    set_variable("TUTTI_STREAMS", "1");
    for (int i = 0; i < SCALED(12); i++)
        ranks_run(2, AS_PROCESSES, both_dial_at_once, NULL);
    ranks_run(2, AS_PROCESSES, short_messages_share_a_write, NULL);
    traffic_run_unjoined(MANY_RANKS, all_to_all_with_few_descriptors, NULL);
    traffic_check_lanes();
    set_variable("TUTTI_STREAMS", "3");
    traffic_check_lanes();
    ranks_run(2, AS_PROCESSES, long_messages_take_stripes, NULL);
    return 0;
}
