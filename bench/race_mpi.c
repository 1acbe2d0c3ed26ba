/* Tutti against MPI, in alternating batches in the same processes. race_mpi.py builds and runs
 * this, and docs/tools.md has the method. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/binding.h"
#include "common/fail.h"
#include "common/parse.h"
#include "common/sampling.h"
#include "common/timing.h"
#include "common/workload.h"
#include "tutti_mpi.h"

#define MAX_BYTES ((size_t)4 << 30) /* MPI counts elements in an int */

static const char usage[] =
    "Usage: mpirun -n N race_mpi [OPTION...] [OPERATION...]\n"
    "Races allreduce (the default), broadcast, allgather, alltoall or reduce_scatter on f32.\n"
    "  --sizes LIST  such as 8,4K,1M or FIRST:LAST[:FACTOR] (default 8:128M)\n"
    "  --time TIME   the budget for each size (default 0.15 s)\n"
    "  --alloc       give Tutti memory from tutti_alloc\n"
    "  --mpi-barrier use MPI's barrier before Tutti's calls too\n";

typedef struct {
    size_list sizes;
    double budget;
    bool alloc;
    bool mpi_barrier;
} race_options;

typedef struct {
    const char *name;
    tutti_status (*barrier)(const call *);
    tutti_status (*issue)(const call *);
    buffers memory;
} competitor;

enum { BASELINE, TUTTI, COMPETITORS };

typedef struct {
    workload *work;
    competitor variants[COMPETITORS];
} race;

/* ---- MPI, wrapped as operations. Its default error handler ends the job. ---- */

static tutti_status status_of(int code)
{
    return code == MPI_SUCCESS ? TUTTI_OK : TUTTI_ERR_SYSTEM;
}

static tutti_status mpi_barrier(const call *c)
{
    (void)c;
    return status_of(MPI_Barrier(MPI_COMM_WORLD));
}

static tutti_status mpi_allreduce(const call *c)
{
    return status_of(
        MPI_Allreduce(c->in, c->out, (int)c->count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD));
}

static tutti_status mpi_broadcast(const call *c)
{
    return status_of(MPI_Bcast(c->out, (int)c->count, MPI_FLOAT, 0, MPI_COMM_WORLD));
}

static tutti_status mpi_allgather(const call *c)
{
    int count = (int)c->count;
    return status_of(
        MPI_Allgather(c->in, count, MPI_FLOAT, c->out, count, MPI_FLOAT, MPI_COMM_WORLD));
}

static tutti_status mpi_alltoall(const call *c)
{
    int count = (int)c->count;
    return status_of(
        MPI_Alltoall(c->in, count, MPI_FLOAT, c->out, count, MPI_FLOAT, MPI_COMM_WORLD));
}

static tutti_status mpi_reduce_scatter(const call *c)
{
    return status_of(
        MPI_Reduce_scatter_block(c->in, c->out, (int)c->count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD));
}

typedef struct {
    const char *name;
    tutti_status (*issue)(const call *);
    bool in_place; /* MPI has no other form */
} mpi_operation;

static const mpi_operation mpi_operations[] = {{"allreduce", mpi_allreduce, false},
                                               {"broadcast", mpi_broadcast, true},
                                               {"allgather", mpi_allgather, false},
                                               {"alltoall", mpi_alltoall, false},
                                               {"reduce_scatter", mpi_reduce_scatter, false}};

static const char *mpi_operation_name(int index)
{
    return (size_t)index < COUNT_OF(mpi_operations) ? mpi_operations[index].name : NULL;
}

/* ---- Timing ---- */

