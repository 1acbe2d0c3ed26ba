#include "base/loop.h"

#include <poll.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/descriptor.h"
#include "base/system.h"

#define MAX_EVENTS 64
_Static_assert(TT_SLOW_TICK < TT_MAX_ELAPSED, "a sleep is not taken for a stop of the process");

/* One run of a loop's thread. The next may start while this one is still being joined. */
typedef struct {
    tt_loop *loop;
    pthread_t id;
    sem_t started;
    tt_descriptor epoll;
    tt_descriptor wakeup;
    bool stopping;
} loop_thread;

TAILQ_HEAD(handler_list, tt_handler);

struct tt_loop {
    const char *name;
    pthread_mutex_t lock;
    tt_condition notified;
    int references;
    loop_thread *thread;

    tt_deadline clock; /* never expires; timers and ticks go by its `waited` */
    int64_t last_tick;
    int64_t period;             /* the shortest of the tickers' */
    struct handler_list timers; /* the soonest first */
    struct handler_list tickers;

    /* What is being dispatched, so that a handler that stops can be taken out of it. */
    struct epoll_event events[MAX_EVENTS];
    int event_count;
    tt_handler *next_ticker;

    pthread_mutex_t wake_lock; /* `woken` here and in the handlers; no lock is taken under it */
    struct handler_list woken;
};

tt_loop tt_control_loop;
tt_loop tt_progress_loop;

/* How often this thread holds each loop's lock, and the loop whose thread it is. */
static _Thread_local int depths[2];
static _Thread_local const tt_loop *own_loop;

static int *depth_of(const tt_loop *loop)
{
    return &depths[loop == &tt_progress_loop];
}

/* ---- Forks ---- */

static void reset(tt_loop *loop, const char *name)
{
    /* Keeps the parent's loop state reachable in a child, for leak checkers. */
    __attribute__((used)) static tt_loop inherited[2];
    if (loop->thread)
        inherited[loop == &tt_progress_loop] = *loop;
    *loop = (tt_loop){.name = name,
                      .period = TT_SLOW_TICK,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .wake_lock = PTHREAD_MUTEX_INITIALIZER};
    tt_condition_init(&loop->notified);
    TAILQ_INIT(&loop->timers);
    TAILQ_INIT(&loop->tickers);
    TAILQ_INIT(&loop->woken);
}

static void reset_all(void)
{
    reset(&tt_control_loop, "tutti-control");
    reset(&tt_progress_loop, "tutti-progress");
}

/* A handshake holds OpenSSL's locks, which must not stay locked in a child. */
static void before_fork(void)
{
    pthread_mutex_lock(&tt_control_loop.lock);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&tt_control_loop.lock);
}

static void in_child(void)
{
    in_parent();
    reset_all();
}

__attribute__((constructor(TT_FORK_LOOP))) static void watch_forks(void)
{
    reset_all();
    pthread_atfork(before_fork, in_parent, in_child);
}

/* ---- The thread ---- */

static void interrupt_sleep(tt_loop *loop)
{
    if (own_loop != loop)
        eventfd_write(loop->thread->wakeup.number, 1);
}

/* Events are fetched under the lock, so that none can be for a handler that has been freed. */
static void dispatch_events(tt_loop *loop)
{
    loop->event_count = epoll_wait(loop->thread->epoll.number, loop->events, MAX_EVENTS, 0);
    for (int i = 0; i < loop->event_count; i++) {
        tt_handler *handler = loop->events[i].data.ptr;
        if (handler)
            handler->ready(handler->owner, loop->events[i].events);
    }
    loop->event_count = 0;
}

static void dispatch_timers(tt_loop *loop)
{
    int64_t now = tt_deadline_update(&loop->clock);
    for (tt_handler *handler; (handler = TAILQ_FIRST(&loop->timers)) && handler->due <= now;) {
        tt_handler_cancel_timer(handler);
        handler->expired(handler->owner);
    }
}

static void dispatch_ticks(tt_loop *loop)
{
    int64_t elapsed = loop->clock.waited - loop->last_tick;
    if (elapsed < loop->period)
        return;
    loop->last_tick += elapsed;
    loop->period = TT_SLOW_TICK;
    loop->next_ticker = TAILQ_FIRST(&loop->tickers);
    for (tt_handler *handler; (handler = loop->next_ticker);) {
        loop->next_ticker = TAILQ_NEXT(handler, tick_link);
        loop->period = TT_MIN(loop->period, handler->period);
        handler->tick(handler->owner, TT_MIN(elapsed, TT_MAX_ELAPSED));
    }
}

