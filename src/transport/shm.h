/* One rank's lanes to the other ranks of its machine. A lane takes memory only once it is used. */
#ifndef TT_TRANSPORT_SHM_H
#define TT_TRANSPORT_SHM_H

#include "transport/frame.h"
#include "transport/lane.h"

typedef struct {
    tt_sender *senders[TT_LANE_KINDS];     /* by rank; there is only one multicast sender */
    tt_receiver *receivers[TT_LANE_KINDS]; /* by rank */
    size_t message_bytes;                  /* the largest message, also between machines ... */
    size_t long_message_bytes;             /* ... and the largest of a long collective */
} tt_links;

/* The room that the lanes need in the segment, however the ranks are placed. */
size_t tt_links_bytes(int ranks);

/* A plan has one size of message for all its links, so the fullest machine's ranks decide. */
size_t tt_links_message_bytes(int machines, int fullest);

tutti_status tt_links_open(tt_links *links, const tt_team *team);
void tt_links_close(tt_links *links);

/* A reader that has not consumed everything sent. */
int tt_links_slowest_reader(const tt_team *team, const tt_sender *multicast);

#endif
