#include "control/switchboard.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/system.h"
#include "shm/ipc.h"
#include "shm/unix_socket.h"

#define MAX_EVENTS 64

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    tt_party *parties; /* the active ones */
    tt_wire *chores;
    tt_wire *closed;
    int watched;

    pthread_mutex_t inbox_lock; /* the rest; taken last */
    tt_wire *arrivals;
    bool running;
    tt_unix_socket poller;
    tt_unix_socket bell;
} switchboard;

static switchboard board;
/* A forked child cannot free what another thread was changing, but has not lost it either. */
__attribute__((used)) static switchboard inherited;

static void reset(void)
{
    if (board.running)
        inherited = board;
    board = (switchboard){.lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER,
                          .inbox_lock = PTHREAD_MUTEX_INITIALIZER,
                          .poller = TT_UNIX_CLOSED,
                          .bell = TT_UNIX_CLOSED};
}

__attribute__((constructor(TT_AFTER_SOCKETS))) static void watch_forks(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static void do_chores(void)
{
    while (board.chores) {
        tt_wire *wire = board.chores;
        board.chores = wire->next_chore;
        wire->urgent = false;
        tt_wire_flush(wire);
    }
}

void tt_switchboard_lock(void)
{
    pthread_mutex_lock(&board.lock);
}

void tt_switchboard_unlock(void)
{
    do_chores();
    pthread_mutex_unlock(&board.lock);
}

bool tt_switchboard_wait(int64_t deadline)
{
    do_chores();
    return tt_condition_wait_until(&board.changed, &board.lock, deadline);
}

void tt_switchboard_notify(void)
{
    pthread_cond_broadcast(&board.changed);
}

void tt_switchboard_hurry(tt_wire *wire)
{
    if (wire->urgent)
        return;
    wire->urgent = true;
    wire->next_chore = board.chores;
    board.chores = wire;
}

bool tt_switchboard_watch(tt_wire *wire, int operation)
{
    struct epoll_event event = {EPOLLIN | (wire->blocked ? EPOLLOUT : 0), {.ptr = wire}};
    if (epoll_ctl(board.poller.descriptor, operation, tt_socket_descriptor(wire->stream), &event))
        return false;
    board.watched += (operation == EPOLL_CTL_ADD) - (operation == EPOLL_CTL_DEL);
    return true;
}

/* The thread may be holding an event for it, so only the thread frees a wire. */
void tt_switchboard_bury(tt_wire *wire)
{
    wire->next_closed = board.closed;
    board.closed = wire;
}

bool tt_switchboard_is_closing(const tt_party *party)
{
    const tt_wire *wire = board.closed;
    while (wire && !(wire->owner == party && wire->stream))
        wire = wire->next_closed;
    return wire != NULL;
}

static void sweep(int64_t elapsed)
{
    for (tt_wire **link = &board.closed; *link;) {
        tt_wire *wire = *link;
        wire->closes_in -= elapsed;
        if (wire->stream && wire->closes_in > 0) {
            link = &wire->next_closed;
            continue;
        }
        *link = wire->next_closed;
        tt_wire_cut(wire);
        tt_wire_free(wire);
    }
}

/* One at a time, since a callback may recall the others. */
static tt_wire *next_arrival(void)
{
    pthread_mutex_lock(&board.inbox_lock);
    tt_wire *wire = board.arrivals;
    if (wire)
        board.arrivals = wire->next_arrival;
    pthread_mutex_unlock(&board.inbox_lock);
    return wire;
}

static void serve(const struct epoll_event *event)
{
    tt_wire *wire = event->data.ptr;
    if (!wire) {
        eventfd_read(board.bell.descriptor, &(eventfd_t){0});
        return;
    }
    if (event->events & EPOLLOUT)
        tt_wire_flush(wire);
    if (event->events & ~(uint32_t)EPOLLOUT)
        tt_wire_read(wire);
}

static void tend_parties(int64_t elapsed)
{
    for (tt_party *party = board.parties, *next; party; party = next) {
        next = party->next;
        /* Acquire: pairs with tt_party_kick. */
        if (atomic_exchange_explicit(&party->kicked, false, memory_order_acquire) || elapsed > 0)
            party->role->tend(party, elapsed);
        for (tt_wire *wire = party->wires; wire && elapsed > 0; wire = wire->next)
            if (tt_wire_backlog(wire) > 0)
                tt_switchboard_hurry(wire);
    }
}

static void close_descriptors(void)
{
    tt_unix_close(&board.poller);
    tt_unix_close(&board.bell);
}

static bool retire_if_idle(void)
{
    if (board.parties || board.closed || board.watched > 0)
        return false;
    pthread_mutex_lock(&board.inbox_lock);
    bool idle = !board.arrivals;
    if (idle) {
        board.running = false;
        close_descriptors();
    }
    pthread_mutex_unlock(&board.inbox_lock);
    return idle;
}

static void *run(void *unused)
{
    pthread_detach(pthread_self());
    int64_t last_tick = tt_now();
    for (bool idle = false; !idle;) {
        struct epoll_event events[MAX_EVENTS];
        int64_t until_tick = TT_MAX(last_tick + TT_CONTROL_TICK - tt_now(), 0);
        int count = epoll_wait(board.poller.descriptor, events, MAX_EVENTS,
                               (int)TT_DIVIDE_UP(until_tick, TT_MILLISECOND));
        tt_switchboard_lock();
        for (int i = 0; i < count; i++)
            serve(&events[i]);
        for (tt_wire *wire; (wire = next_arrival());)
            tt_wire_arrive(wire);
        int64_t elapsed = tt_now() - last_tick;
        elapsed = elapsed >= TT_CONTROL_TICK ? elapsed : 0;
        last_tick += elapsed;
        tend_parties(TT_MIN(elapsed, TT_MAX_ELAPSED));
        do_chores();
        sweep(TT_MIN(elapsed, TT_MAX_ELAPSED));
        idle = retire_if_idle();
        tt_switchboard_unlock();
    }
    return unused;
}

static tutti_status keep(tt_unix_socket *place, int descriptor)
{
    if (descriptor < 0)
        return TT_FAIL_SYSTEM("cannot watch the connections to other machines");
    tt_unix_adopt(place, descriptor);
    return TUTTI_OK;
}

static tutti_status start(void)
{
    TT_TRY(keep(&board.poller, epoll_create1(EPOLL_CLOEXEC)));
    TT_TRY(keep(&board.bell, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)));
    if (epoll_ctl(board.poller.descriptor, EPOLL_CTL_ADD, board.bell.descriptor,
                  &(struct epoll_event){.events = EPOLLIN}) != 0)
        return TT_FAIL_SYSTEM("cannot watch the connections to other machines");
    pthread_t thread;
    return tt_thread_start(&thread, "tutti-wires", run, NULL);
}

