/* A socket's fields and constructors, for dials and services. */
#ifndef TT_NET_SOCKET_INTERNAL_H
#define TT_NET_SOCKET_INTERNAL_H

#include "net/ip.h"
#include "net/tls.h"

struct tt_socket {
    tt_descriptor descriptor;
    tt_tls *tls;               /* NULL if plain */
    unsigned char binding[32]; /* both nonces, or the TLS exporter: unique to this connection */
    char peer[TT_SOCKADDR_TEXT_BYTES];
};

/* Both give NULL, with errno set, if they fail. The first does not wait for the connection, and
 * its `from` may be NULL. */
tt_socket *tt_socket_connect(const tt_sockaddr *to, const tt_ip *from);
tt_socket *tt_socket_accept(int listener);

#endif
