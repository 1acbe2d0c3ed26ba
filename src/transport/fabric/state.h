/* What the libfabric transport's files share.
 *
 * Everything that a rank sends starts with a packet, which lands in one of a ring of receives. A
 * short message's data is in its packet. A long one's follows as a zero-copy bulk message, under a
 * tag that only that frame has. The provider gets it in pieces: just one, unless
 * tt_fabric_piece_bytes says otherwise.
 *
 * A bulk message leaves only once the receive of its first piece is posted, so that the provider
 * need not store it. Packets and pieces each get half of the provider's queues. A piece's send
 * waits for nothing but room there, so every receive that is posted will be served.
 *
 * No send or receive touches GPU memory, which rxm would copy with a core. The packet of a message
 * from there has the data's address and key. The receiver fetches it, by a read that counts as a
 * piece's send, and then tells the sender.
 *
 * A provider connects again by itself after a reset, but loses what was under way, often without an
 * error. So each end counts packets and pieces, and a loss starts a new epoch: see restart.c. */
#ifndef TT_TRANSPORT_FABRIC_STATE_H
#define TT_TRANSPORT_FABRIC_STATE_H

#include <sys/queue.h>

#include "base/descriptor.h"
#include "transport/fabric/endpoint.h"
#include "transport/network.h"

#define TT_PACKET_BYTES 8192 /* within EFA's MTU, and rxm's eager limit */

typedef enum {
    TT_PACKET_HELLO = TT_REMOTE_PRIVATE, /* an ACK request whose data is its sender's address */
    TT_PACKET_ACK_REQUEST,               /* to be answered at once */
    TT_PACKET_ACK, /* its `number` is how much of the request's `sent` had not come */
    /* Those above are not counted, since they are repeated as needed. */
    TT_PACKET_READY,    /* has the set of bulk indices whose receives have been posted */
    TT_PACKET_DELIVERED /* has the set of those that were fetched, or that need a confirmation */
} tt_packet_type;

typedef struct {
    tt_secret proof; /* the sender's response to the receiver's challenge */
    uint32_t sender;
    uint16_t sent;     /* packets and pieces in this epoch; both counts wrap around */
    uint16_t received; /* likewise, from the packet's receiver */
    tt_remote_frame frame;
} tt_packet_header;

_Static_assert(sizeof(tt_packet_header) == TT_CACHE_LINE, "a packet's data is aligned");

#define TT_SHORT_BYTES (TT_PACKET_BYTES - sizeof(tt_packet_header))

typedef struct {
    tt_packet_header header;
    unsigned char data[TT_SHORT_BYTES];
} tt_packet;

typedef struct {
    tt_secret challenge; /* random, so that no packet for another endpoint passes for one of its */
    uint32_t provider_id;
    uint32_t can_fetch;
    unsigned char name[TT_NETWORK_ADDRESS_BYTES - sizeof(tt_secret) - 2 * sizeof(uint32_t)];
} tt_fabric_address;

/* The data of a packet that announces a message in GPU memory: the arguments for fi_read. */
typedef struct {
    uint64_t address;
    uint64_t key;
} tt_rdma_source;

_Static_assert(TT_GPUDIRECT_ABOVE_BYTES >= TT_SHORT_BYTES, "a core copies short messages");

static inline int tt_set_first(tt_message_set set)
{
    return (uint64_t)set ? __builtin_ctzll((uint64_t)set) : 64 + __builtin_ctzll(set >> 64);
}

#define TT_BULK_TAG_BITS                                                                           \
    24                      /* for the sender and the index; a piece's offset lies above them ...  \
                             */
#define TT_EPOCH_TAG_BIT 32 /* ... and then the epoch */

typedef struct tt_fabric_peer tt_fabric_peer;

typedef enum {
    TT_PACKET_OUT,
    TT_PACKET_IN,
    TT_BULK_OUT,
    TT_BULK_IN,
    TT_FETCH,
    TT_FLUSH
} tt_operation_kind;

/* One send, receive or read of the provider's, or a bulk message, whose pieces are those. */
typedef struct tt_operation {
    struct fi_context2 context; /* first, so that a completion leads back here */
    STAILQ_ENTRY(tt_operation) link;
    struct tt_operation *next_made;
    tt_operation_kind kind;
    bool is_in_use;    /* from tt_fabric_bulk until it is recycled */
    bool is_cancelled; /* a piece */
    bool is_reading;   /* a fetch that the provider has been given */
    tt_fabric_peer *peer;
    tt_send_request *request; /* finished by its completion, or NULL */
    void *data;
    tt_remote_frame frame; /* a bulk message's or a fetch's, as are the next two */
    void *descriptor;
    struct fid_mr *region;      /* if it was registered for this message alone */
    size_t handed;              /* the bytes of a bulk message that the provider has been given, */
    size_t completed;           /* and those that it has moved */
    struct tt_operation *whole; /* a piece's bulk message, or NULL */
    size_t bytes;               /* of a piece */
    tt_rdma_source source;      /* of a fetch */
    int64_t deadline;           /* until which a fetch waits for its receive */
} tt_operation;