/* With the inbox's lock held. */
static tutti_status summon(void)
{
    tutti_status status = board.running ? TUTTI_OK : start();
    board.running = status == TUTTI_OK;
    if (!board.running)
        close_descriptors();
    return status;
}

bool tt_switchboard_deliver(tt_wire *wire)
{
    pthread_mutex_lock(&board.inbox_lock);
    bool taken = summon() == TUTTI_OK;
    if (taken) {
        if (!board.arrivals)
            eventfd_write(board.bell.descriptor, 1);
        wire->next_arrival = board.arrivals;
        board.arrivals = wire;
    }
    pthread_mutex_unlock(&board.inbox_lock);
    return taken;
}

tt_wire *tt_switchboard_recall(const tt_party *party, const tt_wire *only)
{
    tt_wire *recalled = NULL;
    pthread_mutex_lock(&board.inbox_lock);
    for (tt_wire **link = &board.arrivals; *link;) {
        tt_wire *wire = *link;
        if (only ? wire != only : wire->party != party) {
            link = &wire->next_arrival;
            continue;
        }
        *link = wire->next_arrival;
        wire->next_arrival = recalled;
        recalled = wire;
    }
    pthread_mutex_unlock(&board.inbox_lock);
    return recalled;
}

tutti_status tt_party_activate(tt_party *party)
{
    if (party->active)
        return TUTTI_OK;
    pthread_mutex_lock(&board.inbox_lock);
    tutti_status status = summon();
    pthread_mutex_unlock(&board.inbox_lock);
    TT_TRY(status);
    party->active = true;
    party->next = board.parties;
    board.parties = party;
    return TUTTI_OK;
}

static void ring(void)
{
    pthread_mutex_lock(&board.inbox_lock);
    if (board.running)
        eventfd_write(board.bell.descriptor, 1);
    pthread_mutex_unlock(&board.inbox_lock);
}

void tt_party_deactivate(tt_party *party)
{
    if (!party->active)
        return;
    party->active = false;
    tt_party **link = &board.parties;
    while (*link != party)
        link = &(*link)->next;
    *link = party->next;
    if (!board.parties)
        ring();
}

void tt_party_kick(tt_party *party)
{
    /* Release: the party then sees why. */
    if (!atomic_exchange_explicit(&party->kicked, true, memory_order_release))
        ring();
}
