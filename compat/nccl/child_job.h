/* Splits, shrinks, grows, suspends and resumes. Tutti's block, but NCCL's may be grouped or
 * non-blocking, so each runs as a job in its own thread. */
#ifndef NCCL_CHILD_JOB_H
#define NCCL_CHILD_JOB_H

#include "handle.h"

typedef enum {
    PART,    /* of the parent, whose config says whether the call blocks */
    GROWN,   /* its own config says so */
    NO_CHILD /* the caller gets no handle; the child only carries the result */
} child_kind;

typedef struct child_job {
    const char *function;
    /* In the caller's thread, once the parent is ready. May be NULL. */
    ncclResult_t (*prepare)(struct child_job *job, const ncclConfig_t *config);
    ncclResult_t (*run)(const struct child_job *job);
    const char *counts_as; /* the collective that it begins with, or NULL */
    child_kind kind;

    handle *parent; /* referenced until the job starts */
    handle *child;
    unsigned sequence;
    char name[TUTTI_MAX_NAME + 1];

    int color, key; /* of a split */
    int size, rank; /* of a grow, like its id */
    grow_id id;
    bool suspends;
    bool interrupts; /* this and the rest are a shrink's */
    int exclude_count;
    int exclude[];
} child_job;

/* Runs a copy of `initial` now, or at the end of the open group. `config` may be NULL. */
ncclResult_t child_job_submit(const child_job *initial, const int *exclude, ncclComm_t comm,
                              ncclComm_t *made, const ncclConfig_t *config);

/* For a running job: the parent's ranks, as a communicator that takes calls. */
ncclResult_t child_job_parent(const child_job *job, tutti_comm **parent);

/* Both take ownership of the job. If it fails, the child handle gets the error. */
void child_job_start(child_job *job);
void child_job_free(child_job *job);

#endif
