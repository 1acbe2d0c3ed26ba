/* Sums over terms and the accumulator, on every path that a GPU call can take. */
#include "gpu/job.h"
#include "support/terms_case.h"

static void run(gpu_rank *self, terms_spec spec)
{
    terms_run(self->comm, &spec, 1, false, &self->memory);
}

static void random_cases(gpu_rank *self)
{
    uint64_t random = (uint64_t)self->size + strlen(self->place->name);
    for (size_t i = 0; i < gpu_scale(60, UNDER_SANITIZER ? 6 : 20); i++) {
        terms_spec specs[3];
        size_t count = random_one_in(&random, 4) ? COUNT_OF(specs) : 1;
        for (size_t j = 0; j < count; j++)
            specs[j] = terms_draw(&random, self->size, gpu_scale(24 * MIB, 600 * KIB));
        terms_run(self->comm, specs, count, random_one_in(&random, 4), &self->memory);
    }
}

/* Aligned float sums of several rounds, which take the fast loops. */
static void long_sums(gpu_rank *self)
{
    for (int variant = 0; variant < 6; variant++) {
        size_t total = variant % 2 ? 2 * (size_t)self->size : 11;
        terms_spec spec =
            terms_divided(total, self->size, variant < 4 ? TUTTI_F32 : TUTTI_BF16,
                          variant % 3 ? TUTTI_SUM : TUTTI_AVG, gpu_scale(4 * MIB, 70 * KIB) + 3);
        spec.accumulating = variant & 2 ? ~0ULL : variant == 5;
        run(self, spec);
    }
}

/* On the low-latency path, after a launch that adds up the terms, or with an accumulator. Some
 * ranks' calls are in a group with another, and so run the plan. */
static void short_sums(gpu_rank *self)
{
    for (int variant = 0; variant < 12; variant++) {
        terms_spec specs[2] = {terms_divided((size_t)self->size << (variant % 4), self->size,
                                             TUTTI_F32, variant % 3 ? TUTTI_AVG : TUTTI_SUM,
                                             variant % 2 ? 16 : 12000)};
        specs[0].terms[self->size - 1] = variant == 6 ? 3 : variant == 7 ? 1 : specs[0].terms[0];
        specs[0].accumulating = variant < 8 ? 0 : 5;
        specs[0].scatters = variant % 5 == 2;
        specs[0].in_place = (uint64_t)variant;
        specs[1] = specs[0];
        size_t together = self->rank == 1 && variant > 3 && self->place->threads == 1 ? 2 : 1;
        for (size_t i = 0; i < COUNT_OF(specs); i += together)
            terms_run(self->comm, specs, together, false, &self->memory);
    }
}

/* On the low-latency path, in one round or several passes, until a rank is late. A rank has none of
 * the terms, or so many that a subtree takes several steps. */
static void short_irregular_sums(gpu_rank *self)
{
    const tutti_dtype types[] = {TUTTI_F32, TUTTI_BF16, TUTTI_F16};
    const size_t totals[] = {12, 3, 7, 45};
    const size_t counts[] = {4, 1026, 3000, 12, gpu_scale(150002, 20002)};
    for (size_t i = 0; i < gpu_scale(60, UNDER_SANITIZER ? 10 : 20); i++) {
        terms_spec spec = terms_divided(totals[i % 4], self->size, types[i % 3],
                                        i % 7 < 2 ? TUTTI_AVG : TUTTI_SUM, counts[i % 5]);
        spec.terms[0] = i % 8 == 6 && self->size > 1 ? 0 : spec.terms[0];
        spec.accumulating = i % 7 < 4 ? 0 : 5;
        spec.in_place = i;
        spec.seed = i;
        terms_case *test = terms_prepare(self->comm, &spec, &self->memory);
        terms_accumulate(test);
        gpu_barrier(self);
        if (i % 6 < 2 && (size_t)self->rank == i % (size_t)self->size)
            sleep_microseconds((long)gpu_scale(1000, 5000));
        CHECK_OK(terms_issue(test));
        terms_verify(test);
        terms_free(test);
    }
}

/* A graph has the accumulator's additions too, and its own copy of the lists. */
static void graphs_replay(gpu_rank *self)
{
    for (int variant = 0; variant < 3; variant++) {
        terms_spec spec = terms_divided(variant ? 11 : 2 * (size_t)self->size, self->size,
                                        variant ? TUTTI_BF16 : TUTTI_F32, TUTTI_AVG, 5000);
        spec.accumulating = variant == 2 ? ~0ULL : 0;
        terms_case *test = terms_prepare(self->comm, &spec, &self->memory);
        CUDA(cuStreamBeginCapture_v2, self->stream, CUDA_CAPTURE_THREAD_LOCAL);
        terms_accumulate(test);
        CHECK_OK(terms_issue(test));
        void *graph = gpu_end_capture(self->stream);
        for (uint64_t replay = 0; replay < 2; replay++) {
            terms_refill(test, replay);
            gpu_barrier(self);
            CUDA(cuGraphLaunch, graph, self->stream);
            terms_verify(test);
        }
        gpu_barrier(self);
        CUDA(cuGraphExecDestroy, graph);
        terms_free(test);
    }
}

