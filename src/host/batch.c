/* Runs groups: sorts each rank's calls into queues, and advances all queues in turn. */
#include "base/deadline.h"
#include "base/yield.h"
#include "control/history.h"
#include "host/channels.h"
#include "host/fusion.h"

/* A thread sleeps on one communicator's futex, so it must poll the others, and its GPU. */
#define NAP_BETWEEN_COMMUNICATORS TT_MILLISECOND
#define FAULT_HEAD_START (100 * TT_MILLISECOND)

static void add_queue(tt_host *host, size_t first)
{
    tt_call_queue *queue = (tt_call_queue *)host->queues.data + host->queue_count++;
    queue->at = first;
    queue->started = false;
    queue->timer.counters = NULL;
}

static size_t *head_of(const tt_host *host, const tt_signature *transfer)
{
    size_t first = transfer->kind == TT_RECV ? (size_t)host->team->size : 0;
    return &host->queue_heads[first + (size_t)transfer->root];
}

static void add_transfer_queues(const tt_host_batch *batch, tt_kind kind)
{
    for (size_t i = 0; i < batch->count; i++) {
        const tt_signature *call = &batch->calls[i].signature;
        if (call->kind == kind && *head_of(batch->host, call) != 0) {
            *head_of(batch->host, call) = 0;
            add_queue(batch->host, i);
        }
    }
}

/* Records the skips from collective `at` on, and returns the first call after them. */
static size_t pass_skips(const tt_host_batch *batch, size_t at)
{
    const size_t *next = batch->host->next_calls.data;
    for (; at != TT_NO_CALL && batch->calls[at].signature.skip; at = next[at])
        tt_history_record_skip(batch->host->team->own, &batch->calls[at].signature);
    return at;
}

static tutti_status build_queues(const tt_host_batch *batch)
{
    tt_host *host = batch->host;
    size_t ranks = (size_t)host->team->size;
    size_t most_queues = TT_MIN(batch->count, 2 * ranks + 1);
    TT_TRY(tt_buffer_reserve(&host->next_calls, batch->count * sizeof(size_t), "a group"));
    TT_TRY(tt_buffer_reserve(&host->queues, most_queues * sizeof(tt_call_queue), "a group"));

    size_t *next = host->next_calls.data;
    int rank = host->team->rank;
    size_t collectives = TT_NO_CALL;
    bool transfers = false;
    for (size_t i = batch->count; i-- > 0;) {
        const tt_signature *call = &batch->calls[i].signature;
        if (tt_kind_is_collective(call->kind)) {
            next[i] = collectives;
            collectives = i;
            continue;
        }
        transfers = true;
        if (call->root == rank)
            continue;
        size_t *head = head_of(host, call);
        next[i] = *head ? *head - 1 : TT_NO_CALL;
        *head = 1 + i;
    }
    collectives = pass_skips(batch, collectives);
    if (collectives != TT_NO_CALL)
        add_queue(host, collectives);
    if (transfers) {
        add_transfer_queues(batch, TT_SEND);
        add_transfer_queues(batch, TT_RECV);
        tt_local_transfers(host, batch->calls, batch->count);
    }
    host->fusion.end = 0;
    host->fusion.running = false;
    return TUTTI_OK;
}

static tutti_status begin_batch(const tt_host_batch *batch)
{
    tt_host *host = batch->host;
    host->queue_count = 0;
    if (host->remote)
        tt_remote_enter(host->remote);
    if (host->team->size > 1) {
        tutti_status status = build_queues(batch);
        return status == TUTTI_OK ? status : tt_team_raise_own(host->team, status);
    }
    for (const tt_call *call = batch->calls; call < batch->calls + batch->count; call++) {
        if (call->signature.skip)
            tt_history_record_skip(host->team->own, &call->signature);
        else if (tt_kind_is_collective(call->signature.kind))
            TT_TRY(tt_host_call(host, call));
    }
    tt_local_transfers(host, batch->calls, batch->count);
    return TUTTI_OK;
}

