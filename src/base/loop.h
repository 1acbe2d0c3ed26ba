/* The event loop: a thread that calls handlers for descriptors, timers and a regular tick.
 *
 * Handlers run with the loop's lock held, and must not block. Other threads take that lock to touch
 * what the handlers own. It is recursive, so a handler may call any function that takes it.
 * A forked child starts with empty loops, and must not use its parent's handlers. */
#ifndef TT_BASE_LOOP_H
#define TT_BASE_LOOP_H

#include <stdint.h>
#include <sys/queue.h>

#include "base/deadline.h"
#include "base/error.h"

/* The usual time between two ticks, and the longest. */
#define TT_TICK (50 * TT_MILLISECOND)
#define TT_SLOW_TICK (250 * TT_MILLISECOND)

typedef struct tt_loop tt_loop;

/* Connections, control messages and health checks. */
extern tt_loop tt_control_loop;

/* The transports, between calls. It has its own thread because moving data can take long, which
 * would delay heartbeats. Its lock comes before the control loop's. */
extern tt_loop tt_progress_loop;

void tt_loop_lock(tt_loop *loop);
void tt_loop_unlock(tt_loop *loop);

/* ---- The rest needs the lock, unless it says otherwise. ---- */

/* The thread runs from the first retain until the unlock that follows the last release. */
tutti_status tt_loop_retain(tt_loop *loop);
void tt_loop_release(tt_loop *loop);

/* Not for handlers. Drops the lock, which must be held just once, until a handler notifies or
 * tt_now() reaches `until`. False once it has. */
bool tt_loop_wait(tt_loop *loop, int64_t until);
void tt_loop_notify(tt_loop *loop);

/* Starts as zeros, but for `loop`, `owner` and the callbacks that it needs. The loop must be
 * retained until tt_handler_stop. A callback may stop and free any handler. */
typedef struct tt_handler {
    tt_loop *loop;
    void *owner;
    void (*ready)(void *owner, uint32_t events);
    void (*expired)(void *owner);
    /* `elapsed` is counted as in tt_deadline, and is 0 after tt_handler_wake. */
    void (*tick)(void *owner, int64_t elapsed);

    int descriptor;
    uint32_t events;
    bool watches;
    bool woken;
    int64_t period; /* 0 without ticks */
    int64_t due;    /* 0 without a timer */
    TAILQ_ENTRY(tt_handler) timer_link, tick_link, wake_link;
} tt_handler;

/* Sets the epoll events for `ready`. False, with errno set, if the system refuses. */
bool tt_handler_watch(tt_handler *handler, int descriptor, uint32_t events);
void tt_handler_unwatch(tt_handler *handler);

/* Without the lock: asks again for the events of a handler that watches with EPOLLONESHOT. */
void tt_handler_rearm(tt_handler *handler);

/* Calls `expired` once, after a delay that is counted as in tt_deadline. */
void tt_handler_set_timer(tt_handler *handler, int64_t delay);
void tt_handler_cancel_timer(tt_handler *handler);

/* Has `tick` called at least this often, or with 0 no more. All of a loop's handlers get their
 * ticks together, so that the thread wakes seldom. */
void tt_handler_set_period(tt_handler *handler, int64_t period);

/* Any thread, with or without the lock: `tick` is called soon, and sees what this thread stored. */
void tt_handler_wake(tt_handler *handler);

/* Ends all of the above. Must come before the descriptor is closed. */
void tt_handler_stop(tt_handler *handler);

#endif
