/* What the files behind tagged/tagged.h share. Everything is under `lock`, unless it says
 * otherwise. tests/tagged/rendezvous.pml is a model of the protocol. */
#ifndef TT_TAGGED_STATE_H
#define TT_TAGGED_STATE_H

#include <pthread.h>

#include "base/system.h"
#include "control/waiter.h"
#include "tagged/table.h"
#include "tagged/tagged.h"

/* A longer message is announced. So is any, once this much of a rank's eager messages to one peer
 * may be unmatched, which bounds the memory that a peer spends on unexpected ones. */
#define TT_MAX_EAGER_BYTES ((size_t)32 << 10)
#define TT_EAGER_BUDGET ((uint64_t)1 << 20)
/* A rank that matches messages as they come returns credit long before its peer runs out. */
#define TT_CREDIT_AFTER (TT_EAGER_BUDGET / 4)

/* What an eager message takes of the budget. */
static inline uint64_t tt_eager_cost(uint64_t bytes)
{
    return bytes + 256;
}

typedef enum {
    TT_TAGGED_EAGER = 1, /* a tt_message_header, the description's text, and the data */
    TT_TAGGED_ANNOUNCE,  /* likewise, without the data */
    TT_TAGGED_CLEAR,     /* a tt_clearance */
    TT_TAGGED_DATA,      /* the next piece of the message that was cleared first */
    TT_TAGGED_CREDIT,    /* a uint64_t: what the receiver returns to the eager budget */
    TT_TAGGED_CLOSING    /* its sender will match no more messages */
} tt_tagged_packet_type;

typedef struct {
    uint64_t bytes;
    int32_t tag;
    uint32_t id; /* of an announced message */
    uint32_t description;
    uint32_t text_bytes; /* a multiple of 8 */
} tt_message_header;

typedef struct {
    uint32_t id;
    uint32_t wants_data; /* not if the message does not fit its receive */
} tt_clearance;

/* Each peer has a queue of requests for each stage. */
typedef enum {
    TT_POSTED,    /* a receive without a message */
    TT_MATCHED,   /* a receive whose clearance has yet to be sent */
    TT_RECEIVING, /* in the order of their clearances */
    TT_QUEUED,    /* a send that has yet to enter the lane */
    TT_ANNOUNCED,
    TT_SENDING, /* in the order of their clearances */
    TT_LEAVING, /* a send that the network has yet to take */
    TT_STAGES
} tt_stage;

typedef TAILQ_HEAD(tt_requests, tt_tagged_request) tt_requests;

typedef struct tt_tagged_peer {
    LIST_ENTRY(tt_tagged_peer) link; /* while it is active */
    bool is_active;                  /* it has requests, or is owed a packet */
    int rank;
    tt_sender *sender; /* for a rank of this machine, but not this rank ... */
    tt_receiver *receiver;
    tt_remote_lane *lane; /* ... or for another, once a thread in the transport has needed it */
    size_t packet_bytes;  /* the most */

    tt_requests queues[TT_STAGES];
    size_t requests;
    uint32_t last_id;
    uint64_t eager_sent;     /* and not known to be matched */
    uint64_t eager_received; /* and not yet credited */
    uint64_t credit_owed;    /* for its eager messages that have been matched */
    uint64_t pieces_sent;    /* TT_TAGGED_DATA packets ... */
    uint64_t pieces_received;
    bool must_say_closing;
    bool is_closing;
    int silent_checks; /* since it has gone, and its last packet has come */
} tt_tagged_peer;

struct tt_tagged_request {
    tutti_request base;
    tt_tagged *tagged;
    tt_tagged_call args;
    int64_t began;
    _Atomic int references;
    _Atomic bool has_ended; /* releases the results, and the next two */
    tutti_status status;
    char *error; /* NULL for a success, or if memory was short */

    tt_tagged_peer *peer; /* NULL for a receive from any source, until it is matched */
    tt_stage stage;
    TAILQ_ENTRY(tt_tagged_request) link;
    tt_table_entry entry; /* while it is TT_POSTED or TT_ANNOUNCED */
    tutti_envelope message;
    size_t moved;
    uint32_t id;
    uint32_t last_packet; /* while it is TT_LEAVING */
    int waiters;
};

/* A message, as its header describes it. */
typedef struct {
    tt_tagged_peer *peer;
    tt_message_header header;
    const char *text;
    const char *data;         /* NULL if it is announced */
    tt_tagged_request *local; /* the send, if this rank has announced it to itself */
} tt_tagged_message;

/* From the rank or from any, with the tag or with any. */
#define TT_PATTERNS 4

typedef struct tt_unexpected {
    TAILQ_ENTRY(tt_unexpected) link;
    tt_table_entry entries[TT_PATTERNS];
    tt_tagged_message message;
    char bytes[]; /* its text and its data */
} tt_unexpected;

typedef enum { TT_NO_THREAD, TT_THREAD_PARKED, TT_THREAD_NAPS, TT_THREAD_DRIVES } tt_thread_state;

struct tt_tagged {
    tt_tagged_handler handler; /* first, so that it can be cast to the whole */
    const tt_team *team;
    tt_monitor *monitor;
    const tt_transport *transport;
    const tt_arithmetic *arithmetic;
    _Atomic size_t references; /* the communicator's, and each request's */

    pthread_mutex_t lock;
    tt_tagged_peer **peers; /* by rank; made on first use */
    LIST_HEAD(tt_tagged_peers, tt_tagged_peer) local_peers, remote_peers; /* the active ones */
    tt_requests from_any;                                                 /* TT_POSTED */
    tt_table posted;    /* receives, by source and tag */
    tt_table announced; /* sends, by peer and id */
    tt_table patterns;  /* unexpected messages, under each source and tag that would match */
    TAILQ_HEAD(, tt_unexpected) unexpected;
    size_t pending; /* requests that have not ended */
    uint64_t sends;
    uint64_t receives;
    bool lacks_room; /* in the last pass, in a lane of this machine */
    bool is_closing;
    bool has_failed; /* its requests have ended with the sticky error */

