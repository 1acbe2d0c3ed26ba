/* What `tutti run` and its ranks tell each other about ranks that will never join. They append
 * lines to the file that TUTTI_EVENTS names, after a first line that repeats TUTTI_ID:
 *
 *     exited RANK STATUS        by the launcher
 *     killed RANK SIGNAL        likewise
 *     began RANK                by each process, at its first init
 *     admitted RANK             by a replacement, once it is a rank
 *     failed RANK PID INIT STATUS CULPRIT... :MESSAGE        when a tutti_init has failed
 *
 * Without the file, init waits for such ranks until its deadline. */
#ifndef TT_BOOTSTRAP_LAUNCH_JOB_EVENTS_H
#define TT_BOOTSTRAP_LAUNCH_JOB_EVENTS_H

#include "bootstrap/bootstrap.h"

/* One init's view of the file. */
typedef struct {
    int file; /* -1 if this init is not one of the whole job */
    const tt_bootstrap_args *args;
    int64_t ignored_until;
    int64_t bytes_seen;
} tt_job_events;

/* `args` is NULL for a split or a shrink, which learns of lost ranks from its parent. */
tt_job_events tt_job_events_open(const tt_bootstrap_args *args, const tt_settings *settings);

/* True, with `fault` filled in, if the init can no longer succeed. */
bool tt_job_events_find_fault(tt_job_events *events, tt_fault *fault);

/* Appends `failure`, unless it is NULL, for ranks that reach this init later. */
void tt_job_events_close(tt_job_events *events, const tt_fault *failure);

void tt_job_events_report_admission(const tt_settings *settings);

#endif
