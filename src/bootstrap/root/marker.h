/* Markers tell the ranks on a root's machine whether their job has remote ranks, without their
 * connecting to the root, which would need the key. A marker is an abstract socket whose only
 * meaning is that it is bound. Anybody can bind one, but that only makes a rank prove the key. */
#ifndef TT_BOOTSTRAP_ROOT_MARKER_H
#define TT_BOOTSTRAP_ROOT_MARKER_H

#include "shm/unix_socket.h"

typedef enum {
    TT_MARKER_CLIENTS,  /* this user's root has, or just had, an authenticated client */
    TT_MARKER_OWN_ROOT, /* this user runs the root */
    TT_MARKER_ANY_ROOT  /* some user does; bound only while TT_MARKER_OWN_ROOT is */
} tt_marker;

/* Does nothing if `socket` is open, and leaves it closed on failure. `root` is a service name. */
void tt_marker_bind(tt_descriptor *socket, tt_marker marker, uint64_t root);

/* Whether the job has a rank that cannot share this one's memory. */
bool tt_markers_show_remote_ranks(uint64_t root);

#endif
