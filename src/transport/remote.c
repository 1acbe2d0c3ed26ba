/* Which thread drives the network transport. */
#include <stdio.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "control/waiter.h"
#include "transport/remote_state.h"

/* Nothing announces that a peer's kernel has acknowledged data. */
#define FLUSH_NAP TT_MILLISECOND
/* Getting a socket back takes two round trips, which is nothing after such a pause. */
#define IDLE_AFTER TT_SECOND

typedef struct {
    char network[8];
    unsigned char address[TT_NETWORK_ADDRESS_BYTES];
} endpoint_address;

_Static_assert(sizeof(endpoint_address) <= TT_ADDRESS_BYTES, "an address must fit");

const unsigned char *tt_remote_address(tt_remote *remote, int peer)
{
    const tt_team *team = remote->team;
    const endpoint_address *theirs = tt_team_address(team, peer);
    const char *name = remote->ops->name;
    if (!theirs || strncmp(theirs->network, name, sizeof theirs->network) == 0)
        return theirs ? theirs->address : NULL;
    if (!tt_team_failed(team))
        tt_remote_raise_between(
            team, peer,
            TT_FAIL(TUTTI_ERR_MISMATCH,
                    "rank %d chose the %s transport, and rank %d chose %.*s; give all "
                    "ranks the same providers, or set TUTTI_NETWORK",
                    team->rank, name, peer, (int)sizeof theirs->network, theirs->network));
    return NULL;
}

void tt_remote_notify(tt_remote *remote)
{
    /* Release: pairs with tt_remote_progress. */
    if (atomic_exchange_explicit(&remote->notify_state, TT_NOTIFIED, memory_order_release) ==
        TT_ARMED)
        tt_handler_wake(&remote->ticker);
}

/* ---- With the lock ---- */

bool tt_remote_watch(tt_remote *remote, int descriptor)
{
    tt_loop_lock(&tt_progress_loop);
    tt_handler_stop(&remote->watcher);
    bool watches =
        descriptor < 0 || tt_handler_watch(&remote->watcher, descriptor, EPOLLIN | EPOLLONESHOT);
    tt_loop_unlock(&tt_progress_loop);
    return watches;
}

static bool is_notified(tt_remote *remote)
{
    /* Relaxed: a notification that is missed here makes tt_remote_may_sleep fail. */
    return atomic_load_explicit(&remote->notify_state, memory_order_relaxed) == TT_NOTIFIED;
}

static void run_pending_tick(tt_remote *remote)
{
    /* Relaxed: a lone sum. */
    int64_t elapsed = atomic_exchange_explicit(&remote->pending_time, 0, memory_order_relaxed);
    remote->ops->tick(remote->network, elapsed);
    tt_remote_raise_breaks(remote, elapsed);
}

static tt_tagged_handler *handler_of(tt_remote *remote)
{
    /* Acquire: pairs with tt_remote_set_handler. */
    return atomic_load_explicit(&remote->handler, memory_order_acquire);
}

void tt_remote_set_handler(tt_remote *remote, tt_tagged_handler *handler)
{
    atomic_store_explicit(&remote->handler, handler, memory_order_release);
}

static bool progress_with_handler(tt_remote *remote, int awaited, tt_tagged_handler *handler)
{
    bool moved = handler->progress(handler);
    moved |= remote->ops->progress(remote->network, awaited);
    if (!handler->progress(handler))
        return moved;
    /* The network may hold back what the handler has just sent. If that moves more, the handler
     * must run again before the caller sleeps. */
    if (remote->unsent[TT_LANE_TAGGED] > 0 && remote->ops->progress(remote->network, awaited))
        tt_remote_notify(remote);
    return true;
}

