/* Runs one step group on one channel. A thread for each operand finds its
 * address, the worker's warps divide the steps and move their data, and the same threads then
 * advance the FIFOs. */
#ifndef TT_GPU_KERNEL_STEP_GROUP_H
#define TT_GPU_KERNEL_STEP_GROUP_H

#include "gpu/kernel/combine.h"
#include "gpu/kernel/flagged_loops.h"
#include "gpu/kernel/stats.h"
#include "gpu/kernel/step.h"

/* What a warp of the simple protocol has in flight. */
#define WARP_BYTES (WORKER_LOADS_IN_FLIGHT * TT_GPU_WARP_THREADS * PACK_BYTES)

typedef struct {
    tt_gpu_step_group of;
    const tt_gpu_operand *operands;
    uint32_t operand_count;
    uint32_t round;
    char **addresses; /* these two are the worker's parts of the shared arrays */
    operand_info *infos;
} group_view;

TT_DEVICE group_view view_group(const channel_view *at, uint32_t tick, uint32_t index)
{
    tt_gpu_step_group of = groups_of(at->plan)[index];
    group_view g = {of,
                    TT_GPU_AT(const tt_gpu_operand, at->plan, of.operands),
                    (uint32_t)of.steps * of.width,
                    tick - of.lag,
                    at->self.shared->operands + at->self.first_operand,
                    at->self.shared->infos + at->self.first_operand};
    return g;
}

#define FOR_OWN_OPERANDS(i, at, g)                                                                 \
    TT_NO_UNROLL                                                                                   \
    for (uint32_t i = thread_in(&(at)->self); (i) < (g)->operand_count; (i) += (at)->self.threads)

#define FOR_OWN_MESSAGES(i, at, g)                                                                 \
    FOR_OWN_OPERANDS (i, at, g)                                                                    \
        if ((g)->operands[i].space == TT_PEER && !is_skipped((g)->round, (g)->infos[i].length))

/* Finds this thread's operands. False if one is not ready. */
TT_DEVICE bool find_operands(const channel_view *at, const group_view *g, bool *reads_peer)
{
    bool ready = true;
    FOR_OWN_OPERANDS (i, at, g) {
        uint32_t length = length_of(at, g->round, &g->operands[i]);
        found_operand found = find_operand(at, g->round, &g->of, &g->operands[i], length);
        operand_info info = {found.count, length};
        g->addresses[i] = found.address;
        g->infos[i] = info;
        if (!found.ready)
            store_shared(&shared_of(&at->self)->blocked_on, g->operands[i].index);
        if ((uintptr_t)found.address % PACK_BYTES)
            store_shared(&shared_of(&at->self)->misaligned, true);
        ready &= found.ready;
        *reads_peer |= found.reads_peer;
    }
    return ready;
}

TT_DEVICE fifo_end end_of(const channel_view *at, const group_view *g, uint32_t i)
{
    fifo_end p = open_end(at, &g->operands[i]);
    p.count = g->infos[i].count;
    return p;
}

/* Only once the whole group is ready: a receiver that has a flagged envelope waits for the data.
 * The barrier after the data orders these stores before the next group's polls by other threads. */
TT_DEVICE void begin_messages(const channel_view *at, const group_view *g)
{
    FOR_OWN_MESSAGES (i, at, g) {
        fifo_end p = end_of(at, g, i);
        tt_gpu_envelope envelope = {tag_of(at, &g->operands[i]), NULL};
        if (!g->addresses[i])
            envelope.zero_copy = zero_copy_address(at, g->round, &g->of, &g->operands[i]);
        if (p.sends && is_flagged(at))
            store_line((char *)envelope_in(p.other, p.count),
                       line_of(envelope.tag, flag_for(p.count)));
        else if (p.sends && !g->operands[i].is_proxied)
            *envelope_in(p.other, p.count) = envelope;
        store_relaxed(&p.own->count, p.count + 1);
        if (at->plan->may_park)
            store_relaxed(&p.other->wanted, 0);
    }
}

TT_DEVICE void end_messages(const channel_view *at, const group_view *g)
{
    FOR_OWN_MESSAGES (i, at, g) {
        fifo_end p = end_of(at, g, i);
        if (!is_flagged(at) || !p.sends)
            fifo_advance(&p, at->plan->may_park ? at->queue->pages : NULL);
    }
}

/* A sender that aborted while its buffer was being read may have overwritten it since. The group
 * then stays blocked at its messages. */