/* With NULL, takes the first. Returns the handler if it was woken. */
static tt_handler *take_woken(tt_loop *loop, tt_handler *handler)
{
    pthread_mutex_lock(&loop->wake_lock);
    handler = handler ? handler : TAILQ_FIRST(&loop->woken);
    bool was_woken = handler && handler->woken;
    if (was_woken) {
        TAILQ_REMOVE(&loop->woken, handler, wake_link);
        handler->woken = false;
    }
    pthread_mutex_unlock(&loop->wake_lock);
    return was_woken ? handler : NULL;
}

static int sleep_milliseconds(tt_loop *loop)
{
    bool has_timers = !TAILQ_EMPTY(&loop->timers);
    bool has_tickers = !TAILQ_EMPTY(&loop->tickers);
    if (!has_timers && !has_tickers)
        return -1;
    int64_t now = tt_deadline_update(&loop->clock);
    int64_t until = has_tickers ? loop->last_tick + loop->period : now + TT_SLOW_TICK;
    if (has_timers)
        until = TT_MIN(until, TAILQ_FIRST(&loop->timers)->due);
    return (int)TT_DIVIDE_UP(TT_MAX(until - now, 0), TT_MILLISECOND);
}

static void free_thread(loop_thread *thread)
{
    tt_descriptor_close(&thread->epoll);
    tt_descriptor_close(&thread->wakeup);
    sem_destroy(&thread->started);
    free(thread);
}

static void *run(void *context)
{
    loop_thread *thread = context;
    tt_loop *loop = thread->loop;
    own_loop = loop;
    sem_post(&thread->started);

    struct pollfd sources[] = {{thread->epoll.number, POLLIN}, {thread->wakeup.number, POLLIN}};
    tt_loop_lock(loop);
    while (!thread->stopping) {
        if (sources[1].revents)
            eventfd_read(thread->wakeup.number, &(eventfd_t){0});
        if (sources[0].revents)
            dispatch_events(loop);
        dispatch_timers(loop);
        dispatch_ticks(loop);
        for (tt_handler *handler; (handler = take_woken(loop, NULL));)
            handler->tick(handler->owner, 0);

        if (loop->references == 0) {
            /* A handler made the last release, so nobody will join this thread. */
            loop->thread = NULL;
            pthread_detach(pthread_self());
            free_thread(thread);
            break;
        }
        int milliseconds = sleep_milliseconds(loop);
        tt_loop_unlock(loop);
        poll(sources, TT_COUNT_OF(sources), milliseconds);
        tt_loop_lock(loop);
    }
    tt_loop_unlock(loop);
    return NULL;
}

static tutti_status start_thread(tt_loop *loop)
{
    loop_thread *thread = malloc(sizeof *thread);
    if (!thread)
        return TT_FAIL_SYSTEM("cannot allocate the %s thread", loop->name);
    *thread = (loop_thread){loop, .epoll = TT_DESCRIPTOR_CLOSED, .wakeup = TT_DESCRIPTOR_CLOSED};
    sem_init(&thread->started, 0, 0);
    tutti_status status =
        tt_descriptor_epoll(&thread->epoll) && tt_descriptor_event(&thread->wakeup)
            ? tt_thread_start(&thread->id, loop->name, run, thread)
            : TT_FAIL_SYSTEM("cannot prepare the %s thread", loop->name);
    if (status != TUTTI_OK) {
        free_thread(thread);
        return status;
    }
    /* Whoever makes an id often forks next. A thread that is still starting may then be inside the
     * allocator, and AddressSanitizer's would stay locked in the child. */
    while (sem_wait(&thread->started) != 0)
        continue;
    loop->thread = thread;
    return TUTTI_OK;
}

/* ---- Loops ---- */

void tt_loop_lock(tt_loop *loop)
{
    if ((*depth_of(loop))++ == 0)
        pthread_mutex_lock(&loop->lock);
}

void tt_loop_unlock(tt_loop *loop)
{
    if (--*depth_of(loop) > 0)
        return;
    loop_thread *unused = loop->references == 0 && own_loop != loop ? loop->thread : NULL;
    if (unused) {
        unused->stopping = true;
        interrupt_sleep(loop);
        loop->thread = NULL;
    }
    pthread_mutex_unlock(&loop->lock);
    if (unused) {
        pthread_join(unused->id, NULL);
        free_thread(unused);
    }
}

