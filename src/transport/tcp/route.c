/* Which line leads to a peer: dialling on first use, again after a goodbye, and both at once. */
#include <stdlib.h>

#include "base/clock.h"
#include "transport/tcp/budget.h"
#include "transport/tcp/state.h"

/* After being turned away, and after no answer. */
#define BUSY_PAUSE (8 * TT_MILLISECOND)
#define SILENT_PAUSE (200 * TT_MILLISECOND)

tt_route *tt_route_to(tt_carrier *carrier, int peer)
{
    if (TT_LIKELY(carrier->routes[peer]))
        return carrier->routes[peer];
    tt_route *route = calloc(1, sizeof *route);
    if (!route) {
        tt_remote_fail(carrier->remote, TT_FAIL_SYSTEM("cannot allocate a route to rank %d", peer));
        return NULL;
    }
    *route = (tt_route){.next = carrier->used, .peer = peer};
    return carrier->used = carrier->routes[peer] = route;
}

void tt_route_hold(tt_carrier *carrier, tt_route *route, tt_parcel *parcel)
{
    tt_parcel_queue_add(&route->waiting, parcel);
    if (route->is_waiting)
        return;
    route->is_waiting = true;
    route->next_waiting = carrier->waiting;
    carrier->waiting = route;
}

static void give_up(tt_carrier *carrier, tt_route *route, const char *cause)
{
    route->broken = true;
    tt_remote_break(carrier->remote, route->peer, "cannot connect: %s", cause);
}

void tt_route_break(tt_carrier *carrier, tt_route *route, const tt_socket *stream,
                    const char *cause)
{
    route->broken = true;
    tt_remote_break(carrier->remote, route->peer, "the connection with %s broke: %s",
                    tt_socket_peer(stream), cause);
}

/* ---- What becomes of lines ---- */

/* If both ends have dialled, both keep the lower rank's line. */
void tt_route_opened(tt_line *line)
{
    tt_route *route = line->carrier->routes[line->peer];
    line->state = TT_LINE_OPEN;
    line->last_use = ++line->carrier->uses;
    route->unanswered = 0;
    if (route->callers[0] == line)
        route->callers[0] = NULL;
    if (route->line && route->line->dialler < line->dialler) {
        tt_line_retire(line);
        return;
    }
    if (route->line)
        tt_line_retire(route->line);
    route->line = line;
    for (tt_parcel *parcel; (parcel = route->waiting.first);) {
        route->waiting.first = parcel->next;
        tt_line_queue(line, parcel);
    }
}

void tt_route_retiring(tt_line *line)
{
    tt_route *route = line->carrier->routes[line->peer];
    tt_budget_promise();
    line->state = TT_LINE_RETIRING;
    if (route->line == line)
        route->line = NULL;
}

/* Spread out, so that callers who were turned away together do not come back together. */
static void note_turned_away(tt_route *route)
{
    int64_t now = tt_now();
    route->unanswered = 0;
    route->next_dial = now + BUSY_PAUSE / 4 + now / TT_MICROSECOND * 7919 % BUSY_PAUSE;
}

/* The line is freed later, since events and callers may still point at it. */
void tt_route_ended(tt_line *line, const char *cause)
{
    tt_carrier *carrier = line->carrier;
    tt_route *route = carrier->routes[line->peer];
    for (tt_parcel *parcel = line->queue.first; parcel && !cause; parcel = parcel->next)
        if (parcel->frame.type == TT_FRAME_MESSAGE)
            cause = tt_socket_end_cause(0);
    if (cause)
        tt_route_break(carrier, route, line->stream, cause);
    if (route->callers[0] == line)
        note_turned_away(route);
    if (route->callers[line->stripe] == line)
        route->callers[line->stripe] = NULL;
    if (line->state != TT_LINE_RETIRING)
        tt_route_retiring(line);
    line->state = TT_LINE_OVER;
    line->queue.first = NULL;
    carrier->full_lines -= line->full;
    line->full = false;
    carrier->has_dead_lines = true;
}

/* ---- Dialling ---- */

static bool needs_line(const tt_route *route)
{
    return route->waiting.first && !route->broken;
}

static void try_dial(tt_carrier *carrier, tt_route *route, int64_t now)
{
    if (route->callers[0] || now < route->next_dial)
        return;
    const unsigned char *address = tt_remote_address(carrier->remote, route->peer);
    if (!address)
        return;
    tt_contact contact;
    if (!tt_contact_unpack(address, TT_CARRIER_ADDRESS_BYTES, &contact)) {
        give_up(carrier, route, "its address is invalid");
        return;
    }
    if (!tt_budget_take(TT_BUDGET_DIAL)) {
        route->unanswered = 0;
        return;
    }
    tutti_status status = tt_mailbox_dial(carrier, route, 0, &contact);
    if (status != TUTTI_OK) {
        route->broken = true;
        tt_remote_fail(carrier->remote, status);
    }
}

void tt_route_dial_waiting(tt_carrier *carrier)
{
    int64_t now = tt_now();
    for (tt_route **link = &carrier->waiting, *route; (route = *link);) {
        route->is_waiting = needs_line(route);
        if (route->is_waiting) {
            try_dial(carrier, route, now);
            link = &route->next_waiting;
        } else {
            *link = route->next_waiting;
        }
    }
}

/* A dial has failed. Stripes are tried only once. */
void tt_route_dialled(tt_line *line)
{
    tt_carrier *carrier = line->carrier;
    tt_route *route = carrier->routes[line->peer];
    const char *message = line->dial_message ? line->dial_message : "no memory for the cause";
    route->callers[line->stripe] = NULL;
    if (line->stripe)
        return;
    if (line->verdict == TT_DIAL_SILENT) {
        route->next_dial = tt_now() + SILENT_PAUSE;
        free(route->last_failure);
        route->last_failure = line->dial_message;
        line->dial_message = NULL;
    } else if (!needs_line(route)) {
        return; /* the peer's own call has served */
    } else if (line->verdict == TT_DIAL_FAILED) {
        route->broken = true;
        tt_remote_fail(carrier->remote, TT_FAIL(TUTTI_ERR_SYSTEM, "cannot connect to rank %d: %s",
                                                route->peer, message));
    } else {
        give_up(carrier, route, message);
    }
}

void tt_route_tick(tt_carrier *carrier, int64_t elapsed)
{
    for (tt_route *route = carrier->waiting; route; route = route->next_waiting) {
        route->unanswered += elapsed;
        if (!needs_line(route) || carrier->patience == 0 || route->unanswered < carrier->patience)
            continue;
        char tried[TT_TCP_CAUSE_BYTES] = "it does not answer";
        if (route->callers[0] && route->callers[0]->dial)
            tt_dial_describe(route->callers[0]->dial, tried, sizeof tried);
        give_up(carrier, route, route->last_failure ? route->last_failure : tried);
    }
}
