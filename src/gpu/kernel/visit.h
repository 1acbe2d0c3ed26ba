/* A worker's visit to one channel of one work queue: it advances the channel's cursor until that is
 * blocked. So one worker can serve any number of channels without deadlock. */
#ifndef TT_GPU_KERNEL_VISIT_H
#define TT_GPU_KERNEL_VISIT_H

#include "gpu/kernel/step_group.h"

/* A prime, so that the reports rotate over a worker's queues. */
#define VISITS_BETWEEN_REPORTS 257

/* What the step groups need of a visit, and change. */
typedef struct {
    uint32_t tick; /* the round of the steps that have no lag */
    uint32_t group;
    uint32_t passes; /* that they have finished */
    bool advanced;
    bool blocked;
    bool aborted; /* valid in the worker's last thread only */
} position;

TT_DEVICE void go_to_call(channel_view *at, uint32_t index)
{
    at->call = TT_GPU_AT(const tt_gpu_call, at->work, at->queue->calls) + index;
    at->plan = TT_GPU_AT(const tt_gpu_plan, at->work, at->call->plan);
}

/* Whether the calls that this one depends on are done on every channel. */
TT_DEVICE bool may_start(const channel_view *at)
{
    if (warp_uniform(at->call->after == 0))
        return true;
    bool leads = thread_in(&at->self) == 0;
    /* Acquire: pairs with count_piece. */
    bool done = leads && load_acquire(&at->queue->pieces_done, TT_GPU_SCOPE_GPU) >= at->call->after;
    if (leads)
        store_shared(&shared_of(&at->self)->blocked_on, NO_PEER);
    return worker_any(&at->self, done);
}

/* The doorbell resumes the blocks that have parked. */
TT_DEVICE void count_piece(const channel_view *at)
{
    if (at->call->until == 0 || thread_in(&at->self) != 0)
        return;
    if (add_acquire_release(&at->queue->pieces_done, 1) + 1 == at->call->until)
        ring_doorbell(at->queue->pages, at->doorbell);
}

#define FOR_OWN_SENDS(operand, at, proxied)                                                        \
    TT_NO_UNROLL                                                                                   \
    for (const tt_gpu_operand *(operand) = operands_of((at)->plan) + thread_in(&(at)->self);       \
         (operand) < operands_of((at)->plan) + (at)->plan->operand_count;                          \
         (operand) += (at)->self.threads)                                                          \
        if ((operand)->space == TT_PEER && (operand)->is_destination &&                            \
            (operand)->is_proxied == (proxied))

/* A call ends only once the proxy has sent its messages, and peers have read its buffers. */
TT_DEVICE bool sends_have_ended(const channel_view *at)
{
    if (warp_uniform(!at->call->zero_copy && !at->call->is_proxied))
        return true;
    uint64_t awaited = NO_PEER;
    FOR_OWN_SENDS (message, at, true)
        if (!proxy_has_sent(message->fifo.own + at->channel, at->polls))
            awaited = message->index;
    if (warp_uniform(at->call->zero_copy)) {
        FOR_OWN_SENDS (message, at, false) {
            fifo_end p = open_end(at, message);
            awaited = fifo_poll(&p, 0, at->polls, at->doorbell) ? awaited : message->index;
        }
    }
    if (awaited != NO_PEER)
        store_shared(&shared_of(&at->self)->blocked_on, awaited);
    return !worker_any(&at->self, awaited != NO_PEER);
}

/* The fence orders the revocation before the stream's later writes to the exposed buffers. */
TT_DEVICE void revoke_zero_copy(const channel_view *at)
{
    if (warp_uniform(!at->call->zero_copy || at->channel >= at->plan->channels))
        return;
    FOR_OWN_SENDS (message, at, false) {
        store_relaxed(&message->fifo.other[at->channel].revoked, 1);
        fence(TT_GPU_SCOPE_SYSTEM);
    }
}

/* From the saved cursor, or from the start if that is NULL. */
TT_DEVICE void begin_visit(visit *v, const tt_gpu_cursor *saved)
{
    tt_gpu_cursor start = {0, 0, 0, 0, 0};
    v->cursor = saved ? *saved : start;
    v->began = v->cursor.since ? nanoseconds() : 0;
    v->is_open = true;
    v->advanced = v->blocked = false;
}

TT_DEVICE uint32_t ticks_of(const channel_view *at)
{
    return at->call->rounds + at->call->max_lag;
}

/* The tick of a channel's pass over the call; beyond the last if the channel has none left. */
TT_DEVICE uint32_t tick_at(const channel_view *at, uint32_t pass)
{
    uint32_t channels = at->plan->channels;
    uint32_t first = at->channel - at->call->first_channel;
    first += at->channel < at->call->first_channel ? channels : 0;
    return at->channel < channels ? first + pass * channels : UINT32_MAX;
}

