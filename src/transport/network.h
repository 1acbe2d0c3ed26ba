/* A carrier moves frames between this rank and ranks on other machines: TCP, or libfabric.
 *
 * It delivers each frame once, in any order. Order, matching and flow control are the lanes'
 * (transport/remote.h): a frame that has been posted always finds room at its receiver, so a
 * carrier never has to leave one unread. At most 2 * TT_REMOTE_WINDOW + 1 parcels to a peer are
 * unfinished.
 *
 * One thread at a time is inside a carrier's functions, and calls back only from there. That is the
 * rank's own thread during a call, and a background thread between calls, so progress never stops
 * for long. No function blocks. */
#ifndef TT_TRANSPORT_NETWORK_H
#define TT_TRANSPORT_NETWORK_H

#include "control/team.h"
#include "plan/planner.h"
#include "transport/frame.h"

#define TT_REMOTE_WINDOW 32
#define TT_NETWORK_ADDRESS_BYTES 120

typedef struct tt_remote tt_remote;

/* A frame on its way out. It and its data stay as they are until the carrier sets `finished`. */
typedef struct tt_send_request {
    struct tt_send_request *next; /* for the carrier's queues */
    tt_remote_frame frame;
    const void *data; /* frame.bytes long */
    int peer;
    uint8_t memory; /* tutti_memory: where `data` is; the host, unless `moves_gpu_memory` */
    bool is_zcopy;  /* the caller's buffer; other data is in memory that lasts until `close` */
    bool whole;     /* its call has a single round */
    bool finished;  /* see tt_remote_finish */
} tt_send_request;

/* Where a frame's data must go. */
typedef struct {
    void *data;
    uint8_t memory; /* as in tt_send_request */
    bool is_zcopy;
} tt_receive_buffer;

typedef struct tt_network tt_network;

typedef struct {
    tt_remote *remote; /* for the calls back */
    const tt_team *team;
    const tt_settings *settings; /* lasts only for `open` */
    const char *near;            /* as in tt_service_options; likewise */
    size_t message_bytes;        /* no frame has more data */
} tt_network_options;

typedef struct {
    const char *name; /* as TUTTI_TRANSPORT spells it */
    tt_network_costs costs;
    bool moves_gpu_memory;

    /* `address` is zeroed, and peers get it from tt_remote_address. */
    tutti_status (*open)(const tt_network_options *options, tt_network **network,
                         unsigned char address[TT_NETWORK_ADDRESS_BYTES]);

    /* Connects on first use. It may hold the parcel back until `progress`, to send several at once.
     */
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

    /* A peer that might still miss a finished message if this process ended now, or -1. Peers that
     * are gone or broken do not count. */
    int (*undelivered)(tt_network *network);

    /* The communicator has failed. No parcel or berth is touched after this; only `close` follows.
     */
    void (*halt)(tt_network *network);

    /* With or without `halt` before. Credit frames may still be unfinished. */
    void (*close)(tt_network *network);
} tt_network_ops;

/* ---- What a carrier calls. ---- */

/* Sets the descriptor that the progress thread polls, level-triggered, while the rank sleeps or is
 * between calls. -1 must come before it is closed or replaced. False, with errno set, on failure.
 */
bool tt_remote_watch(tt_remote *remote, int descriptor);

/* Any thread, until `close` returns: `progress` will run soon, and see what this thread stored. */
void tt_remote_notify(tt_remote *remote);

/* NULL until the peer has opened its carrier; ask again in `progress`, and at least every tick. */
const unsigned char *tt_remote_address(tt_remote *remote, int peer);

/* The parcel and its data are no longer needed, and it will arrive without more calls of `progress`
 * on this side. */
void tt_remote_finish(tt_remote *remote, tt_send_request *request);

/* A frame has come from a rank of the job, who has proved the secret. Checks all of it, and says
 * where its data goes. False, with the link broken, if the frame is invalid or memory is short. */
bool tt_remote_admit(tt_remote *remote, int peer, const tt_remote_frame *frame,
                     tt_receive_buffer *buffer);

/* Follows every admission, once the data is in its berth. True if the rank was waiting for just
 * this; reading no further for now may then save the next message a copy. */
bool tt_remote_deliver(tt_remote *remote, int peer, const tt_remote_frame *frame);

/* Frames to or from the peer are lost, or it cannot be reached. Unless the peer turns out to have
 * died or left, the communicator fails with this cause. Unfinished parcels may stay so. */
TT_COLD TT_PRINTF(3) void tt_remote_break(tt_remote *remote, int peer, const char *format, ...);

/* This process has run out of something. The thread's last error says what. */
TT_COLD void tt_remote_fail(tt_remote *remote, tutti_status status);

/* ---- The carriers. transport/select.c picks one. ---- */

extern const tt_network_ops tt_network_tcp;

/* Whether this machine has a working card of a network that is made for RDMA. Cheap. */
bool tt_transport_sees_rdma(void);

/* TUTTI_ERR_UNSUPPORTED if the settings ask for one that cannot be had. */
tutti_status tt_network_select(const tt_network_options *options, const tt_network_ops **type);

#endif
