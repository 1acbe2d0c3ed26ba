/* Tutti against NCCL on one GPU, in alternating batches in the same ranks. race_nccl.sh runs every
 * configuration, and docs/gpu.md has the method. */
#include <limits.h>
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
#include "matrix_product.h"
#include "nccl_peer.h"

#define MAX_BYTES ((size_t)4 << 30)
#define MAX_THREADS 64
#define MAX_TENSORS 65536
#define GRAPH_BYTES ((size_t)512 << 20) /* a graph's calls move this much, within these limits */
#define MIN_GRAPH_CALLS 4
#define MAX_GRAPH_CALLS 50

static const char usage[] =
    "Usage: [tutti run -n N] race_nccl [OPTION...] [OPERATION...]\n"
    "Races allreduce (the default), broadcast, allgather, alltoall, reduce_scatter, or sends,\n"
    "which is an all-to-all made of grouped sends. One of these says what against:\n"
    "  --nccl LIBRARY    NCCL, from this file\n"
    "  --copy            each rank's copy of its input to its output (allreduce only)\n"
    "  --f32-sum         Tutti on as many bytes of an f32 sum\n"
    "  --tensors N       Tutti on N tensors, one by one rather than in a group\n"
    "Options:\n"
    "  --threads N       run N ranks as threads of this process\n"
    "  --blocks N        Tutti's limit on blocks, as NCCL_MAX_CTAS is NCCL's\n"
    "  --type TYPE       the default is f32\n"
    "  --op OPERATOR     the default is sum; premul is a pre-multiplied sum\n"
    "  --pooled          use memory from cuMemAllocAsync, which no peer can map\n"
    "  --graphs          replay the calls from graphs\n"
    "  --kernels         launch a kernel before and after each call\n"
    "  --beside LIBRARY  time a matrix product that starts with the call, by this cuBLAS\n"
    "  --sizes LIST      such as 8,4K,1M or FIRST:LAST[:FACTOR] (default 8:128M:4)\n"
    "  --time TIME       the budget for each size (default 0.1 s)\n";

static struct {
    const char *library;
    const char *nccl_name;
    bool copy;
    bool f32_sum;
    int tensors;
    int threads;
    int blocks;
    tutti_dtype type;
    tutti_op op;
    bool premultiplied;
    bool pooled;
    bool graphs;
    bool kernels;
    const char *cublas;
    size_list sizes;
    double budget;
    char **operations; /* they end with NULL */
    tutti_id id;
} options = {.tensors = 1,
             .type = TUTTI_F32,
             .op = TUTTI_SUM,
             .budget = 0.1,
             .operations = (char *[]){"allreduce", NULL}};

/* ---- An all-to-all as PyTorch makes it ---- */

static tutti_status send_to_all(const call *c)
{
    size_t part = c->count * tutti_dtype_size(c->type);
    require_ok(tutti_group_begin());
    for (int peer = 0; peer < c->ranks; peer++) {
        size_t at = (size_t)peer * part;
        require_ok(tutti_send(c->comm, (char *)c->in + at, c->count, c->type, peer, c->stream));
        require_ok(tutti_recv(c->comm, (char *)c->out + at, c->count, c->type, peer, c->stream));
    }
    return tutti_group_end();
}

static const operation sends = {"sends", send_to_all, FROM_EACH, PER_RANK_IN | PER_RANK_OUT, 1};

/* ---- A copy, with the memory traffic of an all-reduce between threads on one GPU ---- */

static tutti_status copy_input(const call *c)
{
    cuda_copy_async(c->out, c->in, c->count * tutti_dtype_size(c->type), c->stream);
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
    void *graph; /* of the current size, with --graphs */
} competitor;

enum { BASELINE, TUTTI, COMPETITORS };

