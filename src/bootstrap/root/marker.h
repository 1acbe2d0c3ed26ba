/* Tells the ranks on a root's machine, who may not call it without the key, whether their job
 * reaches further. A marker is an abstract socket that says something just by being bound. Anybody
 * can bind one, but that only makes a rank prove the key. */
#ifndef TT_BOOTSTRAP_ROOT_MARKER_H
#define TT_BOOTSTRAP_ROOT_MARKER_H

#include "shm/unix_socket.h"

typedef enum {
    TT_MARKER_CLIENTS,  /* this user's root has a caller who has proved the secret, or just had */
    TT_MARKER_OWN_ROOT, /* this user has the root */
    TT_MARKER_ANY_ROOT  /* some user has; bound only while TT_MARKER_OWN_ROOT is */
} tt_marker;

/* Does nothing if `socket` is open, and leaves it closed if it fails. `root` is the root's name. */
void tt_marker_bind(tt_descriptor *socket, tt_marker marker, uint64_t root);

/* Whether the job has a rank that cannot share this one's memory. */
bool tt_markers_show_remote_ranks(uint64_t root);

#endif
