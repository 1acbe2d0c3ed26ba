/* Extends wait chains (control/chain.h), and describes those that have closed into a circle.
 *
 * This is deadlock detection by path pushing. A stalled rank takes the chain of one rank that waits
 * for it, adds its own wait, and publishes that. If its own wait was there already, it is in a
 * circle. Of several chains it takes a circle, or else the longest: only one that goes round can
 * keep growing. A circle with more waits than a chain has entries is found by the checkpoint, as in
 * Brent's algorithm, and by one of its ranks only. */
#ifndef TT_HEALTH_CHAIN_H
#define TT_HEALTH_CHAIN_H

#include "base/rank_set.h"
#include "control/chain.h"

/* A circle through several communicators. */
typedef struct {
    uint64_t length; /* its waits; 0: there is no circle */
    int64_t timeout;
} tt_circle;

/* The timeout of a circle through two waits. */
int64_t tt_circle_join_timeouts(int64_t a, int64_t b);

/* Whether a circle, and its chain, are to be preferred to another. */
bool tt_circle_is_better(tt_circle circle, const tt_chain *chain, tt_circle other,
                         const tt_chain *other_chain);

/* The newest wait of `chain` depends on `own`. If that closes a circle, the chain is cut down to
 * it.
 */
tt_circle tt_chain_close(tt_chain *chain, const tt_chain_entry *own);

/* After tt_chain_close, or to a chain without entries. */
void tt_chain_append(tt_chain *chain, const tt_chain_entry *own);

/* These take a chain that was closed, and not appended to. */
void tt_text_add_circle(tt_text *text, const tt_chain *chain, tt_circle circle);
void tt_chain_add_ranks(const tt_chain *chain, uint32_t communicator, int size, tt_rank_set *ranks);

#endif
