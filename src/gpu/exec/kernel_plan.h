/* Caches plans in the kernels' form, and gives them their FIFOs and memory. */
#ifndef TT_GPU_EXEC_KERNEL_PLAN_H
#define TT_GPU_EXEC_KERNEL_PLAN_H

#include "gpu/exec/choice.h"
#include "gpu/exec/translate.h"

typedef struct tt_gpu_cached_plan {
    tt_gpu_choice choice; /* first, since it is the key */
    bool connected;
    bool zero_copy;       /* some step allows it */
    uint64_t work_serial; /* the last work buffer that it was copied into, and where */
    uint32_t work_offset;
    tt_gpu_translation image;
    tt_via *vias; /* by operand */
} tt_gpu_cached_plan;

typedef struct {
    void *cache;      /* a search tree */
    void *over_terms; /* another, for sums over terms, whose shares may keep changing */
    unsigned over_terms_count;
    void *scratch;
    uint32_t scratch_areas;
    uint32_t scratch_area_bytes;
} tt_gpu_plan_cache;

/* Fills in the task's plan and rounds, and advances the set-up of its FIFOs. Until they are ready
 * `stall` has a peer, and then -1. The rank's context is entered. */
tutti_status tt_gpu_plan_prepare(tt_gpu *gpu, tt_gpu_task *task, tt_stall *stall);

/* Between task lists: bounds the memory of the plans for sums over terms. */
void tt_gpu_plan_cache_trim(tt_gpu *gpu);

void tt_gpu_plan_cache_free(tt_gpu_plan_cache *plans);

#endif
