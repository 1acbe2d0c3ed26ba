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
    uint32_t stripe; /* as in tt_tcp_conn */
} greeting;

void tt_tcp_conn_release(tt_tcp_conn *conn)
{
    tt_poller_remove(conn);
    conn->socket = NULL;
    tt_budget_take(TT_BUDGET_ANY); /* for the one that freeing the line returns */
}

void tt_tcp_conn_free(tt_tcp_conn *conn)
{
    if (conn->socket)
        tt_poller_remove(conn);
    tt_socket_close(conn->socket);
    if (conn->state < TT_CONN_RETIRING)
        tt_budget_retire();
    tt_budget_return();
    free(conn->dial_message);
    free(conn);
}

/* Its descriptor has been taken from the budget, and goes back if there is no memory. */
static tt_tcp_conn *make_conn(tt_network *network, int peer, greeting from)
{
    tt_tcp_conn *conn = calloc(1, sizeof *conn);
    if (conn) {
        *conn = (tt_tcp_conn){.network = network,
                              .peer = peer,
                              .dialler = (int)from.rank,
                              .stripe = (int)from.stripe};
    } else {
        tt_budget_retire();
        tt_budget_return();
    }
    return conn;
}

/* ---- On the network thread ---- */

static void add_to_inbox(tt_tcp_conn *conn)
{
    tt_network *network = conn->network;
    pthread_mutex_lock(&network->mailbox_lock);
    conn->next = network->inbox;
    network->inbox = conn;
    eventfd_write(network->doorbell, 1);
    pthread_mutex_unlock(&network->mailbox_lock);
}

/* Said from here, so that the other end can send while this rank computes. If it fails, the line
 * ends before it has opened, and is dialled again. A stripe carries only data to its receiver. */
static void welcome(tt_tcp_conn *conn, tt_socket *socket)
{
    tt_remote_frame frame = {.type = TT_TCP_WELCOME};
    conn->socket = socket;
    bool speaks = !conn->stripe || conn->dialler == conn->peer;
    if (speaks && !tt_socket_write_short(socket, (struct iovec){&frame, sizeof frame})) {
        conn->write_error = EPIPE;
        shutdown(tt_socket_descriptor(socket), SHUT_RDWR);
    }
    add_to_inbox(conn);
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
    tt_tcp_conn *conn = admitted ? make_conn(network, (int)from.rank, from) : NULL;
    if (conn)
        welcome(conn, socket);
    else
        tt_socket_close(socket);
}

static void on_dialled(void *context, const tt_dial_result *result)
{
    tt_tcp_conn *conn = context;
    conn->answered = true;
    conn->verdict = result->outcome;
    if (result->socket) {
        welcome(conn, result->socket);
        return;
    }
    conn->dial_message = strdup(result->message);
    add_to_inbox(conn);
}

/* ---- On the carrier's ---- */

tutti_status tt_tcp_listen(tt_network *network, const char *near, tt_contact *contact)
{
    struct epoll_event event = {.events = EPOLLIN};
    if ((network->poller = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (network->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        epoll_ctl(network->poller, EPOLL_CTL_ADD, network->doorbell, &event) != 0)
        return TT_FAIL_SYSTEM("cannot set up the TCP links");
    tt_service_options options = {.secret = network->secret,
                                  .tls = network->tls,
                                  .loopback_only = network->team->loopback_only,
                                  .near = near,
                                  .accepted = on_accepted,
                                  .context = network};
    return tt_service_open(&options, &network->service, contact);
}

tutti_status tt_tcp_dial(tt_network *network, tt_tcp_pair *pair, int stripe,
                         const tt_contact *contact)
{
    const tt_team *team = network->team;
    greeting from = {(uint32_t)team->rank, (uint32_t)stripe};
    tt_tcp_conn *conn = make_conn(network, pair->peer, from);
    if (!conn)
        return TT_FAIL_SYSTEM("cannot allocate a connection to rank %d", pair->peer);
    tt_dial_options options = {.contact = *contact,
                               .secret = network->secret,
                               .tls = network->tls,
                               .loopback_only = team->loopback_only,
                               .timeout = DIAL_TIMEOUT,
                               .greeting = &from,
                               .greeting_bytes = sizeof from,
                               .done = on_dialled,
                               .context = conn};
    tutti_status status = tt_dial_start(&options, &conn->dial);
    if (status == TUTTI_OK)
        pair->dialling[stripe] = conn;
    else
        tt_tcp_conn_free(conn);
    return status;
}

static void end_dial(tt_tcp_conn *conn)
{
    tt_dial_end(conn->dial);
    conn->dial = NULL;
}

static bool adopt(tt_tcp_conn *conn)
{
    tt_network *network = conn->network;
    tt_tcp_pair *pair = tt_tcp_pair_with(network, conn->peer);
    bool dialled = conn->dial != NULL;
    if (dialled)
        end_dial(conn);
    if (dialled && !conn->socket)
        tt_tcp_pair_dialled(conn);
    if (!pair || !conn->socket) {
        tt_tcp_conn_free(conn);
        return false;
    }
    conn->next = network->conns;
    network->conns = conn;
    if (conn->stripe && !dialled) {
        tt_stripe_open(conn);
        return false;
    }
    /* TLS may hold bytes that the poller knows nothing of. */
    return tt_poller_add(conn) && tt_tcp_conn_read(conn);
}

/* The oldest first. */
static tt_tcp_conn *take_all(tt_network *network)
{
    eventfd_t rings;
    tt_tcp_conn *all = NULL;
    pthread_mutex_lock(&network->mailbox_lock);
    for (tt_tcp_conn *conn; (conn = network->inbox); all = conn) {
        network->inbox = conn->next;
        conn->next = all;
    }
    eventfd_read(network->doorbell, &rings);
    pthread_mutex_unlock(&network->mailbox_lock);
    return all;
}

bool tt_tcp_collect(tt_network *network)
{
    bool moved = false;
    for (tt_tcp_conn *conn = take_all(network), *next; conn; conn = next) {
        next = conn->next;
        moved |= adopt(conn);
    }
    return moved;
}

void tt_tcp_stop_connecting(tt_network *network)
{
    tt_service_close(network->service);
    for (tt_tcp_pair *pair = network->used; pair; pair = pair->next) {
        for (int stripe = 0; stripe <= TT_MAX_STRIPES; stripe++) {
            tt_tcp_conn *conn = pair->dialling[stripe];
            if (!conn || !conn->dial)
                continue;
            end_dial(conn);
            if (!conn->answered)
                tt_tcp_conn_free(conn);
        }
    }
    for (tt_tcp_conn *conn = take_all(network), *next; conn; conn = next) {
        next = conn->next;
        tt_tcp_conn_free(conn);
    }
}
