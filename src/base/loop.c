#include "base/loop.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/system.h"

/* With timers set, the thread sleeps no longer than this, and takes a waking that is as much too
 * late to mean that the process was stopped. */
#define LONGEST_SLEEP (500 * TT_MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static TAILQ_HEAD(timer_list, tt_watch) timers = TAILQ_HEAD_INITIALIZER(timers); /* soonest first */

static struct {
    enum { ABSENT, STARTING, RUNNING, BEING_JOINED } state;
    pthread_t thread;
    tt_descriptor events;
    tt_descriptor bell;
    int holders;
    const void *calling;
    unsigned epoch;
} loop;

void tt_loop_lock(void)
{
    pthread_mutex_lock(&lock);
}

void tt_loop_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static void forget_in_child(void)
{
    while (!TAILQ_EMPTY(&timers))
        tt_watch_cancel_timer(TAILQ_FIRST(&timers));
    loop.state = ABSENT;
    loop.holders = 0;
    loop.calling = NULL;
    loop.epoch++;
    pthread_cond_init(&changed, NULL);
    tt_loop_unlock();
}

__attribute__((constructor(TT_FORK_LOOP))) static void watch_forks(void)
{
    pthread_atfork(tt_loop_lock, tt_loop_unlock, forget_in_child);
}

unsigned tt_loop_epoch(void)
{
    return loop.epoch;
}

static bool on_loop_thread(void)
{
    return pthread_equal(pthread_self(), loop.thread);
}

static void sleep_until_needed(void)
{
    int64_t start = tt_now();
    bool timed = !TAILQ_EMPTY(&timers);
    int64_t span = timed ? TT_MAX(0, TT_MIN(TAILQ_FIRST(&timers)->due - start, LONGEST_SLEEP)) : 0;
    struct pollfd sources[] = {{loop.events.number, POLLIN}, {loop.bell.number, POLLIN}};
    tt_loop_unlock();
    poll(sources, 2, timed ? (int)TT_DIVIDE_UP(span, TT_MILLISECOND) : -1);
    tt_loop_lock();
    eventfd_t rings;
    if (sources[1].revents)
        eventfd_read(loop.bell.number, &rings);
    int64_t lateness = tt_now() - start - span;
    if (timed && lateness > LONGEST_SLEEP)
        for (tt_watch *watch = TAILQ_FIRST(&timers); watch; watch = TAILQ_NEXT(watch, link))
            watch->due += lateness;
}

/* Events are taken singly and under the lock, so that none can concern a watch that is gone. */
static void serve_event(void)
{
    struct epoll_event event;
    if (epoll_wait(loop.events.number, &event, 1, 0) != 1)
        return;
    tt_watch *watch = event.data.ptr;
    watch->ready(watch->owner);
}

static void serve_timer(void)
{
    tt_watch *watch = TAILQ_FIRST(&timers);
    if (watch && watch->due <= tt_now()) {
        tt_watch_cancel_timer(watch);
        watch->expired(watch->owner);
    }
}

static void dismantle(void)
{
    tt_descriptor_close(&loop.events);
    tt_descriptor_close(&loop.bell);
    loop.state = ABSENT;
    pthread_cond_broadcast(&changed);
}

static void *run(void *unused)
{
    tt_loop_lock();
    loop.state = RUNNING;
    pthread_cond_broadcast(&changed);
    while (loop.holders > 0) {
        serve_event();
        serve_timer();
        if (loop.holders > 0)
            sleep_until_needed();
    }
    if (loop.state == RUNNING) {
        pthread_detach(pthread_self());
        dismantle();
    }
    tt_loop_unlock();
    return unused;
}

tutti_status tt_loop_hold(void)
{
    while (loop.state == BEING_JOINED)
        pthread_cond_wait(&changed, &lock);
    if (loop.state == ABSENT) {
        loop.bell.number = -1;
        tutti_status status = tt_descriptor_epoll(&loop.events) && tt_descriptor_event(&loop.bell)
                                  ? tt_thread_start(&loop.thread, "tutti-net", run, NULL)
                                  : TT_FAIL_SYSTEM("cannot prepare the network thread");
        if (status != TUTTI_OK) {
            dismantle();
            return status;
        }
        loop.state = STARTING;
    }
    loop.holders++;
    /* Whoever makes an id often forks next. A thread that is still starting may then be inside the
     * allocator, and AddressSanitizer's would stay locked in the child. */
    while (loop.state == STARTING)
        pthread_cond_wait(&changed, &lock);
    return TUTTI_OK;
}

void tt_loop_release_and_unlock(unsigned epoch_of_hold)
{
    /* A thread in a callback might be waiting for this one, so it is left to end by itself. */
    if (epoch_of_hold == loop.epoch && --loop.holders == 0 && !loop.calling) {
        loop.state = BEING_JOINED;
        eventfd_write(loop.bell.number, 1);
        tt_loop_unlock();
        pthread_join(loop.thread, NULL);
        tt_loop_lock();
        dismantle();
    }
    tt_loop_unlock();
}

void tt_loop_begin_callback(const void *owner)
{
    loop.calling = owner;
    tt_loop_unlock();
}

void tt_loop_end_callback(void)
{
    tt_loop_lock();
    loop.calling = NULL;
    pthread_cond_broadcast(&changed);
}

void tt_loop_await_callback(const void *owner)
{
    while (loop.calling == owner && !on_loop_thread())
        pthread_cond_wait(&changed, &lock);
}

bool tt_watch_events(tt_watch *watch, const tt_descriptor *descriptor, uint32_t events)
{
    if (watch->descriptor && watch->events == events)
        return true;
    struct epoll_event event = {events, {.ptr = watch}};
    if (epoll_ctl(loop.events.number, watch->descriptor ? EPOLL_CTL_MOD : EPOLL_CTL_ADD,
                  descriptor->number, &event) != 0)
        return false;
    watch->descriptor = descriptor;
    watch->events = events;
    return true;
}

void tt_watch_after(tt_watch *watch, int64_t delay)
{
    tt_watch_cancel_timer(watch);
    watch->due = tt_now() + TT_MIN(delay, INT64_MAX / 2);
    tt_watch *before = TAILQ_LAST(&timers, timer_list);
    while (before && before->due > watch->due)
        before = TAILQ_PREV(before, timer_list, link);
    if (before) {
        TAILQ_INSERT_AFTER(&timers, before, watch, link);
        return;
    }
    TAILQ_INSERT_HEAD(&timers, watch, link);
    if (!on_loop_thread())
        eventfd_write(loop.bell.number, 1);
}

void tt_watch_cancel_timer(tt_watch *watch)
{
    if (watch->due != 0)
        TAILQ_REMOVE(&timers, watch, link);
    watch->due = 0;
}

void tt_watch_stop(tt_watch *watch)
{
    tt_watch_cancel_timer(watch);
    if (watch->descriptor && watch->descriptor->number >= 0)
        epoll_ctl(loop.events.number, EPOLL_CTL_DEL, watch->descriptor->number, NULL);
    watch->descriptor = NULL;
}
