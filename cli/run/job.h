#ifndef CLI_RUN_JOB_H
#define CLI_RUN_JOB_H

#include <stdbool.h>

typedef struct {
    char **command; /* ends with NULL */
    int ranks;
    int replacements; /* the most that may be started */
    bool keep_going;
    bool bind;
    bool nccl;
    bool gloo;
} job_spec;

/* Runs the job until none of its processes is left, and returns the launcher's exit status.
 * The process must have no other thread, which could take the signals that this one awaits. */
int job_run(const job_spec *job);

#endif
