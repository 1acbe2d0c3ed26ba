/* Builds one instruction set's functions from the generic loop. The including file sets
 * VECTOR_BYTES, ISA (the object to define) and ISA_NAME. */
#ifndef TT_REDUCE_KERNELS_H
#define TT_REDUCE_KERNELS_H

#include "reduce/fp_mode.h"
#include "reduce/fused.h"
#include "reduce/isa.h"
#include "reduce/loop.h"

#define OUT_OF_LINE static __attribute__((noinline))

/* From this size up, aligning the stores to cache lines is worth an extra partial block. */
#define ALIGN_FROM_BYTES 2048
/* From this size up, reading a message in several parts at once is faster. */
#define PARTS_FROM_BYTES ((size_t)64 << 10)
#define COPY_PARTS 4

typedef struct {
    void (*edge)(const tt_combination *combination, size_t at, size_t end);
    void (*middle)(const tt_combination *combination, size_t at, size_t end, bool streaming);
} kernel;

#define DEFINE_KERNEL(loop, type, op)                                                              \
    static void loop##_edge_##type##_##op(const tt_combination *combination, size_t at,            \
                                          size_t end)                                              \
    {                                                                                              \
        loop_##loop(TUTTI_##type, TUTTI_##op, EDGE, combination, at, end, false);                  \
    }                                                                                              \
    static void loop##_middle_##type##_##op(const tt_combination *combination, size_t at,          \
                                            size_t end, bool streaming)                            \
    {                                                                                              \
        loop_##loop(TUTTI_##type, TUTTI_##op, MIDDLE, combination, at, end, streaming);            \
    }

#define DEFINE_ARITHMETIC(type)                                                                    \
    DEFINE_KERNEL(tree, type, SUM) DEFINE_KERNEL(tree, type, PROD) DEFINE_KERNEL(tree, type, MIN)

DEFINE_ARITHMETIC(U8)
DEFINE_ARITHMETIC(U16)
DEFINE_ARITHMETIC(U32)
DEFINE_ARITHMETIC(U64)
DEFINE_ARITHMETIC(F32)
DEFINE_ARITHMETIC(F64)
DEFINE_KERNEL(tree, U8, BAND)
DEFINE_KERNEL(tree, U8, BOR)
DEFINE_KERNEL(tree, U8, BXOR)
DEFINE_KERNEL(tree, F16, SUM)
DEFINE_KERNEL(tree, BF16, SUM)
DEFINE_KERNEL(tree, F8E4M3, SUM)
DEFINE_KERNEL(tree, F8E5M2, SUM)
DEFINE_KERNEL(pair, F16, SUM)
DEFINE_KERNEL(pair, BF16, SUM)
DEFINE_KERNEL(pair, F32, SUM)
DEFINE_KERNEL(pair, F64, SUM)

