/* A lone short call, in which each block has one round. Finding its way through tracks, forms and
 * loops would take a block several times as long as the exchange, so it first tries this. The
 * messages are the plan's, and at anything unusual the general code takes over between two waves.
 */
#ifndef TT_GPU_KERNEL_LOW_LATENCY_H
#define TT_GPU_KERNEL_LOW_LATENCY_H

#include "gpu/kernel/step_group.h"

/* About 100 us in all, after which the wait should be reported. */
#define SPRINT_LOOKS 16
#define SPRINT_TRIES 16

typedef struct {
    block_memory *shared;
    const tt_gpu_track *track;
    const tt_gpu_call *call;
    const tt_gpu_route *route;
    tt_layout layout;
    uint64_t stride;
    uint64_t tag;
    uint32_t channel;
    uint32_t unit;
    bool abandoned; /* only the first thread knows */
} sprint;

/* Each outranks those before it. */
typedef enum { READY, LACKING, UNUSUAL } outlook;

TT_DEVICE sprint start_sprint(block_memory *shared)
{
    const tt_gpu_header *header = TT_GPU_AT(const tt_gpu_header, shared->table, 0);
    sprint s;
    s.shared = shared;
    s.track = TT_GPU_AT(const tt_gpu_track, shared->table, header->items);
    s.abandoned = thread_index() == 0 && load_relaxed(&s.track->state->abandoned);
    s.call = TT_GPU_AT(const tt_gpu_call, shared->table, s.track->calls);
    s.route = TT_GPU_AT(const tt_gpu_route, shared->table, s.call->route);
    s.layout = layout_of(s.call, s.route);
    s.stride = tt_layout_stride(&s.layout, block_index());
    s.tag = tt_signature_tag(&s.call->signature);
    s.channel = header->first_channel + block_index();
    s.channel -= s.channel >= s.route->channels ? s.route->channels : 0;
    s.unit = unit_of(s.call, TT_IN);
    return s;
}

TT_DEVICE tt_extent sprint_piece(const sprint *s, uint32_t block, uint32_t span)
{
    return tt_layout_piece(&s->layout, block_index(), s->stride, TT_IN, block, span);
}

TT_DEVICE outlook look_at_message(const sprint *s, const tt_gpu_link *link, uint32_t spot,
                                  bool sends)
{
    port p = port_open(s->route, link, s->channel, sends);
    s->shared->counts[spot] = p.count;
    s->shared->operands[spot] = p.slot;
    if (!port_reached(&p, port_due(&p), SPRINT_LOOKS, 0)) {
        store_shared(&s->shared->lacking, link->peer);
        return LACKING;
    }
    tt_gpu_envelope due = {s->tag, NULL};
    if (sends) {
        *p.envelope = due;
        return READY;
    }
    tt_gpu_envelope found = *p.envelope;
    return ((found.tag ^ due.tag) | (uintptr_t)found.loan) == 0 ? READY : UNUSUAL;
}

/* This thread's part. */
TT_DEVICE outlook look_at_wave(const sprint *s, const wave *w)
{
    outlook worst = s->abandoned ? UNUSUAL : READY;
    for (uint32_t spot = thread_index(); spot < w->steps * w->width; spot += thread_count()) {
        uint32_t nth = step_of(w, spot);
        uint32_t i = spot - nth * w->width;
        const tt_step *step = &steps_of(s->route)[w->index + nth].step;
        tt_operand operand = w->operands[spot];
        uint32_t length = (uint32_t)sprint_piece(s, step->block, step->span).count;
        if (i == 0)
            s->shared->lengths[nth] = length;
        outlook own = READY;
        if (is_left_out(w, length))
            own = UNUSUAL;
        else if (operand.space == TT_PEER)
            own = look_at_message(s, links_of(s->route) + operand.index, spot,
                                  i >= step->source_count);
        else
            s->shared->operands[spot] = s->call->buffers[operand.space] +
                                        sprint_piece(s, operand.index, step->span).offset * s->unit;
        worst = TT_MAX(worst, own);
    }
    return worst;
}

/* False if the general code is to take over. */
TT_DEVICE bool await_wave(const sprint *s, const wave *w)
{
    uint64_t since = 0;
    bool ready = false;
    uint64_t awaited = NO_PEER;
    for (unsigned tries = 0; agreed(tries < SPRINT_TRIES); tries++) {
        outlook own = look_at_wave(s, w);
        ready = block_all(own == READY);
        if (agreed(ready))
            break;
        uint64_t lacking = s->shared->lacking;
        if (block_any(own == UNUSUAL))
            break;
        awaited = lacking;
        since = since ? since : nanoseconds();
    }
    if (since && block_index() == 0 && thread_index() == 0)
        add_relaxed(&s->track->stats->waited[awaited], nanoseconds() - since);
    return ready;
}

/* Slots are aligned and padded, so only the rank's own source and the destinations need care. */
TT_DEVICE pack sum_at(const sprint *s, const work *w, tutti_dtype type, uint32_t at, pack own)
{
    pack packs[TT_GPU_SPRINT_SOURCES];
    TT_UNROLL
    for (unsigned i = 0; i < TT_GPU_SPRINT_SOURCES; i++) {
        packs[i] = i == s->track->rank ? own : minus_zeros(type);
        if (i < w->job.sources && i != s->track->rank)
            packs[i] = load_aligned(w->operands[i] + at);
    }
    return sum(type, TT_GPU_SPRINT_SOURCES, packs, w->job.op == TUTTI_AVG ? w->job.ranks : 1);
}

TT_DEVICE void sprint_through(const sprint *s, const work *w, uint32_t bytes)
{
    const char *first = w->operands[w->job.sources > 1 ? s->track->rank : 0];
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

TT_DEVICE void move_wave(const sprint *s, const wave *w)
{
    work part = work_of(s->call, s->track, w);
    part.forms = NULL;
    part.operands = s->shared->operands;
    part.job.action = part.job.sources > 1 ? TT_GPU_REDUCE : TT_GPU_COPY;
    if (agreed(!can_stream(&part))) {
        reduce_any(part, 0, s->shared->lengths[0]);
        return;
    }
    for (team t = team_of(&part, w); agreed(t.step < w->steps); t.step += t.count) {
        part.operands = s->shared->operands + t.step * w->width;
        bool in_its_place = w->width == 2 && part.operands[0] == part.operands[1];
        sprint_through(s, &part, in_its_place ? 0 : s->shared->lengths[t.step] * s->unit);
    }
}

/* Returns how many of the plan's steps it took. The table is in shared memory. */
TT_DEVICE uint32_t run_sprint(block_memory *shared, bool *finished)
{
    sprint s = start_sprint(shared);
    uint32_t index = 0;
    while (agreed(index < s.route->step_count)) {
        wave w = wave_at(s.route, block_index(), index);
        if (agreed(!await_wave(&s, &w)))
            break;
        move_wave(&s, &w);
        block_sync();
        commit_operands(shared, s.route, s.channel, &w, NULL);
        block_sync();
        index += w.steps;
    }
    *finished = index == s.route->step_count;
    return index;
}

#endif
