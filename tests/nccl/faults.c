/* Tutti's diagnoses through NCCL's interface, and NCCL's ways to recover. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "nccl/common.h"

static void *read_last_error(void *words)
{
    CHECK_CONTAINS(ncclGetLastError(NULL), (const char *)words);
    return NULL;
}

static void mismatch_names_the_rank(const rank_context *self)
{
    ncclComm_t comm = join(self);
    float data[8] = {0};
    size_t count = self->rank == 2 ? 7 : 8;
    CHECK_REFUSED(ncclAllReduce(data, data, count, ncclFloat32, ncclSum, comm, NULL),
                  ncclInvalidUsage, "rank 2");
    CHECK_REFUSED(state_of(comm), ncclInvalidUsage, "rank 2");
    pthread_t other;
    CHECK(pthread_create(&other, NULL, read_last_error, "rank 2") == 0);
    pthread_join(other, NULL);
    CHECK_RESULT(ncclCommFinalize(comm), ncclInvalidUsage);
    CHECK_SUCCESS(ncclCommAbort(comm));
}

typedef enum { EMPTY, BAD_TYPE, BAD_BUFFER, IN_A_BAD_GROUP, WAYS_TO_DROP } way_to_drop;

static void drop_a_sum(ncclComm_t comm, way_to_drop way)
{
    int value = 0;
    if (way == IN_A_BAD_GROUP)
        CHECK_SUCCESS(ncclGroupStart());
    CHECK_RESULT(ncclAllReduce(way == BAD_BUFFER ? NULL : &value, &value, way != EMPTY,
                               way == BAD_TYPE ? ncclNumTypes : ncclInt32, ncclSum, comm, NULL),
                 way == EMPTY || way == IN_A_BAD_GROUP ? ncclSuccess : ncclInvalidArgument);
    if (way == IN_A_BAD_GROUP) {
        CHECK_RESULT(ncclSend(&value, 1, ncclInt32, 9, comm, NULL), ncclInvalidArgument);
        CHECK_RESULT(ncclGroupEnd(), ncclInvalidArgument);
    }
}

static void dropped_calls_count(const rank_context *self)
{
    for (way_to_drop way = 0; way < WAYS_TO_DROP; way++) {
        ncclComm_t comm = join(self);
        drop_a_sum(comm, (way + self->rank) % WAYS_TO_DROP);
        CHECK(sum_of(1, comm) == self->size);
        if (self->rank == 1)
            drop_a_sum(comm, way);
        int value = 0;
        CHECK_REFUSED(ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, comm, NULL),
                      ncclInvalidUsage, "call 3 does not match: rank 1 called allreduce(");
        CHECK_SUCCESS(ncclCommAbort(comm));
    }
}

static void refused_split_counts(const rank_context *self)
{
    ncclComm_t comm = join(self);
    if (self->rank == 1)
        CHECK_REFUSED(ncclCommSplit(comm, 0, 0, NULL, NULL), ncclInvalidArgument, "is NULL");
    ncclComm_t part;
    CHECK_REFUSED(ncclCommSplit(comm, 0, 0, &part, NULL), ncclInvalidUsage,
                  "call 1 does not match: rank 1 called allgather(");
    CHECK_SUCCESS(ncclCommAbort(comm));
}

static ncclComm_t join_and_lose_rank_1(const rank_context *self)
{
    ncclComm_t comm = join(self);
    ranks_barrier(self);
    if (self->rank == 1)
        raise(SIGKILL);
    int value = 0;
    CHECK_REFUSED(ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, comm, NULL), ncclRemoteError,
                  "rank 1 was lost");
    return comm;
}

static void survivors_shrink(const rank_context *self)
{
    ncclComm_t comm = join_and_lose_rank_1(self);
    ncclComm_t fewer;
    CHECK_REFUSED(ncclCommShrink(comm, &(int){self->rank}, 1, &fewer, NULL, 0), ncclInvalidArgument,
                  "excludes itself");
    CHECK_REFUSED(ncclCommShrink(comm, &(int){9}, 1, &fewer, NULL, 0), ncclInvalidArgument,
                  "rank 9");
    CHECK_SUCCESS(ncclCommShrink(comm, &(int){1}, 1, &fewer, NULL, NCCL_SHRINK_ABORT));
    CHECK(state_of(comm) == ncclSuccess);
    CHECK_SUCCESS(ncclCommAbort(comm));
    CHECK(sum_of(self->rank, fewer) == 0 + 2 + 3);
    CHECK_SUCCESS(ncclCommDestroy(fewer));
}

static void shrink_drops_no_rank_unasked(const rank_context *self)
{
    ncclComm_t comm = join_and_lose_rank_1(self);
    ncclComm_t fewer = NULL;
    if (self->rank != 3)
        CHECK_REFUSED(ncclCommShrink(comm, &(int){3}, 1, &fewer, NULL, 0), ncclRemoteError,
                      "rank 1");
    CHECK(fewer == NULL);
    CHECK_SUCCESS(ncclCommDestroy(comm));
}

static void *recv_until_aborted(void *comm)
{
    int value;
    CHECK(ncclRecv(&value, 1, ncclInt32, 1, comm, NULL) != ncclSuccess);
    return NULL;
}

static void revoke_ends_calls(const rank_context *self)
{
    ncclComm_t comm = join(self);
    pthread_t waiter;
    ranks_barrier(self);
    if (self->rank == 0) {
        CHECK(pthread_create(&waiter, NULL, recv_until_aborted, comm) == 0);
        sleep_microseconds(50000);
    }
    CHECK_SUCCESS(ncclCommRevoke(comm, 0));
    if (self->rank == 0)
        pthread_join(waiter, NULL);
    CHECK(state_of(comm) == ncclSuccess);
    for (int round = 0; round < 2; round++) {
        ncclComm_t part;
        CHECK_SUCCESS(ncclCommSplit(comm, 0, 0, &part, NULL));
        CHECK(sum_of(1, part) == self->size);
        CHECK_SUCCESS(ncclCommDestroy(part));
    }
    CHECK_SUCCESS(ncclCommDestroy(comm));
}

/* Programs abort to shut down. */
static void idle_abort_spares_the_others(const rank_context *self)
{
    ncclComm_t comm = join(self);
    int value = 5;
    if (self->rank == 0) {
        CHECK_SUCCESS(ncclSend(&value, 1, ncclInt32, 1, comm, NULL));
        CHECK_SUCCESS(ncclCommAbort(comm));
    } else {
        CHECK_SUCCESS(ncclRecv(&value, 1, ncclInt32, 0, comm, NULL));
    }
    ranks_barrier(self);
    if (self->rank == 0)
        return;
    CHECK(state_of(comm) == ncclSuccess);
    CHECK_REFUSED(ncclRecv(&value, 1, ncclInt32, 0, comm, NULL), ncclRemoteError, "rank 0");
    CHECK_SUCCESS(ncclCommDestroy(comm));
}

