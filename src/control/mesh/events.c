/* Facts that every rank must learn: the fault, who has gone, who is excluded, and votes. A rank
 * passes each on when it first hears it, in the order in which it did, so that nobody learns of an
 * event before its causes. */
#include "control/mesh/state.h"
#include "control/waiter.h"

static void send_to_all(tt_overlay *overlay, const tt_note *note, int except, bool urgent)
{
    TT_EACH_WIRE(wire, &overlay->party)
    if (tt_wire_carries_news(wire) && wire->rank != except)
        (urgent ? tt_wire_send : tt_wire_post)(wire, note);
}

static tt_note fault_note(const tt_overlay *overlay)
{
    return (tt_note){.type = TT_NOTE_FAULT, .fault = *tt_roster_fault(overlay->roster)};
}

void tt_news_tell_fault(tt_overlay *overlay)
{
    if (overlay->told_fault || !tt_roster_failed(overlay->roster))
        return;
    overlay->told_fault = true;
    tt_note note = fault_note(overlay);
    send_to_all(overlay, &note, -1, true);
}

void tt_news_flood(tt_overlay *overlay, const tt_note *note, int except, bool urgent)
{
    tt_news_tell_fault(overlay);
    send_to_all(overlay, note, except, urgent);
}

static void wake(const tt_overlay *overlay)
{
    tt_wake(overlay->roster, overlay->roster->rank);
}

static void hang_up_on(tt_overlay *overlay, int rank)
{
    TT_EACH_WIRE(wire, &overlay->party)
    {
        /* What it has sent may still hold news that nobody else has. */
        if (wire->rank != rank || !wire->dialled)
            continue;
        if (wire->stage != TT_FOR_NEWS)
            tt_query_ended(overlay, wire);
        tt_wire_close(wire);
    }
    overlay->peers[rank].out = NULL;
}

static bool is_news(const tt_overlay *overlay, int rank, tt_seat_state state)
{
    const tt_peer *peer = &overlay->peers[rank];
    return rank != overlay->roster->rank && !tt_peer_has_ended(peer) && peer->state != state;
}

void tt_news_fate(tt_overlay *overlay, const tt_note *note, int from)
{
    const tt_roster *roster = overlay->roster;
    tt_seat_state state = (tt_seat_state)note->fate.state;
    bool in_good_order = state < TT_SEAT_DEAD;
    int rank = note->rank;
    if (!is_news(overlay, rank, state))
        return;
    overlay->peers[rank].state = (uint8_t)state;
    if (state != TT_SEAT_VANISHED)
        hang_up_on(overlay, rank);
    if (!tt_roster_is_local(roster, rank) && in_good_order) {
        tt_mirror_last_call(roster, rank, &note->fate.last);
        /* Relaxed: the state releases it. */
        atomic_store_explicit(&roster->seats[rank].blame, note->fate.blame, memory_order_relaxed);
    }
    if (!tt_roster_is_local(roster, rank) || state == TT_SEAT_DEAD)
        tt_roster_mark_gone(roster, rank, state);
    /* When a job ends, all ranks leave at once. */
    tt_news_flood(overlay, note, from, !in_good_order);
    tt_neighbours_climb(overlay);
    wake(overlay);
}

void tt_news_report_loss(tt_overlay *overlay, int rank, tt_seat_state state)
{
    if (is_news(overlay, rank, state))
        tt_news_fate(overlay, &(tt_note){.type = TT_NOTE_FATE, .rank = rank, .fate.state = state},
                     -1);
}

void tt_news_marks(tt_overlay *overlay, int rank, unsigned marks, int from)
{
    tt_peer *peer = &overlay->peers[rank];
    if ((marks & ~peer->marks) == 0)
        return;
    if (rank == overlay->roster->rank && peer->vote.stage != TT_VOTE_FINAL) {
        marks |= TT_MARK_RESIGNED;
        from = -1;
    }
    peer->marks |= (uint8_t)marks;
    /* Sequentially consistent, as all of a shrink. */
    atomic_store(&overlay->roster->seats[rank].excluded, 1);
    tt_news_flood(overlay, &(tt_note){.type = TT_NOTE_MARKS, .rank = rank, .marks = peer->marks},
                  from, true);
    wake(overlay);
}

void tt_news_vote(tt_overlay *overlay, int rank, const tt_vote *vote, int from)
{
    const tt_roster *roster = overlay->roster;
    tt_peer *peer = &overlay->peers[rank];
    if (vote->serial <= peer->vote.serial)
        return;
    if (peer->vote.serial == 0 && !tt_roster_is_local(roster, rank)) {
        tt_mirror_last_call(roster, rank, &vote->last);
        atomic_store(&roster->seats[rank].shrink_round, 1);
    }
    peer->vote = *vote;
    tt_news_flood(overlay, &(tt_note){.type = TT_NOTE_VOTE, .rank = rank, .vote = *vote}, from,
                  true);
    wake(overlay);
}

/* The order keeps causes first: an exclusion, the vote that rests on it, the voter's end. */
static void retell(const tt_overlay *overlay, tt_wire *wire, tt_note *note)
{
    const tt_roster *roster = overlay->roster;
    for (int pass = 0; pass < 4; pass++) {
        for (note->rank = 0; note->rank < roster->size; note->rank++) {
            const tt_peer *peer = &overlay->peers[note->rank];
            const tt_seat *seat = &roster->seats[note->rank];
            if ((pass == 0 || pass == 2) && peer->marks) {
                note->type = TT_NOTE_MARKS;
                note->marks = (uint8_t)(pass ? peer->marks : peer->marks & ~TT_MARK_RESIGNED);
            } else if (pass == 1 && peer->vote.serial) {
                note->type = TT_NOTE_VOTE;
                note->vote = peer->vote;
            } else if (pass == 3 && peer->state >= TT_SEAT_LEFT) {
                note->type = TT_NOTE_FATE;
                note->fate = (tt_fate){tt_history_last(seat), seat->blame, peer->state};
            } else {
                continue;
            }
            tt_wire_send(wire, note);
        }
    }
}

void tt_news_catch_up(tt_overlay *overlay, tt_wire *wire)
{
    tt_note note;
    tt_digest_own(overlay, false, &note);
    tt_wire_send(wire, &note);
    if (overlay->told_fault) {
        note = fault_note(overlay);
        tt_wire_send(wire, &note);
    }
    tt_news_tell_fault(overlay);
    note.type = TT_NOTE_LEVEL;
    note.level = tt_overlay_own(overlay)->level;
    tt_wire_send(wire, &note);
    tt_query_send_card(overlay, wire);
    retell(overlay, wire, &note);
}
