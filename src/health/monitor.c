#include "health/monitor.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/log.h"
#include "control/history.h"
#include "control/mesh/mesh.h"

/* How often a rank that is not stalled reads its peers' heartbeats, at most. */
#define IDLE_SCAN_INTERVAL (200 * TT_MILLISECOND)
/* With more idle monitors than this, each gets a full check less often than every tick. */
#define IDLE_CHECKS_PER_TICK 32
/* A stall is normal for this long, times the ranks and the ranks to a core. Until then only losses
 * are looked for, since the other checks read every rank's state, and would slow the job further.
 */
#define USUAL_STALL_PER_RANK (20 * TT_MICROSECOND)
#define CALLS_IN_A_REPORT 4

struct tt_monitors tt_monitors = {.stalled = TAILQ_HEAD_INITIALIZER(tt_monitors.stalled)};

static void forget_in_child(void)
{
    tt_monitors = (struct tt_monitors){.stalled = TAILQ_HEAD_INITIALIZER(tt_monitors.stalled)};
}

TT_AT_FORK(NULL, NULL, forget_in_child)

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
static void fail_stream_if_unseen(tt_monitor *monitor, int64_t elapsed)
{
    int64_t timeout = monitor->team->settings->peer_timeout;
    /* Relaxed: a lone flag. */
    if (monitor->stream_failed || timeout == 0 ||
        atomic_load_explicit(&monitor->fault_seen, memory_order_relaxed) ||
        !tt_gpu_holds_stream(monitor->gpu))
        return;
    monitor->unseen_for += elapsed;
    if (monitor->unseen_for < timeout)
        return;
    tt_log(TT_LOG_ERROR, monitor->team->rank,
           "%snobody has asked for that error in %.1f s, so the stream is made to fail; use "
           "tutti_sync or tutti_poll to handle it instead",
           tt_attributes_prefix(monitor->team->attributes).text, (double)timeout / TT_SECOND);
    tt_gpu_fail_stream(monitor->gpu);
    monitor->stream_failed = true;
}

/* Returns whether there is a stall. */
static bool update_stall(tt_monitor *monitor, tt_stall_source source, int64_t timeout,
                         int64_t elapsed)
{
    tt_own_stall *own = &monitor->stalls[source];
    tt_stall stall;
    /* A report that is being written must not end the stall, and so restart its timeout. But it may
     * be a later call's, whose timeout does not apply to the known stall. */
    if (!tt_seqlock_read(monitor->team->own->stalls[source].words, &stall, sizeof stall)) {
        stall = own->wait.stall;
        timeout = own->deadline.timeout;
    }
    if (stall.call.number == 0) {
        *own = (tt_own_stall){0};
        return false;
    }
    if (stall.since == own->wait.stall.since) {
        tt_deadline_update(&own->deadline);
        own->unconfirmed_for =
            stall.reports == own->wait.stall.reports ? own->unconfirmed_for + elapsed : 0;
    } else {
        *own =
            (tt_own_stall){.deadline = tt_deadline_start(0, monitor->team->settings->warn_after)};
        own->deadline.waited = TT_MIN(tt_now() - stall.since, elapsed);
    }
    /* A short timeout is stretched, so that stopped ranks and root causes are known by then. */
    own->deadline.timeout = timeout ? TT_MAX(timeout, TT_STALE_AFTER + TT_TICK) : 0;
    own->wait = (tt_wait){stall, source};
    return true;
}

/* Requests the status of ranks on other machines, and says whether it has had time to come. */
static bool knows_remote_stalls(const tt_team *team, int64_t stalled_for, int64_t timeout)
{
    if (!team->mesh)
        return true;
    int64_t interval = tt_mesh_status_interval(team->mesh);
    bool nearly_overdue = timeout != 0 && stalled_for >= timeout - TT_SECOND;
    if (stalled_for >= interval || nearly_overdue)
        tt_mesh_request_status(team->mesh, nearly_overdue);
    return stalled_for >= 3 * interval || (timeout != 0 && stalled_for >= timeout);
}

/* Kernels' waits are known only as totals, which are compared between ranks for each interval. */
static void sample_gpu_waits(tt_monitor *monitor)
{
    int64_t interval = tt_now() / TT_GPU_DELAY_INTERVAL;
    if (interval == monitor->gpu_interval)
        return;
    tt_totals kernels = {.waited = calloc((size_t)monitor->team->size, sizeof *kernels.waited)};
    if (!kernels.waited)
        return;
    tt_gpu_read_totals(monitor->gpu, &kernels);
    tt_delay delay = {(uint64_t)interval, 0, -1};
    uint64_t longest = 0;
    for (int rank = 0; rank < monitor->team->size; rank++) {
        uint64_t *before = &monitor->peers[rank].gpu_waited;
        uint64_t waited = kernels.waited[rank] - TT_MIN(*before, kernels.waited[rank]);
        *before = kernels.waited[rank];
        delay.nanoseconds += waited;
        delay.peer = waited > longest ? rank : delay.peer;
        longest = TT_MAX(longest, waited);
    }
    free(kernels.waited);
    tt_delays_add(&monitor->stats->delays[TUTTI_MEMORY_GPU], delay);
    tt_counter_add(&monitor->stats->gpu_waited, delay.nanoseconds);
    monitor->gpu_interval = interval;
}

