/* What every rank knows of every other, in a communicator that spans machines. */
#ifndef TT_CONTROL_PEER_INFO_H
#define TT_CONTROL_PEER_INFO_H

#include "control/team.h"
#include "net/contact.h"

/* Plain bytes without padding. */
typedef struct tt_member {
    uint64_t machine; /* the serial of the segment that it shares */
    uint64_t kernel;  /* several machines may share one, and its cores */
    uint64_t service; /* where its overlay answers */
    int32_t pid;
    int32_t family_rank;
    uint16_t cores;
    uint16_t first_core;
    uint16_t has_device;
    uint16_t sees_rdma;
    unsigned char device[16];
    char host[32];
    unsigned char contact[88];
} tt_member;

/* A rank that has taken its seat, and can be dialled at `contact`. */
tt_member tt_member_from_seat(const tt_roster *roster, const tt_contact *contact);

/* One that leads nowhere if the member's is damaged. */
tt_contact tt_member_contact(const tt_member *member);

/* Turns the view of one machine into that of several. On success the roster owns `members`. */
tutti_status tt_members_adopt(tt_roster *roster, tt_member *members);
void tt_members_free(tt_roster *roster);

#endif