static void a_term_may_be_an_earlier_result(gpu_rank *self)
{
    enum { COUNT = 20000 };
    int32_t *ones = gpu_ints(self, COUNT, 1);
    int32_t *first = gpu_ints(self, COUNT, 0);
    int32_t *second = gpu_ints(self, COUNT, 0);
    terms_spec spec =
        terms_divided(2 * (size_t)self->size, self->size, TUTTI_I32, TUTTI_SUM, COUNT);
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_allreduce(self->comm, ones, first, COUNT, TUTTI_I32, TUTTI_SUM, self->stream));
    CHECK_OK(tutti_allreduce_terms(self->comm, (const void *[]){ones, first}, spec.terms, second,
                                   COUNT, TUTTI_I32, TUTTI_SUM, self->stream));
    CHECK_OK(tutti_group_end());
    gpu_expect_ints(self, second, COUNT, self->size * (1 + self->size));
}

static void calls(gpu_rank *self)
{
    random_cases(self);
    short_sums(self);
    if (!self->place->host_ranks)
        short_irregular_sums(self);
    long_sums(self);
    if (!self->place->host_ranks)
        graphs_replay(self);
    a_term_may_be_an_earlier_result(self);
}

static void everything(gpu_rank *self)
{
    terms_run_every_type_and_operator(self->comm, &self->memory);
    calls(self);
}

/* More than the plan caches keep, and then the most terms. */
static void many_shares(gpu_rank *self)
{
    for (size_t i = 0; i < 300; i++) {
        terms_spec spec = {{i % 18, 1 + i / 18}, TUTTI_F32, TUTTI_SUM, 3, .seed = i};
        run(self, spec);
    }
    run(self, terms_divided(TUTTI_MAX_TERMS, self->size, TUTTI_F32, TUTTI_AVG, 1));
}

static void bad_terms(gpu_rank *self)
{
    int32_t *ints = gpu_ints(self, 2, 1);
    static int32_t pageable;
    const void *in[] = {ints, &pageable};
    if (gpu_is_simulated()) {
        CHECK_STATUS(tutti_allreduce_terms(self->comm, in, (size_t[]){2, 2}, &ints[1], 1, TUTTI_I32,
                                           TUTTI_SUM, self->stream),
                     TUTTI_ERR_ARGUMENT);
        CHECK_CONTAINS(tutti_last_error(), "a term");
    }
    size_t terms[2] = {0, 0};
    terms[self->rank] = 1;
    tutti_allreduce_terms(self->comm, in, terms, &ints[1], 1, TUTTI_I32, TUTTI_SUM, self->stream);
    CHECK_STATUS(tutti_sync(self->comm), TUTTI_ERR_MISMATCH);
    CHECK_CONTAINS(tutti_last_error(), "digest of shares");
}

/* This rank has GPU 1. Its accumulator has served GPU 0, and its buffers must not stay there. */
static void an_accumulator_changes_gpus(gpu_rank *self)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    config.device = 0;
    tutti_comm *other;
    tutti_accumulator *acc;
    CHECK_OK(tutti_init(&other, &config));
    CHECK_OK(tutti_accumulator_create(&acc, MIB, TUTTI_I32, TUTTI_SUM, TUTTI_MEMORY_GPU));
    CHECK_OK(tutti_accumulator_begin(acc, other, (size_t[]){2}));
    size_t before, after, total;
    CUDA(cuMemGetInfo_v2, &before, &total);
    CHECK_OK(tutti_accumulator_begin(acc, self->comm, (size_t[]){2}));
    CUDA(cuMemGetInfo_v2, &after, &total);
    CHECK(after + 4 * MIB <= before);
    int32_t *ints = gpu_ints(self, MIB, 3);
    for (int term = 0; term < 2; term++)
        CHECK_OK(tutti_accumulator_add(acc, ints, self->stream));
    CHECK_OK(tutti_accumulator_allreduce(acc, ints, self->stream));
    gpu_expect_ints(self, ints, MIB, 6);
    CHECK_OK(tutti_accumulator_destroy(acc));
    CHECK_OK(tutti_destroy(other));
}

int main(void)
{
    const placement thorough[] = {
        {"one rank", 1, 1},
        {"3 threads", 1, 3},
        {"3 threads, staged", 1, 3, .path = "staged", .max_blocks = 2},
    };
    GPU_RUN_EACH(thorough, everything);

    const placement others[] = {
        {"2 processes", 2, 1},
        {"2 processes of 2 threads", 2, 2},
        {"2 threads through host memory", 1, 2, .path = "host"},
        {"processes on 4 GPUs with NVLink", 4, 1, .gpus = "0123", .topology = "nvlink",
         .memory = REGISTERED},
        {"halving-doubling", 1, 4, .path = "staged", .algorithm = "halving-doubling"},
        {"binomial", 1, 5, .path = "staged", .algorithm = "binomial"},
        {"proxy: 2 processes over TCP", 2, 1, .transport = "tcp"},
        {"proxy: node-two-shot", 3, 2, .algorithm = "node-two-shot", .machines = "aba",
         .gpus = gpu_is_simulated() ? "010101" : NULL},
        {"proxy: 2 machines of 2 threads over a fabric", 2, 2, .machines = "ab", .fabric = true},
        {"proxy: a host rank between two GPU ranks", 3, 1, .host_ranks = 2},
        {"proxy: GPU and host ranks on 3 machines", 4, 1, .machines = "abac", .host_ranks = 6},
    };
    GPU_RUN_EACH(others, calls);

    const placement pairs[] = {{"pair of threads", 1, 2},
                               {"pair of threads, staged", 1, 2, .path = "staged"}};
    GPU_RUN_EACH(pairs, short_irregular_sums);
    GPU_RUN_EACH(pairs, many_shares);
    GPU_RUN_EACH(pairs, bad_terms);
    gpu_run(&(placement){"the second GPU", 1, 1, .gpus = "1"}, an_accumulator_changes_gpus);
    return 0;
}
