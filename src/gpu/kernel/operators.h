/* One loop for the common reductions that vectorized.h and mixed.h leave: sums of f64 and of
 * integers, min, max, the bitwise operators, true divisions, and the direct path's pre-multiplied
 * sums. It takes up to eight aligned sources. It picks its arithmetic in each iteration, which
 * costs little beside eight loads, and saves a copy of the loop for each type and operator. */
#ifndef TT_GPU_KERNEL_OPERATORS_H
#define TT_GPU_KERNEL_OPERATORS_H

#include "gpu/kernel/general.h"
#include "gpu/kernel/vectorized.h"

/* Pack i is row i / width of source i % width. */
typedef struct {
    uint32_t width; /* a power of two */
    uint32_t shift; /* its logarithm */
    uint32_t sources;
    uint32_t formats; /* four bits for each source */
    tutti_dtype type; /* of what the packs hold */
    tutti_op op;
} pack_tree;

TT_DEVICE bool is_half(tutti_dtype type)
{
    return type == TUTTI_F16 || type == TUTTI_BF16;
}

TT_DEVICE bool orders(tutti_op op)
{
    return op == TUTTI_MIN || op == TUTTI_MAX;
}

TT_DEVICE uint64_t order_floats(tutti_dtype type, tutti_op op, uint64_t a, uint64_t b)
{
    uint64_t result = 0;
    TT_UNROLL
    for (unsigned shift = 0; shift < 64; shift += 8 * tt_dtype_size(type)) {
        float x = f32_of_bits((uint32_t)widen(type, a >> shift & all_bits(type)));
        float y = f32_of_bits((uint32_t)widen(type, b >> shift & all_bits(type)));
        uint32_t bits = bits_of_f32(extreme_f32(op == TUTTI_MIN, x, y));
        /* The result is one of the two, or a NaN, so none of these rounds. */
        bits = type == TUTTI_BF16 ? bits >> 16 : type == TUTTI_F16 ? narrow_f32(type, bits) : bits;
        result |= (uint64_t)bits << shift;
    }
    return result;
}

/* `type` is a constant, and unsigned if it is an integer; `kind` is SUM, MIN or BAND. */
TT_DEVICE uint64_t apply_kind(const pack_tree *tree, tutti_dtype type, tutti_op kind, uint64_t a,
                              uint64_t b)
{
    tutti_op op = tree->op;
    uint64_t signs = splat(type, sign_bit(type));
    if (kind == TUTTI_BAND)
        return (op == TUTTI_BAND ? 0 : a ^ b) | (op == TUTTI_BXOR ? 0 : a & b);
    if (kind == TUTTI_SUM && tt_dtype_size(type) < 4)
        return ((a & ~signs) + (b & ~signs)) ^ ((a ^ b) & signs);
    if (kind == TUTTI_SUM)
        return apply_elements(type, TUTTI_SUM, a, b);
    if (type == TUTTI_F64)
        return apply(type, op == TUTTI_MIN ? TUTTI_MIN : TUTTI_MAX, a, b);
    if (tt_dtype_is_float(type))
        return order_floats(type, op, a, b);
    uint64_t flips = (tt_is_signed_integer(tree->type) ? signs : 0) ^ (op == TUTTI_MAX ? ~0ULL : 0);
    return flips ^ apply_elements(type, TUTTI_MIN, a ^ flips, b ^ flips);
}

/* The canonical tree over each row. Its result replaces the row's first pack. */
TT_DEVICE void reduce_rows_as(const pack_tree *tree, pack *packs, tutti_dtype type, tutti_op kind)
{
    TT_UNROLL
    for (unsigned span = 1; span < LOADS_IN_FLIGHT; span *= 2) {
        TT_UNROLL
        for (unsigned i = 0; i < LOADS_IN_FLIGHT; i += 2 * span) {
            if ((i & (tree->width - 1)) + span >= tree->sources)
                continue;
            packs[i].lower = apply_kind(tree, type, kind, packs[i].lower, packs[i + span].lower);
            packs[i].upper = apply_kind(tree, type, kind, packs[i].upper, packs[i + span].upper);
        }
    }
}

