#include "control/peer_memory.h"

typedef struct {
    const tt_team *team;
    int peer;
} peer_set;

static uint64_t process_of(const tt_importers *importers, int index)
{
    const peer_set *set = importers->context;
    return tt_team_process(
        set->team, set->peer == TT_EVERY_RANK ? tt_team_local_peer(set->team, index) : set->peer);
}

static tt_importers importers_of(const peer_set *set)
{
    const tt_team *team = set->team;
    bool all = set->peer == TT_EVERY_RANK;
    return (tt_importers){.self = tt_team_process(team, team->rank),
                          .count = all ? team->local_size : 1,
                          .process = process_of,
                          .context = set,
                          .group = all ? team->segment->header->serial : 0,
                          .cancelled = &team->header->fault_by};
}

bool tt_team_share_host(const tt_team *team, int peer, const void *address, size_t bytes,
                        tt_region_offset *place)
{
    peer_set set = {team, peer};
    tt_importers importers = importers_of(&set);
    return tt_region_share_host(&importers, address, bytes, place);
}

uintptr_t tt_team_share_gpu(const tt_team *team, int peer, const void *address, size_t bytes)
{
    peer_set set = {team, peer};
    tt_importers importer = importers_of(&set);
    const unsigned char *device = tt_team_device(team, peer);
    return device ? tt_region_share_gpu(&importer, device, address, bytes) : 0;
}
