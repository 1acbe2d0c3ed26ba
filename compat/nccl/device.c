#include "device.h"

#include "cuda_loader.h"
#include "errors.h"

int device_current(void)
{
    if (cuda_device_count() == 0)
        return NO_DEVICE;
    CUdevice device;
    return CUDA_CALL(cuCtxGetDevice, &device) == CUDA_SUCCESS ? device : 0;
}

ncclResult_t device_record(const char *function, cudaEvent_t event, cudaStream_t stream)
{
    unsigned error = CUDA_CALL(cuEventRecordWithFlags, event, stream, 0);
    if (error == CUDA_SUCCESS)
        return ncclSuccess;
    return REFUSE(ncclUnhandledCudaError, function,
                  "CUDA failed to record launchCompletionEvent (error %u)", error);
}
