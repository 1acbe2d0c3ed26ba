/* The network transport over libfabric. */
#ifndef TT_TRANSPORT_FABRIC_FABRIC_H
#define TT_TRANSPORT_FABRIC_FABRIC_H

#include "transport/network.h"

/* Loads libfabric, or says why it cannot be had. */
tutti_status tt_fabric_network(const tt_network_ops **type);

/* Whether libfabric can be loaded, and would use an RDMA NIC. */
bool tt_fabric_has_rdma(const tt_network_options *options);

typedef void tt_fabric_visitor(void *context, const char *provider, const char *domain);

/* The providers that the transport could use, or why libfabric cannot be had. */
tutti_status tt_fabric_list(tt_fabric_visitor *visit, void *context);

#endif
