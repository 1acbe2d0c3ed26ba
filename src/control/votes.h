/* What ranks tell each other during a shrink (health/agreement.c), on one machine or on several:
 * marks that exclude a rank, and each rank's latest vote. Both only grow, so copies merge in any
 * order. A rank learns of a vote, a resignation or a departure only after the marks that its
 * author had seen. Any thread; all accesses are sequentially consistent, to keep that order. */
#ifndef TT_CONTROL_VOTES_H
#define TT_CONTROL_VOTES_H

#include "control/team.h"

typedef enum {
    TT_MARK_NAMED = 1,    /* a caller of tutti_shrink excludes it */
    TT_MARK_SILENT = 2,   /* a voter found it silent */
    TT_MARK_RESIGNED = 4, /* a mark has reached its machine in time, so it will never commit */
    TT_MARK_ALL = 7
} tt_mark;

/* Adds marks, and wakes this machine's ranks. */
void tt_votes_mark(const tt_team *team, int rank, unsigned marks);

static inline unsigned tt_votes_marks(const tt_team *team, int rank)
{
    return atomic_load(&team->entries[rank].marks) & TT_MARK_ALL;
}

/* False if this rank has been marked. Otherwise it can no longer resign. */
bool tt_votes_commit(const tt_team *team);

/* A rank's votes are above 0 and increase. All come with the same `value`. */
void tt_votes_cast(const tt_team *team, uint64_t vote, uint64_t value);

/* 0 until the rank has voted. By then it has started all the calls that it ever will. */
static inline uint64_t tt_votes_latest(const tt_team *team, int rank)
{
    return atomic_load(&team->entries[rank].vote);
}

static inline uint64_t tt_votes_value(const tt_team *team, int rank)
{
    return atomic_load(&team->entries[rank].vote_value);
}

/* For the mesh: these record what came from another machine, and pass nothing on. */
void tt_votes_merge_marks(const tt_team *team, int rank, unsigned marks);
void tt_votes_merge_vote(const tt_team *team, int rank, uint64_t vote, uint64_t value);

#endif
