/* Sums over terms and the accumulator, on host memory. */
#include <malloc.h>
#include <stdlib.h>

#include "support/jobs.h"
#include "support/terms_case.h"

#define MIB ((size_t)1 << 20)

static void run(const rank_context *self, terms_spec spec)
{
    terms_run(self->comm, &spec, 1, false, &memory_heap);
}

static void random_cases(const rank_context *self)
{
    uint64_t random = (uint64_t)job_argument(self) + (uint64_t)self->size;
    for (int i = 0; i < (UNDER_SANITIZER ? 15 : 60); i++) {
        terms_spec specs[3];
        size_t count = random_one_in(&random, 4) ? COUNT_OF(specs) : 1;
        for (size_t j = 0; j < count; j++)
            specs[j] = terms_draw(&random, self->size, 6 * MIB);
        terms_run(self->comm, specs, count, random_one_in(&random, 4),
                  random_one_in(&random, 3) ? &memory_library : &memory_heap);
    }
}

/* A lone short call takes the low-latency path, and one with a request runs the plan. */
static void short_calls_agree_with_their_plans(const rank_context *self)
{
    uint64_t random = 1;
    for (int i = 0; i < (UNDER_SANITIZER ? 30 : 150); i++) {
        terms_spec spec = terms_draw(&random, self->size, 100000);
        spec.scatters = false;
        terms_run(self->comm, &spec, 1, (self->rank + i) % 3 == 0, &memory_library);
    }
}

static void long_vectors(const rank_context *self)
{
    for (int variant = 0; variant < 4; variant++) {
        size_t total = variant % 2 ? 2 * (size_t)self->size : 7;
        terms_spec spec = terms_divided(total, self->size, TUTTI_F32, TUTTI_AVG, MIB + 5);
        spec.accumulating = variant / 2 ? ~0ULL : 0;
        run(self, spec);
    }
}

static void the_most_terms(const rank_context *self)
{
    for (int variant = 0; variant < 3; variant++) {
        terms_spec spec = terms_divided(TUTTI_MAX_TERMS, self->size,
                                        variant == 2 ? TUTTI_U16 : TUTTI_BF16, TUTTI_AVG, 2);
        spec.accumulating = variant == 1 ? ~0ULL : 0;
        run(self, spec);
    }
}

static void results(const rank_context *self)
{
    terms_run_every_type_and_operator(self->comm, &memory_heap);
    random_cases(self);
    short_calls_agree_with_their_plans(self);
    long_vectors(self);
    the_most_terms(self);
}

/* ---- Two ranks ---- */

static tutti_status sum(const rank_context *self, const void *const *in, const size_t *terms,
                        float *out, size_t count)
{
    return tutti_allreduce_terms(self->comm, in, terms, out, count, TUTTI_F32, TUTTI_SUM,
                                 TUTTI_HOST);
}

#define CHECK_REFUSED(call, words)                                                                 \
    do {                                                                                           \
        CHECK_STATUS(call, TUTTI_ERR_ARGUMENT);                                                    \
        CHECK_CONTAINS(tutti_last_error(), words);                                                 \
    } while (0)

static void bad_arguments_are_refused(const rank_context *self)
{
    float values[4] = {1, 2};
    const void *in[] = {values, values};
    const size_t two[] = {2, 2};
    CHECK_REFUSED(sum(self, in, NULL, &values[2], 2), "tutti_allreduce_terms: terms is NULL");
    CHECK_REFUSED(sum(self, in, (size_t[]){0, 0}, &values[2], 2), "no rank has a term");
    CHECK_REFUSED(sum(self, NULL, two, &values[2], 2), "in is NULL");
    CHECK_REFUSED(sum(self, (const void *[]){values, NULL}, two, &values[2], 2), "in[1] is NULL");
    CHECK_REFUSED(sum(self, in, two, NULL, 2), "out is NULL");
    CHECK_REFUSED(sum(self, in, two, &values[1], 2), "overlap, but are not in place");
    CHECK_REFUSED(sum(self, in, two, values, SIZE_MAX), "overflows");
    CHECK_STATUS(sum(self, in, (size_t[]){TUTTI_MAX_TERMS, 1}, values, 1), TUTTI_ERR_UNSUPPORTED);
    CHECK_CONTAINS(tutti_last_error(), "at most 65536 terms");
    CHECK_STATUS(sum(self, in, (size_t[]){2, SIZE_MAX}, values, 1), TUTTI_ERR_UNSUPPORTED);
    CHECK_OK(self->rank ? sum(self, NULL, two, NULL, 0)
                        : tutti_skip(self->comm, "allreduce_terms"));
    CHECK_OK(sum(self, in, two, values, 2));
    CHECK(values[0] == 4 && values[1] == 8);
}

