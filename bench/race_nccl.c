/* Tutti against NCCL on one GPU, in alternating batches in the same ranks. race_nccl.sh runs every
 * configuration, and docs/gpu.md has the method. */
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "common/cuda.h"
#include "common/fail.h"
#include "common/parse.h"
#include "common/sampling.h"
#include "common/timing.h"
#include "common/workload.h"

#define MAX_BYTES ((size_t)4 << 30)
#define MAX_THREADS 64
#define MAX_TENSORS 65536

static const char usage[] =
    "Usage: [tutti run -n N] race_nccl [OPTION...] [OPERATION...]\n"
    "Races allreduce (the default), broadcast, allgather, alltoall or reduce_scatter on f32.\n"
    "One of these says what against:\n"
    "  --nccl LIBRARY  NCCL, from this file\n"
    "  --copy          each rank's copy of its input to its output (allreduce only)\n"
    "  --bf16          Tutti on as many bytes of bf16\n"
    "  --tensors N     Tutti on N tensors, one by one rather than in a group\n"
    "Options:\n"
    "  --threads N     run N ranks as threads of this process\n"
    "  --kernels       launch a kernel before and after each call\n"
    "  --sizes LIST    such as 8,4K,1M or FIRST:LAST[:FACTOR] (default 8:128M:4)\n"
    "  --time TIME     the budget for each size (default 0.1 s)\n";

static struct {
    const char *library;
    bool copy;
    bool bf16;
    int tensors;
    int threads;
    bool kernels;
    size_list sizes;
    double budget;
    char **operations; /* they end with NULL */
    tutti_id id;
} options = {.tensors = 1, .budget = 0.1, .operations = (char *[]){"allreduce", NULL}};

/* ---- NCCL, wrapped as operations ---- */

enum { NCCL_SUM = 0, NCCL_F32 = 7 };

typedef struct {
    char bytes[128];
} nccl_id;

#define NCCL_FUNCTIONS(X)                                                                          \
    X(ncclGetVersion, int *)                                                                       \
    X(ncclGetUniqueId, nccl_id *)                                                                  \
    X(ncclCommInitRank, void **, int, nccl_id, int)                                                \
    X(ncclAllReduce, const void *, void *, size_t, int, int, void *, void *)                       \
    X(ncclReduceScatter, const void *, void *, size_t, int, int, void *, void *)                   \
    X(ncclBroadcast, const void *, void *, size_t, int, int, void *, void *)                       \
    X(ncclAllGather, const void *, void *, size_t, int, void *, void *)                            \
    X(ncclAlltoAll, const void *, void *, size_t, int, void *, void *)

#define DECLARE(name, ...) static int (*(name))(__VA_ARGS__);
NCCL_FUNCTIONS(DECLARE)

static _Thread_local void *nccl_comm;
static char nccl_name[32];

static tutti_status checked(int result)
{
    if (result != 0)
        FAIL_RUN("NCCL failed with error %d; NCCL_DEBUG=WARN shows why", result);
    return TUTTI_OK;
}

