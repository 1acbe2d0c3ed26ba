/* A world is a first communicator and all that are split or shrunk from it; it numbers its ranks
 * as the first one does. One rank's handles share a note of who holds that rank up in any of them.
 * Each publishes the note in its state, so that root_cause passes from one communicator to the
 * next. */
#ifndef TT_HEALTH_WORLD_H
#define TT_HEALTH_WORLD_H

#include <stdatomic.h>

#include "base/loop.h"
#include "shm/ipc.h"

/* A root_cause is 0 for nobody, 1 + a world rank that is late, or minus that for one that is lost.
 * Relaxed throughout: each word stands alone, and only words an error message. */
typedef struct {
    _Atomic int references;
    _Atomic int32_t lost;
    _Atomic int32_t late;
    _Atomic int64_t late_at; /* when `late` was last true */
    int rank;
} tt_world;

static inline int tt_root_cause_rank(int32_t root_cause)
{
    return (root_cause < 0 ? -root_cause : root_cause) - 1;
}

static inline void tt_world_set_cause(tt_world *world, int32_t root_cause)
{
    if (root_cause < 0) {
        atomic_store_explicit(&world->lost, root_cause, memory_order_relaxed);
        /* The wait that the loss has ended is no longer news. */
        atomic_store_explicit(&world->late_at, 0, memory_order_relaxed);
        return;
    }
    atomic_store_explicit(&world->late, root_cause, memory_order_relaxed);
    atomic_store_explicit(&world->late_at, tt_now(), memory_order_relaxed);
}

static inline int32_t tt_world_loss(const tt_world *world)
{
    return atomic_load_explicit(&world->lost, memory_order_relaxed);
}

static inline void tt_world_forget_loss(tt_world *world)
{
    atomic_store_explicit(&world->lost, 0, memory_order_relaxed);
}

static inline void tt_world_publish(const tt_world *world, const tt_team *team)
{
    int64_t age = tt_now() - atomic_load_explicit(&world->late_at, memory_order_relaxed);
    int32_t root_cause = age < 3 * TT_TICK
                             ? atomic_load_explicit(&world->late, memory_order_relaxed)
                             : tt_world_loss(world);
    atomic_store_explicit(&team->entries[team->rank].root_cause, root_cause, memory_order_relaxed);
}

static inline int32_t tt_root_cause_of(const tt_team *team, int rank)
{
    return atomic_load_explicit(&team->entries[rank].root_cause, memory_order_relaxed);
}

/* How the first communicator's ranks are named where others are in use. */
#define TT_WORLD_RANK "rank %d of the original communicator"

#endif
