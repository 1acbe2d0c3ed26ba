/* Types and shapes that ranks give with tutti_describe. */
#include <stdlib.h>

#include "support/jobs.h"

#define RANKS 4
#define COUNT ((size_t)6)
#define LONG_COUNT (COUNT * 100000)

static const size_t wide[] = {2, 3};
static const size_t tall[] = {3, 2};

static float in[RANKS * LONG_COUNT];
static float out[RANKS * LONG_COUNT];

typedef enum {
    ALLREDUCE,
    LONG_ALLREDUCE,
    BROADCAST,
    GATHER,
    GATHERV,
    SCATTERV,
    SCAN,
    ALLTOALLV,
    ALLOC,
    OPERATIONS
} operation;

static tutti_status perform(tutti_comm *comm, operation which)
{
    size_t counts[RANKS] = {COUNT, COUNT, COUNT, COUNT};
    if (which == ALLREDUCE || which == LONG_ALLREDUCE)
        return tutti_allreduce(comm, in, out, which == ALLREDUCE ? COUNT : LONG_COUNT, TUTTI_F32,
                               TUTTI_SUM, TUTTI_HOST);
    if (which == BROADCAST)
        return tutti_broadcast(comm, in, out, COUNT, TUTTI_F32, 0, TUTTI_HOST);
    if (which == GATHER)
        return tutti_gather(comm, in, out, COUNT, TUTTI_F32, 0, TUTTI_HOST);
    if (which == GATHERV)
        return tutti_gatherv(comm, in, COUNT, out, counts, NULL, TUTTI_F32, 0, TUTTI_HOST);
    if (which == SCATTERV)
        return tutti_scatterv(comm, in, counts, NULL, out, COUNT, TUTTI_F32, 0, TUTTI_HOST);
    if (which == SCAN)
        return tutti_scan(comm, in, out, COUNT, TUTTI_F32, TUTTI_SUM, TUTTI_HOST);
    if (which == ALLTOALLV)
        return tutti_alltoallv(comm, in, counts, NULL, out, counts, NULL, TUTTI_F32, TUTTI_HOST);
    void *all;
    tutti_status status =
        tutti_allgather_alloc(comm, in, COUNT, &all, counts, TUTTI_F32, TUTTI_HOST);
    CHECK_OK(tutti_free(all));
    return status;
}

static void expect_both(const rank_context *self, tutti_status status, uint64_t culprits,
                        const char *one, const char *other)
{
    status = status == TUTTI_OK ? poll_until_failure(self->comm) : status;
    CHECK_FAULT(self->comm, status, TUTTI_ERR_MISMATCH, culprits, one);
    CHECK_CONTAINS(tutti_last_error(), other);
}

static void types_differ(const rank_context *self)
{
    operation which = (operation)job_argument(self);
    ranks_barrier(self);
    CHECK_OK(tutti_describe(self->comm, self->rank == 2 ? "int32" : "float32", NULL, 0));
    tutti_status status = perform(self->comm, which);
    CHECK(status != TUTTI_OK || self->rank != (which == GATHER || which == GATHERV ? 0 : 2));
    expect_both(self, status, RANK(2), "on int32", "on float32");
}

static void shapes_differ(const rank_context *self)
{
    ranks_barrier(self);
    CHECK_OK(tutti_describe(self->comm, "float32", self->rank == 2 ? tall : wide, 2));
    tutti_status status = perform(self->comm, (operation)job_argument(self));
    CHECK(status != TUTTI_OK);
    expect_both(self, status, RANK(2), "on float32 of shape (3, 2)", "on float32 of shape (2, 3)");
}

static void missing_ones_match(const rank_context *self)
{
    for (size_t i = 0; i < COUNT_OF(in); i++)
        in[i] = 1;
    for (operation which = 0; which < OPERATIONS; which++) {
        if (self->rank < 3)
            CHECK_OK(tutti_describe(self->comm, self->rank == 1 ? NULL : "float32",
                                    self->rank == 2 ? tall : wide, self->rank == 2 ? 1 : 2));
        out[COUNT - 1] = 0;
        CHECK_OK(perform(self->comm, which));
        if (which < GATHER)
            CHECK(out[COUNT - 1] == (which == BROADCAST ? 1.0F : (float)self->size));
    }
    sleep_ms(700); /* time for a false alarm */
    CHECK_OK(checked_sum(self->comm, 1));
}

/* In a chain, the last rank gets the root's data through a rank that gave no description. */
static void passed_on(const rank_context *self)
{
    ranks_barrier(self);
    if (self->rank == 0 || self->rank == RANKS - 1)
        CHECK_OK(tutti_describe(self->comm, self->rank == 0 ? "float32" : "int32", NULL, 0));
    tutti_status status = perform(self->comm, BROADCAST);
    CHECK(status != TUTTI_OK || self->rank < RANKS - 1);
    expect_both(self, status, RANK(0) | RANK(RANKS - 1), "on int32", "on float32");
}

