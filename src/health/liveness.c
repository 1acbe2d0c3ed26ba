/* Finds ranks that have died, fallen silent or left, and whether a stall is for one of them. */
#include "comm/comm.h"
#include "control/history.h"
#include "control/mesh/mesh.h"
#include "control/votes.h"

/* A heartbeat that has missed this much is worth asking the kernel about. */
#define PROBE_AFTER (2 * TT_TICK)

/* News of silence starts later for some remote ranks than for others, by up to this. */
#define SILENCE_SPREAD (800 * TT_MILLISECOND)
/* For what a remote rank sent before it went to be read. */
#define DATA_IN_FLIGHT (250 * TT_MILLISECOND)

int64_t tt_liveness_silence(const tutti_comm *comm, int rank)
{
    if (!tt_team_is_local(&comm->team, rank))
        return tt_mesh_silence(comm->team.mesh, rank);
    const tt_peer_watch *peers = comm->monitor.peers;
    return peers ? atomic_load_explicit(&peers[rank].silence, memory_order_relaxed) : 0;
}

bool tt_liveness_is_silent(const tutti_comm *comm, int rank)
{
    int64_t limit = comm->options.settings.peer_timeout;
    /* Up to a tick of the silence is the normal gap between two heartbeats. */
    return limit != 0 && tt_liveness_silence(comm, rank) >= limit + TT_TICK &&
           !tt_team_gone(&comm->team, rank);
}

bool tt_liveness_is_current(const tutti_comm *comm, int rank)
{
    return !tt_team_gone(&comm->team, rank) && tt_liveness_silence(comm, rank) < TT_STALE_AFTER;
}

bool tt_liveness_is_out(const tutti_comm *comm, int rank)
{
    return tt_team_gone(&comm->team, rank) || tt_liveness_is_silent(comm, rank) ||
           tt_votes_marks(&comm->team, rank);
}

void tt_liveness_scan(tutti_comm *comm, int64_t elapsed)
{
    const tt_team *team = &comm->team;
    for (int index = 0; index < team->local_size; index++) {
        int rank = tt_team_local_peer(team, index);
        if (tt_team_same_process(team, rank, team->rank) || tt_team_gone(team, rank))
            continue;
        tt_peer_watch *peer = &comm->monitor.peers[rank];
        uint64_t heartbeat =
            atomic_load_explicit(&team->entries[rank].heartbeat, memory_order_relaxed);
        int64_t silence =
            heartbeat == peer->heartbeat ? tt_liveness_silence(comm, rank) + elapsed : 0;
        peer->heartbeat = heartbeat;
        atomic_store_explicit(&peer->silence, silence, memory_order_relaxed);
        if (silence >= PROBE_AFTER && tt_process_has_ended(tt_team_process(team, rank)))
            tt_team_mark_gone(team, rank, TT_PEER_DEAD);
    }
}

bool tt_liveness_has_crashed(const tutti_comm *comm, int rank)
{
    return tt_team_state(&comm->team, rank) == TT_PEER_DEAD || tt_liveness_is_silent(comm, rank);
}

/* A machine that is cut off takes all its ranks with it. */
static bool is_falling_silent(const tutti_comm *comm, int rank)
{
    int64_t limit = comm->options.settings.peer_timeout;
    return limit != 0 && !tt_team_is_local(&comm->team, rank) && !tt_team_gone(&comm->team, rank) &&
           tt_liveness_silence(comm, rank) >= TT_MAX(limit - SILENCE_SPREAD, limit / 2);
}

static void describe_one(const tutti_comm *comm, int rank, tt_text *text)
{
    const tt_team *team = &comm->team;
    tt_peer_state state = tt_team_state(team, rank);
    int world_rank = tt_team_world_rank(team, rank);
    char process[64];
    tt_text_add_process(&(tt_text){process, sizeof process, 0}, team, rank);
    tt_text_add(text, "rank %d ", rank);
    if (world_rank != rank)
        tt_text_add(text, "(" TT_WORLD_RANK ") ", world_rank);
    if (state == TT_PEER_DEAD)
        tt_text_add(text, "was lost: its process (%s) was killed or crashed", process);
    else if (state == TT_PEER_EXITED)
        tt_text_add(text, "was lost: its process (%s) exited", process);
    else if (state == TT_PEER_LEFT)
        tt_text_add(text, "was lost: it destroyed its communicator");
    else if (state == TT_PEER_UNREACHABLE)
        tt_text_add(text, "was lost: its process (%s) has gone, or a firewall rejects connections",
                    process);
    else if (tt_liveness_is_silent(comm, rank) || is_falling_silent(comm, rank))
        tt_text_add(text, "was lost: its process (%s) has been stopped or frozen for %.1f s%s",
                    process, (double)tt_liveness_silence(comm, rank) / TT_SECOND,
                    tt_team_is_local(team, rank) ? "" : ", or is cut off from the network");
    else
        tt_text_add(text, "is shrinking the communicator");
    int32_t root_cause = tt_root_cause_of(team, rank);
    if (root_cause < 0 && !tt_liveness_has_crashed(comm, rank))
        tt_text_add(text, ", after losing " TT_WORLD_RANK, tt_root_cause_rank(root_cause));
}

