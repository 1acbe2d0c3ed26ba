#include "gpu/exec/costs.h"

/* Measured on an H200. Step groups make messages cheap. Between time-sliced processes a hop is a
 * context switch, and the ranks' work adds up. */
#define FLAGGED_HOP_NS 1500
#define SIMPLE_HOP_NS 4000
#define TIME_SLICED_HOP_NS 140000
#define MESSAGE_NS 20
#define TIME_SLICED_MESSAGE_NS 200

/* Node-aware plans have many step groups, each of which takes a fence. */
#define NODE_AWARE_MESSAGE_NS 700
#define PROXY_HOP_NS 8000 /* the requests, answers and data that cross PCIe at both ends */
#define NVLINK_PS_BYTE 3  /* typical of an H100, and not measured */

/* A step group takes microseconds, so in a short sum over terms fewer steps beat less traffic.
 * Flagged calls rely on it: their fast loops cannot add up terms. */
#define SUMS_FIRST_BYTES ((size_t)2 << 20)

/* Of the plans for irregular shares, only one can be flagged. Another takes this much longer. */
#define UNPACKED_SUBTREES_NS 30000

/* A core copies what goes over sockets, and does so a quarter faster from and to its cache. */
#define SOCKET_SLOTS 32

uint32_t tt_gpu_slots_in_use(tt_network_costs network)
{
    return network.rdma ? TT_GPU_HELD_SLOTS : SOCKET_SLOTS;
}

/* The channels count as one link. */
tt_link_costs tt_gpu_costs_of(const tt_gpu_fifo_shape *shape)
{
    bool flagged = shape->protocol == TT_GPU_FLAGGED;
    return (tt_link_costs){.hop_ns = shape->may_park ? TIME_SLICED_HOP_NS
                                     : flagged       ? FLAGGED_HOP_NS
                                                     : SIMPLE_HOP_NS,
                           .message_ns = shape->may_park ? TIME_SLICED_MESSAGE_NS : MESSAGE_NS,
                           .send_ps_byte = flagged ? 4 : 1,
                           .receive_ps_byte = 1,
                           .local_ps_byte = 1,
                           .sums_first_bytes = flagged ? SIZE_MAX : SUMS_FIRST_BYTES,
                           .unpacked_subtrees_ns = flagged ? UNPACKED_SUBTREES_NS : 0,
                           .message_bytes = (size_t)shape->message_bytes * shape->channels};
}

tt_link_costs tt_gpu_costs(tt_topology topology, int fullest, tt_network_costs network)
{
    tt_gpu_fifo_shape shape = tt_gpu_fifo_shape_of_long_collectives(fullest);
    if (topology.machines <= 1)
        return tt_gpu_costs_of(&shape);
    shape = tt_gpu_fifo_shape_across_machines(TT_GPU_LONG_COLLECTIVES, fullest);
    /* Kernels fill and read the slots, so with RDMA the proxy touches no data. */
    if (network.rdma)
        network.send_ps_byte = network.receive_ps_byte = 0;
    return (tt_link_costs){.hop_ns = SIMPLE_HOP_NS,
                           .message_ns = NODE_AWARE_MESSAGE_NS,
                           .send_ps_byte = NVLINK_PS_BYTE,
                           .message_bytes = shape.message_bytes,
                           .sums_first_bytes = SUMS_FIRST_BYTES,
                           .topology = topology,
                           .network = network,
                           .proxy_ns = PROXY_HOP_NS,
                           .channels = shape.channels,
                           .proxy_slots = tt_gpu_slots_in_use(network)};
}
