/* A stalled rank publishes a wait chain: a wait that depends on a second, which depends on a third,
 * and so on to the rank's own. The waits may be in any communicators. See health/chain.h. */
#ifndef TT_CONTROL_CHAIN_H
#define TT_CONTROL_CHAIN_H

#include <stddef.h>

#include "base/signature.h"

#define TT_CHAIN_ENTRIES 32
#define TT_CHAIN_NAME_BYTES 48

/* Values of a `timeout` with which a cycle never becomes an error. */
#define TT_CYCLE_TIMEOUT_OFF 0
#define TT_CYCLE_OTHER_THREAD (-1)
#define TT_CYCLE_GIVES_UP (-2) /* as in tt_stall */

/* One rank's wait. */
typedef struct {
    uint64_t id; /* of this stall, among all communicators' */
    tt_signature call;
    int64_t timeout;       /* how long a cycle through it may last */
    uint32_t communicator; /* as `tutti status` shows it */
    int32_t pid;
    int32_t rank;
    int32_t peer; /* whom it waits for; in the newest entry, -1 if that is not certain */
    char name[TT_CHAIN_NAME_BYTES]; /* this rank's for the communicator, perhaps shortened */
} tt_chain_entry;

/* A wait that is remembered after its entry has been dropped, with a summary of later ones. */
typedef struct {
    uint64_t id;
    uint64_t distance;
    uint64_t max_distance; /* then another wait takes its place */
    int64_t timeout;
    uint64_t crossings; /* from one communicator to another, or from a tagged wait */
} tt_checkpoint;

typedef struct {
    uint64_t count;  /* of entries; 0: there is no chain */
    uint64_t length; /* with the oldest waits, whose entries were dropped */
    tt_checkpoint checkpoint;
    tt_chain_entry entries[TT_CHAIN_ENTRIES]; /* the oldest first */
} tt_chain;

static inline size_t tt_chain_bytes(uint64_t count)
{
    return offsetof(tt_chain, entries) + count * sizeof(tt_chain_entry);
}

#endif
