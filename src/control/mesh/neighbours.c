/* Whom a rank keeps wires to: the ranks 1, 2, 8, 32, ... before and after it, and, past any that
 * are lost, the next on each side. A pair of neighbours has a wire each way. */
#include "control/mesh/state.h"

#define DIAL_TIMEOUT (5 * TT_SECOND)
#define LINK_MOMENT (20 * TT_MILLISECOND)
/* How many ranks in a row that do not answer are dialled at once. */
#define MAX_DETOUR 8

_Static_assert(TT_MAX_RANKS <= 1 << (TT_MAX_NEIGHBOURS - 4), "two neighbours for each distance");

static int rank_at(const tt_roster *roster, int distance)
{
    return (roster->rank + distance + roster->size) % roster->size;
}

static void call(tt_overlay *overlay, int rank)
{
    tt_peer *peer = &overlay->peers[rank];
    peer->is_neighbour = true;
    if (peer->out || peer->pause > 0 || tt_peer_has_ended(peer))
        return;
    bool may_be_late = !overlay->all_listen && !peer->listens;
    peer->out = tt_overlay_dial(overlay, rank, TT_FOR_NEWS, may_be_late ? 0 : DIAL_TIMEOUT);
}

void tt_neighbours_start(tt_overlay *overlay)
{
    const tt_roster *roster = overlay->roster;
    /* No rank is more than two steps of each length away, and one of the shortest. */
    overlay->last_level = 2;
    for (int step = 1; step < roster->size; step *= step == 1 ? 2 : 4) {
        overlay->last_level += step > 1 && roster->size > 5 ? 2 : 0;
        for (int side = -1; side <= 1; side += 2) {
            int rank = rank_at(roster, side * step);
            if (!overlay->peers[rank].is_neighbour)
                overlay->neighbours[overlay->neighbour_count++] = rank;
            call(overlay, rank);
        }
    }
}

bool tt_overlay_is_silent(const tt_overlay *overlay, int rank)
{
    int64_t limit = overlay->roster->own->settings.peer_timeout;
    return limit != 0 && tt_overlay_silence(overlay, rank) >= limit + TT_CONTROL_TICK;
}

static bool is_lost(const tt_overlay *overlay, int rank)
{
    return overlay->peers[rank].state >= TT_SEAT_LEFT || tt_overlay_is_silent(overlay, rank);
}

/* From now on, a rank that refuses a call has gone. When ranks leave together, each may miss the
 * others' last words, and then nothing else tells. */
static void expect_all_to_listen(tt_overlay *overlay)
{
    if (overlay->all_listen)
        return;
    overlay->all_listen = true;
    TT_EACH_WIRE(wire, &overlay->party)
    {
        if (tt_wire_carries_news(wire) && !wire->connected) {
            overlay->peers[wire->rank].out = NULL;
            tt_wire_close(wire);
        }
    }
}

/* A rank is at level 1 once it has reached its neighbours, and at level k + 1 once they are all at
 * level k. So at the last level it knows that every rank has reached its own. */
void tt_neighbours_climb(tt_overlay *overlay)
{
    tt_peer *own = tt_overlay_own(overlay);
    int level = overlay->last_level;
    for (int i = 0; i < overlay->neighbour_count && own->level < level; i++) {
        const tt_peer *peer = &overlay->peers[overlay->neighbours[i]];
        if (!is_lost(overlay, overlay->neighbours[i]))
            level = TT_MIN(level, peer->reached ? peer->level + 1 : 0);
    }
    if (level <= own->level)
        return;
    own->level = (uint8_t)level;
    tt_news_flood(overlay, &(tt_note){.type = TT_NOTE_LEVEL, .level = own->level}, -1, true);
    if (level < overlay->last_level)
        return;
    if (!tt_roster_failed(overlay->roster))
        expect_all_to_listen(overlay);
    tt_switchboard_notify();
}

void tt_neighbours_connected(tt_overlay *overlay, tt_wire *wire)
{
    tt_peer *peer = &overlay->peers[wire->rank];
    peer->listens = true;
    peer->refused = false;
    wire->needs_no_goodbye = true;
    if (wire->dialled) {
        peer->reached = true;
        tt_news_catch_up(overlay, wire);
        tt_neighbours_climb(overlay);
    } else {
        call(overlay, wire->rank);
    }
}

