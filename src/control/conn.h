/* Control connections between machines, which carry messages in order and exactly once, also across
 * resets. They belong to an endpoint: a bootstrap root, its client, or one rank's end of a control
 * mesh.
 *
 * An endpoint's callbacks are handlers of the control loop, and all functions here need that loop's
 * lock, unless they say otherwise. */
#ifndef TT_CONTROL_CONN_H
#define TT_CONTROL_CONN_H

#include "control/codec.h"
#include "control/mux.h"

typedef struct tt_endpoint tt_endpoint;
typedef struct tt_conn tt_conn;

/* What an endpoint listens and dials with. */
typedef struct {
    tt_secret secret;
    bool needs_key; /* as in tt_service_options */
    bool loopback_only;
    bool tls;
} tt_credentials;

/* Who is calling. It keeps its layout in every version, so that a rank of another can be named. */
typedef struct {
    uint64_t id[2];
    uint64_t session;
    int64_t rank;
} tt_greeting;

typedef struct {
    tt_code_fn *code; /* of its messages */
    /* The connection was dialled, or accepted with `conn->greeting`. */
    void (*connected)(tt_endpoint *endpoint, tt_conn *conn);
    /* False if the bytes are no valid message, which ends the connection. */
    bool (*received)(tt_endpoint *endpoint, tt_conn *conn, const unsigned char *bytes,
                     size_t length);
    /* The connection is freed after this. TT_DIAL_CONNECTED means that the other end hung up. */
    void (*ended)(tt_endpoint *endpoint, tt_conn *conn, tt_dial_outcome outcome, const char *why);
    /* As in tt_handler, while the endpoint is active. */
    void (*tick)(tt_endpoint *endpoint, int64_t elapsed);
    /* Optional: as in tt_service_options. */
    void (*mismatched)(tt_endpoint *endpoint, const tt_greeting *greeting, const char *message);
} tt_endpoint_ops;

/* Starts as zeros, but for the first three fields. */
struct tt_endpoint {
    const tt_endpoint_ops *ops;
    tt_credentials credentials;
    bool holding; /* see tt_endpoint_hold */

    bool out_of_memory; /* a message has been lost for that reason */
    tt_conn *conns;
    tt_conn *closed; /* freed later, since a caller may be iterating over them */
    tt_service *service;
    tt_contact contact;
    tt_handler handler;
};

struct tt_conn {
    tt_conn *next;         /* still valid after the connection is closed */
    tt_endpoint *endpoint; /* NULL once it is closed */
    tt_greeting greeting;
    bool dialled;
    bool connected;
    bool ended_in_order; /* the other end closed it, and nothing reset it */

    /* For its endpoint. */
    int rank;
    int role;
    void *user;
    bool has_received;

    /* For conn.c. */
    struct tt_mux *mux;
    LIST_ENTRY(tt_conn) mux_link;
    uint32_t id;
    tt_contact contact; /* that it dials; else only the service that was called */
    int64_t timeout;
    int64_t retry_after;
    int64_t waited; /* for the answer on a reused socket */
    bool is_shared;
    bool is_dropped;
    bool reuses_socket;
    bool is_held; /* on such a socket, the peer has said that it will answer later */
    tt_dial *dial;
    tt_handler timer;
    uint64_t reads_seen;
    tt_conn *next_closed;
};

/* The connections that the endpoint knows of. Any of them may be closed meanwhile. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `conn` is being declared. */
#define TT_EACH_CONN(conn, of)                                                                     \
    for (tt_conn *conn = (of)->conns; conn; conn = conn->next)                                     \
        if (conn->endpoint && (conn->dialled || conn->connected))
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- Endpoints ---- */

/* Comes first. `name` and `port` may be 0, as in tt_service_options. */
tutti_status tt_endpoint_listen(tt_endpoint *endpoint, uint64_t name, int port,
                                tt_contact *contact);

/* While `holding`, incoming connections wait, and no callback reports them. */
void tt_endpoint_hold(tt_endpoint *endpoint, bool holding);

/* As tt_handler_set_period. An endpoint with ticks is active. */
static inline void tt_endpoint_set_period(tt_endpoint *endpoint, int64_t period)
{
    tt_handler_set_period(&endpoint->handler, period);
}

static inline bool tt_endpoint_is_active(const tt_endpoint *endpoint)
{
    return endpoint->handler.period != 0;
}

/* Any thread, without the lock: an active endpoint soon gets a tick. */
static inline void tt_endpoint_wake(tt_endpoint *endpoint)
{
    tt_handler_wake(&endpoint->handler);
}

/* Turns `out_of_memory` into this thread's last error. */
tutti_status tt_endpoint_take_error(tt_endpoint *endpoint);

/* Closes all its connections, and waits up to `timeout` for their messages to be delivered; after
 * a reset, up to 2 s longer. */
void tt_endpoint_hang_up(tt_endpoint *endpoint, int64_t timeout);

/* After that: closes the sockets that still wait for the other end's confirmation. */
void tt_endpoint_stop_lingering(tt_endpoint *endpoint);

/* Not from a callback. After this none runs, and the endpoint can be freed. */
void tt_endpoint_end(tt_endpoint *endpoint);

/* ---- Connections ---- */

/* NULL, with an error set, if it could not begin. With `timeout` 0 it keeps trying until the
 * contact's service exists and answers. With `is_shared`, it uses the same socket as this process's
 * other such connections to that process, and the end that accepts must send no message. */
tt_conn *tt_conn_dial(tt_endpoint *endpoint, const tt_contact *contact, tt_greeting greeting,
                      int64_t timeout, bool is_shared);

/* For one that is not connected yet: what has come of each address so far. */
void tt_conn_describe(const tt_conn *conn, char *text, size_t capacity);

/* Both do nothing unless it is connected. A posted message may wait for the next tick. */
void tt_conn_send(tt_conn *conn, const void *message);
void tt_conn_post(tt_conn *conn, const void *message);

/* Hands what was sent to the kernel now, so that it arrives even if this process is killed. */
void tt_conn_flush(tt_conn *conn);

/* The bytes that wait for room in its socket. */
size_t tt_conn_backlog(const tt_conn *conn);

/* Heartbeats belong to the socket, so they cost the same for any number of connections. The end
 * that dialled asks for them, and the other asks whether anything has come since it last asked. */
void tt_conn_keep_alive(tt_conn *conn, int64_t interval);
bool tt_conn_take_heartbeat(tt_conn *conn);

/* What was sent is still delivered. No callback follows. Takes NULL. */
void tt_conn_close(tt_conn *conn);

/* The same for a peer that is not expected to answer, so nothing waits for it. */
void tt_conn_drop(tt_conn *conn);

/* ---- Between conn.c and endpoint.c ---- */

void tt_conn_accept(tt_conn *conn);
tt_mux_options tt_endpoint_mux_options(const tt_endpoint *endpoint);
bool tt_service_is_endpoint(const tt_service_options *service);

#endif
