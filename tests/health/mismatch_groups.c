/* Mismatches in variable-size collectives, lists, fused groups and requests. */
#include "support/jobs.h"

#define RANKS 4
#define TENSORS 12
#define TENSOR_COUNT 8

/* Rank 1 sends rank 3 `argument` elements, where 10 are due. */
static void alltoallv_counts_differ(const rank_context *self)
{
    size_t sent[RANKS] = {10, 10, 10, 10};
    size_t received[RANKS] = {10, 10, 10, 10};
    if (self->rank == 1)
        sent[3] = (size_t)job_argument(self);
    static int32_t in[100000];
    int32_t out[RANKS * 10];
    char expected[128];
    snprintf(expected, sizeof expected, "for 40 bytes from rank 1, which sends it %ld bytes",
             4 * job_argument(self));
    tutti_status status =
        tutti_alltoallv(self->comm, in, sent, NULL, out, received, NULL, TUTTI_I32, TUTTI_HOST);
    if (status == TUTTI_OK && self->rank != 3)
        status = tutti_barrier(self->comm, TUTTI_HOST);
    CHECK_FAULT(self->comm, status, TUTTI_ERR_MISMATCH, RANK(1) | RANK(3), expected);
}

/* Rank 1 has `argument` elements, where the root, rank 3, has 10 for it. */
static void count_differs_from_the_roots(const rank_context *self, bool gathers)
{
    const size_t counts[RANKS] = {0, 10, 10, 10};
    size_t count = self->rank == 1 ? (size_t)job_argument(self) : counts[self->rank];
    static int32_t part[100000];
    int32_t whole[RANKS * 10] = {0};
    long bytes = 4 * job_argument(self);
    char expected[128];
    snprintf(expected, sizeof expected,
             "%s(i32, root=3) for %ld bytes from rank %d, which sends it %ld bytes",
             gathers ? "rank 3 called gatherv" : "rank 1 called scatterv", gathers ? 40 : bytes,
             gathers ? 1 : 3, gathers ? bytes : 40);
    tutti_comm *comm = self->comm;
    tutti_status status =
        gathers ? tutti_gatherv(comm, part, count, whole, counts, NULL, TUTTI_I32, 3, TUTTI_HOST)
                : tutti_scatterv(comm, whole, counts, NULL, part, count, TUTTI_I32, 3, TUTTI_HOST);
    if (status == TUTTI_OK && self->rank != (gathers ? 3 : 1))
        status = tutti_barrier(comm, TUTTI_HOST);
    CHECK_FAULT(comm, status, TUTTI_ERR_MISMATCH, RANK(1) | RANK(3), expected);
}

static void gatherv_counts_differ(const rank_context *self)
{
    count_differs_from_the_roots(self, true);
}

static void scatterv_counts_differ(const rank_context *self)
{
    count_differs_from_the_roots(self, false);
}

/* The two send the same messages, so only their tags tell them apart. */
static void exscan_among_scans(const rank_context *self)
{
    int32_t value = 1;
    ranks_barrier(self);
    tutti_status status = (self->rank == 2 ? tutti_exscan : tutti_scan)(
        self->comm, &value, &value, 1, TUTTI_I32, TUTTI_SUM, TUTTI_HOST);
    if (status == TUTTI_OK && self->rank < 2)
        status = tutti_barrier(self->comm, TUTTI_HOST);
    CHECK_FAULT(self->comm, status, TUTTI_ERR_MISMATCH, RANK(2),
                "rank 2 called exscan(count=1, i32, sum); ranks 0-1, 3 called scan(count=1, i32");
}

static void allgatherv_counts_differ(const rank_context *self)
{
    size_t counts[RANKS] = {1, 2, 3, 4};
    size_t swapped[RANKS] = {2, 1, 3, 4};
    int32_t in[4] = {0};
    int32_t out[10];
    ranks_barrier(self);
    CHECK_FAULT(self->comm,
                tutti_allgatherv(self->comm, in, out, self->rank == 3 ? swapped : counts, NULL,
                                 TUTTI_I32, TUTTI_HOST),
                TUTTI_ERR_MISMATCH, RANK(3), "rank 3 called allgatherv(total=10, i32, digest");
}

