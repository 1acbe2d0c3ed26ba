/* Decides whether an endpoint may move GPU memory, and sets it up for that. */
#ifndef TT_TRANSPORT_FABRIC_GPUDIRECT_H
#define TT_TRANSPORT_FABRIC_GPUDIRECT_H

#include <rdma/fi_endpoint.h>

#include "transport/fabric/provider.h"

typedef struct {
    bool is_enabled; /* the endpoint can register GPU memory, and read that of its peers */
    tt_p2p_level level;
    char obstacle[256]; /* why it is not enabled, or why the last GPU was refused */
} tt_gpudirect_state;

/* The counterpart of `plain` for GPU memory and RDMA reads, which the caller frees; or NULL. */
struct fi_info *tt_gpudirect_choose(tt_gpudirect_state *state, const tt_network_options *options,
                                    const struct fi_info *plain);

/* Between opening the domain and opening the endpoint. */
void tt_gpudirect_adjust(struct fi_info *info);

/* Before the endpoint is enabled. */
tutti_status tt_gpudirect_set_options(struct fid_ep *endpoint);

TT_PRINTF(2) void tt_gpudirect_disable(tt_gpudirect_state *state, const char *format, ...);

/* As gpudirect_obstacle in tt_network_ops. The text lasts until the next call. */
const char *tt_gpudirect_obstacle(tt_gpudirect_state *state, const struct fi_info *info,
                                  const char *gpu);

#endif
