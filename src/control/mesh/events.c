/* Events that every rank must learn of: the fault, first GPU collectives, departures, marks and
 * votes. A rank floods each when it first receives it, in that order, so that nobody learns of an
 * event before its causes. */
#include "control/mesh/state.h"
#include "control/votes.h"
#include "control/waiter.h"

/* All ranks make their first GPU collective at once, so larger jobs batch those events. */
#define MAX_UNBATCHED_RANKS 64

static void send_to_all(tt_mesh *mesh, const tt_mesh_message *message, int except, bool urgent)
{
    TT_EACH_CONN (conn, &mesh->endpoint)
        if (tt_conn_carries_events(conn) && conn->rank != except)
            (urgent ? tt_conn_send : tt_conn_post)(conn, message);
}

static tt_mesh_message fault_message(const tt_mesh *mesh)
{
    return (tt_mesh_message){.type = TT_MESH_FAULT, .fault = *tt_team_fault(mesh->team)};
}

void tt_events_send_fault(tt_mesh *mesh)
{
    if (mesh->sent_fault || !tt_team_failed(mesh->team))
        return;
    mesh->sent_fault = true;
    tt_mesh_message message = fault_message(mesh);
    send_to_all(mesh, &message, -1, true);
}

void tt_events_flood(tt_mesh *mesh, const tt_mesh_message *message, int except, bool urgent)
{
    tt_events_send_fault(mesh);
    send_to_all(mesh, message, except, urgent);
}

void tt_events_on_first_on_gpu(tt_mesh *mesh, const tt_mesh_message *message, int from)
{
    const tt_team *team = mesh->team;
    if (mesh->peers[message->rank].uses_gpu)
        return;
    mesh->peers[message->rank].uses_gpu = true;
    tt_mirror_first_on_gpu(team, message->rank, message->first_on_gpu);
    tt_events_flood(mesh, message, from, team->size <= MAX_UNBATCHED_RANKS);
    tt_wake(team, team->rank);
}

void tt_team_publish_first_on_gpu(const tt_team *team, uint64_t number)
{
    if (number == TT_NEVER_ON_GPU) {
        tt_mirror_first_on_gpu(team, team->rank, number);
        return;
    }
    tt_loop_lock(&tt_control_loop);
    tt_events_on_first_on_gpu(
        team->mesh, &(tt_mesh_message){TT_MESH_FIRST_ON_GPU, team->rank, .first_on_gpu = number},
        -1);
    tt_loop_unlock(&tt_control_loop);
}

static void hang_up_on(tt_mesh *mesh, int rank)
{
    TT_EACH_CONN (conn, &mesh->endpoint) {
        /* The connection from that rank stays: it may hold events nobody else has. */
        if (conn->rank != rank || !conn->dialled)
            continue;
        if (conn->role != TT_FOR_EVENTS)
            tt_query_ended(mesh, conn);
        (tt_neighbours_may_answer(mesh, rank) ? tt_conn_close : tt_conn_drop)(conn);
    }
    mesh->peers[rank].out = NULL;
}

static bool is_new_state(const tt_mesh *mesh, int rank, tt_peer_state state)
{
    const tt_mesh_peer *peer = &mesh->peers[rank];
    return rank != mesh->team->rank && !tt_peer_has_ended(peer->state) && peer->state != state;
}

void tt_events_on_departure(tt_mesh *mesh, const tt_mesh_message *message, int from)
{
    const tt_team *team = mesh->team;
    tt_peer_state state = (tt_peer_state)message->departure.state;
    bool is_orderly = state < TT_PEER_DEAD;
    int rank = message->rank;
    if (!is_new_state(mesh, rank, state))
        return;
    mesh->peers[rank].state = (uint8_t)state;
    if (state != TT_PEER_UNREACHABLE)
        hang_up_on(mesh, rank);
    if (!tt_team_is_local(team, rank) && is_orderly) {
        tt_mirror_last_call(team, rank, &message->departure.last);
        /* Relaxed: the state releases it. */
        atomic_store_explicit(&team->entries[rank].root_cause, message->departure.root_cause,
                              memory_order_relaxed);
    }
    if (!tt_team_is_local(team, rank) || state == TT_PEER_DEAD)
        tt_team_mark_gone(team, rank, state);
    /* It may not have passed on the marks that its votes depend on, but they are in the segment. */
    if (tt_team_is_local(team, rank) && from < 0)
        tt_mesh_send_votes(mesh);
    /* Orderly departures are batched, since all ranks of a job leave at once. */
    tt_events_flood(mesh, message, from, !is_orderly);
    tt_neighbours_advance_level(mesh);
    tt_wake(team, team->rank);
}

void tt_mesh_report_loss(tt_mesh *mesh, int rank, tt_peer_state state)
{
    tt_loop_lock(&tt_control_loop);
    if (is_new_state(mesh, rank, state))
        tt_events_on_departure(
            mesh, &(tt_mesh_message){TT_MESH_DEPARTURE, rank, .departure.state = state}, -1);
    tt_loop_unlock(&tt_control_loop);
}

