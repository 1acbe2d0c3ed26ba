#include "transport/transport.h"

tutti_status tt_transport_open(tt_transport *transport, const tt_team *team,
                               const tt_settings *settings, const char *near)
{
    if (team->size > 1)
        TT_TRY(tt_shm_lanes_open(&transport->shm, team, 0));
    if (team->topology.machines == 1)
        return TUTTI_OK;
    return tt_remote_open(team, settings, near, TT_MAX_NETWORK_MESSAGE, &transport->remote);
}

void tt_transport_flush(tt_transport *transport)
{
    if (transport->remote)
        tt_remote_flush(transport->remote);
}

void tt_transport_close(tt_transport *transport)
{
    tt_transport_flush(transport);
    if (transport->remote)
        tt_remote_close(transport->remote);
    tt_shm_lanes_close(&transport->shm);
}
