/* Steps of uneven work and a short all-reduce, on Tutti and over blocking TCP sockets: first on
 * idle cores, and then beside a spinning process on each. Start it with `tutti run`. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/fail.h"
#include "common/parse.h"
#include "common/sampling.h"
#include "common/timing.h"

#define COUNT 1024
#define STEPS 100 /* in a batch, which must span several time slices */
#define WORK_LOOPS 30000

static const char usage[] = "Usage: tutti run -n N race_socket [--time TIME]\n"
                            "  --time TIME  the budget for each row (default 3 s)\n";

enum { SOCKETS, TUTTI, VARIANTS };

typedef struct {
    tutti_comm *comm;
    int rank;
    int ranks;
    int sockets[MAX_RANKS]; /* by rank; only rank 0 has more than one */
} race;

static int checked(long result, const char *what)
{
    if (result < 0)
        FAIL_RUN("%s failed: %m", what);
    return (int)result;
}

static void connect_to_rank_0(race *self)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int own = checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
    /* Accepted sockets inherit it. */
    checked(setsockopt(own, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), "setsockopt");
    if (self->rank == 0) {
        checked(bind(own, name, length), "bind");
        checked(listen(own, self->ranks), "listen");
        checked(getsockname(own, name, &length), "getsockname");
    }
    require_ok(tutti_broadcast(self->comm, name, name, length, TUTTI_U8, 0, TUTTI_HOST));
    if (self->rank != 0)
        checked(connect(self->sockets[0] = own, name, length), "connect");
    for (int peer = 1; self->rank == 0 && peer < self->ranks; peer++)
        self->sockets[peer] = checked(accept(own, NULL, NULL), "accept");
}

static void send_vector(int socket, const float *data)
{
    checked(send(socket, data, COUNT * sizeof *data, 0), "send");
}

static void receive_vector(int socket, float *data, bool adds)
{
    float other[COUNT];
    if (recv(socket, other, sizeof other, MSG_WAITALL) != sizeof other)
        FAIL_RUN("a peer has gone");
    for (int i = 0; i < COUNT; i++)
        data[i] = other[i] + (adds ? data[i] : 0);
}

/* Two ranks exchange their vectors, and more go through rank 0. */
static void allreduce_over_sockets(const race *self, float *data)
{
    if (self->ranks == 2 || self->rank != 0) {
        int socket = self->sockets[self->rank == 0];
        send_vector(socket, data);
        receive_vector(socket, data, self->ranks == 2);
        return;
    }
    for (int peer = 1; peer < self->ranks; peer++)
        receive_vector(self->sockets[peer], data, true);
    for (int peer = 1; peer < self->ranks; peer++)
        send_vector(self->sockets[peer], data);
}

/* A chain of multiplications, which takes the same time whatever the caches hold. */
static void work(int loops)
{
    uint64_t value = 3;
    for (int i = 0; i < loops; i++) {
        value *= value;
        __asm__ volatile("" : "+r"(value));
    }
}

static void max_over_ranks(void *context, double *times, int count)
{
    const race *self = context;
    require_ok(
        tutti_allreduce(self->comm, times, times, (size_t)count, TUTTI_F64, TUTTI_MAX, TUTTI_HOST));
}

static double time_batch(void *context, int variant, int calls)
{
    const race *self = context;
    float data[COUNT];
    require_ok(tutti_barrier(self->comm, TUTTI_HOST));
    int64_t start = clock_now();
    for (int step = 0; step < calls * STEPS; step++) {
        work((step + self->rank) % 2 ? WORK_LOOPS : 3 * WORK_LOOPS);
        for (int i = 0; i < COUNT; i++)
            data[i] = (float)(step % 100);
        if (variant == SOCKETS)
            allreduce_over_sockets(self, data);
        else
            require_ok(
                tutti_allreduce(self->comm, data, data, COUNT, TUTTI_F32, TUTTI_SUM, TUTTI_HOST));
        if (data[step % COUNT] != (float)(step % 100 * self->ranks))
            FAIL_RUN("a sum is wrong");
    }
    double seconds = seconds_since(start) / (calls * STEPS);
    max_over_ranks(context, &seconds, 1);
    return seconds;
}

static void race_once(race *self, const char *label, double budget)
{
    sampling_result result =
        sampling_run(&(sampling_spec){self, time_batch, max_over_ranks, VARIANTS, budget});
    if (self->rank == 0)
        printf("%-12s %12.1f %12.1f %8.2fx\n", label, result.seconds[SOCKETS] * 1e6,
               result.seconds[TUTTI] * 1e6, result.ratio);
}

/* One on each core that this rank is bound to. Returns their number. */
static int start_spinners(pid_t spinners[CPU_SETSIZE])
{
    cpu_set_t cores;
    checked(sched_getaffinity(0, sizeof cores, &cores), "sched_getaffinity");
    pid_t parent = getpid();
    int count = 0;
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (!CPU_ISSET(core, &cores) || (spinners[count++] = checked(fork(), "fork")) != 0)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        CPU_ZERO(&cores);
        CPU_SET(core, &cores);
        sched_setaffinity(0, sizeof cores, &cores);
        while (getppid() == parent)
            work(100 * WORK_LOOPS);
        _exit(0);
    }
    return count;
}

static double parse_budget(int argc, char **argv)
{
    static const struct option known[] = {
        {"time", required_argument, NULL, 't'}, {"help", no_argument, NULL, 'h'}, {0}};
    double budget = 3;
    for (int option; (option = next_option(argc, argv, "h", known)) != -1;) {
        if (option != 't') {
            fputs(usage, stdout);
            exit_now(0);
        }
        budget = parse_seconds("--time", optarg);
    }
    return budget;
}

int main(int argc, char **argv)
{
    double budget = parse_budget(argc, argv);
    race self;
    require_ok(tutti_init(&self.comm, NULL));
    self.rank = tutti_rank(self.comm);
    self.ranks = tutti_size(self.comm);
    if (self.ranks < 2 || self.ranks > MAX_RANKS)
        FAIL_USAGE("it needs 2 to %d ranks; start it with tutti run", MAX_RANKS);
    connect_to_rank_0(&self);
    if (self.rank == 0)
        printf("%-12s %12s %12s %9s\n", "a step", "sockets (us)", "Tutti (us)", "speed-up");
    race_once(&self, "idle cores", budget);
    pid_t spinners[CPU_SETSIZE];
    int count = start_spinners(spinners);
    race_once(&self, "busy cores", budget);
    for (int i = 0; i < count; i++) {
        kill(spinners[i], SIGKILL);
        waitpid(spinners[i], NULL, 0);
    }
    require_ok(tutti_destroy(self.comm));
    return 0;
}
