/* The vectorized loops, which run at the speed of memory: copies, and sums of f32, bf16 and f16
 * from up to eight sources. Each thread has eight loads in flight, whatever the number of
 * sources. */
#ifndef TT_GPU_KERNEL_VECTORIZED_H
#define TT_GPU_KERNEL_VECTORIZED_H

#include "gpu/kernel/element.h"
#include "gpu/kernel/job.h"

#define LOADS_IN_FLIGHT 8
#define MAX_FLOATS 8
#define COPIED TUTTI_U8 /* the type that stands for a plain copy */

typedef struct {
    float of[MAX_FLOATS];
} floats;

TT_DEVICE floats unpack(tutti_dtype type, pack elements)
{
    floats values;
    TT_UNROLL
    for (unsigned i = 0; i < MAX_FLOATS; i++) {
        unsigned bit = i * 8 * tt_dtype_size(type) % 128;
        uint64_t word = bit < 64 ? elements.lower : elements.upper;
        values.of[i] = f32_of_bits((uint32_t)widen(type, word >> bit % 64 & all_bits(type)));
    }
    return values;
}

TT_DEVICE pack repack(tutti_dtype type, floats values)
{
    pack elements = {0, 0};
    TT_UNROLL
    for (unsigned i = 0; i < MAX_FLOATS; i++) {
        unsigned bit = i * 8 * tt_dtype_size(type);
        uint64_t placed = narrow(type, bits_of_f32(values.of[i])) << bit % 64;
        elements.lower |= bit / 64 == 0 ? placed : 0;
        elements.upper |= bit / 64 == 1 ? placed : 0;
    }
    return elements;
}

TT_DEVICE floats add(floats a, floats b)
{
    TT_UNROLL
    for (unsigned i = 0; i < MAX_FLOATS; i++)
        a.of[i] += b.of[i];
    return a;
}

TT_DEVICE_NOINLINE floats divide_f32x8(floats values, float divisor)
{
    TT_UNROLL
    for (unsigned i = 0; i < MAX_FLOATS; i++)
        values.of[i] /= divisor;
    return values;
}

/* Adding -0 changes no sum, so padding with it keeps the canonical tree of the real sources. */
TT_DEVICE pack minus_zeros(tutti_dtype type)
{
    pack zeros = {splat(type, sign_bit(type)), splat(type, sign_bit(type))};
    return zeros;
}

TT_DEVICE pack sum(tutti_dtype type, unsigned width, const pack *packs, uint32_t divisor)
{
    floats total = add(unpack(type, packs[0]), unpack(type, packs[1]));
    if (width > 2)
        total = add(total, add(unpack(type, packs[2]), unpack(type, packs[3])));
    if (width > 4)
        total = add(total, add(add(unpack(type, packs[4]), unpack(type, packs[5])),
                               add(unpack(type, packs[6]), unpack(type, packs[7]))));
    return repack(type, divisor > 1 ? divide_f32x8(total, (float)divisor) : total);
}

/* One thread's packs in one iteration: several rows, a stride apart, from each source. */
typedef struct {
    uint64_t at;
    uint32_t stride;
    uint32_t left; /* bytes, up to what the rows cover */
    pack packs[LOADS_IN_FLIGHT];
} pack_rows;

TT_DEVICE void load_rows(const job_view *w, pack_rows *f, tutti_dtype type, unsigned width,
                         bool aligned)
{
    const char *sources[LOADS_IN_FLIGHT];
    TT_UNROLL
    for (unsigned i = 0; i < LOADS_IN_FLIGHT; i++)
        sources[i] = i < width && i < w->job.sources ? w->operands[i] + f->at : NULL;
    TT_UNROLL
    for (unsigned i = 0; i < LOADS_IN_FLIGHT; i++) {
        f->packs[i] = minus_zeros(type);
        if (i % width < w->job.sources && i / width * f->stride < f->left)
            f->packs[i] = load_pack(sources[i % width] + i / width * f->stride, aligned);
    }
}

