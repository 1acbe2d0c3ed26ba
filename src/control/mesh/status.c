/* A digest is what the monitor reads of a seat. Neighbours get one as a pulse. When anybody wants
 * to know more, it begins a survey, by flooding a digest with the next survey's number; whoever
 * sees that floods its own. A rank is silent while a pulse or an answer is overdue. */
#include "control/description.h"
#include "control/mesh/state.h"

#define URGENT_PACE (200 * TT_MILLISECOND)
#define CALLS_IN_A_PULSE 4
/* Records from all ranks together, in one survey. */
#define CALLS_IN_A_SURVEY 8192
#define MIRROR_PATIENCE (20 * TT_MILLISECOND)
/* What may pile up for a neighbour that is stopped, before digests skip it. */
#define BACKLOG_PER_RANK 1024
#define MIN_BACKLOG ((size_t)64 << 10)

/* ---- Digests ---- */

static void describe_self(tt_mesh *mesh, tt_note *note)
{
    const tt_team *team = mesh->team;
    tt_peer *own = tt_mesh_own(mesh);
    tt_digest *digest = &note->digest;
    note->type = TT_NOTE_DIGEST;
    note->rank = team->rank;
    digest->pulse = ++own->pulse;
    digest->survey = own->survey;
    digest->is_answer = false;
    /* Relaxed: each stands alone. */
    digest->completed = atomic_load_explicit(&team->own->completed, memory_order_relaxed);
    digest->blame = atomic_load_explicit(&team->own->blame, memory_order_relaxed);
    for (tt_stall_source source = 0; source < TT_STALL_SOURCES; source++)
        if (!tt_team_read_stall(team, team->rank, source, &digest->stalls[source]))
            digest->stalls[source] = (tt_stall){0};
    if (!tt_team_read_chain(team, team->rank, &digest->chain))
        digest->chain.count = 0;
}

static void add_description(const tt_rank_state *seat, const tt_signature *call, tt_digest *digest)
{
    uint64_t count = digest->description_count;
    if (call->description == 0 || count == TT_COUNT_OF(digest->descriptions))
        return;
    for (uint64_t i = 0; i < count; i++)
        if (digest->descriptions[i].digest == call->description)
            return;
    digest->description_count +=
        tt_description_find(seat, call->description, &digest->descriptions[count]);
}

static void add_descriptions(const tt_rank_state *seat, tt_digest *digest)
{
    digest->description_count = 0;
    for (tt_stall_source source = 0; source < TT_STALL_SOURCES; source++)
        add_description(seat, &digest->stalls[source].call, digest);
    for (size_t i = 0; i < TT_MAX(digest->collectives.count, digest->transfers.count); i++) {
        if (i < digest->collectives.count)
            add_description(seat, &digest->collectives.calls[i], digest);
        if (i < digest->transfers.count)
            add_description(seat, &digest->transfers.calls[i], digest);
    }
}

void tt_digest_own(tt_mesh *mesh, bool whole_history, tt_note *note)
{
    const tt_rank_state *seat = mesh->team->own;
    size_t most = whole_history ? TT_RECENT_CALLS : CALLS_IN_A_PULSE;
    describe_self(mesh, note);
    tt_history_excerpt(&seat->collectives, 0, most, &note->digest.collectives);
    tt_history_excerpt(&seat->transfers, 0, most, &note->digest.transfers);
    add_descriptions(seat, &note->digest);
}

static void spread(tt_mesh *mesh, const tt_note *note, int from)
{
    size_t most = MIN_BACKLOG + BACKLOG_PER_RANK * (size_t)mesh->team->size;
    TT_EACH_WIRE(wire, &mesh->party)
    if (tt_wire_carries_news(wire) && wire->rank != from && wire->rank != note->rank &&
        tt_wire_backlog(wire) < most)
        tt_wire_send(wire, note);
}

/* It leaves out the calls that earlier answers brought, but for the last few. */
static void answer_survey(tt_mesh *mesh)
{
    const tt_rank_state *seat = mesh->team->own;
    size_t most = (size_t)TT_MAX(CALLS_IN_A_SURVEY / mesh->team->size, CALLS_IN_A_PULSE);
    tt_mesh_own(mesh)->survey = mesh->survey;
    tt_note note;
    tt_digest *digest = &note.digest;
    describe_self(mesh, &note);
    digest->is_answer = true;
    tt_history_excerpt(&seat->collectives, mesh->surveyed_collectives, most, &digest->collectives);
    tt_history_excerpt(&seat->transfers, mesh->surveyed_transfers, most, &digest->transfers);
    add_descriptions(seat, digest);
    mesh->surveyed_collectives = TT_MAX(digest->collectives.newest, 2) - 2;
    mesh->surveyed_transfers = TT_MAX(digest->transfers.newest, 2) - 2;
    spread(mesh, &note, -1);
}

/* ---- Mirrors. All of a machine's ranks hear the same, and take turns to write it. ---- */

/* Bounded, since the rank that has its turn may have been stopped or killed. */
static bool take_turn(tt_rank_state *seat, int64_t patience)
{
    int64_t deadline = patience ? tt_now() + patience : 0;
    /* Acquire and release: it is a lock. */
    while (atomic_exchange_explicit(&seat->mirroring, 1, memory_order_acquire)) {
        if (tt_now() >= deadline)
            return false;
        sched_yield();
    }
    return true;
}

static void end_turn(tt_rank_state *seat)
{
    atomic_store_explicit(&seat->mirroring, 0, memory_order_release);
}

