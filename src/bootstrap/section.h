/* The layout of the segment's bootstrap section, in which a machine's ranks wait for each other. */
#ifndef TT_BOOTSTRAP_SECTION_H
#define TT_BOOTSTRAP_SECTION_H

#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "base/compiler.h"
#include "base/rank_set.h"
#include "base/settings.h"

/* In `joined`: the bootstrap has failed, and the count no longer changes. */
#define TT_BOOTSTRAP_FAILED UINT32_C(0x80000000)

typedef struct {
    /* The creator writes these before it hands out the segment, and then releases `quorum`. */
    tt_settings settings;
    uint64_t secret_digest;  /* of its TUTTI_SECRET, or 0 without one */
    tutti_id private_id;     /* for the bootstrap that follows a preliminary one */
    _Atomic uint32_t quorum; /* the value of `joined` that ends the wait */

    _Atomic uint32_t joined;
    _Atomic uint32_t is_multi_machine; /* the bootstrap is over, with ranks on other machines */
    _Atomic uint32_t has_refused;      /* a process with another TUTTI_SECRET was refused */

    /* 1 + each rank that has come, in order of arrival: absent ranks' pages need not be read. */
    _Atomic uint32_t arrivals;
    _Atomic int32_t arrived[TT_MAX_LOCAL_RANKS];

    _Atomic uint16_t ranks_on_core[CPU_SETSIZE];  /* whose affinity includes it */
    _Atomic uint64_t cgroups[TT_MAX_LOCAL_RANKS]; /* of their CPU quotas, in order of arrival */

    alignas(TT_CACHE_LINE) _Atomic uint64_t admitting_ask; /* see grow/asks.c */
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

static inline bool tt_header_is_finished(const tt_bootstrap_header *header)
{
    /* Relaxed: the flag guards no data. */
    return tt_header_has_quorum(header) ||
           atomic_load_explicit(&header->is_multi_machine, memory_order_relaxed);
}

#endif
