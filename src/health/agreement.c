#include "health/agreement.h"

#include <stdlib.h>

#include "control/votes.h"

typedef enum { ABSENT, TAKING_PART, VOTED, SURE, COMMITTED } stage;

typedef struct {
    int size;
    uint64_t digest;
} view;

/* What this rank has read of another. */
typedef struct {
    uint64_t vote;
    unsigned marks;
    tt_peer_state state;
    bool silent;
    int last_view; /* the size of the last view with it that this rank voted for; or 0 */
} voter;

struct tt_agreement {
    const tt_team *team;
    uint64_t value;
    bool (*is_silent)(const void *context, int rank);
    const void *context;
    voter voters[];
};

/* ---- Votes. From the top bit down: committed, ranks left out, stage, digest. So each of a rank's
 * votes is greater than the last, even if it commits to an earlier view. ---- */

#define DIGEST_BITS 44
#define DIGEST_MASK ((UINT64_C(1) << DIGEST_BITS) - 1)
#define LEFT_OUT_SHIFT (DIGEST_BITS + 2)
#define COMMITTED_BIT (UINT64_C(1) << 63)

_Static_assert(TT_MAX_RANKS < COMMITTED_BIT >> LEFT_OUT_SHIFT, "a count of ranks fits");

static void cast(const tt_agreement *self, stage reached, view seen)
{
    uint64_t left_out = (uint64_t)(self->team->size - seen.size);
    uint64_t stage_bits = reached == COMMITTED ? COMMITTED_BIT : (uint64_t)reached << DIGEST_BITS;
    tt_votes_cast(self->team, stage_bits | left_out << LEFT_OUT_SHIFT | seen.digest, self->value);
}

static stage stage_of(uint64_t vote)
{
    return vote & COMMITTED_BIT ? COMMITTED : (stage)(vote >> DIGEST_BITS & 3);
}

static view view_of(const tt_agreement *self, uint64_t vote)
{
    return (view){self->team->size - (int)((vote & ~COMMITTED_BIT) >> LEFT_OUT_SHIFT),
                  vote & DIGEST_MASK};
}

/* ---- Views ---- */

/* Effects before their causes, so that whatever is read comes with the marks that it depends on. */
static void read_voters(tt_agreement *self)
{
    const tt_team *team = self->team;
    for (int rank = 0; rank < team->size; rank++) {
        voter *other = &self->voters[rank];
        other->state = tt_team_state(team, rank);
        other->marks = tt_votes_marks(team, rank);
        other->silent = self->is_silent(self->context, rank);
    }
    for (int rank = 0; rank < team->size; rank++)
        self->voters[rank].vote = tt_votes_latest(team, rank);
    for (int rank = 0; rank < team->size; rank++)
        self->voters[rank].marks |= tt_votes_marks(team, rank) & ~(unsigned)TT_MARK_RESIGNED;
}

static bool is_out(const voter *other)
{
    return other->marks || other->state >= TT_PEER_LEFT || other->silent;
}

static view current_view(const tt_agreement *self)
{
    view seen = {0};
    for (int rank = 0; rank < self->team->size; rank++) {
        if (!is_out(&self->voters[rank])) {
            seen.size++;
            seen.digest = tt_mix(seen.digest + (uint64_t)rank + 1) & DIGEST_MASK;
        }
    }
    return seen;
}

/* Adds the view's ranks that have not reached a stage for it, and says whether there are any. */
static bool find_laggards(const tt_agreement *self, stage due, view seen, tt_rank_set *laggards)
{
    bool any = false;
    for (int rank = 0; rank < self->team->size; rank++) {
        uint64_t vote = self->voters[rank].vote;
        bool has_reached = stage_of(vote) >= due &&
                           (due == TAKING_PART || view_of(self, vote).digest == seen.digest);
        if (!has_reached && !is_out(&self->voters[rank])) {
            tt_rank_set_add(laggards, rank);
            any = true;
        }
    }
    return any;
}

/* Adds the ranks outside the view that could still commit, and returns how many of them cannot be
 * expected to resign: a named rank does so as soon as the mark reaches it. */
