/* Growing communicators, on host memory. */
#include <signal.h>
#include <stdlib.h>

#include "nccl/common.h"
#include "support/data.h"

#define LATE_MICROSECONDS 300000

typedef struct {
    int victim;
    enum { BEFORE_THE_GROW, BEFORE_THE_JOIN, IN_THE_JOIN } when;
    bool on_machines;
} death;

/* The first `members` ranks get a communicator, and the others NULL. */
static ncclComm_t join_first(const rank_context *self, int members, ncclConfig_t *config)
{
    ncclUniqueId id = shared_id(self);
    ncclComm_t comm = NULL;
    if (self->rank < members)
        CHECK(ncclCommInitRankConfig(&comm, members, id, self->rank, config) % ncclInProgress == 0);
    CHECK(!comm || final_state_of(comm) == ncclSuccess);
    return comm;
}

static void check_and_destroy(ncclComm_t comm, int rank, int size)
{
    int ranks[8];
    CHECK(final_state_of(comm) == ncclSuccess);
    CHECK_SUCCESS(ncclAllGather(&rank, ranks, 1, ncclInt32, comm, NULL));
    CHECK(sum_of(1, comm) == size);
    for (int i = 0; i < size; i++)
        CHECK(ranks[i] == i);
    CHECK_SUCCESS(ncclCommDestroy(comm));
}

/* NCCL's header has the id's maker pass it, its manual has no member do so, and all may. */
static void any_member_may_pass_the_id(const rank_context *self)
{
    ncclComm_t comm = join_first(self, 3, NULL);
    for (int maker = 0; maker < 3; maker++) {
        ncclUniqueId id = shared_grow_id(self, comm, maker);
        bool passes = !comm || maker == 2 || (maker == 1 && self->rank == 1);
        ncclComm_t grown;
        CHECK_SUCCESS(
            ncclCommGrow(comm, 5, passes ? &id : NULL, comm ? -1 : self->rank, &grown, NULL));
        check_and_destroy(grown, self->rank, 5);
        CHECK(!comm || sum_of(1, comm) == 3);
    }
    CHECK_SUCCESS(ncclCommDestroy(comm));
}

static void one_thread_grows_all(const rank_context *self)
{
    (void)self;
    ncclComm_t first, second[2], third[3];
    ncclUniqueId id;
    CHECK_SUCCESS(ncclCommInitAll(&first, 1, NULL));
    CHECK_SUCCESS(ncclCommGetUniqueId(first, &id));
    CHECK_SUCCESS(ncclGroupStart());
    CHECK_SUCCESS(ncclCommGrow(first, 2, NULL, -1, &second[0], NULL));
    CHECK_SUCCESS(ncclCommGrow(NULL, 2, &id, 1, &second[1], NULL));
    CHECK_SUCCESS(ncclGroupEnd());
    CHECK_SUCCESS(ncclCommDestroy(first));

    /* No call may wait now, since the ranks that it would wait for come after it. */
    ncclConfig_t config = config_with(0);
    CHECK_SUCCESS(ncclCommGetUniqueId(second[1], &id));
    for (int rank = 0; rank < 3; rank++) {
        CHECK(rank == 0 || state_of(third[0]) == ncclInProgress);
        CHECK_SUCCESS(ncclCommGrow(rank < 2 ? second[rank] : NULL, 3, rank < 2 ? NULL : &id,
                                   rank < 2 ? -1 : rank, &third[rank], &config));
    }
    int values[] = {1, 2, 3};
    for (int rank = 0; rank < 3; rank++)
        CHECK(final_state_of(third[rank]) == ncclSuccess);
    CHECK_SUCCESS(ncclGroupStart());
    for (int rank = 0; rank < 3; rank++)
        CHECK_SUCCESS(
            ncclAllReduce(&values[rank], &values[rank], 1, ncclInt32, ncclSum, third[rank], NULL));
    CHECK_SUCCESS(ncclGroupEnd());
    for (int rank = 0; rank < 3; rank++) {
        CHECK(values[rank] == 6);
        CHECK_SUCCESS(ncclCommDestroy(third[rank]));
        CHECK_SUCCESS(ncclCommDestroy(rank < 2 ? second[rank] : NULL));
    }
}

