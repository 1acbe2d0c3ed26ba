#include "bootstrap/errors.h"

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

tutti_status tt_rank_hung_up_in_init(const tt_conn *conn)
{
    if (conn->ended_in_order)
        return tt_rank_ended_in_init(conn->rank);
    return TT_FAIL(TUTTI_ERR_PEER_LOST,
                   "rank %d was lost: its process ended during init, or its connection broke and "
                   "could not be restored",
                   conn->rank);
}
