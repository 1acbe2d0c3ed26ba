#include "plan/options.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "commands.h"
#include "common/fail.h"
#include "common/parse.h"

#define MAX_PLANNED_RANKS 65536
#define MAX_NICS 255
#define MAX_BYTES ((size_t)1 << 40)

const char plan_usage[] =
    "Usage: tutti plan [OPERATION] [OPTION...]\n"
    "Shows the algorithm that a job would choose, and the predicted cost of each candidate.\n"
    "Nothing is run, and no GPU or NIC is needed. Operations and sizes are those of tutti bench,\n"
    "and TUTTI_ALGO and TUTTI_ORDER apply.\n"
    "\n"
    "  -n, --ranks N     the job's ranks, from 2 to 65536 (default 8)\n"
    "  --bytes SIZE      such as 8, 4K or 1.5MiB (default 1M)\n"
    "  --type TYPE       as for tutti bench (default f32)\n"
    "  --op OP           as for tutti bench (default sum)\n"
    "  --memory WHERE    host (the default), or gpu: a GPU for each rank, with NVLink\n"
    "  --per-machine N   the ranks on each machine (default 8); the last may have fewer\n"
    "  --interleaved     place the ranks on the machines round-robin, not in blocks\n"
    "  --cores N         the cores of a machine, for host memory (default: one for each rank)\n"
    "  --network NAME    between machines: tcp (the default), or fabric for RDMA\n"
    "  --nics N          the NICs of a machine, from 1 to 255 (default 1)\n"
    "  --latency TIME    between machines, such as 5us (default 10us; for fabric 2.5us)\n"
    "  --bandwidth RATE  of a NIC, such as 400Gbit or 50GB/s (default 25Gbit; for fabric 100Gbit)\n"
    "  --json            print JSON, not a table\n"
    "  -h, --help        show this text\n";

static const struct option known[] = {{"ranks", required_argument, NULL, 'n'},
                                      {"bytes", required_argument, NULL, 'b'},
                                      {"type", required_argument, NULL, 'y'},
                                      {"dtype", required_argument, NULL, 'y'},
                                      {"op", required_argument, NULL, 'o'},
                                      {"memory", required_argument, NULL, 'e'},
                                      {"per-machine", required_argument, NULL, 'm'},
                                      {"interleaved", no_argument, NULL, 'i'},
                                      {"cores", required_argument, NULL, 'c'},
                                      {"network", required_argument, NULL, 't'},
                                      {"nics", required_argument, NULL, 'k'},
                                      {"latency", required_argument, NULL, 'l'},
                                      {"bandwidth", required_argument, NULL, 'w'},
                                      {"json", no_argument, NULL, 'j'},
                                      {"help", no_argument, NULL, 'h'},
                                      {0}};

/* The bits in a rate's unit, without its "/s"; 0 if that is unclear. */
static int bits_in(const char *unit, size_t length, bool capital_prefix)
{
    if (length >= 3 && strncasecmp(unit, "bits", length) == 0)
        return 1;
    if (length >= 4 && strncasecmp(unit, "bytes", length) == 0)
        return 8;
    if (length == 3 && strncasecmp(unit, "bps", length) == 0)
        return strncmp(unit, "Bps", length) == 0 ? 8 : 1;
    if (length == 1 && (*unit == 'B' || (*unit == 'b' && capital_prefix)))
        return *unit == 'B' ? 8 : 1;
    return 0;
}

/* Bytes per second. Prefixes are decimal, as they are for networks. */
static double parse_bandwidth(const char *text)
{
    static const char prefixes[] = "kmgt";
    char *unit;
    double rate = strtod(text, &unit);
    unit += strspn(unit, " \t");
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    bool capital_prefix = prefix && isupper((unsigned char)*unit);
    if (prefix) {
        rate *= pow(1000, (double)(prefix - prefixes + 1));
        unit++;
    }
    size_t length = strcspn(unit, "/ \t\r\n");
    const char *rest = unit + length + (strncasecmp(unit + length, "/s", 2) == 0 ? 2 : 0);
    int bits = bits_in(unit, length, capital_prefix);
    if (!(rate > 0) || bits == 0 || rest[strspn(rest, " \t\r\n")])
        FAIL_USAGE("--bandwidth is \"%s\", but must be a rate that says bits or bytes, such as "
                   "100Gbit or 12.5GB/s",
                   text);
    return rate * bits / 8;
}

