/* Sums whose sources may be subtrees of any size: the direct kernel's sums over terms, and an
 * accumulator's carries. A thread takes the sources in order, and keeps unfinished subtrees on a
 * stack. */
#ifndef TT_GPU_KERNEL_TREE_H
#define TT_GPU_KERNEL_TREE_H

#include "gpu/kernel/operators.h"
#include "gpu/kernel/tree_types.h"

typedef struct {
    tt_gpu_job job;
    tt_gpu_tree tree;
    const tt_gpu_addend *addends;
    const tt_gpu_scalar *scalars; /* NULL unless it is pre-multiplied */
    char *const *destinations;
    uint64_t thread;
    uint64_t threads;
} tree_view;

/* The top of the stack stays in registers. */
typedef struct {
    pack top;
    uint32_t depth;
} tree_stack;

/* In these, `fast` is a constant that promises a float sum of whole, aligned packs. */

TT_DEVICE pack add_subtrees(const tree_view *t, pack a, pack b, bool fast)
{
    if (!fast)
        return apply_pack(accumulator_of(&t->job), (tutti_op)t->job.op, a, b);
    pack total = {apply_elements(TUTTI_F32, TUTTI_SUM, a.lower, b.lower),
                  apply_elements(TUTTI_F32, TUTTI_SUM, a.upper, b.upper)};
    return total;
}

TT_DEVICE pack load_addend(const tree_view *t, tt_gpu_addend addend, uint64_t at, unsigned count,
                           bool fast)
{
    unsigned size = element_size(&t->job, addend.is_wide);
    const char *from = addend.address + (t->tree.first + at) * size;
    if (!fast)
        return load_some(from, count * size);
    pack value = {0, 0};
    if (size == sizeof(float))
        value = load_streaming(from);
    else
        value.lower = load_streaming_half(from);
    return value;
}

TT_DEVICE pack widen_addend(const tree_view *t, tt_gpu_addend addend, pack value, bool fast)
{
    tutti_dtype type = (tutti_dtype)t->job.type;
    if (addend.is_wide)
        return value;
    if (fast)
        return prepare_f32(type, 0, 1, value);
    if (tt_dtype_size(type) < element_size(&t->job, true))
        value = widen_pack(type, value.lower);
    return t->scalars ? scale_pack(type, &t->scalars[addend.rank], value) : value;
}

TT_DEVICE void push_addend(const tree_view *t, tree_stack *stack, pack *below, tt_gpu_addend addend,
                           pack value, bool fast)
{
    value = widen_addend(t, addend, value, fast);
    if (addend.merges == 0) {
        below[stack->depth++] = stack->top;
        stack->top = value;
        return;
    }
    stack->top = add_subtrees(t, stack->top, value, fast);
    TT_NO_UNROLL
    for (unsigned i = 1; i < addend.merges && stack->depth > 0; i++)
        stack->top = add_subtrees(t, below[--stack->depth], stack->top, fast);
}

TT_DEVICE pack sum_addends(const tree_view *t, uint64_t at, unsigned count, bool fast)
{
    unsigned loads = fast ? LOADS_IN_FLIGHT : 1;
    pack below[TT_GPU_TREE_DEPTH];
    tree_stack stack = {{0, 0}, 0};
    TT_NO_UNROLL
    for (uint32_t first = 0; first < t->tree.count; first += loads) {
        pack packs[LOADS_IN_FLIGHT] = {{0, 0}};
        TT_UNROLL
        for (unsigned i = 0; i < loads; i++)
            if (first + i < t->tree.count)
                packs[i] = load_addend(t, t->addends[first + i], at, count, fast);
        TT_UNROLL
        for (unsigned i = 0; i < loads; i++)
            if (first + i < t->tree.count)
                push_addend(t, &stack, below, t->addends[first + i], packs[i], fast);
    }
    return stack.top;
}

TT_DEVICE void tree_loop(const tree_view *t, uint64_t begin, uint64_t end, bool fast)
{
    unsigned per_pack = PACK_BYTES / (fast ? sizeof(float) : element_size(&t->job, true));
    unsigned size = element_size(&t->job, !t->job.final);
    TT_NO_UNROLL
    for (uint64_t at = begin + t->thread * per_pack; at < end; at += t->threads * per_pack) {
        unsigned count = fast ? per_pack : (unsigned)TT_MIN(per_pack, end - at);
        pack value = sum_addends(t, at, count, fast);
        if (t->job.final)
            value = fast ? finish_floats(&t->job, TUTTI_F32, value) : finish_pack(&t->job, value);
        TT_NO_UNROLL
        for (uint32_t i = 0; i < t->job.destinations; i++) {
            char *to = t->destinations[i] + at * size;
            if (!fast)
                store_some(to, count * size, value);
            else if (size == sizeof(float))
                store_aligned(to, value);
            else
                *(uint64_t *)to = value.lower;
        }
    }
}

/* For a canonical float sum of whole, aligned packs. Eight addends combine in registers, and those
 * sums merge like the carries of a binary counter. */