static void flood_marks(tt_mesh *mesh, int rank, unsigned marks, int from)
{
    tt_mesh_peer *peer = &mesh->peers[rank];
    if ((marks & ~peer->marks) == 0)
        return;
    peer->marks |= (uint8_t)marks;
    tt_events_flood(mesh, &(tt_mesh_message){TT_MESH_MARKS, rank, .marks = peer->marks}, from,
                    true);
}

static void describe_vote(const tt_team *team, int rank, uint64_t vote, tt_mesh_message *message)
{
    message->type = TT_MESH_VOTE;
    message->rank = rank;
    message->vote.last = tt_history_last(&team->states[rank]);
    message->vote.vote = vote;
    message->vote.value = tt_votes_value(team, rank);
}

void tt_events_on_marks(tt_mesh *mesh, int rank, unsigned marks, int from)
{
    if ((marks & ~mesh->peers[rank].marks) == 0)
        return;
    tt_votes_merge_marks(mesh->team, rank, marks);
    flood_marks(mesh, rank, marks, from);
    if (tt_team_is_local(mesh->team, rank))
        tt_mesh_send_votes(mesh); /* it may just have resigned */
}

void tt_events_on_vote(tt_mesh *mesh, const tt_mesh_message *message, int from)
{
    const tt_team *team = mesh->team;
    tt_mesh_peer *peer = &mesh->peers[message->rank];
    if (message->vote.vote <= peer->vote)
        return;
    if (peer->vote == 0 && !tt_team_is_local(team, message->rank))
        tt_mirror_last_call(team, message->rank, &message->vote.last);
    peer->vote = message->vote.vote;
    tt_votes_merge_vote(team, message->rank, peer->vote, message->vote.value);
    tt_events_flood(mesh, message, from, true);
}

/* Effects are read before their causes, and sent after them. */
void tt_mesh_send_votes(tt_mesh *mesh)
{
    const tt_team *team = mesh->team;
    tt_loop_lock(&tt_control_loop);
    uint64_t vote = tt_votes_latest(team, team->rank);
    tt_rank_set resigned = {{0}};
    for (int rank = 0; rank < team->size; rank++)
        if (tt_votes_marks(team, rank) & TT_MARK_RESIGNED)
            tt_rank_set_add(&resigned, rank);
    for (int rank = 0; rank < team->size; rank++)
        flood_marks(mesh, rank, tt_votes_marks(team, rank) & ~(unsigned)TT_MARK_RESIGNED, -1);

    tt_mesh_message message;
    describe_vote(team, team->rank, vote, &message);
    tt_events_on_vote(mesh, &message, -1);
    TT_EACH_RANK (rank, &resigned)
        flood_marks(mesh, rank, TT_MARK_RESIGNED, -1);
    /* Its next vote counts at once on this machine, and its death must not overtake these. */
    TT_EACH_CONN (conn, &mesh->endpoint)
        tt_conn_flush(conn);
    tt_loop_unlock(&tt_control_loop);
}

/* The order keeps causes first: marks, the votes based on them, resignations, departures. */
static void resend_events(const tt_mesh *mesh, tt_conn *conn, tt_mesh_message *message)
{
    const tt_team *team = mesh->team;
    message->type = TT_MESH_FIRST_ON_GPU;
    for (message->rank = 0; message->rank < team->size; message->rank++) {
        message->first_on_gpu = tt_team_first_on_gpu(team, message->rank);
        if (mesh->peers[message->rank].uses_gpu)
            tt_conn_send(conn, message);
    }
    for (int pass = 0; pass < 4; pass++) {
        for (message->rank = 0; message->rank < team->size; message->rank++) {
            const tt_mesh_peer *peer = &mesh->peers[message->rank];
            const tt_rank_state *state = &team->states[message->rank];
            if ((pass == 0 || pass == 2) && peer->marks) {
                message->type = TT_MESH_MARKS;
                message->marks = (uint8_t)(pass ? peer->marks : peer->marks & ~TT_MARK_RESIGNED);
            } else if (pass == 1 && peer->vote) {
                describe_vote(team, message->rank, peer->vote, message);
            } else if (pass == 3 && peer->state >= TT_PEER_LEFT) {
                message->type = TT_MESH_DEPARTURE;
                message->departure = (tt_departure_notice){
                    tt_history_last(state), team->entries[message->rank].root_cause, peer->state};
            } else {
                continue;
            }
            tt_conn_send(conn, message);
        }
    }
}

/* Sends a new neighbour all that was flooded before it was connected. */
void tt_events_catch_up(tt_mesh *mesh, tt_conn *conn)
{
    tt_mesh_message message;
    tt_status_of_self(mesh, false, &message);
    tt_conn_send(conn, &message);
    if (mesh->sent_fault) {
        message = fault_message(mesh);
        tt_conn_send(conn, &message);
    }
    tt_events_send_fault(mesh);
    message.type = TT_MESH_LEVEL;
    message.level = tt_mesh_own(mesh)->level;
    tt_conn_send(conn, &message);
    tt_query_send_address(mesh, conn);
    resend_events(mesh, conn, &message);
}
