#include "net/dial.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/loop.h"
#include "base/text.h"
#include "net/dial_target.h"
#include "net/handshake.h"
#include "net/socket_internal.h"

#define STAGGER (150 * TT_MILLISECOND)
#define FIRST_RETRY (2 * TT_MILLISECOND)
#define LONGEST_RETRY (250 * TT_MILLISECOND)
/* A new socket keeps the kernel's SYN back-off from growing to a minute. */
#define CONNECT_TIMEOUT (3500 * TT_MILLISECOND)

typedef enum {
    UNTRIED,
    PENDING, /* the service may yet answer here */
    NO_ROUTE,
    REFUSED
} attempt_state;

/* The tries at one address. */
typedef struct {
    tt_dial *dial;
    tt_dial_target target;
    attempt_state state;
    const char *note; /* on the last try, or NULL for the meaning of `cause` */
    int cause;
    int64_t retry_after;
    tt_socket *socket; /* while a try is under way */
    bool connected;
    tt_handler handler;
    tt_handshake handshake;
} attempt;

struct tt_dial {
    tt_dial_options options;
    unsigned char greeting[TT_GREETING_BYTES];
    tt_handler stagger;
    tt_handler deadline;
    bool first_choice_responded; /* if only with a refusal */
    int started;
    int usable; /* those that are ruled out come last */
    int count;
    attempt attempts[];
};

static void disconnect(attempt *self)
{
    tt_handler_stop(&self->handler);
    tt_socket_close(self->socket);
    self->socket = NULL;
    self->connected = false;
}

static void stop(tt_dial *dial)
{
    tt_handler_stop(&dial->stagger);
    tt_handler_stop(&dial->deadline);
    for (int i = 0; i < dial->started; i++)
        disconnect(&dial->attempts[i]);
}

void tt_dial_describe(tt_dial *dial, char *buffer, size_t capacity)
{
    tt_loop_lock(&tt_control_loop);
    tt_text text = tt_text_start(buffer, capacity);
    tt_text_add(&text, dial->count ? "tried" : "there is no address to try");
    for (int i = 0; i < dial->count; i++) {
        const attempt *self = &dial->attempts[i];
        char sockaddr[TT_SOCKADDR_TEXT_BYTES];
        char meaning[128];
        tt_text_add(&text, "%s %s (%s%s)", i ? "," : "",
                    tt_sockaddr_describe(&self->target.address, sockaddr),
                    self->target.skip_reason ? "skipped: " : "",
                    self->target.skip_reason ? self->target.skip_reason
                    : self->note             ? self->note
                                             : strerror_r(self->cause, meaning, sizeof meaning));
    }
    tt_loop_unlock(&tt_control_loop);
}

/* The callback may free the dial. */
static void finish(tt_dial *dial, tt_dial_outcome outcome, tt_socket *socket, const char *message)
{
    char description[TT_ERROR_BYTES];
    stop(dial);
    if (!message)
        tt_dial_describe(dial, description, sizeof description);
    dial->options.done(dial->options.context,
                       &(tt_dial_result){outcome, socket, message ? message : description});
}

/* A refusal may come from another host that has the same address, so it is final only if that
 * address has answered before, or if no other address is pending. */
static bool is_refused(const tt_dial *dial)
{
    bool refused = false;
    bool open = false;
    for (int i = 0; i < dial->usable; i++) {
        const attempt *self = &dial->attempts[i];
        if (self->state == REFUSED && self->target.has_answered)
            return true;
        refused |= self->state == REFUSED;
        open |= self->state == UNTRIED || self->state == PENDING;
    }
    return refused && !open;
}

static void expire(void *owner)
{
    tt_dial *dial = owner;
    finish(dial, is_refused(dial) ? TT_DIAL_REFUSED : TT_DIAL_SILENT, NULL, NULL);
}

static void fail_attempt(attempt *self, attempt_state found, const char *note, int cause)
{
    tt_dial *dial = self->dial;
    disconnect(self);
    self->state = found;
    self->note = note;
    self->cause = cause;
    if (!dial->options.waits_for_service && is_refused(dial)) {
        finish(dial, TT_DIAL_REFUSED, NULL, NULL);
        return;
    }
    self->retry_after = TT_MIN(self->retry_after + self->retry_after / 2, LONGEST_RETRY);
    tt_handler_set_timer(&self->handler, self->retry_after);
    if (dial->started < dial->usable)
        tt_handler_set_timer(&dial->stagger, 0);
}

static void fail_to_connect(attempt *self, int cause)
{
    switch (cause) {
    case ECONNREFUSED:
        fail_attempt(self, REFUSED, NULL, cause);
        break;
    case ENETUNREACH:
    case EAFNOSUPPORT:
    case EADDRNOTAVAIL:
        fail_attempt(self, NO_ROUTE, NULL, cause);
        break;
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOBUFS:
    case ENOSPC:
        errno = cause;
        tt_error_set_system("cannot open a connection");
        finish(self->dial, TT_DIAL_FAILED, NULL, tutti_last_error());
        break;
    default:
        fail_attempt(self, PENDING, NULL, cause);
    }
}

static void succeed(attempt *self)
{
    tt_socket *socket = self->socket;
    tt_handler_stop(&self->handler);
    self->socket = NULL;
    self->note = "connected";
    tt_dial_target_remember(&self->dial->options.contact, &self->target,
                            self->dial->first_choice_responded);
    finish(self->dial, TT_DIAL_CONNECTED, socket, "");
}

