/* A newcomer's wait for a job to grant it a rank. See admission.h. */
#ifndef TT_BOOTSTRAP_GROW_NEWCOMER_H
#define TT_BOOTSTRAP_GROW_NEWCOMER_H

#include "bootstrap/grow/job.h"
#include "bootstrap/grow/link.h"
#include "control/attributes.h"

typedef struct {
    const tt_job_location *location;
    const tt_settings *settings;
    const tt_attributes *attributes;
    const _Atomic bool *aborted;
    tt_deadline deadline; /* goes on from one wait to the next */
    tt_link link;         /* to the rank that made the grant; the caller closes it */
} tt_newcomer;

tutti_status tt_newcomer_await_grant(tt_newcomer *newcomer, tt_admission_grant *grant);

#endif
