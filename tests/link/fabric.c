/* Links over libfabric: its own tcp provider, and one that demands what RDMA providers do. */
#include <dlfcn.h>
#include <netinet/in.h>

#include "link/strict_provider.h"
#include "link/traffic.h"

#define MAX_DESCRIPTOR 256

static strict_counts *strict;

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
static int call_own_ports(const char *words, int callers[MAX_DESCRIPTOR])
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
        int caller = callers[count++] = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(connect(caller, (struct sockaddr *)&address, sizeof address) == 0);
        CHECK(send(caller, words, strlen(words), MSG_NOSIGNAL) >= 0);
    }
    return count;
}

/* Waits for the provider's own hang-up: 1.17 leaks a caller that it still holds at the end. */
static void hang_up(int caller)
{
    char answer[256];
    shutdown(caller, SHUT_WR);
    while (recv(caller, answer, sizeof answer, 0) > 0)
        continue;
    close(caller);
}

static void stray_clients_do_no_harm(const rank_context *self)
{
    static const char *const openings[] = {"", "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"};
    for (size_t i = 0; i < COUNT_OF(openings); i++) {
        int callers[MAX_DESCRIPTOR];
        int count = call_own_ports(openings[i], callers);
        CHECK(count > 0);
        traffic_random(self->comm, 4, 64 * KIB);
        while (count > 0)
            hang_up(callers[--count]);
    }
    check_usable(self->comm);
}

static void meets_all_demands(const rank_context *self)
{
    tutti_comm *comm = join(self);
    traffic_random(comm, 24, 2 * MIB / (size_t)self->size);
    for (int i = 0; i < 100; i++)
        case_run(comm, &(case_spec){CASE_ALLREDUCE, TUTTI_I32, TUTTI_SUM, 2, .seed = (uint64_t)i},
                 &memory_heap);
    CHECK(strict->open_endpoints == 1 && strict->refusals > 0 && strict->forgeries > 0);
    CHECK_OK(tutti_destroy(comm));
    CHECK(strict->open_endpoints == 0 && strict->open_regions == 0);
}

static void locked_memory_runs_out(const rank_context *self)
{
    static char buffer[MIB];
    tutti_comm *comm = join(self);
    ranks_meet(self);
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
        ranks_meet(self);
    tutti_destroy(comm);
}

static void with_libfabric(void)
{
    traffic_check_lanes();
    ranks_run(2, AS_PROCESSES, random_calls, NULL);
    ranks_run(5, AS_THREADS, random_calls, NULL);
    ranks_run(2, AS_PROCESSES, stray_clients_do_no_harm, NULL);
    set_variable("TUTTI_LOG", "off");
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
    traffic_run_unjoined(2, locked_memory_runs_out, NULL);
    traffic_run_unjoined(2, a_sleepless_wait_ends, "rank 1 was lost");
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
