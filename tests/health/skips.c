/* A collective that is empty, refused or skipped: on some ranks a mismatch, and on all harmless. */
#include <pthread.h>
#include <stdlib.h>

#include "support/jobs.h"

#define MAX_RANKS 12
#define LONG_RUN 1000 /* more than a rank's history holds */

enum { DONE };

static const size_t no_counts[MAX_RANKS];

static void empty(tutti_comm *comm)
{
    CHECK_OK(tutti_allreduce(comm, NULL, NULL, 0, TUTTI_U32, TUTTI_SUM, TUTTI_HOST));
}

static void empty_parts(tutti_comm *comm)
{
    CHECK_OK(tutti_allgatherv(comm, NULL, NULL, no_counts, NULL, TUTTI_U32, TUTTI_HOST));
}

static void absent(tutti_comm *comm)
{
    tutti_tensor tensor = {NULL, NULL, 1, TUTTI_U32};
    CHECK_OK(tutti_allreduce_list(comm, &tensor, 1, TUTTI_SUM, TUTTI_HOST));
}

static void refused(tutti_comm *comm)
{
    CHECK_STATUS(tutti_allreduce(comm, NULL, NULL, 1, TUTTI_U32, TUTTI_SUM, TUTTI_HOST),
                 TUTTI_ERR_ARGUMENT);
    CHECK_CONTAINS(tutti_last_error(), "in is NULL");
}

static void refused_type(tutti_comm *comm)
{
    CHECK_STATUS(tutti_broadcast(comm, NULL, NULL, 1, 99, 0, TUTTI_HOST), TUTTI_ERR_ARGUMENT);
}

static void refused_counts(tutti_comm *comm)
{
    CHECK_STATUS(tutti_alltoallv(comm, NULL, NULL, NULL, NULL, NULL, NULL, TUTTI_U8, TUTTI_HOST),
                 TUTTI_ERR_ARGUMENT);
}

static void refused_alloc(tutti_comm *comm)
{
    CHECK_STATUS(tutti_allgather_alloc(comm, NULL, 1, NULL, NULL, TUTTI_U8, TUTTI_HOST),
                 TUTTI_ERR_ARGUMENT);
}

static void refused_list(tutti_comm *comm)
{
    uint32_t value = 0;
    tutti_tensor list[] = {{&value, &value, 1, TUTTI_U32}, {&value, NULL, 1, TUTTI_U32}};
    CHECK_STATUS(tutti_allreduce_list(comm, list, 2, TUTTI_SUM, TUTTI_HOST), TUTTI_ERR_ARGUMENT);
}

static void refused_split(tutti_comm *comm)
{
    tutti_comm *part;
    CHECK_STATUS(tutti_split(comm, -7, 0, &part, NULL), TUTTI_ERR_ARGUMENT);
}

/* The send lacks its receive, which is found only at the end, and stops the whole group. */
static void refused_group(tutti_comm *comm)
{
    uint32_t value = 0;
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_allreduce(comm, &value, &value, 1, TUTTI_U32, TUTTI_SUM, TUTTI_HOST));
    CHECK_OK(tutti_send(comm, &value, 1, TUTTI_U32, tutti_rank(comm), TUTTI_HOST));
    CHECK_STATUS(tutti_group_end(), TUTTI_ERR_ARGUMENT);
    CHECK_CONTAINS(tutti_last_error(), "needs the matching receive");
}

static void *call_from_outside(void *comm)
{
    CHECK_STATUS(tutti_barrier(comm, TUTTI_HOST), TUTTI_ERR_ARGUMENT);
    return NULL;
}

static void refused_thread(tutti_comm *comm)
{
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_send(comm, NULL, 0, TUTTI_U8, tutti_rank(comm), TUTTI_HOST));
    CHECK_OK(tutti_recv(comm, NULL, 0, TUTTI_U8, tutti_rank(comm), TUTTI_HOST));
    pthread_t other;
    CHECK(pthread_create(&other, NULL, call_from_outside, comm) == 0);
    pthread_join(other, NULL);
    CHECK_OK(tutti_group_end());
}

static void asked(tutti_comm *comm)
{
    CHECK_OK(tutti_skip(comm, "gather"));
}

