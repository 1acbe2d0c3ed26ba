/* Opens and closes a mesh, and dispatches what its endpoint reports. */
#include "control/mesh/state.h"

#include <stdlib.h>

/* An exchange costs every rank a message from each of the others, through each of its neighbours.
 */
#define MIN_INTERVAL (100 * TT_MILLISECOND)
#define EXCHANGE_INTERVAL_PER_RANK (250 * TT_MICROSECOND)
#define HEARTBEAT_INTERVAL_PER_CONN TT_MILLISECOND
#define DEPARTURE_TIME (200 * TT_MILLISECOND)
/* The more meshes a process has, the less often each idle one ticks, to bound their cost. */
#define QUIET_INTERVAL_PER_MESH TT_MILLISECOND
#define MAX_QUIET_INTERVAL TT_SECOND

static int mesh_count; /* under the control loop's lock */

static tt_mesh *mesh_of(tt_endpoint *endpoint)
{
    return (tt_mesh *)endpoint;
}

static void connected(tt_endpoint *endpoint, tt_conn *conn)
{
    tt_mesh *self = mesh_of(endpoint);
    if (!conn->dialled)
        conn->role = (int)TT_MIN(conn->greeting.session, TT_FOR_HISTORY);
    if (self->departed || conn->rank >= self->team->size || conn->rank == self->team->rank)
        tt_conn_close(conn);
    else if (conn->role == TT_FOR_EVENTS)
        tt_neighbours_connected(self, conn);
    else if (!conn->dialled)
        tt_query_answer(self, conn);
}

static void on_message(tt_mesh *self, tt_conn *conn, const tt_mesh_message *message)
{
    switch (message->type) {
    case TT_MESH_FAULT:
        tt_team_raise(self->team, &message->fault);
        tt_events_send_fault(self);
        break;
    case TT_MESH_STATUS:
        tt_status_on_message(self, message, conn->rank);
        break;
    case TT_MESH_ADDRESS:
        tt_query_on_address(self, conn, message);
        break;
    case TT_MESH_LEVEL:
        self->peers[conn->rank].level = message->level;
        tt_neighbours_advance_level(self);
        break;
    case TT_MESH_DEPARTURE:
        tt_events_on_departure(self, message, conn->rank);
        break;
    case TT_MESH_MARKS:
        tt_events_on_marks(self, message->rank, message->marks, conn->rank);
        break;
    case TT_MESH_VOTE:
        tt_events_on_vote(self, message, conn->rank);
        break;
    case TT_MESH_FIRST_ON_GPU:
        tt_events_on_first_on_gpu(self, message, conn->rank);
        break;
    default:
        break;
    }
}

static bool received(tt_endpoint *endpoint, tt_conn *conn, const unsigned char *bytes,
                     size_t length)
{
    tt_mesh *self = mesh_of(endpoint);
    tt_mesh_message message;
    bool valid = tt_decode(tt_mesh_message_code, bytes, length, self->team->size, &message);
    if (valid)
        on_message(self, conn, &message);
    return valid;
}

static void ended(tt_endpoint *endpoint, tt_conn *conn, tt_dial_outcome outcome, const char *why)
{
    tt_mesh *self = mesh_of(endpoint);
    self->is_quiet = false;
    if (outcome == TT_DIAL_FAILED)
        tt_team_raise_own(self->team, TT_FAIL(TUTTI_ERR_SYSTEM, "%s", why));
    if (conn->role == TT_FOR_EVENTS)
        tt_neighbours_ended(self, conn, outcome);
    else
        tt_query_ended(self, conn);
}

static void on_tick(tt_endpoint *endpoint, int64_t elapsed)
{
    tt_mesh *self = mesh_of(endpoint);
    int64_t interval = TT_MIN(mesh_count * QUIET_INTERVAL_PER_MESH, MAX_QUIET_INTERVAL);
    self->deferred = elapsed > 0 ? self->deferred + elapsed : 0;
    if (elapsed > 0 && self->is_quiet && self->deferred < interval)
        return;
    elapsed = self->deferred;
    self->deferred = 0;
    self->is_quiet = elapsed > 0;
    if (self->departed)
        return;
    if (endpoint->out_of_memory)
        tt_team_raise_own(self->team, tt_endpoint_take_error(endpoint));
    tt_events_send_fault(self);
    unsigned tasks = atomic_exchange_explicit(&self->tasks, 0, memory_order_relaxed);
    tt_status_tick(self, tasks, elapsed);
    if (tasks & TT_TASK_ADDRESSES)
        tt_query_request_addresses(self);
    if (elapsed > 0)
        tt_neighbours_tick(self, elapsed);
}