static void *poll_until_gone(void *comm)
{
    while (state_of(comm) != ncclInvalidUsage)
        continue;
    return NULL;
}

static void abort_races_with_users(const rank_context *self)
{
    (void)self;
    for (int round = 0; round < 100; round++) {
        ncclComm_t comms[2];
        pthread_t waiter, watchdog;
        CHECK_SUCCESS(ncclCommInitAll(comms, 2, NULL));
        CHECK(pthread_create(&waiter, NULL, recv_until_aborted, comms[0]) == 0);
        CHECK(pthread_create(&watchdog, NULL, poll_until_gone, comms[0]) == 0);
        sleep_microseconds(round * 5L);
        CHECK_SUCCESS(ncclCommAbort(comms[0]));
        pthread_join(waiter, NULL);
        pthread_join(watchdog, NULL);
        CHECK_SUCCESS(ncclCommAbort(comms[1]));
    }
}

int main(void)
{
    setenv("TUTTI_LOG", "off", 1);
    run_ranks(3, AS_PROCESSES, mismatch_names_the_rank);
    run_ranks(2, AS_PROCESSES, dropped_calls_count);
    run_ranks(2, AS_PROCESSES, refused_split_counts);
    rank_options lose_one = {
        .size = 4, .mode = AS_PROCESSES, .no_comm = true, .killed_ranks = 1 << 1};
    ranks_run_with(&lose_one, survivors_shrink);
    ranks_run_with(&lose_one, shrink_drops_no_rank_unasked);
    run_ranks(3, AS_PROCESSES, revoke_ends_calls);
    run_ranks(2, AS_PROCESSES, idle_abort_spares_the_others);
    run_ranks(1, AS_THREADS, abort_races_with_users);
    return 0;
}