typedef STAILQ_HEAD(tt_operations, tt_operation) tt_operations;

typedef struct tt_fabric_memory {
    struct tt_fabric_memory *next;
    char *start;
    size_t bytes;
    struct fid_mr *region;
} tt_fabric_memory;

typedef struct {
    tt_operation read;
    char *page; /* NULL if there is no need to flush */
    fi_addr_t self;
    uint32_t sink;
    tt_operations covered; /* fetches that ended before the read began; empty without a read */
    tt_operations waiting; /* those that need the next one */
    int64_t waited;
} tt_fabric_flush;

struct tt_fabric_peer {
    tt_fabric_peer *next_used;
    tt_fabric_peer *next_busy;
    int rank;
    fi_addr_t address; /* FI_ADDR_NOTAVAIL until it is known, and with it the next three */
    uint64_t key;      /* what the tags of its receives are made from */
    tt_secret proof_out;
    bool can_fetch;
    tt_secret proof_in;

    bool busy;   /* it is in the list of peers with something to send */
    bool proven; /* authenticated, in this epoch; nothing but HELLO is sent before that */
    bool broken;
    bool awaits_ack;       /* an ACK request to it is due or unanswered */
    bool must_request_ack; /* it is due */
    bool owes_ack;
    uint16_t lacks; /* for that ACK */
    uint16_t sent;
    uint16_t acknowledged;
    uint16_t received;
    int packets;           /* that the provider has */
    int64_t silent;        /* for so long it has owed a reply */
    int64_t since_request; /* for an ACK */

    uint16_t epoch;
    bool is_restarting;
    tt_remote_frame early_resume; /* one that came during the restart; otherwise zeros */
    bool has_answered;            /* with an ACK, since the last tick */
    uint16_t missing;             /* as the last one said */
    uint16_t missing_at_tick;
    uint16_t sent_at_tick;
    int suspicion; /* that what is missing has been lost */

    tt_send_queue queue;
    tt_operation *announced[TT_MESSAGE_INDICES]; /* bulk messages whose packets have gone ... */
    tt_message_set cleared;                      /* ... and those of them that may follow */
    tt_message_set posted;                       /* bulk receives that it has not been told of */

    tt_send_request *unconfirmed[TT_MESSAGE_INDICES]; /* announced, and waiting for DELIVERED ... */
    tt_message_set leaving;   /* ... or for the completion of their pieces, */
    tt_message_set confirmed; /* or only for that */
    tt_operations fetches;    /* from it: admitted, but not yet given to the provider */
    tt_message_set delivered; /* for the next DELIVERED */
};

struct tt_network {
    tt_remote *remote;
    const tt_team *team;
    tt_fabric_endpoint endpoint;
    tt_fabric_address address;
    uint64_t key;
    int64_t timeout; /* for a silent peer; 0 for none */
    bool stopped;    /* it has failed or been halted */

    tt_fabric_peer **peers; /* per rank */
    tt_fabric_peer *used;
    tt_fabric_peer *busy;

    tt_packet *packets;
    struct fid_mr *packet_region;
    tt_operation *made;
    tt_operations spare_packets;
    tt_operations spare_bulk;
    tt_operations packets_to_post; /* receives that the provider has yet to take */
    tt_operations bulk_to_post;
    size_t piece_bytes;
    size_t announcements_left; /* bounds the memory that is registered for sends */
    size_t bulk_sends_left;    /* both count pieces */
    size_t bulk_receives_left;
    bool refused;       /* the provider said "again", and may not tell when */
    bool has_new_sends; /* there is something to send that `progress` has not tried yet */

    tt_fabric_memory *host_memory;
    tt_fabric_memory gpu_memory; /* zeros until it is added */
    tt_operations unexpected;    /* fetches that are not admitted yet */
    tt_fabric_flush flush;

    tt_descriptor poller; /* watches the provider's descriptor, and the timer */
    tt_descriptor timer;
    bool timer_set;
    int64_t idle_since; /* 0 after something has moved */
    bool has_carried;   /* in this pass, more than ACKs and their requests has completed */
};

static inline bool tt_count_reached(uint16_t count, uint16_t goal)
{
    return (int16_t)(count - goal) >= 0;
}

static inline bool tt_frame_is_bulk(const tt_remote_frame *frame)
{
    return frame->bytes > TT_SHORT_BYTES;
}

/* Waiting for the receiver's word costs less than the copy that the lanes would keep. */
static inline bool tt_frame_needs_confirmation(const tt_remote_frame *frame)
{
    return frame->bytes > (32 << 10);
}

static inline bool tt_packet_is_counted(const tt_remote_frame *frame)
{
    return frame->type < TT_PACKET_HELLO || frame->type > TT_PACKET_ACK;
}

