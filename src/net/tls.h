/* TLS 1.3 with a pre-shared key, over a socket that does not block. */
#ifndef TT_NET_TLS_H
#define TT_NET_TLS_H

#include "base/compiler.h"
#include "base/descriptor.h"

#define TT_TLS_KEY_BYTES 32
/* Well within what RFC 8446, section 5.5, allows AES-GCM. */
#define TT_TLS_RECORDS_PER_KEY (1 << 16)

typedef struct tt_tls tt_tls;

/* NULL if OpenSSL fails. */
tt_tls *tt_tls_create(const tt_descriptor *socket, bool as_client,
                      const unsigned char key[TT_TLS_KEY_BYTES]);
void tt_tls_destroy(tt_tls *tls);

/* 1 when done, 0 until there is more to read, -1 if it failed. OpenSSL's error queue then holds the
 * reason, unless it is only that the connection has ended. */
int tt_tls_negotiate(tt_tls *tls);

/* After that: bytes that only the two ends of this session know. False if OpenSSL fails. */
bool tt_tls_export(tt_tls *tls, unsigned char *bytes, size_t count);

/* As in socket.h. */
ssize_t tt_tls_write(tt_tls *tls, const struct iovec *parts, int count);
ssize_t tt_tls_read(tt_tls *tls, const struct iovec *parts, int count);
bool tt_tls_has_buffered(tt_tls *tls);

#endif
