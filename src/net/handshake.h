/* Proves the secret both ways on a new connection. docs/security.md has the exchange. */
#ifndef TT_NET_HANDSHAKE_H
#define TT_NET_HANDSHAKE_H

#include "net/auth_message.h"

typedef enum {
    TT_HANDSHAKE_WAITING,   /* for bytes to read */
    TT_HANDSHAKE_NAMED,     /* the client has named a service: call tt_handshake_answer */
    TT_HANDSHAKE_DONE,      /* this and all below are final */
    TT_HANDSHAKE_MISMATCH,  /* authenticated, but the version or TUTTI_TLS differs */
    TT_HANDSHAKE_UNKNOWN,   /* there is no such service */
    TT_HANDSHAKE_DENIED,    /* the secrets differ */
    TT_HANDSHAKE_MALFORMED, /* the other end is another program */
    TT_HANDSHAKE_DROPPED,   /* the connection ended; errno says why */
    TT_HANDSHAKE_FAILED     /* this process could not do its part; see the last error */
} tt_handshake_state;

typedef struct {
    tt_socket *socket;
    tt_secret secret;
    tt_auth_type awaited;
    bool proven;      /* the other end knows the secret */
    bool negotiating; /* TLS */
    tt_auth_hello hello;
    tt_auth_hello challenge;
    unsigned char greeting[TT_GREETING_BYTES];
    unsigned char input[TT_AUTH_MAX_BYTES];
    size_t received;
} tt_handshake;

/* The client's side, once connected. */
tt_handshake_state tt_handshake_connect(tt_handshake *handshake, tt_socket *socket,
                                        uint64_t service, const tt_secret *secret, bool tls,
                                        const unsigned char greeting[TT_GREETING_BYTES]);

/* The service's side. `secret` is NULL if there is no service of that name. */
void tt_handshake_accept(tt_handshake *handshake, tt_socket *socket);
uint64_t tt_handshake_name(const tt_handshake *handshake);
tt_handshake_state tt_handshake_answer(tt_handshake *handshake, const tt_secret *secret, bool tls);

/* For both, when there may be something to read. */
tt_handshake_state tt_handshake_continue(tt_handshake *handshake);

/* After TT_HANDSHAKE_MISMATCH. */
void tt_handshake_describe_mismatch(const tt_handshake *handshake, char *text, size_t capacity);

/* After a handshake, these prove a further secret on the same socket. A signature is valid only on
 * that socket, and with TLS only in that session. The first sets an error if it fails. */
bool tt_socket_sign(const tt_socket *socket, const tt_secret *secret, const void *text,
                    size_t bytes, unsigned char signature[TT_SIGNATURE_BYTES]);
bool tt_socket_verify(const tt_socket *socket, const tt_secret *secret, const void *text,
                      size_t bytes, const unsigned char signature[TT_SIGNATURE_BYTES]);

/* One that only this socket's two ends have, if it has TLS; else all who have `secret` and saw the
 * handshake. */
tt_secret tt_socket_derive_secret(const tt_socket *socket, const tt_secret *secret,
                                  const char *label);

/* For a socket that has proved a secret derived from `old`: it takes its name and signatures. */
void tt_socket_inherit_binding(tt_socket *socket, const tt_socket *old);

#endif