static tutti_status start_run(tt_host *host, tt_call_queue *queue, const tt_call *call,
                              uint64_t tag)
{
    const tt_plan *plan;
    TT_TRY(tt_host_plan(host, call, &plan));
    queue->started = true;
    return tt_run_start(host, &queue->run, call, plan, tag);
}

static bool runs_fused(const tt_host *host, const tt_call *call)
{
    return host->fusion.running && tt_kind_is_collective(call->signature.kind);
}

TT_ALWAYS_INLINE tt_work work_of(const tt_host_batch *batch, const tt_call_queue *queue)
{
    const tt_host *host = batch->host;
    tt_algorithm algorithm = queue->started ? queue->run.plan->key.algorithm : TT_ALGO_AUTO;
    if (queue->at == TT_NO_CALL)
        return (tt_work){queue->run.call, 1};
    const tt_call *call = &batch->calls[queue->at];
    return (tt_work){call, runs_fused(host, call) ? host->fusion.end - queue->at : 1, algorithm};
}

static void end_timer(const tt_host_batch *batch, tt_call_queue *queue, bool failed)
{
    tt_work work = work_of(batch, queue);
    work.failed = failed;
    tt_stats_end(batch->host->stats, &queue->timer, work);
    queue->timer.counters = NULL;
}

static bool is_delegated(const tt_call *call)
{
    return call->stream != TUTTI_HOST;
}

static tutti_status start_next(const tt_host_batch *batch, tt_call_queue *queue)
{
    tt_host *host = batch->host;
    const tt_call *call = &batch->calls[queue->at];
    if (runs_fused(host, call)) {
        queue->timer = tt_stats_open_fused(host->stats, call, host->fusion.end - queue->at);
        tt_fusion_pack(host, batch->calls);
        return start_run(host, queue, &host->fusion.call,
                         tt_host_next_tag(host, host->fusion.digest, 0));
    }
    if (is_delegated(call)) {
        tt_channels_withdraw(host);
        return start_run(host, queue, call, 0);
    }
    tt_history_record(host->team->own, &call->signature);
    queue->timer = tt_stats_open(host->stats, call);
    TT_TRY(start_run(host, queue, call, tt_host_tag(host, &call->signature)));
    queue->run.fusion_key = tt_fusion_propose(batch, queue->at);
    return TUTTI_OK;
}

static tt_progress advance_run(const tt_host_batch *batch, tt_run *run)
{
    if (TT_LIKELY(!is_delegated(run->call)))
        return tt_run_advance(batch->host, run);
    uint64_t begun = run->iteration;
    run->stall.peer = run->call->signature.root;
    run->stall.refused = 0;
    if (batch->delegate.advance(batch->delegate.self, run->call, run->rounds, &run->iteration))
        return TT_DONE;
    return run->iteration > begun ? TT_MOVED : TT_BLOCKED;
}

static void finish_run(const tt_host_batch *batch, tt_call_queue *queue)
{
    tt_host *host = batch->host;
    bool fused = runs_fused(host, &batch->calls[queue->at]);
    if (fused)
        tt_fusion_unpack(host, batch->calls);
    if (queue->timer.counters)
        end_timer(batch, queue, false);
    if (queue->run.lane == TT_LANE_COLLECTIVE) {
        queue->at = fused ? host->fusion.end - 1 : queue->at;
        host->fusion.running = queue->run.fusion_key != 0;
        queue->finished = batch->calls[queue->at].signature.number;
    }
    queue->at = pass_skips(batch, ((const size_t *)host->next_calls.data)[queue->at]);
    queue->started = false;
    /* The last call can still fail while its messages leave. */
    if (queue->run.lane == TT_LANE_COLLECTIVE && queue->at != TT_NO_CALL)
        tt_host_complete(host, queue->finished);
}

