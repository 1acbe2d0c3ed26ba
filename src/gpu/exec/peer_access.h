/* Whether a pair's FIFOs lie in GPU memory. The policy must allow that, and a read-back confirm it.
 * Either end may refuse, and the handshake of gpu/exec/connect.c then settles on host memory.
 * Callers hold the connections' lock, and have entered the rank's context. */
#ifndef TT_GPU_EXEC_PEER_ACCESS_H
#define TT_GPU_EXEC_PEER_ACCESS_H

#include "gpu/exec/peer_policy.h"
#include "gpu/exec/readback.h"
#include "gpu/section.h"

#define TT_GPU_HANDSHAKE_BYTES (TT_GPU_PAIR_BYTES - 64)

/* What the segment holds for a directed pair. */
typedef struct {
    char handshakes[TT_GPU_HANDSHAKE_BYTES];
    tt_gpu_readback_record readback;
    _Atomic uint32_t medium; /* see tt_gpu_peer_policy_medium */
} tt_gpu_pair;

_Static_assert(sizeof(tt_gpu_pair) <= TT_GPU_PAIR_BYTES, "a pair has room for this");

typedef struct {
    bool decided;
    tt_gpu_peer_policy policy;
    tt_gpu_readback readback;
    bool logged[2]; /* that it uses peer memory; that it uses host memory */
} tt_gpu_peer;

typedef struct {
    tt_gpu_peer *peers; /* by local index; NULL until one is needed */
    uint64_t *copies;   /* pinned, likewise */
} tt_gpu_peer_access;

/* From better to worse. */
typedef enum { TT_GPU_MAPPING_WORKS, TT_GPU_MAPPING_UNTESTED, TT_GPU_MAPPING_FAILS } tt_gpu_mapping;

/* Advances the peer's test of this rank's memory. The peer has made a GPU call. The functions
 * below need an earlier call of this one, which also applies the policy. */
tutti_status tt_gpu_peer_access_serve(tt_gpu *gpu, int peer);

bool tt_gpu_peer_access_is_allowed(const tt_gpu *gpu, int peer);

/* Advances the test of this rank's mapping of the peer's memory. The memory starts with a word as
 * gpu/exec/readback.h describes it. */
tutti_status tt_gpu_peer_access_test(tt_gpu *gpu, int peer, void *mapped, void *at_owner,
                                     tt_gpu_mapping *result);

/* For each FIFO that becomes ready. It logs the pair's path and its reason, unless it has. */
void tt_gpu_peer_access_log(tt_gpu *gpu, int peer, bool on_host);

#endif
