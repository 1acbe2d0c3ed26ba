/* For the low-latency path: the steps of a float sum over terms that have no message. A thread has
 * the same elements in each of them, so they need no barriers in between. */
#ifndef TT_GPU_KERNEL_LOCAL_STEPS_H
#define TT_GPU_KERNEL_LOCAL_STEPS_H

#include "gpu/kernel/operators.h"
#include "gpu/kernel/step.h"

/* Lists the addresses of all the plan's operands. The block must then pass a barrier. */
TT_DEVICE void find_local_operands(const channel_view *at, uint32_t round, char **addresses)
{
    TT_NO_UNROLL
    for (uint32_t i = thread_index(); i < at->plan->operand_count; i += thread_count())
        if (operands_of(at->plan)[i].space != TT_PEER)
            addresses[i] = local_address(at, round, &operands_of(at->plan)[i]);
}

/* A step's operands are aligned to words, and their last pack may have only its lower one. */
typedef struct {
    tt_gpu_job job;
    const tt_gpu_operand *planned;
    char *const *addresses;
} local_step;

/* In these, `is_f32` and `width` are constants. The second is the most sources. */

TT_DEVICE bool is_narrow(const local_step *s, uint32_t operand, bool is_f32)
{
    return !is_f32 && s->planned[operand].form != TT_PARTIAL;
}

TT_DEVICE void add_pack(const local_step *s, uint32_t at, bool is_whole, bool is_f32,
                        unsigned width)
{
    pack packs[TT_GPU_LOW_LATENCY_SOURCES];
    TT_UNROLL
    for (unsigned i = 0; i < width; i++) {
        packs[i] = minus_zeros(TUTTI_F32);
        if (i >= s->job.sources)
            continue;
        bool narrow = is_narrow(s, i, is_f32);
        const uint64_t *from = (const uint64_t *)(s->addresses[i] + (narrow ? at / 2 : at));
        packs[i].lower = from[0];
        if (is_whole && !narrow)
            packs[i].upper = from[1];
    }
    TT_UNROLL
    for (unsigned i = 0; i < width; i++)
        if (i < s->job.sources && is_narrow(s, i, is_f32))
            packs[i] = prepare_f32((tutti_dtype)s->job.type, 0, 1, packs[i]);
    pack total = repack(TUTTI_F32, total_of_packs(TUTTI_F32, width, packs));
    if (s->job.final && (!is_f32 || s->job.op == TUTTI_AVG))
        total = finish_floats(&s->job, TUTTI_F32, total);
    bool narrow = is_narrow(s, s->job.sources, is_f32);
    uint64_t *to = (uint64_t *)(s->addresses[s->job.sources] + (narrow ? at / 2 : at));
    to[0] = total.lower;
    if (is_whole && !narrow)
        to[1] = total.upper;
}

/* `bytes` are those of a wide operand. */
TT_DEVICE void add_packs(const local_step *s, uint32_t bytes, bool is_f32, unsigned width)
{
    TT_NO_UNROLL
    for (uint32_t at = thread_index() * PACK_BYTES; at < bytes; at += thread_count() * PACK_BYTES)
        add_pack(s, at, at + PACK_BYTES <= bytes, is_f32, width);
}

/* Those among the groups [first, end). Each has one destination. */
TT_DEVICE void run_local_steps(const channel_view *at, uint32_t round, char *const *addresses,
                               uint32_t first, uint32_t end)
{
    uint32_t bytes = shape_of(at, round).stride * (uint32_t)sizeof(float);
    local_step s;
    s.job.ranks = at->call->reduced_ranks;
    s.job.type = at->call->signature.type;
    s.job.op = at->call->signature.op;
    TT_NO_UNROLL
    for (uint32_t i = first; warp_uniform(i < end); i++) {
        tt_gpu_step_group group = groups_of(at->plan)[i];
        if (group.primitive & (TT_SENDS | TT_RECEIVES))
            continue;
        s.planned = TT_GPU_AT(const tt_gpu_operand, at->plan, group.operands);
        s.addresses = addresses + (s.planned - operands_of(at->plan));
        s.job.sources = group.sources;
        s.job.final = s.planned[group.sources].form == TT_FINAL;
        if (s.job.type != TUTTI_F32)
            add_packs(&s, bytes, false, TT_GPU_LOW_LATENCY_SOURCES);
        else if (group.sources <= 2)
            add_packs(&s, bytes, true, 2);
        else if (group.sources <= 4)
            add_packs(&s, bytes, true, 4);
        else
            add_packs(&s, bytes, true, TT_GPU_LOW_LATENCY_SOURCES);
    }
}

#endif
