/* Finds ranks that have died, fallen silent or left, and whether a stall is for one of them. */
#include "control/history.h"
#include "control/mesh/mesh.h"
#include "control/votes.h"
#include "health/monitor.h"
#include "shm/ipc.h"

/* After this long without a heartbeat, the kernel is asked whether the process exists. */
#define PROBE_AFTER (2 * TT_TICK)
/* On an overloaded machine all heartbeats are late, and each probe is a system call. So a scan
 * stops probing after this many live processes, and the next resumes there. Each rank starts with
 * its own neighbours, and all see a death that one has found. */
#define MAX_LIVE_PROBES 4

/* The silence of remote ranks that were cut off together is first noticed up to this far apart. */
#define SILENCE_SPREAD (800 * TT_MILLISECOND)
/* Time for the last data of a remote rank that has left to arrive. */
#define DATA_IN_FLIGHT (250 * TT_MILLISECOND)

int64_t tt_liveness_silence(const tt_monitor *monitor, int rank)
{
    if (!tt_team_is_local(monitor->team, rank))
        return tt_mesh_silence(monitor->team->mesh, rank);
    const tt_peer_watch *peers = monitor->peers;
    return peers ? atomic_load_explicit(&peers[rank].silence, memory_order_relaxed) : 0;
}

bool tt_liveness_is_silent(const tt_monitor *monitor, int rank)
{
    int64_t limit = monitor->team->settings->peer_timeout;
    /* Up to a tick of the silence is the normal gap between two heartbeats. */
    return limit != 0 && tt_liveness_silence(monitor, rank) >= limit + TT_TICK &&
           !tt_team_gone(monitor->team, rank);
}

bool tt_liveness_is_current(const tt_monitor *monitor, int rank)
{
    return !tt_team_gone(monitor->team, rank) &&
           tt_liveness_silence(monitor, rank) < TT_STALE_AFTER;
}

bool tt_liveness_is_out(const tt_monitor *monitor, int rank)
{
    return tt_team_gone(monitor->team, rank) || tt_liveness_is_silent(monitor, rank) ||
           tt_votes_marks(monitor->team, rank);
}

void tt_liveness_scan(tt_monitor *monitor, int64_t elapsed)
{
    const tt_team *team = monitor->team;
    int first = monitor->last_probed + 1;
    int found_alive = 0;
    for (int i = 0; i < team->local_size; i++) {
        int index = (first + i) % team->local_size;
        int rank = tt_team_local_peer(team, index);
        if (tt_team_same_process(team, rank, team->rank) || tt_team_gone(team, rank))
            continue;
        tt_peer_watch *peer = &monitor->peers[rank];
        /* Relaxed: only its changing matters. */
        uint64_t heartbeat =
            atomic_load_explicit(&team->entries[rank].heartbeat, memory_order_relaxed);
        int64_t silence =
            heartbeat == peer->heartbeat ? tt_liveness_silence(monitor, rank) + elapsed : 0;
        peer->heartbeat = heartbeat;
        atomic_store_explicit(&peer->silence, silence, memory_order_relaxed);
        if (silence < PROBE_AFTER || found_alive == MAX_LIVE_PROBES)
            continue;
        if (tt_process_has_ended(tt_team_process(team, rank)))
            tt_team_mark_gone(team, rank, TT_PEER_DEAD);
        else if (++found_alive == MAX_LIVE_PROBES)
            monitor->last_probed = index;
    }
}

bool tt_liveness_has_crashed(const tt_monitor *monitor, int rank)
{
    return tt_team_state(monitor->team, rank) == TT_PEER_DEAD ||
           tt_liveness_is_silent(monitor, rank);
}

void tt_liveness_note_loss(const tt_monitor *monitor, const tt_fault *fault)
{
    int culprit = tt_rank_set_next(&fault->culprits, 0);
    if (fault->status != TUTTI_ERR_PEER_LOST || culprit < 0)
        return;
    /* A rank that left in good order may have done so because it had lost another. */
    int32_t earlier =
        tt_liveness_has_crashed(monitor, culprit) ? 0 : tt_root_cause_of(monitor->team, culprit);
    tt_world_set_cause(monitor->world,
                       earlier < 0 ? earlier : -1 - tt_team_world_rank(monitor->team, culprit));
}

/* Nearly silent for the peer timeout. A machine that is cut off loses all its ranks at once. */
static bool is_falling_silent(const tt_monitor *monitor, int rank)
{
    int64_t limit = monitor->team->settings->peer_timeout;
    return limit != 0 && !tt_team_is_local(monitor->team, rank) &&
           !tt_team_gone(monitor->team, rank) &&
           tt_liveness_silence(monitor, rank) >= TT_MAX(limit - SILENCE_SPREAD, limit / 2);
}