TT_DEVICE bool undo_if_revoked(const channel_view *at, const group_view *g)
{
    bool revoked = false;
    FOR_OWN_MESSAGES (i, at, g) {
        fence(at->plan->gpu_scope);
        revoked |= load_relaxed(&end_of(at, g, i).own->revoked) != 0;
    }
    if (!worker_any(&at->self, revoked))
        return false;
    FOR_OWN_MESSAGES (i, at, g)
        store_relaxed(&end_of(at, g, i).own->count, g->infos[i].count);
    return true;
}

/* The bytes of one unit of a destination. */
TT_DEVICE unsigned result_unit(const channel_view *at, const group_view *g)
{
    bool wide = format_for(&g->operands[g->of.sources], at->call->signature.op) == WIDE;
    return wide ? at->call->wide_unit : at->call->unit;
}

/* For one step, and for `threads` of the worker's. */
TT_DEVICE job_view job_of(const channel_view *at, const group_view *g, uint32_t step,
                          uint32_t threads)
{
    job_view part;
    part.operands = g->addresses + step * g->of.width;
    part.scalars = NULL;
    part.planned = g->operands + step * g->of.width;
    part.infos = g->infos + step * g->of.width;
    part.queue = at->queue;
    part.call = at->call;
    part.flagged = is_flagged(at) && (g->of.primitive & (TT_SENDS | TT_RECEIVES));
    part.has_output = g->of.primitive & TT_COPIES;
    part.threads = threads;
    part.thread = thread_in(&at->self) & (threads - 1);
    part.job.sources = g->of.sources;
    part.job.destinations = (uint16_t)(g->of.width - g->of.sources);
    part.job.ranks = at->call->reduced_ranks;
    part.job.type = at->call->signature.type;
    part.job.op = at->call->signature.op;
    part.job.action = g->of.primitive & TT_REDUCES ? TT_GPU_REDUCE : TT_GPU_COPY;
    part.job.final = true;
    return part;
}

/* A copy in place, or one that peers read by zero copy, has nothing to do. */
TT_DEVICE bool has_destination(const job_view *part)
{
    bool any = false;
    TT_NO_UNROLL
    for (uint32_t i = 0; i < part->job.destinations && !any; i++)
        any = destination_of(part, i) != NULL;
    return any;
}

TT_DEVICE_NOINLINE bool run_any_step(job_view part)
{
    const tt_gpu_operand *result = &part.planned[part.job.sources];
    part.job.final = result->form == TT_FINAL;
    if (format_for(part.planned, part.job.op) != format_for(result, part.job.op))
        part.job.action = TT_GPU_REDUCE;
    uint64_t units = part.infos->length;
    if (part.job.action == TT_GPU_COPY)
        units *= format_for(result, part.job.op) == WIDE ? part.call->wide_unit : part.call->unit;
    return combine(&part, 0, units, false);
}

/* For a call that is `low_latency`. Only the first destination may be no message. */
TT_DEVICE_NOINLINE bool run_flagged_step(job_view w, uint32_t own_source)
{
    unsigned unit = w.planned->form == TT_PARTIAL ? w.call->wide_unit : w.call->unit;
    word_range range = words_of(w.thread, w.threads, w.infos->length * unit);
    uint32_t end = (uint32_t)w.job.sources + w.job.destinations;
    if (w.job.sources > 1) {
        word_reduction s = {w.operands,
                            w.infos,
                            w.job.sources,
                            end,
                            own_source,
                            w.call->reduced_ranks,
                            w.planned[w.job.sources].space != TT_PEER,
                            (tutti_dtype)w.job.type,
                            (tutti_op)w.job.op};
        return reduce_words(&s, range, wait_for(&w));
    }
    if (own_source == TT_GPU_NO_SOURCE)
        return receive_words(w.operands[0], flag_for(w.infos->count), w.operands[1], range,
                             wait_for(&w));
    word_rows words = load_words(w.operands[0], range.first, range);
    TT_NO_UNROLL
    for (uint32_t i = 1; i < end; i++)
        if (w.operands[i])
            send_words(w.operands[0], w.operands[i], w.planned[i].space == TT_PEER,
                       flag_for(w.infos[i].count), range, words);
    return true;
}