/* Once its call has returned, a rank may compute for long, or exit. */
static bool has_sent_all(const tt_host *host, tt_run *last)
{
    const tt_signature *call = &last->call->signature;
    if (call->kind == TT_RECV)
        return true;
    last->stall.refused = 0;
    last->stall.peer = tt_remote_unsent(host->remote, last->lane,
                                        call->kind == TT_SEND ? call->root : TT_EVERY_RANK);
    return last->stall.peer < 0;
}

static tt_progress advance_queue(const tt_host_batch *batch, tt_call_queue *queue)
{
    tt_progress so_far = TT_BLOCKED;
    for (; queue->at != TT_NO_CALL; so_far = TT_MOVED) {
        tutti_status status = queue->started ? TUTTI_OK : start_next(batch, queue);
        if (status != TUTTI_OK) {
            tt_team_raise_own(batch->host->team, status);
            return TT_FAILED;
        }
        tt_progress progress = advance_run(batch, &queue->run);
        if (progress != TT_DONE)
            return TT_MAX(progress, so_far);
        finish_run(batch, queue);
    }
    if (batch->host->remote && !has_sent_all(batch->host, &queue->run))
        return so_far;
    if (queue->run.lane == TT_LANE_COLLECTIVE)
        tt_host_complete(batch->host, queue->finished);
    return TT_DONE;
}

/* Before it sleeps, a thread polls all peers. */
static bool poll_network(tt_host *host)
{
    const tt_call_queue *queues = host->queues.data;
    bool one_peer = host->queue_count == 1 && !host->waiter.announced_at;
    return tt_remote_progress(host->remote, one_peer ? queues[0].run.stall.peer : -1);
}

static tt_progress advance_batch(const tt_host_batch *batch)
{
    tt_host *host = batch->host;
    tt_call_queue *queues = host->queues.data;
    /* Read first: what a peer sent before it aborted still counts. */
    bool failed = tt_team_failed(host->team);
    bool moved = false;
    for (size_t i = 0; i < host->queue_count;) {
        tt_progress progress = advance_queue(batch, &queues[i]);
        if (progress == TT_FAILED)
            return TT_FAILED;
        moved |= progress != TT_BLOCKED;
        if (progress == TT_DONE)
            queues[i] = queues[--host->queue_count];
        else
            i++;
    }
    if (host->remote && host->queue_count > 0 && poll_network(host))
        return TT_MOVED;
    if (failed && host->queue_count > 0)
        return TT_FAILED;
    return moved ? TT_MOVED : TT_BLOCKED;
}

static int urgency(const tt_team *team, const tt_run *run)
{
    if (run->stall.refused)
        return 3;
    if (run->stall.peer >= 0 && tt_team_gone(team, run->stall.peer))
        return 2;
    return run->lane == TT_LANE_COLLECTIVE;
}

/* A rank publishes only one stall, so it picks the most informative. */
static void report_stall(const tt_host_batch *batch)
{
    tt_host *host = batch->host;
    tt_call_queue *queues = host->queues.data;
    tt_call_queue *chosen = queues;
    for (size_t i = 1; i < host->queue_count; i++)
        if (urgency(host->team, &queues[i].run) > urgency(host->team, &chosen->run))
            chosen = &queues[i];
    tt_host_report(host, chosen->timer.counters ? &chosen->timer : NULL, work_of(batch, chosen),
                   &chosen->run.stall);
}

static const tt_run *first_run(const tt_host *host)
{
    return &((const tt_call_queue *)host->queues.data)->run;
}

/* As tt_host_pause. A provider can forbid sleep for ever, so such a wait is still reported: only
 * that lets the monitor end it. */
static bool pause_with_network(tt_host *sleeper)
{
    if (sleeper->remote) {
        tt_waiter_count_poll(&sleeper->waiter);
        if (sleeper->waiter.announced_at && !tt_remote_may_sleep(sleeper->remote)) {
            tt_try_yield(tt_now(), sleeper->team->ranks_per_core);
            return tt_waiter_is_long(&sleeper->waiter, tt_now());
        }
    }
    return tt_host_pause(sleeper, first_run(sleeper)->call, &first_run(sleeper)->stall, false);
}

