/* One rank of a job under a real launcher. Each word of its command line is a step. */
#include <netinet/in.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "support/check.h"

#ifdef WITH_MPI
#include "tutti_mpi.h"
#endif

static _Atomic bool listened_outside;

/* Stands in for the C library's, to see even the ports that are open only for a moment. */
int listen(int descriptor, int backlog) // NOLINT(readability-inconsistent-declaration-*)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } own = {{0}};
    getsockname(descriptor, &own.any, &(socklen_t){sizeof own});
    const struct in6_addr *v6 = &own.v6.sin6_addr;
    if ((own.any.sa_family == AF_INET && ntohl(own.v4.sin_addr.s_addr) >> 24 != 127) ||
        (own.any.sa_family == AF_INET6 && !IN6_IS_ADDR_LOOPBACK(v6) &&
         !(IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == 127)))
        listened_outside = true;
    return (int)syscall(SYS_listen, descriptor, backlog);
}

/* All ranks of a job have one $JOB_TAG, so a rank that strayed into another job shows. */
static void use(tutti_comm *comm)
{
    CHECK_OK(tutti_sync(comm));
    int size = tutti_size(comm);
    const char *tag_text = getenv("JOB_TAG");
    int tag = tag_text ? (int)strtol(tag_text, NULL, 10) : 0;
    int sums[] = {tutti_rank(comm), tag, tutti_local_rank(comm) == 0};
    CHECK_OK(tutti_allreduce(comm, sums, sums, 3, TUTTI_I32, TUTTI_SUM, TUTTI_HOST));
    CHECK(sums[0] == size * (size - 1) / 2 && sums[1] == size * tag);
    printf("joined as rank %d of %d on %d machines\n", tutti_rank(comm), size, sums[2]);
    fflush(stdout);
    CHECK_OK(tutti_destroy(comm));
}

static void init(void)
{
    tutti_comm *comm;
    CHECK_OK(tutti_init(&comm, NULL));
    use(comm);
}

static void init_two_at_once(void)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.nonblocking = 1;
    tutti_comm *comms[2];
    for (int i = 0; i < 2; i++)
        CHECK(tutti_init(&comms[i], &config) <= TUTTI_IN_PROGRESS);
    for (int i = 0; i < 2; i++)
        use(comms[i]);
}

static void init_after_asking(void)
{
    int size;
    int local_rank;
    CHECK(tutti_launcher(&size, &local_rank));
    tutti_comm *comm;
    CHECK_OK(tutti_init(&comm, NULL));
    CHECK(size == tutti_size(comm) && local_rank == tutti_local_rank(comm));
    use(comm);
}

static void check_ports(void)
{
    CHECK(!listened_outside);
}

#ifdef WITH_MPI
static void mpi_start(void)
{
    MPI_Init(NULL, NULL);
}

static void mpi_use(void)
{
    int size;
    int sum;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == size);
    printf("MPI has %d ranks\n", size);
    fflush(stdout);
}

/* Over UCX's TCP, MPICH 4.0 hangs if a rank finalizes while another is still in an earlier call. */
static void mpi_end(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    sleep(1);
    MPI_Finalize();
}

static void init_from_world(void)
{
    tutti_comm *comm;
    CHECK_OK(tutti_init_mpi(&comm, MPI_COMM_WORLD, NULL));
    use(comm);
}

static void init_from_others(void)
{
    int rank;
    MPI_Comm reversed;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    tutti_comm *comm;
    CHECK_OK(tutti_init_mpi(&comm, reversed, NULL));
    CHECK(tutti_rank(comm) == tutti_size(comm) - 1 - rank);
    MPI_Comm_free(&reversed);
    use(comm);
    CHECK_STATUS(tutti_init_mpi(&comm, MPI_COMM_NULL, NULL), TUTTI_ERR_SYSTEM);
    CHECK_CONTAINS(tutti_last_error(), "MPI_COMM_NULL");
}
#endif

static const struct {
    const char *name;
    void (*run)(void);
} steps[] = {{"init", init},
             {"init-two-at-once", init_two_at_once},
             {"init-after-asking", init_after_asking},
             {"no-outside-port", check_ports},
#ifdef WITH_MPI
             {"mpi-start", mpi_start},
             {"mpi-use", mpi_use},
             {"mpi-end", mpi_end},
             {"from-world", init_from_world},
             {"from-others", init_from_others},
#endif
             {NULL, NULL}};

int main(int count, char **words)
{
    for (int i = 1; i < count; i++) {
        int step = 0;
        while (steps[step].name && strcmp(steps[step].name, words[i]) != 0)
            step++;
        if (!steps[step].name)
            FAIL("\"%s\" is not a step", words[i]);
        steps[step].run();
    }
    return 0;
}