void tt_liveness_describe(const tutti_comm *comm, const tt_rank_set *ranks, tt_diagnosis *diagnosis)
{
    enum { MAX_DESCRIBED = 8 };
    diagnosis->fault.culprits = *ranks;
    if (tt_rank_set_count(ranks) > MAX_DESCRIBED) {
        tt_text_add_ranks(&diagnosis->text, ranks);
        tt_text_add(&diagnosis->text, " are gone; ");
        describe_one(comm, tt_rank_set_next(ranks, 0), &diagnosis->text);
        return;
    }
    const char *before = "";
    TT_EACH_RANK (rank, ranks) {
        tt_text_add(&diagnosis->text, "%s", before);
        describe_one(comm, rank, &diagnosis->text);
        before = "; ";
    }
}

static bool gather_crashed(const tutti_comm *comm, tt_rank_set *crashed)
{
    *crashed = (tt_rank_set){{0}};
    for (int rank = 0; rank < comm->size; rank++)
        if (tt_liveness_has_crashed(comm, rank))
            tt_rank_set_add(crashed, rank);
    if (tt_rank_set_next(crashed, 0) < 0)
        return false;
    for (int rank = 0; rank < comm->size; rank++)
        if (is_falling_silent(comm, rank))
            tt_rank_set_add(crashed, rank);
    return true;
}

static void raise_loss(const tutti_comm *comm, const tt_rank_set *lost, tutti_status status,
                       const tt_wait *wait)
{
    tt_diagnosis diagnosis;
    tt_diagnosis_start(&diagnosis, status);
    tt_liveness_describe(comm, lost, &diagnosis);
    if (wait) {
        tt_text_add(&diagnosis.text, "; this stops ");
        tt_text_add_call(&diagnosis.text, &wait->stall.call);
    }
    tt_diagnosis_raise(&diagnosis, &comm->team);
}

void tt_liveness_raise_any(tutti_comm *comm)
{
    tt_rank_set crashed;
    if (gather_crashed(comm, &crashed))
        raise_loss(comm, &crashed, TUTTI_ERR_PEER_LOST, NULL);
}

/* Whether the stalled call fails for want of this rank. One that has done its part is not missed.
 */
static bool is_missed(const tutti_comm *comm, const tt_wait *wait, int rank)
{
    const tt_team *team = &comm->team;
    const tt_rank_state *state = &team->states[rank];
    const tt_signature *call = &wait->stall.call;
    bool collective = tt_kind_is_collective(call->kind);
    bool awaited = wait->stall.peer == rank;
    if (tt_liveness_has_crashed(comm, rank))
        return awaited || !collective || wait->source == TT_STALL_GPU ||
               atomic_load_explicit(&state->completed, memory_order_acquire) < call->number;
    /* It may have left in good order, and what it had done by then is not known. */
    if (tt_team_state(team, rank) == TT_PEER_UNREACHABLE)
        return awaited;
    return (tt_team_gone(team, rank) || tt_votes_latest(team, rank) != 0) &&
           (awaited || (collective && tt_history_started(state) < call->number));
}

bool tt_liveness_check(tutti_comm *comm, const tt_wait *wait)
{
    tt_monitor *monitor = &comm->monitor;
    tt_rank_set gone = {{0}};
    tt_rank_set shrinking = {{0}};
    for (int rank = 0; rank < comm->size; rank++)
        if (rank != comm->rank && is_missed(comm, wait, rank))
            tt_rank_set_add(tt_team_gone(&comm->team, rank) || tt_liveness_has_crashed(comm, rank)
                                ? &gone
                                : &shrinking,
                            rank);
    bool lost = tt_rank_set_count(&gone) > 0;
    if (!lost && tt_rank_set_count(&shrinking) == 0) {
        monitor->doubt_reports = 0;
        return false;
    }
    if (monitor->doubt_reports == 0) {
        monitor->doubt_reports = wait->stall.reports + 1;
        monitor->doubt_began = monitor->stalled_for;
    }
    if (!tt_wait_confirmed(wait, monitor->doubt_reports - 1))
        return true;

    /* Ranks that leave once another has crashed are not the cause. */
    tt_rank_set crashed;
    if (gather_crashed(comm, &crashed))
        raise_loss(comm, &crashed, TUTTI_ERR_PEER_LOST, wait);
    else if (!comm->team.mesh || monitor->stalled_for - monitor->doubt_began >= DATA_IN_FLIGHT)
        raise_loss(comm, lost ? &gone : &shrinking, lost ? TUTTI_ERR_PEER_LOST : TUTTI_ERR_ABORTED,
                   wait);
    return true;
}
