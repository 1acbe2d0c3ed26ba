#include "control/resume.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "base/log.h"
#include "control/mux.h"
#include "net/handshake.h"

#define LONGEST_RETRY (250 * TT_MILLISECOND)
/* The end that accepted leaves the other this long to come back, before it asks whether it lives.
 */
#define FIRST_PROBE (50 * TT_MILLISECOND)
#define PROBE_INTERVAL TT_SECOND
/* A new connection can be lost without a reset too, at a moment when nothing is being sent on it.
 */
#define ANSWER_TIMEOUT (4 * TT_SECOND)
#define CHECK_INTERVAL (250 * TT_MILLISECOND)
/* In a row, of one packet. They take at least 0.6 s. */
#define MAX_RETRANSMISSIONS 2

static uint64_t service_name(const tt_resume *self, bool of_dialler)
{
    return tt_secret_digest(&self->secret, of_dialler ? "dialler" : "acceptor", NULL, 0) | 1;
}

static void end_dial(tt_resume *self)
{
    tt_handler_cancel_timer(&self->retry);
    tt_dial_end(self->dial);
    self->dial = NULL;
}

static void disconnect(tt_mux *mux)
{
    tt_resume *self = &mux->resume;
    if (self->state == TT_STREAM_OPEN) {
        tt_handler_set_timer(&self->deadline, TT_RESUME_TIMEOUT);
        self->retry_after = 0;
    }
    self->state = TT_STREAM_BROKEN;
    tt_handler_unwatch(&mux->handler);
    tt_socket_reset(mux->socket);
}

/* The old connection may still seem to work at this end. It is closed first, so that `own.received`
 * is final. */
static void adopt(tt_mux *mux, tt_socket *socket)
{
    tt_resume *self = &mux->resume;
    end_dial(self);
    disconnect(mux);
    tt_socket_inherit_binding(socket, mux->socket);
    tt_socket_close(mux->socket);
    mux->socket = socket;
    mux->write_error = 0;
    self->state = TT_STREAM_RESUMING;
    self->is_behind = !mux->dialled;
    self->peer_bytes = 0;
    self->own.serial++;
    if (mux->dialled)
        tt_handler_set_timer(&self->retry, ANSWER_TIMEOUT);
    if (!tt_handler_watch(&mux->handler, tt_socket_descriptor(socket), EPOLLIN) ||
        !tt_socket_write_short(socket, (struct iovec){&self->own, sizeof self->own}))
        tt_resume_on_break(mux, errno);
    else
        tt_handler_wake(&mux->handler); /* the handshake may have buffered the other end's point */
}

static void on_accepted(void *context, tt_socket *socket, const void *greeting)
{
    (void)greeting;
    tt_mux *mux = context;
    if (mux->dialled)
        tt_socket_close(socket);
    else
        adopt(mux, socket);
}

static void on_dialled(void *context, const tt_dial_result *result)
{
    tt_mux *mux = context;
    end_dial(&mux->resume);
    if (result->socket && mux->dialled) {
        adopt(mux, result->socket);
    } else if (result->outcome == TT_DIAL_REFUSED && mux->resume.state != TT_STREAM_OPEN) {
        tt_mux_fail(mux, ECONNRESET);
    } else if (mux->resume.state != TT_STREAM_OPEN) {
        tt_socket_close(result->socket);
        tt_handler_set_timer(&mux->resume.retry, mux->dialled ? LONGEST_RETRY : PROBE_INTERVAL);
    }
}

static void dial(void *owner)
{
    tt_mux *mux = owner;
    tt_resume *self = &mux->resume;
    tt_dial_options options = {.contact = self->contact,
                               .secret = self->secret,
                               .tls = mux->tls && mux->dialled, /* a probe carries nothing */
                               .loopback_only = self->loopback_only,
                               .timeout = ANSWER_TIMEOUT,
                               .done = on_dialled,
                               .context = mux};
    options.contact.service = service_name(self, !mux->dialled);
    if (!self->dial && tt_dial_start(&options, &self->dial) != TUTTI_OK)
        on_dialled(mux, &(tt_dial_result){TT_DIAL_FAILED});
}

static void give_up(void *mux)
{
    tt_mux_fail(mux, ETIMEDOUT);
}

void tt_resume_on_break(tt_mux *mux, int error)
{
    tt_resume *self = &mux->resume;
    if (!tt_mux_is_needed(mux)) {
        tt_mux_fail(mux, ECONNRESET);
        return;
    }
    tt_log(TT_LOG_DEBUG, -1, "the control connection with %s has broken: %s",
           tt_socket_peer(mux->socket), strerror_r(error, (char[128]){0}, 128));
    disconnect(mux);
    tt_handler_set_timer(&self->retry, mux->dialled ? self->retry_after : FIRST_PROBE);
    self->retry_after = TT_MIN(self->retry_after * 3 / 2 + TT_MILLISECOND, LONGEST_RETRY);
}

