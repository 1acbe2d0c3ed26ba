/* Extends wait chains (control/chain.h), and describes those that have closed into a cycle.
 *
 * This is deadlock detection by path pushing. A stalled rank takes the chain of one rank that waits
 * for it, adds its own wait, and publishes that. If its own wait was there already, it is in a
 * cycle. Of several chains it takes a cycle, or else the longest: only one that goes round can
 * keep growing. A cycle with more waits than a chain has entries is found by the checkpoint, as in
 * Brent's algorithm, and by one of its ranks only. */
#ifndef TT_HEALTH_CHAIN_H
#define TT_HEALTH_CHAIN_H

#include "base/rank_set.h"
#include "control/chain.h"

/* A cycle through several communicators, or through a wait for a tagged message. */
typedef struct {
    uint64_t length; /* its waits; 0: there is no cycle */
    int64_t timeout;
} tt_cycle;

/* The timeout of a cycle through two waits. */
int64_t tt_cycle_join_timeouts(int64_t a, int64_t b);

/* Whether a cycle, and its chain, are to be preferred to another. */
bool tt_cycle_is_better(tt_cycle cycle, const tt_chain *chain, tt_cycle other,
                        const tt_chain *other_chain);

/* The newest wait of `chain` depends on `own`. If that closes a cycle, trims the chain to it. */
tt_cycle tt_chain_close(tt_chain *chain, const tt_chain_entry *own);

/* After tt_chain_close, or to a chain without entries. */
void tt_chain_append(tt_chain *chain, const tt_chain_entry *own);

/* Shortens a long name, since an error must have room for many waits. */
void tt_chain_entry_set_name(tt_chain_entry *entry, const char *name);

/* These take a chain that was closed, and not appended to. */
bool tt_chain_has_tagged(const tt_chain *chain);
bool tt_chain_crosses(const tt_chain *chain); /* from one communicator to another */
void tt_text_add_cycle(tt_text *text, const tt_chain *chain, tt_cycle cycle);
void tt_chain_add_ranks(const tt_chain *chain, uint32_t communicator, int size, tt_rank_set *ranks);

#endif
