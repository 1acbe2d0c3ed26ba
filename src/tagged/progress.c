/* Passes over the lanes, and the thread that makes them while no other does. */
#include "base/yield.h"
#include "tagged/state.h"

/* The background thread looks for work this often while requests keep coming. Waking it for each
 * would slow the many that are waited for at once. */
#define NAP TT_MILLISECOND
#define NAPS_BEFORE_PARKING 16
/* Asking whether data has arrived costs system calls or messages, and most waits end sooner. */
#define ASK_NETWORK_AFTER (50 * TT_MILLISECOND)

static bool serve_all(tt_tagged *tagged, struct tt_tagged_peers *peers, bool reads_all)
{
    bool moved = false;
    for (tt_tagged_peer *peer = LIST_FIRST(peers), *next; peer; peer = next) {
        next = LIST_NEXT(peer, link);
        moved |= tt_tagged_serve(tagged, peer, reads_all);
    }
    return moved;
}

bool tt_tagged_on_network(tt_tagged_handler *handler)
{
    tt_tagged *tagged = (tt_tagged *)handler;
    bool moved = false;
    pthread_mutex_lock(&tagged->lock);
    tagged->has_read_network = true;
    if (!tagged->has_failed) {
        for (int rank; (rank = tt_remote_take_arrival(tagged->transport->remote)) >= 0;) {
            tt_tagged_peer *peer = tt_tagged_peer_of(tagged, rank);
            if (peer)
                tt_tagged_activate(tagged, peer);
        }
        moved = serve_all(tagged, &tagged->remote_peers, true);
    }
    pthread_mutex_unlock(&tagged->lock);
    return moved;
}

/* A rank that is closing tells every sender that waits for it, or they could wait in a circle. */
static bool listens_to_all(const tt_tagged *tagged)
{
    return !TAILQ_EMPTY(&tagged->from_any) || tagged->is_closing;
}

bool tt_tagged_serve_local(tt_tagged *tagged)
{
    const tt_team *team = tagged->team;
    tagged->lacks_room = false;
    if (!listens_to_all(tagged))
        return serve_all(tagged, &tagged->local_peers, false);
    bool moved = false;
    for (int index = 0; index < team->local_size; index++) {
        tt_tagged_peer *peer = index == team->local_rank
                                   ? NULL
                                   : tt_tagged_peer_of(tagged, tt_team_local_peer(team, index));
        moved |= peer && tt_tagged_serve(tagged, peer, true);
    }
    return moved;
}

typedef enum {
    MOVED,
    QUIET,     /* whatever comes next will wake a sleeper */
    MUST_POLL, /* the network cannot say so */
    OCCUPIED   /* by a call, which serves the tagged lanes too, but may leave unnoticed */
} network_state;

static network_state poll_network(tt_tagged *tagged, int awaited, tt_waiter *waiter)
{
    tt_remote *remote = tagged->transport->remote;
    if (!tt_remote_try_enter(remote))
        return OCCUPIED;
    bool is_sleepy = waiter && waiter->announced_at;
    network_state state =
        tt_remote_progress_tagged(remote, is_sleepy ? -1 : awaited) ? MOVED : QUIET;
    if (is_sleepy && tt_now() - waiter->since >= ASK_NETWORK_AFTER)
        atomic_store_explicit(&tagged->is_sending, tt_remote_is_sending(remote),
                              memory_order_relaxed);
    if (state == QUIET && is_sleepy && !tt_remote_may_sleep(remote))
        state = MUST_POLL;
    tt_remote_try_leave(remote);
    if (waiter)
        tt_waiter_count_poll(waiter);
    return state;
}

void tt_tagged_start_network(tt_tagged *tagged, int peer)
{
    if (poll_network(tagged, peer, NULL) != OCCUPIED)
        return;
    tt_remote_notify(tagged->transport->remote);
    tt_wake_sleeper(tagged->team, tagged->team->rank, -1);
}

TT_COLD static void end_after_fault(tt_tagged *tagged)
{
    tagged->monitor->ops->note_fault(tagged->monitor->owner);
    pthread_mutex_lock(&tagged->lock);
    tt_tagged_fail_all(tagged);
    pthread_mutex_unlock(&tagged->lock);
}

static void pause_for(const tt_tagged *tagged, tt_waiter *waiter, network_state network)
{
    if (network == MUST_POLL) {
        tt_try_yield(tt_now(), tagged->team->ranks_per_core);
        return;
    }
    int64_t allowed = waiter->max_sleep;
    if (network == OCCUPIED)
        waiter->max_sleep = allowed ? TT_MIN(allowed, NAP) : NAP;
    tt_waiter_pause(waiter);
    waiter->max_sleep = allowed;
}

