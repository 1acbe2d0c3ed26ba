/* A communicator's state as its caller sees it: errors, waiting for work, abort and destroy. */
#include "comm/comm.h"

#include "base/log.h"
#include "base/system.h"
#include "comm/worker.h"
#include "control/waiter.h"

/* Nothing wakes a thread when the GPU finishes. */
#define GPU_POLL_INTERVAL TT_MILLISECOND

void tt_comm_note_fault(tutti_comm *comm)
{
    /* Acquire and release: a thread that finds the flag set also finds the loss recorded. */
    if (atomic_load_explicit(&comm->fault_noted, memory_order_acquire))
        return;
    bool joined = tt_comm_phase(comm) != TT_JOIN_FAILED;
    const tt_fault *fault = joined ? tt_team_fault(&comm->team) : &comm->join_fault;
    if (joined) {
        tt_liveness_note_loss(&comm->monitor, fault);
        tt_cycle_propagate(&comm->monitor, fault);
    }
    if (atomic_exchange_explicit(&comm->fault_noted, true, memory_order_release))
        return;
    if (comm->telemetry.stats)
        tt_stats_fail(comm->telemetry.stats, fault->message);
    /* An abort is deliberate, and the usual way to shut down. */
    tt_log(fault->status == TUTTI_ERR_ABORTED ? TT_LOG_INFO : TT_LOG_ERROR, comm->rank, "%s%s",
           tt_attributes_prefix(&comm->attributes).text, fault->message);
}

tutti_status tt_comm_report(tutti_comm *comm)
{
    tt_phase phase = tt_comm_phase(comm);
    if (phase == TT_INHERITED)
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "this communicator belongs to the process that this one was forked from");
    if (phase == TT_READY && !tt_team_failed(&comm->team))
        return TUTTI_OK;
    tt_comm_note_fault(comm);
    /* Relaxed: a lone flag for the monitor. */
    atomic_store_explicit(&comm->monitor.fault_seen, true, memory_order_relaxed);
    if (phase == TT_JOIN_FAILED)
        return TT_FAIL(comm->join_fault.status, "%s%s",
                       tt_attributes_prefix(&comm->attributes).text, comm->join_fault.message);
    return tt_team_error(&comm->team);
}

tutti_status tt_comm_status(tutti_comm *comm)
{
    if (tt_comm_phase(comm) == TT_JOINING)
        tt_comm_await_join(comm);
    return tt_comm_report(comm);
}

/* One rank alone has no monitor to notice that its device has failed. */
static bool gpu_idle(tutti_comm *comm)
{
    if (!comm->gpu || tt_gpu_idle(comm->gpu))
        return true;
    if (comm->size == 1) {
        pthread_mutex_lock(&comm->join_lock);
        tt_gpu_watch(comm->gpu);
        pthread_mutex_unlock(&comm->join_lock);
    }
    return false;
}

bool tt_comm_idle(tutti_comm *comm)
{
    return tt_worker_idle(comm) && gpu_idle(comm);
}

void tt_comm_await_gpu(tutti_comm *comm)
{
    tt_waiter waiter = tt_waiter_start(&comm->team);
    waiter.max_sleep = GPU_POLL_INTERVAL;
    /* Relaxed: a lone word for the control thread. */
    while (!gpu_idle(comm) && !tt_team_failed(&comm->team))
        if (tt_waiter_pause(&waiter))
            atomic_store_explicit(&comm->monitor.gpu_waiter, tt_thread_id(), memory_order_relaxed);
    atomic_store_explicit(&comm->monitor.gpu_waiter, 0, memory_order_relaxed);
    tt_waiter_finish(&waiter);
}

void tt_comm_release_gpu(tutti_comm *comm)
{
    atomic_store_explicit(&comm->monitor.fault_seen, true, memory_order_relaxed);
    if (comm->gpu)
        tt_gpu_release(comm->gpu);
}

void tt_comm_flush_transport(tutti_comm *comm)
{
    if (!comm->gpu)
        return;
    tt_gpu_pause_proxy(comm->gpu);
    tt_transport_flush(&comm->transport);
    tt_gpu_resume_proxy(comm->gpu);
}

void tt_comm_raise_abort(tutti_comm *comm)
{
    tt_diagnosis diagnosis;
    tt_diagnosis_start(&diagnosis, TUTTI_ERR_ABORTED);
    tt_rank_set_add(&diagnosis.fault.culprits, comm->rank);
    tt_text_add(&diagnosis.text, "rank %d aborted the communicator", comm->rank);
    int32_t loss = tt_world_loss(comm->monitor.world);
    if (loss)
        tt_text_add(&diagnosis.text, ", after losing " TT_WORLD_RANK, tt_root_cause_rank(loss));
    tt_diagnosis_raise(&diagnosis, &comm->team);
    tt_comm_release_gpu(comm);
}

/* A thread that this wakes may destroy the handle at once, so hold the lock until the end. */
void tt_comm_abort(tutti_comm *comm)
{
    if (tt_comm_phase(comm) == TT_INHERITED)
        return;
    pthread_mutex_lock(&comm->join_lock);
    atomic_store(&comm->aborted, true);
    if (tt_comm_phase(comm) == TT_READY || comm->is_confirming)
        tt_comm_raise_abort(comm);
    if (comm->grown)
        tt_comm_raise_abort(comm->grown);
    pthread_mutex_unlock(&comm->join_lock);
}

static tutti_status finish_work(tutti_comm *comm)
{
    tt_worker_drain(comm);
    /* Relaxed: a lone flag. Otherwise this is the caller's last chance to hear of lost results. */
    bool seen = atomic_load_explicit(&comm->monitor.fault_seen, memory_order_relaxed);
    tt_comm_await_gpu(comm);
    bool unfinished = !gpu_idle(comm);
    if (comm->tagged)
        tt_tagged_finish(comm->tagged);
    if (tt_team_failed(&comm->team)) {
        tt_comm_note_fault(comm);
        tt_comm_release_gpu(comm);
    }
    return unfinished && !seen ? tt_comm_report(comm) : TUTTI_OK;
}

tutti_status tt_comm_destroy(tutti_comm *comm)
{
    /* Its threads and its shared memory stayed with the parent, and its heap may be mid-change. */
    if (tt_comm_phase(comm) == TT_INHERITED)
        return TUTTI_OK;
    if (tt_comm_phase(comm) == TT_JOINING)
        tt_comm_abort(comm);
    tt_comm_await_join(comm);
    tutti_status status = tt_comm_phase(comm) == TT_READY ? finish_work(comm) : TUTTI_OK;
    tt_comm_free(comm);
    return status;
}