void tt_resume_read(tt_mux *mux)
{
    tt_resume *self = &mux->resume;
    struct iovec rest = {(char *)&self->peer + self->peer_bytes,
                         sizeof self->peer - self->peer_bytes};
    ssize_t moved = tt_socket_read(mux->socket, &rest, 1);
    if (moved < 0) {
        tt_resume_on_break(mux, errno ? errno : ECONNRESET);
        return;
    }
    self->peer_bytes += (size_t)moved;
    if (self->peer_bytes < sizeof self->peer)
        return;
    tt_mux_header caught_up = {TT_MUX_CAUGHT_UP, (uint32_t)self->peer.serial};
    if (self->peer.received < self->discarded ||
        self->peer.received - self->discarded > mux->queued ||
        (mux->dialled && !tt_mux_queue(mux, caught_up, false))) {
        tt_mux_fail(mux, EPROTO);
        return;
    }
    mux->sent = (size_t)(self->peer.received - self->discarded);
    self->state = TT_STREAM_OPEN;
    end_dial(self);
    tt_handler_cancel_timer(&self->deadline);
    tt_loop_notify(&tt_control_loop);
    tt_mux_flush(mux);
}

void tt_resume_trim(tt_mux *mux)
{
    int undelivered = 0;
    size_t least = mux->heartbeat_interval ? TT_RESUME_BYTES : TT_RESUME_BOOTSTRAP_BYTES;
    if (mux->sent < 2 * least ||
        ioctl(tt_socket_descriptor(mux->socket), SIOCOUTQ, &undelivered) != 0)
        return;
    /* Not before half can go, so that each byte is moved about once. */
    size_t kept = least + (size_t)undelivered;
    if (mux->sent < 2 * kept)
        return;
    memmove(mux->out.data, (char *)mux->out.data + mux->sent - kept, kept);
    mux->resume.discarded += mux->sent - kept;
    mux->sent = mux->queued = kept;
}

/* The old connection is kept until a new one works. If the network is cut, it may yet recover, and
 * only it can show that the other end has died meanwhile. */
void tt_resume_tick(tt_mux *mux, int64_t elapsed)
{
    tt_resume *self = &mux->resume;
    self->unchecked_for += elapsed;
    if (self->unchecked_for < CHECK_INTERVAL || self->state == TT_STREAM_BROKEN || !mux->dialled)
        return;
    self->unchecked_for = 0;
    struct tcp_info info = {0};
    getsockopt(tt_socket_descriptor(mux->socket), IPPROTO_TCP, TCP_INFO, &info,
               &(socklen_t){sizeof info});
    if (info.tcpi_retransmits >= MAX_RETRANSMISSIONS)
        dial(mux);
    else if (info.tcpi_state == TCP_ESTABLISHED && self->state == TT_STREAM_OPEN)
        end_dial(self);
}

void tt_resume_on_frame(tt_mux *mux, const tt_mux_header *header, const unsigned char *bytes)
{
    tt_resume *self = &mux->resume;
    tt_contact contact;
    if (header->type == TT_MUX_CAUGHT_UP && header->conn == (uint32_t)self->own.serial)
        self->is_behind = false;
    if (header->type == TT_MUX_CONTACT && !mux->dialled &&
        tt_contact_unpack(bytes, header->bytes, &contact))
        self->contact = contact;
}

tutti_status tt_resume_start(tt_mux *mux, const tt_mux_options *options)
{
    tt_resume *self = &mux->resume;
    *self = (tt_resume){.secret = tt_socket_derive_secret(mux->socket, options->secret, "resume"),
                        .loopback_only = options->loopback_only,
                        .retry = {&tt_control_loop, mux, .expired = dial},
                        .deadline = {&tt_control_loop, mux, .expired = give_up}};
    tt_service_options service = {.name = service_name(self, mux->dialled),
                                  .secret = self->secret,
                                  .tls = mux->tls && !mux->dialled,
                                  .accepted = on_accepted,
                                  .context = mux};
    TT_TRY(tt_service_open_beside(options->service, &service, &self->service));
    if (!mux->dialled)
        return TUTTI_OK;
    self->contact = mux->contact;
    void *room = tt_mux_queue(mux, (tt_mux_header){TT_MUX_CONTACT, 0, sizeof(tt_contact)}, false);
    if (!room)
        return TUTTI_ERR_SYSTEM;
    tt_contact_pack(options->own_contact, room, sizeof(tt_contact));
    return TUTTI_OK;
}

void tt_resume_end(tt_mux *mux)
{
    tt_resume *self = &mux->resume;
    end_dial(self);
    tt_handler_cancel_timer(&self->deadline);
    tt_service_close(self->service);
    self->service = NULL;
}
