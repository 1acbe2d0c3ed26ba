#ifndef PLAN_OPTIONS_H
#define PLAN_OPTIONS_H

#include "common/operation.h"

typedef struct {
    tutti_scenario scenario; /* its `machines` are to be freed */
    const operation *operation;
    size_t bytes; /* as tutti bench counts them, and rounded likewise */
    int machines;
    int per_machine;
    bool interleaved;
    bool json;
} plan_options;

/* A tutti_memory as --memory spells it; NULL past the last. */
const char *plan_memory_name(int memory);

void plan_options_parse(int argc, char **argv, plan_options *options);

#endif
