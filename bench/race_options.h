/* The command line of race_nccl. */
#ifndef BENCH_RACE_OPTIONS_H
#define BENCH_RACE_OPTIONS_H

#include "common/parse.h"
#include "nccl_peer.h"

#define MAX_THREADS 64

/* One table of the results. */
typedef struct {
    operation what;
    tutti_dtype type;
} heat;

typedef struct {
    const char *library;
    const char *configurations[NCCL_PEER_MAX_CONFIGURATIONS];
    int configuration_count; /* 0 without a library */
    bool copy;
    bool f32_sum;
    bool alone;
    int tensors;
    int threads;
    int machines;
    int blocks;
    tutti_dtype type;
    tutti_op op;
    bool premultiplied;
    bool pooled;
    bool graphs;
    bool kernels;
    const char *cublas;
    size_list sizes;
    double budget;
    heat *heats;
    int heat_count;
} race_options;

extern race_options options;

void race_options_parse(int argc, char **argv);

#endif
