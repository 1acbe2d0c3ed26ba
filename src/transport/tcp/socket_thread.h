/* A thread that sends, or receives, a queue of buffers over one socket. */
#ifndef TT_TRANSPORT_TCP_SOCKET_THREAD_H
#define TT_TRANSPORT_TCP_SOCKET_THREAD_H

#include <pthread.h>

#include "net/socket.h"
#include "transport/network.h"

#define TT_SOCKET_THREAD_DEPTH (TT_REMOTE_LANES * TT_REMOTE_WINDOW)

typedef struct {
    tt_socket *socket; /* NULL until it starts */
    bool sends;
    tt_remote *remote; /* notified of every buffer that is done, and of a failure */
    pthread_t id;
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    struct iovec buffers[TT_SOCKET_THREAD_DEPTH]; /* number i is at i % TT_SOCKET_THREAD_DEPTH */
    _Atomic uint32_t posted;
    _Atomic bool stopping;
    _Atomic bool stopped; /* it has failed, with this errno, or with 0 at the stream's end */
    int error;
    _Atomic uint32_t completed;
} tt_socket_thread;

/* It starts as zeros, and may be started again after a stop. Buffers may be posted before this.
 * False if there can be no thread. */
bool tt_socket_thread_start(tt_socket_thread *thread, tt_socket *socket, bool sends,
                            tt_remote *remote);

/* Posts all buffers below `count`. */
void tt_socket_thread_post(tt_socket_thread *thread, uint32_t count);

static inline uint32_t tt_socket_thread_completed(const tt_socket_thread *thread)
{
    /* Acquire: it has finished with those buffers. */
    return atomic_load_explicit(&thread->completed, memory_order_acquire);
}

static inline bool tt_socket_thread_has_failed(const tt_socket_thread *thread)
{
    /* Acquire: for `error`. */
    return atomic_load_explicit(&thread->stopped, memory_order_acquire);
}

/* Ends the thread and closes the socket, if it has them. What it has written is still delivered. */
void tt_socket_thread_stop(tt_socket_thread *thread);

#endif
