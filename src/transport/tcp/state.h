/* The TCP transport: what its files share.
 *
 * A connection is one communicator's use of a socket, for both lanes in both directions. The rank
 * that has something to send dials. Each end sends WELCOME, or closes the socket if it is short of
 * descriptors, and sends nothing more until it has the other's WELCOME.
 *
 * Either end may retire the connection by queueing GOODBYE, which the other answers in kind. After
 * both, the end that dialled sends RELEASE, and the other answers that too. Each then knows that
 * all its frames were read, and puts the socket in the pool. Frames need no order, so a new
 * connection does not wait for an old one. tests/transport/goodbye.pml is a model of this. A
 * transport that closes sends LEAVE in place of GOODBYE, and does not wait.
 *
 * Every socket of a pair belongs to an epoch, which its dial names. An end that loses one in any
 * other way dials the next epoch, even if it has nothing to send. When the first connection of a
 * later epoch opens, an end closes all older sockets and restarts its lanes. It reads them until
 * then, since they may hold the last messages of a peer that has died. See resend.pml. */
#ifndef TT_TRANSPORT_TCP_STATE_H
#define TT_TRANSPORT_TCP_STATE_H

#include <string.h>

#include "base/descriptor.h"
#include "transport/network.h"
#include "transport/tcp/acks.h"
#include "transport/tcp/socket_pool.h"

#define TT_TCP_STAGING_BYTES ((size_t)16 << 10)
#define TT_MAX_STRIPES (TT_MAX_STREAMS - 1)
#define TT_MAX_DIRECT 4
#define TT_TCP_CAUSE_BYTES 600
#define TT_TCP_LOSS_BYTES 160

enum { TT_TCP_WELCOME = TT_REMOTE_PRIVATE, TT_TCP_GOODBYE, TT_TCP_RELEASE, TT_TCP_LEAVE };

typedef enum { TT_CONN_NEW, TT_CONN_OPEN, TT_CONN_RETIRING, TT_CONN_OVER } tt_tcp_conn_state;

typedef struct tt_stripe tt_stripe;

typedef struct tt_tcp_conn {
    struct tt_tcp_conn *next;       /* in `conns` or in `inbox` */
    struct tt_tcp_conn *next_dirty; /* while `dirty` */
    tt_network *network;
    int peer;
    bool dialled; /* by this rank */
    int stripe;   /* 0, or 1 + the index of the stripe that it is to become */
    uint32_t epoch;
    tt_tcp_conn_state state;
    tt_socket *socket;
    tt_contact contact; /* of the accepting end */

    tt_send_queue queue;
    size_t written; /* of the first request, with its header */
    bool dirty;     /* it has queued what it has not tried to write */
    bool full;      /* the socket takes no more for now */
    bool abandoned; /* its queue points at buffers that are gone */
    int write_error;
    bool sent_goodbye;
    bool received_goodbye;
    bool reusable; /* both ends have sent RELEASE */
    tt_send_request goodbye;

    tt_remote_frame frame; /* whose data is being read */
    char *buffer;
    size_t missing;
    tt_remote_frame next_frame;
    size_t next_bytes; /* of it that have come */

    uint64_t last_use;      /* a value of `uses` */
    unsigned awaited_reads; /* towards being read directly */
    tt_acks acks;

    /* Under the control loop's lock. One is set until the connection enters the inbox. */
    tt_dial *dial;
    tt_pooled_socket *reuse;
    tt_dial_outcome dial_outcome;
    char *dial_message;
} tt_tcp_conn;

/* The connections with one peer. */
typedef struct tt_tcp_pair {
    struct tt_tcp_pair *next;         /* of all that are in use */
    struct tt_tcp_pair *next_waiting; /* while `is_waiting` */
    int peer;
    tt_tcp_conn *conn;                         /* the open one that takes new sends, or NULL */
    tt_tcp_conn *dialling[1 + TT_MAX_STRIPES]; /* by their `stripe`: dialled, and not yet open */
    tt_send_queue waiting;                     /* for a connection */
    bool is_waiting;
    bool broken;
    bool has_connected;
    bool has_left;                /* it has sent LEAVE */
    uint32_t epoch;               /* it wraps around */
    bool is_interrupted;          /* a socket of this epoch was lost ... */
    char loss[TT_TCP_LOSS_BYTES]; /* ... as this says */
    int64_t next_dial;            /* not before this time */
    int64_t unanswered;           /* for how long it has tried */
    char *last_failure;

    tt_stripe *stripes[2][TT_MAX_STRIPES]; /* those that receive, and those that send */
    unsigned long_messages;
    bool has_dialled_stripes;
    int last_stripe;
} tt_tcp_pair;

struct tt_network {
    tt_remote *remote;
    const tt_team *team;
    tt_secret secret;
    bool tls;
    int64_t timeout;              /* for a peer that does not answer; 0 for none */
    int stripe_count;             /* to dial for each peer; with 0, none is accepted either */
    _Atomic int thread_counts[2]; /* reserved: to receive, and to send */
    tt_service *service;
    tt_contact contact;
    tt_descriptor poller; /* open only while there are connections */

