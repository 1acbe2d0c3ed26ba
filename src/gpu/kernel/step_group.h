/* Runs one step group on one channel. A thread for each operand finds its address, the block's
 * warps divide the steps and move their data, and the same threads then advance the FIFOs. */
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
} step_group;

TT_DEVICE step_group step_group_at(const tt_gpu_plan *plan, uint64_t round, uint32_t index)
{
    const tt_gpu_step *first = steps_of(plan) + index;
    step_group g = {&first->step,
                    operands_of(plan) + first->step.first_operand,
                    round,
                    index,
                    (uint32_t)first->group_steps,
                    first->step.source_count + first->step.destination_count};
    return g;
}

/* In a group of several steps, each has two operands. */
TT_DEVICE uint32_t step_of(const step_group *g, uint32_t position)
{
    return g->steps > 1 ? position / 2 : 0;
}

/* After the first round, both ends of a message skip an empty step. */
TT_DEVICE bool is_skipped(const step_group *g, uint32_t length)
{
    return g->round > 0 && length == 0;
}

typedef struct {
    bool ready;
    bool reads_peer; /* some source is a peer's buffer */
    bool written;    /* some destination needs data */
} operand_status;

/* Finds this thread's operands. */
TT_DEVICE operand_status find_operands(const channel_view *at, const step_group *g)
{
    operand_status found = {true, false, false};
    for (uint32_t position = thread_index(); position < g->steps * g->width;
         position += thread_count()) {
        uint32_t step = step_of(g, position);
        uint32_t i = position - step * g->width;
        step_view v = view_step(at, g->round, g->index + step);
        if (i == 0)
            at->shared->lengths[step] = (uint32_t)v.count;
        at->shared->operands[position] = NULL;
        if (!is_skipped(g, (uint32_t)v.count))
            found.ready &= find_operand(at, &v, i, position, &found.reads_peer);
        found.written |= i >= g->first->source_count && at->shared->operands[position];
    }
    return found;
}

/* The bytes of one unit of a destination. */
TT_DEVICE unsigned result_unit(const channel_view *at, const step_group *g)
{
    return unit_of(at->call, is_wide(at, g->operands[g->first->source_count]) ? TT_SCRATCH : TT_IN);
}

/* For the whole block. The caller fills in the action and the operands. */
TT_DEVICE job_view job_of(const tt_gpu_call *call, const tt_gpu_work_queue *queue,
                          const step_group *g)
{
    job_view part;
    part.job.sources = (uint16_t)g->first->source_count;
    part.job.destinations = (uint16_t)g->first->destination_count;
    part.job.ranks = queue->ranks;
    part.job.type = call->signature.type;
    part.job.op = call->signature.op;
    part.job.final = g->operands[part.job.sources].form == TT_FINAL;
    part.threads = thread_count();
    part.thread = thread_index();
    return part;
}

/* The warps that run every count-th step of a group. Spare sets start beyond the last step. */
typedef struct {
    uint32_t step;
    uint32_t count; /* of sets */
} warp_set;

/* Narrows the job to this thread's set. */
TT_DEVICE warp_set warp_set_of(job_view *part, const step_group *g)
{
    warp_set own = {0, 1};
    if (warp_uniform(g->steps > 1)) {
        part->threads = TT_MAX(thread_count() / WARP_THREADS / g->steps, 1U) * WARP_THREADS;
        part->thread = thread_index() % part->threads;
        own.step = thread_index() / part->threads;
        own.count = thread_count() / part->threads;
    }
    return own;
}

/* The conditions are folded into the loop, as branches would nest too deeply: see warp_uniform. */
TT_DEVICE void move_data(const channel_view *at, const step_group *g, bool written)
{
    bool copies = only_copies(at, g->first);
    job_view part = job_of(at->call, at->queue, g);
    part.job.action = copies ? TT_GPU_COPY : TT_GPU_REDUCE;
    uint64_t scale = copies ? result_unit(at, g) : 1;
    for (warp_set t = warp_set_of(&part, g); warp_uniform(written && t.step < g->steps);
         t.step += t.count) {
        part.operands = at->shared->operands + t.step * g->width;
        part.forms = at->shared->forms + t.step * g->width;
        bool is_wanted = g->steps == 1 || destination_of(&part, 0);
        combine(&part, 0, is_wanted ? at->shared->lengths[t.step] * scale : 0);
    }
}

/* A sender that aborted while its buffer was being read may have overwritten it since. */
TT_DEVICE bool zero_copy_still_valid(const channel_view *at, const step_group *g)
{
    bool held = true;
    for (uint32_t position = thread_index(); position < g->steps * g->width;
         position += thread_count()) {
        if (g->operands[position].space != TT_PEER || position % g->width >= g->first->source_count)
            continue;
        const tt_gpu_connector *connector = connectors_of(at->plan) + g->operands[position].index;
        fence(at->plan->gpu_scope);
        held &= !load_relaxed(&connector->in[at->channel].revoked);
    }
    return block_all(held);
}

/* `pages` as for fifo_advance. */
TT_DEVICE void commit_operands(const block_shared *shared, const tt_gpu_plan *plan,
                               uint32_t channel, const step_group *g, char *pages)
{
    for (uint32_t position = thread_index(); position < g->steps * g->width;
         position += thread_count()) {
        uint32_t step = step_of(g, position);
        if (g->operands[position].space != TT_PEER || is_skipped(g, shared->lengths[step]))
            continue;
        fifo_end p =
            fifo_at(plan, connectors_of(plan) + g->operands[position].index, channel,
                    position - step * g->width >= g->first->source_count, shared->counts[position]);
        fifo_advance(&p, pages);
    }
}

/* ---- TUTTI_PROFILE ---- */

TT_DEVICE bool is_profiling_thread(const channel_view *at)
{
    return warp_uniform(TT_GPU_AT(const tt_gpu_work_header, at->work, 0)->profiled != NULL) &&
           thread_index() == 0;
}

TT_DEVICE uint64_t cycles_since_mark(block_shared *shared)
{
    uint64_t earlier = shared->mark;
    shared->mark = cycles();
    return shared->mark - earlier;
}

TT_DEVICE void profile_step_group(const channel_view *at, const step_group *g)
{
    tt_total total = {0, 0, cycles_since_mark(at->shared)};
    TT_NO_UNROLL
    for (uint32_t step = 0; step < g->steps; step++) {
        total.calls += !is_skipped(g, at->shared->lengths[step]);
        total.bytes += (uint64_t)at->shared->lengths[step] * result_unit(at, g);
    }
    count_primitive(at->queue->stats, tt_step_primitive(g->first, g->operands), total);
}

/* Returns the number of steps done. 0 means that the group is blocked, and can be retried. */
TT_DEVICE uint32_t run_step_group(const channel_view *at, uint64_t round, uint32_t index)
{
    step_group g = step_group_at(at->plan, round, index);
    operand_status found = find_operands(at, &g);
    if (!block_all(found.ready))
        return 0;
    if (is_profiling_thread(at))
        count_channel_wait(at->queue->stats, at->channel, cycles_since_mark(at->shared));
    move_data(at, &g, block_any(found.written));
    if (block_any(found.reads_peer) && !zero_copy_still_valid(at, &g))
        return 0;
    commit_operands(at->shared, at->plan, at->channel, &g,
                    at->plan->may_park ? at->queue->pages : NULL);
    if (thread_index() == 0)
        add_relaxed(&at->queue->state->progress, 1);
    if (is_profiling_thread(at))
        profile_step_group(at, &g);
    block_sync();
    return g.steps;
}

#endif
