/* The cost model's parameters for shared memory. */
#ifndef TT_HOST_COSTS_H
#define TT_HOST_COSTS_H

#include "plan/planner.h"

/* `crowded`: there are more ranks than cores. The caller adds `network`, if there is one. */
tt_link_costs tt_host_costs(tt_topology topology, size_t message_bytes, bool crowded);

#endif