    /* Changed under the control loop's lock, so relaxed; only a hint without it. */
    tt_tcp_conn *_Atomic inbox;

    tt_tcp_pair **pairs; /* per rank */
    tt_tcp_pair *used;
    tt_tcp_pair *waiting;
    tt_tcp_conn *conns;
    tt_tcp_conn *dirty;
    tt_stripe *stripes;
    tt_tcp_conn *direct[TT_MAX_DIRECT]; /* see poller.c */
    int direct_count;
    int full_conns;
    bool has_ended_conns;
    bool halted;
    /* In this pass of `progress`. Frames that only open or close a connection do not count: they
     * would end the rank's stall, and so restart its timeout. */
    bool moved;
    bool in_burst;          /* a long message has been posted since the last flush */
    unsigned hinted_passes; /* since the last epoll_wait */
    uint64_t uses;
    uint64_t uses_at_tick;
    char staging[TT_TCP_STAGING_BYTES];
};

/* For an errno from tt_socket_read or tt_socket_write. */
static inline const char *tt_socket_end_cause(int code)
{
    return code ? strerror(code) : "the other end closed it";
}

/* conn.c */
void tt_tcp_conn_queue(tt_tcp_conn *conn, tt_send_request *request);
void tt_tcp_conn_write(tt_tcp_conn *conn);
bool tt_tcp_conn_read(tt_tcp_conn *conn); /* false if there was nothing to read */
void tt_tcp_conn_retire(tt_tcp_conn *conn);
void tt_tcp_conn_leave(tt_tcp_conn *conn); /* the same, as the transport closes */
/* Sends a frame without data at once, while nothing is queued. A failure ends the connection. */
void tt_tcp_conn_signal(tt_tcp_conn *conn, uint8_t type);

/* poller.c */
bool tt_poller_add(tt_tcp_conn *conn); /* false after raising a fault */
void tt_poller_remove(tt_tcp_conn *conn);
void tt_poller_update(tt_tcp_conn *conn); /* after `full` has changed */
void tt_poller_watch_all(tt_network *network);
bool tt_poller_read_awaited(tt_tcp_conn *conn);
void tt_poller_serve(tt_network *network);
void tt_poller_close(tt_network *network);

/* pair.c */
tt_tcp_pair *tt_tcp_pair_with(tt_network *network, int peer); /* NULL after raising a fault */
void tt_tcp_pair_hold(tt_network *network, tt_tcp_pair *pair, tt_send_request *request);
void tt_tcp_pair_interrupt(tt_network *network, tt_tcp_pair *pair, const tt_socket *socket,
                           const char *cause);
void tt_tcp_pair_opened(tt_tcp_conn *conn);
void tt_tcp_pair_retiring(tt_tcp_conn *conn);
void tt_tcp_pair_ended(tt_tcp_conn *conn, const char *cause);  /* NULL if nothing was lost */
void tt_tcp_pair_reject(tt_tcp_conn *conn, const char *cause); /* the peer breaks the protocol */
void tt_tcp_pair_dial_waiting(tt_network *network);
void tt_tcp_pair_dial_failed(tt_tcp_conn *conn);
void tt_tcp_pair_tick(tt_network *network, int64_t elapsed);

/* connect.c */
tutti_status tt_tcp_listen(tt_network *network, const char *near);
/* After taking a descriptor from the budget. False if memory is short. */
bool tt_tcp_dial(tt_network *network, tt_tcp_pair *pair, int stripe, const tt_contact *contact);
void tt_tcp_collect(tt_network *network); /* empties the inbox */
void tt_tcp_stop_connecting(tt_network *network);
void tt_tcp_conn_free(tt_tcp_conn *conn);

/* stripe.c */
int tt_stripes_choose(const tt_team *team, const tt_settings *settings);
bool tt_stripe_reserve(tt_network *network, bool sends);   /* a thread and a descriptor */
void tt_stripe_unreserve(tt_network *network, bool sends); /* only the thread */
void tt_stripe_open(tt_tcp_conn *conn);
/* Returns what the connection must send: the request, or only its header. */
tt_send_request *tt_stripe_post(tt_network *network, tt_tcp_pair *pair, tt_send_request *request);
/* False if the frame is invalid. */
bool tt_stripe_expect(tt_tcp_conn *conn, const tt_remote_frame *frame, void *buffer);
void tt_stripes_collect(tt_network *network);
void tt_stripes_tick(tt_network *network, int64_t elapsed);
bool tt_stripes_release(tt_network *network); /* as in tt_network_ops */
int tt_stripes_undelivered(tt_network *network);
void tt_stripes_restart(tt_network *network, tt_tcp_pair *pair);
void tt_stripes_stop(tt_network *network);
void tt_stripes_free(tt_network *network);

#endif
