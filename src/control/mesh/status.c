/* A rank's status is what monitors on other machines read of it. Neighbours get it when it changes.
 * A rank that needs everybody's begins an exchange: it floods its status with the next exchange's
 * number, and whoever sees that floods its own. A rank is silent while its heartbeat, or its answer
 * in an exchange, is overdue. */
#include <sched.h>

#include "control/description.h"
#include "control/mesh/state.h"

#define URGENT_INTERVAL (200 * TT_MILLISECOND)
#define CALLS_IN_A_STATUS 4
/* Records from all ranks together, in one exchange. */
#define CALLS_IN_AN_EXCHANGE 8192
#define MIRROR_TIMEOUT (20 * TT_MILLISECOND)
/* What may pile up for a neighbour that is stopped, before it is sent no more status messages. */
#define BACKLOG_PER_RANK 1024
#define MIN_BACKLOG ((size_t)64 << 10)
/* A status that has changed is sent this often, since a receiver may have to drop one. */
#define STATUS_REPEATS 3

/* ---- This rank's status ---- */

static void describe_self(tt_mesh *mesh, tt_mesh_message *message)
{
    const tt_team *team = mesh->team;
    tt_mesh_peer *own = tt_mesh_own(mesh);
    tt_rank_status *status = &message->status;
    message->type = TT_MESH_STATUS;
    message->rank = team->rank;
    status->serial = ++own->serial;
    status->exchange = own->exchange;
    status->is_answer = false;
    /* Relaxed: no other data depends on either. */
    status->completed = atomic_load_explicit(&team->own->completed, memory_order_relaxed);
    status->root_cause =
        atomic_load_explicit(&team->entries[team->rank].root_cause, memory_order_relaxed);
    for (tt_stall_source source = 0; source < TT_STALL_SOURCES; source++)
        if (!tt_team_read_stall(team, team->rank, source, &status->stalls[source]))
            status->stalls[source] = (tt_stall){0};
    if (!tt_team_read_chain(team, team->rank, &status->chain))
        status->chain.count = 0;
}

static void add_description(const tt_rank_state *state, const tt_signature *call,
                            tt_rank_status *status)
{
    uint64_t count = status->description_count;
    if (call->description == 0 || count == TT_COUNT_OF(status->descriptions))
        return;
    for (uint64_t i = 0; i < count; i++)
        if (status->descriptions[i].digest == call->description)
            return;
    status->description_count +=
        tt_description_find(state, call->description, &status->descriptions[count]);
}

static void add_descriptions(const tt_rank_state *state, tt_rank_status *status)
{
    status->description_count = 0;
    for (tt_stall_source source = 0; source < TT_STALL_SOURCES; source++)
        add_description(state, &status->stalls[source].call, status);
    for (size_t i = 0; i < TT_MAX(status->collectives.count, status->transfers.count); i++) {
        if (i < status->collectives.count)
            add_description(state, &status->collectives.calls[i], status);
        if (i < status->transfers.count)
            add_description(state, &status->transfers.calls[i], status);
    }
}

/* After the history, so that it covers those calls. */
static void complete_status(const tt_team *team, tt_rank_status *status)
{
    add_descriptions(team->own, status);
    status->first_on_gpu = tt_team_first_on_gpu(team, team->rank);
}

void tt_status_of_self(tt_mesh *mesh, bool whole_history, tt_mesh_message *message)
{
    const tt_rank_state *state = mesh->team->own;
    size_t most = whole_history ? TT_RECENT_CALLS : CALLS_IN_A_STATUS;
    describe_self(mesh, message);
    tt_history_excerpt(&state->collectives, 0, most, &message->status.collectives);
    tt_history_excerpt(&state->transfers, 0, most, &message->status.transfers);
    complete_status(mesh->team, &message->status);
}

static void send_to_neighbours(tt_mesh *mesh, const tt_mesh_message *message, int from)
{
    size_t most = MIN_BACKLOG + BACKLOG_PER_RANK * (size_t)mesh->team->size;
    TT_EACH_CONN (conn, &mesh->endpoint)
        if (tt_conn_carries_events(conn) && conn->rank != from && conn->rank != message->rank &&
            tt_conn_backlog(conn) < most)
            tt_conn_send(conn, message);
}

