/* Who drives the carrier, and when a broken link fails the communicator. */
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "control/waiter.h"
#include "transport/remote_state.h"

/* A link also breaks when its peer dies or leaves. That news takes another way, and says more. */
#define BREAK_GRACE (3 * TT_SECOND)
/* Nothing announces that a peer has acknowledged data. */
#define SETTLING_NAP TT_MILLISECOND

typedef struct {
    char carrier[8];
    unsigned char address[TT_CARRIER_ADDRESS_BYTES];
} card;

_Static_assert(sizeof(card) <= TT_ADDRESS_BYTES, "a card must fit");

/* ---- Faults ---- */

void tt_remote_fail(tt_remote *remote, tutti_status status)
{
    tt_team_raise_own(remote->team, status);
}

void tt_remote_break(tt_remote *remote, int peer, const char *format, ...)
{
    tt_remote_link *link = tt_remote_link_to(remote, peer);
    if (!link || link->broken)
        return;
    link->broken = true;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&link->cause, format, arguments) < 0)
        link->cause = NULL;
    va_end(arguments);
    tt_log(TT_LOG_DEBUG, remote->team->rank, "the link to rank %d has ended: %s", peer,
           link->cause ? link->cause : format);
}

/* Neither end is known to be at fault, so both are named. */
TT_COLD static void raise_between(const tt_team *team, int peer, tutti_status status)
{
    tt_fault fault = tt_fault_from_error(status, peer);
    tt_rank_set_add(&fault.culprits, team->rank);
    tt_team_raise(team, &fault);
}

static void judge_breaks(tt_remote *remote, int64_t elapsed)
{
    const tt_team *team = remote->team;
    for (tt_remote_link *link = remote->used; link; link = link->next) {
        bool matters = link->broken && (link->needed || !tt_team_gone(team, link->peer));
        link->broken_for = matters ? link->broken_for + elapsed : 0;
        link->needed = false;
        if (link->broken_for < BREAK_GRACE || tt_team_failed(team))
            continue;
        raise_between(team, link->peer,
                      TT_FAIL(TUTTI_ERR_SYSTEM, "the link from rank %d to rank %d has failed: %s",
                              team->rank, link->peer,
                              link->cause ? link->cause : "the cause is not known"));
    }
}

const unsigned char *tt_remote_address(tt_remote *remote, int peer)
{
    const tt_team *team = remote->team;
    const card *theirs = tt_team_address(team, peer);
    const char *name = remote->type->name;
    if (!theirs || strncmp(theirs->carrier, name, sizeof theirs->carrier) == 0)
        return theirs ? theirs->address : NULL;
    if (!tt_team_failed(team))
        raise_between(team, peer,
                      TT_FAIL(TUTTI_ERR_MISMATCH,
                              "rank %d chose the %s transport, and rank %d chose %.*s; give all "
                              "ranks the same providers, or set TUTTI_NETWORK",
                              team->rank, name, peer, (int)sizeof theirs->carrier,
                              theirs->carrier));
    return NULL;
}

/* ---- With the lock ---- */

static void pass_time(tt_remote *remote)
{
    /* Relaxed: a lone sum. */
    int64_t elapsed = atomic_exchange_explicit(&remote->untold, 0, memory_order_relaxed);
    remote->type->tick(remote->carrier, elapsed);
    judge_breaks(remote, elapsed);
}

bool tt_remote_progress(tt_remote *remote, int awaited)
{
    if (TT_UNLIKELY(remote->halted))
        return false;
    if (TT_UNLIKELY(atomic_load_explicit(&remote->untold, memory_order_relaxed) != 0))
        pass_time(remote);
    bool moved = remote->type->progress(remote->carrier, awaited);
    if (TT_UNLIKELY(remote->owes_credits))
        tt_remote_pay_credits(remote);
    return moved;
}

bool tt_remote_may_sleep(tt_remote *remote)
{
    if (remote->halted)
        return true;
    if (!remote->type->may_sleep(remote->carrier))
        return false;
    tt_keeper_watch(&remote->charge);
    return true;
}

bool tt_remote_is_sending(tt_remote *remote)
{
    for (tt_lane_kind kind = 0; kind < TT_REMOTE_LANES; kind++)
        if (remote->unsent[kind] > 0)
            return true;
    return !remote->halted && remote->type->undelivered(remote->carrier) >= 0;
}

/* ---- The keeper's side. `attended` is only a hint, so it is relaxed; the lock orders. ---- */

static bool is_attended(tt_remote *remote)
{
    return atomic_load_explicit(&remote->attended, memory_order_relaxed);
}

static bool lock_unattended(tt_remote *remote)
{
    return !is_attended(remote) && pthread_mutex_trylock(&remote->lock) == 0;
}