TT_ALWAYS_INLINE bool progress(tt_remote *remote, int awaited)
{
    if (TT_UNLIKELY(remote->halted))
        return false;
    if (TT_UNLIKELY(atomic_load_explicit(&remote->pending_time, memory_order_relaxed) != 0))
        run_pending_tick(remote);
    /* Acquire: pairs with tt_remote_notify. */
    if (TT_UNLIKELY(is_notified(remote)))
        atomic_exchange_explicit(&remote->notify_state, TT_POLLED, memory_order_acquire);
    tt_tagged_handler *handler = handler_of(remote);
    bool moved = TT_UNLIKELY(handler) ? progress_with_handler(remote, awaited, handler)
                                      : remote->ops->progress(remote->network, awaited);
    if (TT_UNLIKELY(remote->credits_pending))
        tt_remote_send_credits(remote);
    if (TT_LIKELY(!remote->has_more_to_copy))
        return moved;
    remote->has_more_to_copy = false;
    remote->call_events++;
    return true;
}

bool tt_remote_progress_tagged(tt_remote *remote, int awaited)
{
    return progress(remote, awaited);
}

/* Steady tagged traffic would otherwise hide that a call is stalled. */
bool tt_remote_progress(tt_remote *remote, int awaited)
{
    uint64_t before = remote->call_events;
    remote->has_no_traffic = false;
    bool moved = progress(remote, awaited);
    return TT_UNLIKELY(handler_of(remote) || remote->has_no_traffic) ? remote->call_events != before
                                                                     : moved;
}

void tt_remote_note_no_traffic(tt_remote *remote)
{
    remote->has_no_traffic = true;
}

bool tt_remote_may_sleep(tt_remote *remote)
{
    if (remote->halted)
        return true;
    /* Relaxed: the modification order alone decides whether a notification finds it armed. */
    tt_notify_state state = TT_POLLED;
    if (!remote->ops->may_sleep(remote->network))
        return false;
    atomic_compare_exchange_strong_explicit(&remote->notify_state, &state, TT_ARMED,
                                            memory_order_relaxed, memory_order_relaxed);
    if (state == TT_NOTIFIED)
        return false;
    if (remote->watcher.watches)
        tt_handler_rearm(&remote->watcher);
    return true;
}

bool tt_remote_is_sending(tt_remote *remote)
{
    if (remote->unsent[TT_LANE_COLLECTIVE] + remote->unsent[TT_LANE_TRANSFER] > 0)
        return true;
    for (tt_remote_pair *pair = remote->used; pair && remote->has_trouble; pair = pair->next)
        if (pair->is_resuming && tt_remote_is_reachable(pair))
            return true;
    /* A tagged send to a rank that has left fails alone, and its frame may never finish. */
    for (tt_remote_pair *pair = remote->used; pair && remote->unsent[TT_LANE_TAGGED];
         pair = pair->next)
        if (pair->lanes[TT_LANE_TAGGED].unsent > 0 && !tt_team_gone(remote->team, pair->peer))
            return true;
    return !remote->halted && remote->ops->undelivered(remote->network) >= 0;
}

const char *tt_remote_gpudirect_obstacle(tt_remote *remote, const char *gpu)
{
    if (!remote->ops->gpudirect_obstacle)
        return "the transport has no RDMA";
    return remote->ops->gpudirect_obstacle(remote->network, gpu);
}

tutti_status tt_remote_add_memory(tt_remote *remote, const tt_network_memory *memory)
{
    bool registers = remote->ops->add_memory && !remote->halted;
    return registers ? remote->ops->add_memory(remote->network, memory) : TUTTI_OK;
}

bool tt_remote_remove_memory(tt_remote *remote)
{
    return !remote->ops->remove_memory ||
           (!remote->halted && remote->ops->remove_memory(remote->network));
}

tt_gpudirect tt_remote_gpudirect_to(tt_remote *remote, int peer)
{
    return remote->ops->gpudirect_to ? remote->ops->gpudirect_to(remote->network, peer)
                                     : TT_GPUDIRECT_NO;
}

static void halt_if_failed(tt_remote *remote)
{
    if (TT_UNLIKELY(tt_team_failed(remote->team)) && !remote->halted) {
        remote->halted = true;
        remote->ops->halt(remote->network);
    }
}

/* ---- The progress thread. `in_call` is only a hint, so it is relaxed; the lock orders. ---- */

