/* Which connection leads to a peer: dialling on first use, again after GOODBYE or a loss, and both
 * at once. */
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/loop.h"
#include "transport/tcp/budget.h"
#include "transport/tcp/state.h"

/* After a peer that is short of descriptors has closed the socket, and after no answer. */
#define BUSY_PAUSE (8 * TT_MILLISECOND)
#define SILENT_PAUSE (200 * TT_MILLISECOND)
/* So that a path which resets every connection does not use up this machine's ports. */
#define RESTART_PAUSE (2 * TT_MILLISECOND)

tt_tcp_pair *tt_tcp_pair_with(tt_network *network, int peer)
{
    if (TT_LIKELY(network->pairs[peer]))
        return network->pairs[peer];
    tt_tcp_pair *pair = calloc(1, sizeof *pair);
    if (!pair) {
        tt_remote_fail(network->remote,
                       TT_FAIL_SYSTEM("cannot allocate a connection to rank %d", peer));
        return NULL;
    }
    *pair = (tt_tcp_pair){.next = network->used, .peer = peer};
    return network->used = network->pairs[peer] = pair;
}

static void start_waiting(tt_network *network, tt_tcp_pair *pair)
{
    if (pair->is_waiting)
        return;
    pair->is_waiting = true;
    pair->next_waiting = network->waiting;
    network->waiting = pair;
}

void tt_tcp_pair_hold(tt_network *network, tt_tcp_pair *pair, tt_send_request *request)
{
    tt_send_queue_add(&pair->waiting, request);
    start_waiting(network, pair);
}

static void give_up(tt_network *network, tt_tcp_pair *pair, const char *cause)
{
    pair->broken = true;
    if (pair->is_interrupted)
        tt_remote_break(network->remote, pair->peer, "%s; cannot connect again: %s", pair->loss,
                        cause);
    else
        tt_remote_break(network->remote, pair->peer, "cannot connect: %s", cause);
}

static bool is_gone(const tt_network *network, const tt_tcp_pair *pair)
{
    return pair->has_left || tt_team_gone(network->team, pair->peer);
}

/* ---- Epochs ---- */

void tt_tcp_pair_interrupt(tt_network *network, tt_tcp_pair *pair, const tt_socket *socket,
                           const char *cause)
{
    if (pair->is_interrupted || pair->has_left)
        return;
    pair->is_interrupted = true;
    snprintf(pair->loss, sizeof pair->loss, "the connection with %s broke: %s",
             tt_socket_peer(socket), cause);
    tt_log(is_gone(network, pair) ? TT_LOG_DEBUG : TT_LOG_INFO, network->team->rank, "rank %d: %s",
           pair->peer, pair->loss);
    start_waiting(network, pair);
    tt_remote_notify(network->remote);
}

/* The connection is freed later, since events and callers may still point at it. */
static void drop(tt_tcp_conn *conn)
{
    tt_network *network = conn->network;
    tt_tcp_pair *pair = network->pairs[conn->peer];
    if (pair->dialling[conn->stripe] == conn)
        pair->dialling[conn->stripe] = NULL;
    if (conn->state != TT_CONN_RETIRING)
        tt_tcp_pair_retiring(conn);
    conn->state = TT_CONN_OVER;
    conn->queue.first = NULL;
    network->full_conns -= conn->full;
    conn->full = false;
    network->has_ended_conns = true;
}

static bool is_stale(const tt_tcp_conn *conn, const tt_tcp_pair *pair)
{
    return (int32_t)(conn->epoch - pair->epoch) < 0;
}

static void restart(tt_network *network, tt_tcp_pair *pair, uint32_t epoch)
{
    pair->epoch = epoch;
    pair->is_interrupted = false;
    pair->next_dial = tt_now() + RESTART_PAUSE;
    for (tt_tcp_conn *conn = network->conns; conn; conn = conn->next)
        if (conn->peer == pair->peer && conn->state != TT_CONN_OVER && is_stale(conn, pair))
            drop(conn);
    tt_stripes_restart(network, pair);
    /* Last, since what the stripes have delivered may have posted an acknowledgement. */
    pair->waiting.first = NULL;
    tt_remote_restart(network->remote, pair->peer);
}

/* ---- A connection's changes of state ---- */

/* If both ends have dialled, both keep the lower rank's connection. */
void tt_tcp_pair_opened(tt_tcp_conn *conn)
{
    tt_tcp_pair *pair = conn->network->pairs[conn->peer];
    if (is_stale(conn, pair) || (pair->broken && conn->epoch != pair->epoch)) {
        drop(conn);
        return;
    }
    if (conn->epoch != pair->epoch)
        restart(conn->network, pair, conn->epoch);
    pair->has_connected = true;
    conn->state = TT_CONN_OPEN;
    conn->last_use = ++conn->network->uses;
    pair->unanswered = 0;
    if (pair->dialling[0] == conn)
        pair->dialling[0] = NULL;
    bool dialled_by_lower = conn->dialled == (conn->network->team->rank < conn->peer);
    if (pair->conn && pair->conn->dialled != conn->dialled && !dialled_by_lower) {
        tt_tcp_conn_retire(conn);
        return;
    }
    if (pair->conn)
        tt_tcp_conn_retire(pair->conn);
    pair->conn = conn;
    for (tt_send_request *request; (request = pair->waiting.first);) {
        pair->waiting.first = request->next;
        tt_tcp_conn_queue(conn, request);
    }
}

