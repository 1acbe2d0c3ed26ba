/* A service's contact information: its name, port and addresses. Plain bytes without padding, and
 * no secret. */
#ifndef TT_NET_CONTACT_H
#define TT_NET_CONTACT_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define TT_CONTACT_ADDRESSES 8

/* An IPv6 address, or an IPv4 one as ::ffff:a.b.c.d. */
typedef struct {
    unsigned char bytes[16];
} tt_ip;

typedef struct {
    uint64_t service; /* its name; never 0 */
    uint32_t netns;   /* a hash of the service's host and network namespace; 0 if unknown */
    uint16_t port;    /* 0 in an empty contact */
    uint16_t count;
    tt_ip addresses[TT_CONTACT_ADDRESSES]; /* the best first */
} tt_contact;

/* The contact on one of its spare ports. The service's name differs too; otherwise a process on
 * another of the ports could relay connections to it. */
tt_contact tt_contact_spare(tt_contact contact, int spare);

/* Packed, a contact takes a header, and 4 bytes for each IPv4 address and 16 for each IPv6 one. */
#define TT_CONTACT_HEADER_BYTES 16
#define TT_CONTACT_MIN_BYTES (TT_CONTACT_HEADER_BYTES + 16)

/* Fills all `capacity` bytes, at least TT_CONTACT_MIN_BYTES, leaving out what does not fit. */
void tt_contact_pack(const tt_contact *contact, unsigned char *bytes, size_t capacity);

/* False if the bytes are malformed. */
bool tt_contact_unpack(const unsigned char *bytes, size_t capacity, tt_contact *contact);

/* `host` is a name or an address. Blocks in the resolver: never call it from a callback. */
tutti_status tt_contact_resolve(const char *host, int port, uint64_t service, tt_contact *contact);

#define TT_CONTACT_TEXT_BYTES 400

/* "10.0.0.2, fd00::2 port 4100". Returns `text`. */
const char *tt_contact_describe(const tt_contact *contact, char text[TT_CONTACT_TEXT_BYTES]);

#endif
