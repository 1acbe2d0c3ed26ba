/* Gives a forked child its own copy of a shared mapping, as of the fork. The kernel cannot: it has
 * no copy-on-write for the parent's side of a shared file. The parent's mapping is never changed,
 * since peers and devices may be using its pages. */
#ifndef TT_SHM_SNAPSHOT_H
#define TT_SHM_SNAPSHOT_H

#include <stdbool.h>

#include "base/error.h"

typedef struct tt_snapshot tt_snapshot;

/* `base` maps all of `file`. In a child, the mapping is private, the file closed and the result
 * freed. */
tutti_status tt_snapshot_register(void *base, size_t bytes, int file, tt_snapshot **result);

/* Takes NULL. */
void tt_snapshot_deregister(tt_snapshot *snapshot);

/* While some thread calls tt_snapshot_tick, the parent keeps its copies for a moment after a fork,
 * so that children which are forked in a row share the pages that did not change. */
void tt_snapshot_set_caching(bool enabled);

/* Never waits for a fork. */
void tt_snapshot_tick(void);

#endif
