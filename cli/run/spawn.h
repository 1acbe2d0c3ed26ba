#ifndef CLI_RUN_SPAWN_H
#define CLI_RUN_SPAWN_H

#include <signal.h>
#include <sys/types.h>

#include "common/binding.h"
#include "run/job.h"

typedef struct {
    const job_spec *job;
    const sigset_t *mask; /* the ranks' */
    pid_t parent;
    pid_t group; /* the launcher's process group */
    int gpus;
    cpu_list cpus;
} launch;

void spawn_prepare(launch *spec, const job_spec *job, const sigset_t *mask);

/* `joins` is for a replacement. Returns 0; or reports why the rank cannot start, and returns the
 * launcher's exit status. */
int spawn_rank(const launch *spec, int rank, bool joins, pid_t *pid);

#endif
