/* Every way to make a communicator, on host memory. */
#include <pthread.h>

#include "nccl/common.h"

#define RANKS 4

static void check_rank_and_size(ncclComm_t comm, int rank, int size)
{
    int found_rank, found_size;
    CHECK_SUCCESS(ncclCommUserRank(comm, &found_rank));
    CHECK_SUCCESS(ncclCommCount(comm, &found_size));
    CHECK(found_rank == rank && found_size == size);
}

/* One thread sums the ranks' places in `comms`, and destroys them. */
static void check_sums_and_destroy(ncclComm_t *comms, int count, const int *expected)
{
    int values[RANKS];
    CHECK_SUCCESS(ncclGroupStart());
    for (int i = 0; i < count; i++) {
        values[i] = i;
        CHECK_SUCCESS(ncclAllReduce(&values[i], &values[i], 1, ncclInt32, ncclSum, comms[i], NULL));
        CHECK_SUCCESS(ncclCommDestroy(comms[i]));
    }
    CHECK_SUCCESS(ncclGroupEnd());
    CHECK(memcmp(values, expected, (size_t)count * sizeof *values) == 0);
}

static void one_thread_makes_all(const rank_context *self)
{
    (void)self;
    ncclComm_t comms[RANKS], halves[RANKS], reversed[RANKS], fewer[RANKS];
    CHECK_SUCCESS(ncclCommInitAll(comms, RANKS, NULL));
    CHECK_SUCCESS(ncclGroupStart());
    for (int rank = 0; rank < RANKS; rank++) {
        CHECK_SUCCESS(ncclCommSplit(comms[rank], rank / 2, 0, &halves[rank], NULL));
        CHECK_SUCCESS(ncclCommSplit(comms[rank], 0, -rank, &reversed[rank], NULL));
    }
    CHECK_SUCCESS(ncclGroupEnd());
    check_rank_and_size(reversed[0], RANKS - 1, RANKS);
    check_sums_and_destroy(halves, RANKS, (int[]){1, 1, 5, 5});
    check_sums_and_destroy(reversed, RANKS, (int[]){6, 6, 6, 6});

    CHECK_SUCCESS(ncclGroupStart());
    for (int rank = 1; rank < RANKS; rank++)
        CHECK_SUCCESS(ncclCommShrink(comms[rank], &(int){0}, 1, &fewer[rank - 1], NULL, 0));
    CHECK_REFUSED(ncclCommCount(fewer[0], &(int){0}), ncclInvalidUsage, "until the group");
    CHECK_SUCCESS(ncclGroupEnd());
    check_sums_and_destroy(fewer, RANKS - 1, (int[]){3, 3, 3});
    CHECK(state_of(comms[1]) == ncclSuccess);
    CHECK_REFUSED(ncclBcast(fewer, 1, ncclInt8, 0, comms[1], NULL), ncclInvalidUsage, "shrunk");
    for (int rank = 0; rank < RANKS; rank++) {
        CHECK_SUCCESS(ncclCommFinalize(comms[rank]));
        CHECK_SUCCESS(ncclCommDestroy(comms[rank]));
    }
}

/* No call here may wait, since the rank that it would wait for comes after it. */
static void nothing_blocks(const rank_context *self)
{
    ncclUniqueId id = shared_id(self);
    ncclConfig_t config = config_with(0);
    ncclComm_t comms[3], parts[3], fewer[2];
    for (int rank = 0; rank < 3; rank++) {
        CHECK(rank == 0 || state_of(comms[0]) == ncclInProgress);
        CHECK_RESULT(ncclCommInitRankConfig(&comms[rank], 3, id, rank, &config), ncclInProgress);
    }
    for (int rank = 0; rank < 3; rank++) {
        CHECK(final_state_of(comms[rank]) == ncclSuccess);
        CHECK(rank == 0 || state_of(comms[0]) == ncclInProgress);
        CHECK(rank == 0 || state_of(parts[0]) == ncclInProgress);
        CHECK_RESULT(ncclCommSplit(comms[rank], 0, 0, &parts[rank], NULL), ncclInProgress);
    }
    check_sums_and_destroy(parts, 3, (int[]){3, 3, 3});
    for (int rank = 0; rank < 2; rank++)
        CHECK_RESULT(ncclCommShrink(comms[rank], &(int){2}, 1, &fewer[rank], NULL, 0),
                     ncclInProgress);
    check_sums_and_destroy(fewer, 2, (int[]){1, 1});
    for (int rank = 0; rank < 3; rank++)
        CHECK_SUCCESS(ncclCommDestroy(comms[rank]));
}

static void *abort_when_known(void *place)
{
    ncclComm_t comm;
    while (!(comm = __atomic_load_n((ncclComm_t *)place, __ATOMIC_ACQUIRE)))
        sleep_microseconds(100);
    CHECK_SUCCESS(ncclCommAbort(comm));
    return NULL;
}

