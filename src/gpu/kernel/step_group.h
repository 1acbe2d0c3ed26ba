/* Runs one wave of steps, or one step alone, on one channel. Each operand has a thread that finds
 * it and later commits it; in between, the block's warps divide the steps and move their data. */
#ifndef TT_GPU_KERNEL_STEP_GROUP_H
#define TT_GPU_KERNEL_STEP_GROUP_H

#include "gpu/kernel/combine.h"
#include "gpu/kernel/stats.h"
#include "gpu/kernel/step.h"

/* Its steps differ only in their blocks and peers, and their operands follow each other. */
typedef struct {
    const tt_step *first;
    const tt_operand *operands;
    uint64_t round;
    uint32_t index; /* of the first step */
    uint32_t steps;
    uint32_t width; /* the operands of one step */
} wave;

TT_DEVICE wave wave_at(const tt_gpu_route *route, uint64_t round, uint32_t index)
{
    const tt_gpu_step *first = steps_of(route) + index;
    wave w = {&first->step,
              operands_of(route) + first->step.first_operand,
              round,
              index,
              (uint32_t)first->wave,
              first->step.source_count + first->step.destination_count};
    return w;
}

/* Steps that share a wave have two operands each. */
TT_DEVICE uint32_t step_of(const wave *w, uint32_t spot)
{
    return w->steps > 1 ? spot / 2 : 0;
}

/* After the first round, both ends of a message leave out an empty step. */
TT_DEVICE bool is_left_out(const wave *w, uint32_t length)
{
    return w->round > 0 && length == 0;
}

typedef struct {
    bool ready;
    bool borrowed; /* some source is a peer's buffer */
    bool written;  /* some destination needs data */
} findings;

/* This thread's part. */
TT_DEVICE findings find_operands(const place *at, const wave *w)
{
    findings found = {true, false, false};
    for (uint32_t spot = thread_index(); spot < w->steps * w->width; spot += thread_count()) {
        uint32_t step = step_of(w, spot);
        uint32_t i = spot - step * w->width;
        step_view v = view_step(at, w->round, w->index + step);
        if (i == 0)
            at->shared->lengths[step] = (uint32_t)v.count;
        at->shared->operands[spot] = NULL;
        if (!is_left_out(w, (uint32_t)v.count))
            found.ready &= find_operand(at, &v, i, spot, &found.borrowed);
        found.written |= i >= w->first->source_count && at->shared->operands[spot];
    }
    return found;
}

/* The bytes of one unit of a destination. */
TT_DEVICE unsigned result_unit(const place *at, const wave *w)
{
    return unit_of(at->call, is_wide(at, w->operands[w->first->source_count]) ? TT_SCRATCH : TT_IN);
}

/* For the whole block, and as yet without its action and operands. */
TT_DEVICE work work_of(const tt_gpu_call *call, const tt_gpu_track *track, const wave *w)
{
    work part;
    part.job.sources = (uint16_t)w->first->source_count;
    part.job.destinations = (uint16_t)w->first->destination_count;
    part.job.ranks = track->ranks;
    part.job.type = call->signature.type;
    part.job.op = call->signature.op;
    part.job.final = w->operands[part.job.sources].form == TT_FINAL;
    part.threads = thread_count();
    part.thread = thread_index();
    return part;
}

/* Warps that take a wave's steps in turn. Those left over start beyond the last step. */
typedef struct {
    uint32_t step;
    uint32_t count; /* of teams */
} team;

/* Narrows the work to this thread's team. */
TT_DEVICE team team_of(work *part, const wave *w)
{
    team own = {0, 1};
    if (agreed(w->steps > 1)) {
        part->threads = TT_MAX(thread_count() / WARP_THREADS / w->steps, 1U) * WARP_THREADS;
        part->thread = thread_index() % part->threads;
        own.step = thread_index() / part->threads;
        own.count = thread_count() / part->threads;
    }
    return own;
}