/* Omits the calls that were sent in earlier answers, except the last few. */
static void answer_exchange(tt_mesh *mesh)
{
    const tt_rank_state *state = mesh->team->own;
    size_t most = (size_t)TT_MAX(CALLS_IN_AN_EXCHANGE / mesh->team->size, CALLS_IN_A_STATUS);
    tt_mesh_own(mesh)->exchange = mesh->exchange;
    tt_mesh_message message;
    tt_rank_status *status = &message.status;
    describe_self(mesh, &message);
    status->is_answer = true;
    tt_history_excerpt(&state->collectives, mesh->sent_collectives, most, &status->collectives);
    tt_history_excerpt(&state->transfers, mesh->sent_transfers, most, &status->transfers);
    complete_status(mesh->team, status);
    mesh->sent_collectives = TT_MAX(status->collectives.newest, 2) - 2;
    mesh->sent_transfers = TT_MAX(status->transfers.newest, 2) - 2;
    send_to_neighbours(mesh, &message, -1);
}

/* ---- Mirrors: the copies of remote ranks' states, which all ranks of a machine write. ---- */

/* Bounded, since the holder may have been stopped or killed. */
static bool lock_mirror(tt_rank_state *state, int64_t timeout)
{
    int64_t deadline = timeout ? tt_now() + timeout : 0;
    /* Acquire and release: it is a lock. */
    while (atomic_exchange_explicit(&state->mirroring, 1, memory_order_acquire)) {
        if (tt_now() >= deadline)
            return false;
        sched_yield();
    }
    return true;
}

static void unlock_mirror(tt_rank_state *state)
{
    atomic_store_explicit(&state->mirroring, 0, memory_order_release);
}

/* The answer to tt_team_refresh, which later status messages may have overtaken. */
static bool is_whole_history(const tt_rank_status *status)
{
    return !status->is_answer &&
           TT_MAX(status->collectives.count, status->transfers.count) > CALLS_IN_A_STATUS;
}

/* Relaxed: see tt_team_first_on_gpu. It is set once, so it needs no lock. */
void tt_mirror_first_on_gpu(const tt_team *team, int rank, uint64_t number)
{
    if (number != 0)
        atomic_store_explicit(&team->entries[rank].first_on_gpu, number, memory_order_relaxed);
}

static void mirror(const tt_team *team, int rank, const tt_rank_status *status)
{
    tt_rank_state *state = &team->states[rank];
    tt_mirror_first_on_gpu(team, rank, status->first_on_gpu);
    if (!lock_mirror(state, is_whole_history(status) ? MIRROR_TIMEOUT : 0))
        return;
    for (uint64_t i = 0; i < status->description_count; i++)
        if (!tt_description_is_known(state, (uint32_t)status->descriptions[i].digest))
            tt_description_add(state, &status->descriptions[i]);
    tt_history_mirror(&state->collectives, status->collectives.newest, status->collectives.calls,
                      status->collectives.count);
    tt_history_mirror(&state->transfers, status->transfers.newest, status->transfers.calls,
                      status->transfers.count);
    /* Relaxed: the lock orders writers, and each word stands alone for readers. */
    if (status->serial >
        atomic_load_explicit(&team->entries[rank].heartbeat, memory_order_relaxed)) {
        atomic_store_explicit(&team->entries[rank].heartbeat, status->serial, memory_order_relaxed);
        atomic_store_explicit(&state->completed, status->completed, memory_order_relaxed);
        atomic_store_explicit(&team->entries[rank].root_cause, status->root_cause,
                              memory_order_relaxed);
        for (int source = 0; source < TT_STALL_SOURCES; source++)
            tt_seqlock_write(state->stalls[source].words, &status->stalls[source],
                             sizeof(tt_stall));
        tt_team_write_chain(team, rank, &status->chain);
    }
    unlock_mirror(state);
}

void tt_mirror_last_call(const tt_team *team, int rank, const tt_signature *last)
{
    tt_rank_state *state = &team->states[rank];
    if (tt_history_started(state) >= last->number || !lock_mirror(state, MIRROR_TIMEOUT))
        return;
    tt_history_mirror(&state->collectives, last->number, last, last->skip ? 1 : 0);
    unlock_mirror(state);
}

void tt_status_on_message(tt_mesh *mesh, const tt_mesh_message *message, int from)
{
    const tt_team *team = mesh->team;
    const tt_rank_status *status = &message->status;
    tt_mesh_peer *peer = &mesh->peers[message->rank];
    bool new_answer = status->is_answer && status->exchange > peer->exchange;
    bool is_new = status->serial > peer->serial || new_answer || is_whole_history(status);
    if (message->rank == team->rank || !is_new)
        return;
    if (status->serial > peer->serial) {
        peer->serial = status->serial;
        peer->listens = true;
        peer->unheard_for = 0;
        atomic_store_explicit(&peer->silence, 0, memory_order_relaxed);
    }
    if (!tt_team_is_local(team, message->rank))
        mirror(team, message->rank, status);
    if (new_answer) {
        peer->exchange = status->exchange;
        send_to_neighbours(mesh, message, from);
    }
    if (status->exchange > mesh->exchange) {
        mesh->exchange = status->exchange;
        mesh->since_exchange = 0;
        tt_mesh_wake(mesh);
    }
}

