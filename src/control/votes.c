#include "control/votes.h"

#include "control/mesh/mesh.h"
#include "control/waiter.h"

/* It shares a word with the marks, so that a commit and a resignation exclude each other. */
#define COMMITTED (TT_MARK_ALL + 1)

void tt_votes_merge_marks(const tt_team *team, int rank, unsigned marks)
{
    _Atomic uint32_t *word = &team->entries[rank].marks;
    uint32_t before = atomic_load(word);
    uint32_t after;
    do {
        bool resigns = tt_team_is_local(team, rank) && !(before & COMMITTED);
        after = before | marks | (resigns ? TT_MARK_RESIGNED : 0);
    } while (!atomic_compare_exchange_weak(word, &before, after));
    if (after != before)
        tt_wake(team, TT_EVERY_RANK);
}

void tt_votes_merge_vote(const tt_team *team, int rank, uint64_t vote, uint64_t value)
{
    tt_peer_entry *entry = &team->entries[rank];
    atomic_store(&entry->vote_value, value);
    uint64_t before = atomic_load(&entry->vote);
    while (before < vote && !atomic_compare_exchange_weak(&entry->vote, &before, vote))
        continue;
    if (before < vote)
        tt_wake(team, TT_EVERY_RANK);
}

void tt_votes_mark(const tt_team *team, int rank, unsigned marks)
{
    tt_votes_merge_marks(team, rank, marks);
    if (team->mesh)
        tt_mesh_send_votes(team->mesh);
}

bool tt_votes_commit(const tt_team *team)
{
    return atomic_compare_exchange_strong(&team->entries[team->rank].marks, &(uint32_t){0},
                                          COMMITTED);
}

void tt_votes_cast(const tt_team *team, uint64_t vote, uint64_t value)
{
    tt_votes_merge_vote(team, team->rank, vote, value);
    if (team->mesh)
        tt_mesh_send_votes(team->mesh);
}