/* The conditions are not branches, which would nest too deeply: see `agreed`. */
TT_DEVICE void move_data(const place *at, const wave *w, bool written)
{
    bool copies = only_copies(at, w->first);
    work part = work_of(at->call, at->track, w);
    part.job.action = copies ? TT_GPU_COPY : TT_GPU_REDUCE;
    uint64_t scale = copies ? result_unit(at, w) : 1;
    for (team t = team_of(&part, w); agreed(written && t.step < w->steps); t.step += t.count) {
        part.operands = at->shared->operands + t.step * w->width;
        part.forms = at->shared->forms + t.step * w->width;
        bool is_wanted = w->steps == 1 || destination_of(&part, 0);
        combine(&part, 0, is_wanted ? at->shared->lengths[t.step] * scale : 0);
    }
}

/* A sender that gave up while its buffer was being read may have overwritten it since. */
TT_DEVICE bool loans_held(const place *at, const wave *w)
{
    bool held = true;
    for (uint32_t spot = thread_index(); spot < w->steps * w->width; spot += thread_count()) {
        if (w->operands[spot].space != TT_PEER || spot % w->width >= w->first->source_count)
            continue;
        const tt_gpu_link *link = links_of(at->route) + w->operands[spot].index;
        fence(at->route->nearby);
        held &= !load_relaxed(&link->in[at->channel].revoked);
    }
    return block_all(held);
}

/* `pages` as for port_advance. */
TT_DEVICE void commit_operands(const block_memory *shared, const tt_gpu_route *route,
                               uint32_t channel, const wave *w, char *pages)
{
    for (uint32_t spot = thread_index(); spot < w->steps * w->width; spot += thread_count()) {
        uint32_t step = step_of(w, spot);
        if (w->operands[spot].space != TT_PEER || is_left_out(w, shared->lengths[step]))
            continue;
        port p = port_at(route, links_of(route) + w->operands[spot].index, channel,
                         spot - step * w->width >= w->first->source_count, shared->counts[spot]);
        port_advance(&p, pages);
    }
}

/* ---- The profile, which one thread keeps ---- */

TT_DEVICE bool keeps_profile(const place *at)
{
    return agreed(TT_GPU_AT(const tt_gpu_header, at->table, 0)->profiled != NULL) &&
           thread_index() == 0;
}

TT_DEVICE uint64_t cycles_since_mark(block_memory *shared)
{
    uint64_t earlier = shared->mark;
    shared->mark = cycles();
    return shared->mark - earlier;
}

TT_DEVICE void profile_wave(const place *at, const wave *w)
{
    tt_total total = {0, 0, cycles_since_mark(at->shared)};
    TT_NO_UNROLL
    for (uint32_t step = 0; step < w->steps; step++) {
        total.calls += !is_left_out(w, at->shared->lengths[step]);
        total.bytes += (uint64_t)at->shared->lengths[step] * result_unit(at, w);
    }
    count_primitive(at->track->stats, tt_step_primitive(w->first, w->operands), total);
}

/* Returns how many steps it took: none if they have to wait, and they can then be tried again. */
TT_DEVICE uint32_t run_wave(const place *at, uint64_t round, uint32_t index)
{
    wave w = wave_at(at->route, round, index);
    findings found = find_operands(at, &w);
    if (!block_all(found.ready))
        return 0;
    if (keeps_profile(at))
        count_channel_wait(at->track->stats, at->channel, cycles_since_mark(at->shared));
    move_data(at, &w, block_any(found.written));
    if (block_any(found.borrowed) && !loans_held(at, &w))
        return 0;
    commit_operands(at->shared, at->route, at->channel, &w,
                    at->route->rings ? at->track->pages : NULL);
    if (thread_index() == 0)
        add_relaxed(&at->track->state->progress, 1);
    if (keeps_profile(at))
        profile_wave(at, &w);
    block_sync();
    return w.steps;
}

#endif
