#ifndef CLI_RUN_SPAWN_H
#define CLI_RUN_SPAWN_H

#include <signal.h>
#include <sys/types.h>

#include "run/job.h"

/* Starts the ranks with the given signal mask, and stores their pids. Returns 0; or stops at the
 * first that cannot start, reports it, and returns the launcher's exit status. */
int spawn_ranks(const job_spec *job, const sigset_t *mask, pid_t *pids);

#endif
