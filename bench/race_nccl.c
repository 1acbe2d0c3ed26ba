/* Tutti against NCCL on one GPU, in alternating batches in the same ranks. race_nccl.sh runs every
 * configuration, and docs/gpu.md has the method. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "common/cuda.h"
#include "common/fail.h"
#include "common/sampling.h"
#include "common/timing.h"
#include "common/workload.h"
#include "matrix_product.h"
#include "nccl_peer.h"
#include "private_variables.h"
#include "race_operations.h"
#include "race_options.h"

#define GRAPH_BYTES ((size_t)512 << 20) /* a graph's calls move this much, within these limits */
#define MIN_GRAPH_CALLS 4
#define MAX_GRAPH_CALLS 50

typedef struct {
    const char *name;
    workload *work;
    issue_fn *issue;
    bool grouped;
    void *graph; /* of the current size, with --graphs */
} competitor;

typedef struct {
    tutti_comm *comm;
    tutti_comm *control; /* for host calls, which on `comm` would wait for its GPU calls */
    void *stream;
    void *kernel; /* NULL unless one runs around each call */
    int graph_calls;
    buffers on_gpu;
    buffers on_host;
    competitor variants[SAMPLING_MAX_VARIANTS]; /* the baselines, and then Tutti */
    int baselines;
} race;

static tutti_id job_id, control_id; /* for threads */
static const char *nccl_name;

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
    int index = (int)(variant - self->variants);
    if (index < options.configuration_count)
        nccl_peer_select(index);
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
    for (competitor *variant = self->variants; variant <= self->variants + self->baselines;
         variant++) {
        if (variant->graph)
            cuda_graph_destroy(variant->graph);
        variant->graph = NULL;
    }
}

/* Uses other inputs for each variant, so that a stale output of another one cannot pass. */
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
    for (int variant = 0; variant <= self->baselines; variant++) {
        workload_resize(self->variants[variant].work, bytes);
        time_calls(self, variant, 1);
        if (options.graphs)
            capture(self, &self->variants[variant]);
        if (variant == self->baselines || !options.copy)
            check_variant(self, variant);
    }
    sampling_result result =
        sampling_run(&(sampling_spec){self, options.cublas ? time_products : time_calls,
                                      max_over_ranks, self->baselines + 1, options.budget});
    destroy_graphs(self);
    return result;
}

/* A factor of 1 keeps the results those of a sum. */
static void premultiply(workload *work)
{
    const float f32 = 1;
    const uint16_t bf16 = 0x3f80;
    if (work->call.type != TUTTI_F32 && work->call.type != TUTTI_BF16)
        FAIL_USAGE("--op premul needs f32 or bf16");
    require_ok(tutti_op_create_premul_sum(&work->call.op,
                                          work->call.type == TUTTI_F32 ? (const void *)&f32 : &bf16,
                                          work->call.type, TUTTI_MEMORY_HOST));
}

static const char *baseline_name(void)
{
    return options.library   ? nccl_name
           : options.copy    ? "copy"
           : options.f32_sum ? "f32 sum"
                             : "ungrouped";
}

static void print_heading(const race *self, const heat *current)
{
    printf("%s, %s %s, %d %s", current->what.name, tutti_dtype_name(current->type),
           options.premultiplied ? "premul" : tutti_op_name(options.op), tutti_size(self->comm),
           options.threads ? "threads" : "processes");
    if (options.machines > 1)
        printf(" as %d machines of %d", options.machines, options.threads / options.machines);
    printf("%s%s%s\n", options.graphs ? ", from graphs" : "",
           self->kernel ? ", between kernels" : "",
           options.cublas ? ": a matrix product beside it" : "");
    if (options.alone)
        printf("%12s %10s\n", "bytes", "Tutti (us)");
    else
        printf("%12s %14s %10s %7s%s\n", "bytes", baseline_name(), "Tutti (us)", "ratio",
               self->baselines > 1 ? "  best  each configuration" : "");
}

static void print_row(const race *self, const sampling_result *result)
{
    size_t bytes = self->variants[self->baselines].work->bytes;
    double own = result->seconds[self->baselines] * 1e6;
    if (options.alone)
        printf("%12zu %10.1f", bytes, own);
    else
        printf("%12zu %14.1f %10.1f %7.2f", bytes, result->seconds[result->rival] * 1e6, own,
               result->ratio);
    if (self->baselines > 1) {
        printf(" %5c", 'A' + result->rival);
        for (int i = 0; i < self->baselines; i++)
            printf(" %9.1f", result->seconds[i] * 1e6);
    }
    putchar('\n');
}

static workload *create_work(const race *self, const operation *what, tutti_dtype type, tutti_op op)
{
    workload *work = workload_create(what, self->comm, type, op, (size_t)options.tensors);
    if (strcmp(what->name, "next") == 0)
        work->call.distance = options.threads / options.machines;
    return work;
}

