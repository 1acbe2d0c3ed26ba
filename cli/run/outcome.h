/* Derives the launcher's messages and exit status from how the ranks ended. */
#ifndef CLI_RUN_OUTCOME_H
#define CLI_RUN_OUTCOME_H

#include <stdbool.h>
#include <stdint.h>

#include "common/parse.h"
#include "run/job.h"

typedef struct {
    int failed; /* exited with a status other than 0 */
    int killed;
    int first_status;
    int64_t first_at;
} failures;

typedef struct {
    const job_spec *job;
    int succeeded;
    failures total;
    failures of_rank[MAX_RANKS];  /* with its replacements that were never admitted */
    int first_rank, first_status; /* the first failure, and its wait status */
    bool settled;                 /* the first failure is final */
    bool interrupted;             /* the user asked the job to end */
} outcome;

/* A wait status as a shell would give it. */
int exit_status_of(int status);

void outcome_add(outcome *self, int rank, int status);

/* The rank's replacement has been admitted. */
void outcome_forget_failures(outcome *self, int rank);

bool outcome_has_failure(const outcome *self);

/* Makes the first failure final, if there is one, and reports it once. */
void outcome_settle(outcome *self);

/* Returns the launcher's exit status. */
int outcome_conclude(outcome *self);

#endif
