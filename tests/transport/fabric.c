/* The libfabric transport: its own tcp provider, and one that demands what RDMA providers do. */
#include <dlfcn.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>

#include "transport/strict_provider.h"
#include "transport/traffic.h"

#define MAX_DESCRIPTOR 256

static strict_counts *strict;

/* libfabric never frees its record of a half-made connection, which some of these tests leave. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libfabric.so\n";
}

static tutti_comm *join(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    return comm;
}

static void random_calls(const rank_context *self)
{
    traffic_random(self->comm, 24, 2 * MIB / (size_t)self->size);
}

static void refused(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_REFUSED(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL),
                  TUTTI_ERR_UNSUPPORTED, (const char *)self->argument);
    tutti_destroy(comm);
}

/* The provider's ports are this process's listening sockets. */
static int connect_to_own_ports(const char *words, int clients[MAX_DESCRIPTOR])
{
    int count = 0;
    for (int descriptor = 0; descriptor < MAX_DESCRIPTOR; descriptor++) {
        int listens = 0;
        struct sockaddr_in address = {0};
        getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
        getsockname(descriptor, (struct sockaddr *)&address, &(socklen_t){sizeof address});
        if (!listens || address.sin_family != AF_INET)
            continue;
        CHECK(address.sin_addr.s_addr == htonl(INADDR_LOOPBACK));
        int client = clients[count++] = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(connect(client, (struct sockaddr *)&address, sizeof address) == 0);
        CHECK(send(client, words, strlen(words), MSG_NOSIGNAL) >= 0);
    }
    return count;
}

static void stray_clients_do_no_harm(const rank_context *self)
{
    static const char *const openings[] = {"", "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"};
    for (size_t i = 0; i < COUNT_OF(openings); i++) {
        int clients[MAX_DESCRIPTOR];
        int count = connect_to_own_ports(openings[i], clients);
        CHECK(count > 0);
        traffic_random(self->comm, 4, 64 * KIB);
        while (count > 0)
            close(clients[--count]);
    }
    check_usable(self->comm);
}

/* The provider's and this test's, but not Tutti's own, which close on exec. */
static bool is_plain_socket(int descriptor)
{
    struct sockaddr_in address = {0};
    getsockname(descriptor, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return address.sin_family == AF_INET && fcntl(descriptor, F_GETFD) == 0;
}

static int count_plain_sockets(void)
{
    int count = 0;
    for (int descriptor = 0; descriptor < MAX_DESCRIPTOR; descriptor++)
        count += is_plain_socket(descriptor);
    return count;
}

/* Silent clients stand for peers that are half way through connecting. */
static void half_made_connections_are_closed(const rank_context *self)
{
    int before = count_plain_sockets();
    tutti_comm *comm = join(self);
    int clients[MAX_DESCRIPTOR];
    int count = connect_to_own_ports("", clients);
    /* The provider accepts the client before the peer, which connects later. */
    ranks_barrier(self);
    check_usable(comm);
    CHECK_OK(tutti_destroy(comm));
    CHECK(count > 0 && count_plain_sockets() == before + count);
    while (count > 0)
        CHECK(close(clients[--count]) == 0);
}

/* As on a real network, a long message then arrives bit by bit. */
static void shrink_send_buffers(void)
{
    for (int descriptor = 0; descriptor < MAX_DESCRIPTOR; descriptor++)
        if (is_plain_socket(descriptor))
            CHECK(setsockopt(descriptor, SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int)) == 0);
}

typedef struct {
    tutti_comm *comm;
    long delay;
    bool dies;
} interruption;

static void *interrupt(void *argument)
{
    const interruption *plan = argument;
    sleep_microseconds(plan->delay);
    if (plan->dies)
        raise(SIGKILL);
    tutti_abort(plan->comm);
    return NULL;
}

/* The last rank aborts a few times and then dies. rxm would send the shorter parts in segments, and
 * the longer ones by rendezvous. */
static void transfers_are_cut_short(const rank_context *self)
{
    enum { ROUNDS = 4, MOST_RANKS = 4, LONGEST = 240000 };
    static char in[MOST_RANKS * LONGEST], out[MOST_RANKS * LONGEST];
    bool interrupts = self->rank == self->size - 1;
    tutti_comm *comm = join(self);
    for (int round = 0; round < ROUNDS; round++) {
        size_t part = round % 2 ? LONGEST : LONGEST / 3;
        interruption plan = {comm, 1000 + 700 * round, round == ROUNDS - 1};
        pthread_t thread;
        CHECK_OK(tutti_alltoall(comm, in, out, part, TUTTI_U8, TUTTI_HOST));
        shrink_send_buffers();
        ranks_barrier(self);
        CHECK(!interrupts || pthread_create(&thread, NULL, interrupt, &plan) == 0);
        tutti_status status = TUTTI_OK;
        while (status == TUTTI_OK)
            status = tutti_alltoall(comm, in, out, part, TUTTI_U8, TUTTI_HOST);
        CHECK_STATUS(status, plan.dies ? TUTTI_ERR_PEER_LOST : TUTTI_ERR_ABORTED);
        CHECK(!interrupts || pthread_join(thread, NULL) == 0);
        CHECK_OK(tutti_shrink(plan.comm, NULL, 0, &comm));
        tutti_destroy(plan.comm);
    }
    check_usable(comm);
    CHECK_OK(tutti_destroy(comm));
}

