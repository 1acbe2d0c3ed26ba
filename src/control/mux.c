#include "control/mux.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/system.h"

/* Above the longest message, the table of 65,536 peers. */
#define MAX_FRAME_BYTES ((size_t)16 << 20)
#define READ_BYTES ((size_t)2048)
/* So that one busy peer cannot hold up the thread. */
#define MAX_READS 16
/* How long a socket stays without a connection: while it closes, or before its first. */
#define UNUSED_TIMEOUT (5 * TT_SECOND)
/* The kernel closes a dying process's sockets one by one, and may be preempted in between. */
#define TIME_TO_DIE (200 * TT_MILLISECOND)

static LIST_HEAD(, tt_mux) all;
static uint64_t own_process;

static void forget_in_child(void)
{
    /* Keeps the parent's list reachable, for leak checkers. */
    __attribute__((used)) static tt_mux *inherited;
    inherited = LIST_EMPTY(&all) ? inherited : LIST_FIRST(&all);
    LIST_INIT(&all);
    own_process = 0;
}

TT_AT_FORK(NULL, NULL, forget_in_child)

/* Its callers may still use the struct, so it is freed later, by on_tick. */
static void close_socket(tt_mux *mux)
{
    tt_handler_stop(&mux->handler);
    tt_resume_end(mux);
    tt_socket_close(mux->socket);
    mux->socket = NULL;
    mux->reusable = false;
    tt_handler_wake(&mux->handler);
    tt_loop_notify(&tt_control_loop);
}

/* Replies to the process must now take the socket that it has dialled. If it is dying, one that
 * came before that socket is closed would turn the close into a reset. */
static void hold_replies(uint64_t process)
{
    for (tt_mux *mux = LIST_FIRST(&all); mux; mux = LIST_NEXT(mux, link))
        if (!mux->dialled && mux->process == process)
            mux->held_until = tt_now() + TIME_TO_DIE;
}

void tt_mux_fail(tt_mux *mux, int error)
{
    if (mux->reusable)
        hold_replies(mux->process);
    /* A reset, since the other end would take an orderly close for this process's death. */
    tt_handler_unwatch(&mux->handler);
    if (error != 0)
        tt_socket_reset(mux->socket);
    close_socket(mux);
    tt_conn_on_end(mux, error);
}

/* ---- Sending ---- */

uint64_t tt_mux_process(void)
{
    if (own_process == 0)
        tt_random_fill(&own_process, sizeof own_process);
    return own_process;
}

/* A peer may claim another's name, and so receive or forge its replies. The ones that matter are
 * signed, and a caller that gets none dials a new socket. */
tt_mux *tt_mux_route_reply(tt_mux *mux, tt_mux_header *header)
{
    /* A new socket's first request is answered on that socket, which is known to work. */
    tt_mux *reverse = mux->dialled || mux->last_id <= 1 ? NULL : LIST_FIRST(&all);
    while (reverse && !(reverse->reusable && reverse->process == mux->process))
        reverse = LIST_NEXT(reverse, link);
    header->reply_to = reverse ? mux->name : 0;
    return reverse ? reverse : mux;
}

void *tt_mux_queue(tt_mux *mux, tt_mux_header header, bool urgent)
{
    size_t total = mux->queued + sizeof header + header.bytes;
    if (tt_buffer_reserve(&mux->out, TT_MAX(total, READ_BYTES), "a message") != TUTTI_OK)
        return NULL;
    char *frame = (char *)mux->out.data + mux->queued;
    memcpy(frame, &header, sizeof header);
    mux->queued = total;
    mux->idle_for = 0;
    mux->has_sent_data |= header.type == TT_MUX_DATA;
    if (urgent || mux->handler.period == 0)
        tt_handler_wake(&mux->handler);
    return frame + sizeof header;
}

