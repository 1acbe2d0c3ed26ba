/* Tells the ranks on a desk's machine, who may not call it without the key, whether their job
 * reaches further. A beacon is an abstract socket that says something just by being bound. Anybody
 * can bind one, but that only makes a rank prove the key. */
#ifndef TT_BOOTSTRAP_ROOT_BEACON_H
#define TT_BOOTSTRAP_ROOT_BEACON_H

#include "shm/unix_socket.h"

typedef enum {
    TT_BEACON_CALLERS,  /* this user's desk has a caller who has proved the secret, or just had */
    TT_BEACON_OWN_DESK, /* this user has the desk */
    TT_BEACON_ANY_DESK  /* some user has; bound only while TT_BEACON_OWN_DESK is */
} tt_beacon;

/* Does nothing if `socket` is open, and leaves it closed if it fails. `desk` is the desk's name. */
void tt_beacon_bind(tt_descriptor *socket, tt_beacon beacon, uint64_t desk);

/* Whether the job has a rank that cannot share this one's memory. */
bool tt_beacons_show_others(uint64_t desk);

#endif
