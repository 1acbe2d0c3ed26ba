#include "gpu/buffers.h"

bool tt_gpu_has_blocks(const tt_call *call, tt_space space)
{
    tt_kind kind = call->signature.kind;
    return space == TT_IN ? TT_KIND_HAS(kind, TT_KIND_IN_PER_RANK)
                          : TT_KIND_HAS(kind, TT_KIND_OUT_PER_RANK);
}

tt_gpu_range tt_gpu_block_of(const tt_call *call, int ranks, tt_space space, int rank)
{
    char *buffer = space == TT_IN ? (char *)call->in : call->out;
    int block = tt_gpu_has_blocks(call, space) ? rank : 0;
    tt_extent extent = {(uint64_t)block * call->count, call->count};
    if (call->parts)
        extent = call->parts[space * ranks + block];
    if (!buffer || extent.count == 0)
        return (tt_gpu_range){NULL, 0};
    return (tt_gpu_range){buffer + extent.offset * call->unit, extent.count * call->unit};
}

tt_gpu_range tt_gpu_span_of(const tt_call *call, int ranks, tt_space space)
{
    tt_gpu_range span = tt_gpu_block_of(call, ranks, space, ranks - 1);
    int others = !tt_gpu_has_blocks(call, space) ? 0 : call->parts ? ranks - 1 : 1;
    for (int rank = 0; rank < others; rank++)
        span = tt_gpu_hull_of(span, tt_gpu_block_of(call, ranks, space, rank));
    return span;
}

bool tt_gpu_next_input(const tt_call *call, int ranks, tt_gpu_input *input)
{
    if (!call->terms || input->passed == call->terms->input_count)
        return false;
    input->terms =
        tt_call_input_at(call, input->passed ? input->terms.end : call->terms->own.first);
    input->is_wide = input->terms.end - input->terms.first > 1;
    size_t count = call->count * (tt_gpu_has_blocks(call, TT_IN) ? (size_t)ranks : 1);
    input->range =
        (tt_gpu_range){(char *)call->terms->inputs[input->passed++],
                       count * (input->is_wide ? tt_call_accumulator_size(call) : call->unit)};
    return true;
}

tt_gpu_range tt_gpu_scalar_of(const tt_call *call)
{
    if (call->signature.op != TT_OP_PREMUL_SUM || !call->scalar_on_gpu)
        return (tt_gpu_range){NULL, 0};
    return (tt_gpu_range){(char *)(uintptr_t)call->scalar, call->unit};
}
