/* Memory of this process that other processes can map: what tutti_alloc and tutti_register make.
 * A peer maps a region on first use, and unmaps it when it is withdrawn. */
#ifndef TT_SHM_REGION_H
#define TT_SHM_REGION_H

#include "control/team.h"

#define TT_REGION_HANDLE_BYTES 96

typedef struct tt_region tt_region;

/* Page-aligned, zeroed host memory that is a region. */
tutti_status tt_region_alloc_host(size_t bytes, void **base);

/* The same for a caller's buffer, but one too small to gain from it is not shared, which saves a
 * descriptor. */
tutti_status tt_region_alloc_buffer(size_t bytes, void **base);

/* False if `base` came from neither of these. Peers unmap it soon after. */
bool tt_region_free_host(void *base);

/* Offers a whole GPU allocation, which peers open by `handle`. Offers of one base are counted. */
tutti_status tt_region_export_gpu(void *base, size_t bytes,
                                  const unsigned char handle[TT_REGION_HANDLE_BYTES]);

/* Undoes one offer. After the last, the region is lent no more, and the caller gets a reference to
 * it; otherwise NULL. Peers keep it mapped while there is a reference. */
tt_region *tt_region_unexport_gpu(void *base);

/* Another reference, or NULL if the address is in no GPU region. */
tt_region *tt_region_retain_gpu(const void *address);

/* After the last reference, tells peers to unmap the region, and may wait a bounded time for that.
 */
void tt_region_release_gpu(tt_region *released, bool waits);

/* Where rank `peer`, in another process, sees [address, address + bytes); 0 if that is in no region
 * of this kind, or the peer cannot map it. The first use waits a bounded time for the peer's
 * control thread; if that does not answer, later uses ask again. A GPU region is mapped for the
 * device that the peer has published. */
uintptr_t tt_region_address_at(const tt_team *team, int peer, tutti_memory where,
                               const void *address, size_t bytes);

/* Names a place in a host region, in the same way for every process that maps it. */
typedef struct {
    uint64_t serial;
    uint64_t offset;
} tt_region_offset;

/* As tt_region_address_at for host memory, for one peer or for TT_EVERY_RANK of this machine.
 */
bool tt_region_share(const tt_team *team, int peer, const void *address, size_t bytes,
                     tt_region_offset *place);

#endif
