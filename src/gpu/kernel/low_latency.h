/* The low-latency path, for a lone short call in which each block has one round. There, the general
 * loop's bookkeeping takes several times as long as the exchange. The messages are the plan's, so
 * the general loop can take over between any two step groups. */
#ifndef TT_GPU_KERNEL_LOW_LATENCY_H
#define TT_GPU_KERNEL_LOW_LATENCY_H

#include "gpu/kernel/step_group.h"

/* About 100 us in all, after which the wait should be reported. */
#define LOW_LATENCY_POLLS 16
#define LOW_LATENCY_TRIES 16

typedef struct {
    block_shared *shared;
    const tt_gpu_work_queue *queue;
    const tt_gpu_call *call;
    const tt_gpu_plan *plan;
    tt_layout layout;
    uint64_t stride;
    uint64_t tag;
    uint32_t channel;
    uint32_t unit;
    bool aborted; /* valid in thread 0 only */
} low_latency_call;

/* A higher value takes precedence. */
typedef enum { READY, PENDING, FALL_BACK } poll_result;

TT_DEVICE low_latency_call start_low_latency(block_shared *shared)
{
    const tt_gpu_work_header *header = TT_GPU_AT(const tt_gpu_work_header, shared->work, 0);
    low_latency_call s;
    s.shared = shared;
    s.queue = TT_GPU_AT(const tt_gpu_work_queue, shared->work, header->items);
    s.aborted = thread_index() == 0 && load_relaxed(&s.queue->state->aborted);
    s.call = TT_GPU_AT(const tt_gpu_call, shared->work, s.queue->calls);
    s.plan = TT_GPU_AT(const tt_gpu_plan, shared->work, s.call->plan);
    s.layout = layout_of(s.call, s.plan);
    s.stride = tt_layout_stride(&s.layout, block_index());
    s.tag = tt_signature_tag(&s.call->signature);
    s.channel = header->first_channel + block_index();
    s.channel -= s.channel >= s.plan->channels ? s.plan->channels : 0;
    s.unit = unit_of(s.call, TT_IN);
    return s;
}

TT_DEVICE tt_extent input_piece(const low_latency_call *s, uint32_t block, uint32_t span)
{
    return tt_layout_piece(&s->layout, block_index(), s->stride, TT_IN, block, span);
}

TT_DEVICE poll_result poll_message(const low_latency_call *s, const tt_gpu_connector *connector,
                                   uint32_t position, bool sends)
{
    fifo_end p = fifo_open(s->plan, connector, s->channel, sends);
    s->shared->counts[position] = p.count;
    s->shared->operands[position] = p.slot;
    if (!fifo_poll(&p, fifo_due(&p), LOW_LATENCY_POLLS, 0)) {
        store_shared(&s->shared->blocked_on, connector->peer);
        return PENDING;
    }
    tt_gpu_envelope due = {s->tag, NULL};
    if (sends) {
        *p.envelope = due;
        return READY;
    }
    tt_gpu_envelope found = *p.envelope;
    return ((found.tag ^ due.tag) | (uintptr_t)found.zero_copy) == 0 ? READY : FALL_BACK;
}

/* Polls this thread's operands. */
TT_DEVICE poll_result poll_step_group(const low_latency_call *s, const step_group *g)
{
    poll_result worst = s->aborted ? FALL_BACK : READY;
    for (uint32_t position = thread_index(); position < g->steps * g->width;
         position += thread_count()) {
        uint32_t nth = step_of(g, position);
        uint32_t i = position - nth * g->width;
        const tt_step *step = &steps_of(s->plan)[g->index + nth].step;
        tt_operand operand = g->operands[position];
        uint32_t length = (uint32_t)input_piece(s, step->block, step->span).count;
        if (i == 0)
            s->shared->lengths[nth] = length;
        poll_result own = READY;
        if (is_skipped(g, length))
            own = FALL_BACK;
        else if (operand.space == TT_PEER)
            own = poll_message(s, connectors_of(s->plan) + operand.index, position,
                               i >= step->source_count);
        else
            s->shared->operands[position] =
                s->call->buffers[operand.space] +
                input_piece(s, operand.index, step->span).offset * s->unit;
        worst = TT_MAX(worst, own);
    }
    return worst;
}

