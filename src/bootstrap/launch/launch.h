/* Finds this process's place in its job, and the way to the other ranks. */
#ifndef TT_BOOTSTRAP_LAUNCH_LAUNCH_H
#define TT_BOOTSTRAP_LAUNCH_LAUNCH_H

#include "bootstrap/handle.h"

/* Rank 0 of 1 without a launcher. Each call leads to a new venue. */
tutti_status tt_launcher_read(const tt_settings *settings, tt_bootstrap_args *args);

/* What ranks need in order to meet. */
typedef enum {
    TT_REACH_MEMORY,   /* they all share it, and need no network */
    TT_REACH_LOOPBACK, /* they are on one machine, but asked for a network */
    TT_REACH_NETWORK
} tt_reach;

tt_reach tt_reach_of(const tt_settings *settings, bool one_machine);

/* A random id that opens no more ports than `scope` needs. */
tutti_status tt_reach_create_id(tt_reach scope, tutti_id *id);

#endif
