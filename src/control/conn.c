/* A connection is opened on a socket with a request and an answer. These and its close are
 * signed with the endpoint's secret, since the socket may have been dialled for another
 * communicator. */
#include "control/conn.h"

#include <errno.h>
#include <stdio.h>

#include "net/handshake.h"

#define FIRST_RETRY TT_MILLISECOND
#define LONGEST_RETRY (250 * TT_MILLISECOND)
/* Without an answer by then, a reused socket may be broken, and a new one is dialled. */
#define REUSE_TIMEOUT (3 * TT_SECOND)
/* On a reused socket the answer may come by another, which this process may just be closing. So
 * the request is repeated, at intervals that grow. */
#define FIRST_REPEAT (50 * TT_MILLISECOND)
#define LONGEST_REPEAT TT_SECOND

_Static_assert(sizeof(tt_greeting) <= TT_GREETING_BYTES, "a greeting fits a dial");

/* What is signed. */
typedef struct {
    uint32_t type; /* tt_mux_frame_type */
    uint32_t id;
    uint64_t service;
    uint64_t process; /* the signer's tt_mux_process */
    tt_greeting greeting;
} open_claim;

typedef struct {
    open_claim claim;
    unsigned char signature[TT_SIGNATURE_BYTES];
} open_frame;

/* ---- Connections on their sockets ---- */

static tt_conn *find_conn(const tt_mux *mux, uint32_t id)
{
    tt_conn *conn = LIST_FIRST(&mux->conns[id % TT_MUX_BUCKETS]);
    while (conn && conn->id != id)
        conn = LIST_NEXT(conn, mux_link);
    return conn;
}

static void attach(tt_conn *conn, tt_mux *mux, uint32_t id)
{
    conn->mux = mux;
    conn->id = id;
    LIST_INSERT_HEAD(&mux->conns[id % TT_MUX_BUCKETS], conn, mux_link);
    mux->conn_count++;
}

static open_claim claim_of(const tt_conn *conn, tt_mux_frame_type type)
{
    return (open_claim){type, conn->id, conn->contact.service, tt_mux_process(), conn->greeting};
}

/* The service's secret may have been bound to the key since the endpoint was made. */
static const tt_secret *secret_of(const tt_conn *conn)
{
    const tt_endpoint *endpoint = conn->endpoint;
    return conn->dialled ? &endpoint->credentials.secret
                         : &tt_service_find(endpoint->contact.port, conn->contact.service)->secret;
}

static void *queue_frame(tt_conn *conn, tt_mux_frame_type type, size_t bytes, bool urgent)
{
    tt_mux_header header = {type, conn->id, bytes};
    tt_mux *mux = type == TT_MUX_DATA ? conn->mux : tt_mux_route_reply(conn->mux, &header);
    void *room = tt_mux_queue(mux, header, urgent);
    conn->endpoint->out_of_memory |= !room;
    return room;
}

/* False, with an error set, if it cannot sign. */
static bool send_signed(tt_conn *conn, tt_mux_frame_type type)
{
    open_frame frame = {claim_of(conn, type)};
    if (!tt_socket_sign(conn->mux->socket, secret_of(conn), &frame.claim, sizeof frame.claim,
                        frame.signature))
        return false;
    void *room = queue_frame(conn, type, sizeof frame, true);
    if (room)
        memcpy(room, &frame, sizeof frame);
    return true;
}

static bool is_signed(const tt_mux *mux, const open_frame *frame, const tt_secret *secret)
{
    return tt_socket_verify(mux->socket, secret, &frame->claim, sizeof frame->claim,
                            frame->signature);
}

static bool is_from_peer(const tt_conn *conn, tt_mux_frame_type type, const open_frame *frame)
{
    open_claim expected = claim_of(conn, type);
    expected.process = frame->claim.process;
    return memcmp(&expected, &frame->claim, sizeof expected) == 0 &&
           is_signed(conn->mux, frame, secret_of(conn));
}

static void detach(tt_conn *conn, bool tells_peer)
{
    tt_mux *mux = conn->mux;
    if (!mux)
        return;
    if (tells_peer && mux->conn_count > 1 && mux->socket) {
        send_signed(conn, TT_MUX_CLOSE);
        tt_mux_flush(mux);
    }
    conn->mux = NULL;
    LIST_REMOVE(conn, mux_link);
    /* What other connections queue from now on is nothing to wait for. */
    bool is_delivered = mux->conn_count > 1 && tt_mux_backlog(mux) == 0;
    mux->closer = conn->is_dropped || is_delivered ? NULL : conn->endpoint;
    if (--mux->conn_count == 0)
        tt_mux_close(mux, conn->connected && !conn->is_dropped);
}

