/* Groups: what they defer, what they may fuse, and what fusing must not change. */
#include "support/common.h"

static tutti_status sum(tutti_comm *comm, const int64_t *in, int64_t *out, size_t count)
{
    return tutti_allreduce(comm, in, out, count, TUTTI_I64, TUTTI_SUM, TUTTI_HOST);
}

static void only_the_outermost_end_runs(const rank_context *self)
{
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_group_end());

    int64_t in = 0;
    int64_t out = -1;
    for (int depth = 0; depth < 100; depth++)
        CHECK_OK(tutti_group_begin());
    CHECK_OK(sum(self->comm, &in, &out, 1));
    for (int depth = 0; depth < 99; depth++)
        CHECK_OK(tutti_group_end());
    CHECK(out == -1);
    in = 5;
    CHECK_OK(tutti_group_end());
    CHECK(out == 5 * self->size);
    CHECK_REFUSED(tutti_group_end(), TUTTI_ERR_ARGUMENT, "group");
}

static void empty_calls_are_harmless(const rank_context *self)
{
    CHECK_OK(tutti_group_begin());
    op_case *cases[CASE_ALLGATHER_ALLOC];
    for (case_kind kind = 0; kind < CASE_ALLGATHER_ALLOC; kind++)
        cases[kind] = case_start(self->comm, &(case_spec){kind, TUTTI_F32}, &memory_heap);
    CHECK_OK(tutti_group_end());
    for (case_kind kind = 0; kind < CASE_ALLGATHER_ALLOC; kind++)
        case_finish(cases[kind]);
    CHECK_OK(sum(self->comm, NULL, NULL, 0));
    check_usable(self->comm);
}

/* Runs of similar calls can be fused. Each rank cuts them into groups in its own way, and with
 * `argument` set rank 0 uses none. The reference is what each call gives alone. */
static void fused_like_unfused(const rank_context *self)
{
    enum { CALLS = SCALED(400) };
    op_case *cases[CALLS];
    uint64_t random = 11;
    uint64_t own = random_fork(12, self->argument ? (uint64_t)self->rank : 0);
    bool groups = !self->argument || self->rank > 0;
    case_spec spec;
    if (groups)
        CHECK_OK(tutti_group_begin());
    for (int i = 0; i < CALLS; i++) {
        if (i == 0 || random_one_in(&random, 20))
            spec = case_draw(&random, i % 2 ? CASE_SHIFT : CASE_REDUCE, self->size, 1);
        spec.count = random_below(&random, random_one_in(&random, 30) ? 20000 : 100);
        spec.seed = random_next(&random);
        cases[i] = case_start(self->comm, &spec, &memory_heap);
        if (groups && random_one_in(&own, 60)) {
            CHECK_OK(tutti_group_end());
            CHECK_OK(tutti_group_begin());
        }
    }
    if (groups)
        CHECK_OK(tutti_group_end());
    for (int i = 0; i < CALLS; i++)
        case_finish(cases[i]);
}

static void calls_see_earlier_results(const rank_context *self)
{
    int64_t n = self->size;
    for (size_t count = 1; count < SCALED(200000); count *= 9) {
        int64_t *a = calloc(4 * count, sizeof *a);
        CHECK(a);
        int64_t *b = a + count;
        int64_t *c = b + count;
        int64_t *d = c + count;
        for (size_t i = 0; i < count; i++) {
            a[i] = (int64_t)i + 1;
            d[i] = 1;
        }
        CHECK_OK(tutti_group_begin());
        CHECK_OK(sum(self->comm, a, b, count));
        CHECK_OK(sum(self->comm, b, c, count)); /* reads an output */
        CHECK_OK(sum(self->comm, c, c, count));
        CHECK_OK(sum(self->comm, d, a, count)); /* overwrites an input */
        CHECK_OK(sum(self->comm, a, b, count)); /* overwrites an output */
        CHECK_OK(tutti_broadcast(self->comm, c, d, count, TUTTI_I64, 0, TUTTI_HOST));
        CHECK_OK(sum(self->comm, d + count - 1, d + count - 1, 1));
        CHECK_OK(tutti_group_end());
        for (size_t i = 0; i < count; i++) {
            CHECK(a[i] == n && b[i] == n * n && c[i] == ((int64_t)i + 1) * n * n * n);
            CHECK(d[i] == (i + 1 < count ? c[i] : c[i] * n));
        }
        free(a);
    }
}

