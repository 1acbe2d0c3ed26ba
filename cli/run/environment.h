/* The variables through which a rank learns about its job: Tutti's own, and torchrun's. */
#ifndef CLI_RUN_ENVIRONMENT_H
#define CLI_RUN_ENVIRONMENT_H

#include <stdbool.h>

#include "run/job.h"

/* Sets what all ranks share, or fails. This process must outlive the ranks. */
void environment_set_job(const job_spec *job);

/* For ranks that are not bound, each of which would start a thread for every core. */
void environment_limit_threads(void);

/* False, with errno set, if it failed. */
bool environment_set_rank(int rank, int gpus, bool joins);

/* How many GPUs the ranks will see. */
int environment_count_gpus(void);

#endif
