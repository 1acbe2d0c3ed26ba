/* The operations that race_nccl has besides the common ones. */
#ifndef BENCH_RACE_OPERATIONS_H
#define BENCH_RACE_OPERATIONS_H

#include "nccl_peer.h"

/* `next` is a ring, whose distance the caller sets to the ranks of a machine. */
operation race_operation_parse(const char *name);

/* A copy, with the memory traffic of an all-reduce between threads on one GPU. */
issue_fn *race_operation_as_copy(const operation *what);

#endif
