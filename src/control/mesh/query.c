/* Endpoint addresses, devices and whole histories. Neighbours are sent a rank's address; anybody
 * else dials it, gets the answer, and closes the connection. */
#include "control/mesh/state.h"
#include "control/waiter.h"

#define MAX_QUERIES 8
#define REFRESH_TIME (500 * TT_MILLISECOND)

/* Several ranks of a machine may do this at once, with the same bytes. */
static void store_once(_Atomic uint32_t *is_set, void *field, const void *bytes, size_t count)
{
    if (atomic_load_explicit(is_set, memory_order_relaxed))
        return;
    memcpy(field, bytes, count);
    /* Release: pairs with known_address and tt_team_device. */
    atomic_store_explicit(is_set, 1, memory_order_release);
}

static const unsigned char *known_address(const tt_team *team, int rank)
{
    const tt_rank_state *state = &team->states[rank];
    return atomic_load_explicit(&state->has_address, memory_order_acquire) ? state->address : NULL;
}

void tt_query_send_address(const tt_mesh *mesh, tt_conn *conn)
{
    const tt_team *team = mesh->team;
    const unsigned char *address = known_address(team, team->rank);
    const unsigned char *device = tt_team_device(team, team->rank);
    if (!address && conn->role != TT_FOR_HISTORY)
        return;
    tt_mesh_message message = {
        .type = TT_MESH_ADDRESS,
        .rank = team->rank,
        .address = {.has_address = address != NULL, .has_device = device != NULL}};
    if (address)
        memcpy(message.address.bytes, address, sizeof message.address.bytes);
    if (device)
        memcpy(message.address.device, device, sizeof message.address.device);
    tt_conn_send(conn, &message);
    if (conn->role != TT_FOR_EVENTS)
        tt_conn_close(conn);
}

void tt_query_answer(tt_mesh *mesh, tt_conn *conn)
{
    if (conn->role == TT_FOR_HISTORY) {
        tt_mesh_message message;
        tt_status_of_self(mesh, true, &message);
        tt_conn_send(conn, &message);
    }
    tt_query_send_address(mesh, conn);
}

void tt_query_on_address(tt_mesh *mesh, const tt_conn *conn, const tt_mesh_message *message)
{
    tt_rank_state *state = &mesh->team->states[conn->rank];
    tt_peer_entry *entry = &mesh->team->entries[conn->rank];
    if (message->address.has_address)
        store_once(&state->has_address, state->address, message->address.bytes,
                   sizeof state->address);
    if (message->address.has_device)
        store_once(&entry->has_device, entry->device, message->address.device,
                   sizeof entry->device);
    tt_wake(mesh->team, TT_EVERY_RANK);
}

void tt_query_ended(tt_mesh *mesh, const tt_conn *conn)
{
    tt_mesh_peer *peer = &mesh->peers[conn->rank];
    if (conn->dialled && conn->role == TT_FOR_HISTORY) {
        peer->answers++;
        tt_loop_notify(&tt_control_loop);
    } else if (conn->dialled) {
        peer->queried = false;
        mesh->queries--;
        /* Others may be waiting for a free query. One that failed is tried again at the next tick.
         */
        atomic_fetch_or_explicit(&mesh->tasks, TT_TASK_ADDRESSES, memory_order_relaxed);
        if (conn->has_received)
            tt_mesh_wake(mesh);
    }
}

void tt_query_request_addresses(tt_mesh *mesh)
{
    const tt_team *team = mesh->team;
    for (int step = 1; step < team->size && mesh->queries < MAX_QUERIES; step++) {
        int rank = (team->rank + step) % team->size;
        tt_mesh_peer *peer = &mesh->peers[rank];
        if (!atomic_load_explicit(&peer->wants_address, memory_order_relaxed) ||
            known_address(team, rank) || peer->queried || peer->reached ||
            tt_peer_has_ended(peer->state) || tt_team_failed(team))
            continue;
        peer->queried = tt_mesh_dial(mesh, rank, TT_FOR_ADDRESS, 0) != NULL;
        mesh->queries += peer->queried;
    }
}

void tt_team_publish_address(const tt_team *team, const void *address, size_t bytes)
{
    tt_loop_lock(&tt_control_loop);
    store_once(&team->own->has_address, team->own->address, address, bytes);
    TT_EACH_CONN (conn, &team->mesh->endpoint)
        if (conn->connected && conn->dialled == (conn->role == TT_FOR_EVENTS))
            tt_query_send_address(team->mesh, conn);
    tt_loop_unlock(&tt_control_loop);
}

const void *tt_team_address(const tt_team *team, int rank)
{
    _Atomic bool *is_wanted = &team->mesh->peers[rank].wants_address;
    const unsigned char *address = known_address(team, rank);
    if (!address && !atomic_exchange_explicit(is_wanted, true, memory_order_relaxed))
        tt_mesh_schedule(team->mesh, TT_TASK_ADDRESSES);
    return address;
}

void tt_team_refresh(const tt_team *team, int rank)
{
    if (tt_team_is_local(team, rank))
        return;
    tt_mesh *mesh = team->mesh;
    const tt_mesh_peer *peer = &mesh->peers[rank];
    int64_t deadline = tt_now() + REFRESH_TIME;
    tt_loop_lock(&tt_control_loop);
    uint32_t answers = peer->answers;
    tt_conn *conn = mesh->departed || peer->state >= TT_PEER_LEFT
                        ? NULL
                        : tt_mesh_dial(mesh, rank, TT_FOR_HISTORY, REFRESH_TIME);
    while (conn && peer->answers == answers && tt_loop_wait(&tt_control_loop, deadline))
        continue;
    tt_loop_unlock(&tt_control_loop);
}
