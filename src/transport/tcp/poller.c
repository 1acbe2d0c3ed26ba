/* Finds the connections that have work. Most are watched by epoll. But that adds a tenth to a short
 * message's time on loopback, so while the rank is awake, the few that it keeps waiting for are
 * taken out of the epoll set and read directly. */
#include <sys/epoll.h>

#include "transport/tcp/budget.h"
#include "transport/tcp/state.h"

/* Awaited reads that pay for the two calls of epoll_ctl. */
#define DIRECT_AFTER 8
#define EVENTS_AT_ONCE 64

static bool control(tt_tcp_conn *conn, int operation)
{
    struct epoll_event event = {.events = EPOLLIN | (conn->full ? EPOLLOUT : 0), .data.ptr = conn};
    return epoll_ctl(conn->network->poller.number, operation, tt_socket_descriptor(conn->socket),
                     &event) == 0;
}

static bool open_poller(tt_network *network)
{
    if (!tt_descriptor_epoll(&network->poller))
        return false;
    tt_budget_take(TT_BUDGET_ANY);
    return tt_remote_watch(network->remote, network->poller.number);
}

void tt_poller_close(tt_network *network)
{
    if (network->poller.number < 0)
        return;
    tt_remote_watch(network->remote, -1);
    tt_descriptor_close(&network->poller);
    tt_budget_retire();
    tt_budget_return();
}

bool tt_poller_add(tt_tcp_conn *conn)
{
    if ((conn->network->poller.number >= 0 || open_poller(conn->network)) &&
        control(conn, EPOLL_CTL_ADD))
        return true;
    tt_remote_fail(conn->network->remote,
                   TT_FAIL_SYSTEM("cannot watch the connection with rank %d", conn->peer));
    return false;
}

/* False if it was not being read directly. */
static bool remove_direct(tt_tcp_conn *conn)
{
    tt_network *network = conn->network;
    conn->awaited_reads = 0;
    for (int i = 0; i < network->direct_count; i++) {
        if (network->direct[i] == conn) {
            network->direct[i] = network->direct[--network->direct_count];
            return true;
        }
    }
    return false;
}

void tt_poller_remove(tt_tcp_conn *conn)
{
    if (!remove_direct(conn))
        control(conn, EPOLL_CTL_DEL);
}

void tt_poller_update(tt_tcp_conn *conn)
{
    if (remove_direct(conn))
        tt_poller_add(conn);
    else
        control(conn, EPOLL_CTL_MOD);
}

void tt_poller_watch_all(tt_network *network)
{
    while (network->direct_count > 0)
        tt_poller_update(network->direct[0]);
}

bool tt_poller_read_awaited(tt_tcp_conn *conn)
{
    tt_network *network = conn->network;
    if (!tt_tcp_conn_read(conn))
        return false;
    if (conn->awaited_reads < DIRECT_AFTER && network->direct_count < TT_MAX_DIRECT &&
        ++conn->awaited_reads == DIRECT_AFTER && control(conn, EPOLL_CTL_DEL))
        network->direct[network->direct_count++] = conn;
    return true;
}

void tt_poller_serve(tt_network *network)
{
    if (!network->conns)
        return;
    struct epoll_event events[EVENTS_AT_ONCE + TT_MAX_DIRECT];
    int count = epoll_wait(network->poller.number, events, EVENTS_AT_ONCE, 0);
    count = TT_MAX(count, 0);
    for (int i = 0; i < network->direct_count; i++)
        events[count++] = (struct epoll_event){EPOLLIN, {.ptr = network->direct[i]}};
    for (int i = 0; i < count; i++) {
        tt_tcp_conn *conn = events[i].data.ptr;
        if (events[i].events & EPOLLOUT)
            tt_tcp_conn_write(conn);
        if ((events[i].events & ~(uint32_t)EPOLLOUT) && conn->state != TT_CONN_OVER)
            tt_tcp_conn_read(conn);
    }
}
