/* A process keeps all its tt_stats in one anonymous file, which stays open while it has any. The
 * kernel lets only the same user open it through /proc, and a reader needs nothing of the process,
 * which may be hung or stopped. */
#ifndef TT_STATS_FILE_H
#define TT_STATS_FILE_H

#include "stats/counters.h"

#define TT_STATS_FILE_NAME "tutti-status"
#define TT_STATS_MAGIC UINT64_C(0x7265676465647474)
#define TT_STATS_LAYOUT ((uint64_t)TUTTI_VERSION << 32 | sizeof(tt_stats))

tutti_status tt_stats_file_add(int rank, int size, uint64_t communicator, uint64_t parent,
                               tt_stats **result);
void tt_stats_file_remove(tt_stats *stats);

#endif