static void enter_competitors(race *self, const heat *current)
{
    const operation *what = &current->what;
    for (int i = 0; i < self->baselines; i++) {
        workload *work = create_work(self, what, options.f32_sum ? TUTTI_F32 : current->type,
                                     options.f32_sum ? TUTTI_SUM : options.op);
        self->variants[i] = (competitor){baseline_name(), work,
                                         options.library ? nccl_peer_operation(what->name)
                                         : options.copy  ? race_operation_as_copy(what)
                                                         : what->issue};
        if (options.library) {
            call first = workload_call(work, self->on_gpu, 0);
            first.stream = self->stream;
            nccl_peer_select(i);
            nccl_peer_connect(self->control, what->name, &first);
        }
    }
    workload *work = create_work(self, what, current->type, options.op);
    self->variants[self->baselines] = (competitor){"Tutti", work, what->issue, options.tensors > 1};
    if (options.premultiplied)
        premultiply(work);
}

static void run_heat(race *self, const heat *current)
{
    enter_competitors(self, current);
    bool prints = tutti_rank(self->comm) == 0;
    if (prints)
        print_heading(self, current);
    double log_sum = 0;
    double least = INFINITY;
    for (int i = 0; i < options.sizes.count; i++) {
        sampling_result result = race_size(self, options.sizes.bytes[i]);
        log_sum += log(result.ratio);
        least = fmin(least, result.ratio);
        if (prints)
            print_row(self, &result);
    }
    if (prints && !options.alone)
        printf("geometric mean %.2f, least %.2f\n", exp(log_sum / options.sizes.count), least);
    if (prints)
        putchar('\n');
    for (int variant = 0; variant <= self->baselines; variant++)
        free(self->variants[variant].work);
}

/* GPU memory is left to the process's exit, since freeing it would wait for other ranks'
 * kernels. */
static void run_races(tutti_comm *comm, tutti_comm *control)
{
    size_t bytes = 0;
    for (int i = 0; i < options.sizes.count; i++)
        bytes = options.sizes.bytes[i] > bytes ? options.sizes.bytes[i] : bytes;
    bytes = (bytes + (size_t)tutti_size(comm) * sizeof(double) + 128) * (size_t)options.tensors;
    race self = {.comm = comm,
                 .control = control,
                 .stream = cuda_stream_create(),
                 .kernel = options.kernels ? cuda_kernel(empty_kernel, "empty") : NULL,
                 .on_host = {allocate(1, bytes), allocate(1, bytes)},
                 .baselines = options.library ? options.configuration_count : !options.alone};
    /* The ranks' streams come before NCCL's, so that each gets a hardware queue of its own. */
    await_all_ranks(&self);
    self.on_gpu.in = options.pooled ? cuda_alloc_pooled(bytes, self.stream) : cuda_alloc(bytes);
    self.on_gpu.out = options.pooled ? cuda_alloc_pooled(bytes, self.stream) : cuda_alloc(bytes);
    if (options.cublas && tutti_rank(comm) == 0) {
        matrix_product_prepare(options.cublas);
        printf("the matrix product alone: %.1f us\n", matrix_product_time() * 1e6);
    }
    if (options.library)
        nccl_peer_init(control);
    for (int i = 0; tutti_rank(comm) == 0 && self.baselines > 1 && i < self.baselines; i++)
        printf("configuration %c: %s\n", 'A' + i, options.configurations[i]);
    for (int i = 0; i < options.heat_count; i++)
        run_heat(&self, &options.heats[i]);
    free(self.on_host.in);
    free(self.on_host.out);
    await_all_ranks(&self);
    require_ok(tutti_destroy(self.control));
    require_ok(tutti_destroy(comm));
}

/* The control's ranks stay on one machine, so that it needs no network. */
static void join_as_thread(int rank, const tutti_config *config, tutti_comm **comm,
                           tutti_comm **control)
{
    int ranks_each = options.threads / options.machines;
    require_ok(tutti_init_rank(control, &control_id, rank, options.threads, config));
    if (options.machines > 1)
        private_variable_for_thread("TUTTI_MACHINE", rank / ranks_each);
    require_ok(tutti_init_rank(comm, &job_id, rank, options.threads, config));
    if (options.machines > 1 && tutti_local_rank(*comm) != rank % ranks_each)
        FAIL_RUN("Tutti did not put rank %d on machine %d", rank, rank / ranks_each);
}

static void *run_rank(void *rank)
{
    tutti_comm *comm;
    tutti_comm *control;
    tutti_config config = TUTTI_CONFIG_INIT;
    config.max_blocks = options.blocks;
    cuda_select(0);
    if (options.threads) {
        join_as_thread((int)(intptr_t)rank, &config, &comm, &control);
    } else {
        require_ok(tutti_init(&comm, &config));
        require_ok(tutti_split(comm, 0, 0, &control, NULL));
    }
    run_races(comm, control);
    return NULL;
}

int main(int argc, char **argv)
{
    race_options_parse(argc, argv);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (options.library)
        nccl_name = nccl_peer_load(options.library, options.configurations,
                                   options.configuration_count, options.machines);
    require_ok(tutti_id_create(&job_id));
    require_ok(tutti_id_create(&control_id));
    pthread_t threads[MAX_THREADS] = {0};
    for (intptr_t rank = 1; rank < options.threads; rank++)
        if (pthread_create(&threads[rank], NULL, run_rank, (void *)rank) != 0)
            FAIL_RUN("cannot start a thread for rank %d", (int)rank);
    run_rank(NULL);
    for (int rank = 1; rank < options.threads; rank++)
        pthread_join(threads[rank], NULL);
    nccl_peer_report_unread();
    exit_now(0);
}
