/* Requests beside other threads' calls, and without any thread's help. */
#include <pthread.h>

#include "support/ranks.h"
#include "tagged/messages.h"

#define THREADS 3
#define ROUNDS (UNDER_SANITIZER ? 60 : 300)

typedef struct {
    const rank_context *self;
    int tag;
} task;

static size_t bytes_in_round(unsigned round)
{
    return round % 20 == 7 ? 700000 : round * 997 % 50000;
}

static void *exchange(void *context)
{
    const task *own = context;
    const rank_context *self = own->self;
    for (unsigned round = 0; round < ROUNDS; round++) {
        int step = 1 + (int)round % (self->size - 1);
        int from = (self->rank + self->size - step) % self->size;
        int tag = own->tag + THREADS * (int)round;
        message sent;
        message received;
        receive_begin(&received, self->comm, bytes_in_round(round),
                      round % 3 ? from : TUTTI_ANY_SOURCE, tag);
        send_begin(&sent, self->comm, bytes_in_round(round), (self->rank + step) % self->size, tag,
                   (unsigned)tag);
        while (round % 5 == 0 && tutti_test(received.request) == TUTTI_IN_PROGRESS)
            sleep_microseconds(50);
        receive_end(&received, bytes_in_round(round), from, tag, (unsigned)tag);
        CHECK_OK(message_end(&sent));
    }
    return NULL;
}

static void beside_collectives(const rank_context *self)
{
    pthread_t threads[THREADS];
    task tasks[THREADS];
    for (int i = 0; i < THREADS; i++) {
        tasks[i] = (task){self, i};
        CHECK(pthread_create(&threads[i], NULL, exchange, &tasks[i]) == 0);
    }
    for (int round = 0; round < ROUNDS; round++) {
        int values[3000] = {[0] = round, [2999] = 1};
        CHECK_OK(tutti_allreduce(self->comm, values, values, COUNT_OF(values), TUTTI_I32, TUTTI_SUM,
                                 TUTTI_HOST));
        CHECK(values[0] == round * self->size && values[2999] == self->size);
    }
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
}

/* One side is outside the library, or blocked in a collective, until the other has finished. */
static void without_a_waiter(const rank_context *self)
{
    for (int variant = 0; variant < 4; variant++) {
        int absent = variant % 2;
        message one;
        if (self->rank == 0)
            send_begin(&one, self->comm, LONG_BYTES, 1, 0, 5);
        else if (self->rank == 1)
            receive_begin(&one, self->comm, LONG_BYTES, 0, 0);
        for (int turn = 0; turn < 2; turn++) {
            if (self->rank == 0 && turn == (absent == 0))
                CHECK_OK(message_end(&one));
            if (self->rank == 1 && turn == (absent == 1))
                receive_end(&one, LONG_BYTES, 0, 0, 5);
            if (variant < 2)
                ranks_barrier(self);
            else
                CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
        }
        /* Long enough for the background thread to park. */
        sleep_microseconds(40000);
    }
}

static void *wait_too(void *request)
{
    tutti_wait_options options = {sizeof options, .background = 1};
    CHECK_STATUS(tutti_wait_with(request, &options), TUTTI_ERR_ABORTED);
    return NULL;
}

static tutti_wait_advice destroy(void *comm)
{
    CHECK_OK(tutti_destroy(comm));
    return TUTTI_WAIT_ON;
}

/* As a program does that ends in a signal handler, with listeners in other threads. */
static void destroyed_during_waits(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_OK(tutti_split(self->comm, 0, 0, &comm, NULL));
    message one;
    receive_begin(&one, comm, 1, self->rank, 0);
    pthread_t threads[2];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, wait_too, one.request) == 0);
    tutti_wait_options options = {sizeof options, .check = destroy, .context = comm};
    CHECK_STATUS(tutti_wait_with(one.request, &options), TUTTI_ERR_ABORTED);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    CHECK_STATUS(message_end(&one), TUTTI_ERR_ABORTED);
    CHECK_CONTAINS(tutti_last_error(), "was pending when its communicator was destroyed");
}

static tutti_wait_advice join_barrier(void *self)
{
    ranks_barrier(self);
    ranks_barrier(self);
    return TUTTI_WAIT_STOP;
}

static void during_a_callback(const rank_context *self)
{
    message both[2];
    if (self->rank != 0) {
        ranks_barrier(self);
        if (self->rank == 1)
            CHECK_OK(send_now(self->comm, LONG_BYTES, 0, 0, 2));
        ranks_barrier(self);
        return;
    }
    for (int tag = 0; tag < 2; tag++)
        receive_begin(&both[tag], self->comm, LONG_BYTES, 1, tag);
    tutti_wait_options options = {sizeof options, .check = join_barrier, .context = (void *)self};
    CHECK_STATUS(tutti_wait_with(both[1].request, &options), TUTTI_IN_PROGRESS);
    receive_end(&both[0], LONG_BYTES, 1, 0, 2);
    CHECK_OK(tutti_cancel(both[1].request));
    CHECK_STATUS(message_end(&both[1]), TUTTI_ERR_ABORTED);
}

static void all_cases(const rank_context *self)
{
    beside_collectives(self);
    without_a_waiter(self);
    during_a_callback(self);
    destroyed_during_waits(self);
}

int main(void)
{
    ranks_run(2, AS_THREADS, all_cases, NULL);
    ranks_run(4, AS_PROCESSES, all_cases, NULL);
    return 0;
}