TT_DEVICE void reduce_rows_by(const pack_tree *tree, pack *packs, tutti_op kind)
{
    tutti_dtype type = tree->type;
    if (type == TUTTI_F32)
        reduce_rows_as(tree, packs, TUTTI_F32, kind);
    else if (type == TUTTI_F64)
        reduce_rows_as(tree, packs, TUTTI_F64, kind);
    else if (type == TUTTI_BF16 && kind == TUTTI_MIN)
        reduce_rows_as(tree, packs, TUTTI_BF16, kind);
    else if (type == TUTTI_F16 && kind == TUTTI_MIN)
        reduce_rows_as(tree, packs, TUTTI_F16, kind);
    else if (tt_dtype_size(type) == 1)
        reduce_rows_as(tree, packs, TUTTI_U8, kind);
    else if (tt_dtype_size(type) == 2)
        reduce_rows_as(tree, packs, TUTTI_U16, kind);
    else if (tt_dtype_size(type) == 4)
        reduce_rows_as(tree, packs, TUTTI_U32, kind);
    else
        reduce_rows_as(tree, packs, TUTTI_U64, kind);
}

TT_DEVICE void reduce_rows(const pack_tree *tree, pack *packs)
{
    if (orders(tree->op))
        reduce_rows_by(tree, packs, TUTTI_MIN);
    else if (tree->op >= TUTTI_BAND && tree->op <= TUTTI_BXOR)
        reduce_rows_as(tree, packs, TUTTI_U64, TUTTI_BAND);
    else
        reduce_rows_by(tree, packs, TUTTI_SUM);
}

TT_DEVICE pack scale_f32(pack value, float scalar)
{
    uint64_t scalars = splat(TUTTI_F32, bits_of_f32(scalar));
    pack product = {apply_elements(TUTTI_F32, TUTTI_PROD, value.lower, scalars),
                    apply_elements(TUTTI_F32, TUTTI_PROD, value.upper, scalars)};
    return product;
}

/* Brings a source's pack of floats to f32, and multiplies it. */
TT_DEVICE pack prepare_f32(tutti_dtype type, unsigned format, float scalar, pack value)
{
    if (type == TUTTI_BF16 && !(format & WIDE))
        value = widen_pack(TUTTI_BF16, value.lower);
    else if (type == TUTTI_F16 && !(format & WIDE))
        value = widen_pack(TUTTI_F16, value.lower);
    return format & SCALED ? scale_f32(value, scalar) : value;
}

/* Integers stay as they are, and order_floats has rounded f16. */
TT_DEVICE pack with_canonical_nans(tutti_dtype type, pack value)
{
    if (type == TUTTI_F64) {
        pack result = {narrow(TUTTI_F64, value.lower), narrow(TUTTI_F64, value.upper)};
        return result;
    }
    if (type == TUTTI_F32)
        return repack(TUTTI_F32, unpack(TUTTI_F32, value));
    return type == TUTTI_BF16 ? repack(TUTTI_BF16, unpack(TUTTI_BF16, value)) : value;
}

/* Rounds a result to the job's type. */
TT_DEVICE pack finish_floats(const tt_gpu_job *job, tutti_dtype held, pack value)
{
    if (held != TUTTI_F32)
        return with_canonical_nans(held, value);
    floats values = unpack(TUTTI_F32, value);
    if (job->op == TUTTI_AVG)
        values = divide_f32x8(values, (float)job->ranks);
    return job->type == TUTTI_BF16  ? repack(TUTTI_BF16, values)
           : job->type == TUTTI_F16 ? repack(TUTTI_F16, values)
                                    : repack(TUTTI_F32, values);
}

/* Min and max of 16-bit floats are exact, and so need no f32 unless a partial result is one. */
TT_DEVICE pack_tree pack_tree_of(const job_view *w)
{
    pack_tree tree = {1, 0, w->job.sources, 0, accumulator_of(&w->job), (tutti_op)w->job.op};
    for (; tree.width < tree.sources; tree.width *= 2)
        tree.shift++;
    for (uint32_t i = 0; i < tree.sources; i++)
        tree.formats |= format_of(w, i) << 4 * i;
    if (is_half((tutti_dtype)w->job.type) && orders(tree.op) && w->job.final && !tree.formats)
        tree.type = (tutti_dtype)w->job.type;
    return tree;
}