/* A failed write is left for the next read to find, after all that the other end had sent. */
void tt_mux_flush(tt_mux *mux)
{
    if (!mux->socket)
        return;
    if (mux->resume.state != TT_STREAM_OPEN) {
        if (mux->closing && !tt_mux_is_needed(mux))
            tt_mux_fail(mux, ECONNRESET);
        return;
    }
    int64_t hold = mux->held_until && tt_mux_backlog(mux) > 0 ? mux->held_until - tt_now() : 0;
    if (hold > 0) {
        tt_handler_set_timer(&mux->handler, hold);
        return;
    }
    ssize_t moved = 0;
    for (bool has_room = true; has_room && tt_mux_backlog(mux) > 0; has_room = moved > 0) {
        struct iovec rest = {(char *)mux->out.data + mux->sent, tt_mux_backlog(mux)};
        moved = tt_socket_write(mux->socket, &rest, 1);
        if (moved < 0 && errno != EPIPE)
            mux->write_error = errno;
        mux->sent += moved < 0 ? rest.iov_len : (size_t)moved;
    }
    bool blocked = tt_mux_backlog(mux) > 0;
    if (!blocked && (mux->closer || (mux->handler.events & EPOLLOUT)))
        tt_loop_notify(&tt_control_loop);
    int descriptor = tt_socket_descriptor(mux->socket);
    tt_handler_watch(&mux->handler, descriptor, EPOLLIN | (blocked ? EPOLLOUT : 0));
    if (blocked)
        return;
    if (moved > 0 && !mux->closing)
        tt_resume_trim(mux);
    if (mux->closing && mux->lingers)
        shutdown(descriptor, SHUT_WR);
    else if (mux->closing)
        close_socket(mux);
}

void tt_mux_keep_alive(tt_mux *mux, int64_t interval)
{
    mux->heartbeat_interval =
        mux->heartbeat_interval ? TT_MIN(mux->heartbeat_interval, interval) : interval;
    if (mux->socket)
        tt_handler_set_period(&mux->handler, mux->heartbeat_interval / 2);
}

/* ---- Receiving ---- */

static tt_mux *find_dialled(uint64_t name)
{
    tt_mux *mux = LIST_FIRST(&all);
    while (mux && !(mux->name == name && mux->dialled && mux->socket))
        mux = LIST_NEXT(mux, link);
    return mux;
}

static void dispatch_frames(tt_mux *mux)
{
    unsigned char *bytes = mux->in.data;
    size_t at = 0;
    for (tt_mux_header header; mux->socket && !mux->closing && mux->received - at >= sizeof header;
         at += sizeof header + header.bytes) {
        memcpy(&header, bytes + at, sizeof header);
        if (header.bytes > MAX_FRAME_BYTES)
            tt_mux_fail(mux, EPROTO);
        if (!mux->socket || mux->received - at - sizeof header < header.bytes)
            break;
        if (header.type == TT_MUX_CONTACT || header.type == TT_MUX_CAUGHT_UP) {
            tt_resume_on_frame(mux, &header, bytes + at + sizeof header);
            continue;
        }
        tt_mux *target = header.reply_to ? find_dialled(header.reply_to) : mux;
        if (target && (target == mux || header.type != TT_MUX_DATA))
            tt_conn_on_frame(target, &header, bytes + at + sizeof header);
    }
    mux->received = mux->closing ? 0 : mux->received - at;
    memmove(bytes, bytes + at, mux->received);
}

static void on_end_of_input(tt_mux *mux, int error)
{
    if (error == 0 && (!mux->resume.is_behind || mux->closing))
        tt_mux_fail(mux, 0);
    else
        tt_resume_on_break(mux, error ? error : ECONNRESET);
}

/* False once there is nothing more to read for now. */
static bool read_some(tt_mux *mux)
{
    if (mux->resume.state == TT_STREAM_RESUMING)
        tt_resume_read(mux);
    if (!mux->socket || mux->resume.state != TT_STREAM_OPEN)
        return false;
    if (tt_buffer_reserve(&mux->in, mux->received + READ_BYTES, "a message") != TUTTI_OK) {
        tt_conn_on_no_memory(mux);
        return false;
    }
    struct iovec room = {(char *)mux->in.data + mux->received, mux->in.capacity - mux->received};
    ssize_t moved = tt_socket_read(mux->socket, &room, 1);
    if (moved < 0) {
        on_end_of_input(mux, errno ? errno : mux->write_error);
        return false;
    }
    mux->reads += moved > 0;
    mux->received += (size_t)moved;
    mux->resume.own.received += (size_t)moved;
    dispatch_frames(mux);
    return (size_t)moved == room.iov_len;
}

/* ---- The handler ---- */

static void on_ready(void *owner, uint32_t events)
{
    tt_mux *mux = owner;
    if (events & EPOLLOUT)
        tt_mux_flush(mux);
    bool more = events & ~(uint32_t)EPOLLOUT;
    /* epoll knows nothing of what TLS has buffered. */
    for (int reads = 1; mux->socket && (more || tt_socket_has_buffered(mux->socket)); reads++)
        more = read_some(mux) && reads < MAX_READS;
}

