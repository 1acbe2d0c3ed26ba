#ifndef CLI_BENCH_OPTIONS_H
#define CLI_BENCH_OPTIONS_H

#include "common/operation.h"
#include "common/parse.h"

typedef enum { MEMORY_HOST, MEMORY_GPU, MEMORY_AUTO } memory_choice;

typedef struct {
    const operation *operation;
    size_list sizes;
    tutti_dtype type;
    tutti_op op;
    int ranks; /* 0 if not given */
    int tensors;
    memory_choice memory;
    double budget;
    const char *plot; /* a file, or NULL */
    bool threads, in_place, alloc, grouped, json;
} bench_options;

/* Ends the program after --help, or with a usage error. */
void bench_options_parse(int argc, char **argv, bench_options *options);

#endif
