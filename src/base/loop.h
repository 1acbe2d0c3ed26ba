/* The network thread. One lock guards every service, dial and handshake; the thread holds it except
 * while it sleeps or runs a callback, and all that follows needs it. */
#ifndef TT_BASE_LOOP_H
#define TT_BASE_LOOP_H

#include <sys/epoll.h>

#include "base/descriptor.h"

void tt_loop_lock(void);
void tt_loop_unlock(void);

/* Changes in a forked child, where what the parent began is dead but can still be freed. */
unsigned tt_loop_epoch(void);

/* The thread runs while anybody holds it. This may unlock for a while. */
tutti_status tt_loop_hold(void);
void tt_loop_release_and_unlock(unsigned epoch_of_hold);

/* Around a callback. Anything may have been freed by the time it ends, `owner` included. */
void tt_loop_begin_callback(const void *owner);
void tt_loop_end_callback(void);

/* Returns once no other thread is in a callback of `owner`. Drops the lock meanwhile. */
void tt_loop_await_callback(const void *owner);

/* Starts as zeros, but for the handlers that it needs. They may free it once it is stopped. */
typedef struct tt_watch {
    void (*ready)(void *owner);
    void (*expired)(void *owner);
    void *owner;
    const tt_descriptor *descriptor;
    uint32_t events;
    int64_t due; /* 0 without a timer */
    TAILQ_ENTRY(tt_watch) link;
} tt_watch;

/* False, with errno set, if the system refuses. */
bool tt_watch_events(tt_watch *watch, const tt_descriptor *descriptor, uint32_t events);

/* Time that the process spends stopped does not count. */
void tt_watch_after(tt_watch *watch, int64_t delay);
void tt_watch_cancel_timer(tt_watch *watch);

/* Both the timer and the events. Must come before the descriptor is closed. */
void tt_watch_stop(tt_watch *watch);

#endif
