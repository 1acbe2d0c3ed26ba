/* Green contexts. Each has one stream, which runs in the primary context, and it only reports
 * fewer multiprocessors. */
#include "gpu/green_api.h"
#include "gpu/simulator/stream.h"

#define MAX_GREEN_CONTEXTS 16

TEST_GREEN_FUNCTIONS(DECLARE)

typedef struct {
    sim_context context;
    unsigned sms;
    void *_Atomic stream;
} green_context;

static green_context greens[MAX_GREEN_CONTEXTS];
static atomic_int green_count;

int cuDeviceGetDevResource(int device, tt_cuda_resource *resource, int type)
{
    int sms = 0;
    cuDeviceGetAttribute(&sms, TT_CUDA_DEVICE_SMS, device);
    *resource = (tt_cuda_resource){.sms = (unsigned)sms};
    return type == TT_CUDA_RESOURCE_SMS ? 0 : SIM_INVALID_VALUE;
}

int cuDevSmResourceSplitByCount(tt_cuda_resource *parts, unsigned *count,
                                const tt_cuda_resource *whole, tt_cuda_resource *rest,
                                unsigned flags, unsigned least)
{
    if (flags || rest || least == 0)
        return SIM_INVALID_VALUE;
    if (*count > whole->sms / least)
        *count = whole->sms / least;
    for (unsigned i = 0; i < *count; i++)
        parts[i] = (tt_cuda_resource){.sms = least};
    return 0;
}

int cuDevResourceGenerateDesc(void **description, tt_cuda_resource *parts, unsigned count)
{
    *description = (void *)(uintptr_t)parts->sms;
    return count == 1 ? 0 : SIM_INVALID_VALUE;
}

int cuGreenCtxCreate(void **green, void *description, int device, unsigned flags)
{
    int index = green_count++;
    if (index >= MAX_GREEN_CONTEXTS || flags != CUDA_GREEN_DEFAULT_STREAM)
        return SIM_INVALID_VALUE;
    greens[index].context.index = device;
    greens[index].sms = (unsigned)(uintptr_t)description;
    *green = &greens[index];
    return 0;
}

/* Whatever uses it afterwards fails. */
int cuGreenCtxDestroy(void *green)
{
    ((green_context *)green)->context.crashed = true;
    ((green_context *)green)->stream = NULL;
    return 0;
}

int cuCtxFromGreenCtx(void **context, void *green)
{
    *context = &((green_context *)green)->context;
    return 0;
}

int cuGreenCtxGetDevResource(void *green, tt_cuda_resource *resource, int type)
{
    *resource = (tt_cuda_resource){.sms = ((green_context *)green)->sms};
    return type == TT_CUDA_RESOURCE_SMS ? 0 : SIM_INVALID_VALUE;
}

int cuGreenCtxStreamCreate(void **stream, void *green, unsigned flags, int priority)
{
    (void)priority;
    green_context *owner = green;
    void *primary;
    if (flags != TT_CUDA_STREAM_NON_BLOCKING || owner->stream ||
        cuDevicePrimaryCtxRetain(&primary, owner->context.index) != 0 ||
        cuCtxPushCurrent_v2(primary) != 0)
        return SIM_INVALID_VALUE;
    int result = cuStreamCreate(stream, flags);
    owner->stream = *stream;
    cuCtxPopCurrent_v2(&primary);
    return result;
}

int cuStreamGetCtx_v2(void *stream, void **context, void **green)
{
    *green = NULL;
    *context = sim_context_of(stream);
    for (green_context *each = greens; each < greens + MAX_GREEN_CONTEXTS; each++) {
        if (*context == &each->context || (stream && stream == each->stream)) {
            *green = each;
            return cuDevicePrimaryCtxRetain(context, each->context.index);
        }
    }
    return 0;
}

int cuStreamGetCtx(void *stream, void **context)
{
    void *green;
    int result = cuStreamGetCtx_v2(stream, context, &green);
    return green ? cuCtxFromGreenCtx(context, green) : result;
}
