/* For the low-latency path: the steps of a float sum over terms that have no message. A thread has
 * the same elements in each of them, so they need no barriers in between. */
#ifndef TT_GPU_KERNEL_LOCAL_STEPS_H
#define TT_GPU_KERNEL_LOCAL_STEPS_H

#include "gpu/kernel/operators.h"
#include "gpu/kernel/step.h"

#define FLOATS_OF_PACK (PACK_BYTES / sizeof(float))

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
    uint32_t unit; /* of an operand that is not wide */
} local_step;

TT_DEVICE uint32_t unit_of(const local_step *s, uint32_t operand)
{
    return s->planned[operand].form == TT_PARTIAL ? sizeof(float) : s->unit;
}

TT_DEVICE void add_pack(const local_step *s, uint32_t at, bool is_whole)
{
    pack packs[TT_GPU_LOW_LATENCY_SOURCES];
    unsigned narrow = 0;
    TT_UNROLL
    for (unsigned i = 0; i < TT_GPU_LOW_LATENCY_SOURCES; i++) {
        packs[i] = minus_zeros(TUTTI_F32);
        if (i >= s->job.sources)
            continue;
        const uint64_t *from = (const uint64_t *)(s->addresses[i] + at * unit_of(s, i));
        packs[i].lower = from[0];
        if (unit_of(s, i) < sizeof(float))
            narrow |= 1U << i;
        else if (is_whole)
            packs[i].upper = from[1];
    }
    TT_UNROLL
    for (unsigned i = 0; i < TT_GPU_LOW_LATENCY_SOURCES; i++)
        if (narrow >> i & 1)
            packs[i] = prepare_f32((tutti_dtype)s->job.type, 0, 1, packs[i]);
    pack total = repack(TUTTI_F32, total_of_packs(TUTTI_F32, TT_GPU_LOW_LATENCY_SOURCES, packs));
    if (s->job.final)
        total = finish_floats(&s->job, TUTTI_F32, total);
    uint32_t unit = unit_of(s, s->job.sources);
    uint64_t *to = (uint64_t *)(s->addresses[s->job.sources] + at * unit);
    to[0] = total.lower;
    if (is_whole && unit == sizeof(float))
        to[1] = total.upper;
}

/* Those among the groups [first, end). Each has one destination. */
TT_DEVICE void run_local_steps(const channel_view *at, uint32_t round, char *const *addresses,
                               uint32_t first, uint32_t end)
{
    uint32_t length = shape_of(at, round).stride;
    local_step s;
    s.job.ranks = at->call->reduced_ranks;
    s.job.type = at->call->signature.type;
    s.job.op = at->call->signature.op;
    s.unit = at->call->unit;
    TT_NO_UNROLL
    for (uint32_t i = first; warp_uniform(i < end); i++) {
        tt_gpu_step_group group = groups_of(at->plan)[i];
        s.planned = TT_GPU_AT(const tt_gpu_operand, at->plan, group.operands);
        s.addresses = addresses + (s.planned - operands_of(at->plan));
        s.job.sources = group.sources;
        s.job.final = s.planned[group.sources].form == TT_FINAL;
        uint32_t count = group.primitive & (TT_SENDS | TT_RECEIVES) ? 0 : length;
        TT_NO_UNROLL
        for (uint32_t element = thread_index() * FLOATS_OF_PACK; element < count;
             element += thread_count() * FLOATS_OF_PACK)
            add_pack(&s, element, element + FLOATS_OF_PACK <= count);
    }
}

#endif
