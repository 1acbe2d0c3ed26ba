/* Connects the FIFOs between two ranks, each on first use. A FIFO's slots are in the receiver's
 * memory, and each rank has one more allocation for the counters that it polls and the other
 * writes. The handshakes are in the segment. Service threads answer too, so a call need not wait
 * for the peer's matching call. */
#ifndef TT_GPU_EXEC_CONNECT_H
#define TT_GPU_EXEC_CONNECT_H

#include <pthread.h>

#include "gpu/exec/fifo.h"
#include "gpu/exec/peer_access.h"
#include "gpu/exec/peer_block.h"
#include "shm/inbox.h"

/* The kinds of memory: the slots of each FIFO class, and the counters of all. */
enum { TT_GPU_COUNTERS = TT_GPU_FIFO_CLASSES, TT_GPU_KINDS };

/* Such memory must start as zeros. */
static inline bool tt_gpu_kind_is_polled(int kind)
{
    return kind == TT_GPU_COUNTERS || tt_gpu_fifo_is_short(kind);
}

/* One kind of memory, in both directions. */
typedef struct {
    char *in;  /* this rank's, which the peer writes; each is NULL until kernels can use it */
    char *out; /* the peer's */
    bool out_is_on_host;
    tt_gpu_peer_block peer_block; /* holds `out`, once the mapping has been tested */

    void *offered; /* GPU memory that becomes `in` once the writer accepts it */
    size_t offered_bytes;
    const tt_cuda_range *block; /* that holds it */
    void *on_host;              /* the host memory that replaces it, and when that was allocated */
    int64_t on_host_since;

    /* During a suspension. */
    void *saved; /* the contents of `offered`, if they matter */
    bool must_send;
    bool must_map;
} tt_gpu_connection;

typedef struct {
    pthread_mutex_t lock;
    tt_gpu_connection
        *states;    /* by the peer's local index, then by kind; NULL until one is needed */
    tt_inbox inbox; /* for other processes' blocks */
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

/* These three are for a caller that holds the lock, once `states` exists. */
tt_gpu_connection *tt_gpu_connection_of(const tt_gpu *gpu, int peer, int kind);

/* Whether the peer writes to the GPU memory that this rank has offered. */
bool tt_gpu_connection_is_accepted(const tt_gpu *gpu, int peer, int kind);

/* The block that the peer has offered. */
tt_gpu_block_offer tt_gpu_connection_offer(const tt_gpu *gpu, int peer, int kind);

/* One end of a FIFO, within a pair's counters. `sends` is said of their owner. */
tt_gpu_channel *tt_gpu_channels_in(const tt_gpu *gpu, void *counters, tt_gpu_fifo_class fifo_class,
                                   bool sends);

void tt_gpu_connections_close(tt_gpu *gpu);

#endif
