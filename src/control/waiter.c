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
/* In a rank's futex: it may be asleep. The first waker clears it by adding 1, so that a rank that
 * has been woken, but has yet to run, costs later wakers no system call. */
#define ARMED 1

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
    if (waiter->sleep_announced) {
        int64_t sleep_for =
            TT_MIN(waited / 4,
                   waiter->max_sleep ? waiter->max_sleep : tt_team_period(waiter->team, MAX_SLEEP));
        struct timespec timeout = {sleep_for / TT_SECOND, sleep_for % TT_SECOND};
        syscall(SYS_futex, futex, FUTEX_WAIT, waiter->futex, &timeout, NULL, 0);
    } else {
        count_sleeper(waiter->team, 1);
        waiter->sleep_announced = true;
    }
    /* Both sides modify the word, so either the caller's next test of its condition sees the
     * waker's stores, or the waker sees this. */
    waiter->futex = atomic_fetch_or(futex, ARMED) | ARMED;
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
    if (waiter->sleep_announced)
        count_sleeper(waiter->team, UINT32_MAX);
    /* After a fault the report stays: other ranks may still be reading why this one stopped. */
    if (waiter->reported && !tt_team_failed(waiter->team))
        tt_team_report_stall(waiter->team, TT_STALL_HOST, NULL);
    waiter->since = 0;
    waiter->sleep_announced = false;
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
        uint32_t word = atomic_fetch_add(&entry->futex, 0);
        if (!(word & ARMED) || !atomic_compare_exchange_strong(&entry->futex, &word, word + 1))
            continue;
        syscall(SYS_futex, &entry->futex, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
}