static void an_accumulator_keeps_to_its_steps(const rank_context *self)
{
    tutti_accumulator *acc;
    float values[3] = {1, 2, 3};
    CHECK_REFUSED(tutti_accumulator_create(&acc, 3, TUTTI_F32, TUTTI_BOR, TUTTI_MEMORY_HOST),
                  "tutti_accumulator_create: the operator bor takes integers");
    CHECK_OK(tutti_accumulator_create(&acc, 3, TUTTI_F32, TUTTI_SUM, TUTTI_MEMORY_HOST));
    CHECK_REFUSED(tutti_accumulator_add(acc, values, TUTTI_HOST), "tutti_accumulator_begin first");
    for (size_t share = 1; share < 12; share++) {
        CHECK_OK(tutti_accumulator_begin(acc, self->comm, (size_t[]){share, share}));
        CHECK_REFUSED(tutti_accumulator_add(acc, values, NULL), "must be TUTTI_HOST");
        CHECK_REFUSED(tutti_accumulator_allreduce(acc, values, TUTTI_HOST), "only 0 of");
        for (size_t term = 0; term < share; term++) {
            values[0] = (float)term;
            CHECK_OK(tutti_accumulator_add(acc, values, TUTTI_HOST));
        }
        CHECK_REFUSED(tutti_accumulator_add(acc, values, TUTTI_HOST), "have all been added");
        CHECK_REFUSED(tutti_accumulator_reduce_scatter(acc, values, TUTTI_HOST), "does not divide");
        for (int again = 0; again < 2; again++) {
            CHECK_OK(tutti_accumulator_allreduce(acc, values, TUTTI_HOST));
            CHECK(values[0] == (float)(share * (share - 1)));
        }
    }
    CHECK_OK(tutti_group_begin());
    CHECK_REFUSED(tutti_accumulator_add(acc, values, TUTTI_HOST), "in a group");
    CHECK_REFUSED(tutti_accumulator_begin(acc, self->comm, (size_t[]){1, 1}), "in a group");
    CHECK_OK(tutti_group_end());
    /* The last sum is gone, and the refusal counts as a call. */
    if (self->rank == 0)
        CHECK_REFUSED(tutti_accumulator_allreduce(acc, values, TUTTI_HOST), "begin first");
    else
        CHECK_OK(tutti_skip(self->comm, "allreduce_terms"));
    CHECK_OK(tutti_accumulator_destroy(acc));
}

/* Rank 1 is late, so rank 0 begins the next sum while its request still needs the last one. */
static void the_next_sum_waits_for_a_request(const rank_context *self)
{
    tutti_accumulator *acc;
    tutti_request *request;
    float out;
    CHECK_OK(tutti_accumulator_create(&acc, 1, TUTTI_F32, TUTTI_SUM, TUTTI_MEMORY_HOST));
    CHECK_OK(tutti_accumulator_begin(acc, self->comm, (size_t[]){1, 1}));
    CHECK_OK(tutti_accumulator_add(acc, &(float){1}, TUTTI_HOST));
    sleep_ms(50L * self->rank);
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_accumulator_allreduce(acc, &out, TUTTI_HOST));
    CHECK_OK(tutti_group_end_async(&request));
    CHECK_OK(tutti_accumulator_begin(acc, self->comm, (size_t[]){1, 1}));
    CHECK_OK(tutti_accumulator_add(acc, &(float){100}, TUTTI_HOST));
    CHECK_OK(tutti_wait(request));
    CHECK(out == 2);
    CHECK_OK(tutti_accumulator_destroy(acc));
}

static void a_group_copies_the_arrays(const rank_context *self)
{
    float one = 1;
    float sums[2];
    const void *in[] = {&one, &one, &one};
    size_t terms[] = {3, 2};
    CHECK_OK(tutti_group_begin());
    CHECK_OK(sum(self, in, terms, &sums[0], 1));
    in[0] = &sums[0];
    terms[0] = 1;
    CHECK_OK(sum(self, in, terms, &sums[1], 1));
    memset(in, 0, sizeof in);
    CHECK_OK(tutti_group_end());
    CHECK(sums[0] == 5 && sums[1] == 11);
}

static size_t heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* A sanitizer's allocator reports nothing here. */
static void memory_stays_small(const rank_context *self)
{
    static float one[MIB / 4] = {1};
    size_t before = heap_bytes();
    tutti_accumulator *acc;
    CHECK_OK(
        tutti_accumulator_create(&acc, COUNT_OF(one), TUTTI_F32, TUTTI_SUM, TUTTI_MEMORY_HOST));
    CHECK_OK(tutti_accumulator_begin(acc, self->comm, (size_t[]){1024, 1024}));
    CHECK(heap_bytes() <= before + 11 * MIB);
    CHECK_OK(tutti_accumulator_destroy(acc));

    const void *in[64];
    for (size_t i = 0; i < COUNT_OF(in); i++)
        in[i] = one;
    for (size_t i = 0; i < (ranks_use_network() ? 600 : 3000); i++) {
        float out;
        size_t terms[] = {i % 64, 1 + i / 64};
        CHECK_OK(sum(self, in, terms, &out, 1));
        CHECK(out == (float)(terms[0] + terms[1]));
    }
    CHECK(heap_bytes() <= before + 8 * MIB);
}

