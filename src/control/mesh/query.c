/* Cards, devices and whole histories. Neighbours are sent a rank's card; anybody else dials it,
 * gets the answer, and hangs up. */
#include "control/mesh/state.h"
#include "control/waiter.h"

#define MAX_QUERIES 8
#define REFRESH_TIME (500 * TT_MILLISECOND)

static unsigned char *load(_Atomic(unsigned char *) const *place)
{
    return atomic_load_explicit(place, memory_order_acquire);
}

static void keep(tt_mesh *mesh, _Atomic(unsigned char *) *place, const void *bytes, size_t count)
{
    if (load(place))
        return;
    unsigned char *copy = malloc(count);
    if (copy)
        atomic_store_explicit(place, memcpy(copy, bytes, count), memory_order_release);
    else
        mesh->party.starved = true;
}

void tt_query_send_card(const tt_mesh *mesh, tt_wire *wire)
{
    const tt_team *team = mesh->team;
    const unsigned char *card = load(&tt_mesh_own(mesh)->card);
    const unsigned char *device = tt_team_device(team, team->rank);
    if (!card && wire->stage != TT_FOR_HISTORY)
        return;
    tt_note note = {.type = TT_NOTE_CARD,
                    .rank = team->rank,
                    .card = {.has_card = card != NULL, .has_device = device != NULL}};
    if (card)
        memcpy(note.card.bytes, card, sizeof note.card.bytes);
    if (device)
        memcpy(note.card.device, device, sizeof note.card.device);
    tt_wire_send(wire, &note);
    if (wire->stage != TT_FOR_NEWS)
        tt_wire_close(wire);
}

void tt_query_answer(tt_mesh *mesh, tt_wire *wire)
{
    wire->needs_no_goodbye = true;
    if (wire->stage == TT_FOR_HISTORY) {
        tt_note note;
        tt_digest_own(mesh, true, &note);
        tt_wire_send(wire, &note);
    }
    tt_query_send_card(mesh, wire);
}

void tt_query_hear(tt_mesh *mesh, const tt_wire *wire, const tt_note *note)
{
    tt_peer *peer = &mesh->peers[wire->rank];
    if (note->card.has_card)
        keep(mesh, &peer->card, note->card.bytes, sizeof note->card.bytes);
    if (note->card.has_device)
        keep(mesh, &peer->device, note->card.device, sizeof note->card.device);
    if (atomic_load_explicit(&peer->wants_card, memory_order_relaxed))
        tt_wake_sleeper(mesh->team, mesh->team->rank);
}

void tt_query_ended(tt_mesh *mesh, const tt_wire *wire)
{
    tt_peer *peer = &mesh->peers[wire->rank];
    if (wire->dialled && wire->stage == TT_FOR_HISTORY) {
        peer->answers++;
        tt_switchboard_notify();
    } else if (wire->dialled) {
        peer->queried = false;
        mesh->queries--;
        /* Others may be waiting their turn. One that failed is tried again at the next tick. */
        atomic_fetch_or_explicit(&mesh->wanted, TT_WISH_CARDS, memory_order_relaxed);
        if (wire->has_spoken)
            tt_mesh_kick(mesh);
    }
}

void tt_query_tend(tt_mesh *mesh)
{
    const tt_team *team = mesh->team;
    for (int step = 1; step < team->size && mesh->queries < MAX_QUERIES; step++) {
        int rank = (team->rank + step) % team->size;
        tt_peer *peer = &mesh->peers[rank];
        if (!atomic_load_explicit(&peer->wants_card, memory_order_relaxed) || load(&peer->card) ||
            peer->queried || peer->reached || tt_peer_has_ended(peer) || tt_team_failed(team))
            continue;
        peer->queried = tt_mesh_dial(mesh, rank, TT_FOR_CARD, 0) != NULL;
        mesh->queries += peer->queried;
    }
}

void tt_mesh_publish_address(tt_mesh *mesh, const void *card, size_t bytes)
{
    unsigned char padded[TT_ADDRESS_BYTES] = {0};
    memcpy(padded, card, bytes);
    tt_switchboard_lock();
    keep(mesh, &tt_mesh_own(mesh)->card, padded, sizeof padded);
    TT_EACH_WIRE(wire, &mesh->party)
    if (wire->connected && wire->dialled == (wire->stage == TT_FOR_NEWS))
        tt_query_send_card(mesh, wire);
    tt_switchboard_unlock();
}

const void *tt_mesh_address(tt_mesh *mesh, int rank)
{
    tt_peer *peer = &mesh->peers[rank];
    const unsigned char *card = load(&peer->card);
    if (!card && !atomic_exchange_explicit(&peer->wants_card, true, memory_order_relaxed))
        tt_mesh_wish(mesh, TT_WISH_CARDS);
    return card;
}

const unsigned char *tt_mesh_device(const tt_mesh *mesh, int rank)
{
    const tt_peer_info *member = &mesh->team->peers[rank];
    return member->has_device ? member->device : load(&mesh->peers[rank].device);
}

void tt_mesh_refresh(tt_mesh *mesh, int rank)
{
    const tt_peer *peer = &mesh->peers[rank];
    int64_t deadline = tt_now() + REFRESH_TIME;
    tt_switchboard_lock();
    uint32_t answers = peer->answers;
    tt_wire *wire = mesh->departed || peer->state >= TT_PEER_LEFT
                        ? NULL
                        : tt_mesh_dial(mesh, rank, TT_FOR_HISTORY, REFRESH_TIME);
    while (wire && peer->answers == answers && tt_switchboard_wait(deadline))
        continue;
    tt_switchboard_unlock();
}
