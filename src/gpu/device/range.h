/* A range of GPU addresses that stays reserved while the memory behind it comes and goes, so that
 * graphs which hold the addresses stay valid. The rank's context is entered. */
#ifndef TT_GPU_DEVICE_RANGE_H
#define TT_GPU_DEVICE_RANGE_H

#include "gpu/device/driver.h"

typedef enum {
    TT_RANGE_EMPTY,
    TT_RANGE_MAPPED,
    TT_RANGE_PLAIN /* an ordinary allocation, which can be neither unmapped nor exported */
} tt_cuda_range_state;

/* Starts as zeros but for `bytes`, a multiple of TT_CUDA_BLOCK_BYTES. */
typedef struct {
    size_t bytes;
    char *start;
    uint64_t memory; /* the driver's handle */
    tt_cuda_range_state state;
} tt_cuda_range;

/* These two give an empty range its memory, and the first time its addresses. */

/* New memory, which is plain if the device cannot reserve addresses. */
tutti_status tt_cuda_range_allocate(tt_cuda_range *range, const tt_cuda_device *device);

/* What another process has exported. It lives until every process has unmapped it. */
tutti_status tt_cuda_range_import(tt_cuda_range *range, const tt_cuda_device *device, int file);

/* The caller closes the descriptor. */
tutti_status tt_cuda_range_export(const tt_cuda_range *range, int *file);

/* Lets a GPU use a whole range of this process, until that is unmapped. */
tutti_status tt_cuda_range_allow(void *start, size_t bytes, const tt_cuda_device *device);

/* Empties a mapped range. No kernel may be using it. */
tutti_status tt_cuda_range_unmap(tt_cuda_range *range);

/* Frees the memory and the addresses. Unlike a plain allocation, a mapping outlives its context. */
void tt_cuda_range_free(tt_cuda_range *range, bool has_context);

#endif
