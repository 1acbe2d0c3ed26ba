#include "base/log.h"
#include "comm/comm.h"
#include "control/history.h"
#include "control/mesh/mesh.h"

/* A rank that waits for nobody is in no hurry to learn who has died. */
#define IDLE_SCAN_INTERVAL (200 * TT_MILLISECOND)
#define CALLS_IN_A_REPORT 4

bool tt_wait_read(const tt_team *team, int rank, tt_wait *wait)
{
    wait->source = TT_STALL_GPU;
    if (tt_team_read_stall(team, rank, TT_STALL_GPU, &wait->stall))
        return true;
    wait->source = TT_STALL_HOST;
    return tt_team_read_stall(team, rank, TT_STALL_HOST, &wait->stall);
}

void tt_diagnosis_start(tt_diagnosis *diagnosis, tutti_status status)
{
    diagnosis->fault = (tt_fault){.status = status};
    diagnosis->text = tt_text_start(diagnosis->fault.message, sizeof diagnosis->fault.message);
}

void tt_diagnosis_raise(tt_diagnosis *diagnosis, const tt_team *team)
{
    int culprit = tt_rank_set_next(&diagnosis->fault.culprits, 0);
    char calls[TT_ERROR_BYTES / 2];
    tt_text history = tt_text_start(calls, sizeof calls);
    if (culprit >= 0)
        tt_history_describe(&team->states[culprit], CALLS_IN_A_REPORT, "\n    ", "", &history);
    if (history.length > 0)
        tt_text_add(&diagnosis->text, "\n  the last calls of rank %d:%s", culprit, calls);
    tt_team_raise(team, &diagnosis->fault);
}

/* A caller that only synchronises its stream would otherwise wait for ever. */
static void fail_stream_if_unheard(tutti_comm *comm, int64_t elapsed)
{
    tt_monitor *monitor = &comm->monitor;
    int64_t patience = comm->options.settings.peer_timeout;
    /* Relaxed: a lone flag. */
    if (monitor->stream_failed || patience == 0 ||
        atomic_load_explicit(&comm->fault_heard, memory_order_relaxed) ||
        !tt_gpu_holds_stream(comm->gpu))
        return;
    monitor->unheard_for += elapsed;
    if (monitor->unheard_for < patience)
        return;
    tt_log(TT_LOG_ERROR, comm->rank,
           "nobody has asked for that error in %.1f s, so the stream is made to fail; use "
           "tutti_sync or tutti_poll to handle it instead",
           (double)patience / TT_SECOND);
    tt_gpu_fail_stream(comm->gpu);
    monitor->stream_failed = true;
}

static void time_stall(tutti_comm *comm, const tt_wait *wait, int64_t elapsed)
{
    tt_monitor *monitor = &comm->monitor;
    if (wait->stall.since == monitor->stall_began) {
        monitor->stalled_for += elapsed;
    } else {
        monitor->stall_began = wait->stall.since;
        monitor->stalled_for = TT_MIN(tt_now() - wait->stall.since, elapsed);
        monitor->next_warning = comm->options.settings.warn_after;
        monitor->doubt_reports = 0;
    }
}

/* Who waits for whom on other machines is known only a while after asking. */
static bool has_full_picture(tutti_comm *comm)
{
    tt_mesh *mesh = comm->team.mesh;
    if (!mesh)
        return true;
    int64_t stalled_for = comm->monitor.stalled_for;
    int64_t timeout = comm->options.settings.timeout;
    int64_t pace = tt_mesh_status_interval(mesh);
    bool nearly_overdue = timeout != 0 && stalled_for >= timeout - TT_SECOND;
    if (stalled_for >= pace || nearly_overdue)
        tt_mesh_request_status(mesh, nearly_overdue);
    return stalled_for >= 3 * pace || (timeout != 0 && stalled_for >= timeout);
}

static void tick(void *owner, int64_t elapsed)
{
    tutti_comm *comm = owner;
    tt_monitor *monitor = &comm->monitor;
    const tt_team *team = &comm->team;
    /* Relaxed: only its changing matters. */
    atomic_fetch_add_explicit(&team->entries[team->rank].heartbeat, 1, memory_order_relaxed);
    tt_gpu_watch(comm->gpu);
    tt_world_publish(comm->world, team);
    tt_cycle_tick(comm, elapsed);

    tt_wait wait;
    bool stalled = tt_wait_read(team, team->rank, &wait);
    monitor->since_scan += elapsed;
    if (stalled || tt_team_failed(team) || monitor->since_scan >= IDLE_SCAN_INTERVAL) {
        tt_liveness_scan(comm, monitor->since_scan);
        monitor->since_scan = 0;
    }
    if (!tt_team_failed(team) && !tt_mismatch_check(comm, stalled ? &wait : NULL, elapsed) &&
        stalled) {
        time_stall(comm, &wait, elapsed);
        if (!tt_liveness_check(comm, &wait) && has_full_picture(comm))
            tt_delay_check(comm, &wait);
    }
    if (tt_team_failed(team)) {
        tt_comm_note_fault(comm);
        fail_stream_if_unheard(comm, elapsed);
    }
}

tutti_status tt_monitor_start(tutti_comm *comm)
{
    if (comm->size == 1)
        return TUTTI_OK;
    tt_monitor *monitor = &comm->monitor;
    monitor->peers = calloc((size_t)comm->size, sizeof *monitor->peers + sizeof *monitor->queue);
    if (!monitor->peers)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    monitor->queue = (int *)(monitor->peers + comm->size);
    monitor->handler = (tt_handler){&tt_control_loop, comm, .tick = tick};
    tt_cycle_add_handle(comm);
    tt_loop_lock(&tt_control_loop);
    tt_handler_set_ticking(&monitor->handler, true);
    tt_loop_unlock(&tt_control_loop);
    return TUTTI_OK;
}

void tt_monitor_stop(tutti_comm *comm)
{
    if (!comm->monitor.peers)
        return;
    tt_loop_lock(&tt_control_loop);
    tt_handler_stop(&comm->monitor.handler);
    tt_loop_unlock(&tt_control_loop);
    tt_cycle_remove_handle(comm);
    free(comm->monitor.peers);
}
