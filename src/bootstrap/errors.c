#include "bootstrap/errors.h"

#include "base/text.h"

tutti_status tt_versions_differ(int rank, uint64_t version, int other_rank, uint64_t other)
{
    char who[32] = "the ranks that came first run";
    if (other_rank >= 0)
        tt_text_add(&(tt_text){who, sizeof who, 0}, "rank %d runs", other_rank);
    return TT_FAIL(TUTTI_ERR_MISMATCH,
                   "the library's version must be the same on all ranks: rank %d runs %d.%d.%d, "
                   "but %s %d.%d.%d",
                   rank, (int)(version / 10000), (int)(version / 100 % 100), (int)(version % 100),
                   who, (int)(other / 10000), (int)(other / 100 % 100), (int)(other % 100));
}

tutti_status tt_sizes_differ(int rank, int size, int other_rank, int other)
{
    return TT_FAIL(TUTTI_ERR_MISMATCH,
                   "the size must be the same on all ranks: rank %d gave %d, but rank %d gave %d",
                   rank, size, other_rank, other);
}

tutti_status tt_rank_is_taken(int rank)
{
    return TT_FAIL(TUTTI_ERR_MISMATCH, "two threads or processes both claim to be rank %d", rank);
}

tutti_status tt_rank_ended_in_init(int rank)
{
    return TT_FAIL(TUTTI_ERR_PEER_LOST, "rank %d was lost: its process ended during init", rank);
}
