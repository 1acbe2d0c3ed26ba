#include "control/waiter.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

/* Waking a sleeper takes tens of microseconds, so it pays only for much longer waits. */
#define YIELD_FOR (500 * TT_MICROSECOND)
#define MAX_SLEEP (20 * TT_MILLISECOND)

static void count_sleeper(const tt_team *team, uint32_t change)
{
    /* Sequentially consistent: the caller's next test of its condition stays after this. */
    atomic_fetch_add(&team->entries[team->rank].sleepers, change);
    atomic_fetch_add(&team->header->sleepers, change);
}

bool tt_waiter_rest(tt_waiter *waiter)
{
    _Atomic uint32_t *futex = &waiter->team->entries[waiter->team->rank].futex;
    int64_t now = tt_now();
    if (waiter->since == 0)
        waiter->since = now;
    int64_t waited = now - waiter->since;
    if (waited < YIELD_FOR) {
        sched_yield();
        return false;
    }
    if (waiter->sleepy) {
        int64_t sleep_for =
            TT_MIN(waited / 4,
                   waiter->max_nap ? waiter->max_nap : tt_team_period(waiter->team, MAX_SLEEP));
        struct timespec timeout = {sleep_for / TT_SECOND, sleep_for % TT_SECOND};
        syscall(SYS_futex, futex, FUTEX_WAIT, waiter->futex, &timeout, NULL, 0);
    } else {
        count_sleeper(waiter->team, 1);
        waiter->sleepy = true;
    }
    /* Acquire: the caller then sees whatever was stored before the last tt_wake_sleeper. */
    waiter->futex = atomic_load_explicit(futex, memory_order_acquire);
    return true;
}

void tt_waiter_report(tt_waiter *waiter, const tt_stall *stall)
{
    tt_stall report = *stall;
    report.since = waiter->since;
    tt_team_report_stall(waiter->team, TT_STALL_HOST, &report);
    waiter->reported = true;
}

void tt_waiter_reset(tt_waiter *waiter)
{
    if (waiter->sleepy)
        count_sleeper(waiter->team, UINT32_MAX);
    /* After a fault the report stays: other ranks may still be reading why this one stopped. */
    if (waiter->reported && !tt_team_failed(waiter->team))
        tt_team_report_stall(waiter->team, TT_STALL_HOST, NULL);
    waiter->since = 0;
    waiter->sleepy = false;
    waiter->reported = false;
}

void tt_wake_sleeper(const tt_team *team, int rank)
{
    bool all = rank == TT_EVERY_RANK;
    int count = team->local_size;
    for (int i = 0; i < (all ? count : tt_team_is_local(team, rank)); i++) {
        tt_peer_entry *entry = &team->entries[all ? tt_team_local_peer(team, i) : rank];
        /* Relaxed: as in tt_wake. */
        if (atomic_load_explicit(&entry->sleepers, memory_order_relaxed) == 0)
            continue;
        /* Release: pairs with tt_waiter_rest. */
        atomic_fetch_add_explicit(&entry->futex, 1, memory_order_release);
        syscall(SYS_futex, &entry->futex, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
}
