#include "net/dial.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/loop.h"
#include "base/text.h"
#include "net/connection.h"
#include "net/handshake.h"
#include "net/route.h"

#define STAGGER (150 * TT_MILLISECOND)
#define FIRST_RETRY (2 * TT_MILLISECOND)
#define LONGEST_RETRY (250 * TT_MILLISECOND)
/* Starting afresh keeps the kernel's pauses between requests from growing to a minute. */
#define CONNECT_PATIENCE (3500 * TT_MILLISECOND)

typedef enum {
    UNTRIED,
    UNSETTLED, /* the service may yet answer here */
    NO_ROUTE,
    NOBODY
} finding;

/* The tries at one address. */
typedef struct {
    tt_dial *dial;
    tt_route route;
    finding finding;
    const char *remark; /* on the last try, or NULL for the meaning of `cause` */
    int cause;
    int64_t retry_after;
    tt_socket *stream; /* while a try is under way */
    bool connected;
    tt_handler handler;
    tt_handshake shake;
} attempt;

struct tt_dial {
    tt_dial_options options;
    unsigned char greeting[TT_GREETING_BYTES];
    tt_handler stagger;
    tt_handler deadline;
    int started;
    int usable; /* those that are ruled out come last */
    int count;
    attempt attempts[];
};

static void hang_up(attempt *self)
{
    tt_handler_stop(&self->handler);
    tt_socket_close(self->stream);
    self->stream = NULL;
    self->connected = false;
}

static void stop(tt_dial *dial)
{
    tt_handler_stop(&dial->stagger);
    tt_handler_stop(&dial->deadline);
    for (int i = 0; i < dial->started; i++)
        hang_up(&dial->attempts[i]);
}

static void describe(const tt_dial *dial, char *buffer, size_t capacity)
{
    tt_text text = tt_text_start(buffer, capacity);
    tt_text_add(&text, dial->count ? "tried" : "there is no address to try");
    for (int i = 0; i < dial->count; i++) {
        const attempt *self = &dial->attempts[i];
        char endpoint[TT_SOCKADDR_TEXT_BYTES];
        char meaning[128];
        tt_text_add(&text, "%s %s (%s%s)", i ? "," : "",
                    tt_sockaddr_describe(&self->route.endpoint, endpoint),
                    self->route.ruled_out ? "skipped: " : "",
                    self->route.ruled_out ? self->route.ruled_out
                    : self->remark        ? self->remark
                                          : strerror_r(self->cause, meaning, sizeof meaning));
    }
}

/* The dial may be gone afterwards. */
static void finish(tt_dial *dial, tt_dial_outcome verdict, tt_socket *stream, const char *message)
{
    char description[TT_ERROR_BYTES];
    stop(dial);
    if (!message)
        describe(dial, description, sizeof description);
    dial->options.done(dial->options.context,
                       &(tt_dial_result){verdict, stream, message ? message : description});
}

/* One address's refusal settles little while another is silent: it may be some other host's. */
static bool is_refused(const tt_dial *dial)
{
    bool refused = false;
    bool open = false;
    for (int i = 0; i < dial->usable; i++) {
        const attempt *self = &dial->attempts[i];
        if (self->finding == NOBODY && self->route.familiar)
            return true;
        refused |= self->finding == NOBODY;
        open |= self->finding == UNTRIED || self->finding == UNSETTLED;
    }
    return refused && !open;
}

static void expire(void *owner)
{
    tt_dial *dial = owner;
    finish(dial, is_refused(dial) ? TT_DIAL_REFUSED : TT_DIAL_SILENT, NULL, NULL);
}

static void give_up(attempt *self, finding found, const char *remark, int cause)
{
    tt_dial *dial = self->dial;
    hang_up(self);
    self->finding = found;
    self->remark = remark;
    self->cause = cause;
    if (!dial->options.patient && is_refused(dial)) {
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
        give_up(self, NOBODY, NULL, cause);
        break;
    case ENETUNREACH:
    case EAFNOSUPPORT:
    case EADDRNOTAVAIL:
        give_up(self, NO_ROUTE, NULL, cause);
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
        give_up(self, UNSETTLED, NULL, cause);
    }
}

