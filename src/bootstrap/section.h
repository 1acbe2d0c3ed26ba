/* The layout of the segment's bootstrap section, in which a machine's ranks wait for each other. */
#ifndef TT_BOOTSTRAP_SECTION_H
#define TT_BOOTSTRAP_SECTION_H

#include <sched.h>
#include <stdatomic.h>

#include "base/rank_set.h"
#include "base/settings.h"

/* In `joined`: the bootstrap has failed, and nobody else may count as joined. */
#define TT_BOOTSTRAP_FAILED UINT32_C(0x80000000)

typedef struct {
    /* The segment's creator writes these before it lets anybody in, and then releases `quorum`. */
    tt_settings settings;
    uint64_t secret_digest;  /* of its TUTTI_SECRET, or 0 without one */
    tutti_id private_id;     /* for the bootstrap that follows a preliminary one */
    _Atomic uint32_t quorum; /* with this many joined, nobody else is awaited */

    _Atomic uint32_t joined;
    _Atomic uint32_t is_multi_machine; /* the bootstrap is over, with ranks on other machines */
    _Atomic uint32_t has_refused;      /* a process with another TUTTI_SECRET has come and gone */
    _Atomic uint64_t cores[CPU_SETSIZE / 64]; /* the union of the ranks' affinities */

    /* 1 + each rank that has come, in order, so that a large job's absent ranks need no look. */
    _Atomic uint32_t arrivals;
    _Atomic int32_t arrived[TT_MAX_LOCAL_RANKS];
} tt_bootstrap_header;

/* Acquire: pairs with the creator's store. */
static inline uint32_t tt_header_quorum(const tt_bootstrap_header *header)
{
    return atomic_load_explicit(&header->quorum, memory_order_acquire);
}

/* Acquire: a full count shows every rank's args, and the failed bit shows the fault. */
static inline uint32_t tt_header_joined(const tt_bootstrap_header *header)
{
    return atomic_load_explicit(&header->joined, memory_order_acquire);
}

static inline bool tt_header_has_quorum(const tt_bootstrap_header *header)
{
    return tt_header_joined(header) == tt_header_quorum(header);
}

#endif