/* All tensors have one size, so only their places in the list tell them apart. */
static void tensor_is_absent_on_one_rank(const rank_context *self)
{
    float values[TENSORS][TENSOR_COUNT] = {{0}};
    tutti_tensor list[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        list[i] = (tutti_tensor){values[i], values[i], TENSOR_COUNT, TUTTI_F32};
    list[self->rank == 2 ? 5 : 6].in = NULL;
    ranks_barrier(self);
    CHECK_FAULT(self->comm, tutti_allreduce_list(self->comm, list, TENSORS, TUTTI_SUM, TUTTI_HOST),
                TUTTI_ERR_MISMATCH, RANK(2),
                "call 6 does not match: rank 2 called allreduce(count=8, f32, sum, tensor=6); "
                "ranks 0-1, 3 called allreduce(count=8, f32, sum, tensor=5)");
}

static tutti_status end_as_request(void)
{
    tutti_request *request;
    tutti_status status = tutti_group_end_async(&request);
    if (status != TUTTI_OK)
        return status;
    while ((status = tutti_test(request)) == TUTTI_IN_PROGRESS)
        sleep_ms(1);
    CHECK_STATUS(tutti_wait(request), status);
    return status;
}

/* Rank 1 moves an element from one call to the next, so the group's total is the same. */
static void differ_in_group(const rank_context *self, tutti_status (*end)(void))
{
    int odd_call = (int)job_argument(self);
    float values[TENSORS][TENSOR_COUNT + 1] = {{0}};
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < TENSORS; i++) {
        int change = self->rank == 1 ? (i == odd_call) - (i == odd_call + 1) : 0;
        CHECK_OK(tutti_allreduce(self->comm, values[i], values[i], TENSOR_COUNT + change, TUTTI_F32,
                                 TUTTI_SUM, TUTTI_HOST));
    }
    char expected[128];
    snprintf(expected, sizeof expected, "call %d does not match: rank 1 called allreduce(count=9,",
             odd_call + 1);
    ranks_barrier(self);
    CHECK_FAULT(self->comm, end(), TUTTI_ERR_MISMATCH, RANK(1), expected);
}

static void fused_group_differs(const rank_context *self)
{
    differ_in_group(self, tutti_group_end);
}

static void request_differs(const rank_context *self)
{
    differ_in_group(self, end_as_request);
}

/* The other communicator's call cannot finish either, and its error says where the cause is. */
static void group_spans_communicators(const rank_context *self)
{
    tutti_comm *copy;
    CHECK_OK(tutti_split(self->comm, 0, 0, &copy, NULL));
    int32_t values[3] = {0};
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_allreduce(self->comm, values, values, self->rank == 0 ? 2 : 1, TUTTI_I32,
                             TUTTI_SUM, TUTTI_HOST));
    if (self->rank != 3)
        CHECK_OK(
            tutti_allreduce(copy, &values[2], &values[2], 1, TUTTI_I32, TUTTI_SUM, TUTTI_HOST));
    ranks_barrier(self);
    CHECK_FAULT(self->comm, tutti_group_end(), TUTTI_ERR_MISMATCH, RANK(0),
                "call 2 does not match");
    CHECK_STATUS(poll_until_failure(copy), TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "its group failed on another communicator, where call 2");
    CHECK_OK(tutti_destroy(copy));
}

int main(void)
{
    static const long sent[] = {0, 9, 11, 90000};
    for (size_t i = 0; i < COUNT_OF(sent); i++) {
        START_JOB(alltoallv_counts_differ, RANKS, .argument = sent[i]);
        START_JOB(gatherv_counts_differ, RANKS, .argument = sent[i]);
        START_JOB(scatterv_counts_differ, RANKS, .argument = sent[i]);
    }
    START_JOB(exscan_among_scans, RANKS);
    START_JOB(allgatherv_counts_differ, RANKS);
    START_JOB(tensor_is_absent_on_one_rank, RANKS);
    static const long odd_calls[] = {0, 1, TENSORS - 2};
    for (size_t i = 0; i < COUNT_OF(odd_calls); i++) {
        START_JOB(fused_group_differs, RANKS, .argument = odd_calls[i]);
        START_JOB(request_differs, RANKS, .argument = odd_calls[i]);
    }
    START_JOB(group_spans_communicators, RANKS);
    jobs_wait();
    return 0;
}
