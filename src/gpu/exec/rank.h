/* One rank's state, which the files of this layer share. */
#ifndef TT_GPU_EXEC_RANK_H
#define TT_GPU_EXEC_RANK_H

#include "gpu/device/context.h"
#include "gpu/exec/check.h"
#include "gpu/exec/connect.h"
#include "gpu/exec/kernel_plan.h"
#include "gpu/exec/order.h"
#include "gpu/exec/path.h"
#include "gpu/exec/process.h"
#include "gpu/exec/sharing.h"
#include "gpu/exec/stats.h"
#include "gpu/exec/task_list.h"
#include "gpu/exec/watch.h"
#include "gpu/exec/work_buffer.h"
#include "gpu/proxy/proxy.h"

struct tt_gpu {
    const tt_team *team;
    tt_gpu_process *process;
    tt_settings settings;
    unsigned max_blocks;

    /* Set at the first call. Other threads may use them once `bound` is, with acquire. */
    atomic_bool bound;
    const tt_gpu_context *context;
    tt_gpu_page *page;
    tt_gpu_state *state;
    void *setup_stream;

    /* For the issuing thread, or for a thread that launches for it while it waits. */
    tt_gpu_task_list list;
    tt_gpu_check_cache checked;
    tt_gpu_sharing sharing;
    tt_gpu_rank_types rank_types;
    tt_gpu_order order;
    tt_gpu_plan_cache plans;
    tt_gpu_work_buffer work;
    tt_gpu_work_buffer items;
    tt_gpu_workspace workspaces[TT_GPU_LAUNCH_MODES];
    tt_gpu_free_blocker free_blocker; /* listed from its first staged call on */

    tt_proxy *_Atomic proxy; /* from its first proxied call on */
    tt_gpu_connections connections;
    tt_gpu_watcher watcher;
    tt_gpu_stats stats;
    tt_gpu *next_in_service;
};

static inline bool tt_gpu_is_bound(const tt_gpu *gpu)
{
    return atomic_load_explicit(&gpu->bound, memory_order_acquire);
}

static inline tt_proxy *tt_gpu_proxy(const tt_gpu *gpu)
{
    return atomic_load_explicit(&gpu->proxy, memory_order_acquire);
}

/* A rank can report one stall at a time, and the proxy's takes precedence. */
static inline bool tt_gpu_may_report(const tt_gpu *gpu)
{
    return !tt_proxy_has_work(tt_gpu_proxy(gpu));
}

static inline tt_gpu_page *tt_gpu_page_on_gpu(const tt_gpu *gpu)
{
    return (tt_gpu_page *)(gpu->process->pages_on_gpu + (size_t)gpu->team->local_rank * TT_PAGE);
}

/* memory.c: a graph replays the zero-copy addresses of its capture, so this keeps the peers'
 * mappings of the buffer while the graph exists. The context is entered. */
tutti_status tt_gpu_memory_retain_in_graph(const void *address, void *stream);

/* proxy_launch.c: makes the lists' proxied calls one job, on the first list's stream. Its context
 * is entered. */
tutti_status tt_proxy_launch(tt_gpu_task_list *const *lists, size_t count);

#endif