/* Operands that are narrower than what the packs hold have half a pack for each. */
TT_DEVICE void load_tree(const job_view *w, const pack_tree *tree, pack *packs, uint64_t at,
                         uint64_t end)
{
    TT_UNROLL
    for (unsigned i = 0; i < LOADS_IN_FLIGHT; i++) {
        uint32_t source = i & (tree->width - 1);
        uint64_t index = at + (i >> tree->shift) * w->threads;
        bool whole = tree->type == w->job.type || tree->formats >> 4 * source & WIDE;
        packs[i].lower = packs[i].upper = 0;
        if (source < tree->sources && index < end && whole)
            packs[i] = load_aligned(w->operands[source] + index * PACK_BYTES);
        else if (source < tree->sources && index < end)
            packs[i].lower = *(const uint64_t *)(w->operands[source] + index * PACK_BYTES / 2);
    }
}

TT_DEVICE void store_tree(const job_view *w, const pack_tree *tree, const pack *packs, uint64_t at,
                          uint64_t end)
{
    bool whole = tree->type == w->job.type || !w->job.final;
    TT_NO_UNROLL
    for (uint32_t destination = 0; destination < w->job.destinations; destination++) {
        char *to = destination_of(w, destination);
        TT_UNROLL
        for (unsigned i = 0; i < LOADS_IN_FLIGHT; i++) {
            uint64_t index = at + (i >> tree->shift) * w->threads;
            bool wanted = to && (i & (tree->width - 1)) == 0 && index < end;
            if (wanted && whole)
                store_aligned(to + index * PACK_BYTES, packs[i]);
            else if (wanted)
                *(uint64_t *)(to + index * PACK_BYTES / 2) = packs[i].lower;
        }
    }
}

/* Elements [begin, end), which are multiples of a pack. */
TT_DEVICE_NOINLINE void operator_loop(job_view w, uint64_t begin, uint64_t end)
{
    tutti_dtype type = (tutti_dtype)w.job.type;
    pack_tree tree = pack_tree_of(&w);
    float scalars[LOADS_IN_FLIGHT];
    TT_UNROLL
    for (unsigned i = 0; i < LOADS_IN_FLIGHT; i++) {
        uint32_t source = i & (tree.width - 1);
        bool scaled = tree.formats >> 4 * source & SCALED;
        scalars[i] = scaled ? f32_of_bits((uint32_t)load_scalar(type, scalar_of(&w, source))) : 1;
    }
    end = end * tt_dtype_size(tree.type) / PACK_BYTES;
    TT_NO_UNROLL
    for (uint64_t at = begin * tt_dtype_size(tree.type) / PACK_BYTES + w.thread; at < end;
         at += (LOADS_IN_FLIGHT >> tree.shift) * w.threads) {
        pack packs[LOADS_IN_FLIGHT];
        load_tree(&w, &tree, packs, at, end);
        TT_UNROLL
        for (unsigned i = 0; i < LOADS_IN_FLIGHT && tree.type == TUTTI_F32; i++)
            packs[i] =
                prepare_f32(type, tree.formats >> 4 * (i & (tree.width - 1)), scalars[i], packs[i]);
        reduce_rows(&tree, packs);
        TT_UNROLL
        for (unsigned i = 0; i < LOADS_IN_FLIGHT; i++)
            if (w.job.final && tt_dtype_is_float(type) && (i & (tree.width - 1)) == 0)
                packs[i] = finish_floats(&w.job, tree.type, packs[i]);
        store_tree(&w, &tree, packs, at, end);
    }
}

/* `begin` is the first element. */
TT_DEVICE bool suits_operator_loop(const job_view *w, uint64_t begin)
{
    tutti_dtype type = (tutti_dtype)w->job.type;
    tutti_op op = (tutti_op)w->job.op;
    bool in_f32 = type == TUTTI_F32 || is_half(type);
    bool divides_or_scales = op == TUTTI_AVG || op == TUTTI_WRAPPING_AVG || op == TT_OP_PREMUL_SUM;
    bool is_fp8 = tt_dtype_is_float(type) && tt_dtype_size(type) == 1;
    if (w->job.action != TT_GPU_REDUCE || w->job.sources > LOADS_IN_FLIGHT || op == TUTTI_PROD ||
        is_fp8 || (divides_or_scales && !in_f32))
        return false;
    uintptr_t low_bits = begin * tt_dtype_size(type);
    for (uint32_t i = 0; i < (uint32_t)w->job.sources + w->job.destinations; i++)
        low_bits |= (uintptr_t)w->operands[i];
    return low_bits % PACK_BYTES == 0;
}

#endif
