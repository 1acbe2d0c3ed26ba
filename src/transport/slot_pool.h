/* Buffers for messages between machines. All lanes of a rank share them, so a peer costs memory
 * only while it has messages in flight, and the buffer that is taken next is the warmest. */
#ifndef TT_TRANSPORT_SLOT_POOL_H
#define TT_TRANSPORT_SLOT_POOL_H

#include <stdint.h>
#include <stdlib.h>

#include "base/compiler.h"

#define TT_SLOT_CLASSES 32

typedef struct tt_slot {
    _Alignas(TT_CACHE_LINE) struct tt_slot *next_spare;
    struct tt_slot *next_made;
    unsigned size_class; /* it holds 2 to this power of bytes */
} tt_slot;

typedef struct {
    tt_slot *spare[TT_SLOT_CLASSES];
    tt_slot *made;
} tt_slot_pool;

static inline void *tt_slot_data(tt_slot *slot)
{
    return slot + 1;
}

/* NULL if memory is short. */
static inline tt_slot *tt_slot_take(tt_slot_pool *pool, uint32_t bytes)
{
    unsigned size_class = 32 - (unsigned)__builtin_clz(TT_MAX(bytes, TT_CACHE_LINE) - 1);
    tt_slot *slot = pool->spare[size_class];
    if (slot) {
        pool->spare[size_class] = slot->next_spare;
        return slot;
    }
    slot = aligned_alloc(TT_CACHE_LINE, sizeof *slot + ((size_t)1 << size_class));
    if (slot) {
        *slot = (tt_slot){.next_made = pool->made, .size_class = size_class};
        pool->made = slot;
    }
    return slot;
}

/* Empties `*held`, which may be empty already. */
static inline void tt_slot_release(tt_slot_pool *pool, tt_slot **held)
{
    tt_slot *slot = *held;
    if (!slot)
        return;
    slot->next_spare = pool->spare[slot->size_class];
    pool->spare[slot->size_class] = slot;
    *held = NULL;
}

/* Also frees the slots that were never released. */
static inline void tt_slot_pool_free(tt_slot_pool *pool)
{
    while (pool->made) {
        tt_slot *slot = pool->made;
        pool->made = slot->next_made;
        free(slot);
    }
}

#endif
