/* Suspending and resuming. Each is two barriers, with the work on memory between them.
 * tests/gpu/suspend.pml is the model. */
#include "comm/comm.h"
#include "control/history.h"
#include "control/waiter.h"

/* Nothing wakes a rank when a peer's descriptor arrives. */
#define RECONNECT_NAP (100 * TT_MICROSECOND)

static tt_call barrier_of(uint32_t detail)
{
    return (tt_call){.signature = {.detail = detail, .kind = TT_BARRIER, .type = TUTTI_U8},
                     .stream = TUTTI_HOST,
                     .unit = 1};
}

/* As a host call, it first waits for this rank's earlier work, launches of graphs included. */
static tutti_status run_barrier(tutti_comm *comm, uint32_t detail)
{
    tt_call barrier = barrier_of(detail);
    return tt_comm_issue(comm, &barrier);
}

static tutti_status share_failure(tutti_comm *comm, tutti_status status)
{
    if (status != TUTTI_OK)
        tt_team_raise_own(&comm->team, status);
    return tt_comm_usable(comm);
}

tutti_status tt_comm_suspend(tutti_comm *comm)
{
    /* After the first, no kernel uses any rank's memory. After the second, nobody maps it. */
    TT_TRY(run_barrier(comm, TT_DETAIL_SUSPEND));
    TT_TRY(share_failure(comm, tt_gpu_suspend(comm->gpu)));
    return run_barrier(comm, TT_DETAIL_SUSPEND);
}

/* The wait counts as the start of the second barrier. It is for data in flight, so it is never a
 * deadlock. */
static tutti_status reconnect(tutti_comm *comm)
{
    tt_stall stall = {.call = barrier_of(TT_DETAIL_RESUME).signature, .sending = true};
    stall.call.number = tt_counter_read(&comm->monitor.collectives) + 1;
    tt_waiter waiter = tt_waiter_start(&comm->team);
    waiter.max_sleep = RECONNECT_NAP;
    tutti_status status;
    int awaited;
    while ((status = tt_gpu_reconnect(comm->gpu, &awaited)) == TUTTI_OK && awaited >= 0 &&
           !tt_team_failed(&comm->team)) {
        if (!tt_waiter_pause(&waiter))
            continue;
        stall.peer = awaited;
        tt_history_record_collective(comm->team.own, &stall.call);
        tt_waiter_report(&waiter, &stall);
    }
    tt_waiter_finish(&waiter);
    return status;
}

tutti_status tt_comm_resume(tutti_comm *comm)
{
    /* After the first, every rank has its memory. After the second, all mappings are back. */
    TT_TRY(share_failure(comm, tt_gpu_restore_memory(comm->gpu)));
    TT_TRY(run_barrier(comm, TT_DETAIL_RESUME));
    TT_TRY(share_failure(comm, reconnect(comm)));
    TT_TRY(run_barrier(comm, TT_DETAIL_RESUME));
    tt_gpu_resume(comm->gpu);
    return TUTTI_OK;
}
