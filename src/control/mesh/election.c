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

static bool is_out(const tt_overlay *overlay, int rank)
{
    const tt_peer *peer = &overlay->peers[rank];
    return peer->marks || peer->state >= TT_SEAT_LEFT || tt_overlay_is_silent(overlay, rank);
}

static bool is_rival(const tt_overlay *overlay, int rank)
{
    const tt_peer *peer = &overlay->peers[rank];
    return is_out(overlay, rank) && !tt_peer_has_ended(peer) && !(peer->marks & TT_MARK_RESIGNED);
}

static view current_view(const tt_overlay *overlay)
{
    view seen = {0};
    for (int rank = 0; rank < overlay->roster->size; rank++) {
        seen.rivals += is_rival(overlay, rank);
        if (!is_out(overlay, rank)) {
            seen.size++;
            seen.digest = tt_mix(seen.digest + (uint64_t)rank + 1);
        }
    }
    return seen;
}

static void cast(tt_overlay *overlay, tt_vote_stage stage, int size, uint64_t digest)
{
    const tt_roster *roster = overlay->roster;
    tt_vote vote = {.serial = tt_overlay_own(overlay)->vote.serial + 1,
                    .last = tt_history_last(roster->own),
                    .finished = atomic_load(&roster->own->finished),
                    .digest = digest,
                    .size = size,
                    .stage = stage};
    tt_news_vote(overlay, roster->rank, &vote, -1);
}

static void vote_for(tt_overlay *overlay, view seen)
{
    for (int rank = 0; rank < overlay->roster->size; rank++) {
        tt_peer *peer = &overlay->peers[rank];
        if (!is_out(overlay, rank))
            peer->last_view = seen.size;
        else if (!tt_peer_has_ended(peer) && !peer->marks)
            tt_news_marks(overlay, rank, TT_MARK_SILENT, -1);
    }
    cast(overlay, TT_VOTE_CAST, seen.size, seen.digest);
}

/* Every view that this rank has voted for is made of the ranks whose last view was no larger. */
static tt_election_state decide(tt_overlay *overlay, tt_vote winner, tt_survivors *outcome)
{
    cast(overlay, TT_VOTE_FINAL, winner.size, winner.digest);
    outcome->calls = UINT64_MAX;
    for (int rank = 0; rank < overlay->roster->size; rank++) {
        const tt_peer *peer = &overlay->peers[rank];
        if (peer->last_view == 0 || peer->last_view > winner.size)
            continue;
        tt_rank_set_add(&outcome->members, rank);
        outcome->calls = TT_MIN(outcome->calls, peer->vote.finished);
    }
    return TT_ELECTION_DECIDED;
}

static const tt_vote *binding_vote(const tt_overlay *overlay)
{
    int last_view = tt_overlay_own(overlay)->last_view;
    for (int rank = 0; rank < overlay->roster->size && last_view > 0; rank++) {
        const tt_peer *peer = &overlay->peers[rank];
        if (peer->vote.stage == TT_VOTE_FINAL && peer->last_view == last_view)
            return &peer->vote;
    }
    return NULL;
}

/* The members of the view whose votes are behind `model`. An offer is behind no offer. */
static bool gather_laggards(const tt_overlay *overlay, const tt_vote *model, tt_rank_set *laggards)
{
    bool any = false;
    for (int rank = 0; rank < overlay->roster->size; rank++) {
        const tt_vote *vote = &overlay->peers[rank].vote;
        if (is_out(overlay, rank) ||
            (vote->stage >= model->stage &&
             (model->stage == TT_VOTE_OFFER || vote->digest == model->digest)))
            continue;
        tt_rank_set_add(laggards, rank);
        any = true;
    }
    return any;
}

/* A rank that is excluded by name resigns as soon as it hears of it, unless it is silent too. */
static tt_election_state lack_majority(const tt_overlay *overlay, view seen, tt_rank_set *rivals)
{
    int lasting = 0;
    for (int rank = 0; rank < overlay->roster->size; rank++) {
        if (!is_rival(overlay, rank))
            continue;
        tt_rank_set_add(rivals, rank);
        lasting +=
            tt_overlay_is_silent(overlay, rank) || overlay->peers[rank].state == TT_SEAT_VANISHED;
    }
    return lasting >= seen.size ? TT_ELECTION_HUNG : TT_ELECTION_OPEN;
}

static tt_election_state advance(tt_overlay *overlay, tt_survivors *outcome)
{
    const tt_peer *own = tt_overlay_own(overlay);
    const tt_vote *winner = binding_vote(overlay);
    if (own->marks)
        return own->marks & TT_MARK_NAMED ? TT_ELECTION_EXCLUDED : TT_ELECTION_MISSED;
    if (winner)
        return decide(overlay, *winner, outcome);
    if (own->vote.serial == 0)
        cast(overlay, TT_VOTE_OFFER, 0, 0);
    if (gather_laggards(overlay, &(tt_vote){.stage = TT_VOTE_OFFER}, &outcome->members))
        return TT_ELECTION_OPEN;
    view seen = current_view(overlay);
    if (seen.size != own->vote.size) {
        if (seen.rivals >= seen.size)
            return lack_majority(overlay, seen, &outcome->members);
        vote_for(overlay, seen);
    }
    while (!gather_laggards(overlay, &own->vote, &outcome->members)) {
        if (own->vote.stage == TT_VOTE_SURE)
            return decide(overlay, own->vote, outcome);
        cast(overlay, TT_VOTE_SURE, seen.size, seen.digest);
    }
    return TT_ELECTION_OPEN;
}

tt_election_state tt_election_advance(tt_overlay *overlay, tt_survivors *outcome)
{
    *outcome = (tt_survivors){0};
    tt_switchboard_lock();
    tt_election_state state = advance(overlay, outcome);
    tt_switchboard_unlock();
    return state;
}

void tt_election_exclude(tt_overlay *overlay, int rank)
{
    tt_switchboard_lock();
    tt_news_marks(overlay, rank, TT_MARK_NAMED, -1);
    tt_switchboard_unlock();
}