void tt_conn_close(tt_conn *conn)
{
    if (!conn || !conn->endpoint)
        return;
    tt_endpoint *endpoint = conn->endpoint;
    tt_dial_end(conn->dial);
    conn->dial = NULL;
    tt_handler_stop(&conn->timer);
    detach(conn, true);

    tt_conn **link = &endpoint->conns;
    while (*link != conn)
        link = &(*link)->next;
    *link = conn->next;
    conn->endpoint = NULL;
    conn->next_closed = endpoint->closed;
    endpoint->closed = conn;
    tt_endpoint_wake(endpoint);
}

void tt_conn_drop(tt_conn *conn)
{
    conn->is_dropped = true;
    tt_conn_close(conn);
}

static void end(tt_conn *conn, tt_dial_outcome outcome, const char *why)
{
    tt_endpoint *endpoint = conn->endpoint;
    tt_conn_close(conn);
    if (conn->dialled || conn->connected)
        endpoint->ops->ended(endpoint, conn, outcome, why);
}

/* ---- Opening ---- */

static void await_repeat(tt_conn *conn)
{
    int64_t pause = TT_MIN(conn->waited / 2 + FIRST_REPEAT, LONGEST_REPEAT);
    conn->waited += pause;
    tt_handler_set_timer(&conn->timer, pause);
}

static bool is_repeat_due(const tt_conn *conn)
{
    int64_t timeout = conn->timeout ? TT_MIN(conn->timeout, REUSE_TIMEOUT) : REUSE_TIMEOUT;
    return conn->reuses_socket && (conn->is_held || conn->waited < timeout);
}

static void send_open(tt_conn *conn, tt_mux *mux)
{
    attach(conn, mux, ++mux->last_id);
    conn->is_held = false;
    conn->waited = 0;
    if (conn->reuses_socket)
        await_repeat(conn);
    else if (conn->timeout)
        tt_handler_set_timer(&conn->timer, conn->timeout);
    if (!send_signed(conn, TT_MUX_OPEN))
        end(conn, TT_DIAL_FAILED, tutti_last_error());
}

static void on_dialled(void *context, const tt_dial_result *result)
{
    tt_conn *conn = context;
    const tt_endpoint *endpoint = conn->endpoint;
    if (!result->socket) {
        end(conn, result->outcome, result->message);
        return;
    }
    tt_dial_end(conn->dial);
    conn->dial = NULL;
    tt_mux_options options = tt_endpoint_mux_options(endpoint);
    options.dialled = true;
    options.contact = conn->contact;
    tt_mux *mux = tt_mux_create(result->socket, &options);
    if (!mux) {
        end(conn, TT_DIAL_FAILED, tutti_last_error());
        return;
    }
    send_open(conn, mux);
}

static tutti_status dial_socket(tt_conn *conn)
{
    const tt_credentials *credentials = &conn->endpoint->credentials;
    tt_dial_options options = {.contact = conn->contact,
                               .secret = credentials->secret,
                               .tls = credentials->tls,
                               .loopback_only = credentials->loopback_only,
                               .waits_for_service = conn->timeout == 0,
                               .timeout = conn->timeout,
                               .greeting = &conn->greeting,
                               .greeting_bytes = sizeof conn->greeting,
                               .done = on_dialled,
                               .context = conn};
    return tt_dial_start(&options, &conn->dial);
}

/* The socket has ended or fallen silent before an answer came, or the service is not there. */
static void fail_to_open(tt_conn *conn, tt_dial_outcome outcome)
{
    detach(conn, outcome != TT_DIAL_REFUSED);
    if (conn->timeout == 0 || (conn->reuses_socket && outcome != TT_DIAL_REFUSED)) {
        conn->retry_after = TT_MIN(conn->retry_after * 3 / 2 + FIRST_RETRY, LONGEST_RETRY);
        tt_handler_set_timer(&conn->timer, conn->retry_after);
        return;
    }
    char contact[TT_CONTACT_TEXT_BYTES];
    char why[2 * TT_CONTACT_TEXT_BYTES];
    snprintf(why, sizeof why, "tried %s (%s)", tt_contact_describe(&conn->contact, contact),
             outcome == TT_DIAL_REFUSED ? "the process there is not, or no longer, in this job"
                                        : "connected, but no answer");
    end(conn, outcome, why);
}

