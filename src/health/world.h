/* A world is a first communicator and all that are split, shrunk or grown from it; world ranks
 * are the first one's. A rank's communicators of one world share a record of the root cause that
 * delays it in any of them. Each publishes that, so an error can name a rank of another
 * communicator. */
#ifndef TT_HEALTH_WORLD_H
#define TT_HEALTH_WORLD_H

#include "base/loop.h"
#include "control/team.h"

/* How messages name a world rank. */
#define TT_WORLD_RANK "rank %d of the original communicator"

/* A root cause is 0 for none, 1 + a world rank that is late, or minus that for one that is lost.
 * Relaxed throughout: each word stands alone, and affects only an error's text. */
typedef struct {
    _Atomic int references;
    _Atomic int32_t lost;
    _Atomic int32_t late;
    _Atomic int64_t late_at; /* when `late` was last true */
    _Atomic int size;        /* the world ranks given out so far; a newcomer takes the next */
    int rank;
} tt_world;

static inline int tt_root_cause_rank(int32_t cause)
{
    return (cause < 0 ? -cause : cause) - 1;
}

/* What `rank` has published. */
static inline int32_t tt_root_cause_of(const tt_team *team, int rank)
{
    return atomic_load_explicit(&team->entries[rank].root_cause, memory_order_relaxed);
}

/* A loss has ended the wait for a late rank. */
static inline void tt_world_set_cause(tt_world *world, int32_t cause)
{
    atomic_store_explicit(cause < 0 ? &world->lost : &world->late, cause, memory_order_relaxed);
    atomic_store_explicit(&world->late_at, cause < 0 ? 0 : tt_now(), memory_order_relaxed);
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
    int32_t cause = age < 3 * TT_TICK ? atomic_load_explicit(&world->late, memory_order_relaxed)
                                      : tt_world_loss(world);
    atomic_store_explicit(&team->entries[team->rank].root_cause, cause, memory_order_relaxed);
}

#endif