static inline unsigned tt_bulk_index(const tt_remote_frame *frame)
{
    return tt_message_index(frame->lane, frame->number);
}

/* Of a bulk message's next piece. A packet's tag is its receiver's key. */
static inline uint64_t tt_bulk_tag(uint64_t key, int sender, const tt_operation *bulk)
{
    uint64_t message = (uint64_t)(sender + 1) * TT_MESSAGE_INDICES + tt_bulk_index(&bulk->frame);
    return key ^ message ^ (uint64_t)(bulk->handed / TT_PACKET_BYTES) << TT_BULK_TAG_BITS ^
           (uint64_t)bulk->peer->epoch << TT_EPOCH_TAG_BIT;
}

static inline void tt_bulk_recycle(tt_network *network, tt_operation *operation)
{
    operation->is_in_use = false;
    STAILQ_INSERT_HEAD(&network->spare_bulk, operation, link);
}

/* ---- fabric.c. Those that give NULL have failed the communicator. ---- */

tt_secret tt_fabric_proof(const tt_network *network, int sender, const tt_fabric_address *receiver);
uint64_t tt_fabric_key(const tt_network *network, const tt_fabric_address *receiver);
tt_fabric_peer *tt_fabric_peer_of(tt_network *network, int rank);
tt_operation *tt_fabric_bulk(tt_network *network, tt_operation_kind kind, tt_fabric_peer *peer);

/* It starts at bulk->handed, which the caller advances once the provider has taken the piece. */
tt_operation *tt_fabric_next_piece(tt_network *network, tt_operation *bulk);

TT_COLD void tt_fabric_fail(tt_network *network, tutti_status status);

/* The thread's last error is the cause. */
TT_COLD void tt_fabric_break(tt_network *network, tt_fabric_peer *peer);

/* ---- send.c ---- */

void tt_fabric_learn_address(tt_network *network, tt_fabric_peer *peer, const void *address);
void tt_fabric_schedule(tt_network *network, tt_fabric_peer *peer);
void tt_fabric_request_ack(tt_network *network, tt_fabric_peer *peer);
bool tt_fabric_send(tt_network *network);

/* ---- receive.c ---- */

bool tt_fabric_post_receives(tt_network *network);
bool tt_fabric_complete(tt_network *network);
void tt_fabric_deliver(tt_network *network, tt_fabric_peer *peer, const tt_remote_frame *frame);
void tt_fabric_take_frame(tt_network *network, tt_fabric_peer *peer, const tt_remote_frame *frame,
                          const void *data);

/* ---- restart.c ---- */

/* For a positive error code: whether a new connection may help. */
bool tt_fabric_is_disconnection(int code);

/* Something was lost, as the thread's last error says. */
TT_COLD void tt_fabric_interrupt(tt_network *network, tt_fabric_peer *peer);
TT_COLD void tt_fabric_begin_restart(tt_network *network, tt_fabric_peer *peer, uint16_t epoch);

/* False while no packet may be sent. */
TT_COLD bool tt_fabric_advance_restart(tt_network *network, tt_fabric_peer *peer);
void tt_fabric_look_for_loss(tt_network *network, tt_fabric_peer *peer, int64_t elapsed);

/* ---- memory.c ---- */

tutti_status tt_fabric_add_memory(tt_network *network, const tt_network_memory *memory);
bool tt_fabric_remove_memory(tt_network *network);
void tt_fabric_release_memory(tt_network *network);
bool tt_fabric_is_on_gpu(const tt_network *network, const void *data);
tt_rdma_source tt_fabric_source_of(const tt_network *network, const void *data); /* on the GPU */

/* Sets the descriptor, for FI_SEND, FI_RECV or FI_READ. False if it has failed the communicator. */
bool tt_fabric_describe(tt_network *network, tt_operation *bulk, uint64_t access);

/* ---- fetch.c, in the order of a message's way ---- */

void tt_fabric_take_source(tt_network *network, tt_fabric_peer *peer, const tt_packet *packet);
int64_t tt_fabric_time_to_admit(tt_network *network); /* INT64_MAX if none waits */
bool tt_fabric_admit_fetches(tt_network *network);
bool tt_fabric_fetch(tt_network *network, tt_fabric_peer *peer);
void tt_fabric_end_fetch(tt_network *network, tt_operation *fetch);

/* ---- flush.c ---- */

bool tt_fabric_begin_flush(tt_network *network);
void tt_fabric_end_flush(tt_network *network);
bool tt_fabric_is_flushing(const tt_network *network);
void tt_fabric_time_flush(tt_network *network, int64_t elapsed);

/* ---- wait.c: sleep, and silent peers ---- */

tutti_status tt_fabric_wait_open(tt_network *network);
bool tt_fabric_may_sleep(tt_network *network);
void tt_fabric_tick(tt_network *network, int64_t elapsed);
bool tt_fabric_release_idle(tt_network *network);
int tt_fabric_undelivered(tt_network *network);

#endif
