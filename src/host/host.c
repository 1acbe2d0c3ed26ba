#include "base/clock.h"
#include "base/system.h"
#include "control/history.h"
#include "host/channels.h"
#include "host/costs.h"
#include "host/low_latency.h"
#include "host/offers.h"
#include "host/zcopy.h"

/* Asking whether data has arrived costs system calls or messages, and most waits end sooner. */
#define ASK_NETWORK_AFTER (100 * TT_MILLISECOND)

size_t tt_host_section_bytes(int ranks)
{
    return (size_t)ranks * sizeof(tt_host_flags) +
           (tt_shm_channels(ranks) > 1 ? tt_offers_bytes(ranks) : 0);
}

tutti_status tt_host_allocate_operands(tt_host *host)
{
    /* Each peer once, and the local buffers. */
    size_t operands = (size_t)host->team->size + TT_MAX_LOCAL_SOURCES;
    host->sources = calloc(operands, sizeof *host->sources);
    host->destinations = calloc(operands, sizeof *host->destinations);
    host->wide = calloc(operands, sizeof *host->wide);
    host->pins = calloc(operands, sizeof(struct tt_import *));
    if (!host->sources || !host->destinations || !host->wide || !host->pins)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    return TUTTI_OK;
}

void tt_host_free_operands(tt_host *host)
{
    free(host->sources);
    free(host->destinations);
    free(host->wide);
    free(host->pins);
    free(host->scratch.data);
    free(host->scaled.data);
}

static tutti_status prepare_for_peers(tt_host *host, const tt_settings *settings)
{
    const tt_team *team = host->team;
    tt_link_costs costs = tt_host_costs(team->topology, host->shm.message_bytes, team->crowded);
    if (host->remote) {
        costs.network = tt_remote_costs(host->remote);
        host->via = tt_remote_via(host->remote);
    }
    TT_TRY(tt_planner_create(team->rank, team->size, &costs, settings, &host->planner));
    TT_TRY(tt_host_allocate_operands(host));
    host->queue_heads = calloc(2 * (size_t)team->size, sizeof *host->queue_heads);
    if (!host->queue_heads)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    host->min_zcopy = team->size == 2 && !host->remote ? TT_MIN_ZCOPY_OF_A_PAIR : TT_MIN_ZCOPY;
    if (host->remote)
        return TUTTI_OK;
    tt_low_latency_prepare(host);
    host->all_threads = true;
    for (int peer = 0; peer < team->size; peer++)
        host->all_threads &= tt_team_same_process(team, peer, team->rank);
    return tt_channels_create(host, settings);
}

tutti_status tt_host_create(const tt_team *team, const tt_transport *transport,
                            const tt_settings *settings, const tt_arithmetic *arithmetic,
                            tt_stats *stats, tt_host **result)
{
    tt_host *host = calloc(1, sizeof *host);
    if (!host)
        return TT_FAIL_SYSTEM("cannot allocate a communicator");
    host->team = team;
    host->shm = transport->shm;
    host->remote = transport->remote;
    host->arithmetic = arithmetic;
    host->stats = stats;
    host->waiter = tt_waiter_start(team);
    /* Polling the network takes far longer than reading the clock. */
    bool times_every_spin = stats->profiles || team->topology.machines > 1;
    stats->wait.spins_left = stats->wait.spins_per_read =
        times_every_spin ? 1 : TT_SPINS_PER_CLOCK_READ;
    tutti_status status = team->size == 1 ? TUTTI_OK : prepare_for_peers(host, settings);
    if (status == TUTTI_OK)
        *result = host;
    else
        tt_host_destroy(host);
    return status;
}

void tt_host_destroy(tt_host *host)
{
    tt_channels_destroy(host);
    tt_planner_destroy(host->planner);
    tt_host_free_operands(host);
    free(host->next_calls.data);
    free(host->queues.data);
    free(host->queue_heads);
    free(host->fusion.packed.data);
    free(host);
}

tutti_status tt_host_hand_over(tt_host *host, const tt_call *call, tt_host_protocol *protocol)
{
    tt_channels_withdraw(host);
    TT_TRY(tt_planner_get(host->planner, call, &protocol->plan));
    protocol->layout = tt_run_layout(host, call, protocol->plan);
    protocol->tag = tt_host_tag(host, &call->signature);
    return TUTTI_OK;
}

