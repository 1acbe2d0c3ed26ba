/* Connects the FIFOs between two ranks, each on first use. A FIFO's slots are in the receiver's
 * memory, and each rank has one more allocation for the counters that it polls and the other
 * writes. The handshakes are in the segment. Service threads answer too, so a call need not wait
 * for the peer's matching call. */
#ifndef TT_GPU_EXEC_CONNECT_H
#define TT_GPU_EXEC_CONNECT_H

#include <pthread.h>

#include "gpu/exec/fifo.h"
#include "gpu/exec/peer_access.h"

/* One kind of memory, in both directions. */
typedef struct {
    char *in;      /* this rank's, which the peer writes; each is NULL until kernels can use it */
    char *out;     /* the peer's */
    void *mapped;  /* the peer's GPU memory, which becomes `out` once it has been tested */
    void *offered; /* GPU memory that becomes `in` once the writer accepts it */
    void *on_host; /* the host memory that replaces it, and when that was allocated */
    int64_t on_host_since;
    bool out_is_on_host;
} tt_gpu_connection;

/* A driver's block that small allocations come from. With several, small ones fill the gaps that
 * larger ones leave. */
typedef struct {
    char *start;
    size_t left;
} tt_gpu_open_block;

#define TT_GPU_OPEN_BLOCKS 4

typedef struct {
    pthread_mutex_t lock;
    tt_gpu_connection
        *states; /* by the peer's local index, then by kind; NULL until one is needed */
    tt_gpu_open_block open_blocks[TT_GPU_OPEN_BLOCKS];
    /* Of all handshakes. Relaxed: it only shows that there is progress. */
    _Atomic uint32_t steps;
    tt_gpu_peer_access access;
} tt_gpu_connections;

/* Advances the set-up of one FIFO. `fifo` is left alone until it is ready. Only a FIFO that is or
 * will be `on_host` needs the peer's matching call. The peer's device is known, and the rank's
 * context is entered. */
tutti_status tt_gpu_connect(tt_gpu *gpu, int peer, tt_gpu_fifo_class fifo_class, bool sends,
                            tt_gpu_fifo *fifo, bool *on_host);

/* For the service thread: answers the peers that wait for this rank. */
tutti_status tt_gpu_connections_serve(tt_gpu *gpu);

/* Has rank `at` look at its connections with rank `from` again. */
void tt_gpu_connections_notify(const tt_gpu *gpu, int at, int from);

/* Withdraws the open offers, which must happen before their memory is freed. */
void tt_gpu_connections_close(tt_gpu *gpu);

#endif