/* It was asked for, and comes to one rank alone, by a wire of its own that pulses may overtake. */
static bool is_whole_history(const tt_digest *digest)
{
    return !digest->is_answer &&
           TT_MAX(digest->collectives.count, digest->transfers.count) > CALLS_IN_A_PULSE;
}

static void mirror(const tt_team *team, int rank, const tt_digest *digest)
{
    tt_rank_state *seat = &team->states[rank];
    if (!take_turn(seat, is_whole_history(digest) ? MIRROR_PATIENCE : 0))
        return;
    for (uint64_t i = 0; i < digest->description_count; i++)
        if (!tt_description_is_known(seat, (uint32_t)digest->descriptions[i].digest))
            tt_description_add(seat, &digest->descriptions[i]);
    tt_history_mirror(&seat->collectives, digest->collectives.newest, digest->collectives.calls,
                      digest->collectives.count);
    tt_history_mirror(&seat->transfers, digest->transfers.newest, digest->transfers.calls,
                      digest->transfers.count);
    /* Relaxed: the turn orders writers, and each word stands alone for readers. */
    if (digest->pulse > atomic_load_explicit(&seat->heartbeat, memory_order_relaxed)) {
        atomic_store_explicit(&seat->heartbeat, digest->pulse, memory_order_relaxed);
        atomic_store_explicit(&seat->completed, digest->completed, memory_order_relaxed);
        atomic_store_explicit(&seat->blame, digest->blame, memory_order_relaxed);
        for (int source = 0; source < TT_STALL_SOURCES; source++)
            tt_seqlock_write(seat->stalls[source].words, &digest->stalls[source], sizeof(tt_stall));
        tt_team_write_chain(team, rank, &digest->chain);
    }
    end_turn(seat);
}

void tt_mirror_last_call(const tt_team *team, int rank, const tt_signature *last)
{
    tt_rank_state *seat = &team->states[rank];
    if (tt_history_started(seat) >= last->number || !take_turn(seat, MIRROR_PATIENCE))
        return;
    tt_history_mirror(&seat->collectives, last->number, last, last->skip ? 1 : 0);
    end_turn(seat);
}

void tt_digest_hear(tt_mesh *mesh, const tt_note *note, int from)
{
    const tt_team *team = mesh->team;
    const tt_digest *digest = &note->digest;
    tt_peer *peer = &mesh->peers[note->rank];
    bool new_answer = digest->is_answer && digest->survey > peer->survey;
    bool has_news = digest->pulse > peer->pulse || new_answer || is_whole_history(digest);
    if (note->rank == team->rank || !has_news)
        return;
    if (digest->pulse > peer->pulse) {
        peer->pulse = digest->pulse;
        peer->listens = true;
        peer->unheard = 0;
        atomic_store_explicit(&peer->silence, 0, memory_order_relaxed);
    }
    if (!tt_team_is_local(team, note->rank))
        mirror(team, note->rank, digest);
    if (new_answer) {
        peer->survey = digest->survey;
        spread(mesh, note, from);
    }
    if (digest->survey > mesh->survey) {
        mesh->survey = digest->survey;
        mesh->since_survey = 0;
        tt_mesh_kick(mesh);
    }
}

/* ---- Time ---- */

/* Returns whether somebody who matters is overdue. */
static bool count_silence(tt_mesh *mesh, int64_t elapsed)
{
    bool overdue = false;
    for (int rank = 0; rank < mesh->team->size; rank++) {
        tt_peer *peer = &mesh->peers[rank];
        bool owes = peer->is_neighbour || peer->survey < mesh->survey;
        if (!owes || tt_peer_has_ended(peer) || rank == mesh->team->rank)
            continue;
        peer->unheard += elapsed;
        int64_t silence = peer->unheard - (peer->is_neighbour ? mesh->pulse_interval : mesh->pace);
        atomic_store_explicit(&peer->silence, TT_MAX(silence, 0), memory_order_relaxed);
        overdue |= silence >= TT_OVERDUE && !peer->marks && peer->state != TT_PEER_UNREACHABLE;
    }
    return overdue;
}

void tt_survey_tend(tt_mesh *mesh, unsigned wishes, int64_t elapsed)
{
    mesh->since_survey += elapsed;
    mesh->since_pulse += elapsed;
    if (elapsed > 0 && count_silence(mesh, elapsed))
        wishes |= TT_WISH_SURVEY;
    if ((wishes & TT_WISH_SURVEY && mesh->since_survey >= mesh->pace) ||
        (wishes & TT_WISH_URGENT_SURVEY && mesh->since_survey >= TT_MIN(mesh->pace, URGENT_PACE))) {
        mesh->survey++;
        mesh->since_survey = 0;
    }
    if (tt_mesh_own(mesh)->survey < mesh->survey) {
        answer_survey(mesh);
        mesh->since_pulse = 0;
    } else if (wishes & TT_WISH_PULSE || mesh->since_pulse >= mesh->pulse_interval) {
        tt_note note;
        tt_digest_own(mesh, false, &note);
        spread(mesh, &note, -1);
        mesh->since_pulse = 0;
    }
}

void tt_mesh_request_status(tt_mesh *mesh, bool urgent)
{
    tt_mesh_wish(mesh, urgent ? TT_WISH_URGENT_SURVEY : TT_WISH_SURVEY);
}

void tt_mesh_send_status(tt_mesh *mesh)
{
    tt_mesh_wish(mesh, TT_WISH_PULSE);
}

int64_t tt_mesh_status_interval(const tt_mesh *mesh)
{
    return mesh->pace;
}

int64_t tt_mesh_silence(const tt_mesh *mesh, int rank)
{
    return atomic_load_explicit(&mesh->peers[rank].silence, memory_order_relaxed);
}