static void count_calls(void *context, const tutti_stat *stat)
{
    if (strcmp(stat->group, "operation") == 0 && strcmp(stat->name, "allreduce_terms") == 0)
        *(uint64_t *)context += stat->calls;
}

static void it_shows_under_its_own_name(const rank_context *self)
{
    run(self, terms_divided(5, 2, TUTTI_F32, TUTTI_AVG, 9));
    char text[4096];
    tutti_recent_calls(self->comm, self->rank, text, sizeof text);
    CHECK_CONTAINS(text, "allreduce_terms(count=9, f32, avg, terms=5, digest of shares=");
    uint64_t calls = 0;
    CHECK_OK(tutti_stats(self->comm, count_calls, &calls));
    CHECK(calls == 1);
}

static void two_ranks(const rank_context *self)
{
    it_shows_under_its_own_name(self);
    bad_arguments_are_refused(self);
    an_accumulator_keeps_to_its_steps(self);
    the_next_sum_waits_for_a_request(self);
    a_group_copies_the_arrays(self);
    memory_stays_small(self);
}

/* ---- Faults ---- */

/* Even where each rank believes that it has all terms, and needs nothing from the others. */
static void other_shares_are_a_mismatch(const rank_context *self)
{
    long variant = job_argument(self);
    size_t terms[3] = {variant & 1, variant & 1, variant & 1};
    terms[self->rank == 1] += 2;
    float values[6] = {0};
    const void *in[] = {values, values, values};
    CHECK_STATUS((variant & 2 ? tutti_reduce_scatter_terms : tutti_allreduce_terms)(
                     self->comm, in, terms, &values[3], 1, TUTTI_F32, TUTTI_SUM, TUTTI_HOST),
                 TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "digest of shares");
}

static void other_shapes_are_a_mismatch(const rank_context *self)
{
    float values[6] = {0};
    CHECK_OK(tutti_describe(self->comm, NULL, self->rank ? (size_t[]){2, 3} : (size_t[]){3, 2}, 2));
    CHECK_STATUS(sum(self, (const void *[]){values, values}, (size_t[]){1, 2}, values, 6),
                 TUTTI_ERR_MISMATCH);
}

/* One accumulator serves a sum that is cut short, and then the same sum on the survivors. */
static void survivors_get_the_same_bits(const rank_context *self)
{
    enum { TOTAL = 12, COUNT = 64 };
    tutti_accumulator *acc;
    CHECK_OK(tutti_accumulator_create(&acc, COUNT, TUTTI_F32, TUTTI_AVG, TUTTI_MEMORY_HOST));
    float results[2][COUNT];
    tutti_comm *comm = self->comm;
    for (int step = 0; step < 3; step++) {
        size_t share = TOTAL / (size_t)tutti_size(comm);
        CHECK_OK(tutti_accumulator_begin(acc, comm, (size_t[]){share, share, share}));
        ranks_barrier(self);
        for (size_t term = 0; term < share; term++) {
            float in[COUNT];
            for (size_t i = 0; i < COUNT; i++)
                in[i] = 1.0F / (float)(1 + i + 7 * ((size_t)tutti_rank(comm) * share + term));
            CHECK_OK(tutti_accumulator_add(acc, in, TUTTI_HOST));
        }
        if (step == 1 && self->rank == 0) {
            CHECK_OK(tutti_abort(comm));
            ranks_barrier(self);
            break;
        }
        CHECK_STATUS(tutti_accumulator_allreduce(acc, results[step > 0], TUTTI_HOST),
                     step == 1 ? TUTTI_ERR_ABORTED : TUTTI_OK);
        if (step == 1)
            CHECK_OK(tutti_shrink(self->comm, (int[]){0}, 1, &comm));
    }
    if (self->rank > 0) {
        for (size_t i = 0; i < COUNT; i++)
            CHECK(results[0][i] == results[1][i]);
        CHECK_OK(tutti_destroy(comm));
    }
    CHECK_OK(tutti_accumulator_destroy(acc));
}

int main(void)
{
    static const int sizes[] = {1, 2, 3, 5};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        START_JOB(results, sizes[i], .as_threads = sizes[i] == 3, .watchdog_seconds = 300);
    START_JOB(two_ranks, 2);
    for (long variant = 0; variant < 4; variant++)
        START_JOB(other_shares_are_a_mismatch, 3, .argument = variant);
    START_JOB(other_shapes_are_a_mismatch, 2);
    START_JOB(survivors_get_the_same_bits, 3);
    jobs_wait();

    set_setting("TUTTI_ORDER", "any");
    static const char *const algorithms[] = {"two-shot", "halving-doubling", "ring",
                                             "binomial", "node-two-shot",    "node-tree"};
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        set_setting("TUTTI_ALGO", algorithms[i]);
        START_JOB(random_cases, 4, .argument = 100 * (long)i, .watchdog_seconds = 300);
    }
    jobs_wait();
    return 0;
}