/* ---- Time ---- */

/* Returns whether a rank that has not been given up on is overdue. */
static bool count_silence(tt_mesh *mesh, int64_t elapsed)
{
    bool overdue = false;
    for (int rank = 0; rank < mesh->team->size; rank++) {
        tt_mesh_peer *peer = &mesh->peers[rank];
        bool owes = peer->is_neighbour || peer->exchange < mesh->exchange;
        if (!owes || tt_peer_has_ended(peer->state) || rank == mesh->team->rank)
            continue;
        bool has_heartbeat = peer->in && tt_conn_take_heartbeat(peer->in);
        peer->unheard_for = has_heartbeat ? 0 : peer->unheard_for + elapsed;
        int64_t silence = peer->unheard_for -
                          (peer->is_neighbour ? mesh->heartbeat_interval : mesh->exchange_interval);
        atomic_store_explicit(&peer->silence, TT_MAX(silence, 0), memory_order_relaxed);
        mesh->is_quiet &= silence <= 0 && peer->exchange >= mesh->exchange;
        overdue |= silence >= TT_OVERDUE && !peer->marks && peer->state != TT_PEER_UNREACHABLE;
    }
    return overdue;
}

/* Changes whenever anything in this rank's status does. Relaxed: it is only a hint. */
static uint64_t fingerprint_of(const tt_team *team)
{
    const tt_rank_state *own = team->own;
    const _Atomic uint64_t *counters[] = {&own->completed,
                                          &own->collectives.count,
                                          &own->transfers.count,
                                          own->stalls[TT_STALL_HOST].words,
                                          own->stalls[TT_STALL_GPU].words,
                                          own->stalls[TT_STALL_TAGGED].words,
                                          own->chain.words};
    uint64_t sum = tt_mix((uint64_t)atomic_load_explicit(&team->entries[team->rank].root_cause,
                                                         memory_order_relaxed));
    for (size_t i = 0; i < TT_COUNT_OF(counters); i++)
        sum += atomic_load_explicit(counters[i], memory_order_relaxed);
    return sum;
}

static void send_status_if_changed(tt_mesh *mesh)
{
    uint64_t fingerprint = fingerprint_of(mesh->team);
    if (fingerprint != mesh->fingerprint)
        mesh->repeats = STATUS_REPEATS;
    mesh->fingerprint = fingerprint;
    if (mesh->repeats == 0)
        return;
    mesh->repeats--;
    tt_mesh_message message;
    tt_status_of_self(mesh, false, &message);
    send_to_neighbours(mesh, &message, -1);
}

void tt_status_tick(tt_mesh *mesh, unsigned tasks, int64_t elapsed)
{
    mesh->since_exchange += elapsed;
    mesh->since_status += elapsed;
    if (elapsed > 0 && count_silence(mesh, elapsed))
        tasks |= TT_TASK_EXCHANGE;
    if ((tasks & TT_TASK_EXCHANGE && mesh->since_exchange >= mesh->exchange_interval) ||
        (tasks & TT_TASK_URGENT_EXCHANGE &&
         mesh->since_exchange >= TT_MIN(mesh->exchange_interval, URGENT_INTERVAL))) {
        mesh->exchange++;
        mesh->since_exchange = 0;
    }
    mesh->is_quiet &= tasks == 0 && mesh->repeats == 0;
    if (tt_mesh_own(mesh)->exchange < mesh->exchange) {
        answer_exchange(mesh);
        mesh->since_status = 0;
    } else if (tasks & TT_TASK_STATUS || mesh->since_status >= mesh->heartbeat_interval) {
        send_status_if_changed(mesh);
        mesh->since_status = 0;
    }
}

void tt_mesh_request_status(tt_mesh *mesh, bool urgent)
{
    tt_mesh_schedule(mesh, urgent ? TT_TASK_URGENT_EXCHANGE : TT_TASK_EXCHANGE);
}

void tt_mesh_send_status(tt_mesh *mesh)
{
    tt_mesh_schedule(mesh, TT_TASK_STATUS);
}

int64_t tt_mesh_status_interval(const tt_mesh *mesh)
{
    return mesh->exchange_interval;
}

int64_t tt_mesh_silence(const tt_mesh *mesh, int rank)
{
    return atomic_load_explicit(&mesh->peers[rank].silence, memory_order_relaxed);
}