static int find_outside_voters(const tt_agreement *self, tt_rank_set *outside)
{
    int unresponsive = 0;
    for (int rank = 0; rank < self->team->size; rank++) {
        const voter *other = &self->voters[rank];
        if (!is_out(other) || tt_peer_has_ended(other->state) || other->marks & TT_MARK_RESIGNED)
            continue;
        tt_rank_set_add(outside, rank);
        unresponsive += other->silent || other->state == TT_PEER_UNREACHABLE;
    }
    return unresponsive;
}

/* ---- Steps ---- */

static void vote_for(tt_agreement *self, view seen)
{
    for (int rank = 0; rank < self->team->size; rank++) {
        voter *other = &self->voters[rank];
        if (!is_out(other))
            other->last_view = seen.size;
        else if (!tt_peer_has_ended(other->state) && !other->marks)
            tt_votes_mark(self->team, rank, TT_MARK_SILENT);
    }
    cast(self, VOTED, seen);
}

/* Every view that this rank has voted for is made of the ranks whose last view was no larger. */
static tt_agreement_state commit(const tt_agreement *self, view chosen, tt_agreement_result *result)
{
    if (!tt_votes_commit(self->team))
        return TT_AGREEMENT_EXCLUDED;
    cast(self, COMMITTED, chosen);
    result->least_value = UINT64_MAX;
    for (int rank = 0; rank < self->team->size; rank++) {
        int last_view = self->voters[rank].last_view;
        if (last_view == 0 || last_view > chosen.size)
            continue;
        uint64_t value = tt_votes_value(self->team, rank);
        tt_rank_set_add(&result->ranks, rank);
        result->least_value = TT_MIN(result->least_value, value);
    }
    return TT_AGREEMENT_DECIDED;
}

/* A commit by a rank of the last view that this one voted for, or 0. */
static uint64_t binding_vote(const tt_agreement *self)
{
    int last_view = self->voters[self->team->rank].last_view;
    for (int rank = 0; rank < self->team->size && last_view > 0; rank++) {
        const voter *other = &self->voters[rank];
        if (stage_of(other->vote) == COMMITTED && other->last_view == last_view)
            return other->vote;
    }
    return 0;
}

/* Each vote is followed by a new reading, so a rank that has resigned goes no further. */
tt_agreement_state tt_agreement_advance(tt_agreement *agreement, tt_agreement_result *result)
{
    const voter *own = &agreement->voters[agreement->team->rank];
    for (;;) {
        *result = (tt_agreement_result){0};
        read_voters(agreement);
        view seen = current_view(agreement);
        uint64_t binding = binding_vote(agreement);
        stage reached = stage_of(own->vote);
        /* A rank that was wrongly reported dead is in no view, not even its own. */
        if (own->marks || tt_peer_has_ended(own->state))
            return TT_AGREEMENT_EXCLUDED;
        if (binding)
            return commit(agreement, view_of(agreement, binding), result);

        if (reached == ABSENT) {
            cast(agreement, TAKING_PART, (view){agreement->team->size});
        } else if (seen.size != own->last_view) {
            if (find_laggards(agreement, TAKING_PART, seen, &result->ranks))
                return TT_AGREEMENT_OPEN;
            int unresponsive = find_outside_voters(agreement, &result->ranks);
            if (tt_rank_set_count(&result->ranks) >= seen.size)
                return unresponsive >= seen.size ? TT_AGREEMENT_NO_MAJORITY : TT_AGREEMENT_OPEN;
            vote_for(agreement, seen);
        } else if (find_laggards(agreement, reached, seen, &result->ranks)) {
            return TT_AGREEMENT_OPEN;
        } else if (reached == VOTED) {
            cast(agreement, SURE, seen);
        } else {
            return commit(agreement, seen, result);
        }
    }
}

tt_agreement *tt_agreement_create(const tt_team *team, uint64_t value,
                                  bool (*is_silent)(const void *context, int rank),
                                  const void *context)
{
    tt_agreement *self = calloc(1, sizeof *self + (size_t)team->size * sizeof *self->voters);
    if (self)
        *self = (tt_agreement){team, value, is_silent, context};
    return self;
}
