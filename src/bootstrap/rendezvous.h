/* How a rank gets its communicator's segment. The first to come binds the id's socket and makes
 * the segment. Later ones connect, and are handed both, so no rank is is_required for the rest to
 * meet.
 */
#ifndef TT_BOOTSTRAP_RENDEZVOUS_H
#define TT_BOOTSTRAP_RENDEZVOUS_H

#include "bootstrap/handle.h"
#include "shm/segment.h"
#include "shm/unix_socket.h"

typedef struct {
    tt_unix_address address;
    tt_descriptor connection;
    tt_descriptor listener;
    tt_descriptor file;  /* the segment's; kept as a socket is, so that a forked child closes it */
    tt_segment *segment; /* NULL until this rank is in */
    bool is_creator;     /* it made the segment */
    pid_t creator_pid;   /* once this rank has knocked */
} tt_rendezvous;

void tt_rendezvous_start(tt_rendezvous *rendezvous, tt_bootstrap_id id);

/* Tries for a moment to get the segment, or to make it. TUTTI_OK does not mean that it has. */
tutti_status tt_rendezvous_try(tt_rendezvous *rendezvous, int rank,
                               const tt_segment_layout *layout);

/* Waits a moment for latecomers, for the doors to close, or for `event`, which may be -1. Only one
 * rank at a time is woken by arrivals; the others serve whoever it has left waiting. */
tutti_status tt_rendezvous_serve(tt_rendezvous *rendezvous, bool wakes_on_connect, int event);

/* For the last rank in: ends every rank's tt_rendezvous_serve. */
void tt_rendezvous_wake_all(tt_rendezvous *rendezvous);

/* Lets go of everything but the segment. */
void tt_rendezvous_end(tt_rendezvous *rendezvous);

#endif
