/* The keeper: one thread per process, running while any communicator spans machines. It watches
 * descriptors for threads that sleep on a futex, and looks after links whose threads are away. */
#ifndef TT_TRANSPORT_KEEPER_H
#define TT_TRANSPORT_KEEPER_H

#include <pthread.h>
#include <stdint.h>

#include "base/error.h"

typedef struct tt_charge {
    struct tt_charge *next;
    int descriptor;
    void (*readable)(struct tt_charge *charge);
    void (*tick)(struct tt_charge *charge, int64_t elapsed); /* as in tt_watcher */
} tt_charge;

tutti_status tt_keeper_add(tt_charge *charge);

/* No callback runs once this returns. */
void tt_keeper_remove(tt_charge *charge);

/* Any thread. Asks for one call of `readable`. */
void tt_keeper_watch(tt_charge *charge);

#endif