void tt_tcp_pair_retiring(tt_tcp_conn *conn)
{
    tt_tcp_pair *pair = conn->network->pairs[conn->peer];
    tt_budget_retire();
    conn->state = TT_CONN_RETIRING;
    if (pair->conn == conn)
        pair->conn = NULL;
}

/* With jitter, so that ranks that were refused together do not retry together. */
static void back_off(tt_tcp_pair *pair)
{
    int64_t now = tt_now();
    if (!pair->is_interrupted)
        pair->unanswered = 0;
    pair->next_dial = now + BUSY_PAUSE / 4 + now / TT_MICROSECOND * 7919 % BUSY_PAUSE;
}

void tt_tcp_pair_ended(tt_tcp_conn *conn, const char *cause)
{
    tt_network *network = conn->network;
    tt_tcp_pair *pair = network->pairs[conn->peer];
    for (tt_send_request *request = conn->queue.first; request && !cause; request = request->next)
        if (request->frame.type == TT_REMOTE_MESSAGE)
            cause = tt_socket_end_cause(0);
    if (cause && conn->epoch == pair->epoch)
        tt_tcp_pair_interrupt(network, pair, conn->socket, cause);
    if (pair->dialling[0] == conn)
        back_off(pair);
    drop(conn);
}

void tt_tcp_pair_reject(tt_tcp_conn *conn, const char *cause)
{
    conn->network->pairs[conn->peer]->broken = true;
    tt_remote_break(conn->network->remote, conn->peer, "the connection with %s broke: %s",
                    tt_socket_peer(conn->socket), cause);
    drop(conn);
}

/* ---- Dialling ---- */

static bool needs_conn(const tt_tcp_pair *pair)
{
    return (pair->waiting.first || pair->is_interrupted) && !pair->broken;
}

static void try_dial(tt_network *network, tt_tcp_pair *pair, int64_t now)
{
    pair->is_interrupted &= !pair->has_left;
    if (pair->is_interrupted && is_gone(network, pair))
        give_up(network, pair, "it has gone");
    if (!needs_conn(pair) || pair->dialling[0] || now < pair->next_dial)
        return;
    const unsigned char *address = tt_remote_address(network->remote, pair->peer);
    if (!address)
        return;
    tt_contact contact;
    if (!tt_contact_unpack(address, TT_NETWORK_ADDRESS_BYTES, &contact)) {
        give_up(network, pair, "its address is invalid");
        return;
    }
    if (!tt_budget_take(TT_BUDGET_DIAL)) {
        pair->unanswered = 0;
        return;
    }
    if (!tt_tcp_dial(network, pair, 0, &contact)) {
        pair->broken = true;
        tt_remote_fail(network->remote,
                       TT_FAIL_SYSTEM("cannot allocate a connection to rank %d", pair->peer));
    }
}

void tt_tcp_pair_dial_waiting(tt_network *network)
{
    int64_t now = tt_now();
    for (tt_tcp_pair **link = &network->waiting, *pair; (pair = *link);) {
        pair->is_waiting = needs_conn(pair);
        if (pair->is_waiting) {
            try_dial(network, pair, now);
            link = &pair->next_waiting;
        } else {
            *link = pair->next_waiting;
        }
    }
}

/* Stripes are not retried. */
void tt_tcp_pair_dial_failed(tt_tcp_conn *conn)
{
    tt_network *network = conn->network;
    tt_tcp_pair *pair = network->pairs[conn->peer];
    const char *message = conn->dial_message ? conn->dial_message : "no memory for the cause";
    pair->dialling[conn->stripe] = NULL;
    if (conn->stripe)
        return;
    /* A path that has worked may refuse for a while. If the peer has died, the mesh will say so. */
    if (conn->dial_outcome == TT_DIAL_SILENT ||
        (conn->dial_outcome == TT_DIAL_REFUSED && (pair->has_connected || pair->is_interrupted) &&
         !is_gone(network, pair))) {
        pair->next_dial = tt_now() + SILENT_PAUSE;
        free(pair->last_failure);
        pair->last_failure = conn->dial_message;
        conn->dial_message = NULL;
    } else if (!needs_conn(pair)) {
        return; /* the peer's own dial has succeeded */
    } else if (conn->dial_outcome == TT_DIAL_FAILED) {
        pair->broken = true;
        tt_remote_fail(network->remote, TT_FAIL(TUTTI_ERR_SYSTEM, "cannot connect to rank %d: %s",
                                                pair->peer, message));
    } else {
        give_up(network, pair, message);
    }
}

void tt_tcp_pair_tick(tt_network *network, int64_t elapsed)
{
    for (tt_tcp_pair *pair = network->waiting; pair; pair = pair->next_waiting) {
        pair->unanswered += elapsed;
        if (!needs_conn(pair) || network->timeout == 0 || pair->unanswered < network->timeout)
            continue;
        char tried[TT_TCP_CAUSE_BYTES] = "it does not answer";
        tt_loop_lock(&tt_control_loop);
        if (pair->dialling[0] && pair->dialling[0]->dial)
            tt_dial_describe(pair->dialling[0]->dial, tried, sizeof tried);
        tt_loop_unlock(&tt_control_loop);
        give_up(network, pair, pair->last_failure ? pair->last_failure : tried);
    }
}
