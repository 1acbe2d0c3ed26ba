/* The handshake's messages. Each type has a fixed length, so no length is ever read. The layout is
 * the same in every version, so that two versions can tell each other that they differ. */
#ifndef TT_NET_AUTH_MESSAGE_H
#define TT_NET_AUTH_MESSAGE_H

#include "net/service.h"

typedef enum {
    TT_AUTH_HELLO = 1,     /* client: a tt_auth_hello */
    TT_AUTH_CHALLENGE,     /* service: a tt_auth_hello */
    TT_AUTH_CLIENT_PROOF,  /* client: a signature */
    TT_AUTH_SERVICE_PROOF, /* service: a signature */
    TT_AUTH_GREETING,      /* client: the greeting and a signature */
    TT_AUTH_UNKNOWN,       /* in place of a challenge: no such service */
    TT_AUTH_DENIED,        /* in place of the service's proof */
    TT_AUTH_TYPE_LIMIT
} tt_auth_type;

#define TT_SIGNATURE_BYTES 32

/* Its numbers are little-endian. */
typedef struct {
    uint64_t service;
    uint32_t version;
    uint32_t tls;
    unsigned char nonce[16];
} tt_auth_hello;

typedef struct {
    tt_auth_type type;
    tt_auth_hello hello;
    unsigned char greeting[TT_GREETING_BYTES];
    unsigned char signature[TT_SIGNATURE_BYTES];
} tt_auth_message;

#define TT_AUTH_HEADER_BYTES 8
#define TT_AUTH_MAX_BYTES (TT_AUTH_HEADER_BYTES + TT_GREETING_BYTES + TT_SIGNATURE_BYTES)

size_t tt_auth_encode(const tt_auth_message *message, unsigned char bytes[TT_AUTH_MAX_BYTES]);

/* Returns how many more bytes it needs, which is 0 once it has filled `message`, or -1 if invalid.
 */
int tt_auth_decode(const unsigned char *bytes, size_t count, tt_auth_message *message);

#endif
