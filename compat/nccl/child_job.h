/* Splits and shrinks. Tutti's wait for the other ranks, and NCCL's may be grouped or non-blocking,
 * so each runs in a thread of its own. */
#ifndef NCCL_CHILD_JOB_H
#define NCCL_CHILD_JOB_H

#include "handle.h"

typedef struct {
    const char *function;
    handle *parent; /* held until the job starts */
    handle *child;
    unsigned turn;
    int color, key;
    int exclude_count; /* 0 for a split */
    int exclude[];
} offspring;

/* Each takes the job over. A failure becomes the child's. */
void offspring_start(offspring *job);
void offspring_free(offspring *job);

#endif