/* The wait for an answer is over, or it is time for an attempt or a repetition. */
static void on_timer(void *owner)
{
    tt_conn *conn = owner;
    const tt_endpoint *endpoint = conn->endpoint;
    if (conn->mux && is_repeat_due(conn)) {
        await_repeat(conn);
        send_signed(conn, TT_MUX_OPEN);
        return;
    }
    if (conn->mux) {
        conn->mux->reusable = false;
        fail_to_open(conn, TT_DIAL_SILENT);
        return;
    }
    tt_mux *mux = conn->is_shared ? tt_mux_find(&conn->contact, endpoint->credentials.tls) : NULL;
    conn->reuses_socket = mux != NULL;
    if (mux)
        send_open(conn, mux);
    else if (dial_socket(conn) != TUTTI_OK)
        end(conn, TT_DIAL_FAILED, tutti_last_error());
}

static tt_conn *add_conn(tt_endpoint *endpoint, tt_greeting greeting)
{
    tt_conn *conn = malloc(sizeof *conn);
    if (!conn) {
        tt_error_set_system("cannot allocate a connection");
        return NULL;
    }
    *conn = (tt_conn){endpoint->conns, endpoint, greeting,
                      .timer = {&tt_control_loop, conn, .expired = on_timer}};
    return endpoint->conns = conn;
}

tt_conn *tt_conn_dial(tt_endpoint *endpoint, const tt_contact *contact, tt_greeting greeting,
                      int64_t timeout, bool is_shared)
{
    tt_conn *conn = add_conn(endpoint, greeting);
    if (!conn)
        return NULL;
    conn->dialled = true;
    conn->contact = *contact;
    conn->timeout = timeout;
    conn->is_shared = is_shared;
    /* From the loop, so that no callback runs before the caller has the connection. */
    tt_handler_set_timer(&conn->timer, 0);
    return conn;
}

void tt_conn_describe(const tt_conn *conn, char *text, size_t capacity)
{
    char contact[TT_CONTACT_TEXT_BYTES];
    if (conn->dial)
        tt_dial_describe(conn->dial, text, capacity);
    else
        snprintf(text, capacity, "tried %s (no answer)",
                 tt_contact_describe(&conn->contact, contact));
}

static void establish(tt_conn *conn)
{
    tt_handler_cancel_timer(&conn->timer);
    conn->connected = true;
    conn->endpoint->ops->connected(conn->endpoint, conn);
}

void tt_conn_accept(tt_conn *conn)
{
    if (send_signed(conn, TT_MUX_ACCEPT))
        establish(conn);
    else
        tt_conn_close(conn);
}

/* The endpoint whose secret the client has proved, or NULL. */
static tt_endpoint *authenticate(const tt_mux *mux, uint32_t id, const open_frame *frame)
{
    const open_claim *claim = &frame->claim;
    const tt_service_options *service = tt_service_find(mux->contact.port, claim->service);
    bool valid = service && tt_service_is_endpoint(service) && service->tls == mux->tls &&
                 !service->needs_key && claim->type == TT_MUX_OPEN && claim->id == id &&
                 claim->greeting.rank >= 0 && claim->greeting.rank < TT_MAX_RANKS;
    return valid && is_signed(mux, frame, &service->secret) ? service->context : NULL;
}

static void on_open(tt_mux *mux, uint32_t id, const open_frame *frame)
{
    /* A repeated request has been refused or closed already, and the caller may know that. */
    tt_endpoint *endpoint = id > mux->last_id ? authenticate(mux, id, frame) : NULL;
    tt_conn *conn = endpoint ? add_conn(endpoint, frame->claim.greeting) : NULL;
    mux->process = frame->claim.process;
    mux->last_id = TT_MAX(mux->last_id, id);
    if (!conn) {
        tt_mux_header refusal = {TT_MUX_CLOSE, id};
        tt_mux *reply = tt_mux_route_reply(mux, &refusal);
        tt_mux_queue(reply, refusal, true);
        if (mux->conn_count == 0)
            tt_mux_close(mux, false);
        return;
    }
    conn->rank = (int)conn->greeting.rank;
    conn->contact.service = frame->claim.service;
    attach(conn, mux, id);
    if (endpoint->holding)
        send_signed(conn, TT_MUX_HOLD);
    else
        tt_conn_accept(conn);
}

static void on_accept(tt_conn *conn, const open_frame *frame)
{
    if (is_from_peer(conn, TT_MUX_ACCEPT, frame)) {
        if (!conn->reuses_socket) {
            conn->mux->process = frame->claim.process;
            conn->mux->reusable = conn->is_shared;
        }
        establish(conn);
    } else {
        conn->mux->reusable = false;
        fail_to_open(conn, TT_DIAL_SILENT);
    }
}

