/* What a rank's kernels have moved, and how long they took and waited, for tutti_stats. */
#ifndef TT_GPU_EXEC_STATS_H
#define TT_GPU_EXEC_STATS_H

#include "gpu/exec/task_list.h"
#include "stats/counters.h"

/* What kernels count, in pinned memory. */
typedef struct {
    uint64_t *waited;         /* by rank, in nanoseconds */
    tt_gpu_profile *profiles; /* NULL without TUTTI_PROFILE */
} tt_gpu_kernel_stats;

/* The issuing thread writes these, and any thread reads them. Relaxed: each is a lone sum. */
typedef struct {
    tt_counter moved[2][TT_VIA_COUNT]; /* [sent][via], in bytes */
    tt_counter *waited; /* for a match, by the launching rank's local rank; set before `bound` */
    char *_Atomic kernel_stats; /* their memory, from the first call that needs it */
    tt_gpu_kernel_stats on_gpu;
} tt_gpu_stats;

/* Both run in the rank's entered context. The second allocates `kernel_stats`, once. */
tutti_status tt_gpu_stats_init(tt_gpu *gpu);
tutti_status tt_gpu_stats_init_kernels(tt_gpu *gpu);

/* For a list that is wholly launched, and began to wait for that at `since`. */
void tt_gpu_stats_add(const tt_gpu_task_list *list, int64_t since);

#endif
