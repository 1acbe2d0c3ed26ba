/* Memory of this process that other processes can map: what tutti_alloc and tutti_register make. A
 * peer maps a region on first use, and unmaps it when the owner frees it. */
#ifndef TT_SHM_REGION_H
#define TT_SHM_REGION_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/error.h"

#define TT_REGION_HANDLE_BYTES 96

typedef struct tt_region tt_region;

/* Page-aligned, zeroed host memory that is a region. */
tutti_status tt_region_alloc_host(size_t bytes, void **base);

/* The same for a caller's buffer, but one too small to gain from it is not shared, which saves a
 * descriptor. */
tutti_status tt_region_alloc_buffer(size_t bytes, void **base);

/* False if `base` came from neither of these. Peers unmap it soon after. */
bool tt_region_free_host(void *base);

/* Exports a whole GPU allocation, which peers open by `handle`. Exports of one base are counted. */
tutti_status tt_region_export_gpu(void *base, size_t bytes,
                                  const unsigned char handle[TT_REGION_HANDLE_BYTES]);

/* Undoes one export. After the last, no further peer can map the region, and the caller gets a
 * reference to it; otherwise NULL. Peers keep it mapped while there is a reference. */
tt_region *tt_region_unexport_gpu(void *base);

/* Another reference, or NULL if the address is in no GPU region. */
tt_region *tt_region_retain_gpu(const void *address);

/* After the last reference, tells peers to unmap the region. `waits` is for a bounded time. */
void tt_region_release_gpu(tt_region *released, bool waits);

/* The processes that are to map a region. The first use of a region waits a bounded time for each
 * one's control thread; if that does not answer, later uses ask again. */
typedef struct tt_importers {
    uint64_t self; /* this process's name */
    int count;
    uint64_t (*process)(const struct tt_importers *importers, int index);
    const void *context;
    uint64_t group; /* 0, or a name for this set, under which a success is remembered */
    const _Atomic uint32_t *cancelled; /* ends the wait once it is not 0 */
} tt_importers;

/* Where one other process sees [address, address + bytes) on `device`; 0 if that is in no GPU
 * region, or the process cannot map it. */
uintptr_t tt_region_share_gpu(const tt_importers *importer, const unsigned char device[16],
                              const void *address, size_t bytes);

/* A location in a host region, which is the same for every process that maps it. */
typedef struct {
    uint64_t serial;
    uint64_t offset;
} tt_region_offset;

/* False unless the bytes are in a host region that all the importers have mapped. */
bool tt_region_share_host(const tt_importers *importers, const void *address, size_t bytes,
                          tt_region_offset *offset);

#endif
