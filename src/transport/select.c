/* Picks a communicator's network transport. tt_remote_address notices if ranks pick differently. */
#include "control/peer_info.h"
#include "net/hca.h"
#include "transport/fabric/fabric.h"

void tt_transport_describe_nics(bool loopback_only, tt_peer_info *info)
{
    tt_interfaces interfaces;
    tt_hca_selection hcas;
    if (tt_interfaces_select(loopback_only, NULL, &interfaces) != TUTTI_OK ||
        tt_hca_select(loopback_only, &hcas) != TUTTI_OK)
        return;
    tt_hca_summary rdma = tt_hca_summarize(&hcas);
    info->sees_rdma = rdma.are_trusted;
    info->ip_nics = (uint8_t)interfaces.nics;
    info->rdma_nics = (uint8_t)rdma.count;
}

static bool wants_fabric(const tt_network_options *options)
{
    const tt_settings *settings = options->settings;
    if (settings->transport != TT_TRANSPORT_AUTO)
        return settings->transport == TT_TRANSPORT_FABRIC;
    if (settings->network != TT_NETWORK_AUTO)
        return settings->network == TT_NETWORK_FABRIC;
    return !settings->tls && options->team->all_see_rdma && tt_fabric_has_rdma(options);
}

tutti_status tt_network_select(const tt_network_options *options, const tt_network_ops **type)
{
    *type = &tt_network_tcp;
    if (!wants_fabric(options))
        return TUTTI_OK;
    if (options->settings->tls)
        return TT_FAIL(
            TUTTI_ERR_UNSUPPORTED,
            "TUTTI_TLS=1 cannot encrypt what travels over libfabric; unset it, or choose "
            "tcp in place of fabric");
    return tt_fabric_network(type);
}