static void on_timer(void *owner)
{
    tt_mux *mux = owner;
    tt_mux_flush(mux);
    if (mux->socket && mux->conn_count == 0)
        close_socket(mux);
}

static void on_tick(void *owner, int64_t elapsed)
{
    tt_mux *mux = owner;
    if (!mux->socket) {
        tt_handler_stop(&mux->handler);
        LIST_REMOVE(mux, link);
        free(mux->in.data);
        free(mux->out.data);
        free(mux);
        tt_loop_release(&tt_control_loop);
        return;
    }
    if (mux->heartbeat_interval)
        tt_resume_tick(mux, elapsed);
    if (!mux->socket)
        return;
    mux->idle_for += elapsed;
    if (mux->heartbeat_interval && mux->idle_for >= mux->heartbeat_interval && !mux->closing &&
        tt_mux_backlog(mux) == 0)
        tt_mux_queue(mux, (tt_mux_header){TT_MUX_HEARTBEAT}, false);
    if (tt_mux_backlog(mux) > 0)
        tt_mux_flush(mux);
    on_ready(mux, 0);
}

/* ---- Lifetime ---- */

tt_mux *tt_mux_create(tt_socket *socket, const tt_mux_options *options)
{
    tt_mux *mux = malloc(sizeof *mux);
    if (mux)
        *mux = (tt_mux){.handler = {&tt_control_loop, mux, on_ready, on_timer, on_tick},
                        .socket = socket,
                        .dialled = options->dialled,
                        .tls = options->tls,
                        .name = tt_socket_name(socket),
                        .contact = options->contact};
    if (!mux || !tt_handler_watch(&mux->handler, tt_socket_descriptor(socket), EPOLLIN)) {
        tt_error_set_system("cannot watch a connection");
        tt_socket_close(socket);
        free(mux);
        return NULL;
    }
    if (tt_resume_start(mux, options) != TUTTI_OK) {
        tt_resume_end(mux);
        tt_handler_stop(&mux->handler);
        tt_socket_close(socket);
        free(mux);
        return NULL;
    }
    /* It cannot fail, since the thread is running: this is one of its handlers. */
    tt_loop_retain(&tt_control_loop);
    LIST_INSERT_HEAD(&all, mux, link);
    tt_handler_set_timer(&mux->handler, UNUSED_TIMEOUT);
    tt_handler_wake(&mux->handler); /* the handshake may have buffered a frame */
    return mux;
}

/* By its addresses, and not by a name that a peer could claim falsely: reusing the socket is then
 * as safe as dialling them again. */
tt_mux *tt_mux_find(const tt_contact *contact, bool tls)
{
    for (tt_mux *mux = LIST_FIRST(&all); mux; mux = LIST_NEXT(mux, link)) {
        tt_contact same_process = *contact;
        same_process.service = mux->contact.service;
        if (mux->reusable && mux->tls == tls &&
            memcmp(&same_process, &mux->contact, sizeof same_process) == 0)
            return mux;
    }
    return NULL;
}

void tt_mux_close(tt_mux *mux, bool lingers)
{
    if (!mux->socket)
        return;
    mux->reusable = false;
    mux->closing = true;
    mux->closed_on = mux->resume.own.serial;
    mux->lingers = lingers;
    tt_handler_set_timer(&mux->handler, UNUSED_TIMEOUT);
    tt_mux_flush(mux);
}

bool tt_mux_is_draining(const void *closer)
{
    const tt_mux *mux = LIST_FIRST(&all);
    while (mux && !(mux->closer == closer && mux->socket && (mux->closing || tt_mux_backlog(mux))))
        mux = LIST_NEXT(mux, link);
    return mux != NULL;
}

bool tt_mux_is_resuming(const void *closer)
{
    for (const tt_mux *mux = LIST_FIRST(&all); mux; mux = LIST_NEXT(mux, link))
        if (mux->closer == closer && mux->socket && mux->closing &&
            (mux->resume.state != TT_STREAM_OPEN || mux->resume.own.serial != mux->closed_on))
            return true;
    return false;
}

void tt_mux_stop_lingering(const void *closer)
{
    for (tt_mux *mux = LIST_FIRST(&all); mux; mux = LIST_NEXT(mux, link))
        if (mux->closer == closer && mux->closing && mux->lingers)
            tt_mux_close(mux, false);
}
