/* A service accepts connections from clients that know its name and its secret. Many services can
 * share a port.
 *
 * Callbacks of services and dials are handlers of the control loop (base/loop.h), and may call
 * anything in this folder. A forked child must not use its parent's services and dials. */
#ifndef TT_NET_SERVICE_H
#define TT_NET_SERVICE_H

#include "net/contact.h"
#include "net/nic.h"
#include "net/secret.h"
#include "net/socket.h"

#define TT_GREETING_BYTES 64

typedef struct tt_service tt_service;

typedef struct {
    uint64_t name; /* 0 for a random one */
    tt_secret secret;
    bool needs_key; /* bind `secret` to the user's key when the first client comes */
    bool tls;
    bool loopback_only; /* whatever TUTTI_IFACE says */
    int port;           /* 0 for the one that this process's services share */
    tt_locality near;   /* decides whose address comes first in its contact */

    /* Takes over the socket. The greeting is the client's first, signed message, padded with zeros
     * to TT_GREETING_BYTES. */
    void (*accepted)(void *context, tt_socket *socket, const void *greeting);
    /* Optional: a client knew the secret, but differs in its version or in TUTTI_TLS; or OpenSSL
     * failed with it, and the greeting is all zeros. */
    void (*mismatched)(void *context, const char *message, const void *greeting);
    void *context;
} tt_service_options;

/* Callbacks may begin before this returns, but not before `*service` and `*contact` are set.
 * With errno EADDRINUSE, TUTTI_ERR_SYSTEM means that the fixed port or the name is taken. */
tutti_status tt_service_open(const tt_service_options *options, tt_service **service,
                             tt_contact *contact);

/* With the control loop's lock held: opens one on another's port. It needs a name. */
tutti_status tt_service_open_beside(const tt_service *other, const tt_service_options *options,
                                    tt_service **service);

/* With that lock held: the secret that its clients prove. */
const tt_secret *tt_service_secret(const tt_service *service);

/* The name of the interface that has its contact's first address. */
const char *tt_service_interface(const tt_service *service);

/* With the control loop's lock held: an open service of this process, or NULL. */
const tt_service_options *tt_service_find(int port, uint64_t name);

/* Applies to later handshakes. */
void tt_service_set_secret(tt_service *service, const tt_secret *secret, bool needs_key);

/* No callback runs once this returns. It takes the control loop's lock, so hold none that the
 * callbacks take. Accepted sockets stay open. Takes NULL. */
void tt_service_close(tt_service *service);

#endif