    int64_t checked_at;      /* see tt_tagged_check_peers */
    bool has_read_network;   /* since then */
    int any_source_checks;   /* since the last packet, in which such receives seemed lost */
    int crash_checks;        /* in which such receives have found a crash */
    _Atomic bool is_sending; /* relaxed: a lone hint; as in tt_stall */

    int waiters; /* threads in a test or a wait */
    TAILQ_HEAD(, tt_blocked) blocked;
    tt_condition changed;
    pthread_t thread;
    tt_thread_state thread_state;
    bool is_closed; /* tt_tagged_finish has ended, so the communicator may be gone */
};

static inline bool tt_tagged_has_ended(const tt_tagged_request *request)
{
    /* Acquire: pairs with tt_tagged_end. */
    return atomic_load_explicit(&request->has_ended, memory_order_acquire);
}

static inline bool tt_tagged_is_remote(const tt_tagged *tagged, const tt_tagged_peer *peer)
{
    return !tt_team_is_local(tagged->team, peer->rank);
}

/* ---- request.c ---- */

/* Allocates `peers` and joins the transport, once. False if memory is short. */
bool tt_tagged_open(tt_tagged *tagged);

/* NULL, after a fault, if memory is short. */
tt_tagged_peer *tt_tagged_peer_of(tt_tagged *tagged, int rank);
void tt_tagged_activate(tt_tagged *tagged, tt_tagged_peer *peer);

/* To the end of that stage's queue. */
void tt_tagged_move(tt_tagged_request *request, tt_tagged_peer *peer, tt_stage stage);

/* Records the error that the request will end with, unless it has one. */
TT_COLD TT_PRINTF(3) void tt_tagged_set_error(tt_tagged_request *request, tutti_status status,
                                              const char *format, ...);

/* Another thread may free the request at once. */
void tt_tagged_end(tt_tagged_request *request);

/* Ends it with TUTTI_ERR_ABORTED. `reason` follows the call's description. */
void tt_tagged_cancel_locked(tt_tagged_request *request, const char *reason);

/* Of a request that has ended; an error also becomes this thread's last one. */
tutti_status tt_tagged_result(const tt_tagged_request *request);

/* ---- match.c ---- */

/* Gives the message to the oldest receive that it matches, or keeps it for a later one. */
void tt_tagged_match_message(tt_tagged *tagged, const tt_tagged_message *message);

/* The same for a new receive. */
void tt_tagged_match_receive(tt_tagged_request *request);

void tt_tagged_drop_unexpected(tt_tagged *tagged);

/* ---- link.c: packets, through either kind of lane. For a remote peer, the thread must be in the
 * transport. ---- */

typedef struct {
    tt_tagged_packet_type type;
    size_t bytes;
    const char *data;
} tt_tagged_packet;

/* Where to write a packet, or NULL without room. */
char *tt_link_begin(tt_tagged *tagged, tt_tagged_peer *peer, size_t bytes);
void tt_link_post(tt_tagged *tagged, tt_tagged_peer *peer, tt_tagged_packet_type type,
                  size_t bytes);

/* Sends the request's next piece. False without room. */
bool tt_link_send_piece(tt_tagged *tagged, tt_tagged_request *request);

/* False until the next packet has come. */
bool tt_link_peek(tt_tagged *tagged, tt_tagged_peer *peer, tt_tagged_packet *packet);
void tt_link_consume(tt_tagged_peer *peer);

/* Adds to the statistics. */
void tt_link_count(const tt_tagged *tagged, const tt_tagged_peer *peer, tt_kind kind, size_t bytes);

/* ---- protocol.c ---- */

/* Reads a peer's lane, and fills the one to it. Unless `reads_all`, packets may stay in the lane
 * while no request needs them. True if anything moved. */
bool tt_tagged_serve(tt_tagged *tagged, tt_tagged_peer *peer, bool reads_all);

void tt_tagged_send_to_self(tt_tagged_request *request);

/* ---- faults.c ---- */

/* After a pass: ends the requests that need a rank which has gone. True if there were any. */
bool tt_tagged_check_peers(tt_tagged *tagged, int64_t now);

/* Once the network has halted: ends all requests with the sticky error. */
void tt_tagged_fail_all(tt_tagged *tagged);

/* Ends the sends that this peer has not matched, since it is closing. True if there were any. */
bool tt_tagged_fail_unmatched(tt_tagged_peer *peer);

/* ---- progress.c ---- */

bool tt_tagged_on_network(tt_tagged_handler *handler);

/* Serves the peers of this machine that requests need. True if anything moved. */
bool tt_tagged_serve_local(tt_tagged *tagged);

/* Without the lock: one pass over the lanes, which may have news from `awaited` or -1. If nothing
 * moves, it pauses with `waiter`, unless that is NULL. True if anything moved. */
bool tt_tagged_progress(tt_tagged *tagged, int awaited, tt_waiter *waiter);

/* Without the lock: has the requests of a remote peer served, by this thread if it can. */
void tt_tagged_start_network(tt_tagged *tagged, int peer);

/* Before a thread leaves requests behind: makes sure that some thread will move them. */
void tt_tagged_hand_over(tt_tagged *tagged);

/* Once `is_closed` is set. Drops the lock meanwhile. */
void tt_tagged_stop_thread(tt_tagged *tagged);

#endif
