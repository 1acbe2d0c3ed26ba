/* The secret that a job's ranks prove to each other. Nothing here initialises OpenSSL, so all of it
 * is cheap. */
#ifndef TT_NET_SECRET_H
#define TT_NET_SECRET_H

#include <stdbool.h>

#include "base/error.h"

typedef struct {
    unsigned char bytes[16];
} tt_secret;

tutti_status tt_secret_random(tt_secret *secret);

/* One-way, so the result may serve as a public name. `context` may be NULL with no bytes. */
tt_secret tt_secret_derive(const tt_secret *from, const char *label, const void *context,
                           size_t context_bytes);

/* The first 64 bits of the same. */
uint64_t tt_secret_digest(const tt_secret *from, const char *label, const void *context,
                          size_t context_bytes);

/* Combines a job's secret, which may be public, with the user's own. */
tt_secret tt_secret_bind(const tt_secret *job, const tt_secret *user);

/* Skips what editors and shells put around a text: white space, and a byte order mark. Returns the
 * length of the rest. */
size_t tt_secret_trim(const char **text);

/* Of the trimmed text. */
tt_secret tt_secret_from_text(const char *text);

/* False, leaving `secret` alone, if TUTTI_SECRET is unset or blank. */
bool tt_secret_from_environment(tt_secret *secret);

#endif