TT_DEVICE bool run_step(const channel_view *at, const group_view *g, const job_view *part)
{
    uint32_t bytes = part->infos->length * at->call->unit;
    bool forwards = g->of.primitive == (TT_RECEIVES | TT_COPIES | TT_SENDS);
    bool in_words = at->call->low_latency && part->flagged && !forwards;
    bool only_copies = part->job.action == TT_GPU_COPY && !format_for(part->planned, part->job.op);
    bool in_packs = !part->flagged && (at->call->is_plain || only_copies) &&
                    bytes % PACK_BYTES == 0 && !shared_of(&at->self)->misaligned;
    bool needed = has_destination(part);
    bool valid = true;
    if (warp_uniform(needed && in_words))
        valid = run_flagged_step(*part, g->of.own_source);
    if (warp_uniform(needed && !in_words && !in_packs))
        valid = run_any_step(*part);
    if (warp_uniform(needed && in_packs))
        vector_loops(part, 0, bytes, true, WORKER_LOADS_IN_FLIGHT);
    return valid;
}

/* The logarithm of the sets of warps that divide the group's steps. */
TT_DEVICE uint32_t set_bits_for(const channel_view *at, const tt_gpu_step_group *g,
                                uint32_t warp_bits)
{
    uint32_t bits = TT_MIN(g->step_bits, warp_bits);
    uint32_t bytes = is_flagged(at) ? 0 : at->call->shapes[0].stride * at->call->unit;
    while (bits > 0 && bytes >= (uint32_t)WARP_BYTES << (warp_bits - bits + 1))
        bits--;
    return bits;
}

/* False in some thread if the call was aborted meanwhile. */
TT_DEVICE bool move_data(const channel_view *at, uint32_t index, bool ready)
{
    uint32_t warp_bits = at->header->warp_bits;
    uint32_t set_bits = set_bits_for(at, &groups_of(at->plan)[index], warp_bits);
    bool valid = true;
    TT_NO_UNROLL
    for (uint32_t step = warp_value(thread_in(&at->self) / WARP_THREADS) >> (warp_bits - set_bits);
         warp_uniform(ready && step < groups_of(at->plan)[index].steps); step += 1U << set_bits) {
        group_view g = view_group(at, 0, index);
        job_view part = job_of(at, &g, step, at->self.threads >> set_bits);
        valid &= run_step(at, &g, &part);
    }
    return valid;
}

/* With TUTTI_PROFILE. */
TT_DEVICE bool is_profiling_thread(const channel_view *at)
{
    return thread_in(&at->self) == 0 && at->header->profiles;
}

TT_DEVICE uint64_t cycles_since_mark(const worker *self)
{
    uint64_t earlier = shared_of(self)->mark;
    shared_of(self)->mark = cycles();
    return shared_of(self)->mark - earlier;
}

/* Before the barrier after which other threads may overwrite the lengths. */
TT_DEVICE tt_total total_of(const channel_view *at, const group_view *g)
{
    tt_total total = {0, 0, 0};
    TT_NO_UNROLL
    for (uint32_t i = 0; i < g->operand_count; i += g->of.width) {
        total.calls += !is_skipped(g->round, g->infos[i].length);
        total.bytes += (uint64_t)g->infos[i].length * result_unit(at, g);
    }
    return total;
}

/* False if the group is blocked. It can be retried, unless the rank is aborted. A blocked group
 * goes on with no steps, as a branch would nest too deeply: see warp_uniform. */
TT_DEVICE bool run_step_group(const channel_view *at, uint32_t tick, uint32_t index, bool aborted)
{
    group_view g = view_group(at, tick, index);
    bool reads_peer = false;
    bool ready = !worker_any(&at->self, !find_operands(at, &g, &reads_peer) || aborted);
    g.operand_count = ready ? g.operand_count : 0;
    begin_messages(at, &g);
    if (ready && is_profiling_thread(at)) {
        count_channel_wait(at->queue->profiles, at->channel, cycles_since_mark(&at->self));
        count_primitive(at->queue->profiles, g.of.primitive, total_of(at, &g));
    }
    bool valid = move_data(at, index, ready);
    g = view_group(at, tick, index); /* again, so that it holds no registers meanwhile */
    if (warp_uniform(!ready) || (worker_any(&at->self, !valid || reads_peer) &&
                                 (warp_uniform(is_flagged(at)) || undo_if_revoked(at, &g))))
        return false;
    end_messages(at, &g);
    if (is_profiling_thread(at)) {
        tt_total time = {0, 0, cycles_since_mark(&at->self)};
        count_primitive(at->queue->profiles, g.of.primitive, time);
    }
    return true;
}

#endif
