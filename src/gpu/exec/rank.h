/* One rank's state, which the files of this layer share. */
#ifndef TT_GPU_EXEC_RANK_H
#define TT_GPU_EXEC_RANK_H

#include "gpu/device/context.h"
#include "gpu/exec/blocks.h"
#include "gpu/exec/check.h"
#include "gpu/exec/connect.h"
#include "gpu/exec/kernel_plan.h"
#include "gpu/exec/order.h"
#include "gpu/exec/path.h"
#include "gpu/exec/presum.h"
#include "gpu/exec/process.h"
#include "gpu/exec/proxy_setup.h"
#include "gpu/exec/sharing.h"
#include "gpu/exec/stats.h"
#include "gpu/exec/task_list.h"
#include "gpu/exec/usage.h"
#include "gpu/exec/watch.h"
#include "gpu/exec/work_buffer.h"

struct tt_gpu {
    const tt_team *team;
    const tt_transport *transport;
    tt_host *host;
    tt_gpu_process *process;
    tt_settings settings;
    unsigned max_blocks;
    int fullest_machine; /* its ranks */

    /* Set at the first call. Other threads may use them once `bound` is, with acquire. */
    atomic_bool bound;
    const tt_gpu_context *context;
    tt_gpu_page *page;
    tt_gpu_state *state;
    void *setup_stream;
    tt_proxy *proxy;

    /* For the issuing thread, or for a thread that launches for it while it waits. */
    tt_gpu_task_list list;
    tt_gpu_check_cache checked;
    tt_gpu_sharing sharing;
    tt_gpu_rank_types rank_types;
    tt_gpu_order order;
    tt_gpu_planners planners;
    tt_gpu_plan_cache plans;
    tt_gpu_presum presum;
    tt_gpu_work_buffer work;
    tt_gpu_work_buffer items;
    tt_gpu_workspace workspaces[TT_GPU_LAUNCH_MODES];
    tt_gpu_proxy_setup proxy_setup;
    tt_gpu_free_blocker free_blocker; /* listed from its first staged call on */

    /* Sequentially consistent, like `order.launching`: freeing reads both. */
    atomic_bool suspended;
    tt_gpu_usage usage[2]; /* by tutti_memory */
    tt_gpu_blocks blocks;
    tt_gpu_connections connections;
    tt_gpu_watcher watcher;
    tt_gpu_stats stats;
    tt_gpu *next_in_service;
};

static inline bool tt_gpu_is_bound(const tt_gpu *gpu)
{
    return atomic_load_explicit(&gpu->bound, memory_order_acquire);
}

static inline bool tt_gpu_spans_machines(const tt_gpu *gpu)
{
    return gpu->team->topology.machines > 1;
}

/* For a rank of this machine. */
static inline tt_gpu_process_rank *tt_gpu_in_process(const tt_gpu *gpu, int rank)
{
    return &gpu->process->ranks[tt_team_local_index(gpu->team, rank)];
}

static inline tt_gpu_page *tt_gpu_page_on_gpu(const tt_gpu *gpu)
{
    return (tt_gpu_page *)(gpu->process->pages_on_gpu + (size_t)gpu->team->local_rank * TT_PAGE);
}

/* memory.c: a graph replays the zero-copy addresses of its capture, so this keeps the peers'
 * mappings of the buffer while the graph exists. The context is entered. */
tutti_status tt_gpu_memory_retain_in_graph(const void *address, void *stream);

#endif
