#ifndef CLI_RUN_SUPERVISOR_H
#define CLI_RUN_SUPERVISOR_H

#include <signal.h>

#include "run/job.h"

typedef struct {
    unsigned char number;
    bool from_terminal; /* at the terminal, which has sent it to the ranks too */
} forwarded_signal;

/* Starts the ranks and sees them all end. The channel brings notices; its closing kills the job.
 * SIGCHLD must be blocked, and `mask` is the ranks' signal mask. Returns the exit status. */
int supervise(const job_spec *job, int channel, const sigset_t *mask);

#endif
