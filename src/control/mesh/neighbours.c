/* Whom a rank is connected to: the ranks 1, 2, 8, 32, ... before and after it, and, past any that
 * are lost, the next on each side. A pair of neighbours has a connection each way. */
#include "control/mesh/state.h"

#define DIAL_TIMEOUT (5 * TT_SECOND)
#define AWAIT_TIME (20 * TT_MILLISECOND)
/* How many ranks in a row that do not answer are dialled at once. */
#define MAX_DETOUR 8

_Static_assert(TT_MAX_RANKS <= 1 << (TT_MAX_NEIGHBOURS - 4), "two neighbours for each distance");

static int rank_at(const tt_team *team, int distance)
{
    return (team->rank + distance + team->size) % team->size;
}

static void dial_neighbour(tt_mesh *mesh, int rank)
{
    tt_mesh_peer *peer = &mesh->peers[rank];
    peer->is_neighbour = true;
    if (peer->out || peer->redial_in > 0 || tt_peer_has_ended(peer->state))
        return;
    bool may_be_late = !mesh->all_listen && !peer->listens;
    peer->out = tt_mesh_dial(mesh, rank, TT_FOR_EVENTS, may_be_late ? 0 : DIAL_TIMEOUT);
}

void tt_neighbours_start(tt_mesh *mesh)
{
    const tt_team *team = mesh->team;
    /* No rank is more than two steps of each length away, and one of the shortest. */
    mesh->last_level = 2;
    for (int step = 1; step < team->size; step *= step == 1 ? 2 : 4) {
        mesh->last_level += step > 1 && team->size > 5 ? 2 : 0;
        for (int side = -1; side <= 1; side += 2) {
            int rank = rank_at(team, side * step);
            if (!mesh->peers[rank].is_neighbour)
                mesh->neighbours[mesh->neighbour_count++] = rank;
            dial_neighbour(mesh, rank);
        }
    }
}

static bool is_silent(const tt_mesh *mesh, int rank)
{
    int64_t limit = mesh->team->settings->peer_timeout;
    return limit != 0 && tt_mesh_silence(mesh, rank) >= limit + TT_TICK;
}

static bool is_lost(const tt_mesh *mesh, int rank)
{
    return mesh->peers[rank].state >= TT_PEER_LEFT || is_silent(mesh, rank);
}

bool tt_neighbours_may_answer(const tt_mesh *mesh, int rank)
{
    return mesh->peers[rank].state < TT_PEER_DEAD && tt_mesh_silence(mesh, rank) < TT_OVERDUE;
}

/* From now on, a rank that refuses a connection has gone. When ranks leave together, each may miss
 * the others' departure notices, and a refusal is then the only sign. */
static void expect_all_to_listen(tt_mesh *mesh)
{
    if (mesh->all_listen)
        return;
    mesh->all_listen = true;
    TT_EACH_CONN (conn, &mesh->endpoint) {
        if (tt_conn_carries_events(conn) && !conn->connected) {
            mesh->peers[conn->rank].out = NULL;
            tt_conn_close(conn);
        }
    }
}

/* The start-up barrier. A rank is at level 1 once it has reached its neighbours, and at level k + 1
 * once they are all at level k. So at the last level it knows that every rank has reached its own.
 */
void tt_neighbours_advance_level(tt_mesh *mesh)
{
    tt_mesh_peer *own = tt_mesh_own(mesh);
    int level = mesh->last_level;
    for (int i = 0; i < mesh->neighbour_count && own->level < level; i++) {
        const tt_mesh_peer *peer = &mesh->peers[mesh->neighbours[i]];
        if (!is_lost(mesh, mesh->neighbours[i]))
            level = TT_MIN(level, peer->reached ? peer->level + 1 : 0);
    }
    if (level <= own->level)
        return;
    own->level = (uint8_t)level;
    tt_events_flood(mesh, &(tt_mesh_message){.type = TT_MESH_LEVEL, .level = own->level}, -1, true);
    if (level < mesh->last_level)
        return;
    if (!tt_team_failed(mesh->team))
        expect_all_to_listen(mesh);
    tt_loop_notify(&tt_control_loop);
}

void tt_neighbours_connected(tt_mesh *mesh, tt_conn *conn)
{
    tt_mesh_peer *peer = &mesh->peers[conn->rank];
    peer->listens = true;
    peer->refused = false;
    if (conn->dialled) {
        peer->reached = true;
        tt_conn_keep_alive(conn, mesh->heartbeat_interval);
        tt_events_catch_up(mesh, conn);
        tt_neighbours_advance_level(mesh);
    } else {
        peer->in = conn;
        dial_neighbour(mesh, conn->rank);
    }
}

