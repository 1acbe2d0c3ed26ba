#include "transport/tcp/budget.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "base/compiler.h"
#include "transport/tcp/socket_pool.h"

/* For the standard streams and the control mesh. */
#define RESERVED_DESCRIPTORS 96
#define MAX_DESCRIPTORS (1 << 24)

/* Relaxed throughout: these only count. */
static _Atomic int eighth;
static _Atomic int taken;
static _Atomic int in_use;

static void reset(void)
{
    taken = in_use = 0;
}

TT_AT_FORK(NULL, NULL, reset)

static int load(_Atomic int *counter)
{
    return atomic_load_explicit(counter, memory_order_relaxed);
}

static int add(_Atomic int *counter, int change)
{
    return atomic_fetch_add_explicit(counter, change, memory_order_relaxed);
}

void tt_budget_measure(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    int budget = ((int)TT_MIN(limit.rlim_cur, MAX_DESCRIPTORS) - RESERVED_DESCRIPTORS) / 2;
    atomic_store_explicit(&eighth, TT_MAX(budget / TT_BUDGET_ACCEPT, 1), memory_order_relaxed);
}

bool tt_budget_take(tt_budget_mark mark)
{
    int limit = (int)TT_MIN(mark, TT_BUDGET_ACCEPT) * load(&eighth);
    while (load(&taken) >= limit && load(&in_use) < limit && tt_socket_pool_shrink())
        continue;
    bool granted = add(&taken, 1) < limit || mark == TT_BUDGET_ANY;
    add(granted ? &in_use : &taken, granted ? 1 : -1);
    return granted;
}

void tt_budget_retire(void)
{
    add(&in_use, -1);
}

void tt_budget_return(void)
{
    add(&taken, -1);
}

bool tt_budget_has_reached(tt_budget_mark mark)
{
    return load(&taken) >= (int)mark * load(&eighth);
}

bool tt_budget_is_exceeded(void)
{
    return load(&in_use) > TT_BUDGET_KEEP * load(&eighth);
}

bool tt_budget_is_large(int descriptors)
{
    return descriptors >= load(&eighth);
}
