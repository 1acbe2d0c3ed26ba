/* Sub-communicators. */
#include <limits.h>
#include <pthread.h>

#include "support/common.h"

static int color_of(int round, int rank)
{
    static const int colors[] = {TUTTI_NO_COLOR, 0, 0, 7, INT_MAX};
    uint64_t random = random_fork((uint64_t)round, (uint64_t)rank);
    return round == 0 ? TUTTI_NO_COLOR : RANDOM_PICK(&random, colors);
}

static int key_of(int round, int rank)
{
    static const int keys[] = {INT_MIN, -1, 0, 0, 3, INT_MAX};
    uint64_t random = random_fork(~(uint64_t)round, (uint64_t)rank);
    return RANDOM_PICK(&random, keys);
}

static void check_members(const rank_context *self, tutti_comm *part, int round)
{
    int members = 0;
    for (int rank = 0; rank < self->size; rank++)
        members += color_of(round, rank) == color_of(round, self->rank);
    CHECK(tutti_size(part) == members);

    int parents[RANKS_LIMIT];
    CHECK_OK(tutti_allgather(part, &self->rank, parents, 1, TUTTI_I32, TUTTI_HOST));
    CHECK(parents[tutti_rank(part)] == self->rank);
    for (int i = 0; i < members; i++) {
        CHECK(tutti_parent_rank(part, i) == parents[i]);
        CHECK(color_of(round, parents[i]) == color_of(round, self->rank));
    }
    for (int i = 1; i < members; i++) {
        int before = key_of(round, parents[i - 1]);
        int key = key_of(round, parents[i]);
        CHECK(before < key || (before == key && parents[i - 1] < parents[i]));
    }
}

static void colors_and_keys(const rank_context *self)
{
    CHECK(tutti_parent_rank(self->comm, 0) == -1);
    for (int round = 0; round < 12; round++) {
        tutti_comm *part = self->comm;
        int color = color_of(round, self->rank);
        CHECK_OK(tutti_split(self->comm, color, key_of(round, self->rank), &part, NULL));
        CHECK((part == NULL) == (color == TUTTI_NO_COLOR));
        if (part)
            check_members(self, part, round);
        check_usable(self->comm);
        CHECK_OK(tutti_destroy(part));
    }
}

static void parts_outlive_their_parents(const rank_context *self)
{
    tutti_comm *comm;
    CHECK_OK(tutti_split(self->comm, 0, 0, &comm, NULL));
    while (tutti_size(comm) > 1) {
        tutti_comm *half;
        CHECK_OK(tutti_split(comm, tutti_rank(comm) % 2, 0, &half, NULL));
        CHECK_OK(tutti_destroy(comm));
        comm = half;
        check_usable(comm);
    }
    CHECK_OK(tutti_destroy(comm));
}

typedef struct {
    tutti_comm *comm;
    uint64_t seed;
    pthread_t thread;
} user;

static void *use_communicator(void *argument)
{
    user *self = argument;
    for (int i = 0; i < SCALED(80); i++) {
        case_spec spec = case_draw(&self->seed, CASE_KIND_COUNT, tutti_size(self->comm), 100 * KIB);
        case_run(self->comm, &spec, i % 4 ? &memory_heap : &memory_library);
    }
    return NULL;
}

/* The rows and columns of a grid, made in one group and used at once with their parent. */
static void used_from_several_threads(const rank_context *self)
{
    user users[] = {{self->comm, 1000}, {.seed = 2000}, {.seed = 3000}};
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_split(self->comm, self->rank / 2, 0, &users[1].comm, NULL));
    CHECK_OK(tutti_split(self->comm, self->rank % 2, 0, &users[2].comm, NULL));
    CHECK_OK(tutti_group_end());
    CHECK(tutti_rank(users[1].comm) == self->rank % 2);
    CHECK(tutti_rank(users[2].comm) == self->rank / 2);
    for (size_t i = 0; i < COUNT_OF(users); i++)
        CHECK(pthread_create(&users[i].thread, NULL, use_communicator, &users[i]) == 0);
    for (size_t i = 0; i < COUNT_OF(users); i++)
        CHECK(pthread_join(users[i].thread, NULL) == 0);
    CHECK_OK(tutti_destroy(users[1].comm));
    CHECK_OK(tutti_destroy(users[2].comm));
}

static void one_thread_splits_all_ranks(const rank_context *self)
{
    enum { RANKS = 4 };
    tutti_comm *comms[RANKS];
    tutti_comm *parts[RANKS];
    int sums[RANKS] = {1, 10, 100, 1000};
    for (int step = 0; step < 3; step++) {
        CHECK_OK(tutti_group_begin());
        for (int r = 0; r < RANKS; r++)
            CHECK_OK(step == 0   ? tutti_init_rank(&comms[r], self->id, r, RANKS, NULL)
                     : step == 1 ? tutti_split(comms[r], r % 2, 0, &parts[r], NULL)
                                 : tutti_allreduce(parts[r], &sums[r], &sums[r], 1, TUTTI_I32,
                                                   TUTTI_SUM, TUTTI_HOST));
        CHECK_OK(tutti_group_end());
    }
    for (int r = 0; r < RANKS; r++) {
        CHECK(sums[r] == (r % 2 ? 1010 : 101));
        CHECK_OK(tutti_destroy(parts[r]));
        CHECK_OK(tutti_destroy(comms[r]));
    }
}

int main(void)
{
    for (int size = 1; size <= 9; size += size) {
        ranks_run_both(size, colors_and_keys, NULL);
        ranks_run_both(size + 1, parts_outlive_their_parents, NULL);
    }
    ranks_run_both(4, used_from_several_threads, NULL);
    ranks_run_with(&(rank_options){1, AS_THREADS, .no_comm = true}, one_thread_splits_all_ranks);
    return 0;
}
