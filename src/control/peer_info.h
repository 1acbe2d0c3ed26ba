/* What every rank knows of every other, in a communicator that spans machines. */
#ifndef TT_CONTROL_PEER_INFO_H
#define TT_CONTROL_PEER_INFO_H

#include <sched.h>

#include "control/team.h"
#include "net/contact.h"

/* Plain bytes without padding. */
typedef struct tt_peer_info {
    uint64_t machine; /* the serial of the segment that it shares */
    uint64_t kernel;  /* several machines may share one, and its cores */
    uint64_t service; /* where its mesh answers */
    int32_t pid;
    int32_t world_rank;
    uint16_t cores;
    uint16_t first_core;
    uint8_t has_device;
    uint8_t sees_rdma;
    uint8_t ip_nics; /* the fastest ones that its machine may use; may be 0 */
    uint8_t rdma_nics;
    unsigned char device[16];
    char host[32];
    unsigned char contact[88];
} tt_peer_info;

/* Of a rank that has joined, and can be dialled at `contact`. */
tt_peer_info tt_peer_info_of_self(const tt_team *team, const cpu_set_t *cores,
                                  const tt_contact *contact);

/* The contact is unusable if its bytes are damaged. */
tt_contact tt_peer_contact(const tt_peer_info *info);

/* Works out which ranks share a machine. On success the team owns `peers`. */
tutti_status tt_team_set_peers(tt_team *team, tt_peer_info *peers);
void tt_team_free_peers(tt_team *team);

#endif
