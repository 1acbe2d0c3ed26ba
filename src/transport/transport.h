/* One rank's lanes to all its peers. The communicator owns them, and its executors use them. */
#ifndef TT_TRANSPORT_TRANSPORT_H
#define TT_TRANSPORT_TRANSPORT_H

#include "transport/remote.h"
#include "transport/shm.h"

/* Starts as zeros, which is also the transport of a single rank. The fields never change once it is
 * open, so an executor may copy them. */
typedef struct {
    tt_shm_lanes shm;  /* to the ranks of this machine */
    tt_remote *remote; /* to the others; NULL with one machine */
} tt_transport;

/* `near` is a PCI device such as "0000:3b:00.0", whose nearest NIC is preferred, or NULL.
 * tt_transport_close must follow, even after a failure. */
tutti_status tt_transport_open(tt_transport *transport, const tt_team *team,
                               const tt_settings *settings, const char *near);

/* Waits until this process could exit without the loss of anything that it has sent to other
 * machines. Any thread; it returns at once after a fault, or while another thread is in a call. */
void tt_transport_flush(tt_transport *transport);

/* Flushes first. */
void tt_transport_close(tt_transport *transport);

#endif
