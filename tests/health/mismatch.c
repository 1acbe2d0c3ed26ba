/* One rank's collective differs from the others'. */
#include "support/jobs.h"

#define ODD_RANK 2
#define BIG 300000

typedef enum { ALLREDUCE, REDUCE, BROADCAST, ALLGATHER, BARRIER, SPLIT } collective;

typedef struct {
    collective kind;
    size_t count;
    tutti_dtype type;
    tutti_op op;
    int root;
    const char *text;
} call;

#define USUAL_SUM                                                                                  \
    {                                                                                              \
        ALLREDUCE, 77, TUTTI_F32, TUTTI_SUM, 0, "allreduce(count=77, f32, sum)"                    \
    }
#define USUAL_BROADCAST                                                                            \
    {                                                                                              \
        BROADCAST, 77, TUTTI_F32, 0, 0, "broadcast(count=77, f32, root=0)"                         \
    }

static const struct {
    call usual;
    call odd;
} differences[] = {
    {USUAL_SUM, {ALLREDUCE, 76, TUTTI_F32, TUTTI_SUM, 0, "allreduce(count=76, f32, sum)"}},
    {USUAL_SUM, {ALLREDUCE, BIG, TUTTI_F32, TUTTI_SUM, 0, "allreduce(count=300000, f32, sum)"}},
    {{ALLREDUCE, BIG, TUTTI_F32, TUTTI_SUM, 0, "allreduce(count=300000, f32, sum)"}, USUAL_SUM},
    {{ALLREDUCE, BIG, TUTTI_F32, TUTTI_SUM, 0, "allreduce(count=300000, f32, sum)"},
     {ALLREDUCE, BIG - 1, TUTTI_F32, TUTTI_SUM, 0, "allreduce(count=299999, f32, sum)"}},
    {USUAL_SUM, {ALLREDUCE, 77, TUTTI_I32, TUTTI_SUM, 0, "allreduce(count=77, i32, sum)"}},
    {USUAL_SUM, {ALLREDUCE, 77, TUTTI_F32, TUTTI_MAX, 0, "allreduce(count=77, f32, max)"}},
    {USUAL_SUM, {ALLGATHER, 77, TUTTI_F32, 0, 0, "allgather(count=77, f32)"}},
    {USUAL_SUM, {BARRIER, .text = "barrier()"}},
    {USUAL_SUM, {SPLIT, .text = "split()"}},
    {USUAL_SUM, USUAL_BROADCAST},
    {USUAL_BROADCAST, {BROADCAST, 78, TUTTI_F32, 0, 0, "broadcast(count=78, f32, root=0)"}},
    {USUAL_BROADCAST, {BROADCAST, 77, TUTTI_F32, 0, 1, "broadcast(count=77, f32, root=1)"}},
    {USUAL_BROADCAST, {BROADCAST, 77, TUTTI_F32, 0, ODD_RANK, "broadcast(count=77, f32, root=2)"}},
    {{REDUCE, 77, TUTTI_F32, TUTTI_SUM, 0, "reduce(count=77, f32, sum, root=0)"},
     {REDUCE, 77, TUTTI_F32, TUTTI_SUM, 3, "reduce(count=77, f32, sum, root=3)"}},
};

static float in[BIG];
static float out[BIG];

static tutti_status make(tutti_comm *comm, const call *c)
{
    tutti_comm *part;
    switch (c->kind) {
    case ALLREDUCE:
        return tutti_allreduce(comm, in, out, c->count, c->type, c->op, TUTTI_HOST);
    case REDUCE:
        return tutti_reduce(comm, in, out, c->count, c->type, c->op, c->root, TUTTI_HOST);
    case BROADCAST:
        return tutti_broadcast(comm, in, out, c->count, c->type, c->root, TUTTI_HOST);
    case ALLGATHER:
        return tutti_allgather(comm, in, out, c->count, c->type, TUTTI_HOST);
    case BARRIER:
        return tutti_barrier(comm, TUTTI_HOST);
    default:
        return tutti_split(comm, 0, 0, &part, NULL);
    }
}

static bool needs_odd_rank(const call *c, int rank)
{
    if (c->kind == BROADCAST)
        return rank == ODD_RANK && c->root != rank;
    return c->kind != REDUCE || c->root == rank;
}

static void one_rank_differs(const rank_context *self)
{
    const call *usual = &differences[job_argument(self)].usual;
    const call *odd = &differences[job_argument(self)].odd;
    const call *own = self->rank == ODD_RANK ? odd : usual;
    char expected[256];
    snprintf(expected, sizeof expected,
             "call 2 does not match: rank 2 called %s; ranks 0-1, 3 called %s", odd->text,
             usual->text);
    in[0] = (float)self->rank + 1;
    CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
    ranks_barrier(self);
    tutti_status status = make(self->comm, own);
    if (status == TUTTI_OK) {
        CHECK(!needs_odd_rank(own, self->rank));
        CHECK(own->kind != BROADCAST || out[0] == (float)own->root + 1);
        status = tutti_barrier(self->comm, TUTTI_HOST);
    }
    CHECK_FAULT(self->comm, status, TUTTI_ERR_MISMATCH, RANK(ODD_RANK), expected);
}