static void members_inherit_the_config(const rank_context *self)
{
    ncclConfig_t config = config_with(0);
    config.commName = "dp";
    ncclComm_t comm = join_first(self, 1, &config);
    ncclUniqueId id = shared_grow_id(self, comm, 0);
    ncclComm_t grown;
    if (comm) {
        CHECK_SUCCESS(ncclCommGrow(comm, 2, &id, -1, &grown, NULL));
        CHECK(state_of(grown) == ncclInProgress);
    }
    ranks_barrier(self);
    if (!comm)
        CHECK_SUCCESS(ncclCommGrow(NULL, 2, &id, 1, &grown, NULL));
    int values[2] = {0};
    CHECK_REFUSED(
        ncclAllReduce(values, values, 1 + (size_t)self->rank, ncclInt32, ncclSum, grown, NULL),
        ncclInvalidUsage, comm ? "communicator \"dp\": call 1 does not match" : "does not match");
    ranks_barrier(self);
    CHECK_SUCCESS(ncclCommAbort(grown));
    CHECK_SUCCESS(ncclCommAbort(comm));
}

static void mistakes_leave_the_parent_usable(const rank_context *self)
{
    ncclComm_t comm = join(self);
    ncclComm_t grown;
    ncclUniqueId id;
    CHECK_REFUSED(ncclCommGrow(comm, 3, NULL, -1, &grown, NULL), ncclInvalidUsage,
                  "no rank has an id");
    CHECK_SUCCESS(ncclCommGetUniqueId(comm, &id));
    CHECK_REFUSED(ncclCommGrow(comm, 2, &id, -1, &grown, NULL), ncclInvalidArgument, "must exceed");
    CHECK_REFUSED(ncclCommGrow(comm, 3, &id, 0, &grown, NULL), ncclInvalidArgument, "must be -1");
    CHECK_REFUSED(ncclCommGrow(comm, 3, &id, -1, NULL, NULL), ncclInvalidArgument, "is NULL");
    CHECK_REFUSED(ncclCommGrow(comm, 3, NULL, -1, &grown, NULL), ncclInvalidUsage,
                  "ranks 0 and 1 have different ids");
    CHECK_REFUSED(ncclCommGrow(NULL, 3, NULL, 2, &grown, NULL), ncclInvalidArgument,
                  "needs the id");
    CHECK_REFUSED(ncclCommGrow(NULL, 3, &id, -1, &grown, NULL), ncclInvalidArgument, "rank is -1");
    CHECK_REFUSED(ncclCommGrow(NULL, 3, &(ncclUniqueId){{0}}, 2, &grown, NULL), ncclInvalidArgument,
                  "id");
    CHECK_REFUSED(ncclCommGetUniqueId(NULL, &id), ncclInvalidArgument, "comm is NULL");
    CHECK(grown == NULL && sum_of(1, comm) == 2);
    CHECK_SUCCESS(ncclCommDestroy(comm));
}

static void waits_for_newcomers_end(const rank_context *self)
{
    setenv("TUTTI_TIMEOUT", "1", 1);
    ncclComm_t comm = join(self);
    ncclComm_t grown;
    shared_grow_id(self, comm, 0);
    CHECK_REFUSED(ncclCommGrow(comm, 3, NULL, -1, &grown, NULL), ncclRemoteError, "rank 2");
    ranks_barrier(self);

    ncclConfig_t config = config_with(0);
    shared_grow_id(self, comm, 0);
    CHECK_SUCCESS(ncclCommGrow(comm, 3, NULL, -1, &grown, &config));
    CHECK_SUCCESS(ncclCommAbort(grown));
    CHECK(final_state_of(comm) == ncclSuccess && sum_of(1, comm) == 2);
    CHECK_SUCCESS(ncclCommDestroy(comm));
}

static void place_on_machines(const rank_context *self)
{
    setenv("TUTTI_MACHINE", self->rank % 2 ? "odd" : "even", 1);
    setenv("TUTTI_SECRET", "what only the ranks of this job know", 1);
}

