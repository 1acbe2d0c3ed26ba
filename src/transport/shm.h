/* One rank's lanes to the other ranks of its machine. A lane takes memory only once it is used. */
#ifndef TT_TRANSPORT_SHM_H
#define TT_TRANSPORT_SHM_H

#include "transport/frame.h"
#include "transport/lane.h"

/* Host plans stay below it on full machines, since their messages must fit the lanes here too. */
#define TT_MAX_NETWORK_MESSAGE ((size_t)256 << 10)

/* Every plan fits messages of this size. */
#define TT_MIN_SHM_MESSAGE ((size_t)4 << 10)

typedef struct {
    tt_sender *senders[TT_LANE_KINDS];     /* by rank; there is only one multicast sender */
    tt_receiver *receivers[TT_LANE_KINDS]; /* by rank */
    size_t message_bytes;                  /* the largest message, also between machines ... */
    size_t long_message_bytes;             /* ... and the largest of a long collective */
    size_t multicast_bytes;                /* what a slot of a multicast lane holds */
    char *base;                            /* of this channel, in the segment */
} tt_shm_lanes;

/* More threads of a rank gain little, since memory is then the limit. */
#define TT_MAX_SHM_CHANNELS 8

/* How many independent sets of lanes a communicator on one machine has. Any other has one. */
int tt_shm_channels(int ranks);

/* The room that the lanes need in the segment, however the ranks are placed. */
size_t tt_shm_section_bytes(int ranks);

/* A plan has one size of message for all its lanes, so the machine with the most ranks decides. */
size_t tt_transport_message_bytes(int machines, int fullest);

tutti_status tt_shm_lanes_open(tt_shm_lanes *lanes, const tt_team *team, int channel);
void tt_shm_lanes_close(tt_shm_lanes *lanes);

/* With more than two ranks here, a sender to one peer is zeros until this is called. A large job
 * would otherwise fill a table of them in each rank. Not TT_COLD: GCC would then move parts of a
 * step out of line. */
void tt_shm_open_sender(const tt_shm_lanes *lanes, const tt_team *team, tt_lane_kind kind,
                        int peer);

/* `peer` is ignored for multicast. */
static inline tt_sender *tt_shm_sender(const tt_shm_lanes *lanes, const tt_team *team,
                                       tt_lane_kind kind, int peer)
{
    tt_sender *sender = &lanes->senders[kind][kind == TT_LANE_MULTICAST ? 0 : peer];
    if (TT_UNLIKELY(!sender->cells))
        tt_shm_open_sender(lanes, team, kind, peer);
    return sender;
}

/* A reader that has not consumed everything sent. */
int tt_sender_slowest_reader(const tt_team *team, const tt_sender *multicast);

#endif