static void describe_one(const tt_monitor *monitor, int rank, tt_text *text)
{
    const tt_team *team = monitor->team;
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
    else if (tt_liveness_is_silent(monitor, rank) || is_falling_silent(monitor, rank))
        tt_text_add(text, "was lost: its process (%s) has been stopped or frozen for %.1f s%s",
                    process, (double)tt_liveness_silence(monitor, rank) / TT_SECOND,
                    tt_team_is_local(team, rank) ? "" : ", or is cut off from the network");
    else
        tt_text_add(text, "is shrinking the communicator");
    int32_t root_cause = tt_root_cause_of(team, rank);
    if (root_cause < 0 && !tt_liveness_has_crashed(monitor, rank))
        tt_text_add(text, ", after losing " TT_WORLD_RANK, tt_root_cause_rank(root_cause));
}

void tt_liveness_describe(const tt_monitor *monitor, const tt_rank_set *ranks,
                          tt_diagnosis *diagnosis)
{
    enum { MAX_DESCRIBED = 8 };
    diagnosis->fault.culprits = *ranks;
    if (tt_rank_set_count(ranks) > MAX_DESCRIBED) {
        tt_text_add_ranks(&diagnosis->text, ranks);
        tt_text_add(&diagnosis->text, " are gone; ");
        describe_one(monitor, tt_rank_set_next(ranks, 0), &diagnosis->text);
        return;
    }
    const char *before = "";
    TT_EACH_RANK (rank, ranks) {
        tt_text_add(&diagnosis->text, "%s", before);
        describe_one(monitor, rank, &diagnosis->text);
        before = "; ";
    }
}

static bool gather_crashed(const tt_monitor *monitor, tt_rank_set *crashed)
{
    *crashed = (tt_rank_set){{0}};
    for (int rank = 0; rank < monitor->team->size; rank++)
        if (tt_liveness_has_crashed(monitor, rank))
            tt_rank_set_add(crashed, rank);
    if (tt_rank_set_next(crashed, 0) < 0)
        return false;
    for (int rank = 0; rank < monitor->team->size; rank++)
        if (is_falling_silent(monitor, rank))
            tt_rank_set_add(crashed, rank);
    return true;
}

static void raise_loss(const tt_monitor *monitor, const tt_rank_set *lost, tutti_status status,
                       const tt_wait *wait)
{
    tt_diagnosis diagnosis;
    tt_diagnosis_start(&diagnosis, status);
    tt_liveness_describe(monitor, lost, &diagnosis);
    if (wait) {
        tt_text_add(&diagnosis.text, "; this stops ");
        tt_text_add_call(&diagnosis.text, &wait->stall.call);
    }
    tt_diagnosis_raise(&diagnosis, monitor->team);
}

void tt_liveness_raise_any(tt_monitor *monitor)
{
    tt_monitor_request(monitor);
    tt_rank_set crashed;
    if (gather_crashed(monitor, &crashed))
        raise_loss(monitor, &crashed, TUTTI_ERR_PEER_LOST, NULL);
}

/* Whether the stalled call cannot finish without `rank`, which has gone or is shrinking. */
static bool is_needed(const tt_monitor *monitor, const tt_wait *wait, int rank)
{
    const tt_team *team = monitor->team;
    const tt_rank_state *state = &team->states[rank];
    const tt_signature *call = &wait->stall.call;
    bool collective = tt_kind_is_collective(call->kind);
    bool awaited = wait->stall.peer == rank;
    if (tt_liveness_has_crashed(monitor, rank))
        return awaited || !collective || wait->source == TT_STALL_GPU ||
               atomic_load_explicit(&state->completed, memory_order_acquire) < call->number;
    /* An unreachable rank may have left in good order, after calls that are not known here. */
    if (tt_team_state(team, rank) == TT_PEER_UNREACHABLE)
        return awaited;
    return (tt_team_gone(team, rank) || tt_votes_latest(team, rank) != 0) &&
           (awaited || (collective && tt_history_started(state) < call->number));
}

bool tt_liveness_check(const tt_monitor *monitor, tt_own_stall *own)
{
    const tt_wait *wait = &own->wait;
    tt_rank_set gone = {{0}};
    tt_rank_set shrinking = {{0}};
    for (int rank = 0; rank < monitor->team->size; rank++)
        if (rank != monitor->team->rank && is_needed(monitor, wait, rank))
            tt_rank_set_add(tt_team_gone(monitor->team, rank) ||
                                    tt_liveness_has_crashed(monitor, rank)
                                ? &gone
                                : &shrinking,
                            rank);
    bool lost = tt_rank_set_count(&gone) > 0;
    if (!lost && tt_rank_set_count(&shrinking) == 0) {
        own->suspect_reports = 0;
        return false;
    }
    if (own->suspect_reports == 0) {
        own->suspect_reports = wait->stall.reports + 1;
        own->suspected_at = own->deadline.waited;
    }
    if (!tt_wait_confirmed(wait, own->suspect_reports - 1))
        return true;

    /* Ranks that leave once another has crashed are not the cause. */
    tt_rank_set crashed;
    if (gather_crashed(monitor, &crashed))
        raise_loss(monitor, &crashed, TUTTI_ERR_PEER_LOST, wait);
    else if (!monitor->team->mesh || own->deadline.waited - own->suspected_at >= DATA_IN_FLIGHT)
        raise_loss(monitor, lost ? &gone : &shrinking,
                   lost ? TUTTI_ERR_PEER_LOST : TUTTI_ERR_ABORTED, wait);
    return true;
}
