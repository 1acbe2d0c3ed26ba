/* Memory of this process that other processes can map: what tutti_alloc and tutti_register make.
 * A peer's control thread maps a region on first use, and unmaps it when it is withdrawn. */
#ifndef TT_BOOT_REGION_H
#define TT_BOOT_REGION_H

#include "boot/roster.h"

#define TT_REGION_HANDLE_BYTES 96

/* How this process maps other processes' GPU regions. Runs on the control thread, so neither
 * function may wait for the device. `open` returns NULL if it cannot map the region. */
typedef struct {
    void *(*open)(const unsigned char handle[TT_REGION_HANDLE_BYTES],
                  const unsigned char device[16]);
    void (*close)(void *base, const unsigned char device[16]);
} tt_region_mapper;

void tt_region_set_gpu_mapper(const tt_region_mapper *mapper);

/* Page-aligned, zeroed host memory that is a region. */
tutti_status tt_region_alloc_host(size_t bytes, void **base);

/* The same for a caller's buffer, but one too small to gain from it is not shared, which saves a
 * descriptor. */
tutti_status tt_region_alloc_buffer(size_t bytes, void **base);

/* False if `base` came from neither of these. Peers unmap it soon after. */
bool tt_region_free_host(void *base);

/* Offers a whole GPU allocation, which peers open by `handle`. Offers of one base are counted. */
tutti_status tt_region_offer_gpu(void *base, size_t bytes,
                                 const unsigned char handle[TT_REGION_HANDLE_BYTES]);

/* Undoes one offer. After the last, waits a bounded time for peers to unmap the allocation. */
void tt_region_withdraw_gpu(void *base);

/* Where rank `peer`, in another process, sees [address, address + bytes); 0 if that is in no region
 * of this kind, or the peer cannot map it. The first use waits a bounded time for the peer's
 * control thread; if that does not answer, later uses ask again. A GPU region is mapped for the
 * device that the peer has published. */
uintptr_t tt_region_address_at(const tt_roster *roster, int peer, tutti_memory where,
                               const void *address, size_t bytes);

/* Names a place in a host region, in the same way for every process that maps it. */
typedef struct {
    uint64_t serial;
    uint64_t offset;
} tt_region_place;

/* As tt_region_address_at for host memory, for one peer or for TT_EVERY_RANK of this machine.
 */
bool tt_region_share(const tt_roster *roster, int peer, const void *address, size_t bytes,
                     tt_region_place *place);

#endif
