/* Replaces the transport in a build without libfabric's headers. */
#include "transport/fabric/fabric.h"

static tutti_status refuse(void)
{
    return TT_FAIL(TUTTI_ERR_UNSUPPORTED,
                   "this Tutti was built without libfabric's headers; install them "
                   "(libfabric-dev) and build it again, or choose tcp in place of fabric");
}

bool tt_fabric_has_rdma(const tt_network_options *options)
{
    (void)options;
    return false;
}

tutti_status tt_fabric_network(const tt_network_ops **type)
{
    (void)type;
    return refuse();
}

tutti_status tt_fabric_list(tt_fabric_visitor *visit, void *context)
{
    (void)visit, (void)context;
    return refuse();
}
