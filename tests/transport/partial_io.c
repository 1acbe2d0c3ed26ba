/* Results stay exact however the kernel cuts the stream, with and without TLS and stripes. */
#include <signal.h>
#include <sys/time.h>

#include "transport/sockets.h"
#include "transport/traffic.h"

typedef struct {
    int cases;
    size_t max_bytes;
    const char *machines; /* a letter per rank, or NULL for a machine each */
    bool chop;
    bool timer;
} trial;

static void ignore(int number)
{
    (void)number;
}

static void set_timer(long microseconds)
{
    struct timeval period = {0, microseconds};
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL) == 0);
}

static void random_calls(const rank_context *self)
{
    const trial *plan = self->argument;
    if (plan->machines)
        set_variable("TUTTI_MACHINE", (char[]){plan->machines[self->rank], '\0'});
    set_timer(plan->timer ? 1000 : 0);
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    sockets_chop = plan->chop;
    traffic_random(comm, plan->cases, plan->max_bytes);
    CHECK_OK(tutti_destroy(comm));
    set_timer(0);
}

static void run(int size, trial plan)
{
    set_variable("TUTTI_TRANSPORT", plan.machines ? NULL : "tcp");
    traffic_run_unjoined(size, random_calls, &plan);
}

int main(void)
{
    for (int tls = 0; tls <= 1; tls++) {
        set_variable("TUTTI_TLS", tls ? "1" : "0");
        set_variable("TUTTI_STREAMS", "1");
        run(2, (trial){60, MIB, .chop = true});
        run(5, (trial){20, MIB / 4, .chop = true, .timer = true});
        set_variable("TUTTI_STREAMS", "4");
        run(2, (trial){20, 2 * MIB, .chop = true, .timer = true});
        run(3, (trial){8, 2 * MIB, .timer = true});
        sockets_buffer_bytes = 4096;
        run(3, (trial){12, 16 * KIB});
        sockets_buffer_bytes = 0;
    }
    set_variable("TUTTI_TLS", NULL);
    run(4, (trial){20, 2 * MIB, "aabb", .chop = true});
    run(6, (trial){20, MIB, "abacab", .timer = true});
    return 0;
}
