/* What the same bits on any number of ranks cost: a sum over terms of f32, against the fastest
 * local sum followed by an all-reduce. The ranks are those of a launcher, or threads. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "common/binding.h"
#include "common/cuda.h"
#include "common/fail.h"
#include "common/parse.h"
#include "common/sampling.h"
#include "common/size.h"
#include "common/timing.h"
#include "local_sum.h"

#define USAGE                                                                                      \
    "usage: terms [--terms N] [--sizes LIST] [--time SECONDS] [--threads N] [--gpu] "              \
    "[--accumulate]"
#define MAX_BYTES ((size_t)1 << 30)
#define STAGGER 4352 /* bytes, so that the vectors do not share cache sets */

enum { IN_PLACE, OUT_OF_PLACE, OVER_TERMS, VARIANTS };

static struct {
    int terms; /* in all, shared as evenly as they can be */
    size_list sizes;
    double seconds;
    int threads;
    bool gpu;
    bool accumulates; /* both sides take the terms one at a time */
    tutti_id id;
    cpu_list cpus;
} job = {12, .seconds = 0.3};

typedef struct {
    pthread_t thread;
    int rank;
    tutti_comm *comm;
    tutti_comm *timing; /* for host calls, which on `comm` would wait for its kernels */
    void *stream;
    size_t terms[MAX_RANKS];
    size_t bytes;
    const void *in[LOCAL_SUM_MAX];
    void *local;
    void *out;
    tutti_accumulator *acc;
} rank_state;

static void sum_then_allreduce(const rank_state *self, void *local)
{
    size_t own = self->terms[self->rank];
    const void *sum = own == 1 && !job.accumulates ? self->in[0] : local;
    if (sum == local)
        local_sum(self->in, job.accumulates ? 1 : own, local, self->bytes, self->stream);
    for (size_t i = 1; job.accumulates && i < own; i++)
        local_sum((const void *[]){local, self->in[i]}, 2, local, self->bytes, self->stream);
    require_ok(tutti_allreduce(self->comm, sum, self->out, self->bytes / sizeof(float), TUTTI_F32,
                               TUTTI_SUM, self->stream));
}

static void sum_over_terms(const rank_state *self)
{
    if (!job.accumulates) {
        require_ok(tutti_allreduce_terms(self->comm, self->in, self->terms, self->out,
                                         self->bytes / sizeof(float), TUTTI_F32, TUTTI_SUM,
                                         self->stream));
        return;
    }
    require_ok(tutti_accumulator_begin(self->acc, self->comm, self->terms));
    for (size_t i = 0; i < self->terms[self->rank]; i++)
        require_ok(tutti_accumulator_add(self->acc, self->in[i], self->stream));
    require_ok(tutti_accumulator_allreduce(self->acc, self->out, self->stream));
}

static void max_over_ranks(void *context, double *times, int count)
{
    const rank_state *self = context;
    require_ok(tutti_allreduce(self->timing, times, times, (size_t)count, TUTTI_F64, TUTTI_MAX,
                               TUTTI_HOST));
}

static double time_batch(void *context, int variant, int calls)
{
    const rank_state *self = context;
    require_ok(tutti_barrier(self->timing, TUTTI_HOST));
    int64_t start = clock_now();
    for (int i = 0; i < calls; i++) {
        if (variant == OVER_TERMS)
            sum_over_terms(self);
        else
            sum_then_allreduce(self, variant == IN_PLACE ? self->out : self->local);
    }
    if (job.gpu)
        cuda_stream_wait(self->stream);
    double seconds = seconds_since(start) / calls;
    max_over_ranks(context, &seconds, 1);
    return seconds;
}

static void copy(const rank_state *self, void *to, const void *from)
{
    if (job.gpu)
        cuda_copy(to, from, self->bytes, self->stream);
    else
        memcpy(to, from, self->bytes);
}

/* Every term is `pattern`, whose sums are exact in any order. */
static void check_variants(rank_state *self, const float *pattern)
{
    float *found = allocate(self->bytes, 1);
    for (int variant = 0; variant < VARIANTS; variant++) {
        copy(self, self->out, pattern);
        time_batch(self, variant, 1);
        copy(self, found, self->out);
        for (size_t i = 0; i < self->bytes / sizeof(float); i++)
            if (found[i] != (float)job.terms * pattern[i])
                FAIL_RUN("variant %d of %zu bytes is wrong at element %zu", variant, self->bytes,
                         i);
    }
    free(found);
}

static void measure(rank_state *self, char *memory, size_t bytes, const float *pattern)
{
    size_t stride = bytes + STAGGER;
    self->bytes = bytes;
    self->out = memory;
    self->local = memory + stride;
    for (size_t i = 0; i < self->terms[self->rank]; i++) {
        self->in[i] = memory + (2 + i) * stride;
        copy(self, memory + (2 + i) * stride, pattern);
    }
    require_ok(tutti_accumulator_create(&self->acc, bytes / sizeof(float), TUTTI_F32, TUTTI_SUM,
                                        job.gpu ? TUTTI_MEMORY_GPU : TUTTI_MEMORY_HOST));
    if (job.accumulates)
        require_ok(tutti_accumulator_begin(self->acc, self->comm, self->terms));
    check_variants(self, pattern);
    sampling_result result =
        sampling_run(&(sampling_spec){self, time_batch, max_over_ranks, VARIANTS, job.seconds});
    require_ok(tutti_accumulator_destroy(self->acc));
    exact_size size = size_in_units(bytes);
    if (self->rank == 0)
        printf("%6zu %-3s %14.2f %14.2f %8.2f\n", size.number, size.unit,
               result.seconds[result.rival] * 1e6, result.seconds[OVER_TERMS] * 1e6,
               1 / result.ratio);
}

