/* Writes and reads the frames of one connection. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "transport/tcp/state.h"

#define PARTS_AT_ONCE 128

/* Nothing is lost before WELCOME, and the peer needs nothing after LEAVE. */
static void end(tt_tcp_conn *conn, int code)
{
    bool harmless = conn->state == TT_CONN_NEW ||
                    (conn->received_goodbye && conn->network->pairs[conn->peer]->has_left);
    tt_tcp_pair_ended(conn, harmless ? NULL : tt_socket_end_cause(code));
}

/* The data that follows the header here, and not on a stripe. */
static size_t data_bytes(const tt_remote_frame *frame)
{
    return frame->stripe ? 0 : frame->bytes;
}

/* See `moved` in tt_network. */
static bool is_traffic(const tt_remote_frame *frame)
{
    return frame->type <= TT_REMOTE_CREDIT;
}

/* ---- Writing ---- */

void tt_tcp_conn_queue(tt_tcp_conn *conn, tt_send_request *request)
{
    tt_network *network = conn->network;
    tt_send_queue_add(&conn->queue, request);
    conn->last_use = ++network->uses;
    if (conn->dirty || conn->full)
        return;
    conn->dirty = true;
    conn->next_dirty = network->dirty;
    network->dirty = conn;
}

static void say_goodbye(tt_tcp_conn *conn, uint8_t type)
{
    tt_tcp_pair_retiring(conn);
    conn->goodbye.frame.type = type;
    tt_tcp_conn_queue(conn, &conn->goodbye);
}

void tt_tcp_conn_retire(tt_tcp_conn *conn)
{
    if (conn->state != TT_CONN_OPEN)
        return;
    /* Later, that would take a new connection. */
    if (conn->network->pairs[conn->peer]->conn == conn)
        tt_remote_send_ack(conn->network->remote, conn->peer);
    say_goodbye(conn, TT_TCP_GOODBYE);
}

void tt_tcp_conn_leave(tt_tcp_conn *conn)
{
    if (conn->state == TT_CONN_OPEN)
        say_goodbye(conn, TT_TCP_LEAVE);
}

void tt_tcp_conn_signal(tt_tcp_conn *conn, uint8_t type)
{
    tt_remote_frame frame = {.type = type};
    if (tt_socket_write_short(conn->socket, (struct iovec){&frame, sizeof frame}))
        return;
    conn->write_error = EPIPE;
    shutdown(tt_socket_descriptor(conn->socket), SHUT_WR);
}

static void release_if_done(tt_tcp_conn *conn)
{
    if (conn->dialled && conn->sent_goodbye && conn->received_goodbye)
        tt_tcp_conn_signal(conn, TT_TCP_RELEASE);
}

static void set_full(tt_tcp_conn *conn, bool full)
{
    if (conn->full == full)
        return;
    conn->full = full;
    conn->network->full_conns += full ? 1 : -1;
    tt_poller_update(conn);
}

typedef struct {
    struct iovec parts[PARTS_AT_ONCE];
    int count;
    size_t skip;
    size_t bytes;
} io_vector;

static void gather(io_vector *all, const void *data, size_t bytes)
{
    size_t skipped = TT_MIN(all->skip, bytes);
    all->skip -= skipped;
    all->bytes += bytes - skipped;
    if (bytes > skipped)
        all->parts[all->count++] = (struct iovec){(char *)data + skipped, bytes - skipped};
}

static void finish_written(tt_tcp_conn *conn)
{
    for (tt_send_request *request; (request = conn->queue.first);) {
        size_t bytes = sizeof request->frame + data_bytes(&request->frame);
        if (conn->written < bytes)
            return;
        conn->written -= bytes;
        conn->queue.first = request->next;
        if (request == &conn->goodbye) {
            conn->sent_goodbye = true;
            release_if_done(conn);
        } else if (request->frame.stripe) {
            request->finished = true;
        } else {
            tt_remote_finish(conn->network->remote, request);
        }
    }
}

void tt_tcp_conn_write(tt_tcp_conn *conn)
{
    while (conn->queue.first) {
        io_vector all;
        all.count = 0;
        all.bytes = 0;
        all.skip = conn->written;
        for (tt_send_request *request = conn->queue.first;
             request && all.count + 2 <= PARTS_AT_ONCE; request = request->next) {
            gather(&all, &request->frame, sizeof request->frame);
            gather(&all, request->data, data_bytes(&request->frame));
        }
        ssize_t taken = tt_socket_write(conn->socket, all.parts, all.count);
        /* What the peer sent before is still there to be read, and reading will meet the end. */
        if (taken < 0) {
            conn->write_error = errno ? errno : EPIPE;
            shutdown(tt_socket_descriptor(conn->socket), SHUT_RD);
            break;
        }
        conn->network->moved |= taken > 0 && is_traffic(&conn->queue.first->frame);
        conn->acks.unconfirmed = true;
        conn->acks.writes += taken > 0;
        conn->written += (size_t)taken;
        finish_written(conn);
        if ((size_t)taken < all.bytes)
            break;
    }
    set_full(conn, conn->queue.first && !conn->write_error);
}

/* ---- Reading ---- */

