/* Gets sockets for connections: from the pool, by dialling, or by accepting. That happens on the
 * control thread, which leaves each result in the transport's inbox. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/loop.h"
#include "transport/tcp/budget.h"
#include "transport/tcp/state.h"

/* Then the dial starts afresh, since the kernel would retry ever more seldom. */
#define DIAL_TIMEOUT (10 * TT_SECOND)

/* A reset may reach only an end that has not opened the connection, and so sees no loss. */
#define KEEPALIVE_SECONDS 5

typedef struct {
    uint32_t rank;
    uint32_t stripe; /* both as in tt_tcp_conn */
    uint32_t epoch;
} greeting;

void tt_tcp_conn_free(tt_tcp_conn *conn)
{
    if (conn->socket)
        tt_poller_remove(conn);
    if (conn->stripe)
        tt_stripe_unreserve(conn->network, conn->dialled);
    if (conn->state < TT_CONN_RETIRING)
        tt_budget_retire();
    if (conn->reusable) {
        tt_socket_pool_add(conn->socket, &conn->contact, conn->dialled, conn->network->tls);
    } else {
        tt_socket_close(conn->socket);
        tt_budget_return();
    }
    free(conn->dial_message);
    free(conn);
}

/* Its descriptor has been taken from the budget, and goes back if there is no memory. */
static tt_tcp_conn *make_conn(tt_network *network, int peer, int stripe, const tt_contact *contact)
{
    tt_tcp_conn *conn = malloc(sizeof *conn);
    if (conn) {
        *conn =
            (tt_tcp_conn){.network = network, .peer = peer, .stripe = stripe, .contact = *contact};
    } else {
        tt_budget_retire();
        tt_budget_return();
    }
    return conn;
}

/* ---- With the control loop's lock ---- */

/* WELCOME is sent from here, so that the other end can send while this rank computes. On a stripe,
 * only the receiver sends it. */
static void add_to_inbox(tt_tcp_conn *conn, tt_socket *socket)
{
    tt_network *network = conn->network;
    conn->socket = socket;
    if (socket && !(conn->stripe && conn->dialled))
        tt_tcp_conn_signal(conn, TT_TCP_WELCOME);
    conn->next = atomic_load_explicit(&network->inbox, memory_order_relaxed);
    atomic_store_explicit(&network->inbox, conn, memory_order_relaxed);
    tt_remote_notify(network->remote);
}

static void on_accepted(void *context, tt_socket *socket, const void *bytes)
{
    tt_network *network = context;
    const tt_team *team = network->team;
    greeting from;
    memcpy(&from, bytes, sizeof from);
    bool admitted =
        from.rank < (uint32_t)team->size && from.stripe <= TT_MAX_STRIPES &&
        !tt_team_is_local(team, (int)from.rank) &&
        (from.stripe ? tt_stripe_reserve(network, false) : tt_budget_take(TT_BUDGET_ACCEPT));
    tt_tcp_conn *conn =
        admitted ? make_conn(network, (int)from.rank, (int)from.stripe, &network->contact) : NULL;
    if (!conn) {
        tt_socket_close(socket);
        return;
    }
    conn->epoch = from.epoch;
    add_to_inbox(conn, socket);
}

static void on_dialled(void *context, const tt_dial_result *result);

static void start_dial(tt_tcp_conn *conn, bool may_reuse)
{
    const tt_network *network = conn->network;
    greeting from = {(uint32_t)network->team->rank, (uint32_t)conn->stripe, conn->epoch};
    tt_dial_options options = {.contact = conn->contact,
                               .secret = network->secret,
                               .tls = network->tls,
                               .loopback_only = network->team->loopback_only,
                               .source = network->contact.addresses[0],
                               .timeout = DIAL_TIMEOUT,
                               .greeting = &from,
                               .greeting_bytes = sizeof from,
                               .done = on_dialled,
                               .context = conn};
    conn->reuse = may_reuse ? tt_socket_pool_reuse(&options) : NULL;
    if (!conn->reuse && tt_dial_start(&options, &conn->dial) != TUTTI_OK)
        on_dialled(conn, &(tt_dial_result){TT_DIAL_FAILED, NULL, tutti_last_error()});
}