static bool is_in_call(tt_remote *remote)
{
    return atomic_load_explicit(&remote->in_call, memory_order_relaxed);
}

static bool lock_between_calls(tt_remote *remote)
{
    return !is_in_call(remote) && pthread_mutex_trylock(&remote->lock) == 0;
}

/* Between calls that follow each other closely, it is cheaper to leave data for the next one. */
static void progress_between_calls(tt_remote *remote)
{
    if (tt_team_failed(remote->team))
        return;
    progress(remote, -1);
    for (bool again = true; again && !remote->has_entered && !is_in_call(remote) &&
                            !tt_team_failed(remote->team) && !tt_remote_may_sleep(remote);) {
        again = is_notified(remote);
        again |= progress(remote, -1);
    }
}

static void resume_ticks(tt_remote *remote)
{
    tt_loop_lock(&tt_progress_loop);
    if (remote->ticker.period == 0)
        remote->idle_for = 0;
    tt_handler_set_period(&remote->ticker, tt_team_period(remote->team, TT_TICK));
    tt_loop_unlock(&tt_progress_loop);
}

static void on_ready(void *owner, uint32_t events)
{
    (void)events;
    tt_remote *remote = owner;
    resume_ticks(remote);
    if (handler_of(remote))
        tt_wake_tagged(remote->team, remote->team->rank, TT_ANY_EVENT);
    if (!lock_between_calls(remote)) {
        tt_wake_sleeper(remote->team, remote->team->rank, -1);
        return;
    }
    if (!remote->has_entered)
        progress_between_calls(remote);
    pthread_mutex_unlock(&remote->lock);
}

/* True if no more ticks are needed. */
static bool release(tt_remote *remote)
{
    halt_if_failed(remote);
    bool released = remote->ops->release(remote->network);
    return remote->halted || (released && !remote->has_trouble && tt_remote_may_sleep(remote));
}

static void on_tick(void *owner, int64_t elapsed)
{
    tt_remote *remote = owner;
    if (elapsed == 0) {
        on_ready(remote, 0);
        return;
    }
    atomic_fetch_add_explicit(&remote->pending_time, elapsed, memory_order_relaxed);
    if (!lock_between_calls(remote))
        return;
    progress_between_calls(remote);
    remote->idle_for = remote->has_entered ? 0 : remote->idle_for + elapsed;
    remote->has_entered = false;
    remote->dormant = remote->idle_for >= IDLE_AFTER && release(remote);
    tt_handler_set_period(&remote->ticker,
                          remote->dormant ? 0 : tt_team_period(remote->team, TT_TICK));
    pthread_mutex_unlock(&remote->lock);
}

/* ---- The rank's own threads ---- */

static void note_entry(tt_remote *remote)
{
    remote->has_entered = true;
    if (TT_UNLIKELY(remote->dormant)) {
        remote->dormant = false;
        resume_ticks(remote);
    }
}

void tt_remote_enter(tt_remote *remote)
{
    atomic_store_explicit(&remote->in_call, true, memory_order_relaxed);
    /* A group enters its communicators in any order. That cannot deadlock, since the other users
     * only try the lock, and release it soon after `in_call` is set. */
    while (pthread_mutex_trylock(&remote->lock) != 0)
        sched_yield();
    note_entry(remote);
}

void tt_remote_leave(tt_remote *remote)
{
    halt_if_failed(remote);
    pthread_mutex_unlock(&remote->lock);
    atomic_store_explicit(&remote->in_call, false, memory_order_relaxed);
}

bool tt_remote_try_enter(tt_remote *remote)
{
    if (!lock_between_calls(remote))
        return false;
    note_entry(remote);
    return true;
}

void tt_remote_try_leave(tt_remote *remote)
{
    halt_if_failed(remote);
    pthread_mutex_unlock(&remote->lock);
}

static bool has_delivered_all(tt_remote *remote)
{
    bool has_all = true;
    for (tt_remote_pair *pair = remote->used; pair; pair = pair->next)
        has_all &= tt_remote_await_acks(remote, pair->peer);
    return has_all && remote->ops->undelivered(remote->network) < 0;
}