static void message_differs(const rank_context *self)
{
    int peer = self->size - 1 - self->rank;
    CHECK_OK(tutti_group_begin());
    if (self->rank == 0) {
        CHECK_OK(tutti_describe(self->comm, "float32", wide, 2));
        CHECK_OK(tutti_send(self->comm, in, COUNT, TUTTI_F32, peer, TUTTI_HOST));
    }
    if (self->rank == self->size - 1) {
        CHECK_OK(tutti_describe(self->comm, NULL, tall, 2));
        CHECK_OK(tutti_recv(self->comm, out, COUNT, TUTTI_F32, peer, TUTTI_HOST));
    }
    tutti_status status = tutti_group_end();
    CHECK(status != TUTTI_OK || self->rank < self->size - 1);
    expect_both(self, status, RANK(self->size) - 1, "on float32 of shape (2, 3)",
                "on data of shape (3, 2)");
}

/* The tensors are short, so without their descriptions they would be fused. */
static void tensor_differs(const rank_context *self)
{
    tutti_tensor list[8];
    for (size_t i = 0; i < COUNT_OF(list); i++) {
        list[i] = (tutti_tensor){i == 1 ? NULL : &in[i * COUNT], &out[i * COUNT], COUNT, TUTTI_F32};
        CHECK_OK(tutti_describe(self->comm, NULL, self->rank == 2 && i == 5 ? tall : wide, 2));
    }
    ranks_barrier(self);
    CHECK_FAULT(self->comm,
                tutti_allreduce_list(self->comm, list, COUNT_OF(list), TUTTI_SUM, TUTTI_HOST),
                TUTTI_ERR_MISMATCH, RANK(2), "tensor=5) on data of shape (3, 2)");
}

static void holds_for_one_call(const rank_context *self)
{
    const char *type = self->rank == 0 ? "int32" : "float32";
    CHECK_STATUS(tutti_describe(self->comm, type, NULL, 2), TUTTI_ERR_ARGUMENT);
    CHECK_STATUS(tutti_describe(self->comm, type, wide, -1), TUTTI_ERR_ARGUMENT);
    CHECK_OK(tutti_describe(self->comm, type, NULL, 0));
    CHECK_STATUS(tutti_send(self->comm, in, 1, 99, 0, TUTTI_HOST), TUTTI_ERR_ARGUMENT);
    CHECK_OK(checked_sum(self->comm, 1));
    CHECK_OK(tutti_describe(self->comm, type, NULL, 0));
    CHECK_OK(tutti_skip(self->comm, NULL));
    CHECK_OK(checked_sum(self->comm, 1));
}

/* A rank finds a description's text by its hash, so two texts with one hash would be confused. */
static void names_stay_apart(const rank_context *self)
{
    static const char *const names[] = {
        "bool",      "int8",       "uint8",         "int16",       "uint16",          "int32",
        "uint32",    "int64",      "uint64",        "float16",     "bfloat16",        "float32",
        "float64",   "float128",   "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "complex32",
        "complex64", "complex128", "complex256"};
    for (size_t i = 0; i < COUNT_OF(names) + TUTTI_F8E5M2 + 1; i++) {
        const char *name =
            i < COUNT_OF(names) ? names[i] : tutti_dtype_name((tutti_dtype)(i - COUNT_OF(names)));
        CHECK_OK(tutti_describe(self->comm, name, NULL, 0));
        CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
        char calls[4096];
        char expected[64];
        tutti_recent_calls(self->comm, 0, calls, sizeof calls);
        snprintf(expected, sizeof expected, "call %zu: barrier() on %s\n", i + 1, name);
        CHECK_CONTAINS(calls, expected);
    }
}

int main(void)
{
    for (long which = 0; which < OPERATIONS; which++)
        START_JOB(types_differ, RANKS, .argument = which);
    START_JOB(shapes_differ, RANKS, .argument = ALLREDUCE);
    START_JOB(shapes_differ, RANKS, .argument = LONG_ALLREDUCE);
    START_JOB(missing_ones_match, 2);
    START_JOB(missing_ones_match, RANKS);
    START_JOB(message_differs, 1);
    START_JOB(message_differs, 2);
    START_JOB(tensor_differs, RANKS);
    START_JOB(holds_for_one_call, 2);
    START_JOB(names_stay_apart, 1);
    set_setting("TUTTI_ALGO", "binomial");
    START_JOB(passed_on, RANKS);
    jobs_wait();
    return 0;
}