TT_DEVICE void store_rows(const job_view *w, const pack_rows *f, unsigned rows, bool aligned)
{
    TT_NO_UNROLL
    for (uint32_t i = 0; i < w->job.destinations; i++) {
        char *to = destination_of(w, i);
        TT_UNROLL
        for (unsigned row = 0; row < LOADS_IN_FLIGHT; row++)
            if (row < rows && to && row * f->stride < f->left)
                store_pack(to + f->at + row * f->stride, f->packs[row], aligned);
    }
}

/* Whole packs in bytes [at, end), from at most `width` sources. */
TT_DEVICE void move_packs(const job_view *w, uint64_t at, uint64_t end, tutti_dtype type,
                          unsigned width, bool aligned)
{
    uint32_t divisor = w->job.op == TUTTI_AVG && w->job.final ? w->job.ranks : 1;
    unsigned rows = LOADS_IN_FLIGHT / width;
    pack_rows f;
    f.stride = w->threads * PACK_BYTES;
    TT_NO_UNROLL
    for (f.at = at + w->thread * PACK_BYTES; f.at < end; f.at += rows * f.stride) {
        f.left = (uint32_t)TT_MIN(end - f.at, rows * f.stride);
        load_rows(w, &f, type, width, aligned);
        TT_UNROLL
        for (unsigned row = 0; row < LOADS_IN_FLIGHT; row++)
            if (row < rows && type != COPIED)
                f.packs[row] = sum(type, width, &f.packs[row * width], divisor);
        store_rows(w, &f, rows, aligned);
    }
}

TT_DEVICE void sum_packs(const job_view *w, uint64_t at, uint64_t end, tutti_dtype type,
                         bool aligned)
{
    if (w->job.sources <= 2 && aligned)
        move_packs(w, at, end, type, 2, true);
    else if (w->job.sources <= 2)
        move_packs(w, at, end, type, 2, false);
    else if (w->job.sources <= 4 && aligned)
        move_packs(w, at, end, type, 4, true);
    else if (aligned)
        move_packs(w, at, end, type, 8, true);
    else
        move_packs(w, at, end, type, 8, false);
}

TT_DEVICE bool can_vectorize(const job_view *w)
{
    const tt_gpu_job *job = &w->job;
    if (job->action != TT_GPU_REDUCE)
        return job->action == TT_GPU_COPY;
    if (job->sources > LOADS_IN_FLIGHT || (job->op != TUTTI_SUM && job->op != TUTTI_AVG))
        return false;
    bool narrow_throughout = job->final && (job->type == TUTTI_F16 || job->type == TUTTI_BF16);
    for (uint32_t i = 0; narrow_throughout && w->forms && i < job->sources; i++)
        narrow_throughout = !w->forms[i].wide;
    return narrow_throughout || job->type == TUTTI_F32;
}

TT_DEVICE_NOINLINE void vector_loops(job_view w, uint64_t at, uint64_t end)
{
    uintptr_t low_bits = 0;
    for (uint32_t i = 0; i < (uint32_t)w.job.sources + w.job.destinations; i++)
        low_bits |= w.operands[i] ? (uintptr_t)w.operands[i] + at : 0;
    bool aligned = low_bits % PACK_BYTES == 0;
    if (w.job.action == TT_GPU_COPY && aligned)
        move_packs(&w, at, end, COPIED, 1, true);
    else if (w.job.action == TT_GPU_COPY)
        move_packs(&w, at, end, COPIED, 1, false);
    else if (w.job.type == TUTTI_F32)
        sum_packs(&w, at, end, TUTTI_F32, aligned);
    else if (w.job.type == TUTTI_BF16)
        sum_packs(&w, at, end, TUTTI_BF16, aligned);
    else
        sum_packs(&w, at, end, TUTTI_F16, aligned);
}

#endif
