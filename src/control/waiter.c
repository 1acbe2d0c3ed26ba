#include "control/waiter.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

/* Waking a sleeper takes tens of microseconds, so it pays only for much longer waits. */
#define YIELD_FOR (500 * TT_MICROSECOND)
#define MAX_NAP (20 * TT_MILLISECOND)

static void count_sleeper(const tt_roster *roster, uint32_t change)
{
    /* Sequentially consistent: the caller's next look at its condition stays after this. */
    atomic_fetch_add(&roster->own->sleepers, change);
    atomic_fetch_add(&roster->header->sleepers, change);
}

bool tt_waiter_rest(tt_waiter *waiter)
{
    _Atomic uint32_t *bell = &waiter->roster->own->bell;
    int64_t now = tt_now();
    if (waiter->since == 0)
        waiter->since = now;
    int64_t waited = now - waiter->since;
    if (waited < YIELD_FOR) {
        sched_yield();
        return false;
    }
    if (waiter->sleepy) {
        int64_t nap = TT_MIN(waited / 4, waiter->max_nap ? waiter->max_nap : MAX_NAP);
        struct timespec span = {nap / TT_SECOND, nap % TT_SECOND};
        syscall(SYS_futex, bell, FUTEX_WAIT, waiter->bell, &span, NULL, 0);
    } else {
        count_sleeper(waiter->roster, 1);
        waiter->sleepy = true;
    }
    /* Acquire: the caller then sees whatever was stored before the bell last rang. */
    waiter->bell = atomic_load_explicit(bell, memory_order_acquire);
    return true;
}

void tt_waiter_report(tt_waiter *waiter, const tt_stall *stall)
{
    tt_stall report = *stall;
    report.since = waiter->since;
    tt_roster_report_stall(waiter->roster, TT_STALL_HOST, &report);
    waiter->reported = true;
}

void tt_waiter_rouse(tt_waiter *waiter)
{
    if (waiter->sleepy)
        count_sleeper(waiter->roster, UINT32_MAX);
    /* After a fault the report stays: other ranks may still be reading why this one stopped. */
    if (waiter->reported && !tt_roster_failed(waiter->roster))
        tt_roster_report_stall(waiter->roster, TT_STALL_HOST, NULL);
    waiter->since = 0;
    waiter->sleepy = false;
    waiter->reported = false;
}

void tt_wake_sleeper(const tt_roster *roster, int rank)
{
    bool all = rank == TT_EVERY_RANK;
    /* A roster that only views a segment does not know which of its seats are this machine's. */
    int count = roster->local_ranks ? roster->local_size : roster->size;
    for (int i = 0; i < (all ? count : tt_roster_is_local(roster, rank)); i++) {
        tt_seat *seat = &roster->seats[all ? tt_roster_local_member(roster, i) : rank];
        /* Relaxed: as in tt_wake. */
        if (atomic_load_explicit(&seat->sleepers, memory_order_relaxed) == 0)
            continue;
        /* Release: pairs with tt_waiter_rest. */
        atomic_fetch_add_explicit(&seat->bell, 1, memory_order_release);
        syscall(SYS_futex, &seat->bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
}
