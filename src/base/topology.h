/* Which ranks share memory. All ranks of a communicator have the same view. */
#ifndef TT_BASE_TOPOLOGY_H
#define TT_BASE_TOPOLOGY_H

typedef struct {
    int machines;
    const int *machine_of; /* per rank, numbered by their lowest ranks; NULL with one machine */
} tt_topology;

#define TT_ONE_MACHINE ((tt_topology){.machines = 1})

static inline int tt_topology_machine(const tt_topology *topology, int rank)
{
    return topology->machine_of ? topology->machine_of[rank] : 0;
}

#endif
