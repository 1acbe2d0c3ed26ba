/* Sends and receives that differ in size, or wait for each other. */
#include <stdlib.h>

#include "support/jobs.h"

#define BIG ((size_t)4 << 20)
#define DEADLOCK "the calls do not match, and wait for each other"

static void check_sizes_differ(const rank_context *self, size_t sent, size_t received)
{
    tutti_comm *comm = self->comm;
    size_t room = sent + received;
    int32_t *buffer = calloc(room, sizeof *buffer);
    CHECK(buffer);
    tutti_status status = TUTTI_OK;
    if (self->rank == 0) {
        memset(buffer, 0xff, sent * sizeof *buffer);
        status = tutti_send(comm, buffer, sent, TUTTI_I32, 1, TUTTI_HOST);
    } else if (self->rank == 1) {
        status = tutti_recv(comm, buffer, received, TUTTI_I32, 0, TUTTI_HOST);
        for (size_t i = 0; i < room; i++)
            CHECK(buffer[i] == 0);
    }
    if (status == TUTTI_OK && self->rank != 1)
        status = tutti_barrier(comm, TUTTI_HOST);
    char expected[256];
    snprintf(expected, sizeof expected,
             "message 1 does not match: rank 0 called send(count=%zu, i32, to=1), %zu bytes; "
             "rank 1 called recv(count=%zu, i32, from=0), %zu bytes",
             sent, 4 * sent, received, 4 * received);
    CHECK_FAULT(comm, status, TUTTI_ERR_MISMATCH, RANK(0) | RANK(1), expected);
    free(buffer);
}

static void receive_differs(const rank_context *self)
{
    check_sizes_differ(self, 1000, (size_t)job_argument(self));
}

static void large_receive_differs(const rank_context *self)
{
    check_sizes_differ(self, 1000000, (size_t)job_argument(self));
}

/* The sender has made so many calls since that the send has left its history. */
static void sender_is_far_ahead(const rank_context *self)
{
    char bytes[8] = {0};
    for (int i = 0; self->rank != 1 && i < 200; i++) {
        if (self->rank == 0 && i == 0)
            CHECK_OK(tutti_send(self->comm, bytes, 8, TUTTI_U8, 1, TUTTI_HOST));
        CHECK_OK(self->rank == 0 ? tutti_send(self->comm, bytes, 1, TUTTI_U8, 2, TUTTI_HOST)
                                 : tutti_recv(self->comm, bytes, 1, TUTTI_U8, 0, TUTTI_HOST));
    }
    ranks_barrier(self);
    if (self->rank == 1)
        CHECK_FAULT(self->comm, tutti_recv(self->comm, bytes, 7, TUTTI_U8, 0, TUTTI_HOST),
                    TUTTI_ERR_MISMATCH, RANK(0) | RANK(1), "rank 0 gave 8 bytes; rank 1 called");
}

/* The last rank only waits for a member of the cycle. */
static void all_receive_first(const rank_context *self)
{
    int cycle = self->size - 1;
    int value;
    CHECK_FAULT(self->comm,
                tutti_recv(self->comm, &value, 1, TUTTI_I32, (self->rank + 1) % cycle, TUTTI_HOST),
                TUTTI_ERR_MISMATCH, RANK(cycle) - 1, DEADLOCK);
    CHECK(!(ranks_named_in(tutti_last_error()) & RANK(cycle)));
}

static void all_send_first(const rank_context *self)
{
    enum { MORE_THAN_A_LINK_HOLDS = 32 << 20 };
    void *buffer = calloc(1, MORE_THAN_A_LINK_HOLDS);
    CHECK(buffer);
    CHECK_FAULT(self->comm,
                tutti_send(self->comm, buffer, MORE_THAN_A_LINK_HOLDS, TUTTI_U8, 1 - self->rank,
                           TUTTI_HOST),
                TUTTI_ERR_MISMATCH, RANK(0) | RANK(1),
                "waits in message 1: send(count=33554432, u8, to=0) for rank 0");
    free(buffer);
}

static void receive_against_collective(const rank_context *self)
{
    int value;
    CHECK_FAULT(self->comm,
                self->rank == 2 ? tutti_recv(self->comm, &value, 1, TUTTI_I32, 1, TUTTI_HOST)
                                : checked_sum(self->comm, 1),
                TUTTI_ERR_MISMATCH, RANK(1) | RANK(2), DEADLOCK);
    CHECK_CONTAINS(tutti_last_error(), "waits in call 1: allreduce(count=1, u32, sum) for rank 2");
    CHECK_CONTAINS(tutti_last_error(), "waits in message 1: recv(count=1, i32, from=1) for rank 1");
}

/* At any moment all but one rank wait, each for the one before, which is no deadlock. */
static void slow_token_ring(const rank_context *self)
{
    int before = (self->rank + self->size - 1) % self->size;
    int token = 0;
    for (int lap = 0; lap < 6; lap++) {
        if (lap > 0 || self->rank > 0)
            CHECK_OK(tutti_recv(self->comm, &token, 1, TUTTI_I32, before, TUTTI_HOST));
        CHECK(token++ == lap * self->size + self->rank);
        sleep_ms(lap == 0 ? 250 : 10 * lap);
        CHECK_OK(tutti_send(self->comm, &token, 1, TUTTI_I32, (self->rank + 1) % self->size,
                            TUTTI_HOST));
    }
    if (self->rank == 0)
        CHECK_OK(tutti_recv(self->comm, &token, 1, TUTTI_I32, before, TUTTI_HOST));
}

int main(void)
{
    START_JOB(slow_token_ring, 3);
    static const long received[] = {999, 1001, 1, 500000};
    for (size_t i = 0; i < COUNT_OF(received); i++)
        START_JOB(receive_differs, 3, .argument = received[i]);
    START_JOB(large_receive_differs, 2, .argument = 999999);
    START_JOB(large_receive_differs, 2, .argument = 1000001, .as_threads = true);
    START_JOB(sender_is_far_ahead, 3);
    START_JOB(all_receive_first, 3);
    START_JOB(all_receive_first, 6);
    START_JOB(all_send_first, 2);
    START_JOB(all_send_first, 2, .as_threads = true);
    START_JOB(receive_against_collective, 4);
    jobs_wait();
    return 0;
}
