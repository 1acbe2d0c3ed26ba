/* How a rank gets its communicator's segment. The first to come binds a Unix socket named after the
 * bootstrap id, and creates the segment. Later ranks connect and receive both descriptors, so any
 * rank can serve the next. */
#ifndef TT_BOOTSTRAP_RENDEZVOUS_H
#define TT_BOOTSTRAP_RENDEZVOUS_H

#include "bootstrap/handle.h"
#include "shm/segment.h"
#include "shm/unix_socket.h"

typedef struct {
    tt_unix_address address;
    int poll_ms;
    tt_descriptor connection;
    tt_descriptor listener;
    tt_descriptor file;  /* the segment's */
    tt_segment *segment; /* NULL until this rank has it */
    bool is_creator;
    pid_t creator_pid; /* once this rank has connected */
} tt_rendezvous;

void tt_rendezvous_start(tt_rendezvous *rendezvous, tt_bootstrap_id id, int size);

/* One short attempt to receive or create the segment. TUTTI_OK does not mean that it has. */
tutti_status tt_rendezvous_try(tt_rendezvous *rendezvous, int rank,
                               const tt_segment_layout *layout);

/* Hands the segment to ranks that have connected, after a short wait that ends early if `event` (or
 * -1) is readable. Only one rank need wake on a connection; the others cover for it. */
tutti_status tt_rendezvous_serve(tt_rendezvous *rendezvous, bool wakes_on_connect, int event);

/* For the last rank to arrive: ends every rank's wait in tt_rendezvous_serve. */
void tt_rendezvous_wake_all(tt_rendezvous *rendezvous);

/* Closes the descriptors, and keeps the segment mapped. */
void tt_rendezvous_end(tt_rendezvous *rendezvous);

#endif
