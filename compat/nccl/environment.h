/* NCCL's environment variables. Where Tutti has its own for the same thing, that one wins. */
#ifndef NCCL_ENVIRONMENT_H
#define NCCL_ENVIRONMENT_H

#include <stdbool.h>

#include "abi.h"

/* Forwards NCCL_DEBUG and NCCL_SOCKET_IFNAME to Tutti. Call it before creating an id or a rank. */
ncclResult_t environment_apply(const char *function);

/* Leaves *max_blocks alone unless NCCL_MAX_CTAS is set. */
ncclResult_t environment_max_blocks(const char *function, int *max_blocks);

bool environment_logs_errors(void);

/* Whether the launcher's variables suggest that ids are sent over an untrusted channel. */
bool environment_exposes_ids(void);

#endif
