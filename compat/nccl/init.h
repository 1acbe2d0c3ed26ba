/* From NCCL's config to Tutti's. */
#ifndef NCCL_INIT_H
#define NCCL_INIT_H

#include "handle.h"

/* `config` may be NULL. */
ncclResult_t init_read_config(const char *function, const ncclConfig_t *config, int device,
                              comm_settings *settings);

tutti_config init_tutti_config(comm_settings settings);

#endif
