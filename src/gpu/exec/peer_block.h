/* Lets a peer of this machine address one of this rank's blocks. Within a process the peer's GPU is
 * given access; another process gets a descriptor, and maps the block at addresses of its own.
 * Callers hold the connections' lock, and have entered the rank's context. */
#ifndef TT_GPU_EXEC_PEER_BLOCK_H
#define TT_GPU_EXEC_PEER_BLOCK_H

#include "gpu/device/range.h"
#include "gpu/gpu.h"

/* What the owner tells the peer. */
typedef struct {
    char *start; /* in the owner's process */
    size_t bytes;
    bool is_plain;
} tt_gpu_block_offer;

/* The peer's view of the block. It starts as zeros. */
typedef struct {
    char *start;           /* once it has been mapped; it stays the same */
    tt_cuda_range *import; /* from another process */
} tt_gpu_peer_block;

/* `key` tells a pair's blocks apart, and is below this. */
#define TT_GPU_BLOCK_KEYS 8

/* Before any peer can know that the rank uses a GPU. */
void tt_gpu_peer_blocks_open(tt_gpu *gpu);

static inline tt_gpu_block_offer tt_gpu_block_offer_of(const tt_cuda_range *block)
{
    return (tt_gpu_block_offer){block->start, block->bytes, block->state == TT_RANGE_PLAIN};
}

/* These two give TUTTI_IN_PROGRESS if they must be called again, which nothing will signal. A
 * failure leaves the rank as it was. Each send has one map, and both recur after a suspension. */
tutti_status tt_gpu_peer_block_send(tt_gpu *gpu, int peer, int key, const tt_cuda_range *block);
tutti_status tt_gpu_peer_block_map(tt_gpu *gpu, int owner, int key, tt_gpu_block_offer offer,
                                   tt_gpu_peer_block *view);

/* In place of the map, for a block that is not wanted. */
tutti_status tt_gpu_peer_block_refuse(tt_gpu *gpu, int owner, int key);

/* Keeps the addresses. */
tutti_status tt_gpu_peer_block_unmap(tt_gpu_peer_block *view);

#endif
