#include "gpu/exec/peer_access.h"

#include <stdlib.h>

#include "base/log.h"
#include "gpu/exec/rank.h"

static tt_gpu_peer *peer_of(const tt_gpu *gpu, int peer)
{
    return &gpu->connections.access.peers[tt_team_local_index(gpu->team, peer)];
}

static tt_gpu_readback_record *record_of(const tt_gpu *gpu, int writer, int owner)
{
    tt_gpu_pair *pair = tt_gpu_pair_of(gpu->team, writer, owner);
    return &pair->readback;
}

static tutti_status decide(tt_gpu *gpu, int peer)
{
    tt_gpu_peer_access *access = &gpu->connections.access;
    if (!access->peers)
        access->peers = calloc((size_t)gpu->team->local_size, sizeof *access->peers);
    if (!access->peers)
        return TT_FAIL_SYSTEM("cannot allocate a table of GPU peers");
    if (!peer_of(gpu, peer)->decided)
        *peer_of(gpu, peer) = (tt_gpu_peer){true, tt_gpu_peer_policy_decide(gpu, peer)};
    return TUTTI_OK;
}

static bool has_lost_a_word(const tt_gpu *gpu, int peer)
{
    int rank = gpu->team->rank;
    return tt_gpu_readback_state(record_of(gpu, rank, peer)) == TT_READBACK_LOST ||
           tt_gpu_readback_state(record_of(gpu, peer, rank)) == TT_READBACK_LOST;
}

bool tt_gpu_peer_access_is_allowed(const tt_gpu *gpu, int peer)
{
    return peer_of(gpu, peer)->policy.medium != TT_GPU_OVER_HOST;
}

/* After a step of the read-back, one of the two ranks has the next. */
static tutti_status pass_on(const tt_gpu *gpu, int peer, tutti_status step)
{
    int rank = gpu->team->rank;
    if (step == TUTTI_OK)
        tt_gpu_connections_notify(gpu, peer, rank);
    else if (step == TUTTI_IN_PROGRESS)
        tt_gpu_connections_notify(gpu, rank, peer);
    return step == TUTTI_IN_PROGRESS ? TUTTI_OK : step;
}

tutti_status tt_gpu_peer_access_test(tt_gpu *gpu, int peer, void *mapped, void *at_owner,
                                     tt_gpu_mapping *result)
{
    tt_gpu_peer *own = peer_of(gpu, peer);
    tt_gpu_readback_record *record = record_of(gpu, gpu->team->rank, peer);
    tt_readback_state state =
        own->policy.needs_readback ? tt_gpu_readback_state(record) : TT_READBACK_ARRIVED;
    *result = state == TT_READBACK_ARRIVED ? TT_GPU_MAPPING_WORKS
              : state == TT_READBACK_LOST  ? TT_GPU_MAPPING_FAILS
                                           : TT_GPU_MAPPING_UNTESTED;
    if (state != TT_READBACK_OPEN)
        return TUTTI_OK;
    return pass_on(gpu, peer, tt_gpu_readback_write(gpu, &own->readback, record, mapped, at_owner));
}

tutti_status tt_gpu_peer_access_serve(tt_gpu *gpu, int peer)
{
    TT_TRY(decide(gpu, peer));
    tt_gpu_peer_access *access = &gpu->connections.access;
    tt_gpu_readback_record *record = record_of(gpu, peer, gpu->team->rank);
    if (tt_gpu_readback_state(record) != TT_READBACK_WRITTEN)
        return TUTTI_OK;
    if (!access->copies) {
        tt_pinned memory;
        size_t bytes = (size_t)gpu->team->local_size * sizeof *access->copies;
        TT_TRY(tt_gpu_new_pinned(gpu, TT_ROUND_UP(bytes, TT_PAGE), &memory));
        access->copies = (uint64_t *)memory.on_host;
    }
    return pass_on(gpu, peer,
                   tt_gpu_readback_read(gpu, &peer_of(gpu, peer)->readback, record,
                                        &access->copies[tt_team_local_index(gpu->team, peer)]));
}

void tt_gpu_peer_access_log(tt_gpu *gpu, int peer, bool on_host)
{
    tt_gpu_peer *own = peer_of(gpu, peer);
    if (own->logged[on_host])
        return;
    own->logged[on_host] = true;
    const char *reason = own->policy.reason;
    bool is_fault = false;
    if (on_host && has_lost_a_word(gpu, peer)) {
        reason = "a word that one's GPU wrote to the other's did not arrive; check the IOMMU and "
                 "PCIe ACS";
        is_fault = true;
    } else if (on_host && tt_gpu_peer_access_is_allowed(gpu, peer)) {
        reason = "one of them cannot map the other's GPU memory, or will not";
        is_fault = own->policy.has_nvlink;
    }
    int rank = gpu->team->rank;
    tt_log(is_fault && rank < peer ? TT_LOG_WARN : TT_LOG_INFO, rank,
           "ranks %d and %d use %s memory, since %s", TT_MIN(rank, peer), TT_MAX(rank, peer),
           on_host ? "host" : "peer", reason);
}
