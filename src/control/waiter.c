#include "control/waiter.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/yield.h"

/* Ample for the store of a waker that missed the announcement to leave its core. */
#define STORES_ARRIVE_WITHIN TT_MICROSECOND
#define MIN_SLEEP (TT_LONG_WAIT / 4)
/* Where only a tt_wake can end the wait, the timer is a mere safeguard. On a busy core every
 * needless wake-up risks the loss of a time slice. */
#define MIN_SLEEP_FOR_A_PEER TT_MILLISECOND
#define MAX_SLEEP (20 * TT_MILLISECOND)

/* A rank's futex has a bit for each class of peers that its threads may be asleep for. The first
 * such waker clears them all, so that a rank that has been woken, but has yet to run, costs later
 * wakers no system call. The bits above count those wake-ups. */
#define PEER_CLASSES 16
#define ANY_PEER ((UINT32_C(1) << PEER_CLASSES) - 1)

static uint32_t class_of(int peer)
{
    return peer < 0 ? ANY_PEER : UINT32_C(1) << peer % PEER_CLASSES;
}

static void count_sleeper(const tt_waiter *waiter, uint32_t change)
{
    const tt_team *team = waiter->team;
    if (waiter->is_tagged)
        return;
    /* Sequentially consistent: the caller's next test of its condition stays after this. */
    atomic_fetch_add(&team->entries[team->rank].sleepers, change);
    atomic_fetch_add(&team->header->sleepers, change);
}

static void sleep_on(const tt_waiter *waiter, _Atomic uint32_t *futex, int64_t waited)
{
    int64_t most = waiter->max_sleep ? waiter->max_sleep : tt_team_period(waiter->team, MAX_SLEEP);
    int64_t least = waiter->peer < 0 ? MIN_SLEEP : MIN_SLEEP_FOR_A_PEER;
    int64_t sleep_for = TT_MIN(TT_MAX(waited / 4, least), most);
    struct timespec timeout = {sleep_for / TT_SECOND, sleep_for % TT_SECOND};
    syscall(SYS_futex, futex, FUTEX_WAIT, waiter->futex, &timeout, NULL, 0);
}

bool tt_waiter_rest(tt_waiter *waiter)
{
    const tt_team *team = waiter->team;
    int64_t now = tt_now();
    if (waiter->since == 0)
        waiter->since = now;
    int64_t waited = now - waiter->since;
    bool is_long = tt_waiter_is_long(waiter, now);
    if (!is_long && !waiter->announced_at && !team->lacks_quota &&
        tt_try_yield(now, team->ranks_per_core))
        return false;

    tt_peer_entry *own = &team->entries[team->rank];
    _Atomic uint32_t *futex = waiter->is_tagged ? &own->tagged_futex : &own->futex;
    uint32_t awaited = class_of(waiter->peer);
    if (!waiter->announced_at) {
        count_sleeper(waiter, 1);
        waiter->announced_at = now;
    } else if (now - waiter->announced_at >= STORES_ARRIVE_WITHIN &&
               (waiter->futex & awaited) == awaited) {
        sleep_on(waiter, futex, waited);
    }
    /* Both sides modify the word, so either the caller's next test of its condition sees the
     * waker's stores, or the waker sees this. */
    waiter->futex = atomic_fetch_or(futex, awaited) | awaited;
    return is_long;
}

void tt_waiter_report(tt_waiter *waiter, const tt_stall *stall)
{
    tt_stall report = *stall;
    report.since = waiter->since;
    report.company = TT_COMPANY_UNKNOWN;
    report.gives_up = false;
    tt_team_report_stall(waiter->team, TT_STALL_HOST, &report);
    waiter->reported = true;
}

void tt_waiter_reset(tt_waiter *waiter)
{
    if (waiter->announced_at)
        count_sleeper(waiter, UINT32_MAX);
    /* After a fault the report stays: other ranks may still be reading why this one stopped. */
    if (waiter->reported && !tt_team_failed(waiter->team))
        tt_team_report_stall(waiter->team, TT_STALL_HOST, NULL);
    waiter->since = 0;
    waiter->announced_at = 0;
    waiter->reported = false;
}

static void wake(_Atomic uint32_t *futex, int waker)
{
    /* Sequentially consistent: pairs with tt_waiter_rest. */
    uint32_t word = atomic_fetch_add(futex, 0);
    while (word & class_of(waker)) {
        if (atomic_compare_exchange_weak(futex, &word, (word | ANY_PEER) + 1)) {
            syscall(SYS_futex, futex, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
            return;
        }
    }
}

void tt_wake_tagged(const tt_team *team, int rank, tt_tagged_event event)
{
    wake(&team->entries[rank].tagged_futex, event);
}

void tt_wake_sleeper(const tt_team *team, int rank, int waker)
{
    bool all = rank == TT_EVERY_RANK;
    int count = team->local_size;
    for (int i = 0; i < (all ? count : tt_team_is_local(team, rank)); i++) {
        tt_peer_entry *entry = &team->entries[all ? tt_team_local_peer(team, i) : rank];
        /* Relaxed: as in tt_wake. */
        if (atomic_load_explicit(&entry->sleepers, memory_order_relaxed) != 0)
            wake(&entry->futex, waker);
    }
}
