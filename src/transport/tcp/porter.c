#include "transport/tcp/porter.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/system.h"

/* Within a call, the next cargo comes sooner than a sleeper would wake. */
#define YIELD_FOR (200 * TT_MICROSECOND)

static bool is_stopping(const tt_porter *porter)
{
    /* Relaxed: a lone flag. */
    return atomic_load_explicit(&porter->stopping, memory_order_relaxed);
}

static bool is_idle(const tt_porter *porter, uint32_t next)
{
    /* Acquire: pairs with tt_porter_give. */
    return atomic_load_explicit(&porter->given, memory_order_acquire) == next &&
           !is_stopping(porter);
}

static bool await_cargo(tt_porter *porter, uint32_t next)
{
    for (int64_t end = tt_now() + YIELD_FOR; is_idle(porter, next) && tt_now() < end;)
        sched_yield();
    pthread_mutex_lock(&porter->lock);
    while (is_idle(porter, next))
        pthread_cond_wait(&porter->wanted, &porter->lock);
    pthread_mutex_unlock(&porter->lock);
    return !is_stopping(porter);
}

static bool carry(tt_porter *porter, struct iovec cargo)
{
    struct pollfd ready = {tt_socket_descriptor(porter->stream), porter->sends ? POLLOUT : POLLIN,
                           0};
    while (cargo.iov_len > 0 && !is_stopping(porter)) {
        ssize_t moved =
            (porter->sends ? tt_socket_write : tt_socket_read)(porter->stream, &cargo, 1);
        if (moved < 0) {
            porter->error = errno;
            return false;
        }
        if (moved == 0)
            poll(&ready, 1, -1);
        cargo = (struct iovec){(char *)cargo.iov_base + moved, cargo.iov_len - (size_t)moved};
    }
    return cargo.iov_len == 0;
}

static void *run(void *context)
{
    tt_porter *porter = context;
    for (uint32_t next = 0;
         await_cargo(porter, next) && carry(porter, porter->cargoes[next % TT_PORTER_CARGOES]);) {
        /* Release, here and below: pairs with the functions in the header. */
        atomic_store_explicit(&porter->carried, ++next, memory_order_release);
        eventfd_write(porter->doorbell, 1);
    }
    atomic_store_explicit(&porter->stopped, true, memory_order_release);
    eventfd_write(porter->doorbell, 1);
    return NULL;
}

static void forget(tt_porter *porter)
{
    pthread_cond_destroy(&porter->wanted);
    pthread_mutex_destroy(&porter->lock);
    porter->stream = NULL;
}

bool tt_porter_start(tt_porter *porter, tt_socket *stream, bool sends, int doorbell)
{
    porter->stream = stream;
    porter->sends = sends;
    porter->doorbell = doorbell;
    pthread_mutex_init(&porter->lock, NULL);
    pthread_cond_init(&porter->wanted, NULL);
    if (tt_thread_start(&porter->thread, sends ? "tutti-send" : "tutti-receive", run, porter) !=
        TUTTI_OK)
        forget(porter);
    return porter->stream != NULL;
}

static void rouse(tt_porter *porter)
{
    pthread_mutex_lock(&porter->lock);
    pthread_cond_signal(&porter->wanted);
    pthread_mutex_unlock(&porter->lock);
}

void tt_porter_give(tt_porter *porter, uint32_t count)
{
    /* Releases the cargoes and their data. */
    atomic_store_explicit(&porter->given, count, memory_order_release);
    if (porter->stream)
        rouse(porter);
}

void tt_porter_stop(tt_porter *porter)
{
    if (!porter->stream)
        return;
    atomic_store_explicit(&porter->stopping, true, memory_order_relaxed);
    rouse(porter);
    /* Ends its poll. */
    shutdown(tt_socket_descriptor(porter->stream), SHUT_RDWR);
    pthread_join(porter->thread, NULL);
    tt_socket_close(porter->stream);
    forget(porter);
}
