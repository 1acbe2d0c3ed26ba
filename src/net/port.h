/* Listening sockets with one port number, on the selected addresses. */
#ifndef TT_NET_PORT_H
#define TT_NET_PORT_H

#include "base/descriptor.h"
#include "base/loop.h"
#include "net/interface.h"
#include "net/ip.h"

typedef struct {
    tt_ip address;
    tt_descriptor socket;
    tt_handler handler;
    void *owner;
} tt_listener;

typedef struct {
    int number;
    bool everywhere; /* one socket serves every address */
    int count;
    tt_listener listeners[TT_MAX_INTERFACES];
} tt_port;

/* `number` is 0 for any. `on_ready` is given the listener that has a connection. Keeps errno. */
tutti_status tt_port_open(tt_port *port, const tt_interfaces *interfaces, int number,
                          void (*on_ready)(void *listener, uint32_t events), void *owner);
void tt_port_close(tt_port *port);

/* Whether it listens just where tt_port_open would. */
bool tt_port_suits(const tt_port *port, const tt_interfaces *interfaces);
bool tt_port_has(const tt_port *port, const tt_ip *address);

/* While it does not accept, connections wait in the kernel's backlog. */
void tt_port_set_accepting(tt_port *port, bool accepting);

#endif
