/* A socket that carries the frames of several control connections (control/conn.h), so that a
 * process needs the same few sockets however many communicators it has. Everything here needs the
 * control loop's lock.
 *
 * A shared socket carries frames only from the process that dialled it; replies take the socket
 * that the other process has dialled. So nothing lies unread at the caller, and if it dies, its
 * kernel closes the socket in good order. A firewall can reset a socket, but cannot do that, and
 * this is how a death is told from a partition. A reset loses nothing: see control/resume.h. */
#ifndef TT_CONTROL_MUX_H
#define TT_CONTROL_MUX_H

#include "base/buffer.h"
#include "control/resume.h"

#define TT_MUX_BUCKETS 32

typedef enum {
    TT_MUX_DATA,
    TT_MUX_OPEN,   /* from the end that dialled */
    TT_MUX_ACCEPT, /* answers an open */
    TT_MUX_HOLD,   /* the answer will come later */
    TT_MUX_CLOSE,  /* also refuses an open */
    TT_MUX_HEARTBEAT,
    TT_MUX_CONTACT,  /* the dialler's first frame: where its tt_resume listens */
    TT_MUX_CAUGHT_UP /* follows what was resent; `conn` is the receiver's tt_resume_point serial */
} tt_mux_frame_type;

typedef struct tt_mux_header {
    uint32_t type; /* tt_mux_frame_type */
    uint32_t conn;
    uint64_t bytes;    /* that follow */
    uint64_t reply_to; /* the `name` of the socket that it is for, if that is another; else 0 */
} tt_mux_header;

typedef struct tt_mux {
    tt_handler handler;
    LIST_ENTRY(tt_mux) link;
    tt_socket *socket; /* NULL once it has ended */
    bool dialled;
    bool tls;
    tt_contact contact; /* that was dialled; else only the port that was called */
    uint64_t name;      /* the same at both ends */
    uint64_t process;   /* the other end's tt_mux_process, once it has said it; else 0 */
    bool reusable;      /* new connections to that contact may use it */

    LIST_HEAD(, tt_conn) conns[TT_MUX_BUCKETS]; /* by their ids */
    int conn_count;
    uint32_t last_id; /* of the last connection that was opened, or refused */

    tt_buffer in;
    tt_buffer out; /* begins with bytes that were sent, and may be needed again */
    size_t received;
    size_t queued;
    size_t sent;
    uint64_t reads;             /* counts those that brought something */
    int64_t heartbeat_interval; /* 0 sends none */
    int64_t idle_for;
    int64_t held_until; /* nothing is written before this time */

    int write_error; /* which the next read would no longer report */
    bool has_sent_data;
    bool closing;
    bool lingers;       /* while closing, until the other end has closed too */
    uint64_t closed_on; /* its tt_resume_point serial when it began to close */
    const void *closer; /* the endpoint that last closed a connection on it */
    tt_resume resume;
} tt_mux;

typedef struct tt_mux_options {
    bool dialled;
    tt_contact contact;        /* as in tt_mux */
    const tt_service *service; /* of this end, at `own_contact` */
    const tt_contact *own_contact;
    const tt_secret *secret; /* that the socket has proved */
    bool tls;
    bool loopback_only;
} tt_mux_options;

/* Takes over the socket. NULL, with an error set, if it fails. */
tt_mux *tt_mux_create(tt_socket *socket, const tt_mux_options *options);

/* A reusable one that leads to the contact's process, or NULL. */
tt_mux *tt_mux_find(const tt_contact *contact, bool tls);

/* A random name for this process, or 0. */
uint64_t tt_mux_process(void);

/* For a frame that replies to one from `mux`: gives the socket to send it on, and addresses it. */
tt_mux *tt_mux_route_reply(tt_mux *mux, tt_mux_header *header);

/* Queues a frame and returns where its bytes go, or NULL if memory is short. An urgent frame is
 * sent when the running handler returns, and another at the next tick. */
void *tt_mux_queue(tt_mux *mux, tt_mux_header header, bool urgent);
void tt_mux_flush(tt_mux *mux);

static inline size_t tt_mux_backlog(const tt_mux *mux)
{
    return mux->queued - mux->sent;
}

/* Sends a heartbeat whenever nothing else has been sent for this long, or for a shorter interval
 * that was asked for before. */
void tt_mux_keep_alive(tt_mux *mux, int64_t interval);

/* For one without connections. What is queued is still sent. With `lingers`, it waits for the other
 * end to close too, which alone shows that a reset has discarded nothing. */
void tt_mux_close(tt_mux *mux, bool lingers);

/* Whether any with this `closer` still has something to send, or is lingering. */
bool tt_mux_is_draining(const void *closer);

/* Whether any of those is closing, and has been broken since it began to. */
bool tt_mux_is_resuming(const void *closer);

/* Those that are closing no longer wait for the other end. */
void tt_mux_stop_lingering(const void *closer);

/* ---- For resume.c ---- */

/* Whether it has connections, or their last messages may have yet to arrive. */
static inline bool tt_mux_is_needed(const tt_mux *mux)
{
    return mux->closing ? mux->lingers && mux->has_sent_data : mux->conn_count > 0;
}

/* Ends it and its connections. `error` is as in tt_conn_on_end. */
void tt_mux_fail(tt_mux *mux, int error);

/* ---- What it calls in conn.c ---- */

void tt_conn_on_frame(tt_mux *mux, const tt_mux_header *header, const unsigned char *bytes);
void tt_conn_on_no_memory(tt_mux *mux);

/* `error` is 0 if the other end closed the socket in good order. */
void tt_conn_on_end(tt_mux *mux, int error);

#endif
