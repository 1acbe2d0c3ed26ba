/* tutti plan: the cost model's predictions for a job that the options describe. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "common/fail.h"
#include "common/size.h"
#include "plan/options.h"

#define MAX_ALGORITHMS 64

typedef struct {
    tutti_prediction rows[MAX_ALGORITHMS];
    int count;
    tutti_prediction chosen;
} predictions;

/* Eligible algorithms, then ineligible ones with a prediction, then the rest; each by time. */
static bool comes_before(const tutti_prediction *a, const tutti_prediction *b)
{
    if ((a->seconds < 0) != (b->seconds < 0))
        return b->seconds < 0;
    return !a->obstacle != !b->obstacle ? !a->obstacle : a->seconds < b->seconds;
}

static void add_prediction(void *context, const tutti_prediction *row)
{
    predictions *all = context;
    if (row->chosen)
        all->chosen = *row;
    if (all->count == MAX_ALGORITHMS)
        return;
    int at = all->count++;
    for (; at > 0 && comes_before(row, &all->rows[at - 1]); at--)
        all->rows[at] = all->rows[at - 1];
    all->rows[at] = *row;
}

/* All strings are the library's own, and need no escapes. */
static void print_json(const plan_options *options, const predictions *all)
{
    const tutti_scenario *scenario = &options->scenario;
    printf("{\n  \"operation\": \"%s\", \"type\": \"%s\", \"op\": \"%s\", \"bytes\": %zu, "
           "\"ranks\": %d, \"machines\": %d,\n"
           "  \"memory\": \"%s\", \"network\": \"%s\", \"nics\": %d,\n"
           "  \"chosen\": \"%s\",\n  \"algorithms\": [",
           scenario->operation, tutti_dtype_name(scenario->type), tutti_op_name(scenario->op),
           options->bytes, scenario->ranks, options->machines, plan_memory_name(scenario->memory),
           scenario->network, scenario->nics, all->chosen.algorithm);
    for (int i = 0; i < all->count; i++) {
        const tutti_prediction *row = &all->rows[i];
        printf("%s\n    {\"name\": \"%s\", \"eligible\": %s", i ? "," : "", row->algorithm,
               row->obstacle ? "false" : "true");
        if (row->seconds >= 0)
            printf(", \"time_us\": %.6g, \"hops\": %d, \"remote_peers\": %d, "
                   "\"network_bytes\": %" PRIu64,
                   row->seconds * 1e6, row->hops, row->remote_peers, row->network_bytes);
        if (row->obstacle)
            printf(", \"obstacle\": \"%s\"", row->obstacle);
        printf("}");
    }
    printf("\n  ]\n}\n");
}

static void print_title(const plan_options *options)
{
    const tutti_scenario *scenario = &options->scenario;
    exact_size size = size_in_units(options->bytes);
    printf("%s", scenario->operation);
    if (options->bytes > 0)
        printf(" of %zu %s, %s", size.number, size.unit, tutti_dtype_name(scenario->type));
    if (options->operation->origin == FROM_ALL_REDUCED)
        printf(" %s", tutti_op_name(scenario->op));
    printf(", %d %s on ", scenario->ranks, scenario->memory == TUTTI_MEMORY_GPU ? "GPUs" : "ranks");
    if (options->machines == 1)
        printf("1 machine\n\n");
    else
        printf("%d machines%s, %s over %d NIC%s each\n\n", options->machines,
               options->interleaved ? ", interleaved" : "", scenario->network, scenario->nics,
               scenario->nics > 1 ? "s" : "");
}

static void print_table(const plan_options *options, const predictions *all)
{
    bool network = options->machines > 1;
    print_title(options);
    printf("%-17s %14s %7s", "algorithm", "time (us)", "hops");
    if (network)
        printf(" %12s %18s", "remote peers", "per machine (KiB)");
    printf("\n");
    for (int i = 0; i < all->count; i++) {
        const tutti_prediction *row = &all->rows[i];
        printf("%-17s ", row->algorithm);
        if (row->seconds < 0)
            printf("%14s %*s", "-", network ? 39 : 7, "");
        else
            printf("%14.2f %7d", row->seconds * 1e6, row->hops);
        if (row->seconds >= 0 && network)
            printf(" %12d %18.1f", row->remote_peers, (double)row->network_bytes / 1024);
        if (row->chosen || row->obstacle)
            printf("  %s%s", row->chosen ? "<- chosen" : "no: ", row->chosen ? "" : row->obstacle);
        printf("\n");
    }
    if (all->rows[0].seconds < 0.9 * all->chosen.seconds)
        printf("\nOn this cluster, TUTTI_ALGO=%s should be faster than the choice.\n",
               all->rows[0].algorithm);
    if (!network && options->scenario.memory == TUTTI_MEMORY_GPU)
        printf(
            "\nThese are the costs of long calls. On one machine, a call of up to a few MiB has a\n"
            "faster protocol, and may choose otherwise.\n");
}

int plan_command(int argc, char **argv)
{
    plan_options options;
    plan_options_parse(argc, argv, &options);
    predictions all = {0};
    tutti_status status = tutti_predict(&options.scenario, add_prediction, &all);
    if (status == TUTTI_ERR_ARGUMENT)
        FAIL_USAGE("%s", tutti_last_error());
    require_ok(status);
    (options.json ? print_json : print_table)(&options, &all);
    free((void *)options.scenario.machines);
    return 0;
}