/* False if the general loop is to take over. */
TT_DEVICE bool await_step_group(const low_latency_call *s, const step_group *g)
{
    uint64_t since = 0;
    bool ready = false;
    uint64_t awaited = NO_PEER;
    for (unsigned tries = 0; warp_uniform(tries < LOW_LATENCY_TRIES); tries++) {
        poll_result own = poll_step_group(s, g);
        ready = block_all(own == READY);
        if (warp_uniform(ready))
            break;
        uint64_t blocked_on = s->shared->blocked_on;
        if (block_any(own == FALL_BACK))
            break;
        awaited = blocked_on;
        since = since ? since : nanoseconds();
    }
    if (since && block_index() == 0 && thread_index() == 0)
        add_relaxed(&s->queue->stats->waited[awaited], nanoseconds() - since);
    return ready;
}

/* Slots are aligned and padded, so only the rank's own source and the destinations need care. */
TT_DEVICE pack sum_at(const low_latency_call *s, const job_view *w, tutti_dtype type, uint32_t at,
                      pack own)
{
    pack packs[TT_GPU_LOW_LATENCY_SOURCES];
    TT_UNROLL
    for (unsigned i = 0; i < TT_GPU_LOW_LATENCY_SOURCES; i++) {
        packs[i] = i == s->queue->rank ? own : minus_zeros(type);
        if (i < w->job.sources && i != s->queue->rank)
            packs[i] = load_aligned(w->operands[i] + at);
    }
    return sum(type, TT_GPU_LOW_LATENCY_SOURCES, packs, w->job.op == TUTTI_AVG ? w->job.ranks : 1);
}

TT_DEVICE void reduce_copy_packs(const low_latency_call *s, const job_view *w, uint32_t bytes)
{
    const char *first = w->operands[w->job.sources > 1 ? s->queue->rank : 0];
    TT_NO_UNROLL
    for (uint32_t at = w->thread * PACK_BYTES; at < bytes; at += w->threads * PACK_BYTES) {
        unsigned some = TT_MIN(bytes - at, PACK_BYTES);
        pack value = load_some(first + at, some);
        if (w->job.sources > 1 && w->job.type == TUTTI_F32)
            value = sum_at(s, w, TUTTI_F32, at, value);
        else if (w->job.sources > 1 && w->job.type == TUTTI_BF16)
            value = sum_at(s, w, TUTTI_BF16, at, value);
        else if (w->job.sources > 1)
            value = sum_at(s, w, TUTTI_F16, at, value);
        TT_NO_UNROLL
        for (uint32_t i = 0; i < w->job.destinations; i++)
            store_some(destination_of(w, i) + at, some, value);
    }
}

TT_DEVICE void move_step_group(const low_latency_call *s, const step_group *g)
{
    job_view part = job_of(s->call, s->queue, g);
    part.forms = NULL;
    part.operands = s->shared->operands;
    part.job.action = part.job.sources > 1 ? TT_GPU_REDUCE : TT_GPU_COPY;
    if (warp_uniform(!can_vectorize(&part))) {
        reduce_any(part, 0, s->shared->lengths[0]);
        return;
    }
    for (warp_set t = warp_set_of(&part, g); warp_uniform(t.step < g->steps); t.step += t.count) {
        part.operands = s->shared->operands + t.step * g->width;
        bool in_place = g->width == 2 && part.operands[0] == part.operands[1];
        reduce_copy_packs(s, &part, in_place ? 0 : s->shared->lengths[t.step] * s->unit);
    }
}

/* Returns the number of steps done. The work buffer is in shared memory. */
TT_DEVICE uint32_t run_low_latency(block_shared *shared, bool *finished)
{
    low_latency_call s = start_low_latency(shared);
    uint32_t index = 0;
    while (warp_uniform(index < s.plan->step_count)) {
        step_group g = step_group_at(s.plan, block_index(), index);
        if (warp_uniform(!await_step_group(&s, &g)))
            break;
        move_step_group(&s, &g);
        block_sync();
        commit_operands(shared, s.plan, s.channel, &g, NULL);
        block_sync();
        index += g.steps;
    }
    *finished = index == s.plan->step_count;
    return index;
}

#endif