/* Between calls that follow each other closely, it is cheaper to leave data for the next one. */
static void stand_in(tt_remote *remote)
{
    if (tt_team_failed(remote->team))
        return;
    tt_remote_progress(remote, -1);
    while (!remote->visited && !is_attended(remote) && !tt_remote_may_sleep(remote) &&
           tt_remote_progress(remote, -1))
        continue;
}

static void on_readable(tt_charge *charge)
{
    tt_remote *remote = (tt_remote *)charge;
    if (!lock_unattended(remote)) {
        tt_wake_sleeper(remote->team, remote->team->rank);
        return;
    }
    if (!remote->visited)
        stand_in(remote);
    pthread_mutex_unlock(&remote->lock);
}

static void on_tick(tt_charge *charge, int64_t elapsed)
{
    tt_remote *remote = (tt_remote *)charge;
    atomic_fetch_add_explicit(&remote->untold, elapsed, memory_order_relaxed);
    if (!lock_unattended(remote))
        return;
    stand_in(remote);
    remote->visited = false;
    pthread_mutex_unlock(&remote->lock);
}

/* ---- The caller's side ---- */

void tt_remote_enter(tt_remote *remote)
{
    atomic_store_explicit(&remote->attended, true, memory_order_relaxed);
    /* A group enters its communicators in any order. That is safe, since the lock's other users
     * only try it, and soon give it back to an attended link. */
    while (pthread_mutex_trylock(&remote->lock) != 0)
        sched_yield();
    remote->visited = true;
}

void tt_remote_leave(tt_remote *remote)
{
    if (TT_UNLIKELY(tt_team_failed(remote->team)) && !remote->halted) {
        remote->halted = true;
        remote->type->halt(remote->carrier);
    }
    pthread_mutex_unlock(&remote->lock);
    atomic_store_explicit(&remote->attended, false, memory_order_relaxed);
}

void tt_remote_settle(tt_remote *remote)
{
    while (!lock_unattended(remote)) {
        if (is_attended(remote))
            return;
        sched_yield();
    }
    tt_waiter waiter = tt_waiter_start(remote->team);
    waiter.max_nap = SETTLING_NAP;
    while (!tt_team_failed(remote->team) && remote->type->undelivered(remote->carrier) >= 0)
        if (!tt_remote_progress(remote, -1))
            tt_waiter_rest(&waiter);
    tt_waiter_finish(&waiter);
    pthread_mutex_unlock(&remote->lock);
}

const char *tt_remote_name(const tt_remote *remote)
{
    return remote->type->name;
}

tt_network_costs tt_remote_costs(const tt_remote *remote)
{
    return remote->type->costs;
}

static tutti_status open_carrier(tt_remote *remote, const tt_settings *settings, const char *near)
{
    const tt_team *team = remote->team;
    remote->links = calloc((size_t)team->size, sizeof(tt_remote_link *));
    if (!remote->links)
        return TT_FAIL_SYSTEM("cannot allocate the links to %d ranks", team->size);
    tt_carrier_options options = {remote, team, settings, near, remote->message_bytes};
    TT_TRY(tt_carrier_choose(&options, &remote->type));
    card own = {0};
    snprintf(own.carrier, sizeof own.carrier, "%s", remote->type->name);
    tt_carrier *carrier;
    TT_TRY(remote->type->open(&options, &carrier, own.address));
    remote->carrier = carrier;
    remote->charge = (tt_charge){
        .descriptor = remote->type->descriptor(carrier), .readable = on_readable, .tick = on_tick};
    TT_TRY(tt_keeper_add(&remote->charge));
    remote->kept = true;
    tt_team_publish_address(team, &own, sizeof own);
    return TUTTI_OK;
}

tutti_status tt_remote_open(const tt_team *team, const tt_settings *settings, const char *near,
                            size_t message_bytes, tt_remote **result)
{
    tt_remote *remote = calloc(1, sizeof *remote);
    if (!remote)
        return TT_FAIL_SYSTEM("cannot allocate the links to other machines");
    remote->team = team;
    remote->message_bytes = message_bytes;
    pthread_mutex_init(&remote->lock, NULL);
    tutti_status status = open_carrier(remote, settings, near);
    if (status == TUTTI_OK)
        *result = remote;
    else
        tt_remote_close(remote);
    return status;
}

void tt_remote_close(tt_remote *remote)
{
    if (remote->kept)
        tt_keeper_remove(&remote->charge);
    if (remote->carrier)
        remote->type->close(remote->carrier);
    while (remote->used) {
        tt_remote_link *link = remote->used;
        remote->used = link->next;
        free(link->cause);
        free(link);
    }
    tt_pool_free(&remote->pool);
    pthread_mutex_destroy(&remote->lock);
    free(remote->links);
    free(remote);
}