void tt_neighbours_ended(tt_mesh *mesh, tt_conn *conn, tt_dial_outcome outcome)
{
    tt_mesh_peer *peer = &mesh->peers[conn->rank];
    if (peer->in == conn)
        peer->in = NULL;
    if (conn->dialled) {
        peer->out = NULL;
        peer->refused = outcome == TT_DIAL_REFUSED;
        /* Its departure notice, on the other connection, usually makes a second dial needless. */
        peer->redial_in = peer->state == TT_PEER_UNREACHABLE ? DIAL_TIMEOUT : 2 * TT_TICK;
    } else if (conn->has_received && conn->ended_in_order) {
        tt_mesh_report_loss(mesh, conn->rank, TT_PEER_DEAD);
    }
}

/* Keeps the mesh connected, by adding the ranks beyond those that are lost or silent. */
static void close_ring(tt_mesh *mesh, int side)
{
    const tt_team *team = mesh->team;
    for (int step = 1, doubtful = 0; step < team->size && doubtful < MAX_DETOUR; step++) {
        int rank = rank_at(team, side * step);
        if (mesh->peers[rank].state >= TT_PEER_LEFT)
            continue;
        mesh->peers[rank].is_neighbour = true;
        if (tt_mesh_silence(mesh, rank) < TT_OVERDUE)
            return;
        doubtful++;
    }
}

void tt_neighbours_tick(tt_mesh *mesh, int64_t elapsed)
{
    const tt_team *team = mesh->team;
    close_ring(mesh, -1);
    close_ring(mesh, 1);
    for (int rank = 0; rank < team->size; rank++) {
        tt_mesh_peer *peer = &mesh->peers[rank];
        if (tt_team_is_local(team, rank) && tt_team_state(team, rank) == TT_PEER_DEAD)
            tt_mesh_report_loss(mesh, rank, TT_PEER_DEAD);
        if (peer->refused && tt_mesh_silence(mesh, rank) >= TT_OVERDUE)
            tt_mesh_report_loss(mesh, rank, TT_PEER_UNREACHABLE);
        if (peer->is_neighbour) {
            mesh->is_quiet &= tt_peer_has_ended(peer->state) || (peer->in && peer->out);
            peer->redial_in -= elapsed;
            dial_neighbour(mesh, rank);
        }
    }
    tt_neighbours_advance_level(mesh);
}

bool tt_mesh_await_links(tt_mesh *mesh)
{
    const tt_mesh_peer *own = tt_mesh_own(mesh);
    int64_t deadline = tt_now() + tt_team_period(mesh->team, AWAIT_TIME);
    tt_loop_lock(&tt_control_loop);
    while (own->level < mesh->last_level && tt_loop_wait(&tt_control_loop, deadline))
        continue;
    bool linked = own->level == mesh->last_level;
    tt_loop_unlock(&tt_control_loop);
    return linked;
}

int tt_mesh_next_unreached(tt_mesh *mesh, int from)
{
    int next = -1;
    tt_loop_lock(&tt_control_loop);
    for (int i = 0; i < mesh->neighbour_count; i++) {
        int rank = mesh->neighbours[i];
        const tt_mesh_peer *peer = &mesh->peers[rank];
        if (rank >= from && (next < 0 || rank < next) && !peer->reached &&
            peer->state < TT_PEER_LEFT)
            next = rank;
    }
    tt_loop_unlock(&tt_control_loop);
    return next;
}

bool tt_mesh_has_dropout(tt_mesh *mesh)
{
    bool found = false;
    tt_loop_lock(&tt_control_loop);
    for (int i = 0; i < mesh->neighbour_count; i++) {
        const tt_mesh_peer *peer = &mesh->peers[mesh->neighbours[i]];
        found |= peer->state == TT_PEER_UNREACHABLE && peer->level == 0;
    }
    tt_loop_unlock(&tt_control_loop);
    return found;
}

void tt_mesh_describe_tries(tt_mesh *mesh, int rank, tt_text *text)
{
    char tries[TT_ERROR_BYTES / 2];
    tt_loop_lock(&tt_control_loop);
    tt_conn idle = {.contact = tt_peer_contact(&mesh->team->peers[rank])};
    tt_conn_describe(mesh->peers[rank].out ? mesh->peers[rank].out : &idle, tries, sizeof tries);
    tt_loop_unlock(&tt_control_loop);
    tt_text_add(text, "%s", tries);
}
