/* Has other ranks of this machine map this rank's regions (shm/region.h). */
#ifndef TT_CONTROL_PEER_MEMORY_H
#define TT_CONTROL_PEER_MEMORY_H

#include "control/team.h"
#include "shm/region.h"

/* As tt_region_share_host, for one peer or for TT_EVERY_RANK of this machine. */
bool tt_team_share_host(const tt_team *team, int peer, const void *address, size_t bytes,
                        tt_region_offset *place);

/* As tt_region_share_gpu, for the device that the peer has published. */
uintptr_t tt_team_share_gpu(const tt_team *team, int peer, const void *address, size_t bytes);

#endif
