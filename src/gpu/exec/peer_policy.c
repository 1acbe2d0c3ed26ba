#include "gpu/exec/peer_policy.h"

#include <stdio.h>

#include "base/pci.h"
#include "gpu/device/nvlink.h"
#include "gpu/exec/rank.h"

#define DEFAULT_LEVEL TT_P2P_PXB /* as in NCCL */

typedef struct {
    tt_p2p_level level;
    tt_cuda_device device;
} rank_record;

_Static_assert(sizeof(rank_record) <= TT_GPU_HANDSHAKE_BYTES, "a pair has room for this");

/* What joins two GPUs, and the lowest level that lets them use it. */
typedef struct {
    tt_p2p_level level;
    const char *description;
    bool is_nvlink;
} interconnect;

/* A rank has no FIFO to itself, so that pair's bytes are free. */
static rank_record *record_of(const tt_gpu *gpu, int rank)
{
    return tt_gpu_pair_of(gpu->team, rank, rank);
}

void tt_gpu_peer_policy_publish(const tt_gpu *gpu)
{
    tt_p2p_level level = (tt_p2p_level)gpu->settings.p2p_level;
    *record_of(gpu, gpu->team->rank) =
        (rank_record){level == TT_P2P_AUTO ? DEFAULT_LEVEL : level, gpu->context->device};
}

static bool is_same_gpu(const tt_cuda_device *a, const tt_cuda_device *b)
{
    return memcmp(a->uuid, b->uuid, sizeof a->uuid) == 0;
}

static interconnect find_interconnect(const tt_cuda_device *own, const tt_cuda_device *peer)
{
    static const interconnect over_pci[] = {
        [TT_PCI_ONE_SWITCH] = {TT_P2P_PIX, "a PCIe switch joins their GPUs"},
        [TT_PCI_SWITCHES] = {TT_P2P_PXB, "PCIe switches join their GPUs"},
        [TT_PCI_HOST_BRIDGE] = {TT_P2P_PHB, "a host bridge lies between their GPUs"},
        [TT_PCI_OTHER_NODE] = {TT_P2P_SYS, "their GPUs are on different NUMA nodes"},
        [TT_PCI_UNLISTED] = {TT_P2P_SYS, "their GPUs have no NVLink and no place in sysfs"}};
    if (is_same_gpu(own, peer))
        return (interconnect){TT_P2P_NVL, "TUTTI_GPU_PATH treats their GPU as two"};
    tt_nvlink nvlink = tt_nvlink_between(own->pci, peer->pci);
    if (nvlink == TT_NVLINK_PRESENT)
        return (interconnect){TT_P2P_NVL, "NVLink joins their GPUs", true};
    /* Host memory is some 20 times slower than NVLink, and the read-back catches a bad guess. */
    if (nvlink == TT_NVLINK_UNKNOWN)
        return (interconnect){TT_P2P_NVL, "NVML cannot rule out NVLink"};
    return over_pci[tt_pci_distance_between(own->pci, peer->pci)];
}

static tt_gpu_peer_policy decide_between(const tt_gpu *gpu, int rank, int peer)
{
    const rank_record *own = record_of(gpu, rank);
    const rank_record *theirs = record_of(gpu, peer);
    if (gpu->settings.gpu_path == TT_GPU_PATH_HOST)
        return (tt_gpu_peer_policy){TT_GPU_OVER_HOST, .reason = "TUTTI_GPU_PATH is host"};
    if (gpu->settings.gpu_path == TT_GPU_PATH_AUTO && is_same_gpu(&own->device, &theirs->device))
        return (tt_gpu_peer_policy){TT_GPU_OVER_NVLINK, .reason = "they share a GPU"};
    tt_p2p_level level = TT_MIN(own->level, theirs->level);
    if (level == TT_P2P_OFF)
        return (tt_gpu_peer_policy){TT_GPU_OVER_HOST, .reason = "TUTTI_P2P_LEVEL is off"};
    interconnect found = find_interconnect(&own->device, &theirs->device);
    tt_gpu_medium medium = found.level == TT_P2P_NVL ? TT_GPU_OVER_NVLINK : TT_GPU_OVER_PCIE;
    tt_gpu_peer_policy policy = {found.level <= level ? medium : TT_GPU_OVER_HOST,
                                 .has_nvlink = found.is_nvlink, .needs_readback = true};
    if (policy.medium != TT_GPU_OVER_HOST)
        snprintf(policy.reason, sizeof policy.reason, "%s", found.description);
    else
        snprintf(policy.reason, sizeof policy.reason, "%s, which takes TUTTI_P2P_LEVEL=%s, not %s",
                 found.description, tt_p2p_level_name(found.level), tt_p2p_level_name(level));
    return policy;
}

tt_gpu_peer_policy tt_gpu_peer_policy_decide(const tt_gpu *gpu, int peer)
{
    return decide_between(gpu, gpu->team->rank, peer);
}

static tt_gpu_medium slowest_medium(const tt_gpu *gpu)
{
    tt_gpu_medium slowest = TT_GPU_OVER_NVLINK;
    for (int rank = 1; rank < gpu->team->size; rank++)
        for (int peer = 0; peer < rank && slowest != TT_GPU_OVER_HOST; peer++) {
            /* NVML may know only this rank's GPU, and then only as the first of a pair. */
            bool is_own = peer == gpu->team->rank;
            tt_gpu_medium medium =
                decide_between(gpu, is_own ? peer : rank, is_own ? rank : peer).medium;
            slowest = TT_MAX(slowest, medium);
        }
    return slowest;
}

/* Ranks may see the machine differently, say from containers, so the first answer holds for all.
 * Relaxed: the word is all that they share. */
tt_gpu_medium tt_gpu_peer_policy_medium(const tt_gpu *gpu, int peer)
{
    const tt_team *team = gpu->team;
    bool all = peer == TT_GPU_COLLECTIVES;
    if (peer == team->rank)
        return TT_GPU_OVER_NVLINK;
    tt_gpu_pair *pair =
        all ? tt_gpu_pair_of(team, 0, 0)
            : tt_gpu_pair_of(team, TT_MIN(team->rank, peer), TT_MAX(team->rank, peer));
    uint32_t agreed = atomic_load_explicit(&pair->medium, memory_order_relaxed);
    if (agreed != TT_GPU_OVER_UNKNOWN)
        return (tt_gpu_medium)agreed;
    tt_gpu_medium own = all ? slowest_medium(gpu) : tt_gpu_peer_policy_decide(gpu, peer).medium;
    bool is_first = atomic_compare_exchange_strong_explicit(
        &pair->medium, &agreed, own, memory_order_relaxed, memory_order_relaxed);
    return is_first ? own : (tt_gpu_medium)agreed;
}
