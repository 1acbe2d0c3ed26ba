/* One collective, send or receive, checked and forwarded to Tutti. */
#ifndef NCCL_CALL_H
#define NCCL_CALL_H

#include "handle.h"

typedef enum {
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    BROADCAST,
    ALLGATHER,
    ALLTOALL,
    GATHER,
    SCATTER,
    SEND,
    RECV
} call_kind;

typedef struct {
    const char *function;
    const void *in;
    void *out;
    size_t count;
    cudaStream_t stream;
    call_kind kind;
    ncclRedOp_t op;
    int root; /* or the peer */

    /* call_submit fills these in. */
    tutti_dtype type;
    handle *comm;
    cudaEvent_t launch_event;
    multiplier factor; /* a copy, since the operator may be destroyed before the group ends */
} call;

/* Checks the call, and issues it or adds it to the open group. */
ncclResult_t call_submit(ncclComm_t comm, ncclDataType_t type, const ncclCollConfig_t *config,
                         call *self);

ncclResult_t call_issue(const call *self);

/* Counts a refused collective, so that the ranks which do make it get a mismatch. */
void call_skip(const call *self);

ncclResult_t call_read_type(const char *function, ncclDataType_t given, tutti_dtype *type);

#endif
