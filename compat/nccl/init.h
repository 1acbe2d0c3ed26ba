/* From NCCL's config to Tutti's. */
#ifndef NCCL_INIT_H
#define NCCL_INIT_H

#include "handle.h"

/* `config` may be NULL. */
ncclResult_t init_read_config(const char *function, const ncclConfig_t *config, int device,
                              comm_settings *settings);

/* After init_read_config: its commName, or "". NCCL has no limit, so a long one is cut. */
void init_read_name(const ncclConfig_t *config, char name[TUTTI_MAX_NAME + 1]);

tutti_config init_tutti_config(comm_settings settings, const char *name);

#endif
