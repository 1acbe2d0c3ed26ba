/* The threads that have recently made calls on a communicator, and so may make its next one. */
#ifndef TT_HEALTH_USERS_H
#define TT_HEALTH_USERS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define TT_RECENT_USERS 4

/* Each is a tt_thread_id, or 0. */
typedef struct {
    uint64_t latest; /* the issuing thread's copy of recent[0]; before any call, nobody's id */
    uint64_t creator;
    /* The latest first. Relaxed: a cycle must be seen again and again before it counts. */
    _Atomic uint64_t recent[TT_RECENT_USERS];
} tt_users;

static inline void tt_users_init(tt_users *users, uint64_t creator)
{
    users->latest = UINT64_MAX;
    users->creator = creator;
}

/* 0 past the last. */
static inline uint64_t tt_users_at(const tt_users *users, int index)
{
    return atomic_load_explicit(&users->recent[index], memory_order_relaxed);
}

/* By a thread that is about to issue a call. */
static inline void tt_users_add(tt_users *users, uint64_t thread)
{
    users->latest = thread;
    uint64_t moved = thread;
    for (int i = 0; i < TT_RECENT_USERS; i++) {
        uint64_t displaced = tt_users_at(users, i);
        atomic_store_explicit(&users->recent[i], moved, memory_order_relaxed);
        if (displaced == thread)
            break;
        moved = displaced;
    }
}

static inline bool tt_users_include_other_than(const tt_users *users, uint64_t thread)
{
    uint64_t latest = tt_users_at(users, 0);
    return latest != 0 && (latest != thread || tt_users_at(users, 1) != 0);
}

#endif
