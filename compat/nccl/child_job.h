/* Splits and shrinks. tutti_split and tutti_shrink block, but NCCL's may be grouped or
 * non-blocking, so each runs as a job in its own thread. */
#ifndef NCCL_CHILD_JOB_H
#define NCCL_CHILD_JOB_H

#include "handle.h"

typedef struct {
    const char *function;
    handle *parent; /* referenced until the job starts */
    handle *child;
    unsigned sequence;
    char name[TUTTI_MAX_NAME + 1];
    int color, key;
    int exclude_count; /* 0 for a split */
    int exclude[];
} child_job;

/* Both take ownership of the job. If it fails, the child handle gets the error. */
void child_job_start(child_job *job);
void child_job_free(child_job *job);

#endif
