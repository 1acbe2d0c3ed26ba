#include "net/port.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

/* The port that the kernel picks for the first address may be taken on another. */
#define TRIES_FOR_A_NUMBER 16
/* TCP_DEFER_ACCEPT: the kernel holds back a connection that sends nothing for this long. */
#define SILENCE_SECONDS 10

static bool wants_everywhere(const tt_interfaces *interfaces)
{
    return interfaces->everything && !interfaces->loopback_only;
}

/* One loopback address is enough. */
static int wanted_count(const tt_interfaces *interfaces)
{
    int count = 1;
    while (count < interfaces->count && !interfaces->items[count - 1].loopback)
        count++;
    return count;
}

static bool add_listener(tt_port *port, const tt_ip *address, unsigned scope)
{
    tt_listener *listener = &port->listeners[port->count];
    tt_sockaddr sockaddr = tt_sockaddr_of(address, scope, port->number);
    socklen_t length = tt_sockaddr_bytes(&sockaddr);
    if (!tt_descriptor_socket(&listener->socket, sockaddr.any.sa_family, SOCK_STREAM))
        return false;
    listener->address = *address;
    port->count++;
    int socket = listener->socket.number;
    tt_descriptor_set(&listener->socket, SOL_SOCKET, SO_REUSEADDR, 1);
    tt_descriptor_set(&listener->socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, SILENCE_SECONDS);
    if (sockaddr.any.sa_family == AF_INET6) {
        tt_descriptor_set(&listener->socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
        /* A new address cannot otherwise be bound until it is known to be no duplicate. */
        tt_descriptor_set(&listener->socket, IPPROTO_IP, IP_FREEBIND, 1);
    }
    if (bind(socket, &sockaddr.any, length) != 0 || listen(socket, INT_MAX) != 0 ||
        getsockname(socket, &sockaddr.any, &length) != 0)
        return false;
    port->number = tt_sockaddr_port(&sockaddr);
    return true;
}

/* Returns where it could not listen, or NULL. */
static const char *add_listeners(tt_port *port, const tt_interfaces *interfaces)
{
    if (wants_everywhere(interfaces)) {
        tt_ip any_v4 = tt_ip_from_v4(&(in_addr_t){INADDR_ANY});
        port->everywhere = add_listener(port, &(tt_ip){{0}}, 0) ||
                           (errno == EAFNOSUPPORT && add_listener(port, &any_v4, 0));
        return port->everywhere ? NULL : "all interfaces";
    }
    for (int i = 0; i < wanted_count(interfaces); i++) {
        const tt_interface *item = &interfaces->items[i];
        bool repeated = tt_port_has(port, &item->address) && !tt_ip_is_link_local(&item->address);
        if (!repeated && !add_listener(port, &item->address, item->index))
            return item->name;
    }
    return NULL;
}

tutti_status tt_port_open(tt_port *port, const tt_interfaces *interfaces, int number,
                          void (*on_ready)(void *listener, uint32_t events), void *owner)
{
    const char *failed;
    int tries = number ? 1 : TRIES_FOR_A_NUMBER;
    *port = (tt_port){0};
    do {
        tt_port_close(port);
        port->number = number;
        failed = add_listeners(port, interfaces);
    } while (failed && errno == EADDRINUSE && --tries > 0);
    for (int i = 0; i < port->count && !failed; i++) {
        tt_listener *listener = &port->listeners[i];
        listener->owner = owner;
        listener->handler = (tt_handler){&tt_control_loop, listener, on_ready};
        if (!tt_handler_watch(&listener->handler, listener->socket.number, EPOLLIN))
            failed = "a new socket";
    }
    if (!failed)
        return TUTTI_OK;
    int cause = errno;
    if (number)
        tt_error_set_system("cannot listen on port %d of %s", number, failed);
    else
        tt_error_set_system("cannot listen on %s", failed);
    tt_port_close(port);
    errno = cause;
    return TUTTI_ERR_SYSTEM;
}

void tt_port_close(tt_port *port)
{
    for (; port->count > 0; port->count--) {
        tt_handler_stop(&port->listeners[port->count - 1].handler);
        tt_descriptor_close(&port->listeners[port->count - 1].socket);
    }
}

bool tt_port_has(const tt_port *port, const tt_ip *address)
{
    bool has = port->everywhere;
    for (int i = 0; i < port->count && !has; i++)
        has = tt_ip_equal(&port->listeners[i].address, address);
    return has;
}

bool tt_port_suits(const tt_port *port, const tt_interfaces *interfaces)
{
    if (port->everywhere || wants_everywhere(interfaces))
        return port->everywhere && wants_everywhere(interfaces);
    int count = wanted_count(interfaces);
    for (int i = 0; i < count; i++)
        if (!tt_port_has(port, &interfaces->items[i].address))
            return false;
    for (int i = 0; i < port->count; i++) {
        int at = 0;
        while (at < count &&
               !tt_ip_equal(&interfaces->items[at].address, &port->listeners[i].address))
            at++;
        if (at == count)
            return false;
    }
    return true;
}

void tt_port_set_accepting(tt_port *port, bool accepting)
{
    for (int i = 0; i < port->count; i++)
        tt_handler_watch(&port->listeners[i].handler, port->listeners[i].socket.number,
                         accepting ? EPOLLIN : 0);
}