static void succeed(attempt *self)
{
    tt_socket *stream = self->stream;
    tt_handler_stop(&self->handler);
    self->stream = NULL;
    self->remark = "connected";
    tt_routes_remember(&self->dial->options.contact, &self->route);
    finish(self->dial, TT_DIAL_CONNECTED, stream, "");
}

static void follow(attempt *self, tt_shake state)
{
    char message[256];
    switch (state) {
    case TT_SHAKE_WAITING:
    case TT_SHAKE_NAMED:
        break;
    case TT_SHAKE_DONE:
        succeed(self);
        break;
    case TT_SHAKE_MISMATCH:
        tt_handshake_describe_mismatch(&self->shake, message, sizeof message);
        finish(self->dial, TT_DIAL_MISMATCH, NULL, message);
        break;
    case TT_SHAKE_UNKNOWN:
        give_up(self, NOBODY, "the process there is not, or no longer, in this job", 0);
        break;
    case TT_SHAKE_DENIED:
        self->remark = "it has another secret";
        finish(self->dial, TT_DIAL_DENIED, NULL, NULL);
        break;
    case TT_SHAKE_JUNK:
        give_up(self, NOBODY, "another program answers there", 0);
        break;
    case TT_SHAKE_DROPPED:
        give_up(self, UNSETTLED, errno ? NULL : "it hung up", errno);
        break;
    case TT_SHAKE_FAILED:
        finish(self->dial, TT_DIAL_FAILED, NULL, tutti_last_error());
    }
}

static void progress(void *owner, uint32_t events)
{
    (void)events;
    attempt *self = owner;
    if (self->connected) {
        follow(self, tt_handshake_continue(&self->shake));
        return;
    }
    int cause = 0;
    getsockopt(self->stream->socket.number, SOL_SOCKET, SO_ERROR, &cause,
               &(socklen_t){sizeof cause});
    if (cause != 0 || !tt_handler_watch(&self->handler, self->stream->socket.number, EPOLLIN)) {
        fail_to_connect(self, cause ? cause : errno);
        return;
    }
    const tt_dial_options *options = &self->dial->options;
    tt_handler_cancel_timer(&self->handler);
    self->connected = true;
    self->finding = UNSETTLED;
    self->remark = "connected, but no answer";
    follow(self, tt_handshake_call(&self->shake, self->stream, options->contact.service,
                                   &options->secret, options->tls, self->dial->greeting));
}

static void try_now(void *owner)
{
    attempt *self = owner;
    if (self->stream || self->finding == UNTRIED) {
        self->finding = UNSETTLED;
        self->remark = "no answer";
    }
    hang_up(self);
    self->stream = tt_socket_connect(&self->route.endpoint);
    if (self->stream && tt_handler_watch(&self->handler, self->stream->socket.number, EPOLLOUT))
        tt_handler_set_timer(&self->handler, CONNECT_PATIENCE);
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
    tt_routes routes;
    TT_TRY(tt_routes_plan(&options->contact, options->loopback_only, &routes));
    tt_dial *dial = calloc(1, sizeof *dial + (size_t)routes.count * sizeof(attempt));
    if (!dial)
        return TT_FAIL_SYSTEM("cannot allocate a dial");
    dial->options = *options;
    if (options->greeting_bytes > 0)
        memcpy(dial->greeting, options->greeting, options->greeting_bytes);
    dial->stagger = (tt_handler){&tt_control_loop, dial, .expired = start_next};
    dial->deadline = (tt_handler){&tt_control_loop, dial, .expired = expire};
    dial->count = routes.count;
    for (int i = 0; i < routes.count; i++) {
        dial->attempts[i] =
            (attempt){.dial = dial,
                      .route = routes.items[i],
                      .remark = "not yet",
                      .retry_after = FIRST_RETRY,
                      .handler = {&tt_control_loop, &dial->attempts[i], progress, try_now}};
        dial->usable += !routes.items[i].ruled_out;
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

void tt_dial_describe(tt_dial *dial, char *text, size_t capacity)
{
    tt_loop_lock(&tt_control_loop);
    describe(dial, text, capacity);
    tt_loop_unlock(&tt_control_loop);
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
