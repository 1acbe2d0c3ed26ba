/* The TCP transport's table of operations. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "base/clock.h"
#include "transport/tcp/budget.h"
#include "transport/tcp/state.h"

/* A shorter message is batched with others until the executor has nothing else to do. */
#define SEND_AT_ONCE_BYTES ((size_t)16 << 10)
/* Reading the awaited socket is one system call, where epoll_wait first would make it two. */
#define HINTED_PASSES 16

static void post(tt_network *network, tt_send_request *request)
{
    tt_tcp_pair *pair = tt_tcp_pair_with(network, request->peer);
    if (!pair)
        return;
    tt_tcp_conn *conn = pair->conn;
    if (TT_UNLIKELY(!conn)) {
        tt_tcp_pair_hold(network, pair, request);
        return;
    }
    tt_tcp_conn_queue(conn, tt_stripe_post(network, pair, request));
    if (!conn->full &&
        (request->frame.bytes >= SEND_AT_ONCE_BYTES || request->frame.type == TT_REMOTE_CREDIT))
        tt_tcp_conn_write(conn);
}

static void flush(tt_network *network)
{
    network->in_burst = false;
    for (tt_tcp_conn *conn; (conn = network->dirty);) {
        network->dirty = conn->next_dirty;
        conn->dirty = false;
        if (!conn->full)
            tt_tcp_conn_write(conn);
    }
}

/* While the budget is exceeded, retires the connections that were used longest ago. Recent ones are
 * spared if they are few, since other communicators are then the cause. */
static void retire_oldest(tt_network *network, bool spares_recent)
{
    while (tt_budget_is_exceeded()) {
        tt_tcp_conn *oldest = NULL;
        int count = 0;
        for (tt_tcp_conn *conn = network->conns; conn; conn = conn->next) {
            count += conn->state == TT_CONN_OPEN;
            if (conn->state == TT_CONN_OPEN && (!oldest || conn->last_use < oldest->last_use))
                oldest = conn;
        }
        if (!oldest || (oldest->last_use > network->uses_at_tick &&
                        (spares_recent || !tt_budget_is_large(count))))
            return;
        tt_tcp_conn_retire(oldest);
    }
}

static void free_ended(tt_network *network)
{
    network->has_ended_conns = false;
    for (tt_tcp_conn **link = &network->conns, *conn; (conn = *link);) {
        if (conn->state != TT_CONN_OVER) {
            link = &conn->next;
            continue;
        }
        *link = conn->next;
        tt_tcp_conn_free(conn);
    }
    if (!network->conns)
        tt_poller_close(network);
}

static bool progress(tt_network *network, int awaited)
{
    network->moved = false;
    flush(network);
    if (TT_UNLIKELY(atomic_load_explicit(&network->inbox, memory_order_relaxed)))
        tt_tcp_collect(network);
    tt_tcp_conn *conn =
        awaited >= 0 && network->pairs[awaited] ? network->pairs[awaited]->conn : NULL;
    bool direct = conn && network->full_conns == 0 && !network->waiting;
    bool read = direct && tt_poller_read_awaited(conn);
    if (!direct || (!read && ++network->hinted_passes >= HINTED_PASSES)) {
        network->hinted_passes = 0;
        tt_poller_serve(network);
        if (tt_budget_has_reached(TT_BUDGET_DIAL))
            retire_oldest(network, false);
        if (network->waiting)
            tt_tcp_pair_dial_waiting(network);
    }
    flush(network);
    if (network->stripes)
        tt_stripes_collect(network);
    if (TT_UNLIKELY(network->has_ended_conns))
        free_ended(network);
    return network->moved;
}

static bool may_sleep(tt_network *network)
{
    tt_poller_watch_all(network);
    return !network->dirty;
}

static void tick(tt_network *network, int64_t elapsed)
{
    for (tt_tcp_conn *conn = network->conns; conn; conn = conn->next) {
        if (conn->state != TT_CONN_OVER &&
            tt_acks_are_stuck(&conn->acks, conn->socket, elapsed, network->timeout))
            tt_tcp_pair_ended(conn, TT_STUCK_CAUSE);
        if (conn->state == TT_CONN_OPEN)
            tt_remote_send_ack(network->remote, conn->peer);
    }
    /* Other connections may be the busiest by now. */
    tt_poller_watch_all(network);
    tt_stripes_tick(network, elapsed);
    tt_tcp_pair_tick(network, elapsed);
    retire_oldest(network, true);
    network->uses_at_tick = network->uses;
}