static void on_dialled(void *context, const tt_dial_result *result)
{
    tt_tcp_conn *conn = context;
    if (conn->reuse && !result->socket) {
        start_dial(conn, false);
        return;
    }
    conn->dial_outcome = result->outcome;
    conn->dial_message = result->socket ? NULL : strdup(result->message);
    tt_dial_end(conn->dial);
    conn->dial = NULL;
    conn->reuse = NULL;
    add_to_inbox(conn, result->socket);
}

/* ---- On the thread that drives the transport ---- */

tutti_status tt_tcp_listen(tt_network *network, const char *near)
{
    tt_service_options options = {.secret = network->secret,
                                  .tls = network->tls,
                                  .loopback_only = network->team->loopback_only,
                                  .near = {near, network->team->first_local_rank},
                                  .accepted = on_accepted,
                                  .context = network};
    TT_TRY(tt_service_open(&options, &network->service, &network->contact));
    tt_socket_pool_retain(on_accepted);
    tt_log(TT_LOG_INFO, network->team->rank, "reaches other machines through TCP on %s",
           tt_service_interface(network->service));
    return TUTTI_OK;
}

bool tt_tcp_dial(tt_network *network, tt_tcp_pair *pair, int stripe, const tt_contact *contact)
{
    tt_tcp_conn *conn = pair->dialling[stripe] = make_conn(network, pair->peer, stripe, contact);
    if (!conn)
        return false;
    conn->dialled = true;
    conn->epoch = pair->epoch + (pair->is_interrupted && stripe == 0);
    tt_loop_lock(&tt_control_loop);
    /* A reuse that times out is dialled again, and a slow peer would open a stripe for both. */
    start_dial(conn, stripe == 0);
    tt_loop_unlock(&tt_control_loop);
    return true;
}

static void adopt(tt_tcp_conn *conn)
{
    tt_network *network = conn->network;
    if (!conn->socket)
        tt_tcp_pair_dial_failed(conn);
    if (!conn->socket || !tt_tcp_pair_with(network, conn->peer)) {
        tt_tcp_conn_free(conn);
        return;
    }
    conn->next = network->conns;
    network->conns = conn;
    if (conn->stripe && !conn->dialled) {
        tt_stripe_open(conn);
        return;
    }
    int descriptor = tt_socket_descriptor(conn->socket);
    setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_SECONDS}, sizeof(int));
    setsockopt(descriptor, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    /* TLS may hold bytes that epoll knows nothing of. */
    if (tt_poller_add(conn))
        tt_tcp_conn_read(conn);
}

/* The oldest first. */
static tt_tcp_conn *take_inbox(tt_network *network)
{
    tt_loop_lock(&tt_control_loop);
    tt_tcp_conn *newest = atomic_exchange_explicit(&network->inbox, NULL, memory_order_relaxed);
    tt_loop_unlock(&tt_control_loop);
    tt_tcp_conn *all = NULL;
    for (tt_tcp_conn *conn; (conn = newest); all = conn) {
        newest = conn->next;
        conn->next = all;
    }
    return all;
}

void tt_tcp_collect(tt_network *network)
{
    for (tt_tcp_conn *conn = take_inbox(network), *next; conn; conn = next) {
        next = conn->next;
        adopt(conn);
    }
}

void tt_tcp_stop_connecting(tt_network *network)
{
    tt_loop_lock(&tt_control_loop);
    for (tt_tcp_pair *pair = network->used; pair; pair = pair->next) {
        for (int stripe = 0; stripe <= TT_MAX_STRIPES; stripe++) {
            tt_tcp_conn *conn = pair->dialling[stripe];
            pair->dialling[stripe] = NULL;
            if (!conn || !(conn->dial || conn->reuse))
                continue;
            if (conn->reuse)
                tt_socket_pool_close(conn->reuse);
            tt_dial_end(conn->dial);
            tt_tcp_conn_free(conn);
        }
    }
    if (network->service)
        tt_socket_pool_release();
    tt_service_close(network->service);
    network->service = NULL;
    tt_loop_unlock(&tt_control_loop);
    for (tt_tcp_conn *conn = take_inbox(network), *next; conn; conn = next) {
        next = conn->next;
        tt_tcp_conn_free(conn);
    }
}
