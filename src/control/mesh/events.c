/* Facts that every rank must learn: the fault, who has gone, who is excluded, and votes. A rank
 * passes each on when it first hears it, in the order in which it did, so that nobody learns of an
 * event before its causes. */
#include "control/mesh/state.h"
#include "control/waiter.h"

static void send_to_all(tt_mesh *mesh, const tt_note *note, int except, bool urgent)
{
    TT_EACH_WIRE(wire, &mesh->party)
    if (tt_wire_carries_news(wire) && wire->rank != except)
        (urgent ? tt_wire_send : tt_wire_post)(wire, note);
}

static tt_note fault_note(const tt_mesh *mesh)
{
    return (tt_note){.type = TT_NOTE_FAULT, .fault = *tt_team_fault(mesh->team)};
}

void tt_news_tell_fault(tt_mesh *mesh)
{
    if (mesh->told_fault || !tt_team_failed(mesh->team))
        return;
    mesh->told_fault = true;
    tt_note note = fault_note(mesh);
    send_to_all(mesh, &note, -1, true);
}

void tt_news_flood(tt_mesh *mesh, const tt_note *note, int except, bool urgent)
{
    tt_news_tell_fault(mesh);
    send_to_all(mesh, note, except, urgent);
}

static void wake(const tt_mesh *mesh)
{
    tt_wake(mesh->team, mesh->team->rank);
}

static void hang_up_on(tt_mesh *mesh, int rank)
{
    TT_EACH_WIRE(wire, &mesh->party)
    {
        /* What it has sent may still hold news that nobody else has. */
        if (wire->rank != rank || !wire->dialled)
            continue;
        if (wire->stage != TT_FOR_NEWS)
            tt_query_ended(mesh, wire);
        tt_wire_close(wire);
    }
    mesh->peers[rank].out = NULL;
}

static bool is_news(const tt_mesh *mesh, int rank, tt_peer_state state)
{
    const tt_peer *peer = &mesh->peers[rank];
    return rank != mesh->team->rank && !tt_peer_has_ended(peer) && peer->state != state;
}

void tt_news_fate(tt_mesh *mesh, const tt_note *note, int from)
{
    const tt_team *team = mesh->team;
    tt_peer_state state = (tt_peer_state)note->fate.state;
    bool in_good_order = state < TT_PEER_DEAD;
    int rank = note->rank;
    if (!is_news(mesh, rank, state))
        return;
    mesh->peers[rank].state = (uint8_t)state;
    if (state != TT_PEER_UNREACHABLE)
        hang_up_on(mesh, rank);
    if (!tt_team_is_local(team, rank) && in_good_order) {
        tt_mirror_last_call(team, rank, &note->fate.last);
        /* Relaxed: the state releases it. */
        atomic_store_explicit(&team->states[rank].blame, note->fate.blame, memory_order_relaxed);
    }
    if (!tt_team_is_local(team, rank) || state == TT_PEER_DEAD)
        tt_team_mark_gone(team, rank, state);
    /* When a job ends, all ranks leave at once. */
    tt_news_flood(mesh, note, from, !in_good_order);
    tt_neighbours_climb(mesh);
    wake(mesh);
}

void tt_news_report_loss(tt_mesh *mesh, int rank, tt_peer_state state)
{
    if (is_news(mesh, rank, state))
        tt_news_fate(mesh, &(tt_note){.type = TT_NOTE_FATE, .rank = rank, .fate.state = state}, -1);
}

void tt_news_marks(tt_mesh *mesh, int rank, unsigned marks, int from)
{
    tt_peer *peer = &mesh->peers[rank];
    if ((marks & ~peer->marks) == 0)
        return;
    if (rank == mesh->team->rank && peer->vote.stage != TT_VOTE_FINAL) {
        marks |= TT_MARK_RESIGNED;
        from = -1;
    }
    peer->marks |= (uint8_t)marks;
    /* Sequentially consistent, as all of a shrink. */
    atomic_store(&mesh->team->states[rank].excluded, 1);
    tt_news_flood(mesh, &(tt_note){.type = TT_NOTE_MARKS, .rank = rank, .marks = peer->marks}, from,
                  true);
    wake(mesh);
}

void tt_news_vote(tt_mesh *mesh, int rank, const tt_vote *vote, int from)
{
    const tt_team *team = mesh->team;
    tt_peer *peer = &mesh->peers[rank];
    if (vote->serial <= peer->vote.serial)
        return;
    if (peer->vote.serial == 0 && !tt_team_is_local(team, rank)) {
        tt_mirror_last_call(team, rank, &vote->last);
        atomic_store(&team->states[rank].shrink_round, 1);
    }
    peer->vote = *vote;
    tt_news_flood(mesh, &(tt_note){.type = TT_NOTE_VOTE, .rank = rank, .vote = *vote}, from, true);
    wake(mesh);
}

/* The order keeps causes first: an exclusion, the vote that rests on it, the voter's end. */
static void retell(const tt_mesh *mesh, tt_wire *wire, tt_note *note)
{
    const tt_team *team = mesh->team;
    for (int pass = 0; pass < 4; pass++) {
        for (note->rank = 0; note->rank < team->size; note->rank++) {
            const tt_peer *peer = &mesh->peers[note->rank];
            const tt_rank_state *seat = &team->states[note->rank];
            if ((pass == 0 || pass == 2) && peer->marks) {
                note->type = TT_NOTE_MARKS;
                note->marks = (uint8_t)(pass ? peer->marks : peer->marks & ~TT_MARK_RESIGNED);
            } else if (pass == 1 && peer->vote.serial) {
                note->type = TT_NOTE_VOTE;
                note->vote = peer->vote;
            } else if (pass == 3 && peer->state >= TT_PEER_LEFT) {
                note->type = TT_NOTE_FATE;
                note->fate = (tt_fate){tt_history_last(seat), seat->blame, peer->state};
            } else {
                continue;
            }
            tt_wire_send(wire, note);
        }
    }
}

void tt_news_catch_up(tt_mesh *mesh, tt_wire *wire)
{
    tt_note note;
    tt_digest_own(mesh, false, &note);
    tt_wire_send(wire, &note);
    if (mesh->told_fault) {
        note = fault_note(mesh);
        tt_wire_send(wire, &note);
    }
    tt_news_tell_fault(mesh);
    note.type = TT_NOTE_LEVEL;
    note.level = tt_mesh_own(mesh)->level;
    tt_wire_send(wire, &note);
    tt_query_send_card(mesh, wire);
    retell(mesh, wire, &note);
}
