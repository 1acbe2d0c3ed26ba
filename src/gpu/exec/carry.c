/* Launches an accumulator's additions. They involve no peer and are no call of the communicator's,
 * so only their stream orders them. */
#include "gpu/exec/rank.h"
#include "gpu/kernel/tree_types.h"

_Static_assert(TT_GPU_TREE_DEPTH >= TT_MAX_CARRY, "a carry's sources all wait on the stack");

static tt_gpu_carry describe(const tt_call *term, const tt_carry *carry)
{
    int last = carry->source_count - 1;
    tt_gpu_carry described = {.job = {term->count, .destinations = 1, .action = TT_GPU_TREE,
                                      .type = term->signature.type, .op = term->signature.op},
                              .tree.count = (uint32_t)carry->source_count,
                              .scalar = {term->scalar, term->scalar_on_gpu},
                              .destination = carry->destination};
    uintptr_t low_bits = (uintptr_t)carry->destination;
    for (int i = 0; i <= last; i++) {
        described.addends[i] = (tt_gpu_addend){carry->sources[i], .is_wide = carry->wide[i]};
        low_bits |= (uintptr_t)carry->sources[i];
    }
    described.addends[last].merges = (uint8_t)last;
    described.tree.is_aligned = low_bits % TT_GPU_PACK_BYTES == 0;
    /* The sum of one source of bytes is a copy. */
    if (last == 0) {
        described.job.count *= term->unit;
        described.job.type = TUTTI_U8;
        described.job.op = TUTTI_SUM;
    }
    return described;
}

tutti_status tt_gpu_carry_enqueue(tt_gpu *gpu, const tt_call *term, const tt_carry *carry)
{
    TT_TRY(tt_gpu_check_call(gpu, term));
    tt_gpu_carry described = describe(term, carry);
    uint64_t bytes =
        described.job.count * tt_accumulator_size(described.job.type, described.job.op);
    uint64_t blocks = TT_DIVIDE_UP(bytes, (uint64_t)TT_GPU_DIRECT_THREADS * TT_GPU_PACK_BYTES);
    tt_cuda_kernel_call call = {gpu->context->kernels[TT_KERNEL_CARRY],
                                (unsigned)TT_MIN(TT_MIN(blocks, gpu->max_blocks), INT32_MAX),
                                TT_GPU_DIRECT_THREADS, &described, sizeof described};
    return TT_CUDA_IN_CONTEXT(gpu->context->handle, tt_cuda_launch(&call, term->stream));
}