/* Passes the calls that have no rounds left. False if none follows, or if it is blocked. */
TT_DEVICE bool seek_round(channel_view *at, visit *v)
{
    tt_gpu_cursor *cursor = &v->cursor;
    for (; warp_uniform(cursor->call < at->queue->call_count); cursor->call++, cursor->pass = 0) {
        go_to_call(at, cursor->call);
        if (warp_uniform(tick_at(at, cursor->pass) < ticks_of(at))) {
            v->blocked = warp_uniform(cursor->pass == 0 && cursor->group == 0) && !may_start(at);
            return !v->blocked;
        }
        if (warp_uniform(cursor->pass > 0)) {
            v->blocked = !sends_have_ended(at);
            if (warp_uniform(v->blocked))
                return false;
            count_piece(at);
        }
        v->advanced = true;
    }
    return false;
}

/* An aborted rank is always blocked, as its input may be an unfinished result. */
TT_DEVICE position position_of(const channel_view *at, const visit *v)
{
    bool is_last = thread_in(&at->self) + 1 == at->self.threads;
    position p = {tick_at(at, v->cursor.pass),
                  v->cursor.group,
                  0,
                  false,
                  false,
                  is_last && load_relaxed(&at->queue->state->aborted)};
    return p;
}

/* False if it is blocked, or the call has no more for this channel. */
TT_DEVICE bool take_step(const channel_view *at, position *p)
{
    p->blocked = !run_step_group(at, p->tick, p->group, p->aborted);
    p->advanced |= !p->blocked;
    p->group += !p->blocked;
    if (p->group == at->plan->group_count) {
        p->group = 0;
        p->passes++;
        p->tick += at->plan->channels;
        if (thread_in(&at->self) + 1 == at->self.threads)
            add_relaxed(&at->queue->state->progress, 1);
    }
    return warp_uniform(!p->blocked && p->tick < ticks_of(at));
}

TT_DEVICE void record_position(visit *v, const position *p)
{
    v->cursor.pass += p->passes;
    v->cursor.group = p->group;
    v->advanced |= p->advanced;
    v->blocked = p->blocked;
}

/* After a visit that ended in a wait. True if the queue is to be aborted. */
TT_DEVICE bool should_abort(const channel_view *at, visit *v)
{
    bool reports = at->doorbell || ++v->blocked_visits % VISITS_BETWEEN_REPORTS == 0;
    bool aborted = false;
    v->has_waited = true;
    if (reports)
        v->reported = page_of(at->queue->pages, at->queue->local_rank);
    if (thread_in(&at->self) == 0) {
        uint64_t peer = shared_of(&at->self)->blocked_on;
        if (reports && peer != NO_PEER && !load_relaxed(&at->queue->state->aborted))
            sync_with_host(at->queue, &at->call->signature, peer, at->doorbell);
        aborted = load_relaxed(&at->queue->state->aborted);
    }
    return worker_any(&at->self, aborted);
}

TT_DEVICE void reset_wait(const channel_view *at, visit *v)
{
    if (v->reported && !at->doorbell && thread_in(&at->self) == 0)
        store_relaxed(&v->reported->waiting, 0);
    v->reported = NULL;
    v->blocked_visits = 0;
}

/* One thread. If the visit has advanced, an earlier wait ended when it began. */
TT_DEVICE void time_waits(const channel_view *at, visit *v)
{
    tt_gpu_cursor *cursor = &v->cursor;
    if (cursor->since && v->advanced) {
        add_relaxed(&at->queue->waited[cursor->awaited], v->began - cursor->since);
        cursor->since = 0;
    }
    if (v->blocked && shared_of(&at->self)->blocked_on != NO_PEER) {
        cursor->awaited = (uint32_t)shared_of(&at->self)->blocked_on;
        cursor->since = cursor->since ? cursor->since : nanoseconds();
    }
}

/* True if the channel has finished. Saving the cursor cannot overtake another warp's load of it: a
 * visit that resumes has met a barrier by now, unless it found the channel finished. */
TT_DEVICE bool end_visit(const channel_view *at, visit *v, tt_gpu_cursor *saved)
{
    v->is_open = false;
    if (v->advanced)
        reset_wait(at, v);
    if (at->channel == at->queue->first_channel && thread_in(&at->self) == 0)
        time_waits(at, v);
    if (warp_uniform(v->blocked) && should_abort(at, v)) {
        revoke_zero_copy(at);
        v->cursor.call = at->queue->call_count;
    }
    if (thread_in(&at->self) == 0 && (v->advanced || v->blocked))
        *saved = v->cursor;
    return v->cursor.call == at->queue->call_count;
}

#endif
