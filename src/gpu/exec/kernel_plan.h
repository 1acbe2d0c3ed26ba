/* Chooses a staged call's plan, lane and rounds, and keeps each plan in the form that kernels read.
 */
#ifndef TT_GPU_EXEC_KERNEL_PLAN_H
#define TT_GPU_EXEC_KERNEL_PLAN_H

#include "gpu/exec/fifo.h"
#include "gpu/exec/task_list.h"
#include "plan/planner.h"

typedef struct {
    bool receives;
    bool sends;
    bool on_host[2]; /* by whether it sends: that FIFO is in host memory */
} tt_gpu_link_use;

typedef struct tt_gpu_cached_route {
    const tt_plan *plan;
    tt_gpu_lane lane;
    tt_gpu_lane_shape shape;
    bool connected;
    bool lends;            /* some step may */
    uint64_t table_serial; /* the last table that it was copied into, and where */
    uint32_t table_offset;
    tt_gpu_link_use *uses; /* one per link */
    tt_operand *operands;  /* these two are within `image` */
    tt_gpu_link *links;
    size_t image_bytes;
    tt_gpu_route *image;
} tt_gpu_cached_route;

typedef struct {
    tt_planner *planners[2]; /* for collectives, and for sends and receives */
    void *cache;             /* a search tree */
    void *scratch;
} tt_gpu_routes;

/* Fills in the entry's route and rounds, and takes the set-up of its FIFOs as far as it goes. Until
 * they are ready, `lacking` names a peer; then it is -1. The rank's context is entered. */
tutti_status tt_gpu_route_prepare(tt_gpu *gpu, tt_gpu_entry *entry, int *lacking);

void tt_gpu_routes_free(tt_gpu_routes *routes);

#endif
