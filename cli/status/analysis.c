#include <stdlib.h>
#include <string.h>

#include "status/status.h"

#define MIN_DELAYED_CALLS 3
#define MIN_PERCENT_LAST 60

static int by_rank(const void *rank, const void *sighting)
{
    return *(const int *)rank - ((const tutti_sighting *)sighting)->rank;
}

bool same_communicator(const tutti_sighting *a, const tutti_sighting *b)
{
    return a->communicator == b->communicator && a->ranks == b->ranks;
}

const char *name_of(const communicator *comm)
{
    for (const tutti_sighting *rank = comm->ranks; rank < comm->ranks + comm->count; rank++)
        if (*rank->name)
            return rank->name;
    return "";
}

const tutti_sighting *rank_in(const communicator *comm, int rank)
{
    return bsearch(&rank, comm->ranks, comm->count, sizeof *comm->ranks, by_rank);
}

bool is_in_state(const tutti_sighting *rank, const char *state)
{
    return strcmp(rank->state, state) == 0;
}

static bool waits(const tutti_sighting *rank)
{
    return rank && !rank->stopped && is_in_state(rank, "waiting") && rank->waits_for >= 0;
}

int find_blockers(const communicator *comm, bool *blockers)
{
    int count = 0;
    for (const tutti_sighting *rank = comm->ranks; rank < comm->ranks + comm->count; rank++) {
        if (!waits(rank) || waits(rank_in(comm, rank->waits_for)) || blockers[rank->waits_for])
            continue;
        blockers[rank->waits_for] = true;
        count++;
    }
    return count;
}

bool has_wait_cycle(const communicator *comm)
{
    bool any = false;
    for (const tutti_sighting *rank = comm->ranks; rank < comm->ranks + comm->count; rank++) {
        if (waits(rank) && !waits(rank_in(comm, rank->waits_for)))
            return false;
        any |= waits(rank);
    }
    return any;
}

const char *described_cycle(const communicator *comm)
{
    for (const tutti_sighting *rank = comm->ranks; rank < comm->ranks + comm->count; rank++)
        if (*rank->circle && !rank->stopped)
            return rank->circle;
    return "";
}

int usually_last(const communicator *comm)
{
    const tutti_sighting *any = comm->ranks;
    bool clear = any->times_last >= MIN_DELAYED_CALLS &&
                 100 * (int64_t)any->times_last >= MIN_PERCENT_LAST * (int64_t)any->delayed_calls;
    return clear ? any->most_often_last : -1;
}
