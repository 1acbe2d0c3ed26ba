/* Which calls follow the host: they run the host executor's plan and layout, with every message
 * through the proxy, so that a peer may take part with host memory. Other calls are planned for
 * GPUs.
 *
 * A transfer to another machine always follows the host. Within a machine, calls do that involve a
 * *host rank*: one that takes part with host memory before it has made any GPU call. A rank's type
 * is a word in its page that is set once: by its own first GPU call, or by a peer that finds it to
 * be a host rank. So all ranks agree on it, and it costs host calls nothing.
 *
 * Machines share no word. Their collectives follow the host unless the first one on GPUs is the
 * same call on all ranks. */
#ifndef TT_GPU_EXEC_PATH_H
#define TT_GPU_EXEC_PATH_H

#include "gpu/gpu.h"
#include "gpu/kernel/types.h"

typedef struct {
    int gpu_ranks;      /* the ranks below this one are known to be GPU ranks */
    bool has_host_rank; /* so collectives follow the host */
    bool transfers_follow_host;
} tt_gpu_rank_types;

/* For a rank that cannot have a GPU. Sequentially consistent, like every access to a type. */
static inline void tt_gpu_declare_host_rank(const tt_team *team)
{
    tt_gpu_page *page = tt_gpu_page_of(team, team->rank);
    __atomic_store_n(&page->rank_type, TT_GPU_HOST_RANK, __ATOMIC_SEQ_CST);
    if (team->mesh)
        tt_team_publish_first_on_gpu(team, TT_NEVER_ON_GPU);
}

/* At the rank's first GPU call. */
void tt_gpu_declare_gpu_rank(tt_gpu *gpu);

/* For the control thread. Raises a mismatch if this rank's kernels wait for a collective that a GPU
 * rank has made with host memory. */
void tt_gpu_check_path_mismatch(const tt_gpu *gpu);

#endif