static const tt_endpoint_ops ops = {tt_mesh_message_code, connected, received, ended, on_tick};

tutti_status tt_mesh_open(const tt_credentials *credentials, uint64_t name, tt_mesh **mesh,
                          tt_contact *contact)
{
    tt_mesh *self = calloc(1, sizeof *self);
    if (!self)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    self->endpoint = (tt_endpoint){.ops = &ops, .credentials = *credentials, .holding = true};
    tt_loop_lock(&tt_control_loop);
    tutti_status status = tt_endpoint_listen(&self->endpoint, name, 0, contact);
    tt_loop_unlock(&tt_control_loop);
    if (status == TUTTI_OK)
        *mesh = self;
    else
        free(self);
    return status;
}

tutti_status tt_mesh_start(tt_mesh *mesh, const tt_team *team, bool all_listen)
{
    tt_mesh_peer *peers = calloc((size_t)team->size, sizeof *peers);
    if (!peers)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    tt_loop_lock(&tt_control_loop);
    mesh_count++;
    mesh->team = team;
    mesh->peers = peers;
    mesh->all_listen = all_listen;
    tt_endpoint_set_period(&mesh->endpoint, tt_team_period(team, TT_TICK));
    tt_neighbours_start(mesh);
    int64_t load = team->ranks_per_core;
    mesh->exchange_interval = TT_MAX(MIN_INTERVAL, load * team->size * EXCHANGE_INTERVAL_PER_RANK);
    mesh->heartbeat_interval =
        TT_MAX(MIN_INTERVAL, load * mesh->neighbour_count * HEARTBEAT_INTERVAL_PER_CONN);
    tt_endpoint_hold(&mesh->endpoint, false);
    tt_loop_unlock(&tt_control_loop);
    return TUTTI_OK;
}

void tt_mesh_depart(tt_mesh *mesh, tt_peer_state state)
{
    const tt_team *team = mesh->team;
    tt_loop_lock(&tt_control_loop);
    if (!mesh->departed) {
        tt_mesh_send_votes(mesh);
        tt_mesh_message message;
        tt_status_of_self(mesh, true, &message);
        tt_events_flood(mesh, &message, -1, true);
        tt_departure_notice departure = {tt_history_last(team->own), message.status.root_cause,
                                         state};
        message = (tt_mesh_message){
            .type = TT_MESH_DEPARTURE, .rank = team->rank, .departure = departure};
        tt_events_flood(mesh, &message, -1, true);
        mesh->departed = true;
        TT_EACH_CONN (conn, &mesh->endpoint)
            if (!tt_neighbours_may_answer(mesh, conn->rank))
                tt_conn_drop(conn);
        tt_endpoint_hang_up(&mesh->endpoint, DEPARTURE_TIME);
        tt_endpoint_stop_lingering(&mesh->endpoint);
    }
    tt_loop_unlock(&tt_control_loop);
}

void tt_mesh_close(tt_mesh *mesh)
{
    if (!mesh)
        return;
    tt_loop_lock(&tt_control_loop);
    mesh_count -= mesh->team != NULL;
    tt_endpoint_end(&mesh->endpoint);
    tt_loop_unlock(&tt_control_loop);
    free(mesh->peers);
    free(mesh);
}

tt_conn *tt_mesh_dial(tt_mesh *mesh, int rank, tt_purpose purpose, int64_t timeout)
{
    const tt_team *team = mesh->team;
    tt_contact contact = tt_peer_contact(&team->peers[rank]);
    tt_greeting greeting = {.session = purpose, .rank = team->rank};
    tt_conn *conn =
        tt_conn_dial(&mesh->endpoint, &contact, greeting, timeout, purpose == TT_FOR_EVENTS);
    if (!conn) {
        tt_team_raise_own(team, TUTTI_ERR_SYSTEM);
        return NULL;
    }
    conn->rank = rank;
    conn->role = (int)purpose;
    return conn;
}

void tt_mesh_wake(tt_mesh *mesh)
{
    tt_endpoint_wake(&mesh->endpoint);
}

void tt_mesh_schedule(tt_mesh *mesh, tt_mesh_task task)
{
    atomic_fetch_or_explicit(&mesh->tasks, task, memory_order_relaxed);
    tt_mesh_wake(mesh);
}
