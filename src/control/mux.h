/* A socket that carries the frames of several control connections (control/conn.h), so that a
 * process needs the same few sockets however many communicators it has. Everything here needs the
 * control loop's lock.
 *
 * A shared socket carries frames only from the process that dialled it; replies take the socket
 * that the other process has dialled. So nothing lies unread at the caller, and if it dies, its
 * kernel closes the socket in good order. A firewall can reset a socket, but cannot do that, and
 * this is how a death is told from a partition. */
#ifndef TT_CONTROL_MUX_H
#define TT_CONTROL_MUX_H

#include "base/buffer.h"
#include "base/loop.h"
#include "net/dial.h"

#define TT_MUX_BUCKETS 32

typedef enum {
    TT_MUX_DATA,
    TT_MUX_OPEN,   /* from the end that dialled */
    TT_MUX_ACCEPT, /* answers an open */
    TT_MUX_HOLD,   /* the answer will come later */
    TT_MUX_CLOSE,  /* also refuses an open */
    TT_MUX_HEARTBEAT
} tt_mux_frame_type;

typedef struct {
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
    tt_buffer out;
    size_t received;
    size_t queued;
    size_t sent;
    uint64_t reads;             /* counts those that brought something */
    int64_t heartbeat_interval; /* 0 sends none */
    int64_t idle_for;
    int64_t held_until; /* nothing is written before this time */

    int write_error; /* which the next read would no longer report */
    bool closing;
    bool lingers;       /* while closing, until the other end has closed too */
    const void *closer; /* the endpoint that last closed a connection on it */
} tt_mux;

/* Takes over the socket. NULL, with an error set, if it fails. */
tt_mux *tt_mux_create(tt_socket *socket, bool dialled, bool tls, const tt_contact *contact);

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
 * end to close too: otherwise that end's next frame causes a reset, which may discard ours. */
void tt_mux_close(tt_mux *mux, bool lingers);

/* Whether any with this `closer` still has something to send, or is lingering. */
bool tt_mux_is_draining(const void *closer);

/* ---- What it calls in conn.c ---- */

void tt_conn_on_frame(tt_mux *mux, const tt_mux_header *header, const unsigned char *bytes);
void tt_conn_on_no_memory(tt_mux *mux);

/* `error` is 0 if the other end closed the socket in good order. */
void tt_conn_on_end(tt_mux *mux, int error);

#endif