tutti_status tt_loop_retain(tt_loop *loop)
{
    if (!loop->thread)
        TT_TRY(start_thread(loop));
    loop->references++;
    return TUTTI_OK;
}

void tt_loop_release(tt_loop *loop)
{
    loop->references--;
}

bool tt_loop_wait(tt_loop *loop, int64_t until)
{
    return tt_condition_wait_until(&loop->notified, &loop->lock, until);
}

void tt_loop_notify(tt_loop *loop)
{
    pthread_cond_broadcast(&loop->notified.base);
}

/* ---- Handlers ---- */

static bool control_epoll(tt_handler *handler, int operation, uint32_t events)
{
    return epoll_ctl(handler->loop->thread->epoll.number, operation, handler->descriptor,
                     &(struct epoll_event){events, {.ptr = handler}}) == 0;
}

bool tt_handler_watch(tt_handler *handler, int descriptor, uint32_t events)
{
    if (handler->watches && handler->events == events)
        return true;
    handler->descriptor = descriptor;
    if (!control_epoll(handler, handler->watches ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, events))
        return false;
    handler->watches = true;
    handler->events = events;
    return true;
}

void tt_handler_unwatch(tt_handler *handler)
{
    tt_loop *loop = handler->loop;
    if (handler->watches)
        control_epoll(handler, EPOLL_CTL_DEL, 0);
    handler->watches = false;
    for (int i = 0; i < loop->event_count; i++)
        if (loop->events[i].data.ptr == handler)
            loop->events[i].data.ptr = NULL;
}

void tt_handler_rearm(tt_handler *handler)
{
    control_epoll(handler, EPOLL_CTL_MOD, handler->events);
}

void tt_handler_set_timer(tt_handler *handler, int64_t delay)
{
    tt_loop *loop = handler->loop;
    tt_handler_cancel_timer(handler);
    /* Strictly later, so that a timer which sets itself again cannot hold up the loop. */
    handler->due = tt_deadline_update(&loop->clock) + TT_MIN(delay, INT64_MAX / 2) + 1;

    tt_handler *before = TAILQ_LAST(&loop->timers, handler_list);
    while (before && before->due > handler->due)
        before = TAILQ_PREV(before, handler_list, timer_link);
    if (before) {
        TAILQ_INSERT_AFTER(&loop->timers, before, handler, timer_link);
    } else {
        TAILQ_INSERT_HEAD(&loop->timers, handler, timer_link);
        interrupt_sleep(loop);
    }
}

void tt_handler_cancel_timer(tt_handler *handler)
{
    if (handler->due != 0)
        TAILQ_REMOVE(&handler->loop->timers, handler, timer_link);
    handler->due = 0;
}

void tt_handler_set_period(tt_handler *handler, int64_t period)
{
    tt_loop *loop = handler->loop;
    bool is_first = TAILQ_EMPTY(&loop->tickers);
    if (handler->period != 0 && period == 0) {
        if (loop->next_ticker == handler)
            loop->next_ticker = TAILQ_NEXT(handler, tick_link);
        TAILQ_REMOVE(&loop->tickers, handler, tick_link);
    } else if (handler->period == 0 && period != 0) {
        TAILQ_INSERT_TAIL(&loop->tickers, handler, tick_link);
    }
    handler->period = period;
    if (period == 0 || (!is_first && period >= loop->period))
        return;
    /* The new handler's first `elapsed` must not include an earlier sleep. */
    loop->last_tick = tt_deadline_update(&loop->clock);
    loop->period = TT_MIN(period, TT_SLOW_TICK);
    interrupt_sleep(loop);
}

void tt_handler_wake(tt_handler *handler)
{
    tt_loop *loop = handler->loop;
    pthread_mutex_lock(&loop->wake_lock);
    if (!handler->woken) {
        if (TAILQ_EMPTY(&loop->woken))
            interrupt_sleep(loop);
        TAILQ_INSERT_TAIL(&loop->woken, handler, wake_link);
        handler->woken = true;
    }
    pthread_mutex_unlock(&loop->wake_lock);
}

void tt_handler_stop(tt_handler *handler)
{
    tt_loop *loop = handler->loop;
    if (!loop)
        return;
    tt_handler_cancel_timer(handler);
    tt_handler_set_period(handler, 0);
    take_woken(loop, handler);
    tt_handler_unwatch(handler);
}
