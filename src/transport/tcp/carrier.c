/* The TCP carrier's face. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "transport/tcp/budget.h"
#include "transport/tcp/state.h"

/* A shorter message waits for company until the executor has nothing else to do. */
#define SEND_AT_ONCE_BYTES ((size_t)16 << 10)
/* Reading the awaited line is one system call, where asking the poller first would be two. */
#define HINTED_PASSES 16
/* Lets the verdict on a silent rank come first, which says more. */
#define PATIENCE_MARGIN (2 * TT_SECOND)

static void post(tt_carrier *carrier, tt_parcel *parcel)
{
    tt_route *route = tt_route_to(carrier, parcel->peer);
    if (!route)
        return;
    tt_line *line = route->line;
    if (TT_UNLIKELY(!line)) {
        tt_route_hold(carrier, route, parcel);
        return;
    }
    tt_line_queue(line, tt_stripe_post(carrier, route, parcel));
    if (!line->full &&
        (parcel->frame.bytes >= SEND_AT_ONCE_BYTES || parcel->frame.type == TT_FRAME_CREDIT))
        tt_line_write(line);
}

static bool flush(tt_carrier *carrier)
{
    bool moved = false;
    carrier->in_burst = false;
    for (tt_line *line; (line = carrier->dirty);) {
        carrier->dirty = line->next_dirty;
        line->dirty = false;
        moved |= !line->full && tt_line_write(line);
    }
    return moved;
}

/* Retires the lines that were used longest ago, but none that was used after `last_use`. */
static void economise(tt_carrier *carrier, uint64_t last_use)
{
    while (tt_budget_is_exceeded()) {
        tt_line *oldest = NULL;
        for (tt_line *line = carrier->lines; line; line = line->next)
            if (line->state == TT_LINE_OPEN && (!oldest || line->last_use < oldest->last_use))
                oldest = line;
        if (!oldest || oldest->last_use > last_use)
            return;
        tt_line_retire(oldest);
    }
}

static void bury(tt_carrier *carrier)
{
    carrier->has_dead_lines = false;
    for (tt_line **link = &carrier->lines, *line; (line = *link);) {
        if (line->state != TT_LINE_OVER) {
            link = &line->next;
            continue;
        }
        *link = line->next;
        tt_line_free(line);
    }
}

static bool progress(tt_carrier *carrier, int awaited)
{
    bool moved = flush(carrier);
    tt_line *line =
        awaited >= 0 && carrier->routes[awaited] ? carrier->routes[awaited]->line : NULL;
    bool direct = line && carrier->full_lines == 0 && !carrier->waiting;
    bool read = direct && tt_poller_read_awaited(line);
    if (!direct || (!read && ++carrier->hinted_passes >= HINTED_PASSES)) {
        carrier->hinted_passes = 0;
        moved |= tt_poller_serve(carrier);
        if (tt_budget_has_reached(TT_BUDGET_DIAL))
            economise(carrier, UINT64_MAX);
        if (carrier->waiting)
            tt_route_dial_waiting(carrier);
    }
    moved |= flush(carrier);
    moved |= carrier->stripes && tt_stripes_collect(carrier);
    if (TT_UNLIKELY(carrier->has_dead_lines))
        bury(carrier);
    return moved || read;
}

static int descriptor(const tt_carrier *carrier)
{
    return carrier->poller;
}

static bool may_sleep(tt_carrier *carrier)
{
    tt_poller_add_favourites(carrier);
    return !carrier->dirty;
}

static void tick(tt_carrier *carrier, int64_t elapsed)
{
    for (tt_line *line = carrier->lines; line; line = line->next)
        if (line->state != TT_LINE_OVER &&
            tt_outflow_is_stuck(&line->outflow, line->stream, elapsed, carrier->patience))
            tt_route_ended(line, TT_STUCK_CAUSE);
    /* Other lines may deserve their places by now. */
    tt_poller_add_favourites(carrier);
    tt_stripes_tick(carrier, elapsed);
    tt_route_tick(carrier, elapsed);
    economise(carrier, carrier->uses_at_tick);
    carrier->uses_at_tick = carrier->uses;
}

