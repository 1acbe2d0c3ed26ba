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
    void *loan;             /* in place of the slot */
    bool is_claimed;        /* it has its number, and has yet to be posted */
    bool is_unsent;         /* the network has never finished it */
    bool is_unacknowledged; /* it may have to be sent again */
    bool is_borrowed;       /* its data is still needed, and in the caller's buffer */
} tt_send_entry;

/* TT_INTERRUPTED: it was arriving at a restart, and keeps its buffer. */
typedef enum { TT_ABSENT, TT_ARRIVING, TT_INTERRUPTED, TT_ARRIVED } tt_receive_state;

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
    uint32_t acknowledged; /* all messages before this one are known to have arrived ... */
    uint32_t freed;        /* ... and before this one, to be consumed */
    uint32_t unsent;       /* both count entries */
    uint32_t borrowed;
    tt_lender *send_lender; /* of the sends' loans */

    uint32_t arrived; /* the first message that has not */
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
    bool has_closed;
    bool is_resuming;   /* it has restarted, and holds its sends until the peer's RESUME */
    bool awaits_ack;    /* this rank has asked for one, so the timeout runs */
    bool must_ask;      /* in the next credit frame */
    bool is_asked;      /* the next message that can be acknowledged is, at once */
    int64_t silent_for; /* while it is resuming, or awaits an acknowledgement */
    size_t unreported;  /* the bytes of frames that have arrived since the last one to the peer */
    tt_send_request credit;
    tt_remote_lane lanes[TT_REMOTE_LANES];
};

/* TT_ARMED: nobody polls, so a notification must wake the progress thread. */
typedef enum { TT_POLLED, TT_ARMED, TT_NOTIFIED } tt_notify_state;

struct tt_remote {
    const tt_team *team;
    const tt_network_ops *ops;
    size_t message_bytes;
    int64_t timeout;

    /* Under the progress loop's lock. Only the holder of `lock` starts or stops `watcher`. */
    tt_handler watcher;
    tt_handler ticker;
    int64_t idle_for;

    _Atomic bool in_call;         /* a call holds the lock, or is about to */
    _Atomic int64_t pending_time; /* since the last tick that the transport got */
    _Atomic tt_notify_state notify_state;
    _Atomic(tt_tagged_handler *) handler; /* NULL until the rank uses tags */

    /* Relaxed: they only count. */
    _Atomic uint64_t reconnects;
    _Atomic uint64_t resent_bytes;

    pthread_mutex_t lock; /* all below */
    tt_network *network;
    bool halted;
    bool dormant;          /* the ticks have been stopped */
    bool has_trouble;      /* some pair is broken or late, and may still fail the communicator */
    bool has_entered;      /* since the last tick */
    bool credits_pending;  /* some were due while the previous credit frame was pending */
    bool has_more_to_copy; /* for a caller that wants its buffers, and so must not pause */
    size_t unsent[TT_REMOTE_LANES];
    tt_remote_pair **pairs; /* per rank */
    tt_remote_pair *used;
    tt_remote_pair *arrivals; /* see tt_remote_take_arrival */
    bool has_no_traffic;      /* see tt_remote_note_no_traffic */
    uint64_t call_events;     /* messages and credits that have moved in the other lanes */
    tt_slot_pool pool;
};

/* remote_lane.c */
tt_remote_pair *tt_remote_pair_with(tt_remote *remote, int peer); /* NULL if memory is short */
tt_slot *tt_remote_take_slot(tt_remote *remote, size_t bytes);    /* NULL after raising a fault */
void tt_remote_dispatch(tt_remote_pair *pair, tt_send_request *request);
void tt_remote_send_credits(tt_remote *remote);
void tt_remote_ask_for_ack(tt_remote_pair *pair);

/* Whether the peer may still be told anything. */
static inline bool tt_remote_is_reachable(const tt_remote_pair *pair)
{
    return !pair->broken && !pair->has_closed && !tt_team_gone(pair->remote->team, pair->peer);
}

/* remote_resend.c */
bool tt_remote_take_acks(tt_remote_lane *lane, uint32_t arrived); /* false if it is ahead */
TT_COLD void tt_remote_resume(tt_remote_pair *pair, const tt_remote_frame *frame);

/* remote_faults.c */
void tt_remote_raise_breaks(tt_remote *remote, int64_t elapsed); /* every tick */
TT_COLD void tt_remote_raise_between(const tt_team *team, int peer, tutti_status status);
TT_COLD void tt_remote_note_reconnect(tt_remote_pair *pair, uint64_t resent_bytes);

#endif