static void on_hold(tt_conn *conn)
{
    conn->is_held = conn->reuses_socket;
    if (!conn->is_held)
        tt_handler_cancel_timer(&conn->timer);
}

/* A refusal cannot be signed. So one that came on another socket is final only once a new socket
 * has confirmed it. */
static void on_refusal(tt_conn *conn, bool is_routed)
{
    if (!is_routed || conn->timeout == 0) {
        fail_to_open(conn, TT_DIAL_REFUSED);
        return;
    }
    tt_handler_cancel_timer(&conn->timer);
    detach(conn, true);
    conn->reuses_socket = false;
    if (dial_socket(conn) != TUTTI_OK)
        end(conn, TT_DIAL_FAILED, tutti_last_error());
}

/* ---- What sockets report ---- */

static void on_hang_up(tt_conn *conn, int error)
{
    bool hung_up = error == 0 || error == ECONNRESET || error == EPIPE;
    conn->ended_in_order = error == 0;
    detach(conn, false);
    end(conn, hung_up ? TT_DIAL_CONNECTED : TT_DIAL_SILENT, "the connection has ended");
}

void tt_conn_on_frame(tt_mux *mux, const tt_mux_header *header, const unsigned char *bytes)
{
    tt_conn *conn = find_conn(mux, header->conn);
    bool is_opening = conn && conn->dialled && !conn->connected;
    open_frame frame = {0};
    if (header->type != TT_MUX_DATA && header->bytes == sizeof frame)
        memcpy(&frame, bytes, sizeof frame);

    switch (header->type) {
    case TT_MUX_OPEN:
        if (!conn && !mux->dialled)
            on_open(mux, header->conn, &frame);
        else if (!mux->dialled && conn->connected && is_from_peer(conn, TT_MUX_OPEN, &frame))
            send_signed(conn, TT_MUX_ACCEPT);
        break;
    case TT_MUX_ACCEPT:
        if (is_opening)
            on_accept(conn, &frame);
        break;
    case TT_MUX_HOLD:
        if (is_opening && is_from_peer(conn, TT_MUX_HOLD, &frame))
            on_hold(conn);
        break;
    case TT_MUX_CLOSE:
        if (is_opening)
            on_refusal(conn, header->reply_to != 0);
        else if (conn && is_from_peer(conn, TT_MUX_CLOSE, &frame))
            on_hang_up(conn, 0);
        break;
    case TT_MUX_DATA:
        if (!conn || !conn->connected)
            break;
        conn->has_received = true;
        if (!conn->endpoint->ops->received(conn->endpoint, conn, bytes, header->bytes))
            end(conn, TT_DIAL_SILENT, "a malformed message has come");
        break;
    default:
        break;
    }
}

void tt_conn_on_no_memory(tt_mux *mux)
{
    for (int i = 0; i < TT_MUX_BUCKETS; i++)
        for (tt_conn *conn = LIST_FIRST(&mux->conns[i]); conn; conn = LIST_NEXT(conn, mux_link))
            conn->endpoint->out_of_memory = true;
}

void tt_conn_on_end(tt_mux *mux, int error)
{
    for (int i = 0; i < TT_MUX_BUCKETS; i++) {
        for (tt_conn *conn; (conn = LIST_FIRST(&mux->conns[i]));) {
            if (conn->dialled && !conn->connected)
                fail_to_open(conn, TT_DIAL_SILENT);
            else
                on_hang_up(conn, error);
        }
    }
}

/* ---- Messages ---- */

static void queue_message(tt_conn *conn, const void *message, bool urgent)
{
    if (!conn->connected || !conn->endpoint)
        return;
    tt_code_fn *code = conn->endpoint->ops->code;
    void *room = queue_frame(conn, TT_MUX_DATA, tt_encode(code, message, NULL), urgent);
    if (room)
        tt_encode(code, message, room);
}

void tt_conn_send(tt_conn *conn, const void *message)
{
    queue_message(conn, message, true);
}

void tt_conn_post(tt_conn *conn, const void *message)
{
    queue_message(conn, message, false);
}

void tt_conn_flush(tt_conn *conn)
{
    if (conn->mux)
        tt_mux_flush(conn->mux);
}

size_t tt_conn_backlog(const tt_conn *conn)
{
    return conn->mux ? tt_mux_backlog(conn->mux) : 0;
}

void tt_conn_keep_alive(tt_conn *conn, int64_t interval)
{
    tt_mux_keep_alive(conn->mux, interval);
}

bool tt_conn_take_heartbeat(tt_conn *conn)
{
    bool has_come = conn->reads_seen != conn->mux->reads;
    conn->reads_seen = conn->mux->reads;
    return has_come;
}