/* Ranks 0 to 2 are the members and rank 3 is new. Rank 4 would be, but never comes. */
static void a_death_ends_the_grow(const rank_context *self)
{
    const death *plan = self->argument;
    if (plan->on_machines)
        place_on_machines(self);
    ncclComm_t comm = join_first(self, 3, NULL);
    ncclUniqueId id = shared_grow_id(self, comm, 0);
    ncclConfig_t config = config_with(self->rank != plan->victim);
    ncclComm_t grown;
    if (comm)
        sleep_microseconds(LATE_MICROSECONDS);
    if (self->rank == plan->victim && plan->when == BEFORE_THE_GROW)
        raise(SIGKILL);
    /* With too great a size, a member learns the id but does not come to the join. */
    int size = self->rank == plan->victim && plan->when == BEFORE_THE_JOIN ? INT_MAX : 5;
    ncclResult_t result =
        ncclCommGrow(comm, size, comm ? NULL : &id, comm ? -1 : 3, &grown, &config);
    if (self->rank == plan->victim) {
        sleep_microseconds(3 * LATE_MICROSECONDS);
        raise(SIGKILL);
    }
    char culprit[16];
    snprintf(culprit, sizeof culprit, "rank %d", plan->victim);
    /* Only the id's maker comes to a join that cannot succeed. */
    CHECK_REFUSED(result, ncclRemoteError,
                  comm || plan->when != BEFORE_THE_GROW ? culprit
                                                        : "rank 1, rank 2, rank 4 did not join");
    CHECK(grown == NULL);
    if (plan->victim == 3)
        CHECK(sum_of(1, comm) == 3);
    CHECK_SUCCESS(ncclCommDestroy(comm));
}

/* Rank 3 takes the place of rank 0. */
static void a_lost_rank_is_replaced(const rank_context *self)
{
    if (self->argument)
        place_on_machines(self);
    ncclComm_t comm = join_first(self, 3, NULL);
    ncclUniqueId *id = self->shared;
    _Atomic bool *has_id = (_Atomic bool *)(id + 1);
    ncclComm_t fewer = NULL, grown;
    ranks_barrier(self);
    if (self->rank == 0)
        raise(SIGKILL);
    if (comm) {
        CHECK_SUCCESS(ncclCommShrink(comm, &(int){0}, 1, &fewer, NULL, NCCL_SHRINK_ABORT));
        CHECK_REFUSED(ncclCommGetUniqueId(comm, &(ncclUniqueId){{0}}), ncclInvalidUsage, "shrunk");
        CHECK_SUCCESS(ncclCommAbort(comm));
    }
    if (self->rank == 2) {
        CHECK_SUCCESS(ncclCommGetUniqueId(fewer, id));
        *has_id = true;
    }
    while (!comm && !*has_id)
        sleep_microseconds(1000);
    CHECK_SUCCESS(ncclCommGrow(fewer, 3, fewer ? NULL : id, fewer ? -1 : 2, &grown, NULL));
    CHECK_SUCCESS(ncclCommDestroy(fewer));
    check_and_destroy(grown, self->rank - 1, 3);
}

static void run_with_death(int victim, void *argument, rank_body *body)
{
    ranks_run_with(&(rank_options){.size = 4,
                                   .mode = AS_PROCESSES,
                                   .argument = argument,
                                   .no_comm = true,
                                   .killed_ranks = 1U << victim},
                   body);
}

int main(void)
{
    setenv("TUTTI_LOG", "off", 1);
    run_ranks(5, AS_PROCESSES, any_member_may_pass_the_id);
    run_ranks(1, AS_THREADS, one_thread_grows_all);
    run_ranks(2, AS_PROCESSES, members_inherit_the_config);
    run_ranks(2, AS_PROCESSES, mistakes_leave_the_parent_usable);
    run_ranks(2, AS_PROCESSES, waits_for_newcomers_end);
    death deaths[] = {{1, BEFORE_THE_GROW},  {1, BEFORE_THE_GROW, true}, {2, BEFORE_THE_JOIN},
                      {1, IN_THE_JOIN},      {0, IN_THE_JOIN, true},     {3, IN_THE_JOIN},
                      {3, IN_THE_JOIN, true}};
    for (size_t i = 0; i < COUNT_OF(deaths); i++)
        run_with_death(deaths[i].victim, &deaths[i], a_death_ends_the_grow);
    run_with_death(0, NULL, a_lost_rank_is_replaced);
    run_with_death(0, "on machines", a_lost_rank_is_replaced);
    return 0;
}
