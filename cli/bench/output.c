#include "bench/output.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/fail.h"
#include "common/plot.h"
#include "common/size.h"

static void print_heading(FILE *to, const bench_report *results)
{
    static const char *const nouns[2][2] = {{"processes", "process"}, {"threads", "thread"}};
    const bench_options *options = results->options;
    fprintf(to, "%s, %s", options->operation->name, tutti_dtype_name(options->type));
    if (options->operation->origin == FROM_ALL_REDUCED)
        fprintf(to, " %s", tutti_op_name(options->op));
    fprintf(to, ", %d %s", results->ranks, nouns[options->threads][results->ranks == 1]);
    if (results->machines > 1)
        fprintf(to, " on %d machines", results->machines);
    fprintf(to, ", %s memory%s%s", options->memory == MEMORY_GPU ? "GPU" : "host",
            options->alloc ? " from tutti_alloc" : "", options->in_place ? ", in place" : "");
    if (options->grouped)
        fprintf(to, ", %d tensors in a group", options->tensors);
    /* The settings that all ranks must share are the ones that affect the algorithm. */
    const tutti_setting *setting;
    for (int i = 0; (setting = tutti_setting_info(i)); i++) {
        const char *value = getenv(setting->name);
        if (setting->shared && !setting->secret && value && *value)
            fprintf(to, ", %s=%s", setting->name, value);
    }
}

/* False if the pipe is closed. Rank 0 ignores SIGPIPE, or the other ranks would report it lost. */
static bool flush_to_reader(void)
{
    if (fflush(stdout) == 0)
        return true;
    if (errno != EPIPE)
        FAIL_RUN("cannot write the output: %s", strerror(errno));
    clearerr(stdout);
    return false;
}

void output_begin(const bench_report *results)
{
    signal(SIGPIPE, SIG_IGN);
    if (results->options->json)
        return;
    print_heading(stdout, results);
    printf("\n%12s %12s %13s %13s", "size", "time (us)", "algbw (GB/s)", "busbw (GB/s)");
    if (results->options->grouped)
        printf(" %15s %9s", "ungrouped (us)", "speed-up");
    printf("  result\n");
    flush_to_reader();
}

bool output_last_row(const bench_report *results)
{
    if (results->options->json)
        return true;
    const bench_row *row = &results->rows[results->count - 1];
    exact_size size = size_in_units(row->bytes);
    printf("%8zu %-3s %12.2f %13.2f %13.2f", size.number, size.unit, row->microseconds,
           row->algorithm_gbps, row->bus_gbps);
    if (results->options->grouped)
        printf(" %15.2f %8.2fx", row->ungrouped_microseconds, row->speedup);
    printf("  ok\n");
    return flush_to_reader() || results->options->plot;
}

static const char *json_bool(bool value)
{
    return value ? "true" : "false";
}

static void print_json(const bench_report *results)
{
    const bench_options *options = results->options;
    printf("{\n  \"operation\": \"%s\", \"type\": \"%s\", \"op\": \"%s\", \"ranks\": %d, "
           "\"machines\": %d, \"threads\": %s,\n",
           options->operation->name, tutti_dtype_name(options->type), tutti_op_name(options->op),
           results->ranks, results->machines, json_bool(options->threads));
    printf("  \"memory\": \"%s\", \"alloc\": %s, \"in_place\": %s, \"tensors\": %d,\n"
           "  \"results\": [",
           options->memory == MEMORY_GPU ? "gpu" : "host", json_bool(options->alloc),
           json_bool(options->in_place), options->tensors);
    for (int i = 0; i < results->count; i++) {
        const bench_row *row = &results->rows[i];
        printf("%s\n    {\"bytes\": %zu, \"time_us\": %.6g, \"algbw_gbps\": %.6g, "
               "\"busbw_gbps\": %.6g, ",
               i ? "," : "", row->bytes, row->microseconds, row->algorithm_gbps, row->bus_gbps);
        if (options->grouped)
            printf("\"ungrouped_us\": %.6g, \"speedup\": %.6g, ", row->ungrouped_microseconds,
                   row->speedup);
        printf("\"correct\": true}");
    }
    printf("\n  ]\n}\n");
}

static void draw(const bench_report *results)
{
    bool grouped = results->options->grouped;
    bool alone = results->ranks == 1; /* its bus bandwidth is 0 */
    plot_row figure = {
        .left = {"Time (µs)", .logarithmic = true,
                 .series = {{grouped ? "grouped" : NULL}, {grouped ? "ungrouped" : NULL}}},
        .right = {alone ? "Bandwidth (GB/s)" : "Bus bandwidth (GB/s)"}};
    for (const bench_row *row = results->rows; row < results->rows + results->count; row++) {
        plot_add(&figure.left.series[0], row->bytes, row->microseconds);
        if (grouped)
            plot_add(&figure.left.series[1], row->bytes, row->ungrouped_microseconds);
        plot_add(&figure.right.series[0], row->bytes, alone ? row->algorithm_gbps : row->bus_gbps);
    }
    FILE *title = fmemopen(figure.title, sizeof figure.title - 1, "w");
    if (!title)
        FAIL_RUN("out of memory");
    print_heading(title, results);
    fclose(title);
    plot_write(results->options->plot, &figure, 1);
}

void output_end(const bench_report *results)
{
    if (results->options->json)
        print_json(results);
    if (results->options->plot)
        draw(results);
}
