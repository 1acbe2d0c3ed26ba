/* Sums whose sources may be subtrees of any size: the direct kernel's sums over terms, and an
 * accumulator's carries. A thread takes the sources in order, and keeps unfinished subtrees on a
 * stack. */
#ifndef TT_GPU_KERNEL_TREE_H
#define TT_GPU_KERNEL_TREE_H

#include "gpu/kernel/operators.h"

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
    for (unsigned i = 1; i < addend.merges; i++)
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

/* Elements [begin, end), from a multiple of a pack. */
TT_DEVICE void sum_tree(const tree_view *t, uint64_t begin, uint64_t end)
{
    bool fast = t->tree.is_aligned && tt_gpu_is_float_sum(t->job.type, t->job.op);
    uint64_t middle = fast ? end & ~(uint64_t)(PACK_BYTES / sizeof(float) - 1) : begin;
    tree_loop(t, begin, middle, true);
    tree_loop(t, middle, end, false);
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
    sum_tree(&t, begin, end);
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
    sum_tree(&t, 0, carry->job.count);
}

#endif