static void check(tt_monitor *monitor, int64_t elapsed)
{
    const tt_team *team = monitor->team;
    /* Read before the stalls; see tt_attributes_set_timeout. */
    int64_t timeout = tt_attributes_timeout(team->attributes);
    tt_gpu_watch(monitor->gpu);
    tt_world_publish(monitor->world, team);
    /* A GPU stall comes first, since it is in the earlier call. */
    tt_own_stall *own = NULL;
    for (tt_stall_source source = TT_STALL_HOST; source <= TT_STALL_GPU; source++)
        if (update_stall(monitor, source, timeout, elapsed))
            own = &monitor->stalls[source];
    /* Its waiter looks for losses and timeouts itself, since each thread has its own. */
    bool has_tagged = update_stall(monitor, TT_STALL_TAGGED, 0, elapsed);
    if (has_tagged)
        knows_remote_stalls(team, monitor->stalls[TT_STALL_TAGGED].deadline.waited, 0);
    bool is_early = own && own->deadline.waited <
                               (int64_t)team->ranks_per_core * team->size * USUAL_STALL_PER_RANK;
    if (!is_early)
        tt_cycle_tick(monitor, elapsed);

    if (own || has_tagged || tt_team_failed(team) || monitor->since_scan >= IDLE_SCAN_INTERVAL) {
        tt_liveness_scan(monitor, monitor->since_scan);
        monitor->since_scan = 0;
    }
    bool mismatched = !is_early && !tt_team_failed(team) &&
                      tt_mismatch_check(monitor, own ? &own->wait : NULL, elapsed);
    if (own && !mismatched && !tt_team_failed(team) && !tt_liveness_check(monitor, own) &&
        !is_early && knows_remote_stalls(team, own->deadline.waited, timeout))
        tt_delay_check(monitor, own);
    if (tt_team_failed(team)) {
        monitor->ops->note_fault(monitor->owner);
        fail_stream_if_unseen(monitor, elapsed);
    }
    monitor->is_busy = own || has_tagged || mismatched || tt_team_failed(team);
}

/* An idle tick touches only the monitor, its heartbeat and its stall. All accesses here are
 * relaxed: a heartbeat need only change, and the other words only prompt a check. */
static void tick(void *owner, int64_t elapsed)
{
    tt_monitor *monitor = owner;
    tt_counter_add(&monitor->entry->heartbeat, 1);
    monitor->since_scan += elapsed;
    bool uses_gpu = atomic_load_explicit(&monitor->uses_gpu, memory_order_relaxed);
    if (uses_gpu)
        sample_gpu_waits(monitor);
    if (uses_gpu || monitor->is_busy || tt_counter_read(monitor->stalled_call) != 0 ||
        atomic_load_explicit(&monitor->requested, memory_order_relaxed) ||
        ++monitor->idle_ticks * IDLE_CHECKS_PER_TICK >= tt_monitors.count) {
        atomic_store_explicit(&monitor->requested, false, memory_order_relaxed);
        monitor->idle_ticks = 0;
        check(monitor, elapsed);
    } else if (!TAILQ_EMPTY(&tt_monitors.stalled) ||
               atomic_load_explicit(&monitor->entry->root_cause, memory_order_relaxed) > 0) {
        /* A stall in another communicator may have changed the root cause. */
        tt_world_publish(monitor->world, monitor->team);
    }
}

tutti_status tt_monitor_start(tt_monitor *monitor)
{
    const tt_team *team = monitor->team;
    monitor->peers =
        calloc((size_t)team->size,
               sizeof *monitor->peers + sizeof *monitor->in_deadlock + sizeof *monitor->queue);
    if (!monitor->peers)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    monitor->in_deadlock = (tt_wait *)(monitor->peers + team->size);
    monitor->queue = (int *)(monitor->in_deadlock + team->size);
    monitor->entry = &team->entries[team->rank];
    monitor->stalled_call =
        &team->own->stalls[TT_STALL_HOST].words[1 + offsetof(tt_stall, call.number) / 8];
    monitor->last_probed = team->local_rank;
    monitor->handler = (tt_handler){&tt_control_loop, monitor, .tick = tick};
    tt_loop_lock(&tt_control_loop);
    LIST_INSERT_HEAD(&tt_monitors.all, monitor, link);
    tt_monitors.count++;
    tt_handler_set_period(&monitor->handler, tt_team_period(team, TT_TICK));
    tt_loop_unlock(&tt_control_loop);
    return TUTTI_OK;
}

void tt_monitor_stop(tt_monitor *monitor)
{
    if (!monitor->peers)
        return;
    tt_loop_lock(&tt_control_loop);
    tt_handler_stop(&monitor->handler);
    tt_cycle_forget(monitor);
    LIST_REMOVE(monitor, link);
    tt_monitors.count--;
    tt_loop_unlock(&tt_control_loop);
    free(monitor->peers);
}
