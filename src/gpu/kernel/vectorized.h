/* The vectorized loops, which run at the speed of memory: copies, and sums of f32, bf16 and f16
 * from up to eight sources. Each thread has as many loads in flight whatever the number of
 * sources. */
#ifndef TT_GPU_KERNEL_VECTORIZED_H
#define TT_GPU_KERNEL_VECTORIZED_H

#include "gpu/kernel/element.h"
#include "gpu/kernel/job.h"

#define LOADS_IN_FLIGHT 8
#define WORKER_LOADS_IN_FLIGHT 16 /* the staged kernel has fewer threads, and more registers */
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
        uint32_t word = (uint32_t)((bit < 64 ? elements.lower : elements.upper) >> (bit & 32));
        if (type == TUTTI_BF16)
            word = i % 2 ? word & 0xffff0000 : word << 16;
        else if (type == TUTTI_F16)
            word = f32_of_half(i % 2 ? word >> 16 : word & 0xffff);
        values.of[i] = f32_of_bits(word);
    }
    return values;
}

TT_DEVICE pack repack(tutti_dtype type, floats values)
{
    uint64_t words[4];
    TT_UNROLL
    for (unsigned i = 0; i < 4; i++)
        words[i] = type == TUTTI_F32 ? narrow_f32(type, bits_of_f32(values.of[i]))
                                     : narrow_pair(type == TUTTI_BF16, values.of[2 * i],
                                                   values.of[2 * i + 1], narrow_f32(type, F32_NAN));
    pack elements = {words[0] | words[1] << 32, words[2] | words[3] << 32};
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

TT_DEVICE floats total_of_packs(tutti_dtype type, unsigned width, const pack *packs)
{
    floats total = add(unpack(type, packs[0]), unpack(type, packs[1]));
    if (width > 2)
        total = add(total, add(unpack(type, packs[2]), unpack(type, packs[3])));
    if (width > 4)
        total = add(total, add(add(unpack(type, packs[4]), unpack(type, packs[5])),
                               add(unpack(type, packs[6]), unpack(type, packs[7]))));
    return total;
}

TT_DEVICE pack sum(tutti_dtype type, unsigned width, const pack *packs, uint32_t divisor)
{
    floats total = total_of_packs(type, width, packs);
    return repack(type, divisor > 1 ? divide_f32x8(total, (float)divisor) : total);
}

/* Dividing by a power of two is multiplying by its inverse, which has the exponent negated. A true
 * division is a function call, around which a loop would have to spill its loads. */
TT_DEVICE float final_factor(const tt_gpu_job *job)
{
    float divisor = job->op == TUTTI_AVG && job->final ? (float)job->ranks : 1;
    return f32_of_bits(0x7f000000 - bits_of_f32(divisor));
}

TT_DEVICE floats scaled_total(tutti_dtype type, unsigned width, const pack *packs, float factor)
{
    floats total = total_of_packs(type, width, packs);
    TT_UNROLL
    for (unsigned i = 0; i < MAX_FLOATS; i++)
        total.of[i] *= factor;
    return total;
}

/* In each iteration a warp takes adjacent rows of a pack for each thread, so that a thread's
 * addresses differ by constants. */
#define ROW_BYTES (WARP_THREADS * PACK_BYTES)

/* The constants of one loop. */
typedef struct {
    tutti_dtype type;
    unsigned width; /* the most sources */
    unsigned least; /* and the fewest */
    bool aligned;
    unsigned loads;
} loop_shape;

/* `left` counts the bytes from this thread's first pack on. */
TT_DEVICE void load_rows(const char *const *sources, uint32_t count, uint64_t at, int32_t left,
                         pack *packs, loop_shape shape)
{
    TT_UNROLL
    for (unsigned i = 0; i < shape.loads; i++) {
        unsigned source = i % shape.width;
        int32_t row = (int32_t)(i / shape.width * ROW_BYTES);
        if (source >= shape.least)
            packs[i] = minus_zeros(shape.type);
        if ((source < shape.least || source < count) && row < left)
            packs[i] = shape.aligned ? load_streaming(sources[source] + at + row)
                                     : load_misaligned(sources[source] + at + row);
    }
}

TT_DEVICE void store_rows(char *to, uint64_t at, int32_t left, const pack *results,
                          loop_shape shape, bool streaming)
{
    TT_UNROLL
    for (unsigned i = 0; i < shape.loads / shape.width; i++)
        if ((int32_t)(i * ROW_BYTES) < left && streaming)
            store_streaming(to + at + i * ROW_BYTES, results[i]);
        else if ((int32_t)(i * ROW_BYTES) < left)
            store_pack(to + at + i * ROW_BYTES, results[i], shape.aligned);
}

TT_DEVICE void store_results(const job_view *w, char *first, uint64_t at, int32_t left,
                             const pack *results, loop_shape shape)
{
    if (shape.aligned && warp_uniform(w->has_output))
        store_rows(first, at, first ? left : 0, results, shape, true);
    else
        store_rows(first, at, first ? left : 0, results, shape, false);
    TT_NO_UNROLL
    for (uint32_t i = 1; warp_uniform(i < w->job.destinations); i++)
        store_rows(destination_of(w, i), at, destination_of(w, i) ? left : 0, results, shape,
                   false);
}

/* Whole packs in bytes [begin, end). */
TT_DEVICE void move_packs(const job_view *w, uint64_t begin, uint64_t end, loop_shape shape)
{
    float factor = final_factor(&w->job);
    unsigned rows = shape.loads / shape.width;
    uint32_t lane = w->thread % WARP_THREADS * PACK_BYTES;
    const char *sources[LOADS_IN_FLIGHT];
    TT_UNROLL
    for (unsigned i = 0; i < shape.width; i++)
        sources[i] = w->operands[i < shape.least || i < w->job.sources ? i : 0] + lane;
    char *first = destination_of(w, 0);
    pack packs[WORKER_LOADS_IN_FLIGHT] = {{0, 0}};
    TT_NO_UNROLL
    for (uint64_t at = begin + warp_value(w->thread / WARP_THREADS) * rows * ROW_BYTES;
         warp_uniform(at < end); at += w->threads * rows * PACK_BYTES) {
        int32_t left = (int32_t)TT_MIN(end - at, rows * ROW_BYTES) - (int32_t)lane;
        load_rows(sources, w->job.sources, at, left, packs, shape);
        pack results[WORKER_LOADS_IN_FLIGHT];
        TT_UNROLL
        for (unsigned i = 0; i < rows; i++)
            results[i] = shape.type == COPIED
                             ? packs[i]
                             : repack(shape.type, scaled_total(shape.type, shape.width,
                                                               &packs[i * shape.width], factor));
        store_results(w, first, at + lane, left, results, shape);
    }
}

TT_DEVICE void sum_packs(const job_view *w, uint64_t at, uint64_t end, tutti_dtype type,
                         bool aligned, unsigned loads)
{
    loop_shape shapes[] = {
        {type, 2, 2, aligned, loads}, {type, 4, 3, true, loads}, {type, 8, 1, aligned, loads}};
    if (aligned && warp_uniform(w->job.sources == 2))
        move_packs(w, at, end, shapes[0]);
    else if (aligned && warp_uniform(w->job.sources == 3 || w->job.sources == 4))
        move_packs(w, at, end, shapes[1]);
    else
        move_packs(w, at, end, shapes[2]);
}

TT_DEVICE void vector_loops(const job_view *w, uint64_t at, uint64_t end, bool aligned,
                            unsigned loads)
{
    loop_shape copy = {COPIED, 1, 1, aligned, loads};
    if (warp_uniform(w->job.action == TT_GPU_COPY))
        move_packs(w, at, end, copy);
    else if (warp_uniform(w->job.type == TUTTI_F32))
        sum_packs(w, at, end, TUTTI_F32, aligned, loads);
    else if (warp_uniform(w->job.type == TUTTI_BF16))
        sum_packs(w, at, end, TUTTI_BF16, aligned, loads);
    else
        sum_packs(w, at, end, TUTTI_F16, aligned, loads);
}

TT_DEVICE bool can_vectorize(const job_view *w)
{
    const tt_gpu_job *job = &w->job;
    if (job->action != TT_GPU_REDUCE)
        return job->action == TT_GPU_COPY;
    if (job->sources > LOADS_IN_FLIGHT || !tt_gpu_is_float_sum(job->type, job->op) ||
        (job->final && tt_gpu_divides(job->op, job->ranks)))
        return false;
    bool narrow_throughout = job->final;
    for (uint32_t i = 0; narrow_throughout && i < job->sources; i++)
        narrow_throughout = !(format_of(w, i) & WIDE);
    return narrow_throughout || job->type == TUTTI_F32;
}

TT_DEVICE_NOINLINE void misaligned_loops(job_view w, uint64_t at, uint64_t end)
{
    vector_loops(&w, at, end, false, LOADS_IN_FLIGHT);
}

TT_DEVICE bool is_aligned_at(const job_view *w, uint64_t at)
{
    uintptr_t low_bits = 0;
    for (uint32_t i = 0; i < (uint32_t)w->job.sources + w->job.destinations; i++)
        low_bits |= w->operands[i] ? (uintptr_t)w->operands[i] + at : 0;
    return low_bits % PACK_BYTES == 0;
}

#endif
