#include "gpu/exec/presum.h"

#include "gpu/buffers.h"
#include "gpu/exec/rank.h"

bool tt_gpu_presum_takes(const tt_shares *shares, const tt_signature *call)
{
    return shares->is_regular && shares->terms[0] <= TT_GPU_BULK_WIDE && call->type == TUTTI_F32 &&
           tt_gpu_is_float_sum(call->type, call->op);
}

size_t tt_gpu_presum_bytes(const tt_gpu *gpu, const tt_gpu_task *task, const tt_gpu_choice *choice)
{
    const tt_call *call = task->call;
    const tt_gpu_task_list *list = &gpu->list;
    if (!call->terms || call->terms->summed || call->terms->input_count < 2 ||
        call->terms->input_count > TT_GPU_BULK_WIDE ||
        !tt_gpu_presum_takes(choice->plan->key.shares, &call->signature))
        return 0;
    if (choice->shape.protocol != TT_GPU_FLAGGED || list->batch->count > 1 || list->first->next ||
        list->queues->mode != TT_GPU_SOLO || gpu->settings.profile)
        return 0;
    uintptr_t low_bits = 0;
    tt_gpu_input input = {0};
    while (tt_gpu_next_input(call, gpu->team->size, &input))
        low_bits |= (uintptr_t)input.range.start | input.range.bytes;
    return low_bits % TT_GPU_PACK_BYTES == 0 ? input.range.bytes : 0;
}

void tt_gpu_presum_apply(tt_gpu *gpu, tt_gpu_task *task, char *sum, size_t bytes)
{
    tt_gpu_presum *presum = &gpu->presum;
    const tt_terms *terms = task->call->terms;
    *presum = (tt_gpu_presum){*task->call,
                              *terms,
                              {.bytes = bytes,
                               .source_count = terms->input_count,
                               .destination_count = 1,
                               .divisor = 1,
                               .type = TUTTI_F32}};
    memcpy(presum->bulk.sources, terms->inputs, terms->input_count * sizeof *terms->inputs);
    presum->bulk.destinations[0] = sum;
    presum->terms.inputs = (const void *const *)presum->bulk.destinations;
    presum->terms.input_count = 1;
    presum->terms.summed = true;
    presum->call.terms = &presum->terms;
    presum->call.in_place = false;
    task->call = &presum->call;
}

tutti_status tt_gpu_presum_launch(tt_gpu *gpu, void *stream)
{
    tt_gpu_bulk *bulk = &gpu->presum.bulk;
    if (TT_LIKELY(gpu->list.tasks->call != &gpu->presum.call))
        return TUTTI_OK;
    uint64_t blocks =
        TT_DIVIDE_UP(bulk->bytes, (uint64_t)TT_GPU_DIRECT_THREADS * TT_GPU_PACK_BYTES);
    return tt_cuda_launch(&(tt_cuda_kernel_call){gpu->context->kernels[TT_KERNEL_WIDE],
                                                 (unsigned)TT_MIN(blocks, gpu->max_blocks),
                                                 TT_GPU_DIRECT_THREADS, bulk, sizeof *bulk},
                          stream);
}
