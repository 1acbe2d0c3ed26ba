/* Sends and receives: ordered per pair, and in a group all progress together. */
#include "support/messages.h"

static const size_t sizes[] = {0, 1, 48, 49, 4000, 0, 70001, SCALED(2 * MIB) + 1, 8};
#define MESSAGES ((int)COUNT_OF(sizes))

static void ping_pong(const rank_context *self)
{
    int peer = !self->rank;
    for (int turn = 0; turn < 2 * MESSAGES; turn++)
        message_finish((turn % 2 == self->rank ? message_send : message_receive)(
            self->comm, peer, turn, sizes[turn / 2]));
}

/* All sends come before all receives, which would deadlock one at a time. */
static void to_oneself_and_around(const rank_context *self)
{
    for (int distance = 0; distance <= 1; distance++) {
        message messages[2 * MESSAGES];
        CHECK_OK(tutti_group_begin());
        for (int i = 0; i < MESSAGES; i++)
            messages[i] =
                message_send(self->comm, (self->rank + distance) % self->size, i, sizes[i]);
        for (int i = 0; i < MESSAGES; i++)
            messages[MESSAGES + i] = message_receive(
                self->comm, (self->rank + self->size - distance) % self->size, i, sizes[i]);
        CHECK_OK(tutti_group_end());
        for (int i = 0; i < 2 * MESSAGES; i++)
            message_finish(messages[i]);
    }
}

/* Rank 1 takes them one at a time, in another order than rank 0's group names them. */
static void an_ungrouped_peer(const rank_context *self)
{
    message messages[2 * MESSAGES];
    if (self->rank == 0)
        CHECK_OK(tutti_group_begin());
    for (int i = 0; i < MESSAGES; i++)
        messages[i] = message_send(self->comm, !self->rank, i, sizes[i]);
    for (int i = 0; i < MESSAGES; i++)
        messages[MESSAGES + i] = message_receive(self->comm, !self->rank, i, sizes[i]);
    if (self->rank == 0)
        CHECK_OK(tutti_group_end());
    for (int i = 0; i < 2 * MESSAGES; i++)
        message_finish(messages[i]);
}

enum { PER_PAIR = 3, MOST_RANKS = 9 };

static message next_in_pair(const rank_context *self, int queue, int number, int round)
{
    bool sending = queue % 2;
    int peer = queue / 2;
    int pair = sending ? self->rank * MOST_RANKS + peer : peer * MOST_RANKS + self->rank;
    uint64_t random = random_fork((uint64_t)pair, (uint64_t)round * PER_PAIR + (uint64_t)number);
    size_t bytes = RANDOM_PICK(&random, sizes) / (size_t)self->size;
    return (sending ? message_send : message_receive)(self->comm, peer, number, bytes);
}

/* Each rank shuffles its calls, keeping only the order within a pair. */
static void all_pairs_in_any_order(const rank_context *self)
{
    uint64_t random = random_fork(3, (uint64_t)self->rank);
    for (int round = 0; round < SCALED(4); round++) {
        message messages[2 * MOST_RANKS * PER_PAIR];
        int issued[2 * MOST_RANKS] = {0};
        int count = 0;
        op_case *between = NULL;
        CHECK_OK(tutti_group_begin());
        while (count < 2 * self->size * PER_PAIR) {
            int queue = (int)random_below(&random, 2 * (size_t)self->size);
            if (issued[queue] < PER_PAIR)
                messages[count++] = next_in_pair(self, queue, issued[queue]++, round);
            if (!between && count > self->rank)
                between = case_start(self->comm,
                                     &(case_spec){CASE_ALLREDUCE, TUTTI_F32, TUTTI_SUM, 50000},
                                     &memory_heap);
        }
        CHECK_OK(tutti_group_end());
        case_finish(between);
        while (count > 0)
            message_finish(messages[--count]);
    }
}

/* Rank 2 sees none of the messages, and the collectives must still line up. */
static void numbered_apart_from_collectives(const rank_context *self)
{
    for (int round = 0; round < 5; round++) {
        for (int i = 0; i < round && self->rank < 2; i++)
            message_finish(
                (self->rank ? message_receive : message_send)(self->comm, !self->rank, i, 9));
        check_usable(self->comm);
    }
}

static void a_sender_far_ahead(const rank_context *self)
{
    if (self->rank == 1)
        sleep_microseconds(20000);
    for (int i = 0; i < 3000; i++)
        message_finish((self->rank ? message_receive : message_send)(self->comm, !self->rank, i,
                                                                     (size_t)i % 100));
}

int main(void)
{
    ranks_run_both(2, ping_pong, NULL);
    ranks_run_both(2, an_ungrouped_peer, NULL);
    ranks_run_both(2, a_sender_far_ahead, NULL);
    ranks_run_both(3, numbered_apart_from_collectives, NULL);
    for (int size = 1; size <= 3; size++)
        ranks_run_both(size, to_oneself_and_around, NULL);
    for (int size = 2; size <= MOST_RANKS; size = 2 * size - 1)
        ranks_run_both(size, all_pairs_in_any_order, NULL);
    return 0;
}