static bool on_private_frame(tt_tcp_conn *conn, const tt_remote_frame *frame)
{
    tt_remote_frame due = {.type = conn->state == TT_CONN_NEW ? TT_TCP_WELCOME
                                   : conn->received_goodbye   ? TT_TCP_RELEASE
                                                              : TT_TCP_GOODBYE};
    if (due.type == TT_TCP_GOODBYE && frame->type == TT_TCP_LEAVE)
        due.type = TT_TCP_LEAVE;
    if (memcmp(frame, &due, sizeof due) != 0 || (conn->received_goodbye && !conn->sent_goodbye)) {
        tt_tcp_pair_reject(conn, "a frame came out of turn");
        return false;
    }
    if (frame->type == TT_TCP_WELCOME) {
        if (conn->write_error) /* this end's own welcome has failed */
            tt_tcp_pair_ended(conn, NULL);
        else
            (conn->stripe ? tt_stripe_open : tt_tcp_pair_opened)(conn);
        return conn->state != TT_CONN_OVER;
    }
    if (frame->type == TT_TCP_RELEASE) {
        if (!conn->dialled)
            tt_tcp_conn_signal(conn, TT_TCP_RELEASE);
        conn->reusable = !conn->write_error;
        tt_tcp_pair_ended(conn, NULL);
        return false;
    }
    if (frame->type == TT_TCP_LEAVE) {
        conn->network->pairs[conn->peer]->has_left = true;
        tt_remote_note_closed(conn->network->remote, conn->peer);
    }
    conn->received_goodbye = true;
    tt_tcp_conn_retire(conn);
    release_if_done(conn);
    return true;
}

/* Acts on the header that is complete. False if the connection has ended. */
static bool open_frame(tt_tcp_conn *conn, bool *awaited)
{
    tt_network *network = conn->network;
    const tt_remote_frame *frame = &conn->frame;
    conn->frame = conn->next_frame;
    conn->next_bytes = 0;
    if (frame->type >= TT_REMOTE_PRIVATE || conn->state == TT_CONN_NEW || conn->received_goodbye)
        return on_private_frame(conn, frame);
    void *buffer;
    if (!tt_remote_admit(network->remote, conn->peer, frame, &buffer) ||
        (frame->stripe && !tt_stripe_expect(conn, frame, buffer))) {
        tt_tcp_pair_reject(conn, "an invalid frame came");
        return false;
    }
    conn->last_use = ++network->uses;
    network->moved |= is_traffic(frame);
    conn->buffer = buffer;
    conn->missing = data_bytes(frame);
    if (frame->bytes == 0)
        *awaited |= tt_remote_deliver(network->remote, conn->peer, frame);
    return true;
}

static void note_data(tt_tcp_conn *conn, size_t bytes, bool *awaited)
{
    conn->network->moved = true;
    conn->buffer += bytes;
    conn->missing -= bytes;
    if (conn->missing == 0)
        *awaited |= tt_remote_deliver(conn->network->remote, conn->peer, &conn->frame);
}

static bool parse(tt_tcp_conn *conn, const char *bytes, size_t count, bool *awaited)
{
    for (size_t piece; count > 0; bytes += piece, count -= piece) {
        if (conn->missing > 0) {
            piece = TT_MIN(count, conn->missing);
            memcpy(conn->buffer, bytes, piece);
            note_data(conn, piece, awaited);
            continue;
        }
        piece = TT_MIN(count, sizeof(tt_remote_frame) - conn->next_bytes);
        memcpy((char *)&conn->next_frame + conn->next_bytes, bytes, piece);
        conn->next_bytes += piece;
        if (conn->next_bytes == sizeof(tt_remote_frame) && !open_frame(conn, awaited))
            return false;
    }
    return true;
}

/* Long data goes straight to its buffer. Only the next header is read with it, and is not yet
 * admitted if data follows: by the next read, the executor may have said where that belongs. */
static ssize_t read_directly(tt_tcp_conn *conn, bool *awaited, bool *drained)
{
    struct iovec parts[] = {{conn->buffer, conn->missing},
                            {&conn->next_frame, sizeof(tt_remote_frame)}};
    ssize_t got = tt_socket_read(conn->socket, parts, 2);
    if (got <= 0)
        return got;
    *drained = (size_t)got < conn->missing + sizeof(tt_remote_frame);
    size_t data = TT_MIN((size_t)got, conn->missing);
    conn->next_bytes = (size_t)got - data;
    note_data(conn, data, awaited);
    if (conn->next_bytes == sizeof(tt_remote_frame) && data_bytes(&conn->next_frame) == 0)
        open_frame(conn, awaited);
    return got;
}

/* Many short frames come with one read. */
static ssize_t read_staged(tt_tcp_conn *conn, bool *awaited, bool *drained)
{
    char *staging = conn->network->staging;
    ssize_t got = tt_socket_read(conn->socket, &(struct iovec){staging, TT_TCP_STAGING_BYTES}, 1);
    if (got <= 0)
        return got;
    *drained = (size_t)got < TT_TCP_STAGING_BYTES;
    parse(conn, staging, (size_t)got, awaited);
    return got;
}

bool tt_tcp_conn_read(tt_tcp_conn *conn)
{
    bool awaited = false;
    for (bool has_read = false;; has_read = true) {
        if (conn->next_bytes == sizeof(tt_remote_frame) && !open_frame(conn, &awaited))
            return true;
        bool drained = true;
        ssize_t got = conn->missing > 0 && conn->frame.bytes >= TT_TCP_STAGING_BYTES
                          ? read_directly(conn, &awaited, &drained)
                          : read_staged(conn, &awaited, &drained);
        if (got == 0)
            return has_read;
        if (got < 0)
            end(conn, conn->write_error ? conn->write_error : errno);
        if (conn->state == TT_CONN_OVER ||
            ((drained || awaited) && !tt_socket_has_buffered(conn->socket)))
            return true;
    }
}
