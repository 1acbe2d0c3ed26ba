#include "gpu/exec/check.h"

#include "gpu/device/green.h"
#include "gpu/exec/rank.h"

static bool holds(tt_gpu_range outer, tt_gpu_range inner)
{
    size_t offset = (uintptr_t)inner.start - (uintptr_t)outer.start;
    return offset < outer.bytes && inner.bytes <= outer.bytes - offset;
}

/* Remembers the whole allocation if it holds the range, which may also span several. */
static bool is_addressable(tt_gpu_check_cache *known, tt_gpu_range range)
{
    for (size_t i = 0; i < TT_GPU_KNOWN_RANGES; i++)
        if (holds(known->ranges[i], range))
            return true;
    if (!tt_cuda_can_address(range.start))
        return false;
    void *base = NULL;
    size_t bytes = 0;
    tt_cuda.cuMemGetAddressRange_v2(&base, &bytes, range.start);
    if (holds((tt_gpu_range){base, bytes}, range))
        range = (tt_gpu_range){base, bytes};
    else if (!tt_cuda_can_address(range.start + range.bytes - 1))
        return false;
    known->ranges[known->oldest++ % TT_GPU_KNOWN_RANGES] = range;
    return true;
}

static tutti_status check_range(tt_gpu *gpu, void *stream, const char *name, tt_gpu_range range)
{
    if (!range.start || gpu->context->device.reads_pageable || is_addressable(&gpu->checked, range))
        return TUTTI_OK;
    /* Memory that a graph allocates exists only when the graph runs. */
    uint64_t capture;
    TT_TRY(tt_cuda_stream_capture(stream, &capture));
    if (capture)
        return TUTTI_OK;
    if (tt_cuda_can_address(range.start))
        return TT_FAIL(TUTTI_ERR_ARGUMENT, "%s (%p) ends before the %zu bytes that the call uses",
                       name, (void *)range.start, range.bytes);
    return TT_FAIL(TUTTI_ERR_ARGUMENT,
                   "%s (%p) is not memory that GPU %d can address; for host memory, pass "
                   "TUTTI_HOST as the stream",
                   name, (void *)range.start, gpu->context->device.index);
}

/* A green context's stream is looked up at every call, since its handle may be another's by now. */
static tutti_status check_stream(tt_gpu *gpu, void *stream)
{
    tt_gpu_check_cache *known = &gpu->checked;
    void *context = gpu->context->handle;
    if (stream != known->stream)
        TT_TRY(tt_cuda_check(tt_cuda.cuStreamGetCtx(stream, &context), "use the stream"));
    if (context == gpu->context->handle) {
        known->stream = stream;
        return TUTTI_OK;
    }
    tt_cuda_green green = tt_cuda_green_of(stream);
    if (green.primary != gpu->context->handle)
        return TT_FAIL(TUTTI_ERR_ARGUMENT,
                       "the stream belongs to another GPU or context than this rank's, GPU %d",
                       gpu->context->device.index);
    known->green_stream = stream;
    known->green_sms = green.sms;
    return TUTTI_OK;
}

unsigned tt_gpu_stream_sms(const tt_gpu *gpu, void *stream)
{
    const tt_gpu_check_cache *known = &gpu->checked;
    unsigned all = (unsigned)gpu->context->device.sms;
    if (TT_LIKELY(!known->green_stream) || stream == known->stream)
        return all;
    if (stream == known->green_stream)
        return known->green_sms;
    tt_cuda_green green = tt_cuda_green_of(stream);
    return green.primary ? green.sms : all;
}

/* In the rank's context the same handle is another stream, which would not wait for the caller's
 * kernels. */
static tutti_status check_default_stream(const tt_gpu *gpu, void *stream)
{
    if (stream && stream != TT_CUDA_LEGACY_STREAM && stream != TT_CUDA_PER_THREAD_STREAM)
        return TUTTI_OK;
    void *current = NULL;
    tt_cuda.cuCtxGetCurrent(&current);
    if (!current || current == gpu->context->handle ||
        tt_cuda_green_of(NULL).primary != gpu->context->handle)
        return TUTTI_OK;
    return TT_FAIL(TUTTI_ERR_ARGUMENT, "a call cannot be ordered on a green context's default "
                                       "stream; pass a stream that was created in that context");
}

static tutti_status check_in_context(tt_gpu *gpu, const tt_call *call)
{
    int ranks = gpu->team->size;
    TT_TRY(check_stream(gpu, call->stream));
    TT_TRY(check_range(gpu, call->stream, "the scalar", tt_gpu_scalar_of(call)));
    TT_TRY(check_range(gpu, call->stream, "the input", tt_gpu_span_of(call, ranks, TT_IN)));
    for (tt_gpu_input input = {0}; tt_gpu_next_input(call, ranks, &input);)
        TT_TRY(check_range(gpu, call->stream, "a term", input.range));
    return check_range(gpu, call->stream, "the output", tt_gpu_span_of(call, ranks, TT_OUT));
}

tutti_status tt_gpu_check_arguments(tt_gpu *gpu, const tt_call *call)
{
    TT_TRY(check_default_stream(gpu, call->stream));
    return TT_CUDA_IN_CONTEXT(gpu->context->handle, check_in_context(gpu, call));
}
