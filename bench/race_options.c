#include "race_options.h"

#include <limits.h>
#include <string.h>

#include "common/fail.h"
#include "race_operations.h"

#define MAX_BYTES ((size_t)4 << 30)
#define MAX_TENSORS 65536

static const char usage[] =
    "Usage: [tutti run -n N] race_nccl [OPTION...] [OPERATION...]\n"
    "Races allreduce (the default), broadcast, allgather, alltoall, reduce_scatter, sends\n"
    "(an all-to-all made of grouped sends) or next (a send to the same local rank of the next\n"
    "machine). OPERATION:TYPE overrides --type. One of these says what against:\n"
    "  --nccl LIBRARY    NCCL, from this file\n"
    "  --copy            each rank's copy of its input to its output (allreduce only)\n"
    "  --f32-sum         Tutti on as many bytes of an f32 sum\n"
    "  --tensors N       Tutti on N tensors, one by one rather than in a group\n"
    "  --alone           nothing\n"
    "Options:\n"
    "  --nccl-with LIST  a configuration of NCCL: NAME=VALUE,... or default. If it is repeated,\n"
    "                    all compete, and the fastest at each size counts\n"
    "  --threads N       run N ranks as threads of this process\n"
    "  --machines N      the threads play N machines of equal size, which talk over TCP\n"
    "  --blocks N        Tutti's limit on blocks, as NCCL_MAX_CTAS is NCCL's\n"
    "  --type TYPE       the default is f32\n"
    "  --op OPERATOR     the default is sum; premul is a pre-multiplied sum\n"
    "  --pooled          use memory from cuMemAllocAsync, which no peer can map\n"
    "  --graphs          replay the calls from graphs\n"
    "  --kernels         launch a kernel before and after each call\n"
    "  --beside LIBRARY  time a matrix product that starts with the call, by this cuBLAS\n"
    "  --sizes LIST      such as 8,4K,1M or FIRST:LAST[:FACTOR] (default 8:128M:4)\n"
    "  --time TIME       the budget for each size (default 0.1 s)\n";

race_options options = {
    .tensors = 1, .machines = 1, .type = TUTTI_F32, .op = TUTTI_SUM, .budget = 0.1};

static void add_configuration(const char *settings)
{
    if (options.configuration_count == NCCL_PEER_MAX_CONFIGURATIONS)
        FAIL_USAGE("--nccl-with is given more than %d times", NCCL_PEER_MAX_CONFIGURATIONS);
    options.configurations[options.configuration_count++] = settings;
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
    else if (letter == 'M')
        options.machines = parse_integer("--machines", optarg, 2, MAX_THREADS);
    else if (letter == 'w')
        add_configuration(optarg);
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

static void check_combination(void)
{
    int baselines = (options.library != NULL) + options.copy + options.f32_sum +
                    (options.tensors > 1) + options.alone;
    if (baselines != 1)
        FAIL_USAGE("give one of --nccl, --copy, --f32-sum, --tensors and --alone\n%s", usage);
    if (options.configuration_count > 0 && !options.library)
        FAIL_USAGE("--nccl-with needs --nccl");
    if (options.machines > 1 && (options.threads == 0 || options.threads % options.machines != 0))
        FAIL_USAGE("--machines %d needs --threads with a multiple of it", options.machines);
}

static heat parse_heat(char *word)
{
    const char *name = strsep(&word, ":");
    heat result = {race_operation_parse(name), word ? parse_type(word) : options.type};
    if (strcmp(name, "next") == 0 && options.machines == 1)
        FAIL_USAGE("next needs --machines");
    return result;
}

void race_options_parse(int argc, char **argv)
{
    static const struct option known[] = {
        {"nccl", required_argument, NULL, 'n'},    {"nccl-with", required_argument, NULL, 'w'},
        {"alone", no_argument, NULL, 'a'},         {"copy", no_argument, NULL, 'c'},
        {"f32-sum", no_argument, NULL, 'f'},       {"tensors", required_argument, NULL, 'g'},
        {"threads", required_argument, NULL, 't'}, {"machines", required_argument, NULL, 'M'},
        {"blocks", required_argument, NULL, 'b'},  {"type", required_argument, NULL, 'y'},
        {"op", required_argument, NULL, 'o'},      {"pooled", no_argument, NULL, 'p'},
        {"graphs", no_argument, NULL, 'G'},        {"kernels", no_argument, NULL, 'k'},
        {"beside", required_argument, NULL, 'm'},  {"sizes", required_argument, NULL, 's'},
        {"time", required_argument, NULL, 'T'},    {0}};
    parse_sizes("8:128M:4", MAX_BYTES, &options.sizes);
    for (int letter; (letter = next_option(argc, argv, "", known)) != -1;) {
        options.copy |= letter == 'c';
        options.f32_sum |= letter == 'f';
        options.alone |= letter == 'a';
        options.pooled |= letter == 'p';
        options.graphs |= letter == 'G';
        options.kernels |= letter == 'k';
        parse_value(letter);
    }
    check_combination();
    if (options.library && options.configuration_count == 0)
        add_configuration(NCCL_PEER_DEFAULT);
    options.heat_count = optind < argc ? argc - optind : 1;
    options.heats = allocate((size_t)options.heat_count, sizeof *options.heats);
    for (int i = 0; i < options.heat_count; i++)
        options.heats[i] = parse_heat(optind < argc ? argv[optind + i] : (char[]){"allreduce"});
}