void tt_remote_flush(tt_remote *remote)
{
    while (!lock_between_calls(remote)) {
        if (is_in_call(remote))
            return;
        sched_yield();
    }
    note_entry(remote); /* the retries and timeouts of a resend need the ticks */
    tt_waiter waiter = tt_waiter_start(remote->team);
    waiter.max_sleep = FLUSH_NAP;
    while (!tt_team_failed(remote->team) && !has_delivered_all(remote))
        if (!progress(remote, -1))
            tt_waiter_rest(&waiter);
    tt_waiter_finish(&waiter);
    pthread_mutex_unlock(&remote->lock);
}

tt_via tt_remote_via(const tt_remote *remote)
{
    return remote->ops == &tt_network_tcp ? TT_VIA_TCP : TT_VIA_FABRIC;
}

tt_network_costs tt_remote_costs(const tt_remote *remote)
{
    const tt_team *team = remote->team;
    tt_network_costs costs = remote->ops->costs;
    costs.nics = (uint32_t)(tt_remote_via(remote) == TT_VIA_TCP ? team->ip_nics : team->rdma_nics);
    return costs;
}

static tutti_status open_network(tt_remote *remote, const tt_settings *settings, const char *near)
{
    const tt_team *team = remote->team;
    remote->pairs = calloc((size_t)team->size, sizeof(tt_remote_pair *));
    if (!remote->pairs)
        return TT_FAIL_SYSTEM("cannot allocate the lanes to %d ranks", team->size);
    tt_network_options options = {remote, team, settings, near, remote->message_bytes};
    TT_TRY(tt_network_select(&options, &remote->ops));
    endpoint_address own = {0};
    snprintf(own.network, sizeof own.network, "%s", remote->ops->name);
    TT_TRY(remote->ops->open(&options, &remote->network, own.address));
    resume_ticks(remote);
    tt_team_publish_address(team, &own, sizeof own);
    return TUTTI_OK;
}

/* After tt_remote_enter. */
static void destroy(tt_remote *remote)
{
    tt_remote_watch(remote, -1);
    if (remote->network)
        remote->ops->close(remote->network);
    tt_loop_lock(&tt_progress_loop);
    tt_handler_stop(&remote->ticker);
    tt_loop_release(&tt_progress_loop);
    tt_loop_unlock(&tt_progress_loop);
    for (tt_remote_pair *pair; (pair = remote->used); free(pair)) {
        remote->used = pair->next;
        free(pair->cause);
    }
    tt_slot_pool_free(&remote->pool);
    pthread_mutex_unlock(&remote->lock);
    pthread_mutex_destroy(&remote->lock);
    free(remote->pairs);
    free(remote);
}

tutti_status tt_remote_open(const tt_team *team, const tt_settings *settings, const char *near,
                            size_t message_bytes, tt_remote **result)
{
    tt_remote *remote = calloc(1, sizeof *remote);
    if (!remote)
        return TT_FAIL_SYSTEM("cannot allocate the lanes to other machines");
    remote->team = team;
    remote->message_bytes = message_bytes;
    remote->timeout = tt_network_timeout(settings);
    remote->watcher = (tt_handler){&tt_progress_loop, remote, on_ready};
    remote->ticker = (tt_handler){&tt_progress_loop, remote, .tick = on_tick};
    tt_loop_lock(&tt_progress_loop);
    tutti_status status = tt_loop_retain(&tt_progress_loop);
    tt_loop_unlock(&tt_progress_loop);
    if (status != TUTTI_OK) {
        free(remote);
        return status;
    }

    /* Keeps the progress thread out until there is a transport, or for good. */
    pthread_mutex_init(&remote->lock, NULL);
    tt_remote_enter(remote);
    status = open_network(remote, settings, near);
    if (status == TUTTI_OK) {
        tt_remote_leave(remote);
        *result = remote;
    } else {
        destroy(remote);
    }
    return status;
}

void tt_remote_close(tt_remote *remote)
{
    tt_remote_enter(remote);
    destroy(remote);
}
