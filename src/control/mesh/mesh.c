/* An mesh's life, and where each event goes. */
#include "control/mesh/state.h"

/* A survey costs every rank a note from each of the others, through each of its neighbours. */
#define MIN_PACE (100 * TT_MILLISECOND)
#define PACE_PER_RANK (250 * TT_MICROSECOND)
#define PULSE_INTERVAL_PER_WIRE TT_MILLISECOND
#define DEPARTURE_TIME (200 * TT_MILLISECOND)

static tt_mesh *overlay_of(tt_party *party)
{
    return (tt_mesh *)party;
}

static void connected(tt_party *party, tt_wire *wire)
{
    tt_mesh *self = overlay_of(party);
    if (!wire->dialled)
        wire->stage = (int)TT_MIN(wire->greeting.session, TT_FOR_HISTORY);
    if (self->departed || wire->rank >= party->ranks || wire->rank == self->team->rank)
        tt_wire_close(wire);
    else if (wire->stage == TT_FOR_NEWS)
        tt_neighbours_connected(self, wire);
    else if (!wire->dialled)
        tt_query_answer(self, wire);
}

static void heard(tt_party *party, tt_wire *wire, const tt_note *note)
{
    tt_mesh *self = overlay_of(party);
    wire->has_spoken = true;
    switch (note->type) {
    case TT_NOTE_FAULT:
        tt_team_raise(self->team, &note->fault);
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

static void ended(tt_party *party, tt_wire *wire, tt_dial_outcome verdict, const char *why)
{
    tt_mesh *self = overlay_of(party);
    if (wire->rank >= party->ranks)
        return;
    if (verdict == TT_DIAL_FAILED)
        tt_team_raise_own(self->team, TT_FAIL(TUTTI_ERR_SYSTEM, "%s", why));
    if (wire->stage == TT_FOR_NEWS)
        tt_neighbours_ended(self, wire, verdict);
    else
        tt_query_ended(self, wire);
}

static void tend(tt_party *party, int64_t elapsed)
{
    tt_mesh *self = overlay_of(party);
    if (self->departed)
        return;
    if (party->starved)
        tt_team_raise_own(self->team, tt_party_report_starving(party));
    tt_news_tell_fault(self);
    unsigned wishes = atomic_exchange_explicit(&self->wanted, 0, memory_order_relaxed);
    tt_survey_tend(self, wishes, elapsed);
    if (wishes & TT_WISH_CARDS)
        tt_query_tend(self);
    if (elapsed > 0)
        tt_neighbours_tend(self, elapsed);
}

static const tt_role role = {connected, heard, ended, tend, NULL};

tutti_status tt_mesh_open(const tt_credentials *credentials, uint64_t name, tt_mesh **mesh,
                          tt_contact *contact)
{
    tt_mesh *self = calloc(1, sizeof *self);
    if (!self)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    self->party = (tt_party){.role = &role, .credentials = *credentials, .holding = true};
    tt_switchboard_lock();
    tutti_status status = tt_party_listen(&self->party, name, 0, contact);
    tt_switchboard_unlock();
    if (status == TUTTI_OK)
        *mesh = self;
    else
        free(self);
    return status;
}

tutti_status tt_mesh_start(tt_mesh *mesh, const tt_team *team, bool all_listen)
{
    tt_peer *peers = calloc((size_t)team->size, sizeof *peers);
    if (!peers)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    tt_switchboard_lock();
    mesh->team = team;
    mesh->peers = peers;
    mesh->all_listen = all_listen;
    mesh->party.ranks = team->size;
    tutti_status status = tt_party_activate(&mesh->party);
    if (status == TUTTI_OK) {
        tt_neighbours_start(mesh);
        int64_t load = team->ranks_per_core;
        mesh->pace = TT_MAX(MIN_PACE, load * team->size * PACE_PER_RANK);
        mesh->pulse_interval =
            TT_MAX(MIN_PACE, load * mesh->neighbour_count * PULSE_INTERVAL_PER_WIRE);
        mesh->since_survey = mesh->pace;
        tt_party_hold(&mesh->party, false);
    }
    tt_switchboard_unlock();
    return status;
}

void tt_mesh_depart(tt_mesh *mesh, tt_peer_state state)
{
    const tt_team *team = mesh->team;
    tt_switchboard_lock();
    if (!mesh->departed) {
        tt_note note;
        tt_digest_own(mesh, true, &note);
        tt_news_flood(mesh, &note, -1, true);
        tt_fate fate = {tt_history_last(team->own), note.digest.blame, state};
        note = (tt_note){.type = TT_NOTE_FATE, .rank = team->rank, .fate = fate};
        tt_news_flood(mesh, &note, -1, true);
        mesh->departed = true;
        tt_party_hang_up(&mesh->party, DEPARTURE_TIME);
    }
    tt_switchboard_unlock();
}

void tt_mesh_close(tt_mesh *mesh)
{
    if (!mesh)
        return;
    tt_switchboard_lock();
    tt_party_end(&mesh->party);
    tt_switchboard_unlock();
    for (int rank = 0; rank < mesh->party.ranks; rank++) {
        free(mesh->peers[rank].card);
        free(mesh->peers[rank].device);
    }
    free(mesh->peers);
    free(mesh);
}

tt_wire *tt_mesh_dial(tt_mesh *mesh, int rank, tt_purpose purpose, int64_t timeout)
{
    const tt_team *team = mesh->team;
    tt_contact contact = tt_peer_contact(&team->peers[rank]);
    tt_greeting greeting = {.session = purpose, .rank = team->rank};
    tt_wire *wire = tt_wire_dial(&mesh->party, &contact, greeting, timeout);
    if (!wire) {
        tt_team_raise_own(team, TUTTI_ERR_SYSTEM);
        return NULL;
    }
    wire->rank = rank;
    wire->stage = (int)purpose;
    wire->needs_no_goodbye = true;
    return wire;
}

void tt_mesh_kick(tt_mesh *mesh)
{
    tt_party_kick(&mesh->party);
}

void tt_mesh_wish(tt_mesh *mesh, tt_wish wish)
{
    atomic_fetch_or_explicit(&mesh->wanted, wish, memory_order_relaxed);
    tt_mesh_kick(mesh);
}