typedef struct {
    tutti_comm *comm;
    tutti_comm *control; /* for host calls, which on `comm` would wait for its GPU calls */
    void *stream;
    void *kernel; /* NULL unless one runs around each call */
    int graph_calls;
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

static void await_all_ranks(const race *self)
{
    require_ok(tutti_barrier(self->control, TUTTI_HOST));
}

static void max_over_ranks(void *context, double *times, int count)
{
    const race *self = context;
    require_ok(tutti_allreduce(self->control, times, times, (size_t)count, TUTTI_F64, TUTTI_MAX,
                               TUTTI_HOST));
}

static void issue_rounds(const race *self, const competitor *variant, int rounds)
{
    for (int i = 0; i < rounds; i++) {
        if (variant->graph)
            cuda_graph_launch(variant->graph, self->stream);
        else
            issue_round(self, variant);
    }
}

static double time_calls(void *context, int variant, int rounds)
{
    const race *self = context;
    const competitor *timed = &self->variants[variant];
    await_all_ranks(self);
    int64_t start = clock_now();
    issue_rounds(self, timed, rounds);
    cuda_stream_wait(self->stream);
    double seconds = seconds_since(start) / rounds / (timed->graph ? self->graph_calls : 1);
    max_over_ranks(context, &seconds, 1);
    return seconds;
}

/* The product starts once every rank's call is on its way. */
static double time_products(void *context, int variant, int rounds)
{
    const race *self = context;
    double seconds = 0;
    for (int i = 0; i < rounds; i++) {
        await_all_ranks(self);
        issue_rounds(self, &self->variants[variant], 1);
        await_all_ranks(self);
        seconds += tutti_rank(self->comm) == 0 ? matrix_product_time() : 0;
        cuda_stream_wait(self->stream);
    }
    return seconds / rounds;
}

/* Making and destroying a graph may wait for the GPU, so no other rank has a call under way. */
static void capture(race *self, competitor *variant)
{
    size_t calls = GRAPH_BYTES / variant->work->bytes;
    self->graph_calls = (int)fmax(MIN_GRAPH_CALLS, fmin((double)calls, MAX_GRAPH_CALLS));
    await_all_ranks(self);
    cuda_graph_begin(self->stream);
    issue_rounds(self, variant, self->graph_calls);
    await_all_ranks(self);
    variant->graph = cuda_graph_end(self->stream);
}

static void destroy_graphs(race *self)
{
    await_all_ranks(self);
    for (competitor *variant = self->variants; variant < self->variants + COMPETITORS; variant++) {
        if (variant->graph)
            cuda_graph_destroy(variant->graph);
        variant->graph = NULL;
    }
}

/* Uses other inputs for each variant, so that a stale output of the other one cannot pass. */
static void check_variant(race *self, int variant)
{
    workload *work = self->variants[variant].work;
    size_t bytes = workload_footprint(work);
    work->round += (size_t)variant;
    workload_write(work, self->on_host);
    cuda_copy(self->on_gpu.in, self->on_host.in, bytes, self->stream);
    time_calls(self, variant, 1);
    cuda_copy(self->on_host.out, self->on_gpu.out, bytes, self->stream);
    workload_check(work, self->on_host, self->variants[variant].name);
}

static sampling_result race_size(race *self, size_t bytes)
{
    for (int variant = 0; variant < COMPETITORS; variant++) {
        workload_resize(self->variants[variant].work, bytes);
        time_calls(self, variant, 1);
        if (options.graphs)
            capture(self, &self->variants[variant]);
        if (variant == TUTTI || !options.copy)
            check_variant(self, variant);
    }
    sampling_result result =
        sampling_run(&(sampling_spec){self, options.cublas ? time_products : time_calls,
                                      max_over_ranks, COMPETITORS, options.budget});
    destroy_graphs(self);
    return result;
}

/* A factor of 1 keeps the results those of a sum. */
static void premultiply(workload *work)
{
    const float f32 = 1;
    const uint16_t bf16 = 0x3f80;
    if (options.type != TUTTI_F32 && options.type != TUTTI_BF16)
        FAIL_USAGE("--op premul needs f32 or bf16");
    require_ok(tutti_op_create_premul_sum(&work->call.op,
                                          options.type == TUTTI_F32 ? (const void *)&f32 : &bf16,
                                          options.type, TUTTI_MEMORY_HOST));
}

static void print_heading(const race *self, const operation *what)
{
    printf("%s, %s %s, %d %s%s%s%s\n%12s %14s %10s %7s\n", what->name,
           tutti_dtype_name(options.type),
           options.premultiplied ? "premul" : tutti_op_name(options.op), tutti_size(self->comm),
           options.threads ? "threads" : "processes", options.graphs ? ", from graphs" : "",
           self->kernel ? ", between kernels" : "",
           options.cublas ? ": a matrix product beside it" : "", "bytes",
           self->variants[BASELINE].name, "Tutti (us)", "ratio");
}

static void race_operation(race *self, const operation *what)
{
    size_t tensors = (size_t)options.tensors;
    const char *baseline = options.library   ? options.nccl_name
                           : options.copy    ? "copy"
                           : options.f32_sum ? "f32 sum"
                                             : "ungrouped";
    self->variants[BASELINE] =
        (competitor){baseline,
                     workload_create(what, self->comm, options.f32_sum ? TUTTI_F32 : options.type,
                                     options.f32_sum ? TUTTI_SUM : options.op, tensors),
                     options.library ? nccl_peer_operation(what->name)
                     : options.copy  ? copy_issue_fn(what)
                                     : what->issue};
    self->variants[TUTTI] =
        (competitor){"Tutti", workload_create(what, self->comm, options.type, options.op, tensors),
                     what->issue, tensors > 1};
    if (options.premultiplied)
        premultiply(self->variants[TUTTI].work);

    bool prints = tutti_rank(self->comm) == 0;
    if (prints)
        print_heading(self, what);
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
    bytes = (bytes + (size_t)tutti_size(comm) * sizeof(double) + 128) * (size_t)options.tensors;
    race self = {.comm = comm,
                 .stream = cuda_stream_create(),
                 .kernel = options.kernels ? cuda_kernel(empty_kernel, "empty") : NULL,
                 .on_host = {allocate(1, bytes), allocate(1, bytes)}};
    require_ok(tutti_split(comm, 0, 0, &self.control, NULL));
    self.on_gpu.in = options.pooled ? cuda_alloc_pooled(bytes, self.stream) : cuda_alloc(bytes);
    self.on_gpu.out = options.pooled ? cuda_alloc_pooled(bytes, self.stream) : cuda_alloc(bytes);
    if (options.cublas && tutti_rank(comm) == 0) {
        matrix_product_prepare(options.cublas);
        printf("the matrix product alone: %.1f us\n", matrix_product_time() * 1e6);
    }
    if (options.library)
        nccl_peer_init(comm);
    for (char **name = options.operations; *name; name++)
        race_operation(&self, strcmp(*name, sends.name) == 0 ? &sends : operation_parse(*name));
    free(self.on_host.in);
    free(self.on_host.out);
    await_all_ranks(&self);
    require_ok(tutti_destroy(self.control));
    require_ok(tutti_destroy(comm));
}

static void *run_rank(void *rank)
{
    tutti_comm *comm;
    tutti_config config = TUTTI_CONFIG_INIT;
    config.max_blocks = options.blocks;
    cuda_select(0);
    require_ok(options.threads ? tutti_init_rank(&comm, &options.id, (int)(intptr_t)rank,
                                                 options.threads, &config)
                               : tutti_init(&comm, &config));
    run_races(comm);
    return NULL;
}

static void parse_value(int letter)
{
    if (letter == 'n')
        options.library = optarg;
    else if (letter == 'm')
        options.cublas = optarg;
    else if (letter == 'g')
        options.tensors = parse_integer("--tensors", optarg, 2, MAX_TENSORS);
    else if (letter == 't')
        options.threads = parse_integer("--threads", optarg, 1, MAX_THREADS);
    else if (letter == 'b')
        options.blocks = parse_integer("--blocks", optarg, 1, INT_MAX);
    else if (letter == 'y')
        options.type = parse_type(optarg);
    else if (letter == 'o' && !(options.premultiplied = strcmp(optarg, "premul") == 0))
        options.op = parse_op(optarg);
    else if (letter == 's')
        parse_sizes(optarg, MAX_BYTES, &options.sizes);
    else if (letter == 'T')
        options.budget = parse_seconds("--time", optarg);
}

static void parse_options(int argc, char **argv)
{
    static const struct option known[] = {{"nccl", required_argument, NULL, 'n'},
                                          {"copy", no_argument, NULL, 'c'},
                                          {"f32-sum", no_argument, NULL, 'f'},
                                          {"tensors", required_argument, NULL, 'g'},
                                          {"threads", required_argument, NULL, 't'},
                                          {"blocks", required_argument, NULL, 'b'},
                                          {"type", required_argument, NULL, 'y'},
                                          {"op", required_argument, NULL, 'o'},
                                          {"pooled", no_argument, NULL, 'p'},
                                          {"graphs", no_argument, NULL, 'G'},
                                          {"kernels", no_argument, NULL, 'k'},
                                          {"beside", required_argument, NULL, 'm'},
                                          {"sizes", required_argument, NULL, 's'},
                                          {"time", required_argument, NULL, 'T'},
                                          {0}};
    parse_sizes("8:128M:4", MAX_BYTES, &options.sizes);
    for (int letter; (letter = next_option(argc, argv, "", known)) != -1;) {
        options.copy |= letter == 'c';
        options.f32_sum |= letter == 'f';
        options.pooled |= letter == 'p';
        options.graphs |= letter == 'G';
        options.kernels |= letter == 'k';
        parse_value(letter);
    }
    if ((options.library != NULL) + options.copy + options.f32_sum + (options.tensors > 1) != 1)
        FAIL_USAGE("give one of --nccl, --copy, --f32-sum and --tensors\n%s", usage);
    if (optind < argc)
        options.operations = argv + optind;
}

int main(int argc, char **argv)
{
    parse_options(argc, argv);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (options.library)
        options.nccl_name = nccl_peer_load(options.library);
    require_ok(tutti_id_create(&options.id));
    pthread_t threads[MAX_THREADS];
    for (intptr_t rank = 1; rank < options.threads; rank++)
        if (pthread_create(&threads[rank], NULL, run_rank, (void *)rank) != 0)
            FAIL_RUN("cannot start a thread for rank %d", (int)rank);
    run_rank(NULL);
    for (int rank = 1; rank < options.threads; rank++)
        pthread_join(threads[rank], NULL);
    exit_now(0);
}
