#include "host/costs.h"

/* With more ranks than cores, a hop takes a context switch. Waiting for a reply also costs the time
 * slices of the other ranks on the core, which a rank that waits for room would lose anyway. */
#define HOP_NS 300
#define CROWDED_HOP_NS 2000
#define CROWDED_QUEUEING_NS 8000
#define MESSAGE_NS 105
#define SEND_PS 70
#define RECEIVE_PS 125
#define LOCAL_PS 20

tt_link_costs tt_host_costs(tt_topology topology, size_t message_bytes, bool crowded)
{
    return (tt_link_costs){.hop_ns = crowded ? CROWDED_HOP_NS : HOP_NS,
                           .queueing_ns = crowded ? CROWDED_QUEUEING_NS : 0,
                           .message_ns = MESSAGE_NS,
                           .send_ps_byte = SEND_PS,
                           .receive_ps_byte = RECEIVE_PS,
                           .local_ps_byte = LOCAL_PS,
                           .message_bytes = message_bytes,
                           .multicast = topology.machines <= 1,
                           .pipelined = true,
                           .topology = topology};
}
