#ifndef CLI_RUN_SUPERVISOR_H
#define CLI_RUN_SUPERVISOR_H

#include <signal.h>

#include "run/job.h"

typedef struct {
    unsigned char number;
    bool from_terminal; /* the terminal has sent it to the ranks too */
} forwarded_signal;

/* Starts the ranks and waits for all of them. `channel` delivers forwarded signals, and the job is
 * killed when it closes. SIGCHLD must be blocked, and `mask` is the ranks' signal mask. Returns the
 * exit status. */
int supervise(const job_spec *job, int channel, const sigset_t *mask);

#endif
