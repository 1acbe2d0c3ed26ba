/* A network transport moves frames between this rank and ranks on other machines: TCP or libfabric.
 *
 * It delivers each frame once, in any order. The lanes (transport/remote.h) do the ordering,
 * matching and flow control: a frame that has been posted always finds room at its receiver, so a
 * transport never leaves one unread. A peer has at most a full window of pending sends in each
 * lane, and a credit frame.
 *
 * If frames may have been lost, both ends move to a new epoch: they drop all that is under way
 * between them, and call tt_remote_restart. The lanes then send again what is missing.
 *
 * One thread at a time is inside a transport's functions, and calls back only from there: the
 * rank's own thread during a call, and between calls the progress thread or one that moves tagged
 * messages. No function blocks. */
#ifndef TT_TRANSPORT_NETWORK_H
#define TT_TRANSPORT_NETWORK_H

#include "control/team.h"
#include "plan/planner.h"
#include "transport/frame.h"

#define TT_NETWORK_ADDRESS_BYTES 120

typedef struct tt_remote tt_remote;

/* It and its data must not change until the transport sets `finished`. */
typedef struct tt_send_request {
    struct tt_send_request *next; /* for tt_send_queue */
    tt_remote_frame frame;
    const void *data; /* frame.bytes long */
    int peer;

    bool is_zcopy;   /* the user's buffer; other data is in memory that lasts until `close` */
    bool whole;      /* its call has a single round */
    uint8_t earlier; /* messages that the proxy has under way before it, in one step of its lane */
    bool finished;   /* see tt_remote_finish */
} tt_send_request;

typedef struct {
    tt_send_request *first;
    tt_send_request *last;
} tt_send_queue;

static inline void tt_send_queue_add(tt_send_queue *queue, tt_send_request *request)
{
    request->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = request;
    queue->last = request;
}

typedef struct tt_network tt_network;

typedef struct {
    tt_remote *remote; /* for the callbacks */
    const tt_team *team;
    const tt_settings *settings; /* lasts only for `open` */
    const char *near;            /* the GPU's PCI name, or NULL without one; likewise */
    size_t message_bytes;        /* no frame has more data */
} tt_network_options;

/* Memory that many messages are sent from and received into. It lasts until `halt` or `close`. */
typedef struct {
    char *start;
    size_t bytes;
    /* The rest is for GPU memory, which no core may touch. */
    bool is_on_gpu;
    int gpu;    /* its index in CUDA */
    int dmabuf; /* a descriptor for just this memory, or -1; the caller closes it afterwards */
    /* NULL if kernels see a NIC's writes once these are complete. Otherwise a page of the same GPU,
     * in the same dmabuf just after the memory, whose reading by the NIC flushes them. */
    char *flush_page;
} tt_network_memory;

typedef enum { TT_GPUDIRECT_UNKNOWN, TT_GPUDIRECT_NO, TT_GPUDIRECT_YES } tt_gpudirect;

/* Only frames with more data than this are sent from, or received into, GPU memory. */
#define TT_GPUDIRECT_ABOVE_BYTES 8192

typedef struct {
    const char *name; /* as TUTTI_TRANSPORT spells it */
    tt_network_costs costs;

    /* `address` is zeroed, and peers get it from tt_remote_address. */
    tutti_status (*open)(const tt_network_options *options, tt_network **network,
                         unsigned char address[TT_NETWORK_ADDRESS_BYTES]);

    /* Connects on first use. It may delay the send until `progress`, to batch several. */
    void (*post)(tt_network *network, tt_send_request *request);

    /* Sends and receives what it can. `awaited` is a hint: the peer whose message is needed next,
     * or -1. Others may be put off for a few calls, but never with -1. True if anything moved. */
    bool (*progress)(tt_network *network, int awaited);

    /* True if new work for `progress` will make the watched descriptor readable, or will come with
     * tt_remote_notify. */
    bool (*may_sleep)(tt_network *network);

    /* About every 50 ms, for retries and deadlines. `elapsed` leaves out time in which this process
     * was stopped. */
    void (*tick)(tt_network *network, int64_t elapsed);

    /* After each tick of an idle communicator: gives up what it can get back on demand. True once
     * it needs no more ticks. They resume with the next call, event or notification. */
    bool (*release)(tt_network *network);

    /* A peer to which a finished frame may still be on its way, or -1. Peers that are gone or
     * broken do not count. */
    int (*undelivered)(tt_network *network);

    /* The communicator has failed. No buffer is touched again; `release` and `close` follow. */
    void (*halt)(tt_network *network);

    /* With or without `halt` before. Credit frames may still be unfinished. */
    void (*close)(tt_network *network);

    /* These three are NULL in a transport without RDMA. */

    /* Why the NIC cannot reach the memory of the GPU with this PCI name, or NULL if it may. */
    const char *(*gpudirect_obstacle)(tt_network *network, const char *gpu);

    /* Registers it once for all its messages. A failure leaves the transport usable. GPU memory
     * makes the provider call CUDA. */
    tutti_status (*add_memory)(tt_network *network, const tt_network_memory *memory);

    /* Undoes every `add_memory`, once no message is in that memory. False if it cannot. */
    bool (*remove_memory)(tt_network *network);

    /* After GPU memory was added: whether frames to the peer may be sent from it. It is unknown
     * until the peer's address has come, which this asks for. */
    tt_gpudirect (*gpudirect_to)(tt_network *network, int peer);
} tt_network_ops;

