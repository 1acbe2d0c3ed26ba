/* What it costs to ask for newcomers, to lose a rank, and to admit its replacement.
 *
 *     tutti run -n 16 --replace 20 recovery 20
 *
 * A step is one all-reduce of 1 MiB. Each time is the slowest rank's, on this machine's clock. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "common/fail.h"
#include "common/parse.h"
#include "common/timing.h"

#define MAX_ROUNDS 1000
#define ASKS 20000
#define STEP_FLOATS (1 << 18)
#define KILL_DELAY 20e-3
/* For the replacement to start, and to wait in tutti_init. */
#define START_MICROSECONDS 300000

/* The members hand it to each newcomer. */
typedef struct {
    int rounds;
    double after_kill[MAX_ROUNDS];
    double admission[MAX_ROUNDS];
} results;

static tutti_status step(tutti_comm *comm)
{
    static float values[STEP_FLOATS];
    return tutti_allreduce(comm, values, values, STEP_FLOATS, TUTTI_F32, TUTTI_SUM, TUTTI_HOST);
}

static double greatest(tutti_comm *comm, double own)
{
    require_ok(tutti_allreduce(comm, &own, &own, 1, TUTTI_F64, TUTTI_MAX, TUTTI_HOST));
    return own;
}

static double seconds_now(void)
{
    return seconds_since(0);
}

/* Each ask follows a barrier, so that the ranks make it together, as in a job. */
static void time_asks(tutti_comm *comm)
{
    static double times[ASKS];
    for (int ask = 0; ask < ASKS; ask++) {
        tutti_comm *grown;
        require_ok(tutti_barrier(comm, TUTTI_HOST));
        int64_t start = clock_now();
        require_ok(tutti_grow(comm, 0, &grown));
        times[ask] = seconds_since(start);
    }
    double typical = greatest(comm, median(times, ASKS));
    double worst = greatest(comm, times[ASKS * 99 / 100]);
    if (tutti_rank(comm) == 0)
        printf("%d ranks\nask, when nobody waits: median %.2f us, 99th percentile %.2f us\n",
               tutti_size(comm), typical * 1e6, worst * 1e6);
    fflush(stdout);
}

static void replace(tutti_comm **comm, tutti_comm *next)
{
    tutti_destroy(*comm);
    *comm = next;
}

/* Rank 0 dies in the midst of the steps. */
static double lose_a_rank(tutti_comm **comm)
{
    double killed_at = greatest(*comm, seconds_now()) + KILL_DELAY;
    if (tutti_rank(*comm) == 0) {
        timer_t timer;
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
        struct itimerspec when = {.it_value = {(time_t)killed_at}};
        when.it_value.tv_nsec = (long)((killed_at - (double)when.it_value.tv_sec) * 1e9);
        if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 ||
            timer_settime(timer, TIMER_ABSTIME, &when, NULL) != 0)
            FAIL_RUN("cannot set a timer");
    }
    while (step(*comm) == TUTTI_OK)
        continue;
    tutti_comm *survivors;
    require_ok(tutti_shrink(*comm, NULL, 0, &survivors));
    replace(comm, survivors);
    require_ok(step(*comm));
    return greatest(*comm, seconds_now() - killed_at);
}

/* For members and the newcomer: from the ask that admits it to the end of the next step. */
static void finish_round(tutti_comm *comm, double asked_at, results *found)
{
    require_ok(step(comm));
    double seconds = greatest(comm, seconds_now());
    seconds -= greatest(comm, asked_at);
    require_ok(tutti_broadcast(comm, found, found, sizeof *found, TUTTI_U8, 0, TUTTI_HOST));
    found->admission[found->rounds++] = seconds;
}

static double admit(tutti_comm **comm)
{
    for (;;) {
        usleep(START_MICROSECONDS);
        double asked_at = greatest(*comm, seconds_now());
        tutti_comm *grown;
        require_ok(tutti_grow(*comm, 0, &grown));
        if (grown) {
            replace(comm, grown);
            return asked_at;
        }
    }
}

static void print_times(const char *what, double *times, int count)
{
    double typical = median(times, (size_t)count);
    printf("%s: median %.1f ms, worst of %d %.1f ms\n", what, typical * 1e3, count,
           times[count - 1] * 1e3);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        FAIL_USAGE("usage: tutti run -n RANKS --replace ROUNDS recovery ROUNDS");
    int rounds = parse_integer("ROUNDS", argv[1], 1, MAX_ROUNDS);
    static results found;
    tutti_comm *comm;
    require_ok(tutti_init(&comm, NULL));
    if (tutti_size(comm) < 2)
        FAIL_USAGE("ranks will be lost, so start at least two");
    if (tutti_parent_rank(comm, 0) < 0)
        time_asks(comm);
    else
        finish_round(comm, 0, &found);
    while (found.rounds < rounds) {
        found.after_kill[found.rounds] = lose_a_rank(&comm);
        double asked_at = admit(&comm);
        finish_round(comm, asked_at, &found);
    }
    if (tutti_rank(comm) == 0) {
        print_times("from a kill to the end of the next step", found.after_kill, rounds);
        print_times("from an admission's start to the end of the next step", found.admission,
                    rounds);
    }
    return tutti_destroy(comm);
}
