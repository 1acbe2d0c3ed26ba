#include "bench/options.h"

#include <ctype.h>
#include <stdio.h>

#include "commands.h"
#include "common/fail.h"
#include "common/pattern.h"
#include "common/plot.h"

#define MAX_BYTES ((size_t)64 << 30)
#define MAX_TENSORS 65536
#define GROUPED_TENSORS 200

const char bench_usage[] =
    "Usage: tutti bench [OPERATION] [OPTION...]\n"
    "Times an operation over a range of sizes, and checks its results. To time a job on several\n"
    "machines, start it with mpirun, srun or torchrun --no-python.\n"
    "\n"
    "Operations: allreduce (the default), reduce, reduce_scatter, scan, exscan, allgather,\n"
    "alltoall, broadcast, gather, scatter, allgatherv, reduce_scatterv, alltoallv, gatherv,\n"
    "scatterv, sendrecv, barrier\n"
    "\n"
    "  -n, --ranks N   start N ranks (default 2; under a launcher, the job's ranks)\n"
    "  --threads       make the ranks threads, not processes\n"
    "  --sizes LIST    such as 8,4K,1.5MiB or FIRST:LAST[:FACTOR] (default 8:128M:4); K is 1024\n"
    "  --type TYPE     i8 to i64, u8 to u64, f16, bf16, f32 (the default), f64, f8e4m3, f8e5m2\n"
    "  --op OP         sum (the default), prod, min, max, avg, band, bor, bxor\n"
    "  --in-place      use one buffer for input and output\n"
    "  --memory WHERE  host (the default), gpu, or auto for the GPU if there is one\n"
    "  --alloc         take the buffers from tutti_alloc\n"
    "  --grouped       time many tensors in one group, and the same ungrouped (default size 256)\n"
    "  --tensors N     the number of tensors for --grouped (default 200)\n"
    "  --time TIME     the budget for each size (default 0.1 s)\n"
    "  --json          print JSON, not a table\n"
    "  --plot FILE     also draw time and bandwidth in FILE, which must end in .svg\n"
    "  -h, --help      show this text\n";

static const struct option known[] = {
    {"ranks", required_argument, NULL, 'n'},  {"threads", no_argument, NULL, 'T'},
    {"sizes", required_argument, NULL, 's'},  {"type", required_argument, NULL, 'y'},
    {"op", required_argument, NULL, 'o'},     {"in-place", no_argument, NULL, 'i'},
    {"memory", required_argument, NULL, 'm'}, {"alloc", no_argument, NULL, 'a'},
    {"grouped", no_argument, NULL, 'g'},      {"tensors", required_argument, NULL, 'c'},
    {"time", required_argument, NULL, 't'},   {"json", no_argument, NULL, 'j'},
    {"plot", required_argument, NULL, 'p'},   {"help", no_argument, NULL, 'h'},
    {"dtype", required_argument, NULL, 'y'},  {0}};

static const char *memory_name(int index)
{
    static const char *const names[] = {"host", "gpu", "auto", NULL};
    return names[index];
}

static void take_option(int option, int argc, char **argv, bench_options *options)
{
    switch (option) {
    case 'n':
        options->ranks = parse_ranks(argc, argv);
        break;
    case 'T':
        options->threads = true;
        break;
    case 's':
        parse_sizes(optarg, MAX_BYTES, &options->sizes);
        break;
    case 'y':
        options->type = parse_type(optarg);
        break;
    case 'o':
        options->op = parse_op(optarg);
        break;
    case 'i':
        options->in_place = true;
        break;
    case 'm':
        options->memory = (memory_choice)parse_choice("--memory", optarg, memory_name);
        break;
    case 'a':
        options->alloc = true;
        break;
    case 'g':
        options->grouped = true;
        break;
    case 'c':
        options->tensors = parse_integer("--tensors", optarg, 1, MAX_TENSORS);
        break;
    case 't':
        options->budget = parse_seconds("--time", optarg);
        break;
    case 'j':
        options->json = true;
        break;
    case 'p':
        options->plot = optarg;
        break;
    default:
        fputs(bench_usage, stdout);
        exit_now(0);
    }
}

static void reject_conflicts(const bench_options *options)
{
    if (options->op >= TUTTI_BAND && !is_integer_type(options->type))
        FAIL_USAGE("--op %s needs an integer --type, not %s", tutti_op_name(options->op),
                   tutti_dtype_name(options->type));
    if (options->in_place && options->operation->origin == FROM_PREVIOUS)
        FAIL_USAGE("%s has no in-place form", options->operation->name);
    if (options->plot && options->operation->origin == NO_DATA)
        FAIL_USAGE("%s has no sizes, so there is nothing to plot", options->operation->name);
    if (options->tensors && !options->grouped)
        FAIL_USAGE("--tensors goes with --grouped");
}

void bench_options_parse(int argc, char **argv, bench_options *options)
{
    *options = (bench_options){.type = TUTTI_F32, .op = TUTTI_SUM, .budget = 0.1};
    while (optind < argc) {
        int option = next_option(argc, argv, "n:h", known);
        if (option != -1)
            take_option(option, argc, argv, options);
        else if (optind < argc && isdigit((unsigned char)argv[optind][0]))
            FAIL_USAGE("unexpected \"%s\"; give the ranks as -n 4, and sizes as --sizes 4K,1M",
                       argv[optind]);
        else if (optind < argc)
            operation_take(argv[optind++], &options->operation);
    }
    if (!options->operation)
        options->operation = operation_parse("allreduce");
    reject_conflicts(options);
    if (options->plot)
        plot_check_name(options->plot);
    if (options->sizes.count == 0)
        parse_sizes(options->grouped ? "256" : "8:128M:4", MAX_BYTES, &options->sizes);
    if (options->tensors == 0)
        options->tensors = options->grouped ? GROUPED_TENSORS : 1;
}
