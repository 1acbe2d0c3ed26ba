/* The state that one process's ranks of a communicator share. It lasts until the last of those
 * ranks, and the last graph with a call of theirs, is destroyed. So no kernel of this process
 * touches memory that one of them has freed. */
#ifndef TT_GPU_EXEC_PROCESS_H
#define TT_GPU_EXEC_PROCESS_H

#include <pthread.h>

#include "gpu/device/resource.h"
#include "gpu/gpu.h"
#include "gpu/kernel/types.h"

/* Pinned host memory, at the host's address and at the GPU's. */
typedef struct {
    char *on_host;
    char *on_gpu;
    size_t bytes;
} tt_pinned;

/* A list may be posted without the lock, but is removed under it. `list` and `posted_lists` are
 * sequentially consistent, so the last rank to post sees all the others. */
typedef struct {
    alignas(TT_CACHE_LINE) void *context; /* set before its device is published */
    alignas(TT_CACHE_LINE) struct tt_gpu_task_list *_Atomic list; /* while it waits for a match */
} tt_gpu_process_rank;

typedef struct {
    alignas(TT_CACHE_LINE) atomic_int posted_lists;
    alignas(TT_CACHE_LINE) pthread_mutex_t lock; /* for matching, and for mapping the pages */
    alignas(TT_CACHE_LINE) int references;
    atomic_int
        holders; /* one per graph, and one for all ranks; sequentially consistent, and cold */
    tt_gpu_resources resources;
    bool used_gpu;
    char *pages_on_gpu;          /* the GPUs' address of the ranks' pages */
    tt_gpu_process_rank ranks[]; /* by local index */
} tt_gpu_process;

tutti_status tt_gpu_process_join(const tt_team *team, tt_gpu_process **process);
void tt_gpu_process_leave(const tt_team *team);

/* Keeps the state while the graph being captured exists. The context is entered. */
tutti_status tt_gpu_process_retain_in_graph(tt_gpu_process *process, void *stream);

/* Valid while the process has a rank. */
static inline bool tt_gpu_process_has_graphs(tt_gpu_process *process)
{
    return atomic_load(&process->holders) > 1;
}

/* Spins first: the lock is held for less time than a wake-up takes. */
void tt_gpu_process_lock(tt_gpu_process *process);
void tt_gpu_process_unlock(tt_gpu_process *process);

/* What these create or take over is freed with the process's state, or at once if they fail. The
 * rank's context is entered. `kept` may be NULL. */
tutti_status tt_gpu_keep(tt_gpu *gpu, tt_cuda_object kind, void *object, void **kept);
tutti_status tt_gpu_keep_host(tt_gpu *gpu, void *object, void (*dispose)(void *object));
tutti_status tt_gpu_pin(tt_gpu *gpu, void *memory, size_t bytes, void **on_gpu);
tutti_status tt_gpu_new_stream(tt_gpu *gpu, void **stream);
tutti_status tt_gpu_new_event(tt_gpu *gpu, void **event);
tutti_status tt_gpu_new_pinned(tt_gpu *gpu, size_t bytes, tt_pinned *pinned);

/* As tt_gpu_new_pinned, but it is freed with `list`, and not counted. */
tutti_status tt_gpu_new_pinned_in(tt_gpu *gpu, tt_gpu_resources *list, size_t bytes,
                                  tt_pinned *pinned);

/* Sets `pages_on_gpu`, unless another rank has. */
tutti_status tt_gpu_map_pages(tt_gpu *gpu);

#endif
