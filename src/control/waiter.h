/* How a thread waits for other ranks: it spins, then yields, then sleeps. It does not yield on a
 * busy core (base/yield.h), nor where that would use up a CPU quota.
 *
 *     tt_waiter waiter = tt_waiter_start(team);
 *     while (!ready() && !tt_team_failed(team))
 *         if (tt_waiter_pause(&waiter))
 *             tt_waiter_report(&waiter, &(tt_stall){.call = ..., .peer = ...});
 *     tt_waiter_finish(&waiter);
 *
 * and whoever makes ready() true calls tt_wake. */
#ifndef TT_CONTROL_WAITER_H
#define TT_CONTROL_WAITER_H

#include "base/clock.h"
#include "control/team.h"

typedef struct {
    const tt_team *team;
    uint32_t spins;
    uint32_t futex;       /* its value before the caller last tested its condition */
    int64_t since;        /* 0 while spinning */
    int64_t max_sleep;    /* 0 for the default; lower it if progress may come without a tt_wake */
    int64_t announced_at; /* when it told peers that they must wake this rank, or 0 */
    int peer;             /* the only rank whose tt_wake can end the wait, or -1 */
    bool reported;
    bool is_tagged; /* only tt_wake_tagged wakes it, and `peer` is a tt_tagged_event */
} tt_waiter;

static inline tt_waiter tt_waiter_start(const tt_team *team)
{
    return (tt_waiter){.team = team, .peer = -1};
}

/* What a thread that moves tagged messages may wait for. */
typedef enum { TT_ANY_EVENT = -1, TT_NEW_PACKET, TT_NEW_ROOM } tt_tagged_event;

static inline tt_waiter tt_waiter_start_tagged(const tt_team *team)
{
    return (tt_waiter){.team = team, .peer = TT_ANY_EVENT, .is_tagged = true};
}

/* Call after storing something that such threads of a local rank may wait for. */
void tt_wake_tagged(const tt_team *team, int rank, tt_tagged_event event);

/* Waking a sleeper takes tens of microseconds, so on a free core it pays only for much longer
 * waits. Those are also worth reporting. */
#define TT_LONG_WAIT (500 * TT_MICROSECOND)

static inline bool tt_waiter_is_long(const tt_waiter *waiter, int64_t now)
{
    return now - waiter->since >= TT_LONG_WAIT;
}

bool tt_waiter_rest(tt_waiter *waiter);
void tt_waiter_reset(tt_waiter *waiter);

/* As tt_wake, without its shortcut. A `waker` of -1 stands for every peer. */
void tt_wake_sleeper(const tt_team *team, int rank, int waker);

#define TT_WAITER_SPINS 256

/* Spins, yields or sleeps once. True once the wait is long enough to report. */
static inline bool tt_waiter_pause(tt_waiter *waiter)
{
    if (TT_UNLIKELY(waiter->spins >= TT_WAITER_SPINS || waiter->team->crowded))
        return tt_waiter_rest(waiter);
    waiter->spins++;
    tt_relax();
    return false;
}

/* Counts a poll of the network, which takes as long as several spins. */
static inline void tt_waiter_count_poll(tt_waiter *waiter)
{
    if (waiter->spins < TT_WAITER_SPINS)
        waiter->spins += TT_WAITER_SPINS / 32;
}

/* Publishes what the wait is for, as TT_STALL_HOST. It fills in `since`, `company` and `gives_up`.
 */
void tt_waiter_report(tt_waiter *waiter, const tt_stall *stall);

/* Ends the wait, or starts it afresh after progress. */
static inline void tt_waiter_finish(tt_waiter *waiter)
{
    if (TT_UNLIKELY(waiter->since != 0))
        tt_waiter_reset(waiter);
    waiter->spins = 0;
}

/* Call after storing something that `rank`, or TT_EVERY_RANK, may wait for. */
static inline void tt_wake(const tt_team *team, int rank)
{
    /* Relaxed and unfenced, since a fence here would slow every message. A rank that announces its
     * sleep while that store is still in flight is missed, so it polls a little longer, and its
     * first sleeps are brief. */
    if (TT_UNLIKELY(atomic_load_explicit(&team->header->sleepers, memory_order_relaxed) != 0))
        tt_wake_sleeper(team, rank, team->rank);
}

#endif
