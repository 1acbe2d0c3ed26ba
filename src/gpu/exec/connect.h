/* The FIFOs between two ranks, each made on first use in the receiver's memory. The ends agree on
 * one through the team. Either end's service thread answers for it, so a call need not wait for
 * its peer's matching call. */
#ifndef TT_GPU_EXEC_CONNECT_H
#define TT_GPU_EXEC_CONNECT_H

#include <pthread.h>

#include "gpu/exec/fifo.h"

typedef struct {
    tt_gpu_channel *in; /* each is NULL until kernels can use it */
    tt_gpu_channel *out;
    void *offered; /* GPU memory that is to become `in` */
    void *on_host; /* or host memory that is, and when it was made */
    int64_t on_host_since;
    bool out_is_on_host;
} tt_gpu_connection;

typedef struct {
    pthread_mutex_t lock;
    tt_gpu_connection *states; /* by peer and then by lane; NULL until one is needed */
    char *block;               /* the last that small FIFOs were cut from */
    size_t block_used;
} tt_gpu_connections;

/* Takes the set-up of one FIFO as far as it goes without waiting for the peer's calls. Gives NULL
 * until it is ready. The peer's device is known, and the rank's context is entered. */
tutti_status tt_gpu_connect(tt_gpu *gpu, int peer, tt_gpu_fifo_class fifo_class, bool sends,
                            tt_gpu_channel **fifo, bool *on_host);

/* For the service thread: answers the peers that wait for this rank. */
tutti_status tt_gpu_connections_serve(tt_gpu *gpu);

/* Takes back the offers that are still open, before their memory is freed, and ends the links. */
void tt_gpu_connections_close(tt_gpu *gpu);

#endif
