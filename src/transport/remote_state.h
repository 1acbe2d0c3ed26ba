/* What the files behind transport/remote.h share. */
#ifndef TT_TRANSPORT_REMOTE_STATE_H
#define TT_TRANSPORT_REMOTE_STATE_H

#include <pthread.h>

#include "base/loop.h"
#include "transport/remote.h"
#include "transport/slot_pool.h"

/* Every lane's numbers soon wrap around, so that this is never a rare event. */
#define TT_FIRST_NUMBER (UINT32_MAX - 2 * TT_REMOTE_WINDOW + 1)

typedef struct {
    tt_send_request request; /* first, so that a request can be cast to its entry */
    tt_slot *slot;
} tt_send_entry;

typedef enum { TT_ABSENT, TT_ARRIVING, TT_ARRIVED } tt_receive_state;

typedef struct {
    tt_message_in message;
    tt_slot *slot;
    void *loan;                /* in place of the slot */
    tt_posted_receive *posted; /* or NULL */
    tt_receive_state state;
} tt_receive_entry;

typedef struct tt_remote_pair tt_remote_pair;

struct tt_remote_lane {
    tt_remote_pair *pair;
    tt_lane_kind kind;

    uint32_t sent;
    uint32_t freed;       /* messages that are known to be consumed */
    uint32_t unsent;      /* requests that are not finished ... */
    uint32_t zcopy_sends; /* ... and those of them that are zero-copy */

    uint32_t consumed;
    uint32_t reported; /* `consumed`, as of the last frame to the peer */
    uint32_t posted;   /* receives, from `consumed` on */
    bool awaited;      /* the next message is needed now, with this tag and size */
    uint64_t due_tag;
    size_t due_bytes;
    void *place;
    tt_lender *lender; /* or NULL */

    tt_send_entry sends[TT_REMOTE_WINDOW];
    tt_receive_entry receives[TT_REMOTE_WINDOW];
};

struct tt_remote_pair {
    tt_remote_pair *next;
    tt_remote_pair *next_arrival;
    tt_remote *remote;
    int peer;
    bool has_arrival; /* it is among the `arrivals` */
    bool needed;      /* a call has waited for it since the last tick */
    bool broken;
    int64_t broken_for;
    char *cause; /* NULL if there was no memory for it */
    tt_send_request credit;
    tt_remote_lane lanes[TT_REMOTE_LANES];
};

/* TT_ARMED: nobody polls, so a notification must wake the progress thread. */
typedef enum { TT_POLLED, TT_ARMED, TT_NOTIFIED } tt_notify_state;

struct tt_remote {
    const tt_team *team;
    const tt_network_ops *ops;
    size_t message_bytes;

    /* Under the progress loop's lock. Only the holder of `lock` starts or stops `watcher`. */
    tt_handler watcher;
    tt_handler ticker;
    int64_t idle_for;

    _Atomic bool in_call;         /* a call holds the lock, or is about to */
    _Atomic int64_t pending_time; /* since the last tick that the transport got */
    _Atomic tt_notify_state notify_state;
    _Atomic(tt_tagged_handler *) handler; /* NULL until the rank uses tags */

    pthread_mutex_t lock; /* all below */
    tt_network *network;
    bool halted;
    bool dormant;         /* the ticks have been stopped */
    bool has_breaks;      /* some broken pair may still fail the communicator */
    bool has_entered;     /* since the last tick */
    bool credits_pending; /* some were due while the previous credit frame was pending */
    size_t unsent[TT_REMOTE_LANES];
    tt_remote_pair **pairs; /* per rank */
    tt_remote_pair *used;
    tt_remote_pair *arrivals; /* see tt_remote_take_arrival */
    uint64_t call_events;     /* messages and credits that have moved in the other lanes */
    tt_slot_pool pool;
};

/* remote_lane.c */
tt_remote_pair *tt_remote_pair_with(tt_remote *remote, int peer); /* NULL if memory is short */
void tt_remote_send_credits(tt_remote *remote);

#endif