/* ---- Callbacks ---- */

/* Sets the descriptor that the progress thread polls, level-triggered, while the rank sleeps or is
 * between calls. -1 must come before it is closed or replaced. False, with errno set, on failure.
 */
bool tt_remote_watch(tt_remote *remote, int descriptor);

/* Any thread, until `close` returns: `progress` will run soon, and see what this thread stored. */
void tt_remote_notify(tt_remote *remote);

/* NULL until the peer has opened its transport; ask again in `progress`, and at least every tick.
 */
const unsigned char *tt_remote_address(tt_remote *remote, int peer);

/* The transport no longer needs the request and its data. Unless it is lost, the frame will arrive
 * without more calls of `progress` on this side. */
void tt_remote_finish(tt_remote *remote, tt_send_request *request);

/* The same, for a message that is known to have been delivered. The lanes then keep no copy. */
void tt_remote_confirm(tt_remote *remote, tt_send_request *request);

/* Acknowledges what has come from the peer, if no other frame has. */
void tt_remote_send_ack(tt_remote *remote, int peer);

/* True if the peer lacks none of this rank's messages, or no longer needs them. Otherwise asks it
 * for an acknowledgement, which must come within the timeout. */
bool tt_remote_await_acks(tt_remote *remote, int peer);

/* The transport has forgotten all requests for the peer and all frames that it was receiving, and
 * will admit none that the peer posted before its own restart. Posts a frame. */
TT_COLD void tt_remote_restart(tt_remote *remote, int peer);

/* The peer has closed its transport, so it needs nothing more. */
void tt_remote_note_closed(tt_remote *remote, int peer);

/* Validates the header of a frame from an authenticated peer, and says where its data goes. False,
 * after a break or a fault, if the frame is invalid or memory is short. */
bool tt_remote_admit(tt_remote *remote, int peer, const tt_remote_frame *frame, void **buffer);

/* The same for data that this rank's NIC will fetch, and whose buffer may therefore lie in the GPU
 * memory that was added. */
bool tt_remote_admit_rdma(tt_remote *remote, int peer, const tt_remote_frame *frame, void **buffer);

/* Whether the rank has asked for this message. If not, admitting it now takes a buffer of the
 * lane's, from which the data must be copied. An invalid frame counts as asked for. */
bool tt_remote_is_expected(tt_remote *remote, int peer, const tt_remote_frame *frame);

/* Follows tt_remote_admit once the data is in place. True if the rank was waiting for this frame;
 * reading no further for now may then save the next message a copy. */
bool tt_remote_deliver(tt_remote *remote, int peer, const tt_remote_frame *frame);

/* The peer cannot be reached, or breaks the protocol. Unless it turns out to have died or left, the
 * communicator fails with this cause. Pending sends may never finish. */
TT_COLD TT_PRINTF(3) void tt_remote_break(tt_remote *remote, int peer, const char *format, ...);

/* How long a peer may leave this rank without an answer, or 0 for ever. The margin lets the control
 * mesh report a silent rank first, since it knows more. */
static inline int64_t tt_network_timeout(const tt_settings *settings)
{
    return settings->peer_timeout ? settings->peer_timeout + 2 * TT_SECOND : 0;
}

/* This process has run out of something. The thread's last error says what. */
TT_COLD void tt_remote_fail(tt_remote *remote, tutti_status status);

/* ---- The transports ---- */

extern const tt_network_ops tt_network_tcp;

/* Fills in what other ranks need to know of this machine's NICs, without loading libfabric. */
void tt_transport_describe_nics(bool loopback_only, struct tt_peer_info *info);

/* TUTTI_ERR_UNSUPPORTED if the settings ask for one that cannot be had. */
tutti_status tt_network_select(const tt_network_options *options, const tt_network_ops **type);

/* What this pass of `progress` has moved is only the network's own, such as a request for an
 * acknowledgement. Those are repeated while a peer is stopped, and must not end a call's stall. */
void tt_remote_note_no_traffic(tt_remote *remote);

#endif
