/* The process's idle data sockets, which any communicator may take over without a new handshake.
 *
 * Only the end that dialled a socket reuses it, and finds it by the addresses that it dialled. That
 * is as safe as dialling them again, and two requests never cross. Both ends then prove the new
 * communicator's secret. Nothing is in flight on a pooled socket, so either end may close it at any
 * time. Any thread; these take the control loop's lock. */
#ifndef TT_TRANSPORT_TCP_SOCKET_POOL_H
#define TT_TRANSPORT_TCP_SOCKET_POOL_H

#include "net/dial.h"

typedef struct tt_pooled_socket tt_pooled_socket;

/* Once for each open service of the TCP transport. Peers may reuse a socket only for services with
 * this callback. The last release, which comes before that service closes, empties the pool. */
void tt_socket_pool_retain(void (*accepted)(void *, tt_socket *, const void *));
void tt_socket_pool_release(void);

/* Takes over a retired socket and its place in the budget. `contact` is that of the service that
 * accepted it. */
void tt_socket_pool_add(tt_socket *socket, const tt_contact *contact, bool dialled, bool tls);

/* As tt_dial_start, on a pooled socket; NULL if there is none. Any outcome but TT_DIAL_CONNECTED
 * says nothing about the peer. The attempt is freed before `done` runs. */
tt_pooled_socket *tt_socket_pool_reuse(const tt_dial_options *options);

/* Closes a pooled socket, which cancels an attempt on it. */
void tt_socket_pool_close(tt_pooled_socket *entry);

/* Closes the one that has been idle longest. False if there is none. */
bool tt_socket_pool_shrink(void);

#endif
