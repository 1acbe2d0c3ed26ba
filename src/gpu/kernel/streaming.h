/* The loops that run at the speed of memory: copies, and sums of f32, bf16 and f16 from up to eight
 * sources. Each thread has eight loads in flight, whatever the number of sources. */
#ifndef TT_GPU_KERNEL_STREAMING_H
#define TT_GPU_KERNEL_STREAMING_H

#include "gpu/kernel/element.h"
#include "gpu/kernel/job.h"

#define LOADS_IN_FLIGHT 8
#define MAX_LANES 8
#define COPIED TUTTI_U8 /* the type of a stream that does no arithmetic */

typedef struct {
    float of[MAX_LANES];
} lanes;

TT_DEVICE lanes unpack(tutti_dtype type, pack elements)
{
    lanes values;
    TT_UNROLL
    for (unsigned i = 0; i < MAX_LANES; i++) {
        unsigned bit = i * 8 * tt_dtype_size(type) % 128;
        uint64_t word = bit < 64 ? elements.lower : elements.upper;
        values.of[i] = f32_of_bits((uint32_t)widen(type, word >> bit % 64 & all_bits(type)));
    }
    return values;
}

TT_DEVICE pack repack(tutti_dtype type, lanes values)
{
    pack elements = {0, 0};
    TT_UNROLL
    for (unsigned i = 0; i < MAX_LANES; i++) {
        unsigned bit = i * 8 * tt_dtype_size(type);
        uint64_t placed = narrow(type, bits_of_f32(values.of[i])) << bit % 64;
        elements.lower |= bit / 64 == 0 ? placed : 0;
        elements.upper |= bit / 64 == 1 ? placed : 0;
    }
    return elements;
}

TT_DEVICE lanes add(lanes a, lanes b)
{
    TT_UNROLL
    for (unsigned i = 0; i < MAX_LANES; i++)
        a.of[i] += b.of[i];
    return a;
}

TT_DEVICE_APART lanes divide_lanes(lanes values, float divisor)
{
    TT_UNROLL
    for (unsigned i = 0; i < MAX_LANES; i++)
        values.of[i] /= divisor;
    return values;
}

/* Minus zero changes no sum, so absent sources leave the canonical tree of the others. */
TT_DEVICE pack minus_zeros(tutti_dtype type)
{
    pack zeros = {in_every_lane(type, sign_bit(type)), in_every_lane(type, sign_bit(type))};
    return zeros;
}

TT_DEVICE pack sum(tutti_dtype type, unsigned width, const pack *packs, uint32_t divisor)
{
    lanes total = add(unpack(type, packs[0]), unpack(type, packs[1]));
    if (width > 2)
        total = add(total, add(unpack(type, packs[2]), unpack(type, packs[3])));
    if (width > 4)
        total = add(total, add(add(unpack(type, packs[4]), unpack(type, packs[5])),
                               add(unpack(type, packs[6]), unpack(type, packs[7]))));
    return repack(type, divisor > 1 ? divide_lanes(total, (float)divisor) : total);
}

/* One thread's packs at one place: `rows` of them, a stride apart, from each of `width`. */
typedef struct {
    uint64_t at;
    uint32_t stride;
    uint32_t left; /* bytes, up to what the rows cover */
    pack packs[LOADS_IN_FLIGHT];
} flight;

TT_DEVICE void load_rows(const work *w, flight *f, tutti_dtype type, unsigned width, bool aligned)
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

TT_DEVICE void store_rows(const work *w, const flight *f, unsigned rows, bool aligned)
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
TT_DEVICE void stream(const work *w, uint64_t at, uint64_t end, tutti_dtype type, unsigned width,
                      bool aligned)
{
    uint32_t divisor = w->job.op == TUTTI_AVG && w->job.final ? w->job.ranks : 1;
    unsigned rows = LOADS_IN_FLIGHT / width;
    flight f;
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

TT_DEVICE void stream_sum(const work *w, uint64_t at, uint64_t end, tutti_dtype type, bool aligned)
{
    if (w->job.sources <= 2 && aligned)
        stream(w, at, end, type, 2, true);
    else if (w->job.sources <= 2)
        stream(w, at, end, type, 2, false);
    else if (w->job.sources <= 4 && aligned)
        stream(w, at, end, type, 4, true);
    else if (aligned)
        stream(w, at, end, type, 8, true);
    else
        stream(w, at, end, type, 8, false);
}

TT_DEVICE bool can_stream(const work *w)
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

TT_DEVICE_APART void stream_packs(work w, uint64_t at, uint64_t end)
{
    uintptr_t low_bits = 0;
    for (uint32_t i = 0; i < (uint32_t)w.job.sources + w.job.destinations; i++)
        low_bits |= w.operands[i] ? (uintptr_t)w.operands[i] + at : 0;
    bool aligned = low_bits % PACK_BYTES == 0;
    if (w.job.action == TT_GPU_COPY && aligned)
        stream(&w, at, end, COPIED, 1, true);
    else if (w.job.action == TT_GPU_COPY)
        stream(&w, at, end, COPIED, 1, false);
    else if (w.job.type == TUTTI_F32)
        stream_sum(&w, at, end, TUTTI_F32, aligned);
    else if (w.job.type == TUTTI_BF16)
        stream_sum(&w, at, end, TUTTI_BF16, aligned);
    else
        stream_sum(&w, at, end, TUTTI_F16, aligned);
}

#endif
