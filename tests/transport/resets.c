/* Connections that are reset between live ranks cost only time. TUTTI_TRANSPORT says over what. */
#include "support/resets.h"
#include "transport/sockets.h"
#include "transport/traffic.h"

#define TAGGED_SIZES 5

static const char *transport;
static bool is_over_tcp;

/* libfabric never frees its record of a half-made connection. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libfabric.so\n";
}

static void add_reconnects(void *total, const tutti_stat *row)
{
    if (strcmp(row->group, "reconnect") != 0 || strcmp(row->name, transport) != 0)
        return;
    ((tutti_stat *)total)->calls += row->calls;
    ((tutti_stat *)total)->bytes += row->bytes;
}

static tutti_stat reconnects_of(tutti_comm *comm)
{
    tutti_stat total = {0};
    CHECK_OK(tutti_stats(comm, add_reconnects, &total));
    return total;
}

static tutti_comm *join(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    return comm;
}

/* ---- At random moments ---- */

/* A collective runs while they are under way, and each buffer is spoilt as soon as it is free. */
static void shift_tagged(tutti_comm *comm, int round)
{
    static const size_t sizes[TAGGED_SIZES] = {1, 900, 40 * KIB, 300 * KIB, 3 * MIB};
    int rank = tutti_rank(comm);
    int size = tutti_size(comm);
    message out[TAGGED_SIZES];
    message in[TAGGED_SIZES];
    tutti_request *sends[TAGGED_SIZES];
    tutti_request *receives[TAGGED_SIZES];
    for (int i = 0; i < TAGGED_SIZES; i++) {
        size_t bytes = sizes[i];
        out[i] = (message){rank, (rank + 1) % size, round + i, bytes, malloc(bytes)};
        in[i] = (message){(rank + size - 1) % size, rank, round + i, bytes, malloc(bytes + 1)};
        CHECK(out[i].data && in[i].data);
        for (size_t at = 0; at < bytes; at++)
            out[i].data[at] = message_byte(&out[i], at);
        memset(in[i].data, MESSAGE_CANARY, bytes + 1);
        CHECK_OK(tutti_isend(comm, out[i].data, bytes, TUTTI_U8, out[i].to, i, &sends[i]));
        CHECK_OK(tutti_irecv(comm, in[i].data, bytes, TUTTI_U8, in[i].from, i, NULL, &receives[i]));
    }
    check_usable(comm);
    for (int i = 0; i < TAGGED_SIZES; i++) {
        CHECK_OK(tutti_wait(sends[i]));
        explicit_bzero(out[i].data, out[i].bytes);
        free(out[i].data);
    }
    for (int i = 0; i < TAGGED_SIZES; i++) {
        CHECK_OK(tutti_wait(receives[i]));
        message_finish(in[i]);
    }
}

typedef struct {
    long microseconds;
    int percent;
    uint64_t reconnects; /* that every rank must have had */
} storm;

/* The resets go on through the first dials, and through tutti_destroy. */
static void random_resets(const rank_context *self)
{
    const storm *planned = self->argument;
    tutti_comm *comm = join(self);
    ranks_barrier(self);
    resets_start((uint64_t)getpid(), planned->microseconds * (UNDER_SANITIZER ? 8 : 1),
                 planned->percent);
    for (int round = 0, has_enough = false; !has_enough; round++) {
        uint64_t random = random_fork(9, (uint64_t)round);
        for (int i = 0; i < 6; i++) {
            case_spec spec = case_draw(&random, CASE_KIND_COUNT, self->size, MIB);
            case_run(comm, &spec, &memory_guarded);
        }
        case_run(comm,
                 &(case_spec){CASE_ALLREDUCE, TUTTI_I64, TUTTI_SUM, 600000, .in_place = round % 2,
                              .seed = (uint64_t)round},
                 &memory_guarded);
        shift_tagged(comm, round);
        has_enough = reconnects_of(comm).calls >= planned->reconnects;
        CHECK_OK(
            tutti_allreduce(comm, &has_enough, &has_enough, 1, TUTTI_I32, TUTTI_MIN, TUTTI_HOST));
    }
    CHECK_OK(tutti_destroy(comm));
    CHECK(resets_stop() > 0);
}

/* ---- At the worst moments ---- */

static void reset_socket(int socket, void *start)
{
    (void)start;
    resets_one(socket);
}

/* What it has carried tells it from the control mesh's. */
static void find_data_socket(tutti_comm *comm)
{
    traffic_connect_once(comm);
    sockets_reset_counts();
    case_run(comm, &(case_spec){CASE_SHIFT, TUTTI_U8, TUTTI_SUM, 120 * KIB, 1}, &memory_heap);
    check_usable(comm);
}

typedef enum { COMPUTES, DESTROYS, EXITS } afterwards;

/* The sends have returned and their buffers are gone, but nothing has arrived. Over TCP, only
 * the receiver sees the reset. */
