/* Reads this process's rank, the job's size and the bootstrap handle from its launcher. */
#ifndef TT_BOOTSTRAP_LAUNCH_LAUNCH_H
#define TT_BOOTSTRAP_LAUNCH_LAUNCH_H

#include "bootstrap/grow/job.h"
#include "bootstrap/launch/handle_thread.h"

/* Rank 0 of 1 without a launcher. Each call gives a new bootstrap id. */
tutti_status tt_launcher_read(const tt_settings *settings, tt_bootstrap_args *args);

/* For a newcomer: the job that the first ranks began after so many calls of tt_launcher_read. */
tutti_status tt_launcher_find_job(const tt_settings *settings, uint64_t earlier_calls,
                                  tt_job_location *location);

tt_bootstrap_scope tt_bootstrap_scope_of(const tt_settings *settings, bool one_machine);

#endif
