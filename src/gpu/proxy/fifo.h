/* The proxy's end of a FIFO (gpu/kernel/proxied.h), which joins its channels to one lane in one
 * direction. It takes the kernel's requests in the lane's order, and each then goes on by itself.
 * It touches the lane only for a request, so host calls can use the same lane in between. */
#ifndef TT_GPU_PROXY_FIFO_H
#define TT_GPU_PROXY_FIFO_H

#include "gpu/kernel/types.h"
#include "gpu/proxy/slots.h"
#include "transport/transport.h"

/* A lane holds two messages of each, as plans need. */
#define TT_PROXY_CHANNELS (TT_REMOTE_WINDOW / TT_LANE_DEPTH)

typedef struct tt_proxy_fifo tt_proxy_fifo;

typedef enum {
    TT_PROXY_IDLE,
    TT_PROXY_RECEIVING,
    TT_PROXY_LENT, /* the kernel fills or reads the slot */
    TT_PROXY_SENDING,
    TT_PROXY_REFUSED /* for good: the message belongs to another call */
} tt_proxy_state;

/* A channel's current message. */
typedef struct {
    tt_posted_receive posted; /* first, so that it leads back here; a send uses its fields too */
    tt_proxy_fifo *fifo;
    tt_proxy_slot *slot;
    tt_proxy_state state;
    uint32_t flag; /* its number on the channel, from 1 */
    bool is_alone; /* its step has no other on this lane */
} tt_proxy_message;

/* What a kind of lane does for a FIFO. A failure is raised on the team. */
typedef struct {
    /* Gives the message its place in the lane, and a send its slot. False if it must wait. */
    bool (*open)(tt_proxy_message *message);
    void (*send)(tt_proxy_message *message);
    bool (*is_sent)(tt_proxy_message *message); /* the lane may then have taken its slot */
    /* False until it has come. Then it is in the message's slot, unless its `tag` does not match.
     */
    bool (*receive)(tt_proxy_message *message, uint64_t *tag);
} tt_proxy_connector;

extern const tt_proxy_connector tt_proxy_over_network, tt_proxy_over_shm;

typedef struct {
    int peer; /* this rank, for a multicast send */
    tt_lane_kind lane;
    bool sends;
} tt_proxy_route;

/* The long slots that may keep sent messages until they are acknowledged, which saves a copy. Over
 * libfabric, a long message's send ends only then. */
static inline int tt_proxy_unacknowledged_slots(const tt_transport *transport)
{
    return tt_remote_via(transport->remote) == TT_VIA_TCP ? TT_REMOTE_WINDOW : 0;
}

/* Long slots that the lanes hold. */
typedef struct {
    tt_lender lender; /* first, so that it leads back here */
    tt_proxy_slots *slots;
    int count;
} tt_proxy_loans;

/* What a rank's FIFOs share. */
typedef struct {
    tt_proxy_loans early;
    tt_proxy_loans unacknowledged;
    const tt_team *team;
    const tt_transport *transport;
    tt_proxy_slots slots;
    char gpudirect_obstacle[160]; /* why there are no GPU slots; completes "since" */
} tt_proxy_common;

struct tt_proxy_fifo {
    tt_proxy_route route; /* first, so that it serves as a key */
    tt_proxy_common *common;
    const tt_proxy_connector *connector;
    tt_gpu_channel *channels;
    tt_gpu_channel *channels_on_gpu;
    uint32_t next_channel; /* of the lane's next message */
    uint32_t open;         /* a bit for each channel that is not idle */
    tt_proxy_fifo *next;

    /* Between machines. */
    tt_remote_lane *lane;
    tt_gpudirect gpudirect;
    uint32_t oldest;   /* the number of the first receive that the lane still has, */
    uint32_t receives; /* how many it has, */
    uint32_t received; /* and a bit for each of them that is in its slot */

    tt_proxy_message messages[TT_PROXY_CHANNELS];
};

/* Whether the kernel has a request, or a message under way. It does not touch the lane. */
bool tt_proxy_fifo_has_work(const tt_proxy_fifo *fifo);

/* Whether that work needs the peer, and not just the kernel. */
bool tt_proxy_fifo_awaits_peer(const tt_proxy_fifo *fifo);

/* Opens up to `*allowed` messages, and counts that down. True if anything moved. */
bool tt_proxy_fifo_progress(tt_proxy_fifo *fifo, uint64_t *allowed);

#endif
