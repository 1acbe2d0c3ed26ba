/* The pre-multiplying operators that belong to a communicator. */
#ifndef NCCL_OPERATORS_H
#define NCCL_OPERATORS_H

#include "handle.h"

ncclResult_t operators_look_up(const char *function, const handle *comm, ncclRedOp_t op,
                               tutti_dtype type, multiplier *found);

#endif