static void on_handshake(attempt *self, tt_handshake_state state)
{
    char message[256];
    switch (state) {
    case TT_HANDSHAKE_WAITING:
    case TT_HANDSHAKE_NAMED:
        break;
    case TT_HANDSHAKE_DONE:
        succeed(self);
        break;
    case TT_HANDSHAKE_MISMATCH:
        tt_handshake_describe_mismatch(&self->handshake, message, sizeof message);
        finish(self->dial, TT_DIAL_MISMATCH, NULL, message);
        break;
    case TT_HANDSHAKE_UNKNOWN:
        fail_attempt(self, REFUSED, "the process there is not, or no longer, in this job", 0);
        break;
    case TT_HANDSHAKE_DENIED:
        self->note = "it has another secret";
        finish(self->dial, TT_DIAL_DENIED, NULL, NULL);
        break;
    case TT_HANDSHAKE_MALFORMED:
        fail_attempt(self, REFUSED, "another program answers there", 0);
        break;
    case TT_HANDSHAKE_DROPPED:
        fail_attempt(self, PENDING, errno ? NULL : "it hung up", errno);
        break;
    case TT_HANDSHAKE_FAILED:
        finish(self->dial, TT_DIAL_FAILED, NULL, tutti_last_error());
    }
}

static void progress(void *owner, uint32_t events)
{
    (void)events;
    attempt *self = owner;
    if (self->connected) {
        on_handshake(self, tt_handshake_continue(&self->handshake));
        return;
    }
    int cause = 0;
    getsockopt(self->socket->descriptor.number, SOL_SOCKET, SO_ERROR, &cause,
               &(socklen_t){sizeof cause});
    if (self->target.is_first_choice && (cause == 0 || cause == ECONNREFUSED))
        self->dial->first_choice_responded = true;
    if (cause != 0 || !tt_handler_watch(&self->handler, self->socket->descriptor.number, EPOLLIN)) {
        fail_to_connect(self, cause ? cause : errno);
        return;
    }
    const tt_dial_options *options = &self->dial->options;
    tt_handler_cancel_timer(&self->handler);
    self->connected = true;
    self->state = PENDING;
    self->note = "connected, but no answer";
    on_handshake(self,
                 tt_handshake_connect(&self->handshake, self->socket, options->contact.service,
                                      &options->secret, options->tls, self->dial->greeting));
}

static void try_now(void *owner)
{
    attempt *self = owner;
    if (self->socket || self->state == UNTRIED) {
        self->state = PENDING;
        self->note = "no answer";
    }
    disconnect(self);
    self->socket = tt_socket_connect(&self->target.address,
                                     self->target.binds ? &self->dial->options.source : NULL);
    if (self->socket && tt_handler_watch(&self->handler, self->socket->descriptor.number, EPOLLOUT))
        tt_handler_set_timer(&self->handler, CONNECT_TIMEOUT);
    else
        fail_to_connect(self, errno);
}

static void start_next(void *owner)
{
    tt_dial *dial = owner;
    if (dial->usable == 0) {
        finish(dial, TT_DIAL_SILENT, NULL, NULL);
        return;
    }
    attempt *self = &dial->attempts[dial->started++];
    if (dial->started < dial->usable)
        tt_handler_set_timer(&dial->stagger, STAGGER);
    try_now(self);
}

static tutti_status create(const tt_dial_options *options, tt_dial **created)
{
    tt_dial_targets targets;
    TT_TRY(tt_dial_targets_select(&options->contact, options->loopback_only, &options->source,
                                  &targets));
    tt_dial *dial = calloc(1, sizeof *dial + (size_t)targets.count * sizeof(attempt));
    if (!dial)
        return TT_FAIL_SYSTEM("cannot allocate a dial");
    dial->options = *options;
    if (options->greeting_bytes > 0)
        memcpy(dial->greeting, options->greeting, options->greeting_bytes);
    dial->stagger = (tt_handler){&tt_control_loop, dial, .expired = start_next};
    dial->deadline = (tt_handler){&tt_control_loop, dial, .expired = expire};
    dial->count = targets.count;
    for (int i = 0; i < targets.count; i++) {
        dial->attempts[i] =
            (attempt){.dial = dial,
                      .target = targets.items[i],
                      .note = "not yet",
                      .retry_after = FIRST_RETRY,
                      .handler = {&tt_control_loop, &dial->attempts[i], progress, try_now}};
        dial->usable += !targets.items[i].skip_reason;
    }
    tutti_status status = tt_loop_retain(&tt_control_loop);
    if (status != TUTTI_OK) {
        free(dial);
        return status;
    }
    tt_handler_set_timer(&dial->stagger, 0);
    if (options->timeout > 0)
        tt_handler_set_timer(&dial->deadline, options->timeout);
    *created = dial;
    return TUTTI_OK;
}

tutti_status tt_dial_start(const tt_dial_options *options, tt_dial **dial)
{
    if (options->greeting_bytes > TT_GREETING_BYTES)
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "a greeting holds at most %d bytes", TT_GREETING_BYTES);
    tt_loop_lock(&tt_control_loop);
    tutti_status status = create(options, dial);
    tt_loop_unlock(&tt_control_loop);
    return status;
}

void tt_dial_end(tt_dial *dial)
{
    if (!dial)
        return;
    tt_loop_lock(&tt_control_loop);
    stop(dial);
    free(dial);
    tt_loop_release(&tt_control_loop);
    tt_loop_unlock(&tt_control_loop);
}
