#include "transport/tcp/socket_thread.h"

#include <errno.h>
#include <poll.h>

#include <sys/socket.h>

#include "base/clock.h"
#include "base/system.h"
#include "base/yield.h"

/* Within a call, the next buffer comes sooner than a sleeping thread would wake. */
#define YIELD_FOR (200 * TT_MICROSECOND)

static bool is_stopping(const tt_socket_thread *thread)
{
    /* Relaxed: a lone flag. */
    return atomic_load_explicit(&thread->stopping, memory_order_relaxed);
}

static bool is_idle(const tt_socket_thread *thread, uint32_t next)
{
    /* Acquire: pairs with tt_socket_thread_post. */
    return atomic_load_explicit(&thread->posted, memory_order_acquire) == next &&
           !is_stopping(thread);
}

static bool await_buffer(tt_socket_thread *thread, uint32_t next)
{
    int64_t now = tt_now();
    for (int64_t end = now + YIELD_FOR; is_idle(thread, next) && now < end && tt_try_yield(now, 1);)
        now = tt_now();
    pthread_mutex_lock(&thread->lock);
    while (is_idle(thread, next))
        pthread_cond_wait(&thread->has_work, &thread->lock);
    pthread_mutex_unlock(&thread->lock);
    return !is_stopping(thread);
}

/* In place, a reply may overwrite a buffer before this thread has returned from sending it. That is
 * safe, since the peer has had all its bytes, but ThreadSanitizer cannot see the order. */
#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);
#else
#define AnnotateIgnoreReadsBegin(file, line)
#define AnnotateIgnoreReadsEnd(file, line)
#endif

static ssize_t send_some(tt_socket *socket, const struct iovec *buffer)
{
    AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
    ssize_t sent = tt_socket_write(socket, buffer, 1);
    AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
    return sent;
}

static bool transfer(tt_socket_thread *thread, struct iovec buffer)
{
    struct pollfd ready = {tt_socket_descriptor(thread->socket), thread->sends ? POLLOUT : POLLIN,
                           0};
    while (buffer.iov_len > 0 && !is_stopping(thread)) {
        ssize_t moved = thread->sends ? send_some(thread->socket, &buffer)
                                      : tt_socket_read(thread->socket, &buffer, 1);
        if (moved < 0) {
            thread->error = errno;
            return false;
        }
        if (moved == 0)
            poll(&ready, 1, -1);
        buffer = (struct iovec){(char *)buffer.iov_base + moved, buffer.iov_len - (size_t)moved};
    }
    return buffer.iov_len == 0;
}

static void *run(void *context)
{
    tt_socket_thread *thread = context;
    for (uint32_t next = tt_socket_thread_completed(thread);
         await_buffer(thread, next) &&
         transfer(thread, thread->buffers[next % TT_SOCKET_THREAD_DEPTH]);) {
        /* Release, here and below: pairs with the functions in the header. */
        atomic_store_explicit(&thread->completed, ++next, memory_order_release);
        tt_remote_notify(thread->remote);
    }
    atomic_store_explicit(&thread->stopped, true, memory_order_release);
    tt_remote_notify(thread->remote);
    return NULL;
}

static void destroy(tt_socket_thread *thread)
{
    pthread_cond_destroy(&thread->has_work);
    pthread_mutex_destroy(&thread->lock);
    thread->socket = NULL;
    thread->stopping = thread->stopped = false;
}

bool tt_socket_thread_start(tt_socket_thread *thread, tt_socket *socket, bool sends,
                            tt_remote *remote)
{
    thread->socket = socket;
    thread->sends = sends;
    thread->remote = remote;
    pthread_mutex_init(&thread->lock, NULL);
    pthread_cond_init(&thread->has_work, NULL);
    if (tt_thread_start(&thread->id, sends ? "tutti-send" : "tutti-receive", run, thread) !=
        TUTTI_OK)
        destroy(thread);
    return thread->socket != NULL;
}

static void signal_thread(tt_socket_thread *thread)
{
    pthread_mutex_lock(&thread->lock);
    pthread_cond_signal(&thread->has_work);
    pthread_mutex_unlock(&thread->lock);
}

void tt_socket_thread_post(tt_socket_thread *thread, uint32_t count)
{
    /* Releases the buffers and their data. */
    atomic_store_explicit(&thread->posted, count, memory_order_release);
    if (thread->socket)
        signal_thread(thread);
}

void tt_socket_thread_stop(tt_socket_thread *thread)
{
    if (!thread->socket)
        return;
    atomic_store_explicit(&thread->stopping, true, memory_order_relaxed);
    signal_thread(thread);
    /* Ends its poll. */
    shutdown(tt_socket_descriptor(thread->socket), SHUT_RDWR);
    pthread_join(thread->id, NULL);
    tt_socket_close(thread->socket);
    destroy(thread);
}
