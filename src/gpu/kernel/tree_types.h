/* What host code passes to gpu/kernel/tree.h. */
#ifndef TT_GPU_KERNEL_TREE_TYPES_H
#define TT_GPU_KERNEL_TREE_TYPES_H

#include "gpu/kernel/types.h"

#define TT_GPU_TREE_DEPTH 17 /* the unfinished subtrees in a sum of TUTTI_MAX_TERMS terms */

/* One source of a tree: a term, or the sum of a subtree. */
typedef struct {
    alignas(16) const char *address;
    uint16_t rank;  /* whose scalar multiplies it */
    uint8_t merges; /* with the subtrees before it */
    bool is_wide;
} tt_gpu_addend;

typedef struct {
    alignas(16) uint64_t first; /* the element of each addend that the job starts at */
    uint32_t addends;
    uint32_t count : 30;
    /* Its addends all have the job's type, and combine as the canonical tree over their positions.
     */
    uint32_t is_canonical : 1;
    uint32_t is_aligned : 1; /* all of the job's addresses are, to whole packs */
} tt_gpu_tree;

/* The carry kernel's parameter. */
typedef struct {
    tt_gpu_job job;
    tt_gpu_tree tree;
    tt_gpu_scalar scalar;
    char *destination;
    tt_gpu_addend addends[TT_GPU_TREE_DEPTH];
} tt_gpu_carry;

#endif
