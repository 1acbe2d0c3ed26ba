/* Whether two ranks of a machine may use each other's GPU memory, by TUTTI_P2P_LEVEL and by what
 * joins their GPUs. */
#ifndef TT_GPU_EXEC_PEER_POLICY_H
#define TT_GPU_EXEC_PEER_POLICY_H

#include "gpu/gpu.h"

/* What carries a pair's messages, from faster to slower. */
typedef enum {
    TT_GPU_OVER_UNKNOWN,
    TT_GPU_OVER_NVLINK, /* or within one GPU */
    TT_GPU_OVER_PCIE,
    TT_GPU_OVER_HOST
} tt_gpu_medium;

typedef struct {
    tt_gpu_medium medium;
    bool has_nvlink;     /* for certain */
    bool needs_readback; /* see gpu/exec/readback.h */
    char reason[128];    /* completes "since" */
} tt_gpu_peer_policy;

/* Tells peers this rank's level and GPU. Call it before the rank serves them or declares its type,
 * either of which releases this. */
void tt_gpu_peer_policy_publish(const tt_gpu *gpu);

/* For a peer that has made a GPU call. It asks NVML and sysfs, so keep the answer. */
tt_gpu_peer_policy tt_gpu_peer_policy_decide(const tt_gpu *gpu, int peer);

/* The medium that both ranks choose their protocol for. With TT_GPU_COLLECTIVES, which is for one
 * machine, it is the slowest pair's, and all ranks use it. Those ranks have made a GPU call. */
tt_gpu_medium tt_gpu_peer_policy_medium(const tt_gpu *gpu, int peer);

#endif
