/* Choosing a shrink's survivors, without shared memory and without a leader.
 *
 * A rank's view is everybody who is not out. Once they have all offered themselves, it votes for
 * that view; once they have all voted for it, it is sure; once they are all sure, its vote is
 * final. Before it votes, it excludes for good those whom it finds silent, so views only lose
 * ranks, and come to be the same everywhere. A final vote binds all who still have that voter in
 * view: they cannot have decided otherwise, as that would have taken its vote.
 *
 * A view must outnumber the ranks outside it that could still vote. That a rank has ended or
 * resigned is heard only after the exclusions that its own votes rested on, so two views that leave
 * each other out cannot both do so. */
#include "control/mesh/state.h"

typedef struct {
    int size;
    uint64_t digest;
    int rivals;
} view;

static bool is_out(const tt_mesh *mesh, int rank)
{
    const tt_peer *peer = &mesh->peers[rank];
    return peer->marks || peer->state >= TT_PEER_LEFT || tt_mesh_is_silent(mesh, rank);
}

static bool is_rival(const tt_mesh *mesh, int rank)
{
    const tt_peer *peer = &mesh->peers[rank];
    return is_out(mesh, rank) && !tt_peer_has_ended(peer) && !(peer->marks & TT_MARK_RESIGNED);
}

static view current_view(const tt_mesh *mesh)
{
    view seen = {0};
    for (int rank = 0; rank < mesh->team->size; rank++) {
        seen.rivals += is_rival(mesh, rank);
        if (!is_out(mesh, rank)) {
            seen.size++;
            seen.digest = tt_mix(seen.digest + (uint64_t)rank + 1);
        }
    }
    return seen;
}

static void cast(tt_mesh *mesh, tt_vote_stage stage, int size, uint64_t digest)
{
    const tt_team *team = mesh->team;
    tt_vote vote = {.serial = tt_mesh_own(mesh)->vote.serial + 1,
                    .last = tt_history_last(team->own),
                    .finished = atomic_load(&team->own->finished),
                    .digest = digest,
                    .size = size,
                    .stage = stage};
    tt_news_vote(mesh, team->rank, &vote, -1);
}

static void vote_for(tt_mesh *mesh, view seen)
{
    for (int rank = 0; rank < mesh->team->size; rank++) {
        tt_peer *peer = &mesh->peers[rank];
        if (!is_out(mesh, rank))
            peer->last_view = seen.size;
        else if (!tt_peer_has_ended(peer) && !peer->marks)
            tt_news_marks(mesh, rank, TT_MARK_SILENT, -1);
    }
    cast(mesh, TT_VOTE_CAST, seen.size, seen.digest);
}

/* Every view that this rank has voted for is made of the ranks whose last view was no larger. */
static tt_election_state decide(tt_mesh *mesh, tt_vote winner, tt_survivors *outcome)
{
    cast(mesh, TT_VOTE_FINAL, winner.size, winner.digest);
    outcome->calls = UINT64_MAX;
    for (int rank = 0; rank < mesh->team->size; rank++) {
        const tt_peer *peer = &mesh->peers[rank];
        if (peer->last_view == 0 || peer->last_view > winner.size)
            continue;
        tt_rank_set_add(&outcome->members, rank);
        outcome->calls = TT_MIN(outcome->calls, peer->vote.finished);
    }
    return TT_ELECTION_DECIDED;
}

static const tt_vote *binding_vote(const tt_mesh *mesh)
{
    int last_view = tt_mesh_own(mesh)->last_view;
    for (int rank = 0; rank < mesh->team->size && last_view > 0; rank++) {
        const tt_peer *peer = &mesh->peers[rank];
        if (peer->vote.stage == TT_VOTE_FINAL && peer->last_view == last_view)
            return &peer->vote;
    }
    return NULL;
}

/* The members of the view whose votes are behind `model`. An offer is behind no offer. */
static bool gather_laggards(const tt_mesh *mesh, const tt_vote *model, tt_rank_set *laggards)
{
    bool any = false;
    for (int rank = 0; rank < mesh->team->size; rank++) {
        const tt_vote *vote = &mesh->peers[rank].vote;
        if (is_out(mesh, rank) || (vote->stage >= model->stage && (model->stage == TT_VOTE_OFFER ||
                                                                   vote->digest == model->digest)))
            continue;
        tt_rank_set_add(laggards, rank);
        any = true;
    }
    return any;
}

/* A rank that is excluded by name resigns as soon as it hears of it, unless it is silent too. */
static tt_election_state lack_majority(const tt_mesh *mesh, view seen, tt_rank_set *rivals)
{
    int lasting = 0;
    for (int rank = 0; rank < mesh->team->size; rank++) {
        if (!is_rival(mesh, rank))
            continue;
        tt_rank_set_add(rivals, rank);
        lasting += tt_mesh_is_silent(mesh, rank) || mesh->peers[rank].state == TT_PEER_UNREACHABLE;
    }
    return lasting >= seen.size ? TT_ELECTION_HUNG : TT_ELECTION_OPEN;
}

static tt_election_state advance(tt_mesh *mesh, tt_survivors *outcome)
{
    const tt_peer *own = tt_mesh_own(mesh);
    const tt_vote *winner = binding_vote(mesh);
    if (own->marks)
        return own->marks & TT_MARK_NAMED ? TT_ELECTION_EXCLUDED : TT_ELECTION_MISSED;
    if (winner)
        return decide(mesh, *winner, outcome);
    if (own->vote.serial == 0)
        cast(mesh, TT_VOTE_OFFER, 0, 0);
    if (gather_laggards(mesh, &(tt_vote){.stage = TT_VOTE_OFFER}, &outcome->members))
        return TT_ELECTION_OPEN;
    view seen = current_view(mesh);
    if (seen.size != own->vote.size) {
        if (seen.rivals >= seen.size)
            return lack_majority(mesh, seen, &outcome->members);
        vote_for(mesh, seen);
    }
    while (!gather_laggards(mesh, &own->vote, &outcome->members)) {
        if (own->vote.stage == TT_VOTE_SURE)
            return decide(mesh, own->vote, outcome);
        cast(mesh, TT_VOTE_SURE, seen.size, seen.digest);
    }
    return TT_ELECTION_OPEN;
}

tt_election_state tt_election_advance(tt_mesh *mesh, tt_survivors *outcome)
{
    *outcome = (tt_survivors){0};
    tt_switchboard_lock();
    tt_election_state state = advance(mesh, outcome);
    tt_switchboard_unlock();
    return state;
}

void tt_election_exclude(tt_mesh *mesh, int rank)
{
    tt_switchboard_lock();
    tt_news_marks(mesh, rank, TT_MARK_NAMED, -1);
    tt_switchboard_unlock();
}
