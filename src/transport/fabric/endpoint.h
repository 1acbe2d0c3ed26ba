/* One reliable-datagram endpoint, and the objects of libfabric that it needs. */
#ifndef TT_TRANSPORT_FABRIC_ENDPOINT_H
#define TT_TRANSPORT_FABRIC_ENDPOINT_H

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "transport/fabric/gpudirect.h"
#include "transport/fabric/leaked_sockets.h"
#include "transport/fabric/provider.h"

typedef struct {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    struct fid_cq *completions;
    struct fid_ep *handle; /* NULL once it is halted */
    int wait_descriptor;   /* -1 if the provider has none */
    uint64_t next_key;     /* without FI_MR_PROV_KEY, keys must differ */
    bool enabled;
    tt_leaked_socket *leaked;
    tt_gpudirect_state gpudirect;
} tt_fabric_endpoint;

/* `endpoint` starts zeroed, and must be closed even if this fails. */
tutti_status tt_fabric_endpoint_open(tt_fabric_endpoint *endpoint,
                                     const tt_network_options *options);

/* Discards all operations, so that the provider touches none of their memory again. */
void tt_fabric_endpoint_halt(tt_fabric_endpoint *endpoint);

/* After its regions have been released. */
void tt_fabric_endpoint_close(tt_fabric_endpoint *endpoint);

/* *region is NULL if the provider needs none. */
tutti_status tt_fabric_register(tt_fabric_endpoint *endpoint, const void *data, size_t bytes,
                                uint64_t access, struct fid_mr **region);

/* Whether or not the provider needs it. Chooses the key, and returns libfabric's code. */
int tt_fabric_register_with(tt_fabric_endpoint *endpoint, struct fi_mr_attr *attributes,
                            uint64_t flags, struct fid_mr **region);

/* Describes the failure to register host memory. */
TT_COLD tutti_status tt_fabric_fail_registration(size_t bytes, int code);

static inline void *tt_fabric_descriptor_of(struct fid_mr *region)
{
    return region ? fi_mr_desc(region) : NULL;
}

static inline void tt_fabric_release(struct fid_mr **region)
{
    if (*region)
        fi_close(&(*region)->fid);
    *region = NULL;
}

#endif
