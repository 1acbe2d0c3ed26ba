/* The user's key: a file whose text stands in for TUTTI_SECRET. Every release must read the format
 * in docs/security.md. */
#ifndef TT_NET_KEY_H
#define TT_NET_KEY_H

#include <limits.h>

#include "net/secret.h"

/* Touches no file. */
tutti_status tt_key_path(char path[PATH_MAX]);

/* An error if the file exists, but is unusable. Creates none. */
tutti_status tt_key_check(const char *path);

/* As tt_secret_bind, with the key, which it makes if there is none. Leaves `secret` alone if it
 * fails. */
tutti_status tt_key_bind(tt_secret *secret);

#endif
