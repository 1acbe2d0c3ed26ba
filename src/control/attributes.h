/* What a rank may change about its communicator at any time, from any thread, without telling the
 * others: its name and its timeout. */
#ifndef TT_CONTROL_ATTRIBUTES_H
#define TT_CONTROL_ATTRIBUTES_H

#include "base/seqlock.h"
#include "tutti.h"

typedef struct {
    char text[TUTTI_MAX_NAME + 1]; /* printable UTF-8; "" for none */
} tt_name;

typedef struct {
    _Atomic int64_t timeout; /* nanoseconds; 0 waits for ever */
    TT_SEQLOCK(tt_name) name;
} tt_attributes;

/* Release: pairs with tt_attributes_timeout. A caller may restore a short timeout right after a
 * long call, and whoever reads that timeout must then find the call's stall ended. */
static inline void tt_attributes_set_timeout(tt_attributes *self, int64_t timeout)
{
    atomic_store_explicit(&self->timeout, timeout, memory_order_release);
}

static inline int64_t tt_attributes_timeout(const tt_attributes *self)
{
    return atomic_load_explicit(&self->timeout, memory_order_acquire);
}

/* One thread at a time. */
void tt_attributes_set_name(tt_attributes *self, const tt_name *name);
tt_name tt_attributes_name(const tt_attributes *self);

typedef struct {
    char text[sizeof "communicator \"\": " + TUTTI_MAX_NAME];
} tt_prefix;

/* What a message about the communicator begins with; "" without a name, or for NULL. */
tt_prefix tt_attributes_prefix(const tt_attributes *self);

#endif
