/* Connects the FIFOs between two ranks, each on first use and in the receiver's memory. The
 * handshake is in the segment. Service threads answer too, so a call need not wait for the peer's
 * matching call. */
#ifndef TT_GPU_EXEC_CONNECT_H
#define TT_GPU_EXEC_CONNECT_H

#include <pthread.h>

#include "gpu/exec/fifo.h"

typedef struct {
    tt_gpu_channel *in; /* each is NULL until kernels can use it */
    tt_gpu_channel *out;
    void *offered; /* GPU memory that becomes `in` once the sender accepts it */
    void *on_host; /* the host memory that replaces it, and when that was allocated */
    int64_t on_host_since;
    bool out_is_on_host;
} tt_gpu_connection;

typedef struct {
    pthread_mutex_t lock;
    tt_gpu_connection *states; /* by peer and then by FIFO class; NULL until one is needed */
    char *block;               /* the last block that small FIFOs were allocated from */
    size_t block_used;
} tt_gpu_connections;

/* Advances the set-up of one FIFO without waiting for the peer's calls. `fifo` is NULL until it is
 * ready. The peer's device is known, and the rank's context is entered. */
tutti_status tt_gpu_connect(tt_gpu *gpu, int peer, tt_gpu_fifo_class fifo_class, bool sends,
                            tt_gpu_channel **fifo, bool *on_host);

/* For the service thread: answers the peers that wait for this rank. */
tutti_status tt_gpu_connections_serve(tt_gpu *gpu);

/* Withdraws the open offers, which must happen before their memory is freed. */
void tt_gpu_connections_close(tt_gpu *gpu);

#endif
