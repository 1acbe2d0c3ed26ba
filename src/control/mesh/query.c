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

static void keep(tt_overlay *overlay, _Atomic(unsigned char *) *place, const void *bytes,
                 size_t count)
{
    if (load(place))
        return;
    unsigned char *copy = malloc(count);
    if (copy)
        atomic_store_explicit(place, memcpy(copy, bytes, count), memory_order_release);
    else
        overlay->party.starved = true;
}

void tt_query_send_card(const tt_overlay *overlay, tt_wire *wire)
{
    const tt_roster *roster = overlay->roster;
    const unsigned char *card = load(&tt_overlay_own(overlay)->card);
    const unsigned char *device = tt_roster_device(roster, roster->rank);
    if (!card && wire->stage != TT_FOR_HISTORY)
        return;
    tt_note note = {.type = TT_NOTE_CARD,
                    .rank = roster->rank,
                    .card = {.has_card = card != NULL, .has_device = device != NULL}};
    if (card)
        memcpy(note.card.bytes, card, sizeof note.card.bytes);
    if (device)
        memcpy(note.card.device, device, sizeof note.card.device);
    tt_wire_send(wire, &note);
    if (wire->stage != TT_FOR_NEWS)
        tt_wire_close(wire);
}

void tt_query_answer(tt_overlay *overlay, tt_wire *wire)
{
    wire->needs_no_goodbye = true;
    if (wire->stage == TT_FOR_HISTORY) {
        tt_note note;
        tt_digest_own(overlay, true, &note);
        tt_wire_send(wire, &note);
    }
    tt_query_send_card(overlay, wire);
}

void tt_query_hear(tt_overlay *overlay, const tt_wire *wire, const tt_note *note)
{
    tt_peer *peer = &overlay->peers[wire->rank];
    if (note->card.has_card)
        keep(overlay, &peer->card, note->card.bytes, sizeof note->card.bytes);
    if (note->card.has_device)
        keep(overlay, &peer->device, note->card.device, sizeof note->card.device);
    if (atomic_load_explicit(&peer->wants_card, memory_order_relaxed))
        tt_wake_sleeper(overlay->roster, overlay->roster->rank);
}

void tt_query_ended(tt_overlay *overlay, const tt_wire *wire)
{
    tt_peer *peer = &overlay->peers[wire->rank];
    if (wire->dialled && wire->stage == TT_FOR_HISTORY) {
        peer->answers++;
        tt_switchboard_notify();
    } else if (wire->dialled) {
        peer->queried = false;
        overlay->queries--;
        /* Others may be waiting their turn. One that failed is tried again at the next tick. */
        atomic_fetch_or_explicit(&overlay->wanted, TT_WISH_CARDS, memory_order_relaxed);
        if (wire->has_spoken)
            tt_overlay_kick(overlay);
    }
}

void tt_query_tend(tt_overlay *overlay)
{
    const tt_roster *roster = overlay->roster;
    for (int step = 1; step < roster->size && overlay->queries < MAX_QUERIES; step++) {
        int rank = (roster->rank + step) % roster->size;
        tt_peer *peer = &overlay->peers[rank];
        if (!atomic_load_explicit(&peer->wants_card, memory_order_relaxed) || load(&peer->card) ||
            peer->queried || peer->reached || tt_peer_has_ended(peer) || tt_roster_failed(roster))
            continue;
        peer->queried = tt_overlay_dial(overlay, rank, TT_FOR_CARD, 0) != NULL;
        overlay->queries += peer->queried;
    }
}

void tt_overlay_publish_card(tt_overlay *overlay, const void *card, size_t bytes)
{
    unsigned char padded[TT_CARD_BYTES] = {0};
    memcpy(padded, card, bytes);
    tt_switchboard_lock();
    keep(overlay, &tt_overlay_own(overlay)->card, padded, sizeof padded);
    TT_EACH_WIRE(wire, &overlay->party)
    if (wire->connected && wire->dialled == (wire->stage == TT_FOR_NEWS))
        tt_query_send_card(overlay, wire);
    tt_switchboard_unlock();
}

const void *tt_overlay_card(tt_overlay *overlay, int rank)
{
    tt_peer *peer = &overlay->peers[rank];
    const unsigned char *card = load(&peer->card);
    if (!card && !atomic_exchange_explicit(&peer->wants_card, true, memory_order_relaxed))
        tt_overlay_wish(overlay, TT_WISH_CARDS);
    return card;
}

const unsigned char *tt_overlay_device(const tt_overlay *overlay, int rank)
{
    const tt_member *member = &overlay->roster->members[rank];
    return member->has_device ? member->device : load(&overlay->peers[rank].device);
}

void tt_overlay_refresh(tt_overlay *overlay, int rank)
{
    const tt_peer *peer = &overlay->peers[rank];
    int64_t deadline = tt_now() + REFRESH_TIME;
    tt_switchboard_lock();
    uint32_t answers = peer->answers;
    tt_wire *wire = overlay->departed || peer->state >= TT_SEAT_LEFT
                        ? NULL
                        : tt_overlay_dial(overlay, rank, TT_FOR_HISTORY, REFRESH_TIME);
    while (wire && peer->answers == answers && tt_switchboard_wait(deadline))
        continue;
    tt_switchboard_unlock();
}
