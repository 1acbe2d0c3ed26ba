/* Splits and shrinks. Tutti's wait for the other ranks, and NCCL's may be grouped or non-blocking,
 * so each runs in a thread of its own. */
#ifndef NCCL_CHILD_JOB_H
#define NCCL_CHILD_JOB_H

#include "handle.h"

typedef struct {
    const char *function;
    handle *parent; /* held until the job starts */
    handle *child;
    unsigned sequence;
    int color, key;
    int exclude_count; /* 0 for a split */
    int exclude[];
} child_job;

/* Each takes the job over. A failure becomes the child's. */
void child_job_start(child_job *job);
void child_job_free(child_job *job);

#endif
