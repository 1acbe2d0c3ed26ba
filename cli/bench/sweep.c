#include "bench/sweep.h"

#include <math.h>

#include "bench/memory.h"
#include "bench/output.h"
#include "bench/progress.h"
#include "common/fail.h"
#include "common/sampling.h"
#include "common/timing.h"

typedef struct {
    workload *work;
    bench_memory memory;
} rank_state;

/* The variants that are timed. Without --grouped there is only the first. */
enum { UNGROUPED, GROUPED };

static void host_barrier(const rank_state *self)
{
    require_ok(tutti_barrier(self->work->call.comm, TUTTI_HOST));
}

/* A sum or maximum over a binomial tree, since a forced TUTTI_ALGO may not support all-reduce. */
static void allreduce_by_sends(tutti_comm *comm, double *values, int count, tutti_op op)
{
    int rank = tutti_rank(comm);
    int ranks = tutti_size(comm);
    double *received = allocate((size_t)count, sizeof *received);
    int step = 1;
    for (; step < ranks && !(rank & step); step *= 2) {
        if (rank + step >= ranks)
            continue;
        require_ok(tutti_recv(comm, received, (size_t)count, TUTTI_F64, rank + step, TUTTI_HOST));
        for (int i = 0; i < count; i++)
            values[i] = op == TUTTI_SUM ? values[i] + received[i] : fmax(values[i], received[i]);
    }
    if (rank > 0) {
        require_ok(tutti_send(comm, values, (size_t)count, TUTTI_F64, rank - step, TUTTI_HOST));
        require_ok(tutti_recv(comm, values, (size_t)count, TUTTI_F64, rank - step, TUTTI_HOST));
    }
    while ((step /= 2) > 0)
        if (rank + step < ranks)
            require_ok(tutti_send(comm, values, (size_t)count, TUTTI_F64, rank + step, TUTTI_HOST));
    free(received);
}

static void max_over_ranks(void *context, double *times, int count)
{
    const rank_state *self = context;
    allreduce_by_sends(self->work->call.comm, times, count, TUTTI_MAX);
}

/* The seconds for each of `rounds` rounds that are issued back to back. */
static double time_rounds(const rank_state *self, int variant, int rounds)
{
    const workload *work = self->work;
    call c = workload_call(work, self->memory.used, 0);
    size_t stride = workload_footprint(work) / work->tensors;
    char *in = c.in;
    char *out = c.out;
    host_barrier(self);
    int64_t start = clock_now();
    for (int round = 0; round < rounds; round++) {
        if (variant == GROUPED)
            require_ok(tutti_group_begin());
        for (size_t tensor = 0; tensor < work->tensors; tensor++) {
            c.in = in + tensor * stride;
            c.out = out + tensor * stride;
            require_ok(work->operation->issue(&c));
        }
        if (variant == GROUPED)
            require_ok(tutti_group_end());
    }
    memory_wait(&self->memory, c.comm);
    return seconds_since(start) / rounds;
}

static double time_host_batch(void *context, int variant, int rounds)
{
    rank_state *self = context;
    double times[SAMPLING_MAX_CALLS];
    for (int round = 0; round < rounds; round++) {
        memory_write(&self->memory, self->work);
        times[round] = time_rounds(self, variant, 1);
    }
    host_barrier(self);
    memory_check(&self->memory, self->work);
    max_over_ranks(self, times, rounds);
    return median(times, (size_t)rounds);
}

/* Calls on a stream overlap their launches, so they are timed together. */
static double time_gpu_batch(void *context, int variant, int rounds)
{
    double seconds = time_rounds(context, variant, rounds);
    max_over_ranks(context, &seconds, 1);
    return seconds;
}

/* Separate from the timing, since copies to and from the GPU take far longer than the calls. */
static void check_gpu_round(rank_state *self, int variant)
{
    memory_write(&self->memory, self->work);
    time_rounds(self, variant, 1);
    host_barrier(self);
    memory_check(&self->memory, self->work);
}

static bench_row measure(const bench_options *options, rank_state *self)
{
    bool gpu = options->memory == MEMORY_GPU;
    sampling_spec spec = {.context = self,
                          .time_batch = gpu ? time_gpu_batch : time_host_batch,
                          .max_over_ranks = max_over_ranks,
                          .variants = options->grouped ? 2 : 1,
                          .budget = options->budget};
    for (int variant = 0; gpu && variant < spec.variants; variant++)
        check_gpu_round(self, variant);
    sampling_result result = sampling_run(&spec);
    for (int variant = 0; gpu && variant < spec.variants; variant++)
        check_gpu_round(self, variant);
    const workload *work = self->work;
    double seconds = result.seconds[spec.variants - 1];
    double algorithm = (double)(work->bytes * work->tensors) / seconds * 1e-9;
    return (bench_row){.bytes = work->bytes,
                       .microseconds = seconds * 1e6,
                       .algorithm_gbps = algorithm,
                       .bus_gbps =
                           algorithm * operation_bus_factor(work->operation, work->call.ranks),
                       .ungrouped_microseconds = result.seconds[UNGROUPED] * 1e6,
                       .speedup = result.ratio};
}

/* The sizes after rounding to whole elements, without duplicates. */
static size_list round_sizes(const size_list *wanted, workload *work)
{
    size_list sizes = {.count = 0};
    for (int i = 0; i < wanted->count; i++) {
        workload_resize(work, wanted->bytes[i]);
        if (i == 0 || work->bytes != sizes.bytes[sizes.count - 1])
            sizes.bytes[sizes.count++] = work->bytes;
    }
    return sizes;
}

static size_t largest_footprint(const size_list *sizes, workload *work)
{
    size_t largest = 0;
    for (int i = 0; i < sizes->count; i++) {
        workload_resize(work, sizes->bytes[i]);
        if (workload_footprint(work) > largest)
            largest = workload_footprint(work);
    }
    return largest;
}

static int count_machines(tutti_comm *comm)
{
    double count = tutti_local_rank(comm) == 0;
    allreduce_by_sends(comm, &count, 1, TUTTI_SUM);
    return (int)count;
}

void sweep_sizes(const bench_options *options, tutti_comm *comm)
{
    workload *work = workload_create(options->operation, comm, options->type, options->op,
                                     (size_t)options->tensors);
    size_list sizes = round_sizes(&options->sizes, work);
    bench_report results = {options, work->call.ranks, count_machines(comm)};
    /* Allocating or freeing GPU memory waits for the whole device, so it is done only while no
     * rank has a call under way. */
    rank_state self = {work, memory_open(options, largest_footprint(&sizes, work))};
    work->call.stream = self.memory.stream;
    bool prints = work->call.rank == 0;
    if (prints)
        output_begin(&results);
    double stop = 0;
    for (int i = 0; i < sizes.count && stop == 0; i++) {
        workload_resize(work, sizes.bytes[i]);
        if (prints)
            progress_show(i, sizes.count, work->bytes);
        results.rows[results.count++] = measure(options, &self);
        if (prints) {
            progress_clear();
            stop = !output_last_row(&results);
        }
        allreduce_by_sends(comm, &stop, 1, TUTTI_MAX);
    }
    host_barrier(&self);
    if (prints)
        output_end(&results);
    memory_close(&self.memory);
    free(work);
}