void tt_host_trim_plans(tt_host *host)
{
    tt_planner_trim(host->planner);
}

tutti_status tt_host_fail(const tt_host *host)
{
    tt_channels_stop(host);
    tt_zcopy_await_readers(host->team);
    return tt_team_error(host->team);
}

void tt_host_report(tt_host *host, const tt_call_timer *timer, tt_work work, tt_stall *stall)
{
    if (!tt_channels_are_stalled(host))
        return;
    stall->call = work.calls->signature;
    stall->thread = tt_thread_id();
    stall->sending = host->remote && (tt_now() - host->waiter.since < ASK_NETWORK_AFTER ||
                                      tt_remote_is_sending(host->remote));
    tt_waiter_report(&host->waiter, stall);
    tt_stats_trace_wait(host->stats, timer, work, stall->peer);
}

/* A call outside a group. */
typedef struct {
    tt_host *host;
    tt_run run;
    tt_call_timer timer;
    tt_work work;
    tt_progress progress;
} single_call;

/* Until the call has ended, or needs a parallel region to go on. */
TT_ALWAYS_INLINE void advance_single(void *context)
{
    single_call *self = context;
    tt_host *host = self->host;
    tt_run *run = &self->run;
    for (;;) {
        /* Read first: what a peer sent before it aborted still counts. */
        bool failed = tt_team_failed(host->team);
        self->progress = tt_run_advance(host, run);
        if (self->progress >= TT_DONE || failed || run->spread == TT_AWAITS_OPENMP)
            break;
        if (self->progress == TT_MOVED)
            tt_host_resume(host);
        if (tt_host_pause(host, run->call, &run->stall, run->spread != TT_SPREAD))
            tt_host_report(host, &self->timer, self->work, &run->stall);
    }
    tt_host_resume(host);
}

static bool run_to_end(tt_host *host, const tt_call *call, const tt_plan *plan, uint64_t tag)
{
    single_call self;
    tutti_status status = tt_run_start(host, &self.run, call, plan, tag);
    if (TT_UNLIKELY(status != TUTTI_OK))
        return tt_team_raise_own(host->team, status) == TUTTI_OK;
    self.host = host;
    self.run.is_alone = true;
    self.timer = tt_stats_open(host->stats, call);
    self.work = (tt_work){call, 1, plan->key.algorithm};
    advance_single(&self);
    if (TT_UNLIKELY(self.run.spread == TT_AWAITS_OPENMP))
        tt_channels_run_on_openmp(host, &self.run, advance_single, &self);
    self.work.failed = self.progress != TT_DONE;
    tt_stats_end(host->stats, &self.timer, self.work);
    return self.progress == TT_DONE;
}

static tutti_status call_with_peers(tt_host *host, const tt_call *call)
{
    const tt_signature *signature = &call->signature;
    const tt_plan *plan;
    tutti_status status = tt_host_plan(host, call, &plan);
    if (TT_UNLIKELY(status != TUTTI_OK))
        return tt_team_raise_own(host->team, status);
    if (tt_low_latency_admit(host, call, plan))
        return tt_low_latency_run(host, call);
    if (call->terms && tt_low_latency_suits_plan(host, call, plan))
        return tt_low_latency_run_plan(host, call, plan);
    tt_history_record(host->team->own, signature);
    if (TT_UNLIKELY(!run_to_end(host, call, plan, tt_host_tag(host, signature))))
        return tt_host_fail(host);
    if (tt_kind_is_collective(signature->kind))
        tt_host_complete(host, signature->number);
    return TUTTI_OK;
}

tutti_status tt_host_call(tt_host *host, const tt_call *call)
{
    if (tt_low_latency_is_admitted(host, call))
        return tt_low_latency_run(host, call);
    if (host->remote)
        return tt_host_run(&(tt_host_batch){.host = host, .calls = call, .count = 1}, 1);
    if (host->team->size > 1)
        return call_with_peers(host, call);
    tt_history_record(host->team->own, &call->signature);
    tt_call_timer timer = tt_stats_open(host->stats, call);
    tt_local_collective(host, call);
    tt_stats_end(host->stats, &timer, (tt_work){call, 1});
    tt_host_complete(host, call->signature.number);
    return TUTTI_OK;
}
