/* An overlay's life, and where each event goes. */
#include "control/mesh/state.h"

/* A survey costs every rank a note from each of the others, through each of its neighbours. */
#define MIN_PACE (100 * TT_MILLISECOND)
#define PACE_PER_RANK (250 * TT_MICROSECOND)
#define PULSE_INTERVAL_PER_WIRE TT_MILLISECOND
#define DEPARTURE_TIME (200 * TT_MILLISECOND)

static tt_overlay *overlay_of(tt_party *party)
{
    return (tt_overlay *)party;
}

static void connected(tt_party *party, tt_wire *wire)
{
    tt_overlay *self = overlay_of(party);
    if (!wire->dialled)
        wire->stage = (int)TT_MIN(wire->greeting.session, TT_FOR_HISTORY);
    if (self->departed || wire->rank >= party->ranks || wire->rank == self->roster->rank)
        tt_wire_close(wire);
    else if (wire->stage == TT_FOR_NEWS)
        tt_neighbours_connected(self, wire);
    else if (!wire->dialled)
        tt_query_answer(self, wire);
}

static void heard(tt_party *party, tt_wire *wire, const tt_note *note)
{
    tt_overlay *self = overlay_of(party);
    wire->has_spoken = true;
    switch (note->type) {
    case TT_NOTE_FAULT:
        tt_roster_raise(self->roster, &note->fault);
        tt_news_tell_fault(self);
        break;
    case TT_NOTE_DIGEST:
        tt_digest_hear(self, note, wire->rank);
        break;
    case TT_NOTE_CARD:
        tt_query_hear(self, wire, note);
        break;
    case TT_NOTE_LEVEL:
        self->peers[wire->rank].level = note->level;
        tt_neighbours_climb(self);
        break;
    case TT_NOTE_FATE:
        tt_news_fate(self, note, wire->rank);
        break;
    case TT_NOTE_MARKS:
        tt_news_marks(self, note->rank, note->marks, wire->rank);
        break;
    case TT_NOTE_VOTE:
        tt_news_vote(self, note->rank, &note->vote, wire->rank);
        break;
    default:
        break;
    }
}

static void ended(tt_party *party, tt_wire *wire, tt_dial_verdict verdict, const char *why)
{
    tt_overlay *self = overlay_of(party);
    if (wire->rank >= party->ranks)
        return;
    if (verdict == TT_DIAL_FAILED)
        tt_roster_raise_own(self->roster, TT_FAIL(TUTTI_ERR_SYSTEM, "%s", why));
    if (wire->stage == TT_FOR_NEWS)
        tt_neighbours_ended(self, wire, verdict);
    else
        tt_query_ended(self, wire);
}

static void tend(tt_party *party, int64_t elapsed)
{
    tt_overlay *self = overlay_of(party);
    if (self->departed)
        return;
    if (party->starved)
        tt_roster_raise_own(self->roster, tt_party_report_starving(party));
    tt_news_tell_fault(self);
    unsigned wishes = atomic_exchange_explicit(&self->wanted, 0, memory_order_relaxed);
    tt_survey_tend(self, wishes, elapsed);
    if (wishes & TT_WISH_CARDS)
        tt_query_tend(self);
    if (elapsed > 0)
        tt_neighbours_tend(self, elapsed);
}

static const tt_role role = {connected, heard, ended, tend, NULL};

tutti_status tt_overlay_open(const tt_credentials *credentials, uint64_t name, tt_overlay **overlay,
                             tt_contact *contact)
{
    tt_overlay *self = calloc(1, sizeof *self);
    if (!self)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    self->party = (tt_party){.role = &role, .credentials = *credentials, .holding = true};
    tt_switchboard_lock();
    tutti_status status = tt_party_listen(&self->party, name, 0, contact);
    tt_switchboard_unlock();
    if (status == TUTTI_OK)
        *overlay = self;
    else
        free(self);
    return status;
}

tutti_status tt_overlay_start(tt_overlay *overlay, const tt_roster *roster, bool all_listen)
{
    tt_peer *peers = calloc((size_t)roster->size, sizeof *peers);
    if (!peers)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    tt_switchboard_lock();
    overlay->roster = roster;
    overlay->peers = peers;
    overlay->all_listen = all_listen;
    overlay->party.ranks = roster->size;
    tutti_status status = tt_party_activate(&overlay->party);
    if (status == TUTTI_OK) {
        tt_neighbours_start(overlay);
        int64_t load = roster->ranks_per_core;
        overlay->pace = TT_MAX(MIN_PACE, load * roster->size * PACE_PER_RANK);
        overlay->pulse_interval =
            TT_MAX(MIN_PACE, load * overlay->neighbour_count * PULSE_INTERVAL_PER_WIRE);
        overlay->since_survey = overlay->pace;
        tt_party_hold(&overlay->party, false);
    }
    tt_switchboard_unlock();
    return status;
}

void tt_overlay_depart(tt_overlay *overlay, tt_seat_state state)
{
    const tt_roster *roster = overlay->roster;
    tt_switchboard_lock();
    if (!overlay->departed) {
        tt_note note;
        tt_digest_own(overlay, true, &note);
        tt_news_flood(overlay, &note, -1, true);
        tt_fate fate = {tt_history_last(roster->own), note.digest.blame, state};
        note = (tt_note){.type = TT_NOTE_FATE, .rank = roster->rank, .fate = fate};
        tt_news_flood(overlay, &note, -1, true);
        overlay->departed = true;
        tt_party_hang_up(&overlay->party, DEPARTURE_TIME);
    }
    tt_switchboard_unlock();
}

void tt_overlay_close(tt_overlay *overlay)
{
    if (!overlay)
        return;
    tt_switchboard_lock();
    tt_party_end(&overlay->party);
    tt_switchboard_unlock();
    for (int rank = 0; rank < overlay->party.ranks; rank++) {
        free(overlay->peers[rank].card);
        free(overlay->peers[rank].device);
    }
    free(overlay->peers);
    free(overlay);
}

tt_wire *tt_overlay_dial(tt_overlay *overlay, int rank, tt_purpose purpose, int64_t timeout)
{
    const tt_roster *roster = overlay->roster;
    tt_contact contact = tt_member_contact(&roster->members[rank]);
    tt_greeting greeting = {.session = purpose, .rank = roster->rank};
    tt_wire *wire = tt_wire_dial(&overlay->party, &contact, greeting, timeout);
    if (!wire) {
        tt_roster_raise_own(roster, TUTTI_ERR_SYSTEM);
        return NULL;
    }
    wire->rank = rank;
    wire->stage = (int)purpose;
    wire->needs_no_goodbye = true;
    return wire;
}

void tt_overlay_kick(tt_overlay *overlay)
{
    tt_party_kick(&overlay->party);
}

void tt_overlay_wish(tt_overlay *overlay, tt_wish wish)
{
    atomic_fetch_or_explicit(&overlay->wanted, wish, memory_order_relaxed);
    tt_overlay_kick(overlay);
}