const char *plan_memory_name(int memory)
{
    static const char *const names[] = {
        [TUTTI_MEMORY_HOST] = "host", [TUTTI_MEMORY_GPU] = "gpu", NULL};
    return names[memory];
}

static const char *network_name(int index)
{
    static const char *const names[] = {"tcp", "fabric", NULL};
    return names[index];
}

static void take_option(int option, plan_options *options)
{
    tutti_scenario *scenario = &options->scenario;
    switch (option) {
    case 'n':
        scenario->ranks = parse_integer("the number of ranks", optarg, 2, MAX_PLANNED_RANKS);
        break;
    case 'b':
        options->bytes = parse_size("--bytes", optarg, MAX_BYTES);
        break;
    case 'y':
        scenario->type = parse_type(optarg);
        break;
    case 'o':
        scenario->op = parse_op(optarg);
        break;
    case 'e':
        scenario->memory = (tutti_memory)parse_choice("--memory", optarg, plan_memory_name);
        break;
    case 'm':
        options->per_machine = parse_integer("--per-machine", optarg, 1, MAX_RANKS);
        break;
    case 'i':
        options->interleaved = true;
        break;
    case 'c':
        scenario->cores = parse_integer("--cores", optarg, 1, MAX_PLANNED_RANKS);
        break;
    case 't':
        scenario->network = network_name(parse_choice("--network", optarg, network_name));
        break;
    case 'k':
        scenario->nics = parse_integer("--nics", optarg, 1, MAX_NICS);
        break;
    case 'l':
        scenario->latency = fmax(parse_seconds("--latency", optarg), 1e-9);
        break;
    case 'w':
        scenario->bandwidth = parse_bandwidth(optarg);
        break;
    case 'j':
        options->json = true;
        break;
    default:
        fputs(plan_usage, stdout);
        exit_now(0);
    }
}

static void place_ranks(plan_options *options)
{
    int ranks = options->scenario.ranks;
    int *machines = allocate((size_t)ranks, sizeof(int));
    options->machines = (ranks + options->per_machine - 1) / options->per_machine;
    for (int rank = 0; rank < ranks; rank++)
        machines[rank] =
            options->interleaved ? rank % options->machines : rank / options->per_machine;
    options->scenario.machines = machines;
}

static void count_elements(plan_options *options)
{
    tutti_scenario *scenario = &options->scenario;
    size_t unit = tutti_dtype_size(scenario->type);
    if (options->operation->shape & (PER_RANK_IN | PER_RANK_OUT))
        unit *= (size_t)scenario->ranks;
    scenario->count = options->bytes < unit ? 1 : options->bytes / unit;
    options->bytes = options->operation->origin == NO_DATA ? 0 : scenario->count * unit;
}

void plan_options_parse(int argc, char **argv, plan_options *options)
{
    *options = (plan_options){.scenario = {.size = sizeof(tutti_scenario),
                                           .type = TUTTI_F32,
                                           .op = TUTTI_SUM,
                                           .ranks = 8,
                                           .nics = 1,
                                           .network = "tcp"},
                              .bytes = 1 << 20,
                              .per_machine = 8};
    while (optind < argc) {
        int option = next_option(argc, argv, "n:h", known);
        if (option != -1)
            take_option(option, options);
        else if (optind < argc)
            operation_take(argv[optind++], &options->operation);
    }
    if (!options->operation)
        options->operation = operation_parse("allreduce");
    if (options->operation->origin == FROM_PREVIOUS)
        FAIL_USAGE("%s is not a collective: its data always goes directly",
                   options->operation->name);
    options->scenario.operation = options->operation->name;
    place_ranks(options);
    count_elements(options);
}
