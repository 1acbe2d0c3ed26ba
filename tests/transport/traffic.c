#include "transport/traffic.h"

#include <sys/resource.h>
#include <time.h>

void traffic_run_unjoined(int size, rank_body *body, const void *argument)
{
    ranks_run_with(
        &(rank_options){.size = size, .mode = AS_PROCESSES, .argument = argument, .no_comm = true},
        body);
}

void traffic_connect_once(tutti_comm *comm)
{
    int rank = tutti_rank(comm);
    for (int peer = 0; peer < tutti_size(comm); peer++)
        if (peer != rank)
            message_finish((peer < rank ? message_receive : message_send)(comm, peer, 0, 1));
}

void traffic_random(tutti_comm *comm, int cases, size_t max_bytes)
{
    int size = tutti_size(comm);
    uint64_t random = random_fork(5, (uint64_t)size);
    /* Long enough for stripes to be opened, where they are allowed. */
    case_run(comm, &(case_spec){CASE_ALLREDUCE, TUTTI_I64, TUTTI_SUM, max_bytes / 2}, &memory_heap);
    for (int i = 0; i < SCALED(cases); i++) {
        op_case *grouped[3];
        size_t count = 1 + random_below(&random, COUNT_OF(grouped));
        CHECK_OK(tutti_group_begin());
        for (size_t j = 0; j < count; j++) {
            case_spec spec = case_draw(&random, CASE_SHIFT, size, max_bytes);
            grouped[j] = case_start(comm, &spec, &memory_guarded);
        }
        CHECK_OK(tutti_group_end());
        while (count > 0)
            case_finish(grouped[--count]);
        case_run(comm,
                 &(case_spec){CASE_SHIFT, TUTTI_U8, TUTTI_SUM, random_below(&random, max_bytes), 1,
                              .seed = (uint64_t)i},
                 &memory_guarded);
    }
}

static double seconds_on(clockid_t clock)
{
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* More than a lane and the sockets hold is waiting for a receive that comes after the collectives.
 */
static void a_full_lane_blocks_no_other(const rank_context *self)
{
    size_t bytes = 40 * MIB;
    message stuck;
    op_case *calls[8];
    if (self->rank == 0) {
        CHECK_OK(tutti_group_begin());
        stuck = message_send(self->comm, 1, 0, bytes);
    }
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        calls[i] = case_start(
            self->comm, &(case_spec){CASE_ALLREDUCE, TUTTI_I32, TUTTI_SUM, 200000}, &memory_heap);
    if (self->rank == 0)
        CHECK_OK(tutti_group_end());
    else
        stuck = message_receive(self->comm, 0, 0, bytes);
    message_finish(stuck);
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        case_finish(calls[i]);
}

static long peak_kibibytes(void)
{
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_maxrss;
}

static void a_late_receiver_holds_only_a_window(const rank_context *self)
{
    check_usable(self->comm);
    long before = peak_kibibytes();
    if (self->rank == 1) {
        sleep_microseconds(1000000);
        CHECK(peak_kibibytes() - before < (UNDER_SANITIZER ? 64L : 32L) * 1024);
    }
    message_finish(
        (self->rank ? message_receive : message_send)(self->comm, !self->rank, 0, 96 * MIB));
}

typedef enum { COMPUTES, DESTROYS, EXITS } afterwards;

/* The message is more than the sockets hold, and is not received until its sender is away. */
static void delivery_needs_no_sender(const rank_context *self)
{
    afterwards then = *(const afterwards *)self->argument;
    _Atomic int *sender = self->shared;
    tutti_comm *comm;
    CHECK_OK(tutti_init_rank(&comm, self->id, self->rank, self->size, NULL));
    if (self->rank == 0) {
        message_finish(message_send(comm, 1, 0, 6 * MIB));
        message_finish(message_send(comm, 1, 1, 5));
        if (then == DESTROYS)
            CHECK_OK(tutti_destroy(comm));
        *sender = 1;
        if (then == EXITS)
            exit(0);
    } else {
        while (*sender == 0)
            sleep_microseconds(1000);
        sleep_microseconds(300000);
        message_finish(message_receive(comm, 0, 0, 6 * MIB));
        message_finish(message_receive(comm, 0, 1, 5));
    }
    if (then == COMPUTES)
        ranks_barrier(self);
    if (self->rank == 1 || then == COMPUTES)
        CHECK_OK(tutti_destroy(comm));
}

static void a_sleeping_rank_uses_little_cpu(const rank_context *self)
{
    check_usable(self->comm);
    if (self->rank == 0)
        sleep_microseconds(2000000);
    double before = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    double start = seconds_on(CLOCK_MONOTONIC);
    CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
    double used = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - before;
    CHECK(self->rank == 0 || used < 0.05 * (seconds_on(CLOCK_MONOTONIC) - start));
}

void traffic_check_lanes(void)
{
    ranks_run(2, AS_PROCESSES, a_sleeping_rank_uses_little_cpu, NULL);
    ranks_run(2, AS_PROCESSES, a_full_lane_blocks_no_other, NULL);
    ranks_run(2, AS_PROCESSES, a_late_receiver_holds_only_a_window, NULL);
    for (afterwards then = COMPUTES; then <= EXITS; then++)
        traffic_run_unjoined(2, delivery_needs_no_sender, &then);
}
