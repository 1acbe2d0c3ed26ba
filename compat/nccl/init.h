/* Making ids and first communicators, and turning NCCL's config into Tutti's. */
#ifndef NCCL_INIT_H
#define NCCL_INIT_H

#include "handle.h"

/* `config` may be NULL. */
ncclResult_t init_read_config(const char *function, const ncclConfig_t *config, int device,
                              comm_settings *settings);

/* After init_read_config: its commName, or "". NCCL has no limit, so a long one is cut. */
void init_read_name(const ncclConfig_t *config, char name[TUTTI_MAX_NAME + 1]);

tutti_config init_tutti_config(comm_settings settings, const char *name);

ncclResult_t init_create_id(const char *function, ncclUniqueId *id);

/* Gives the handle its communicator. It never blocks, so that another thread can abort the handle
 * as soon as it is published. */
ncclResult_t init_start(const char *function, handle *self, const ncclUniqueId *id, int rank,
                        int size, const char *name);

/* All of ncclCommInitRankConfig, but for recording its result in the open group. */
ncclResult_t init_on_current_device(const char *function, ncclComm_t *made, const ncclUniqueId *id,
                                    int rank, int size, const ncclConfig_t *config);

#endif