static void lost_after_the_last_call(const rank_context *self)
{
    afterwards then = *(const afterwards *)self->argument;
    tutti_comm *comm = join(self);
    /* Over libfabric, a send of over 8 KiB waits for its receiver. */
    size_t bytes = is_over_tcp ? 20 * KIB : 6 * KIB;
    find_data_socket(comm);
    ranks_barrier(self);
    if (self->rank == 1 || is_over_tcp)
        CHECK(sockets_visit(100 * KIB, sockets_drop_input) == 1);
    ranks_barrier(self);
    for (int i = 0; i < 2 && self->rank == 0; i++) {
        message sent = message_send(comm, 1, i, i ? 5 : bytes);
        explicit_bzero(sent.data, sent.bytes);
        free(sent.data);
    }
    ranks_barrier(self);
    if (self->rank == 0 && then == EXITS)
        exit(0);
    if (self->rank == 1) {
        sleep_microseconds(100000);
        sockets_visit(100 * KIB, reset_socket);
    }
    for (int i = 0; i < 2 && self->rank == 1; i++)
        message_finish(message_receive(comm, 0, i, i ? 5 : bytes));
    if (then == COMPUTES) {
        ranks_barrier(self);
        check_usable(comm);
        CHECK(reconnects_of(comm).calls > 0);
        CHECK(self->rank == 1 || reconnects_of(comm).bytes >= bytes + 5);
    }
    CHECK_OK(tutti_destroy(comm));
}

/* The sender's window is full, and the credits that would open it are lost. */
static void lost_credits(const rank_context *self)
{
    enum { WINDOW = 32 };
    tutti_comm *comm = self->comm;
    find_data_socket(comm);
    for (int i = 0; i < WINDOW / 2 && self->rank == 0; i++)
        message_finish(message_send(comm, 1, i, 8));
    if (self->rank == 0)
        CHECK(sockets_visit(100 * KIB, sockets_drop_input) == 1);
    ranks_barrier(self);
    for (int i = 0; i < WINDOW / 2 && self->rank == 1; i++)
        message_finish(message_receive(comm, 0, i, 8));
    ranks_barrier(self);
    sockets_visit(100 * KIB, reset_socket);
    for (int i = 0; i < WINDOW && self->rank == 0; i++)
        message_finish(message_send(comm, 1, i, 8));
    ranks_barrier(self);
    for (int i = 0; i < WINDOW && self->rank == 1; i++)
        message_finish(message_receive(comm, 0, i, 8));
}

/* No reset tells either end. */
static void forgotten_by_a_firewall(const rank_context *self)
{
    find_data_socket(self->comm);
    ranks_barrier(self);
    CHECK(sockets_visit(100 * KIB, sockets_drop_input) == 1);
    ranks_barrier(self);
    check_usable(self->comm);
    CHECK(reconnects_of(self->comm).calls > 0);
}

/* By then they are in the pool, from which another communicator would take them. */
static void idle_sockets_are_reset(const rank_context *self)
{
    tutti_comm *other;
    CHECK_OK(tutti_split(self->comm, 0, 0, &other, NULL));
    traffic_random(self->comm, 4, 4 * MIB);
    sleep_microseconds(1400000);
    ranks_barrier(self);
    CHECK(self->rank > 0 || resets_all() > 0);
    check_usable(other);
    check_usable(self->comm);
    CHECK_OK(tutti_destroy(other));
}

static void check_tcp(void)
{
    traffic_run_unjoined(2, random_resets, &(storm){3000, 50, SCALED(100)});
    traffic_run_unjoined(3, random_resets, &(storm){50000, 100, SCALED(40)});
    set_variable("TUTTI_STREAMS", "3");
    traffic_run_unjoined(4, random_resets, &(storm){40000, 30, SCALED(40)});
    traffic_run_unjoined(2, random_resets, &(storm){60000, 25, SCALED(20)});
    ranks_run(2, AS_PROCESSES, idle_sockets_are_reset, NULL);
    set_variable("TUTTI_TLS", "1");
    traffic_run_unjoined(3, random_resets, &(storm){60000, 30, SCALED(20)});
    set_variable("TUTTI_TLS", NULL);
    set_variable("TUTTI_STREAMS", "1");
    set_variable("TUTTI_PEER_TIMEOUT", "3");
    ranks_run(2, AS_PROCESSES, forgotten_by_a_firewall, NULL);
}

int main(void)
{
    CHECK((transport = getenv("TUTTI_TRANSPORT")));
    is_over_tcp = strcmp(transport, "tcp") == 0;
    CHECK(setenv("TUTTI_LOG", "error", false) == 0);
    set_variable("TUTTI_STREAMS", "1");
    for (afterwards then = COMPUTES; then <= EXITS; then++)
        traffic_run_unjoined(2, lost_after_the_last_call, &then);
    ranks_run(2, AS_PROCESSES, lost_credits, NULL);
    if (is_over_tcp) {
        check_tcp();
        return 0;
    }
    traffic_run_unjoined(2, random_resets, &(storm){100000, 100, SCALED(16)});
    traffic_run_unjoined(3, random_resets, &(storm){200000, 50, SCALED(12)});
    return 0;
}