static void meets_all_demands(const rank_context *self)
{
    tutti_comm *comm = join(self);
    traffic_random(comm, 24, 2 * MIB / (size_t)self->size);
    for (int i = 0; i < 100; i++)
        case_run(comm, &(case_spec){CASE_ALLREDUCE, TUTTI_I32, TUTTI_SUM, 2, .seed = (uint64_t)i},
                 &memory_heap);
    CHECK(strict->open_endpoints == 1 && strict->refusals > 0 && strict->forgeries > 0);
    CHECK((strict->long_messages > 0) == strict->without_rxm);
    CHECK_OK(tutti_destroy(comm));
    CHECK(strict->open_endpoints == 0 && strict->open_regions == 0);
}

static void locked_memory_runs_out(const rank_context *self)
{
    static char buffer[MIB];
    tutti_comm *comm = join(self);
    ranks_barrier(self);
    strict->out_of_locked_memory = self->rank == 1;
    CHECK_REFUSED(tutti_allreduce(comm, buffer, buffer, MIB, TUTTI_U8, TUTTI_SUM, TUTTI_HOST),
                  TUTTI_ERR_SYSTEM, "ulimit -l");
    /* Only now is the buffer the caller's again. */
    CHECK(strict->open_endpoints == 0 && strict->open_regions == 0);
    tutti_destroy(comm);
}

/* libfabric 1.17 can get into this state when a peer goes while a connection is half made. */
static void a_sleepless_wait_ends(const rank_context *self)
{
    const char *words = self->argument;
    bool leaves = strstr(words, "lost") != NULL;
    strict->forbids_sleep = true;
    tutti_comm *comm = join(self);
    if (self->rank == 0)
        CHECK_REFUSED(tutti_barrier(comm, TUTTI_HOST),
                      leaves ? TUTTI_ERR_PEER_LOST : TUTTI_ERR_TIMEOUT, words);
    if (!leaves)
        ranks_barrier(self);
    tutti_destroy(comm);
}

/* rxm over tcp clears about 100 MB as it opens, which takes seconds on a busy machine. */
static void a_slow_start_is_no_silence(const rank_context *self)
{
    strict->seconds_to_open = self->rank == 1 ? 4 : 0;
    tutti_comm *comm = join(self);
    check_usable(comm);
    CHECK_OK(tutti_destroy(comm));
}

static void with_libfabric(void)
{
    traffic_check_lanes();
    ranks_run(2, AS_PROCESSES, random_calls, NULL);
    ranks_run(5, AS_THREADS, random_calls, NULL);
    ranks_run(2, AS_PROCESSES, stray_clients_do_no_harm, NULL);
    traffic_run_unjoined(2, half_made_connections_are_closed, NULL);
    set_variable("TUTTI_LOG", "off");
    /* Where the tcp provider needs no rxm, it stands in for verbs under it. */
    set_variable("FI_PROVIDER", "tcp;ofi_rxm");
    ranks_run_with(&(rank_options){4, AS_PROCESSES, .no_comm = true, .killed_ranks = 1 << 3},
                   transfers_are_cut_short);
    set_variable("FI_PROVIDER", "tcp");
    set_variable("TUTTI_TLS", "1");
    traffic_run_unjoined(2, refused, "TUTTI_TLS=1 cannot encrypt");
    set_variable("TUTTI_TLS", NULL);
    set_variable("FI_PROVIDER", "nonesuch");
    traffic_run_unjoined(2, refused, "FI_PROVIDER is nonesuch");
    set_variable("FI_PROVIDER", "tcp");
}

static void with_strict_provider(void)
{
    void *provider = dlopen(STRICT_PROVIDER, RTLD_NOW);
    CHECK(provider && (strict = dlsym(provider, "strict_provider_counts")));
    traffic_check_lanes();
    traffic_run_unjoined(2, meets_all_demands, NULL);
    traffic_run_unjoined(5, meets_all_demands, NULL);
    strict->without_rxm = true;
    traffic_run_unjoined(2, meets_all_demands, NULL);
    strict->without_rxm = false;
    traffic_run_unjoined(2, locked_memory_runs_out, NULL);
    traffic_run_unjoined(2, a_sleepless_wait_ends, "rank 1 was lost");
    set_variable("TUTTI_PEER_TIMEOUT", "2");
    traffic_run_unjoined(2, a_slow_start_is_no_silence, NULL);
    set_variable("TUTTI_PEER_TIMEOUT", NULL);
    set_variable("TUTTI_TIMEOUT", "3");
    traffic_run_unjoined(2, a_sleepless_wait_ends, "for rank 1");
}

int main(void)
{
    set_variable("TUTTI_TRANSPORT", "fabric");
    set_variable("FI_PROVIDER", "tcp");
    with_libfabric();
    with_strict_provider();
    return 0;
}