#define USE(op, loop, type, as)                                                                    \
    [TUTTI_##op] = {loop##_edge_##type##_##as, loop##_middle_##type##_##as}
#define FLOAT_SUMS(loop, type) USE(SUM, loop, type, SUM), USE(AVG, loop, type, SUM)
#define OTHER_ARITHMETIC(type)                                                                     \
    USE(PROD, tree, type, PROD), USE(MIN, tree, type, MIN), USE(MAX, tree, type, MIN)
#define INTEGERS(type)                                                                             \
    USE(SUM, tree, type, SUM), OTHER_ARITHMETIC(type), USE(BAND, tree, U8, BAND),                  \
        USE(BOR, tree, U8, BOR), USE(BXOR, tree, U8, BXOR)

/* Empty entries fall back to tt_tiled_combine. */
static const kernel tree_kernels[TT_DTYPE_COUNT][TT_OP_COUNT] = {
    [TUTTI_I8] = {INTEGERS(U8)},
    [TUTTI_U8] = {INTEGERS(U8)},
    [TUTTI_I16] = {INTEGERS(U16)},
    [TUTTI_U16] = {INTEGERS(U16)},
    [TUTTI_I32] = {INTEGERS(U32)},
    [TUTTI_U32] = {INTEGERS(U32)},
    [TUTTI_I64] = {INTEGERS(U64)},
    [TUTTI_U64] = {INTEGERS(U64)},
    [TUTTI_F16] = {FLOAT_SUMS(tree, F16)},
    [TUTTI_BF16] = {FLOAT_SUMS(tree, BF16)},
    [TUTTI_F32] = {FLOAT_SUMS(tree, F32), OTHER_ARITHMETIC(F32)},
    [TUTTI_F64] = {FLOAT_SUMS(tree, F64), OTHER_ARITHMETIC(F64)},
    [TUTTI_F8E4M3] = {FLOAT_SUMS(tree, F8E4M3)},
    [TUTTI_F8E5M2] = {FLOAT_SUMS(tree, F8E5M2)},
};

static const kernel pair_kernels[TT_DTYPE_COUNT][TT_OP_COUNT] = {
    [TUTTI_F16] = {FLOAT_SUMS(pair, F16)},
    [TUTTI_BF16] = {FLOAT_SUMS(pair, BF16)},
    [TUTTI_F32] = {FLOAT_SUMS(pair, F32)},
    [TUTTI_F64] = {FLOAT_SUMS(pair, F64)},
};

static size_t bytes_to_cache_line(const void *address)
{
    return -(uintptr_t)address % TT_CACHE_LINE;
}

OUT_OF_LINE void run_blocks(const kernel *loops, const tt_combination *combination, size_t bytes)
{
    size_t head = bytes_to_cache_line(combination->destinations[0]);
    bool aligns = bytes >= ALIGN_FROM_BYTES && (head & (tt_dtype_size(combination->type) - 1)) == 0;
    bool streaming = combination->streaming && aligns;
    head = aligns ? head : 0;
    size_t tail = bytes - (bytes - head) % BLOCK_BYTES;

    if (head > 0)
        loops->edge(combination, 0, head);
    loops->middle(combination, head, tail, streaming);
    if (tail < bytes)
        loops->edge(combination, tail, bytes);
    if (streaming)
        vec_fence_streaming();
}

/* The kernels for narrow floats read narrow sources and write final results. */
INLINE bool needs_conversion(const tt_combination *combination)
{
    if (TT_LIKELY(combination->final && !combination->wide) ||
        tt_dtype_accumulator(combination->type, combination->op) == combination->type)
        return false;
    for (int s = 0; combination->wide && s < combination->source_count; s++)
        if (combination->wide[s])
            return true;
    return !combination->final;
}

INLINE void dispatch(const tt_combination *combination, size_t count)
{
    const kernel *loops = &pair_kernels[combination->type][combination->op];
    if (TT_UNLIKELY(!loops->edge || combination->source_count != 2 ||
                    combination->destination_count > 2 || !combination->final))
        loops = &tree_kernels[combination->type][combination->op];
    size_t bytes = count * tt_dtype_size(combination->type);
    if (TT_UNLIKELY(!loops->edge || needs_conversion(combination)))
        tt_tiled_combine(&ISA, combination, count);
    else if (bytes < BLOCK_BYTES)
        loops->edge(combination, 0, bytes);
    else
        run_blocks(loops, combination, bytes);
}

OUT_OF_LINE void combine_in_default_mode(const tt_combination *combination, size_t count)
{
    tt_fp_mode callers = tt_fp_mode_get();
    tt_fp_mode_set(TT_FP_MODE_DEFAULT);
    dispatch(combination, count);
    tt_fp_mode_set(callers);
}

static void combine(const tt_combination *combination, size_t count)
{
    if (TT_LIKELY(tt_fp_mode_is_default(tt_fp_mode_get())))
        dispatch(combination, count);
    else
        combine_in_default_mode(combination, count);
}

static void scale(void *wide, const void *in, const void *scalar, tutti_dtype type, size_t count)
{
    tt_tiled_scale(&ISA, wide, in, scalar, type, count);
}

INLINE void convert_run(bool widening, tutti_dtype type, char *to, const char *from)
{
    if (widening)
        format_widen_run(type, to, from);
    else
        format_narrow_run(type, to, from);
}

INLINE void convert(bool widening, char *to, const char *from, tutti_dtype type, size_t count)
{
    size_t from_size = widening ? tt_dtype_size(type) : sizeof(float);
    size_t to_size = widening ? sizeof(float) : tt_dtype_size(type);
    size_t done = 0;
    for (; count - done >= RUN_ELEMENTS; done += RUN_ELEMENTS)
        convert_run(widening, type, to + done * to_size, from + done * from_size);
    if (done < count) {
        char padded[RUN_ELEMENTS * sizeof(float)] = {0};
        memcpy(padded, from + done * from_size, (count - done) * from_size);
        convert_run(widening, type, padded, padded);
        memcpy(to + done * to_size, padded, (count - done) * to_size);
    }
}

static void widen(void *to, const void *from, tutti_dtype type, size_t count)
{
    convert(true, to, from, type, count);
}

static void narrow(void *to, const void *from, tutti_dtype type, size_t count)
{
    convert(false, to, from, type, count);
}

typedef enum { PLAIN_STORES, PREFETCHED_STORES, STREAMING_STORES } store_kind;

/* Copies so many equal parts side by side, which keeps more cache misses in flight. */
INLINE void copy_lines(char *to, const char *from, size_t bytes, size_t parts, store_kind stores)
{
    size_t head = TT_MIN(bytes, bytes_to_cache_line(to));
    if (head > 0)
        memcpy(to, from, head);
    size_t part = (bytes - head) / parts / TT_CACHE_LINE * TT_CACHE_LINE;
    size_t distance = parts == 1 ? PREFETCH_DISTANCE : PREFETCH_DISTANCE / 2;
    for (size_t line = head; line < head + part; line += TT_CACHE_LINE) {
        UNROLLED
        for (size_t i = 0; i < parts; i++) {
            size_t at = line + i * part;
            prefetch_ahead(from, at, distance, bytes);
            if (stores == PREFETCHED_STORES)
                __builtin_prefetch(to + TT_MIN(at + distance, bytes - 1), 1);
            UNROLLED
            for (size_t byte = 0; byte < TT_CACHE_LINE; byte += VECTOR_BYTES) {
                if (stores == STREAMING_STORES)
                    vec_store_streaming(to + at + byte, vec_load(from + at + byte));
                else
                    vec_store(to + at + byte, vec_load(from + at + byte));
            }
        }
    }
    size_t done = head + parts * part;
    if (done < bytes)
        memcpy(to + done, from + done, bytes - done);
}

static void copy_local(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

/* Each store must first take its line from the readers. Prefetching that gains a fifth on Intel's
 * processors, but on AMD's memcpy is faster. */
static void copy_shared(void *to, const void *from, size_t bytes)
{
    if (bytes >= ALIGN_FROM_BYTES && tt_cpu_is_intel())
        copy_lines(to, from, bytes, COPY_PARTS, PREFETCHED_STORES);
    else
        memcpy(to, from, bytes);
}

static void copy_remote(void *to, const void *from, size_t bytes)
{
    if (bytes < ALIGN_FROM_BYTES)
        memcpy(to, from, bytes);
    else if (bytes < PARTS_FROM_BYTES)
        copy_lines(to, from, bytes, 1, PLAIN_STORES);
    else
        copy_lines(to, from, bytes, COPY_PARTS, PLAIN_STORES);
}

/* On AMD's processors, several streams of such stores are a third slower than one. */
static void stream(void *to, const void *from, size_t bytes)
{
    if (bytes < PARTS_FROM_BYTES || !tt_cpu_is_intel())
        copy_lines(to, from, bytes, 1, STREAMING_STORES);
    else
        copy_lines(to, from, bytes, COPY_PARTS, STREAMING_STORES);
}

static void fence(void)
{
    vec_fence_streaming();
}

static void copy_streaming(void *to, const void *from, size_t bytes)
{
    stream(to, from, bytes);
    fence();
}

static void fused_edge(const tt_fused *work, size_t at, size_t end)
{
    if (at == end)
        return;
    if (work->sum)
        pair_kernels[work->sum->type][work->sum->op].edge(work->sum, at, end);
    for (const tt_copy *copy = work->copies; copy < work->copies + work->copy_count; copy++)
        memcpy((char *)copy->to + at, (const char *)copy->from + at, end - at);
}

static void run_fused(const tt_fused *work, size_t bytes)
{
    const tt_combination *sum = work->sum;
    size_t head = bytes_to_cache_line(sum ? sum->destinations[0] : work->copies[0].to);
    head = sum && head % tt_dtype_size(sum->type) != 0 ? 0 : TT_MIN(head, bytes);
    size_t tail = bytes - (bytes - head) % BLOCK_BYTES;
    tt_fp_mode callers = tt_fp_mode_get();
    bool switches = !tt_fp_mode_is_default(callers);
    if (switches)
        tt_fp_mode_set(TT_FP_MODE_DEFAULT);
    fused_edge(work, 0, head);
    fused_middle(work, head, tail);
    fused_edge(work, tail, bytes);
    if (switches)
        tt_fp_mode_set(callers);
}

const tt_isa_functions ISA = {
    .arithmetic = {ISA_NAME, combine, scale, copy_local, copy_shared, copy_remote, copy_streaming,
                   run_fused},
    .widen = widen,
    .narrow = narrow,
    .stream = stream,
    .fence = fence,
};

#endif
