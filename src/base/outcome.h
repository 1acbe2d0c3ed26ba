/* Keeps the first error of a sequence of steps that must all run. */
#ifndef TT_BASE_OUTCOME_H
#define TT_BASE_OUTCOME_H

#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"

/* Only `status` needs initializing, to TUTTI_OK. */
typedef struct {
    tutti_status status;
    char message[TT_ERROR_BYTES];
} tt_outcome;

/* Returns whether `status` is a success. */
static inline bool tt_outcome_add(tt_outcome *outcome, tutti_status status)
{
    if (TT_UNLIKELY(status != TUTTI_OK) && outcome->status == TUTTI_OK) {
        outcome->status = status;
        snprintf(outcome->message, sizeof outcome->message, "%s", tutti_last_error());
    }
    return status == TUTTI_OK;
}

/* The first failure, which becomes this thread's last error. */
static inline tutti_status tt_outcome_end(const tt_outcome *outcome)
{
    return outcome->status == TUTTI_OK ? TUTTI_OK
                                       : TT_FAIL(outcome->status, "%s", outcome->message);
}

#endif