static void very_many_calls(const rank_context *self)
{
    enum { CALLS = 70000 };
    int64_t *values = calloc(CALLS, 2 * sizeof *values);
    CHECK(values);
    int64_t *received = values + CALLS;
    int next = (self->rank + 1) % self->size;
    int previous = (self->rank + self->size - 1) % self->size;
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < CALLS; i++) {
        values[i] = i;
        CHECK_OK(sum(self->comm, &values[i], &values[i], 1));
    }
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_group_begin());
    for (int i = 0; i < CALLS; i++)
        CHECK_OK(tutti_send(self->comm, &values[i], 1, TUTTI_I64, next, TUTTI_HOST));
    for (int i = 0; i < CALLS; i++)
        CHECK_OK(tutti_recv(self->comm, &received[i], 1, TUTTI_I64, previous, TUTTI_HOST));
    CHECK_OK(tutti_group_end());
    for (int i = 0; i < CALLS; i++)
        CHECK(values[i] == (int64_t)i * self->size && received[i] == values[i]);
    free(values);
}

/* The ranks name the communicators in opposite orders. */
static void across_communicators(const rank_context *self)
{
    tutti_comm *comms[2] = {self->comm};
    CHECK_OK(tutti_split(self->comm, 0, -self->rank, &comms[1], NULL));
    op_case *cases[20];
    uint64_t randoms[2] = {100, 200};
    CHECK_OK(tutti_group_begin());
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t which = (i / 5 + (size_t)self->rank) % 2;
        case_spec spec = case_draw(&randoms[which], CASE_ALLGATHER_ALLOC, self->size,
                                   SCALED(MIB) / (size_t)self->size);
        cases[i] = case_start(comms[which], &spec, &memory_heap);
    }
    CHECK_OK(tutti_group_end());
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        case_finish(cases[i]);
    CHECK_OK(tutti_destroy(comms[1]));
}

static void one_thread_drives_all_ranks(const rank_context *self)
{
    enum { RANKS = 5 };
    tutti_comm *comms[RANKS];
    CHECK_OK(tutti_group_begin());
    for (int rank = RANKS - 1; rank >= 0; rank--)
        CHECK_OK(tutti_init_rank(&comms[rank], self->id, rank, RANKS, NULL));
    CHECK_OK(tutti_group_end());

    uint64_t random = 21;
    for (int round = 0; round < SCALED(60); round++) {
        op_case *cases[2 * RANKS];
        case_spec specs[2];
        for (int i = 0; i < 2; i++)
            specs[i] = case_draw(&random, CASE_ALLGATHER_ALLOC, RANKS, SCALED(400 * KIB));
        CHECK_OK(tutti_group_begin());
        for (int i = 0; i < 2 * RANKS; i++)
            cases[i] = case_start(comms[i / 2], &specs[i % 2], &memory_heap);
        CHECK_OK(tutti_group_end());
        for (int i = 0; i < 2 * RANKS; i++)
            case_finish(cases[i]);
    }
    for (int rank = 0; rank < RANKS; rank++)
        CHECK_OK(tutti_destroy(comms[rank]));
}

static void tensor_lists(const rank_context *self)
{
    enum { TENSORS = 200 };
    static const tutti_dtype types[] = {TUTTI_F32, TUTTI_F32, TUTTI_F32, TUTTI_BF16, TUTTI_I16};
    op_case *cases[TENSORS];
    tutti_tensor tensors[2 * TENSORS];
    uint64_t random = 31;
    float untouched = 3;
    size_t count = 0;
    for (int i = 0; i < TENSORS; i++) {
        case_spec spec = {CASE_ALLREDUCE, RANDOM_PICK(&random, types), TUTTI_AVG, .seed = i,
                          .in_place = i % 3};
        spec.count = random_below(&random, i % 50 ? 100 : SCALED(100000));
        cases[i] = case_prepare(self->comm, &spec, &memory_heap);
        tensors[count++] = case_tensor(cases[i]);
        if (random_one_in(&random, 4))
            tensors[count++] = (tutti_tensor){NULL, i % 2 ? &untouched : NULL, 1, TUTTI_F32};
    }
    CHECK_OK(tutti_allreduce_list(self->comm, NULL, 0, TUTTI_AVG, TUTTI_HOST));
    CHECK_OK(tutti_allreduce_list(self->comm, tensors, count, TUTTI_AVG, TUTTI_HOST));
    CHECK(untouched == 3);
    for (int i = 0; i < TENSORS; i++)
        case_finish(cases[i]);
}

int main(void)
{
    static rank_body *const bodies[] = {only_the_outermost_end_runs, empty_calls_are_harmless,
                                        fused_like_unfused,          calls_see_earlier_results,
                                        across_communicators,        tensor_lists};
    for (int size = 1; size <= 5; size = size < 3 ? size + 1 : size + 2) {
        for (size_t i = 0; i < COUNT_OF(bodies); i++)
            ranks_run_both(size, bodies[i], NULL);
        ranks_run_both(size, fused_like_unfused, "each rank groups differently");
    }
    ranks_run(2, AS_THREADS, very_many_calls, NULL);
    ranks_run(3, AS_PROCESSES, very_many_calls, NULL);
    ranks_run_with(&(rank_options){1, AS_THREADS, .no_comm = true}, one_thread_drives_all_ranks);
    return 0;
}
