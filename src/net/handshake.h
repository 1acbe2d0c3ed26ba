/* Proves the secret both ways on a new connection. docs/security.md has the exchange. */
#ifndef TT_NET_HANDSHAKE_H
#define TT_NET_HANDSHAKE_H

#include "net/frame.h"

typedef enum {
    TT_SHAKE_WAITING,  /* for bytes to read */
    TT_SHAKE_NAMED,    /* the caller has named a service: call tt_handshake_answer */
    TT_SHAKE_DONE,     /* the rest are final too */
    TT_SHAKE_MISMATCH, /* done, but for the version or TLS */
    TT_SHAKE_UNKNOWN,  /* there is no such service */
    TT_SHAKE_DENIED,   /* the secrets differ */
    TT_SHAKE_JUNK,     /* the other end is something else */
    TT_SHAKE_DROPPED,  /* the connection ended; errno says why */
    TT_SHAKE_FAILED    /* this process could not do its part; see the last error */
} tt_shake;

typedef struct {
    tt_socket *stream;
    tt_secret secret;
    tt_frame_kind awaited;
    bool proven;      /* the other end knows the secret */
    bool negotiating; /* TLS */
    tt_introduction hello;
    tt_introduction challenge;
    unsigned char greeting[TT_GREETING_BYTES];
    unsigned char inbox[TT_FRAME_MAX_BYTES];
    size_t received;
} tt_handshake;

/* The caller's side, once connected. */
tt_shake tt_handshake_call(tt_handshake *shake, tt_socket *stream, uint64_t service,
                           const tt_secret *secret, bool tls,
                           const unsigned char greeting[TT_GREETING_BYTES]);

/* The service's side. `secret` is NULL if there is no service of that name. */
void tt_handshake_listen(tt_handshake *shake, tt_socket *stream);
uint64_t tt_handshake_name(const tt_handshake *shake);
tt_shake tt_handshake_answer(tt_handshake *shake, const tt_secret *secret, bool tls);

/* For both, when there may be something to read. */
tt_shake tt_handshake_continue(tt_handshake *shake);

/* After TT_SHAKE_MISMATCH. */
void tt_handshake_describe_mismatch(const tt_handshake *shake, char *text, size_t capacity);

/* After a handshake, these prove a further secret on the same socket. With TLS, a signature does
 * not pass through anybody who ends the session in between. The first sets an error if it fails. */
bool tt_socket_sign(const tt_socket *socket, const tt_secret *secret, const void *text,
                    size_t bytes, unsigned char signature[TT_SIGNATURE_BYTES]);
bool tt_socket_verify(const tt_socket *socket, const tt_secret *secret, const void *text,
                      size_t bytes, const unsigned char signature[TT_SIGNATURE_BYTES]);

#endif