static void pause_all(const tt_host_batch *batches, size_t count, tt_host *sleeper)
{
    sleeper->waiter.max_sleep = count > 1 || batches->delegate.self ? NAP_BETWEEN_COMMUNICATORS : 0;
    bool is_long = pause_with_network(sleeper);
    int64_t since = sleeper->waiter.since;
    for (size_t i = 0; i < count; i++) {
        tt_host *host = batches[i].host;
        if (host->queue_count == 0)
            continue;
        const tt_run *run = first_run(host);
        if (host != sleeper)
            tt_stats_paused(host->stats, run->stall.peer, tt_host_channel(run->call), since);
        if (is_long) {
            host->waiter.since = since;
            report_stall(&batches[i]);
        }
    }
}

/* Returns the batch that failed, or NULL. */
static const tt_host_batch *advance_all(const tt_host_batch *batches, size_t count)
{
    for (;;) {
        tt_host *unfinished = NULL;
        bool moved = false;
        for (size_t i = 0; i < count; i++) {
            tt_progress progress = advance_batch(&batches[i]);
            if (progress == TT_FAILED)
                return &batches[i];
            moved |= progress == TT_MOVED;
            if (batches[i].host->queue_count > 0)
                unfinished = batches[i].host;
        }
        if (!unfinished)
            return NULL;
        for (size_t i = 0; i < count; i++)
            if (batches[i].host->remote && batches[i].host->queue_count == 0)
                tt_remote_progress(batches[i].host->remote, -1);
        for (size_t i = 0; moved && i < count; i++)
            tt_host_resume(batches[i].host);
        if (!moved)
            pause_all(batches, count, unfinished);
    }
}

/* A fault in one communicator makes peers abandon the others of a group. Across machines that
 * second fault could overtake the first, and be taken for the root cause. So wait briefly for the
 * first. */
static void await_own_faults(const tt_host_batch *batches, size_t count)
{
    tt_deadline deadline = tt_deadline_start(FAULT_HEAD_START, 0);
    for (size_t i = 0; i < count; i++) {
        const tt_host *host = batches[i].host;
        while (host->remote && host->queue_count > 0 && !tt_team_failed(host->team) &&
               tt_deadline_update(&deadline) < FAULT_HEAD_START)
            nanosleep(&(struct timespec){0, NAP_BETWEEN_COMMUNICATORS}, NULL);
    }
}

/* A call that is left half done would leave its peers waiting. */
static void abandon(const tt_host_batch *batch, const tt_host *cause)
{
    tt_host *host = batch->host;
    tt_call_queue *queues = host->queues.data;
    for (size_t i = 0; i < host->queue_count; i++)
        if (queues[i].timer.counters)
            end_timer(batch, &queues[i], true);
    tutti_status status = tt_team_error(cause->team);
    tt_error_set("its group failed on another communicator, where %s", tutti_last_error());
    tt_team_raise_own(host->team, status);
    tt_host_fail(host);
}

tutti_status tt_host_run(const tt_host_batch *batches, size_t count)
{
    const tt_host_batch *failed = NULL;
    for (size_t i = 0; i < count; i++)
        if (begin_batch(&batches[i]) != TUTTI_OK)
            failed = &batches[i];
    if (!failed)
        failed = advance_all(batches, count);
    if (failed)
        await_own_faults(batches, count);
    for (size_t i = 0; i < count; i++) {
        if (failed && batches[i].host->queue_count > 0)
            abandon(&batches[i], failed->host);
        tt_host_resume(batches[i].host);
        batches[i].host->waiter.max_sleep = 0;
        if (batches[i].host->remote)
            tt_remote_leave(batches[i].host->remote);
    }
    return failed ? tt_host_fail(failed->host) : TUTTI_OK;
}