static void exact_message(const rank_context *self)
{
    static const char expected[] =
        "call 1042 does not match: rank 2 called allreduce(count=78, f32, sum); "
        "ranks 0-1, 3-7 called allreduce(count=77, f32, sum)\n"
        "  the last calls of rank 2:\n"
        "    call 1039: barrier()\n"
        "    call 1040: barrier()\n"
        "    call 1041: barrier()\n"
        "    call 1042: allreduce(count=78, f32, sum)";
    for (int i = 0; i < 1041; i++)
        CHECK_OK(tutti_barrier(self->comm, TUTTI_HOST));
    ranks_barrier(self);
    float values[78] = {0};
    CHECK_FAULT(self->comm,
                tutti_allreduce(self->comm, values, values, self->rank == ODD_RANK ? 78 : 77,
                                TUTTI_F32, TUTTI_SUM, TUTTI_HOST),
                TUTTI_ERR_MISMATCH, RANK(ODD_RANK), expected);
    CHECK(strcmp(tutti_last_error(), expected) == 0);
}

static void skipped_call(const rank_context *self)
{
    ranks_barrier(self);
    CHECK_FAULT(self->comm, checked_sum(self->comm, self->rank == 0 ? 20 : 10), TUTTI_ERR_MISMATCH,
                RANK(0), "call 1 does not match: rank 0 called allreduce(count=20, u32, sum)");
}

static void tie_names_both(const rank_context *self)
{
    CHECK_FAULT(self->comm, checked_sum(self->comm, 5 + (size_t)self->rank), TUTTI_ERR_MISMATCH,
                RANK(0) | RANK(1),
                "rank 0 called allreduce(count=5, u32, sum); rank 1 called allreduce(count=6, ");
}

/* The report must not wait for a rank that is late. */
static void mismatch_without_everybody(const rank_context *self)
{
    enum { REPORTED };
    ranks_barrier(self);
    if (self->rank == 4)
        job_wait_flag(self, REPORTED, 4);
    CHECK_FAULT(self->comm, checked_sum(self->comm, self->rank == 1 ? 6 : 5), TUTTI_ERR_MISMATCH,
                RANK(1), "; ranks 0, 2-3 called allreduce(count=5, u32, sum)");
    job_raise_flag(self, REPORTED);
}

/* Each rank only sends, so no message shows the mismatch and nobody ever waits. */
static void every_rank_is_the_root(const rank_context *self)
{
    int value = 0;
    tutti_broadcast(self->comm, &value, &value, 1, TUTTI_I32, self->rank, TUTTI_HOST);
    CHECK_FAULT(self->comm, poll_until_failure(self->comm), TUTTI_ERR_MISMATCH, RANK(0) | RANK(1),
                "rank 1 called broadcast(count=1, i32, root=1)");
    ranks_barrier(self);
}

static void moved_bytes_may_differ_in_type(const rank_context *self)
{
    uint32_t value = self->rank == 0 ? 0x01020304 : 0;
    CHECK_OK(tutti_broadcast(self->comm, &value, &value, self->rank == 1 ? 4 : 1,
                             self->rank == 1 ? TUTTI_U8 : TUTTI_U32, 0, TUTTI_HOST));
    CHECK(value == 0x01020304);
    sleep_ms(300);
    CHECK_OK(checked_sum(self->comm, 1));
}

static void recent_calls(const rank_context *self)
{
    static const char expected[] = "call 1: barrier()\n"
                                   "message 1: send(count=3, i8, to=1)\n"
                                   "call 2: allreduce(count=9, u32, sum)\n";
    tutti_comm *comm = self->comm;
    char text[16384];
    CHECK_OK(tutti_barrier(comm, TUTTI_HOST));
    CHECK_OK(self->rank == 0 ? tutti_send(comm, "abc", 3, TUTTI_I8, 1, TUTTI_HOST)
                             : tutti_recv(comm, text, 3, TUTTI_I8, 0, TUTTI_HOST));
    CHECK_OK(checked_sum(comm, 9));
    ranks_barrier(
        self); /* a short call sends first, and enters the history while its message travels */
    CHECK(tutti_recent_calls(comm, 0, text, sizeof text) == strlen(expected));
    CHECK(strcmp(text, expected) == 0);
    CHECK(tutti_recent_calls(comm, 0, text, 7) == strlen(expected) && strcmp(text, "call 1") == 0);
    CHECK(tutti_recent_calls(comm, 0, NULL, 0) == strlen(expected));
    CHECK(tutti_recent_calls(comm, 2, text, sizeof text) == 0 && text[0] == '\0');
    CHECK(faulty_ranks(comm) == 0);
    ranks_barrier(self);

    for (int i = 0; i < 998; i++)
        CHECK_OK(tutti_barrier(comm, TUTTI_HOST));
    ranks_barrier(self);
    CHECK(tutti_recent_calls(comm, 1, text, sizeof text) < sizeof text);
    CHECK(strstr(text, "call 874: barrier()\n") == text);
    CHECK_CONTAINS(text, "call 1000: barrier()\n");
    ranks_barrier(self); /* a rank on another machine must be there to answer */
}

int main(void)
{
    for (long i = 0; i < (long)COUNT_OF(differences); i++)
        START_JOB(one_rank_differs, 4, .argument = i);
    START_JOB(skipped_call, 3);
    START_JOB(tie_names_both, 2);
    START_JOB(mismatch_without_everybody, 5);
    START_JOB(every_rank_is_the_root, 2);
    START_JOB(moved_bytes_may_differ_in_type, 3);
    START_JOB(recent_calls, 2);
    START_JOB(exact_message, 8);
    START_JOB(exact_message, 8, .as_threads = true);
    jobs_wait();
    return 0;
}