static const struct {
    void (*make)(tutti_comm *comm);
    const char *words;
} forms[] = {{empty, "allreduce(count=0, u32, sum)"}, {empty_parts, "allgatherv(total=0"},
             {absent, "allreduce(no tensors)"},       {refused, "allreduce(refused)"},
             {refused_type, "broadcast(refused)"},    {refused_counts, "alltoallv(refused)"},
             {refused_alloc, "allgatherv(refused)"},  {refused_list, "allreduce(refused)"},
             {refused_split, "allgather(refused)"},   {refused_group, "allreduce(refused)"},
             {refused_thread, "collective(skipped)"}, {asked, "gather(skipped)"}};

static void expect_named(const rank_context *self, tutti_status status, int call, const char *words)
{
    char expected[128];
    snprintf(expected, sizeof expected, "call %d does not match: rank 1 called %s", call, words);
    CHECK_FAULT(self->comm, status, TUTTI_ERR_MISMATCH, RANK(1), expected);
}

/* Rank 1's next call is just like the one that it left out. */
static void one_goes_on(const rank_context *self)
{
    CHECK_OK(checked_sum(self->comm, 1));
    if (self->rank == 1)
        forms[job_argument(self)].make(self->comm);
    expect_named(self, checked_sum(self->comm, 1), 2, forms[job_argument(self)].words);
}

static void one_stops(const rank_context *self)
{
    for (long i = 0; self->rank == 1 && i < job_argument(self); i++)
        empty(self->comm);
    ranks_barrier(self);
    expect_named(
        self, self->rank == 1 ? poll_until_failure(self->comm) : checked_sum(self->comm, 1), 1, "");
}

static void one_runs_far_ahead(const rank_context *self)
{
    for (int i = 0; self->rank == 1 && i < LONG_RUN; i++)
        empty(self->comm);
    ranks_barrier(self);
    expect_named(self, checked_sum(self->comm, 1), 1, "");
}

/* Across machines, only some of the ranks are rank 1's neighbours. */
static void one_leaves(const rank_context *self)
{
    rank_context joined = *self;
    CHECK_OK(tutti_init_rank(&joined.comm, self->id, self->rank, self->size, NULL));
    CHECK_OK(tutti_barrier(joined.comm, TUTTI_HOST));
    if (self->rank == 1) {
        refused(joined.comm);
        CHECK_OK(tutti_destroy(joined.comm));
        job_raise_flag(self, DONE);
        return;
    }
    job_wait_flag(self, DONE, 1);
    expect_named(&joined, checked_sum(joined.comm, 1), 2, "allreduce(refused)");
    CHECK_OK(tutti_destroy(joined.comm));
}

/* The root only sends, so no rank waits. Later skips must not hide the mismatch. */
static void nobody_waits(const rank_context *self)
{
    uint32_t value = 1;
    CHECK_OK(tutti_group_begin());
    CHECK_OK(
        tutti_broadcast(self->comm, &value, &value, self->rank == 0, TUTTI_U32, 0, TUTTI_HOST));
    for (long i = 0; i < job_argument(self); i++)
        empty(self->comm);
    tutti_status status = tutti_group_end();
    CHECK(status == TUTTI_OK || status == TUTTI_ERR_MISMATCH);
    expect_named(self, poll_until_failure(self->comm), 1, "broadcast(count=0");
}

static tutti_status sum_in_a_request(tutti_comm *comm, uint32_t *values, const size_t *counts,
                                     tutti_request **request)
{
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < 8; i++)
        tutti_allreduce(comm, &values[i], &values[i], counts[i], TUTTI_U32, TUTTI_SUM, TUTTI_HOST);
    return tutti_group_end_async(request);
}

