/* How a rank gets its communicator's segment. The first to come binds the venue's socket and makes
 * the segment. Later ones connect, and are handed both, so no rank is needed for the rest to meet.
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
    bool founder;        /* it made the segment */
    pid_t founder_pid;   /* once this rank has knocked */
} tt_visit;

void tt_visit_start(tt_visit *visit, tt_bootstrap_id venue);

/* Tries for a moment to get the segment, or to make it. TUTTI_OK does not mean that it has. */
tutti_status tt_visit_enter(tt_visit *visit, int rank, const tt_segment_layout *layout);

/* Waits a moment for latecomers, for the doors to close, or for `bell`, which may be -1. Only one
 * rank at a time is woken by arrivals; the others serve whoever it has left waiting. */
tutti_status tt_visit_serve(tt_visit *visit, bool eager, int bell);

/* For the last rank in: ends every rank's tt_visit_serve. */
void tt_visit_close_doors(tt_visit *visit);

/* Lets go of everything but the segment. */
void tt_visit_end(tt_visit *visit);

#endif