static void load_nccl(void)
{
    void *library = dlopen(options.library, RTLD_NOW);
#define FIND(name, ...)                                                                            \
    library = library && (*(void **)&(name) = dlsym(library, #name)) ? library : NULL;
    NCCL_FUNCTIONS(FIND)
    if (!library)
        FAIL_RUN("cannot load NCCL: %s", dlerror());
    int version;
    checked(ncclGetVersion(&version));
    snprintf(nccl_name, sizeof nccl_name, "NCCL %d.%d.%d", version / 10000, version / 100 % 100,
             version % 100);
}

static void init_nccl(tutti_comm *comm)
{
    nccl_id id = {{0}};
    if (tutti_rank(comm) == 0)
        checked(ncclGetUniqueId(&id));
    require_ok(tutti_broadcast(comm, &id, &id, sizeof id, TUTTI_U8, 0, TUTTI_HOST));
    checked(ncclCommInitRank(&nccl_comm, tutti_size(comm), id, tutti_rank(comm)));
}

static tutti_status nccl_allreduce(const call *c)
{
    return checked(
        ncclAllReduce(c->in, c->out, c->count, NCCL_F32, NCCL_SUM, nccl_comm, c->stream));
}

static tutti_status nccl_reduce_scatter(const call *c)
{
    return checked(
        ncclReduceScatter(c->in, c->out, c->count, NCCL_F32, NCCL_SUM, nccl_comm, c->stream));
}

static tutti_status nccl_broadcast(const call *c)
{
    return checked(ncclBroadcast(c->in, c->out, c->count, NCCL_F32, 0, nccl_comm, c->stream));
}

static tutti_status nccl_allgather(const call *c)
{
    return checked(ncclAllGather(c->in, c->out, c->count, NCCL_F32, nccl_comm, c->stream));
}

static tutti_status nccl_alltoall(const call *c)
{
    return checked(ncclAlltoAll(c->in, c->out, c->count, NCCL_F32, nccl_comm, c->stream));
}

typedef tutti_status issue_fn(const call *);

static issue_fn *nccl_issue_fn(const operation *what)
{
    static const operation known[] = {{"allreduce", nccl_allreduce},
                                      {"reduce_scatter", nccl_reduce_scatter},
                                      {"broadcast", nccl_broadcast},
                                      {"allgather", nccl_allgather},
                                      {"alltoall", nccl_alltoall}};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcmp(known[i].name, what->name) == 0)
            return known[i].issue;
    FAIL_USAGE("%s is not raced against NCCL", what->name);
}

/* ---- A copy, with the memory traffic of an all-reduce between threads on one GPU ---- */

static tutti_status copy_input(const call *c)
{
    cuda_copy_async(c->out, c->in, c->count * sizeof(float), c->stream);
    return TUTTI_OK;
}

static issue_fn *copy_issue_fn(const operation *what)
{
    if (strcmp(what->name, "allreduce") != 0)
        FAIL_USAGE("%s is not raced against a copy", what->name);
    return copy_input;
}

/* ---- The race ---- */

typedef struct {
    const char *name;
    workload *work;
    issue_fn *issue;
    bool grouped;
} competitor;

enum { BASELINE, TUTTI, COMPETITORS };

typedef struct {
    tutti_comm *comm;
    void *stream;
    void *kernel; /* NULL unless one runs around each call */
    buffers on_gpu;
    buffers on_host;
    competitor variants[COMPETITORS];
} race;

static const char empty_kernel[] = ".version 7.0\n.target sm_80\n.address_size 64\n"
                                   ".visible .entry empty() { ret; }\n";

static void issue_round(const race *self, const competitor *variant)
{
    if (self->kernel)
        cuda_launch(self->kernel, 1, NULL, self->stream);
    require_ok(variant->grouped ? tutti_group_begin() : TUTTI_OK);
    for (size_t tensor = 0; tensor < variant->work->tensors; tensor++) {
        call next = workload_call(variant->work, self->on_gpu, tensor);
        next.stream = self->stream;
        require_ok(variant->issue(&next));
    }
    require_ok(variant->grouped ? tutti_group_end() : TUTTI_OK);
    if (self->kernel)
        cuda_launch(self->kernel, 1, NULL, self->stream);
}

static double time_batch(void *context, int variant, int calls)
{
    const race *self = context;
    require_ok(tutti_barrier(self->comm, TUTTI_HOST));
    int64_t start = clock_now();
    for (int i = 0; i < calls; i++)
        issue_round(self, &self->variants[variant]);
    cuda_stream_wait(self->stream);
    return seconds_since(start) / calls;
}

static void max_over_ranks(void *context, double *times, int count)
{
    const race *self = context;
    require_ok(
        tutti_allreduce(self->comm, times, times, (size_t)count, TUTTI_F64, TUTTI_MAX, TUTTI_HOST));
}

/* Uses other inputs for each variant, so that a stale output of the other one cannot pass. */
static void check_variant(race *self, int variant)
{
    workload *work = self->variants[variant].work;
    size_t bytes = workload_footprint(work);
    work->round += (size_t)variant;
    workload_write(work, self->on_host);
    cuda_copy(self->on_gpu.in, self->on_host.in, bytes, self->stream);
    time_batch(self, variant, 1);
    cuda_copy(self->on_host.out, self->on_gpu.out, bytes, self->stream);
    workload_check(work, self->on_host, self->variants[variant].name);
}

static sampling_result race_size(race *self, size_t bytes)
{
    for (int variant = 0; variant < COMPETITORS; variant++) {
        workload_resize(self->variants[variant].work, bytes);
        if (variant == TUTTI || !options.copy)
            check_variant(self, variant);
    }
    return sampling_run(
        &(sampling_spec){self, time_batch, max_over_ranks, COMPETITORS, options.budget});
}

static void race_operation(race *self, const operation *what)
{
    size_t tensors = (size_t)options.tensors;
    const char *baseline = options.library ? nccl_name
                           : options.copy  ? "copy"
                           : options.bf16  ? "bf16"
                                           : "ungrouped";
    self->variants[BASELINE] =
        (competitor){baseline,
                     workload_create(what, self->comm, options.bf16 ? TUTTI_BF16 : TUTTI_F32,
                                     TUTTI_SUM, tensors),
                     options.library ? nccl_issue_fn(what)
                     : options.copy  ? copy_issue_fn(what)
                                     : what->issue};
    self->variants[TUTTI] =
        (competitor){"Tutti", workload_create(what, self->comm, TUTTI_F32, TUTTI_SUM, tensors),
                     what->issue, tensors > 1};

    bool prints = tutti_rank(self->comm) == 0;
    if (prints)
        printf("%s, %d %s%s\n%12s %14s %10s %7s\n", what->name, tutti_size(self->comm),
               options.threads ? "threads" : "processes", self->kernel ? ", between kernels" : "",
               "bytes", baseline, "Tutti (us)", "ratio");
    double log_sum = 0;
    double least = INFINITY;
    for (int i = 0; i < options.sizes.count; i++) {
        sampling_result result = race_size(self, options.sizes.bytes[i]);
        log_sum += log(result.ratio);
        least = fmin(least, result.ratio);
        if (prints)
            printf("%12zu %14.1f %10.1f %7.2f\n", self->variants[TUTTI].work->bytes,
                   result.seconds[BASELINE] * 1e6, result.seconds[TUTTI] * 1e6, result.ratio);
    }
    if (prints)
        printf("geometric mean %.2f, least %.2f\n\n", exp(log_sum / options.sizes.count), least);
    for (int variant = 0; variant < COMPETITORS; variant++)
        free(self->variants[variant].work);
}

/* GPU memory is left to the process's exit, since freeing it would wait for other ranks'
 * kernels. */
static void run_races(tutti_comm *comm)
{
    size_t bytes = 0;
    for (int i = 0; i < options.sizes.count; i++)
        bytes = options.sizes.bytes[i] > bytes ? options.sizes.bytes[i] : bytes;
    bytes = (bytes + (size_t)tutti_size(comm) * sizeof(float) + 128) * (size_t)options.tensors;
    race self = {.comm = comm,
                 .stream = cuda_stream_create(),
                 .kernel = options.kernels ? cuda_kernel(empty_kernel, "empty") : NULL,
                 .on_gpu = {cuda_alloc(bytes), cuda_alloc(bytes)},
                 .on_host = {allocate(1, bytes), allocate(1, bytes)}};
    if (options.library)
        init_nccl(comm);
    for (char **name = options.operations; *name; name++)
        race_operation(&self, operation_parse(*name));
    free(self.on_host.in);
    free(self.on_host.out);
    require_ok(tutti_barrier(comm, TUTTI_HOST));
    require_ok(tutti_destroy(comm));
}

static void *run_rank(void *rank)
{
    tutti_comm *comm;
    cuda_select(0);
    require_ok(options.threads
                   ? tutti_init_rank(&comm, &options.id, (int)(intptr_t)rank, options.threads, NULL)
                   : tutti_init(&comm, NULL));
    run_races(comm);
    return NULL;
}

static void parse_options(int argc, char **argv)
{
    static const struct option known[] = {{"nccl", required_argument, NULL, 'n'},
                                          {"bf16", no_argument, NULL, 'b'},
                                          {"tensors", required_argument, NULL, 'g'},
                                          {"threads", required_argument, NULL, 't'},
                                          {"kernels", no_argument, NULL, 'k'},
                                          {"sizes", required_argument, NULL, 's'},
                                          {"time", required_argument, NULL, 'T'},
                                          {"copy", no_argument, NULL, 'c'},
                                          {0}};
    parse_sizes("8:128M:4", MAX_BYTES, &options.sizes);
    for (int letter; (letter = next_option(argc, argv, "", known)) != -1;) {
        options.library = letter == 'n' ? optarg : options.library;
        options.copy |= letter == 'c';
        options.bf16 |= letter == 'b';
        options.kernels |= letter == 'k';
        if (letter == 'g')
            options.tensors = parse_integer("--tensors", optarg, 2, MAX_TENSORS);
        else if (letter == 't')
            options.threads = parse_integer("--threads", optarg, 1, MAX_THREADS);
        else if (letter == 's')
            parse_sizes(optarg, MAX_BYTES, &options.sizes);
        else if (letter == 'T')
            options.budget = parse_seconds("--time", optarg);
    }
    if ((options.library != NULL) + options.copy + options.bf16 + (options.tensors > 1) != 1)
        FAIL_USAGE("give one of --nccl, --copy, --bf16 and --tensors\n%s", usage);
    if (optind < argc)
        options.operations = argv + optind;
}

int main(int argc, char **argv)
{
    parse_options(argc, argv);
    if (options.library)
        load_nccl();
    require_ok(tutti_id_create(&options.id));
    pthread_t threads[MAX_THREADS];
    for (intptr_t rank = 1; rank < options.threads; rank++)
        if (pthread_create(&threads[rank], NULL, run_rank, (void *)rank) != 0)
            FAIL_RUN("cannot start a thread for rank %d", (int)rank);
    run_rank(NULL);
    for (int rank = 1; rank < options.threads; rank++)
        pthread_join(threads[rank], NULL);
    fflush(stdout);
    exit_now(0);
}
