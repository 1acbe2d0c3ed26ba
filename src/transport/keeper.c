#include "transport/keeper.h"

#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/loop.h"
#include "base/system.h"

#define EVENTS_AT_ONCE 16

static struct {
    pthread_mutex_t lifecycle; /* thread, poller, stopper */
    pthread_mutex_t serving;   /* charges; changing them takes both */
    pthread_t thread;
    int poller;
    int stopper;
    tt_charge *charges;
} keeper;

static void reset(void)
{
    memset(&keeper, 0, sizeof keeper);
    pthread_mutex_init(&keeper.lifecycle, NULL);
    pthread_mutex_init(&keeper.serving, NULL);
    keeper.poller = keeper.stopper = -1;
}

__attribute__((constructor)) static void watch_forks(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

/* An event's charge may have been removed since, so it is looked up. */
static void serve(const struct epoll_event *events, int count)
{
    for (tt_charge *charge = keeper.charges; charge; charge = charge->next)
        for (int i = 0; i < count; i++)
            if (events[i].data.ptr == charge)
                charge->readable(charge);
}

static void *run(void *unused)
{
    int64_t last_tick = tt_now();
    for (bool stopping = false; !stopping;) {
        int64_t until_tick = TT_MAX(last_tick + TT_TICK - tt_now(), 0);
        struct epoll_event events[EVENTS_AT_ONCE];
        int count = epoll_wait(keeper.poller, events, EVENTS_AT_ONCE,
                               (int)TT_DIVIDE_UP(until_tick, TT_MILLISECOND));
        int64_t elapsed = tt_now() - last_tick;
        bool due = elapsed >= TT_TICK;
        pthread_mutex_lock(&keeper.serving);
        serve(events, count);
        for (tt_charge *charge = keeper.charges; due && charge; charge = charge->next)
            charge->tick(charge, TT_MIN(elapsed, TT_MAX_ELAPSED));
        stopping = !keeper.charges;
        pthread_mutex_unlock(&keeper.serving);
        last_tick += due ? elapsed : 0;
    }
    return unused;
}

static void close_descriptors(void)
{
    if (keeper.poller >= 0)
        close(keeper.poller);
    if (keeper.stopper >= 0)
        close(keeper.stopper);
    keeper.poller = keeper.stopper = -1;
}

static bool enrol(int descriptor, void *charge, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = charge};
    return epoll_ctl(keeper.poller, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

static tutti_status add(tt_charge *charge)
{
    bool running = keeper.charges != NULL;
    if (!running &&
        ((keeper.poller = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
         (keeper.stopper = eventfd(0, EFD_CLOEXEC)) < 0 || !enrol(keeper.stopper, NULL, EPOLLIN)))
        return TT_FAIL_SYSTEM("cannot set up the thread that watches the links");
    if (!enrol(charge->descriptor, charge, EPOLLONESHOT))
        return TT_FAIL_SYSTEM("cannot watch the links");
    if (!running)
        TT_TRY(tt_thread_start(&keeper.thread, "tutti-link", run, NULL));
    charge->next = keeper.charges;
    keeper.charges = charge;
    return TUTTI_OK;
}

tutti_status tt_keeper_add(tt_charge *charge)
{
    pthread_mutex_lock(&keeper.lifecycle);
    pthread_mutex_lock(&keeper.serving);
    tutti_status status = add(charge);
    if (!keeper.charges)
        close_descriptors();
    pthread_mutex_unlock(&keeper.serving);
    pthread_mutex_unlock(&keeper.lifecycle);
    return status;
}

void tt_keeper_remove(tt_charge *charge)
{
    pthread_mutex_lock(&keeper.lifecycle);
    pthread_mutex_lock(&keeper.serving);
    epoll_ctl(keeper.poller, EPOLL_CTL_DEL, charge->descriptor, NULL);
    tt_charge **link = &keeper.charges;
    while (*link != charge)
        link = &(*link)->next;
    *link = charge->next;
    pthread_mutex_unlock(&keeper.serving);
    if (!keeper.charges) {
        eventfd_write(keeper.stopper, 1);
        pthread_join(keeper.thread, NULL);
        close_descriptors();
    }
    pthread_mutex_unlock(&keeper.lifecycle);
}

void tt_keeper_watch(tt_charge *charge)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT, .data.ptr = charge};
    epoll_ctl(keeper.poller, EPOLL_CTL_MOD, charge->descriptor, &event);
}
