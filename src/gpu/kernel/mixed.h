/* The vectorized loop for a plan's float sums whose operands differ: some are partial results or
 * pre-multiplied inputs in f32, and others have the call's type. A pack holds four elements as f32,
 * so an operand of 16-bit floats has half a pack for each. */
#ifndef TT_GPU_KERNEL_MIXED_H
#define TT_GPU_KERNEL_MIXED_H

#include "gpu/kernel/operators.h"

typedef struct {
    const char *addresses[LOADS_IN_FLIGHT]; /* of this thread's lane */
    /* These three have a bit for each source. */
    uint32_t halves; /* it has half a pack for each pack */
    uint32_t wholes;
    uint32_t scaled;
    float scalar;
} mixed_sources;

TT_DEVICE bool is_in_halves(const job_view *w, uint32_t operand)
{
    return w->job.type != TUTTI_F32 && !(format_for(&w->planned[operand], w->job.op) & WIDE);
}

TT_DEVICE mixed_sources mixed_sources_of(const job_view *w, uint32_t lane, unsigned width)
{
    mixed_sources s = {{NULL}, 0, 0, 0, 1};
    TT_UNROLL
    for (unsigned i = 0; i < width; i++) {
        uint32_t exists = i < w->job.sources;
        uint32_t source = exists ? i : 0;
        uint32_t halves = is_in_halves(w, source);
        s.addresses[i] = w->operands[source] + (lane >> halves);
        s.halves |= (exists & halves) << i;
        s.wholes |= (exists & !halves) << i;
        s.scaled |= (exists & (format_for(&w->planned[source], w->job.op) == SCALED)) << i;
    }
    if (warp_uniform(s.scaled))
        s.scalar = f32_of_bits((uint32_t)load_scalar((tutti_dtype)w->job.type, &w->call->scalar));
    return s;
}

/* Pack i is row i / width of source i % width. `at` and `left` count bytes of f32. */
TT_DEVICE void load_mixed(const mixed_sources *s, uint32_t at, int32_t left, pack *packs,
                          unsigned width)
{
    TT_UNROLL
    for (unsigned i = 0; i < WORKER_LOADS_IN_FLIGHT; i++) {
        unsigned source = i % width;
        int32_t row = (int32_t)(i / width * ROW_BYTES);
        packs[i] = minus_zeros(TUTTI_F32);
        if (s->wholes >> source & 1 && row < left)
            packs[i] = load_streaming(s->addresses[source] + at + row);
        if (s->halves >> source & 1 && row < left)
            packs[i].lower = load_streaming_half(s->addresses[source] + at / 2 + row / 2);
    }
}

TT_DEVICE void widen_and_scale(const job_view *w, const mixed_sources *s, pack *packs,
                               unsigned width)
{
    TT_UNROLL
    for (unsigned source = 0; source < width; source++) {
        if (warp_uniform(s->halves >> source & 1 && w->job.type == TUTTI_BF16)) {
            TT_UNROLL
            for (unsigned i = source; i < WORKER_LOADS_IN_FLIGHT; i += width)
                packs[i] = widen_pack(TUTTI_BF16, packs[i].lower);
        } else if (warp_uniform(s->halves >> source & 1)) {
            TT_UNROLL
            for (unsigned i = source; i < WORKER_LOADS_IN_FLIGHT; i += width)
                packs[i] = widen_pack(TUTTI_F16, packs[i].lower);
        }
        if (warp_uniform(s->scaled >> source & 1)) {
            TT_UNROLL
            for (unsigned i = source; i < WORKER_LOADS_IN_FLIGHT; i += width)
                packs[i] = scale_f32(packs[i], s->scalar);
        }
    }
}

/* `type` is that of the results. */
TT_DEVICE void store_mixed(const job_view *w, uint32_t at, int32_t left, const pack *packs,
                           tutti_dtype type, unsigned width)
{
    loop_shape shape = {type, width, 1, true, WORKER_LOADS_IN_FLIGHT};
    pack results[WORKER_LOADS_IN_FLIGHT];
    TT_UNROLL
    for (unsigned i = 0; i < WORKER_LOADS_IN_FLIGHT / width; i++)
        results[i] = width == 1 ? packs[i]
                                : repack(type, scaled_total(TUTTI_F32, width, &packs[i * width],
                                                            final_factor(&w->job)));
    if (type == TUTTI_F32) {
        store_results(w, destination_of(w, 0), at, left, results, shape);
        return;
    }
    TT_NO_UNROLL
    for (uint32_t destination = 0; warp_uniform(destination < w->job.destinations); destination++) {
        char *to = destination_of(w, destination);
        TT_UNROLL
        for (unsigned i = 0; i < WORKER_LOADS_IN_FLIGHT / width; i++)
            if (to && (int32_t)(i * ROW_BYTES) < left)
                *(uint64_t *)(to + at / 2 + i * ROW_BYTES / 2) = results[i].lower;
    }
}

/* A lone source, such as a pre-multiplied input on its way to a peer, always becomes f32. */
TT_DEVICE void mixed_loop(const job_view *w, uint32_t end, unsigned width)
{
    unsigned rows = WORKER_LOADS_IN_FLIGHT / width;
    uint32_t lane = w->thread % WARP_THREADS * PACK_BYTES;
    mixed_sources s = mixed_sources_of(w, lane, width);
    bool to_halves = width > 1 && is_in_halves(w, w->job.sources);
    TT_NO_UNROLL
    for (uint32_t at = warp_value(w->thread / WARP_THREADS) * rows * ROW_BYTES;
         warp_uniform(at < end); at += w->threads * rows * PACK_BYTES) {
        int32_t left = (int32_t)(end - at - lane);
        pack packs[WORKER_LOADS_IN_FLIGHT];
        load_mixed(&s, at, left, packs, width);
        widen_and_scale(w, &s, packs, width);
        if (width == 1 || !warp_uniform(to_halves))
            store_mixed(w, at + lane, left, packs, TUTTI_F32, width);
        else if (warp_uniform(w->job.type == TUTTI_BF16))
            store_mixed(w, at + lane, left, packs, TUTTI_BF16, width);
        else
            store_mixed(w, at + lane, left, packs, TUTTI_F16, width);
    }
}

/* The first `count` elements, which are a multiple of a pack. Called from run_step, or inlined
 * there, it would gain up to 8%, but cost plain sums 2 to 4% in spilled registers. */
TT_DEVICE_NOINLINE void mixed_loops(job_view w, uint32_t count)
{
    uint32_t end = count * (uint32_t)sizeof(float);
    if (warp_uniform(w.job.sources == 1))
        mixed_loop(&w, end, 1);
    else if (warp_uniform(w.job.sources == 2))
        mixed_loop(&w, end, 2);
    else if (warp_uniform(w.job.sources <= 4))
        mixed_loop(&w, end, 4);
    else
        mixed_loop(&w, end, 8);
}

TT_DEVICE bool suits_mixed_loops(const job_view *w)
{
    const tt_gpu_job *job = &w->job;
    unsigned op = job->op == TT_OP_PREMUL_SUM ? (unsigned)TUTTI_SUM : job->op;
    return job->action == TT_GPU_REDUCE && job->sources <= LOADS_IN_FLIGHT &&
           tt_gpu_is_float_sum(job->type, op) &&
           !(job->final && (job->sources == 1 || tt_gpu_divides(op, job->ranks))) &&
           is_aligned_at(w, 0);
}

#endif
