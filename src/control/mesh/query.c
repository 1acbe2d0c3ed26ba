/* Cards, devices and whole histories. Neighbours are sent a rank's address; anybody else dials it,
 * gets the answer, and hangs up. */
#include "control/mesh/state.h"

#include "control/waiter.h"
#include <stdlib.h>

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
        mesh->endpoint.out_of_memory = true;
}

void tt_query_send_address(const tt_mesh *mesh, tt_conn *conn)
{
    const tt_team *team = mesh->team;
    const unsigned char *address = load(&tt_mesh_own(mesh)->address);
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
    tt_mesh_peer *peer = &mesh->peers[conn->rank];
    if (message->address.has_address)
        keep(mesh, &peer->address, message->address.bytes, sizeof message->address.bytes);
    if (message->address.has_device)
        keep(mesh, &peer->device, message->address.device, sizeof message->address.device);
    if (atomic_load_explicit(&peer->wants_address, memory_order_relaxed))
        tt_wake_sleeper(mesh->team, mesh->team->rank);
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
        /* Others may be waiting their turn. One that failed is tried again at the next tick. */
        atomic_fetch_or_explicit(&mesh->tasks, TT_TASK_ADDRESSES, memory_order_relaxed);
        if (conn->has_received)
            tt_mesh_kick(mesh);
    }
}

void tt_query_request_addresses(tt_mesh *mesh)
{
    const tt_team *team = mesh->team;
    for (int step = 1; step < team->size && mesh->queries < MAX_QUERIES; step++) {
        int rank = (team->rank + step) % team->size;
        tt_mesh_peer *peer = &mesh->peers[rank];
        if (!atomic_load_explicit(&peer->wants_address, memory_order_relaxed) ||
            load(&peer->address) || peer->queried || peer->reached || tt_peer_has_ended(peer) ||
            tt_team_failed(team))
            continue;
        peer->queried = tt_mesh_dial(mesh, rank, TT_FOR_ADDRESS, 0) != NULL;
        mesh->queries += peer->queried;
    }
}

void tt_mesh_publish_address(tt_mesh *mesh, const void *address, size_t bytes)
{
    unsigned char padded[TT_ADDRESS_BYTES] = {0};
    memcpy(padded, address, bytes);
    tt_loop_lock(&tt_control_loop);
    keep(mesh, &tt_mesh_own(mesh)->address, padded, sizeof padded);
    TT_EACH_CONN (conn, &mesh->endpoint)
        if (conn->connected && conn->dialled == (conn->role == TT_FOR_EVENTS))
            tt_query_send_address(mesh, conn);
    tt_loop_unlock(&tt_control_loop);
}

const void *tt_mesh_address(tt_mesh *mesh, int rank)
{
    tt_mesh_peer *peer = &mesh->peers[rank];
    const unsigned char *address = load(&peer->address);
    if (!address && !atomic_exchange_explicit(&peer->wants_address, true, memory_order_relaxed))
        tt_mesh_schedule(mesh, TT_TASK_ADDRESSES);
    return address;
}

const unsigned char *tt_mesh_device(const tt_mesh *mesh, int rank)
{
    const tt_peer_info *member = &mesh->team->peers[rank];
    return member->has_device ? member->device : load(&mesh->peers[rank].device);
}

void tt_mesh_refresh(tt_mesh *mesh, int rank)
{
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