/* All ranks make as many calls of each size, in a series that could be fused. */
static void another_place_in_a_group(const rank_context *self)
{
    size_t counts[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    counts[self->rank == 1 ? 3 : 4] = 0;
    uint32_t values[8] = {0};
    tutti_request *request;
    CHECK_OK(sum_in_a_request(self->comm, values, counts, &request));
    expect_named(self, tutti_wait(request), 4, "allreduce(count=0");
}

/* Rank 1's two lists together look like the others' one. */
static void list_ends_early(const rank_context *self)
{
    uint32_t values[2] = {0};
    tutti_tensor list[] = {{&values[0], &values[0], 1, TUTTI_U32},
                           {self->rank == 1 ? NULL : &values[1], &values[1], 1, TUTTI_U32}};
    ranks_barrier(self);
    expect_named(self, tutti_allreduce_list(self->comm, list, 2, TUTTI_SUM, TUTTI_HOST), 1,
                 "allreduce(count=1, u32, sum, tensor=0, the last)");
}

/* Each rank leaves its calls out in other ways, and finishes before the next rank begins. */
static void harmless_on_all(const rank_context *self)
{
    job_wait_flag(self, DONE, self->rank);
    for (size_t i = 0; i < LONG_RUN; i++)
        forms[(i + (size_t)self->rank) % COUNT_OF(forms)].make(self->comm);
    job_raise_flag(self, DONE);
    sleep_ms(700); /* time for a false alarm */
    CHECK_OK(checked_sum(self->comm, 1));
    empty(self->comm);
    tutti_comm *same;
    CHECK_OK(tutti_shrink(self->comm, NULL, 0, &same));
    CHECK(tutti_parent_calls(same) == LONG_RUN + 2);
    CHECK_OK(tutti_destroy(same));
}

/* Rank 0 skips while its request still waits for the others, which make no group. */
static void harmless_behind_a_request(const rank_context *self)
{
    static const size_t counts[8] = {0, 1, 1, 1, 0, 0, 1, 0};
    uint32_t values[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    tutti_request *request = NULL;
    if (self->rank == 0)
        CHECK_OK(sum_in_a_request(self->comm, values, counts, &request));
    job_wait_flag(self, DONE, self->rank > 0);
    for (int i = 0; self->rank > 0 && i < 8; i++)
        CHECK_OK(tutti_allreduce(self->comm, &values[i], &values[i], counts[i], TUTTI_U32,
                                 TUTTI_SUM, TUTTI_HOST));
    for (size_t i = 0; i < 4; i++)
        forms[i].make(self->comm);
    job_raise_flag(self, DONE);
    CHECK_OK(checked_sum(self->comm, 1));
    if (request)
        CHECK_OK(tutti_wait(request));
    for (int i = 0; i < 8; i++)
        CHECK(values[i] == (counts[i] ? (uint32_t)self->size : 1));
}

/* The other ranks have rank 1's color and key, and wait for it in the new communicator. */
static void split_beside_a_refusal(const rank_context *self)
{
    tutti_comm *other;
    tutti_comm *part;
    CHECK_OK(tutti_split(self->comm, 0, 0, &other, NULL));
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_split(self->comm, 0, 0, &part, NULL));
    if (self->rank == 1)
        CHECK_OK(tutti_send(other, NULL, 0, TUTTI_U8, self->rank, TUTTI_HOST));
    CHECK_STATUS(tutti_group_end(), self->rank == 1 ? TUTTI_ERR_ARGUMENT : TUTTI_OK);
    CHECK_OK(checked_sum(part, 1));
    CHECK_OK(tutti_destroy(part));
    CHECK_OK(tutti_destroy(other));
}

static void own_part_is_empty(const rank_context *self)
{
    size_t counts[MAX_RANKS] = {1};
    uint32_t value = 7;
    uint32_t gathered = 0;
    CHECK_OK(tutti_allgatherv(self->comm, &value, &gathered, counts, NULL, TUTTI_U32, TUTTI_HOST));
    CHECK(gathered == 7);
    uint32_t moved = 0;
    CHECK_OK(tutti_alltoallv(self->comm, &value, self->rank == 0 ? counts : no_counts, NULL, &moved,
                             self->rank == 0 ? counts : no_counts, NULL, TUTTI_U32, TUTTI_HOST));
    CHECK(moved == (self->rank == 0 ? 7 : 0));
    CHECK_STATUS(tutti_skip(self->comm, "send"), TUTTI_ERR_ARGUMENT);
    CHECK_OK(checked_sum(self->comm, 1));
}

int main(void)
{
    for (size_t form = 0; form < COUNT_OF(forms); form++)
        START_JOB(one_goes_on, 2 + (int)form % 3, .argument = (long)form);
    START_JOB(one_goes_on, 3, .as_threads = true);
    START_JOB(one_stops, 2, .argument = 1);
    START_JOB(one_stops, 4, .argument = LONG_RUN);
    START_JOB(one_runs_far_ahead, 3);
    START_JOB(one_leaves, MAX_RANKS, .no_comm = true);
    START_JOB(nobody_waits, 2, .argument = 0);
    START_JOB(nobody_waits, 2, .argument = 3);
    START_JOB(another_place_in_a_group, 3);
    START_JOB(list_ends_early, 3);
    START_JOB(harmless_on_all, 1);
    START_JOB(harmless_on_all, 3);
    START_JOB(harmless_behind_a_request, 3);
    START_JOB(split_beside_a_refusal, 3);
    START_JOB(own_part_is_empty, 3);
    jobs_wait();
    return 0;
}