bool tt_tagged_progress(tt_tagged *tagged, int awaited, tt_waiter *waiter)
{
    /* Read first: what a peer sent before it aborted still counts. */
    bool failed = tt_team_failed(tagged->team);
    pthread_mutex_lock(&tagged->lock);
    bool moved = !tagged->has_failed && tt_tagged_serve_local(tagged);
    if (moved || !waiter || waiter->since)
        moved |= tt_tagged_check_peers(tagged, tt_now());
    /* A rank that waits long must know whether what it has sent has arrived. */
    bool needs_network = tagged->transport->remote &&
                         (failed || listens_to_all(tagged) || !LIST_EMPTY(&tagged->remote_peers) ||
                          (waiter && waiter->announced_at));
    if (waiter)
        waiter->peer = tagged->lacks_room ? TT_ANY_EVENT : TT_NEW_PACKET;
    pthread_mutex_unlock(&tagged->lock);

    network_state network = needs_network ? poll_network(tagged, awaited, waiter) : QUIET;
    moved |= network == MOVED;
    /* Leaving the transport after a fault has halted it, so it no longer uses any buffer. */
    if (TT_UNLIKELY(failed) && network != OCCUPIED) {
        end_after_fault(tagged);
        moved = true;
    }
    if (waiter && moved)
        tt_waiter_finish(waiter);
    else if (waiter)
        pause_for(tagged, waiter, network);
    return moved;
}

/* ---- The background thread ---- */

static bool is_needed(const tt_tagged *tagged)
{
    return tagged->pending > 0 && tagged->waiters == 0;
}

static void drive(tt_tagged *tagged)
{
    tt_waiter waiter = tt_waiter_start_tagged(tagged->team);
    tagged->thread_state = TT_THREAD_DRIVES;
    while (is_needed(tagged)) {
        pthread_mutex_unlock(&tagged->lock);
        tt_tagged_progress(tagged, -1, &waiter);
        pthread_mutex_lock(&tagged->lock);
    }
    tt_waiter_finish(&waiter);
}

static void *run(void *context)
{
    tt_tagged *tagged = context;
    uint64_t seen = 0;
    int quiet_naps = 0;
    pthread_mutex_lock(&tagged->lock);
    while (!tagged->is_closed) {
        drive(tagged);
        quiet_naps = seen == tagged->sends + tagged->receives ? quiet_naps + 1 : 0;
        seen = tagged->sends + tagged->receives;
        tagged->thread_state = quiet_naps < NAPS_BEFORE_PARKING ? TT_THREAD_NAPS : TT_THREAD_PARKED;
        if (tagged->is_closed)
            break;
        if (tagged->thread_state == TT_THREAD_NAPS)
            tt_condition_wait_until(&tagged->changed, &tagged->lock, tt_now() + NAP);
        else
            pthread_cond_wait(&tagged->changed.base, &tagged->lock);
    }
    pthread_mutex_unlock(&tagged->lock);
    return NULL;
}

void tt_tagged_hand_over(tt_tagged *tagged)
{
    if (tagged->pending == 0)
        return;
    /* A sleeper may not be waiting for what these requests need. */
    if (tagged->waiters > 0 || tagged->thread_state == TT_THREAD_DRIVES) {
        tt_wake_tagged(tagged->team, tagged->team->rank, TT_ANY_EVENT);
    } else if (tagged->thread_state == TT_THREAD_PARKED) {
        tagged->thread_state = TT_THREAD_NAPS;
        pthread_cond_broadcast(&tagged->changed.base);
    } else if (tagged->thread_state == TT_NO_THREAD && !tagged->is_closing) {
        tutti_status status = tt_thread_start(&tagged->thread, "tutti-tagged", run, tagged);
        if (status == TUTTI_OK)
            tagged->thread_state = TT_THREAD_NAPS;
        else
            tt_team_raise_own(tagged->team, status);
    }
}

void tt_tagged_stop_thread(tt_tagged *tagged)
{
    if (tagged->thread_state == TT_NO_THREAD)
        return;
    pthread_cond_broadcast(&tagged->changed.base);
    tt_wake_tagged(tagged->team, tagged->team->rank, TT_ANY_EVENT);
    pthread_mutex_unlock(&tagged->lock);
    pthread_join(tagged->thread, NULL);
    pthread_mutex_lock(&tagged->lock);
}
