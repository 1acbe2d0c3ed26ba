/* Each thread's open group. Its calls are kept here, and not in a group of Tutti's, because NCCL
 * runs none of them if one is refused or the group is only simulated. */
#ifndef NCCL_GROUP_H
#define NCCL_GROUP_H

#include "call.h"
#include "child_job.h"

bool group_is_open(void);

/* Gives `result` back. If it is a failure, the open group will end with it. */
ncclResult_t group_record(ncclResult_t result);

/* Takes over the call's hold on its communicator. */
ncclResult_t group_add_call(const call *checked);

/* Has the open group see `child` made, or does that now: by `job`, or with NULL by the init that
 * has been started. It takes over the job and the caller's hold. If the child fails right away,
 * it is closed and *made is cleared. */
ncclResult_t group_add_init(const char *function, handle *child, child_job *job, ncclComm_t *made);

#endif