/* May be repeated. */
static void disconnect(tt_network *network)
{
    tt_tcp_stop_connecting(network);
    for (tt_tcp_conn *conn; (conn = network->conns);) {
        tt_tcp_conn_leave(conn);
        if (conn->state == TT_CONN_RETIRING && !conn->abandoned)
            tt_tcp_conn_write(conn);
        network->dirty = NULL;
        network->conns = conn->next;
        tt_tcp_conn_free(conn);
    }
    tt_poller_close(network);
}

static bool release(tt_network *network)
{
    /* Nobody would answer GOODBYE, and the communicator that replaces this one needs the budget. */
    if (network->halted) {
        disconnect(network);
        return true;
    }
    for (tt_tcp_conn *conn = network->conns; conn; conn = conn->next)
        tt_tcp_conn_retire(conn);
    flush(network);
    return tt_stripes_release(network) && !network->conns && !network->waiting;
}

static int undelivered(tt_network *network)
{
    int peer = tt_stripes_undelivered(network);
    for (tt_tcp_pair *pair = network->waiting; pair; pair = pair->next_waiting)
        if (pair->is_interrupted && !pair->broken && !tt_team_gone(network->team, pair->peer))
            peer = pair->peer;
    for (tt_tcp_conn *conn = network->conns; conn; conn = conn->next) {
        if (conn->state == TT_CONN_OVER || tt_acks_outstanding(&conn->acks, conn->socket) == 0 ||
            tt_team_gone(network->team, conn->peer))
            continue;
        peer = conn->peer;
        /* The peer may be waiting in the same way, for a delayed ACK. */
        setsockopt(tt_socket_descriptor(conn->socket), IPPROTO_TCP, TCP_QUICKACK, &(int){1},
                   sizeof(int));
    }
    return peer;
}

/* The connections stay, so that what earlier calls have sent may still arrive. */
static void halt(tt_network *network)
{
    network->halted = true;
    tt_stripes_stop(network);
    for (tt_tcp_conn *conn = network->conns; conn; conn = conn->next)
        conn->abandoned = conn->queue.first != NULL;
}

static void close_network(tt_network *network)
{
    disconnect(network);
    tt_stripes_free(network);
    for (tt_tcp_pair *pair; (pair = network->used);) {
        network->used = pair->next;
        free(pair->last_failure);
        free(pair);
    }
    free(network->pairs);
    free(network);
}

static tutti_status open_network(const tt_network_options *options, tt_network **result,
                                 unsigned char address[TT_NETWORK_ADDRESS_BYTES])
{
    const tt_team *team = options->team;
    tt_network *network = calloc(1, sizeof *network);
    tt_tcp_pair **pairs = calloc((size_t)team->size, sizeof(tt_tcp_pair *));
    if (!network || !pairs) {
        tutti_status status = TT_FAIL_SYSTEM("cannot allocate the TCP transport");
        free(network);
        free(pairs);
        return status;
    }
    network->remote = options->remote;
    network->team = team;
    network->secret = tt_secret_derive(&team->secret, "tcp transport", NULL, 0);
    network->tls = options->settings->tls;
    network->timeout = tt_network_timeout(options->settings);
    network->poller = TT_DESCRIPTOR_CLOSED;
    network->pairs = pairs;
    network->stripe_count = tt_stripes_choose(team, options->settings);

    tt_budget_measure();
    tutti_status status = tt_tcp_listen(network, options->near);
    if (status != TUTTI_OK) {
        close_network(network);
        return status;
    }
    tt_contact_pack(&network->contact, address, TT_NETWORK_ADDRESS_BYTES);
    *result = network;
    return TUTTI_OK;
}

const tt_network_ops tt_network_tcp = {.name = "tcp",
                                       .costs = {.hop_ns = 10000,
                                                 .message_ns = 2500,
                                                 .send_ps_byte = 150,
                                                 .receive_ps_byte = 100,
                                                 .wire_ps_byte = 320},
                                       .open = open_network,
                                       .post = post,
                                       .progress = progress,
                                       .may_sleep = may_sleep,
                                       .tick = tick,
                                       .release = release,
                                       .undelivered = undelivered,
                                       .halt = halt,
                                       .close = close_network};
