#include "host/costs.h"

/* With more ranks than cores, a hop takes a round of the scheduler. */
#define HOP_NS 250
#define CROWDED_HOP_NS 2000
#define MESSAGE_NS 130
#define SEND_PS 70
#define RECEIVE_PS 110
#define LOCAL_PS 20

tt_link_costs tt_host_costs(tt_topology topology, size_t message_bytes, bool crowded)
{
    return (tt_link_costs){.hop_ns = crowded ? CROWDED_HOP_NS : HOP_NS,
                           .message_ns = MESSAGE_NS,
                           .send_ps_byte = SEND_PS,
                           .receive_ps_byte = RECEIVE_PS,
                           .local_ps_byte = LOCAL_PS,
                           .message_bytes = message_bytes,
                           .multicast = topology.machines <= 1,
                           .pipelined = true,
                           .topology = topology};
}