TT_DEVICE floats sum_canonical(const tree_view *t, uint64_t at, tutti_dtype type)
{
    floats below[TT_GPU_TREE_DEPTH];
    uint32_t depth = 0;
    uint32_t count = t->tree.count;
    TT_NO_UNROLL
    for (uint32_t first = 0;; first += LOADS_IN_FLIGHT) {
        const char *addresses[LOADS_IN_FLIGHT];
        TT_UNROLL
        for (unsigned i = 0; i < LOADS_IN_FLIGHT; i++)
            addresses[i] = t->addends[TT_MIN(first + i, count - 1)].address;
        pack packs[LOADS_IN_FLIGHT];
        TT_UNROLL
        for (unsigned i = 0; i < LOADS_IN_FLIGHT; i++) {
            packs[i] = minus_zeros(type);
            if (first + i < count)
                packs[i] = load_streaming(addresses[i] + at);
        }
        floats total = total_of_packs(type, LOADS_IN_FLIGHT, packs);
        bool last = first + LOADS_IN_FLIGHT >= count;
        TT_NO_UNROLL
        for (uint32_t ones = last ? ~0U : first / LOADS_IN_FLIGHT; ones % 2 && depth > 0; ones /= 2)
            total = add(below[--depth], total);
        if (last)
            return total;
        below[depth++] = total;
    }
}

TT_DEVICE void canonical_loop(const tree_view *t, uint64_t begin, uint64_t end, tutti_dtype type)
{
    unsigned size = tt_dtype_size(type);
    TT_NO_UNROLL
    for (uint64_t at = begin * size + t->thread * PACK_BYTES; at < end * size;
         at += t->threads * PACK_BYTES) {
        floats total = sum_canonical(t, t->tree.first * size + at, type);
        if (t->job.op == TUTTI_AVG)
            total = divide_f32x8(total, (float)t->job.ranks);
        pack result = repack(type, total);
        TT_NO_UNROLL
        for (uint32_t i = 0; i < t->job.destinations; i++)
            store_aligned(t->destinations[i] + at, result);
    }
}

/* Where the fast loops end, for elements from `begin`, which is a multiple of a pack. */
TT_DEVICE uint64_t fast_end(const tree_view *t, uint64_t begin, uint64_t end)
{
    bool fast = t->tree.is_aligned && tt_gpu_is_float_sum(t->job.type, t->job.op);
    return fast ? end & ~(uint64_t)(MAX_FLOATS - 1) : begin;
}

TT_DEVICE_NOINLINE void sum_any_tree(tree_view t, uint64_t begin, uint64_t end)
{
    tree_loop(&t, begin, end, false);
}

/* Apart from sum_any_tree, so that their stacks do not add up. A launch that needs over 1 KiB makes
 * the driver grow the context's stack, which blocks on a waiting kernel. */
TT_DEVICE_NOINLINE void sum_fast_tree(tree_view t, uint64_t begin, uint64_t end)
{
    if (!t.tree.is_canonical)
        tree_loop(&t, begin, end, true);
    else if (t.job.type == TUTTI_F32)
        canonical_loop(&t, begin, end, TUTTI_F32);
    else if (t.job.type == TUTTI_BF16)
        canonical_loop(&t, begin, end, TUTTI_BF16);
    else
        canonical_loop(&t, begin, end, TUTTI_F16);
}

/* For the direct kernel, whose other loops it would cost registers if it were inlined. */
TT_DEVICE_NOINLINE void run_tree_job(const char *work, tt_gpu_job job, uint64_t begin, uint64_t end)
{
    const tt_gpu_tree *tree = TT_GPU_AT(const tt_gpu_tree, work, job.operands);
    tree_view t = {job,
                   *tree,
                   TT_GPU_AT(const tt_gpu_addend, work, tree->addends),
                   job.scalars ? TT_GPU_AT(const tt_gpu_scalar, work, job.scalars) : NULL,
                   (char *const *)(tree + 1),
                   thread_index(),
                   thread_count()};
    uint64_t middle = fast_end(&t, begin, end);
    sum_fast_tree(t, begin, middle);
    if (middle + t.thread < end)
        sum_any_tree(t, middle, end);
}

/* Every operator commutes, so a carry needs no stack if it goes from the right. That leaves it few
 * enough registers for all of a multiprocessor's threads. */
TT_DEVICE void carry_pack(const tree_view *t, const tt_gpu_carry *carry, uint64_t at)
{
    uint32_t next = carry->tree.count - 2;
    pack total = load_addend(t, carry->addends[next + 1], at, 0, true);
    pack other = load_addend(t, carry->addends[next], at, 0, true);
    total = widen_addend(t, carry->addends[next + 1], total, true);
    TT_NO_UNROLL
    for (;; other = load_addend(t, carry->addends[--next], at, 0, true)) {
        total = add_subtrees(t, widen_addend(t, carry->addends[next], other, true), total, true);
        if (next == 0)
            break;
    }
    store_aligned(carry->destination + at * sizeof(float), total);
}

TT_DEVICE void run_carry(const tt_gpu_carry *carry)
{
    tree_view t = {carry->job,
                   carry->tree,
                   carry->addends,
                   carry->job.op == TT_OP_PREMUL_SUM ? &carry->scalar : NULL,
                   &carry->destination,
                   (uint64_t)block_index() * thread_count() + thread_index(),
                   (uint64_t)block_count() * thread_count()};
    uint64_t end = carry->job.count;
    bool copies = carry->tree.count == 1 && carry->tree.is_aligned;
    uint64_t middle = copies ? end & ~(uint64_t)(PACK_BYTES - 1) : fast_end(&t, 0, end);
    unsigned per_pack = copies ? PACK_BYTES : PACK_BYTES / sizeof(float);
    TT_NO_UNROLL
    for (uint64_t at = t.thread * per_pack; at < middle; at += t.threads * per_pack) {
        if (copies)
            store_aligned(carry->destination + at, load_streaming(carry->addends->address + at));
        else
            carry_pack(&t, carry, at);
    }
    if (middle + t.thread < end)
        sum_any_tree(t, middle, end);
}

#endif