void tt_neighbours_ended(tt_overlay *overlay, tt_wire *wire, tt_dial_verdict verdict)
{
    tt_peer *peer = &overlay->peers[wire->rank];
    if (wire->dialled) {
        peer->out = NULL;
        peer->refused = verdict == TT_DIAL_REFUSED;
        /* Its last words, which come by the other wire, mostly make a second dial needless. */
        peer->pause = peer->state == TT_SEAT_VANISHED ? DIAL_TIMEOUT : 2 * TT_CONTROL_TICK;
    } else if (wire->has_spoken && wire->ended_in_order) {
        tt_news_report_loss(overlay, wire->rank, TT_SEAT_DEAD);
    }
}

static void close_ring(tt_overlay *overlay, int side)
{
    const tt_roster *roster = overlay->roster;
    for (int step = 1, doubtful = 0; step < roster->size && doubtful < MAX_DETOUR; step++) {
        int rank = rank_at(roster, side * step);
        if (overlay->peers[rank].state >= TT_SEAT_LEFT)
            continue;
        overlay->peers[rank].is_neighbour = true;
        if (tt_overlay_silence(overlay, rank) < TT_OVERDUE)
            return;
        doubtful++;
    }
}

void tt_neighbours_tend(tt_overlay *overlay, int64_t elapsed)
{
    const tt_roster *roster = overlay->roster;
    close_ring(overlay, -1);
    close_ring(overlay, 1);
    for (int rank = 0; rank < roster->size; rank++) {
        tt_peer *peer = &overlay->peers[rank];
        if (tt_roster_is_local(roster, rank) && tt_roster_state(roster, rank) == TT_SEAT_DEAD)
            tt_news_report_loss(overlay, rank, TT_SEAT_DEAD);
        if (peer->refused && tt_overlay_silence(overlay, rank) >= TT_OVERDUE)
            tt_news_report_loss(overlay, rank, TT_SEAT_VANISHED);
        if (peer->is_neighbour) {
            peer->pause -= elapsed;
            call(overlay, rank);
        }
    }
    tt_neighbours_climb(overlay);
}

bool tt_overlay_await_links(tt_overlay *overlay)
{
    const tt_peer *own = tt_overlay_own(overlay);
    int64_t deadline = tt_now() + LINK_MOMENT;
    tt_switchboard_lock();
    while (own->level < overlay->last_level && tt_switchboard_wait(deadline))
        continue;
    bool linked = own->level == overlay->last_level;
    tt_switchboard_unlock();
    return linked;
}

int tt_overlay_next_unreached(tt_overlay *overlay, int from)
{
    int next = -1;
    tt_switchboard_lock();
    for (int i = 0; i < overlay->neighbour_count; i++) {
        int rank = overlay->neighbours[i];
        const tt_peer *peer = &overlay->peers[rank];
        if (rank >= from && (next < 0 || rank < next) && !peer->reached &&
            peer->state < TT_SEAT_LEFT)
            next = rank;
    }
    tt_switchboard_unlock();
    return next;
}

bool tt_overlay_has_dropout(tt_overlay *overlay)
{
    bool found = false;
    tt_switchboard_lock();
    for (int i = 0; i < overlay->neighbour_count; i++) {
        const tt_peer *peer = &overlay->peers[overlay->neighbours[i]];
        found |= peer->state == TT_SEAT_VANISHED && peer->level == 0;
    }
    tt_switchboard_unlock();
    return found;
}

void tt_overlay_describe_tries(tt_overlay *overlay, int rank, tt_text *text)
{
    char tries[TT_ERROR_BYTES / 2] = "";
    tt_switchboard_lock();
    const tt_wire *wire = overlay->peers[rank].out;
    if (wire && wire->dial)
        tt_dial_describe(wire->dial, tries, sizeof tries);
    tt_switchboard_unlock();
    tt_contact contact = tt_member_contact(&overlay->roster->members[rank]);
    if (tries[0])
        tt_text_add(text, "%s", tries);
    else
        tt_text_add(text, "tried %s", tt_contact_describe(&contact, tries));
}

void tt_overlay_write_off(tt_overlay *overlay, int rank, tt_seat_state state)
{
    tt_switchboard_lock();
    tt_news_report_loss(overlay, rank, state);
    tt_switchboard_unlock();
}
