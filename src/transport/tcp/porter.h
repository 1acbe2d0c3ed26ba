/* A porter is a thread that moves data over one stream in one direction, and knows nothing else. */
#ifndef TT_TRANSPORT_TCP_PORTER_H
#define TT_TRANSPORT_TCP_PORTER_H

#include <pthread.h>

#include "net/socket.h"
#include "transport/carrier.h"

#define TT_PORTER_CARGOES (TT_REMOTE_LANES * TT_REMOTE_WINDOW)

typedef struct {
    tt_socket *stream; /* NULL until it starts */
    bool sends;
    int doorbell; /* an eventfd that it rings for every cargo, and when it fails */
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wanted;
    struct iovec cargoes[TT_PORTER_CARGOES]; /* number i is at i % TT_PORTER_CARGOES */
    _Atomic uint32_t given;
    _Atomic bool stopping;
    _Atomic bool stopped; /* it has failed, with this errno, or with 0 at the stream's end */
    int error;
    _Atomic uint32_t carried;
} tt_porter;

/* The porter is zeroed. False, if there can be no thread. Cargoes may be given before this. */
bool tt_porter_start(tt_porter *porter, tt_socket *stream, bool sends, int doorbell);

/* Hands over all cargoes below `count`. */
void tt_porter_give(tt_porter *porter, uint32_t count);

static inline uint32_t tt_porter_carried(const tt_porter *porter)
{
    /* Acquire: it has finished with those cargoes. */
    return atomic_load_explicit(&porter->carried, memory_order_acquire);
}

static inline bool tt_porter_has_failed(const tt_porter *porter)
{
    /* Acquire: for `error`. */
    return atomic_load_explicit(&porter->stopped, memory_order_acquire);
}

/* Ends the thread and closes the stream, if it has them. What it has written still travels. */
void tt_porter_stop(tt_porter *porter);

#endif
