/* Each thread's open group. Its calls are kept here, and not in a group of Tutti's, because NCCL
 * runs none of them if one is refused or the group is only simulated. */
#ifndef NCCL_GROUP_H
#define NCCL_GROUP_H

#include "call.h"
#include "child_job.h"

bool group_is_open(void);

/* Returns `result`. If that is the first error in the open group, ncclGroupEnd returns it too. */
ncclResult_t group_record(ncclResult_t result);

/* Takes over the call's reference to its communicator. */
ncclResult_t group_add_call(const call *checked);

/* Completes `child` at the end of the open group, or now if there is none. `job` creates it from
 * a parent, and is NULL for an init that has already started. Takes over the job and the
 * caller's reference. If the child fails right away, it is closed and *made is cleared. */
ncclResult_t group_add_init(const char *function, handle *child, child_job *job, ncclComm_t *made);

#endif