static void max_over_ranks(void *context, double *times, int count)
{
    (void)context;
    MPI_Allreduce(MPI_IN_PLACE, times, count, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
}

/* The median over a batch of calls of the slowest rank's time. */
static double time_batch(void *context, int variant, int calls)
{
    const race *self = context;
    const competitor *who = &self->variants[variant];
    workload *work = self->work;
    double times[SAMPLING_MAX_CALLS];
    call c = workload_call(work, who->memory, 0);
    for (int i = 0; i < calls; i++) {
        workload_write(work, who->memory);
        require_ok(who->barrier(&c));
        int64_t start = clock_now();
        tutti_status status = who->issue(&c);
        times[i] = seconds_since(start);
        require_ok(status);
    }
    /* No rank may spin in the other library while a timed call still runs on its core. */
    require_ok(who->barrier(&c));
    workload_check(work, who->memory, who->name);
    max_over_ranks(context, times, calls);
    return median(times, (size_t)calls);
}

static void race_one_size(race *self, double budget)
{
    sampling_result result =
        sampling_run(&(sampling_spec){self, time_batch, max_over_ranks, COMPETITORS, budget});
    const workload *work = self->work;
    if (work->call.rank != 0)
        return;
    printf("%-14s %5d %11zu %12.3f %12.3f %8.3f %7d %5d\n", work->operation->name, work->call.ranks,
           work->bytes, result.seconds[BASELINE] * 1e6, result.seconds[TUTTI] * 1e6, result.ratio,
           result.samples, result.calls);
    fflush(stdout);
}

/* ---- The sweep ---- */

static char *shared_buffer(size_t bytes)
{
    void *buffer;
    require_ok(tutti_alloc(&buffer, bytes, TUTTI_MEMORY_HOST));
    return buffer;
}

static void race_on_new_buffers(workload *work, const mpi_operation *mpi,
                                const race_options *options)
{
    size_t bytes = workload_footprint(work);
    buffers plain = {allocate(bytes, 1), allocate(bytes, 1)};
    buffers shared = {NULL, NULL};
    if (options->alloc)
        shared = (buffers){shared_buffer(bytes), shared_buffer(bytes)};
    race self = {work,
                 {{"MPI", mpi_barrier, mpi->issue, plain},
                  {"Tutti", operation_parse("barrier")->issue, work->operation->issue,
                   options->alloc ? shared : plain}}};
    if (options->mpi_barrier)
        self.variants[TUTTI].barrier = mpi_barrier;
    for (int variant = 0; mpi->in_place && variant < COMPETITORS; variant++)
        self.variants[variant].memory.out = self.variants[variant].memory.in;
    race_one_size(&self, options->budget);
    free(plain.in);
    free(plain.out);
    require_ok(tutti_free(shared.in));
    require_ok(tutti_free(shared.out));
}

static void sweep(tutti_comm *comm, const char *name, const race_options *options)
{
    const mpi_operation *mpi =
        &mpi_operations[parse_choice("the operation", name, mpi_operation_name)];
    workload *work = workload_create(operation_parse(mpi->name), comm, TUTTI_F32, TUTTI_SUM, 1);
    for (int i = 0; i < options->sizes.count; i++) {
        size_t previous = work->bytes;
        workload_resize(work, options->sizes.bytes[i]);
        if (work->bytes != previous)
            race_on_new_buffers(work, mpi, options);
    }
    free(work);
}

static void parse_options(int argc, char **argv, race_options *options)
{
    static const struct option known[] = {
        {"sizes", required_argument, NULL, 's'}, {"time", required_argument, NULL, 't'},
        {"alloc", no_argument, NULL, 'a'},       {"mpi-barrier", no_argument, NULL, 'b'},
        {"help", no_argument, NULL, 'h'},        {0}};
    *options = (race_options){.budget = 0.15};
    parse_sizes("8:128M", MAX_BYTES, &options->sizes);
    for (int option; (option = next_option(argc, argv, "h", known)) != -1;) {
        switch (option) {
        case 's':
            parse_sizes(optarg, MAX_BYTES, &options->sizes);
            break;
        case 't':
            options->budget = parse_seconds("--time", optarg);
            break;
        case 'a':
            options->alloc = true;
            break;
        case 'b':
            options->mpi_barrier = true;
            break;
        default:
            fputs(usage, stdout);
            exit_now(0);
        }
    }
}

static tutti_comm *join_mpi_ranks(void)
{
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    cpu_list cpus;
    binding_read_cpus(&cpus);
    binding_apply(&cpus, rank, ranks);
    tutti_comm *comm;
    require_ok(tutti_init_mpi(&comm, MPI_COMM_WORLD, NULL));
    return comm;
}

int main(int argc, char **argv)
{
    race_options options;
    parse_options(argc, argv, &options);
    int first_name = optind;
    MPI_Init(NULL, NULL);
    tutti_comm *comm = join_mpi_ranks();
    if (tutti_rank(comm) == 0)
        printf("%-14s %5s %11s %12s %12s %8s %7s %5s\n", "operation", "ranks", "bytes", "mpi_us",
               "tutti_us", "speedup", "samples", "calls");
    if (first_name == argc)
        sweep(comm, "allreduce", &options);
    for (int i = first_name; i < argc; i++)
        sweep(comm, argv[i], &options);
    require_ok(tutti_destroy(comm));
    MPI_Finalize();
    return 0;
}