static void unfinished_inits_end(const rank_context *self)
{
    ncclComm_t comm = NULL;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, abort_when_known, &comm) == 0);
    CHECK_REFUSED(ncclCommInitRank(&comm, 2, shared_id(self), 0), ncclRemoteError, "aborted");
    pthread_join(thread, NULL);
    CHECK(comm == NULL);

    ncclConfig_t config = config_with(0);
    CHECK_RESULT(ncclCommInitRankConfig(&comm, 2, shared_id(self), 0, &config), ncclInProgress);
    CHECK_SUCCESS(ncclCommDestroy(comm));

    ncclComm_t refused;
    ncclUniqueId id = shared_id(self);
    CHECK_SUCCESS(ncclGroupStart());
    CHECK_SUCCESS(ncclCommInitRank(&comm, 2, id, 0));
    CHECK_REFUSED(ncclCommInitRank(&refused, 2, id, 2), ncclInvalidArgument, "rank is 2");
    CHECK_RESULT(ncclGroupEnd(), ncclInvalidArgument);
    CHECK(state_of(comm) == ncclInvalidArgument && refused == NULL);
    CHECK_SUCCESS(ncclCommAbort(comm));
    CHECK_REFUSED(ncclCommInitRank(&comm, 1, (ncclUniqueId){{0}}, 0), ncclInvalidArgument, "id");
}

static void configs_of_any_length(const rank_context *self)
{
    struct {
        ncclConfig_t start;
        char later_fields[500];
    } longer = {config_with(1)};
    memset(longer.later_fields, 0x5a, sizeof longer.later_fields);
    longer.start.size = sizeof longer;
    ncclConfig_t shorter = config_with(1);
    shorter.size = offsetof(ncclConfig_t, cgaClusterSize);
    shorter.maxCTAs = -5;
    ncclConfig_t *configs[] = {&longer.start, &shorter, NULL};
    ncclComm_t comm;
    CHECK_SUCCESS(
        ncclCommInitRankConfig(&comm, 3, shared_id(self), self->rank, configs[self->rank]));
    CHECK(sum_of(self->rank, comm) == 3);

    struct {
        ncclCommProperties_t start;
        char later_fields[96];
    } asked = {{sizeof asked, NCCL_API_MAGIC}, {1}};
    CHECK_SUCCESS(ncclCommQueryProperties(comm, &asked.start));
    CHECK(asked.start.rank == self->rank && asked.start.nRanks == 3 && !asked.later_fields[0]);
    CHECK(ncclTeamWorld(comm).nRanks == 3 && ncclTeamLsa(comm).nRanks == 1);
    CHECK(ncclTeamRankToWorld(comm, ncclTeamLsa(comm), 0) == self->rank);
    CHECK(ncclTeamRankToWorld(comm, ncclTeamRail(comm), 2) == 2);
    CHECK_SUCCESS(ncclCommDestroy(comm));
}

/* The name shows in the error of a mismatch. */
static void check_name_and_abort(const rank_context *self, ncclComm_t comm, const char *words)
{
    int values[2] = {0};
    ncclResult_t result =
        ncclAllReduce(values, values, 1 + (size_t)self->rank, ncclInt32, ncclSum, comm, NULL);
    CHECK_REFUSED(result, ncclInvalidUsage, words);
    ranks_barrier(self);
    CHECK_SUCCESS(ncclCommAbort(comm));
}

static void configs_give_names(const rank_context *self)
{
    char too_long[1000] = "";
    memset(too_long, 'x', sizeof too_long - 1);
    ncclConfig_t config = config_with(1);
    ncclComm_t comm, part;
    config.commName = too_long;
    CHECK_SUCCESS(ncclCommInitRankConfig(&comm, 2, shared_id(self), self->rank, &config));
    config.commName = "tp";
    CHECK_SUCCESS(ncclCommSplit(comm, 0, 0, &part, &config));
    check_name_and_abort(self, part, "communicator \"tp\": call 1 does not match");
    check_name_and_abort(self, comm, "xxx\": call 2 does not match");
}

static void old_handles_stay_dead(const rank_context *self)
{
    ncclComm_t first = join(self);
    CHECK_SUCCESS(ncclCommDestroy(first));
    ncclComm_t second = join(self);
    int size;
    CHECK_REFUSED(ncclCommCount(first, &size), ncclInvalidArgument, "aborted or destroyed");
    CHECK_RESULT(ncclCommDestroy(first), ncclInvalidArgument);
    CHECK_SUCCESS(ncclCommAbort(first));
    CHECK_REFUSED(ncclCommCount((ncclComm_t)&size, &size), ncclInvalidArgument, "not a comm");
    CHECK(sum_of(7, second) == 7);
    CHECK_SUCCESS(ncclCommFinalize(second));
    CHECK_REFUSED(ncclBcast(&size, 1, ncclInt8, 0, second, NULL), ncclInvalidUsage, "finalized");
    CHECK_SUCCESS(ncclCommDestroy(second));
}

int main(void)
{
    run_ranks(1, AS_THREADS, one_thread_makes_all);
    run_ranks(1, AS_THREADS, nothing_blocks);
    run_ranks(1, AS_THREADS, unfinished_inits_end);
    run_ranks(1, AS_THREADS, old_handles_stay_dead);
    run_ranks(3, AS_THREADS, configs_of_any_length);
    run_ranks(2, AS_THREADS, configs_give_names);
    return 0;
}
