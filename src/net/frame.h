/* The handshake's messages. Each kind has a fixed length, so no length is ever read. The layout is
 * the same in every version, so that two versions can tell each other that they differ. */
#ifndef TT_NET_FRAME_H
#define TT_NET_FRAME_H

#include "net/service.h"

typedef enum {
    TT_FRAME_HELLO = 1,    /* caller: an introduction */
    TT_FRAME_CHALLENGE,    /* service: an introduction */
    TT_FRAME_PROOF,        /* caller: a signature */
    TT_FRAME_COUNTERPROOF, /* service: a signature */
    TT_FRAME_GREETING,     /* caller: the greeting and a signature */
    TT_FRAME_UNKNOWN,      /* in place of a challenge: no such service */
    TT_FRAME_DENIED,       /* in place of a counterproof */
    TT_FRAME_KIND_LIMIT
} tt_frame_kind;

#define TT_SIGNATURE_BYTES 32

/* Its numbers are little-endian. */
typedef struct {
    uint64_t service;
    uint32_t version;
    uint32_t tls;
    unsigned char nonce[16];
} tt_introduction;

typedef struct {
    tt_frame_kind kind;
    tt_introduction introduction;
    unsigned char greeting[TT_GREETING_BYTES];
    unsigned char signature[TT_SIGNATURE_BYTES];
} tt_frame;

#define TT_FRAME_HEADER_BYTES 8
#define TT_FRAME_MAX_BYTES (TT_FRAME_HEADER_BYTES + TT_GREETING_BYTES + TT_SIGNATURE_BYTES)

size_t tt_frame_encode(const tt_frame *frame, unsigned char bytes[TT_FRAME_MAX_BYTES]);

/* Returns how many more bytes it needs, which is 0 once it has filled `frame`, or -1 for junk. */
int tt_frame_decode(const unsigned char *bytes, size_t count, tt_frame *frame);

#endif
