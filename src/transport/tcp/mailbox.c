/* Connections are made on the network thread, which leaves them here for the carrier's. */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "transport/tcp/budget.h"
#include "transport/tcp/state.h"

/* Then it starts afresh, since the kernel would ask ever more seldom. */
#define DIAL_TIMEOUT (10 * TT_SECOND)

typedef struct {
    uint32_t rank;
    uint32_t stripe; /* as in tt_line */
} greeting;

void tt_line_release(tt_line *line)
{
    tt_poller_remove(line);
    line->stream = NULL;
    tt_budget_take(TT_BUDGET_ANY); /* for the one that freeing the line returns */
}

void tt_line_free(tt_line *line)
{
    if (line->stream)
        tt_poller_remove(line);
    tt_socket_close(line->stream);
    if (line->state < TT_LINE_RETIRING)
        tt_budget_promise();
    tt_budget_return();
    free(line->dial_message);
    free(line);
}

/* Its descriptor has been taken from the budget, and goes back if there is no memory. */
static tt_line *make_line(tt_carrier *carrier, int peer, greeting from)
{
    tt_line *line = calloc(1, sizeof *line);
    if (line) {
        *line = (tt_line){.carrier = carrier,
                          .peer = peer,
                          .dialler = (int)from.rank,
                          .stripe = (int)from.stripe};
    } else {
        tt_budget_promise();
        tt_budget_return();
    }
    return line;
}

/* ---- On the network thread ---- */

static void drop_in(tt_line *line)
{
    tt_carrier *carrier = line->carrier;
    pthread_mutex_lock(&carrier->mailbox_lock);
    line->next = carrier->mailbox;
    carrier->mailbox = line;
    eventfd_write(carrier->doorbell, 1);
    pthread_mutex_unlock(&carrier->mailbox_lock);
}

/* Said from here, so that the other end can send while this rank computes. If it fails, the line
 * ends before it has opened, and is dialled again. A stripe carries only data to its receiver. */
static void welcome(tt_line *line, tt_socket *stream)
{
    tt_frame frame = {.type = TT_FRAME_WELCOME};
    line->stream = stream;
    bool speaks = !line->stripe || line->dialler == line->peer;
    if (speaks && !tt_socket_write_short(stream, (struct iovec){&frame, sizeof frame})) {
        line->write_error = EPIPE;
        shutdown(tt_socket_descriptor(stream), SHUT_RDWR);
    }
    drop_in(line);
}

static void on_accepted(void *context, tt_socket *stream, const void *bytes)
{
    tt_carrier *carrier = context;
    const tt_team *team = carrier->team;
    greeting from;
    memcpy(&from, bytes, sizeof from);
    bool admitted =
        from.rank < (uint32_t)team->size && from.stripe <= TT_MAX_STRIPES &&
        !tt_team_is_local(team, (int)from.rank) &&
        (from.stripe ? tt_stripe_afford(carrier, false) : tt_budget_take(TT_BUDGET_ANSWER));
    tt_line *line = admitted ? make_line(carrier, (int)from.rank, from) : NULL;
    if (line)
        welcome(line, stream);
    else
        tt_socket_close(stream);
}

static void on_dialled(void *context, const tt_dial_result *result)
{
    tt_line *line = context;
    line->answered = true;
    line->verdict = result->outcome;
    if (result->socket) {
        welcome(line, result->socket);
        return;
    }
    line->dial_message = strdup(result->message);
    drop_in(line);
}

/* ---- On the carrier's ---- */

tutti_status tt_mailbox_open(tt_carrier *carrier, const char *near, tt_contact *contact)
{
    struct epoll_event event = {.events = EPOLLIN};
    if ((carrier->poller = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (carrier->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        epoll_ctl(carrier->poller, EPOLL_CTL_ADD, carrier->doorbell, &event) != 0)
        return TT_FAIL_SYSTEM("cannot set up the TCP links");
    tt_service_options options = {.secret = carrier->secret,
                                  .tls = carrier->tls,
                                  .loopback_only = carrier->team->loopback_only,
                                  .near = near,
                                  .accepted = on_accepted,
                                  .context = carrier};
    return tt_service_open(&options, &carrier->service, contact);
}

tutti_status tt_mailbox_dial(tt_carrier *carrier, tt_route *route, int stripe,
                             const tt_contact *contact)
{
    const tt_team *team = carrier->team;
    greeting from = {(uint32_t)team->rank, (uint32_t)stripe};
    tt_line *line = make_line(carrier, route->peer, from);
    if (!line)
        return TT_FAIL_SYSTEM("cannot allocate a connection to rank %d", route->peer);
    tt_dial_options options = {.contact = *contact,
                               .secret = carrier->secret,
                               .tls = carrier->tls,
                               .loopback_only = team->loopback_only,
                               .timeout = DIAL_TIMEOUT,
                               .greeting = &from,
                               .greeting_bytes = sizeof from,
                               .done = on_dialled,
                               .context = line};
    tutti_status status = tt_dial_start(&options, &line->dial);
    if (status == TUTTI_OK)
        route->callers[stripe] = line;
    else
        tt_line_free(line);
    return status;
}

static void end_dial(tt_line *line)
{
    tt_dial_end(line->dial);
    line->dial = NULL;
}

static bool adopt(tt_line *line)
{
    tt_carrier *carrier = line->carrier;
    tt_route *route = tt_route_to(carrier, line->peer);
    bool dialled = line->dial != NULL;
    if (dialled)
        end_dial(line);
    if (dialled && !line->stream)
        tt_route_dialled(line);
    if (!route || !line->stream) {
        tt_line_free(line);
        return false;
    }
    line->next = carrier->lines;
    carrier->lines = line;
    if (line->stripe && !dialled) {
        tt_stripe_open(line);
        return false;
    }
    /* TLS may hold bytes that the poller knows nothing of. */
    return tt_poller_add(line) && tt_line_read(line);
}

/* The oldest first. */
static tt_line *take_all(tt_carrier *carrier)
{
    eventfd_t rings;
    tt_line *all = NULL;
    pthread_mutex_lock(&carrier->mailbox_lock);
    for (tt_line *line; (line = carrier->mailbox); all = line) {
        carrier->mailbox = line->next;
        line->next = all;
    }
    eventfd_read(carrier->doorbell, &rings);
    pthread_mutex_unlock(&carrier->mailbox_lock);
    return all;
}

bool tt_mailbox_collect(tt_carrier *carrier)
{
    bool moved = false;
    for (tt_line *line = take_all(carrier), *next; line; line = next) {
        next = line->next;
        moved |= adopt(line);
    }
    return moved;
}

void tt_mailbox_close(tt_carrier *carrier)
{
    tt_service_close(carrier->service);
    for (tt_route *route = carrier->used; route; route = route->next) {
        for (int stripe = 0; stripe <= TT_MAX_STRIPES; stripe++) {
            tt_line *line = route->callers[stripe];
            if (!line || !line->dial)
                continue;
            end_dial(line);
            if (!line->answered)
                tt_line_free(line);
        }
    }
    for (tt_line *line = take_all(carrier), *next; line; line = next) {
        next = line->next;
        tt_line_free(line);
    }
}
