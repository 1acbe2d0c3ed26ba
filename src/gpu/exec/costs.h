/* The cost model's constants for kernels. */
#ifndef TT_GPU_EXEC_COSTS_H
#define TT_GPU_EXEC_COSTS_H

#include "gpu/exec/fifo.h"
#include "plan/planner.h"

/* For ranks of one machine. gpu/gpu.h has tt_gpu_costs for several. */
tt_link_costs tt_gpu_costs_of(const tt_gpu_fifo_shape *shape);

/* As `proxy_slots` in tt_link_costs. */
uint32_t tt_gpu_slots_in_use(tt_network_costs network);

#endif
