#include "gpu/exec/bulk.h"

#include "gpu/exec/rank.h"

/* Bytes read and written, per multiprocessor. Less does not pay for a further launch. */
#define MIN_TRAFFIC ((uint64_t)256 << 10)

static bool is_plain_sum(const tt_gpu_job *job)
{
    return job->action == TT_GPU_REDUCE && job->sources > 1 && !job->forms &&
           (job->op == TUTTI_SUM || job->op == TUTTI_AVG) &&
           (job->type == TUTTI_F32 || job->type == TUTTI_BF16 || job->type == TUTTI_F16);
}

static bool suits(const tt_gpu *gpu, const tt_gpu_job *job, char *const *operands)
{
    unsigned count = (unsigned)job->sources + job->destinations;
    if (tt_gpu_job_bytes(job) * count < MIN_TRAFFIC * (uint64_t)gpu->context->device.sms ||
        TT_MAX(job->sources, job->destinations) > TT_GPU_BULK_WIDE || gpu->settings.profile)
        return false;
    for (unsigned i = 0; i < count; i++)
        if ((uintptr_t)operands[i] % TT_GPU_PACK_BYTES != 0)
            return false;
    return job->action == TT_GPU_COPY || is_plain_sum(job);
}

tutti_status tt_gpu_bulk_launch(const tt_gpu_launch_group *group, tt_gpu_job *job, char **operands)
{
    tt_gpu *gpu = group->lists[0]->gpu;
    uint64_t bytes = (tt_gpu_job_bytes(job) - 1) / TT_GPU_PACK_BYTES * TT_GPU_PACK_BYTES;
    uint64_t blocks = TT_DIVIDE_UP(bytes, (uint64_t)TT_GPU_DIRECT_THREADS * TT_GPU_PACK_BYTES);
    /* With few blocks the direct kernel is faster, as it has more loads in flight. */
    if (!suits(gpu, job, operands) || tt_gpu_limit_blocks(group, blocks) < blocks)
        return TUTTI_OK;
    group->lists[0]->launched = true;
    tt_gpu_work_header *header = tt_gpu_work_header_of(&gpu->work);
    tt_gpu_bulk bulk = {.launch = header->begun ? NULL : &gpu->state->launches[group->mode],
                        .bytes = bytes,
                        .source_count = job->sources,
                        .destination_count = job->destinations,
                        .divisor = job->op == TUTTI_AVG ? job->ranks : 1,
                        .type = job->type};
    header->begun = true;
    memcpy(bulk.sources, operands, job->sources * sizeof *operands);
    memcpy(bulk.destinations, operands + job->sources, job->destinations * sizeof *operands);
    job->count -= bulk.bytes / tt_gpu_job_unit(job);
    for (int i = 0; i < job->sources + job->destinations; i++)
        operands[i] += bulk.bytes;

    tt_kernel kernel = job->sources > TT_GPU_BULK_NARROW ? TT_KERNEL_WIDE : TT_KERNEL_NARROW;
    return tt_cuda_launch(gpu->context->kernels[kernel], (unsigned)blocks, TT_GPU_DIRECT_THREADS,
                          &bulk, group->lists[0]->streams[group->mode]);
}
