/* Host calls that go on in the background. */
#include "support/common.h"

static const case_spec many_rounds = {CASE_ALLREDUCE, TUTTI_F32, TUTTI_SUM, SCALED(300000),
                                      .seed = 1};

static op_case *start_async(tutti_comm *comm, const case_spec *spec, tutti_request **request)
{
    CHECK_OK(tutti_group_begin());
    op_case *started = case_start(comm, spec, &memory_heap);
    CHECK_OK(tutti_group_end_async(request));
    return started;
}

/* Rank 0 stays out of the library until its peers have finished, which they cannot do alone. */
static void progress_without_the_caller(const rank_context *self)
{
    if (self->rank > 0) {
        ranks_barrier(self);
        case_run(self->comm, &many_rounds, &memory_heap);
        ranks_barrier(self);
        return;
    }
    tutti_request *request;
    op_case *pending = start_async(self->comm, &many_rounds, &request);
    CHECK_STATUS(tutti_test(request), TUTTI_IN_PROGRESS);
    CHECK_STATUS(tutti_poll(self->comm), TUTTI_IN_PROGRESS);
    ranks_barrier(self);
    ranks_barrier(self);
    while (tutti_test(request) == TUTTI_IN_PROGRESS)
        sleep_microseconds(100);
    case_finish(pending);
    CHECK_OK(tutti_test(request));
    CHECK_OK(tutti_wait(request));
    CHECK_OK(tutti_poll(self->comm));
}

static void waited_for_in_reverse(const rank_context *self)
{
    enum { REQUESTS = 30 };
    tutti_request *requests[REQUESTS];
    op_case *cases[REQUESTS];
    uint64_t random = 41;
    for (int i = 0; i < REQUESTS; i++) {
        case_spec spec = case_draw(&random, CASE_ALLGATHER_ALLOC, self->size, SCALED(300 * KIB));
        cases[i] = start_async(self->comm, &spec, &requests[i]);
    }
    for (int i = REQUESTS - 1; i >= 0; i--) {
        CHECK_OK(tutti_wait(requests[i]));
        case_finish(cases[i]);
    }
}

/* Calls run in issue order, so each of these implies that the request's work is done. */
static void later_calls_run_after_it(const rank_context *self)
{
    for (int way = 0; way < 3; way++) {
        tutti_comm *comm;
        tutti_request *request;
        CHECK_OK(tutti_split(self->comm, 0, 0, &comm, NULL));
        op_case *pending = start_async(comm, &many_rounds, &request);
        CHECK_OK(way == 0   ? tutti_barrier(comm, TUTTI_HOST)
                 : way == 1 ? tutti_sync(comm)
                            : tutti_destroy(comm));
        case_finish(pending);
        CHECK_OK(tutti_wait(request));
        CHECK_OK(tutti_destroy(way == 2 ? NULL : comm));
    }
}

/* If the first request had to finish before the second starts, the ranks would deadlock. */
static void communicators_do_not_block_each_other(const rank_context *self)
{
    tutti_comm *comms[2] = {self->comm};
    tutti_request *requests[2];
    op_case *cases[2];
    CHECK_OK(tutti_split(self->comm, 0, 0, &comms[1], NULL));
    for (int i = 0; i < 2; i++)
        cases[i] = start_async(comms[(i + self->rank) % 2], &many_rounds, &requests[i]);
    for (int i = 0; i < 2; i++) {
        CHECK_OK(tutti_wait(requests[i]));
        case_finish(cases[i]);
    }
    CHECK_OK(tutti_destroy(comms[1]));
}

static void misuse(const rank_context *self)
{
    tutti_request *request;
    CHECK_REFUSED(tutti_group_end_async(&request), TUTTI_ERR_ARGUMENT, "group");
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_group_end_async(&request));
    CHECK_OK(tutti_wait(request));
    CHECK_REFUSED(tutti_test(NULL), TUTTI_ERR_ARGUMENT, "request");
    CHECK_REFUSED(tutti_wait(NULL), TUTTI_ERR_ARGUMENT, "request");
    check_usable(self->comm);
}

int main(void)
{
    for (int size = 1; size <= 3; size++) {
        if (size > 1)
            ranks_run_both(size, progress_without_the_caller, NULL);
        ranks_run_both(size, waited_for_in_reverse, NULL);
        ranks_run_both(size, later_calls_run_after_it, NULL);
        ranks_run_both(size, communicators_do_not_block_each_other, NULL);
    }
    ranks_run(2, AS_PROCESSES, misuse, NULL);
    return 0;
}
