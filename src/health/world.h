/* A family is a first communicator and all that are split or shrunk from it; it numbers its ranks
 * as the first one does. One rank's handles share a note of who holds that rank up in any of them.
 * Each publishes the note in its seat, so that blame passes from one communicator to the next. */
#ifndef TT_HEALTH_WORLD_H
#define TT_HEALTH_WORLD_H

#include <stdatomic.h>

#include "base/loop.h"
#include "shm/ipc.h"

/* A blame is 0 for nobody, 1 + a family rank that is late, or minus that for one that is lost.
 * Relaxed throughout: each word stands alone, and only words an error message. */
typedef struct {
    _Atomic int references;
    _Atomic int32_t lost;
    _Atomic int32_t late;
    _Atomic int64_t late_at; /* when `late` was last true */
    int rank;
} tt_family;

static inline int tt_blame_rank(int32_t blame)
{
    return (blame < 0 ? -blame : blame) - 1;
}

static inline void tt_family_note(tt_family *family, int32_t blame)
{
    if (blame < 0) {
        atomic_store_explicit(&family->lost, blame, memory_order_relaxed);
        /* The wait that the loss has ended is no longer news. */
        atomic_store_explicit(&family->late_at, 0, memory_order_relaxed);
        return;
    }
    atomic_store_explicit(&family->late, blame, memory_order_relaxed);
    atomic_store_explicit(&family->late_at, tt_now(), memory_order_relaxed);
}

static inline int32_t tt_family_loss(const tt_family *family)
{
    return atomic_load_explicit(&family->lost, memory_order_relaxed);
}

static inline void tt_family_forget_loss(tt_family *family)
{
    atomic_store_explicit(&family->lost, 0, memory_order_relaxed);
}

static inline void tt_family_publish(const tt_family *family, const tt_team *team)
{
    int64_t age = tt_now() - atomic_load_explicit(&family->late_at, memory_order_relaxed);
    int32_t blame = age < 3 * TT_TICK ? atomic_load_explicit(&family->late, memory_order_relaxed)
                                      : tt_family_loss(family);
    atomic_store_explicit(&team->entries[team->rank].root_cause, blame, memory_order_relaxed);
}

static inline int32_t tt_seat_blame(const tt_team *team, int rank)
{
    return atomic_load_explicit(&team->entries[rank].root_cause, memory_order_relaxed);
}

/* How the first communicator's ranks are named where others are in use. */
#define TT_FAMILY_RANK "rank %d of the original communicator"

#endif
