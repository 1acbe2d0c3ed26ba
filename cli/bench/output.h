/* Rank 0's output: a table that is printed row by row, or JSON; and a plot. */
#ifndef CLI_BENCH_OUTPUT_H
#define CLI_BENCH_OUTPUT_H

#include "bench/options.h"

/* With --grouped, time and bandwidth are a whole group's. */
typedef struct {
    size_t bytes;
    double microseconds;
    double algorithm_gbps, bus_gbps;
    double ungrouped_microseconds;
    double speedup; /* of grouped over ungrouped */
} bench_row;

/* A wrong result ends the program, so every row has passed its check. */
typedef struct {
    const bench_options *options;
    int ranks, machines;
    int count;
    bench_row rows[MAX_SIZES];
} bench_report;

void output_begin(const bench_report *results);

/* False if nobody needs further rows, as after `| head`. */
bool output_last_row(const bench_report *results);

void output_end(const bench_report *results);

#endif