static void sweep(rank_state *self)
{
    int ranks = tutti_size(self->comm);
    if (job.terms < ranks || job.terms > LOCAL_SUM_MAX * ranks || ranks > MAX_RANKS)
        FAIL_USAGE("each of at most %d ranks needs 1 to %d terms", MAX_RANKS, LOCAL_SUM_MAX);
    for (int term = 0; term < job.terms; term++)
        self->terms[term % ranks]++;
    size_t most = 0;
    for (int i = 0; i < job.sizes.count; i++)
        most = job.sizes.bytes[i] > most ? job.sizes.bytes[i] : most;
    size_t bytes = (self->terms[self->rank] + 2) * (most + STAGGER);
    char *memory = job.gpu ? cuda_alloc(bytes) : aligned_alloc(LOCAL_SUM_ALIGNMENT, bytes);
    if (!memory)
        FAIL_RUN("cannot allocate %zu bytes", bytes);
    float *pattern = allocate(most, 1);
    for (size_t i = 0; i < most / sizeof(float); i++)
        pattern[i] = (float)(1 + i % 1021);
    if (self->rank == 0)
        printf("%d terms on %d ranks\n%10s %14s %14s %8s\n", job.terms, ranks, "vector",
               "any order (us)", "terms (us)", "ratio");
    for (int i = 0; i < job.sizes.count; i++)
        measure(self, memory, job.sizes.bytes[i], pattern);
    free(pattern);
    (job.gpu ? cuda_free : free)(memory);
}

static void *run_rank(void *argument)
{
    rank_state *self = argument;
    int local_rank = self->rank;
    if (job.threads)
        binding_apply(&job.cpus, self->rank, job.threads);
    else
        tutti_launcher(NULL, &local_rank);
    self->stream = TUTTI_HOST;
    if (job.gpu) {
        cuda_select(local_rank < 0 ? 0 : local_rank);
        local_sum_load();
        self->stream = cuda_stream_create();
    }
    require_ok(job.threads ? tutti_init_rank(&self->comm, &job.id, self->rank, job.threads, NULL)
                           : tutti_init(&self->comm, NULL));
    self->rank = tutti_rank(self->comm);
    require_ok(tutti_split(self->comm, 0, 0, &self->timing, NULL));
    sweep(self);
    require_ok(tutti_destroy(self->timing));
    require_ok(tutti_destroy(self->comm));
    return NULL;
}

static void parse(int argc, char **argv)
{
    static const struct option options[] = {{"terms", required_argument, NULL, 'v'},
                                            {"sizes", required_argument, NULL, 's'},
                                            {"time", required_argument, NULL, 'd'},
                                            {"threads", required_argument, NULL, 't'},
                                            {"gpu", no_argument, NULL, 'g'},
                                            {"accumulate", no_argument, NULL, 'a'},
                                            {0}};
    const char *sizes = "64:64M:16";
    for (int letter; (letter = next_option(argc, argv, "", options)) != -1;) {
        if (letter == 'v')
            job.terms = parse_integer("--terms", optarg, 1, TUTTI_MAX_TERMS);
        else if (letter == 's')
            sizes = optarg;
        else if (letter == 'd')
            job.seconds = parse_seconds("--time", optarg);
        else if (letter == 't')
            job.threads = parse_integer("--threads", optarg, 1, MAX_RANKS);
        job.gpu |= letter == 'g';
        job.accumulates |= letter == 'a';
    }
    if (optind < argc)
        FAIL_USAGE(USAGE);
    parse_sizes(sizes, MAX_BYTES, &job.sizes);
    for (int i = 0; i < job.sizes.count; i++)
        if (job.sizes.bytes[i] == 0 || job.sizes.bytes[i] % LOCAL_SUM_ALIGNMENT != 0)
            FAIL_USAGE("each size must be a multiple of %d bytes", LOCAL_SUM_ALIGNMENT);
}

int main(int argc, char **argv)
{
    parse(argc, argv);
    /* Threads on one GPU wait for each other's kernels, so each stream needs a hardware queue. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    binding_read_cpus(&job.cpus);
    rank_state *ranks = allocate(job.threads ? (size_t)job.threads : 1, sizeof *ranks);
    if (job.threads)
        require_ok(tutti_id_create(&job.id));
    for (int rank = 1; rank < job.threads; rank++) {
        ranks[rank].rank = rank;
        if (pthread_create(&ranks[rank].thread, NULL, run_rank, &ranks[rank]) != 0)
            FAIL_RUN("cannot start rank %d", rank);
    }
    run_rank(ranks);
    for (int rank = 1; rank < job.threads; rank++)
        pthread_join(ranks[rank].thread, NULL);
    free(ranks);
    return 0;
}