static int undelivered(tt_carrier *carrier)
{
    int peer = tt_stripes_undelivered(carrier);
    for (tt_line *line = carrier->lines; line; line = line->next) {
        if (line->state == TT_LINE_OVER ||
            tt_outflow_outstanding(&line->outflow, line->stream) == 0 ||
            tt_team_gone(carrier->team, line->peer))
            continue;
        peer = line->peer;
        /* The peer may be waiting in the same way, for an acknowledgement that is being put off. */
        setsockopt(tt_socket_descriptor(line->stream), IPPROTO_TCP, TCP_QUICKACK, &(int){1},
                   sizeof(int));
    }
    return peer;
}

/* The lines stay, so that what earlier calls have sent may still arrive. */
static void halt(tt_carrier *carrier)
{
    tt_stripes_stop(carrier);
    for (tt_line *line = carrier->lines; line; line = line->next)
        line->abandoned = line->queue.first != NULL;
}

static void close_carrier(tt_carrier *carrier)
{
    tt_mailbox_close(carrier);
    for (tt_line *line; (line = carrier->lines);) {
        if (line->state == TT_LINE_OPEN)
            tt_line_retire(line);
        if (line->state == TT_LINE_RETIRING && !line->abandoned)
            tt_line_write(line);
        carrier->lines = line->next;
        tt_line_free(line);
    }
    tt_stripes_free(carrier);
    for (tt_route *route; (route = carrier->used);) {
        carrier->used = route->next;
        free(route->last_failure);
        free(route);
    }
    if (carrier->poller >= 0)
        close(carrier->poller);
    if (carrier->doorbell >= 0)
        close(carrier->doorbell);
    pthread_mutex_destroy(&carrier->mailbox_lock);
    free(carrier->routes);
    free(carrier);
}

static tutti_status open_carrier(const tt_carrier_options *options, tt_carrier **result,
                                 unsigned char address[TT_CARRIER_ADDRESS_BYTES])
{
    const tt_team *team = options->team;
    tt_carrier *carrier = calloc(1, sizeof *carrier);
    tt_route **routes = calloc((size_t)team->size, sizeof(tt_route *));
    if (!carrier || !routes) {
        tutti_status status = TT_FAIL_SYSTEM("cannot allocate the TCP links");
        free(carrier);
        free(routes);
        return status;
    }
    int64_t peer_timeout = options->settings->peer_timeout;
    carrier->remote = options->remote;
    carrier->team = team;
    carrier->secret = tt_secret_derive(&team->secret, "tcp links", NULL, 0);
    carrier->tls = options->settings->tls;
    carrier->patience = peer_timeout ? peer_timeout + PATIENCE_MARGIN : 0;
    carrier->poller = carrier->doorbell = -1;
    carrier->routes = routes;
    carrier->stripe_count = tt_stripes_choose(team, options->settings);
    pthread_mutex_init(&carrier->mailbox_lock, NULL);
    tt_budget_measure();
    tt_contact contact;
    tutti_status status = tt_mailbox_open(carrier, options->near, &contact);
    if (status != TUTTI_OK) {
        close_carrier(carrier);
        return status;
    }
    tt_contact_pack(&contact, address, TT_CARRIER_ADDRESS_BYTES);
    *result = carrier;
    return TUTTI_OK;
}

const tt_carrier_type tt_carrier_tcp = {.name = "tcp",
                                        .costs = {.hop_ns = 10000,
                                                  .message_ns = 2500,
                                                  .send_ps_byte = 150,
                                                  .receive_ps_byte = 100,
                                                  .wire_ps_byte = 320},
                                        .open = open_carrier,
                                        .post = post,
                                        .progress = progress,
                                        .descriptor = descriptor,
                                        .may_sleep = may_sleep,
                                        .tick = tick,
                                        .undelivered = undelivered,
                                        .halt = halt,
                                        .close = close_carrier};
