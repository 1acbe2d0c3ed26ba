/* tutti_gpu_support cannot stand in for this: where there is a GPU that Tutti cannot use, its
 * addresses must be refused, not read as the host's. */
#include "device.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "errors.h"

static int (*cuInit)(unsigned flags);
static int (*cuDeviceGetCount)(int *count);
static int (*cuCtxGetDevice)(int *device);
static int (*cuEventRecordWithFlags)(cudaEvent_t event, cudaStream_t stream, unsigned flags);

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int visible;

static bool find(void *driver, const char *name, void *function)
{
    void *address = dlsym(driver, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

static void load(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
#define FIND(name) find(driver, #name, &(name))
    if (driver && FIND(cuInit) && FIND(cuDeviceGetCount) && FIND(cuCtxGetDevice) &&
        FIND(cuEventRecordWithFlags) && cuInit(0) == 0)
        cuDeviceGetCount(&visible);
}

int device_count(void)
{
    pthread_once(&once, load);
    return visible;
}

int device_current(void)
{
    if (device_count() == 0)
        return NO_DEVICE;
    int device;
    return cuCtxGetDevice(&device) == 0 ? device : 0;
}

ncclResult_t device_record(const char *function, cudaEvent_t event, cudaStream_t stream)
{
    int error = cuEventRecordWithFlags(event, stream, 0);
    if (error == 0)
        return ncclSuccess;
    return REFUSE(ncclUnhandledCudaError, function,
                  "CUDA failed to record launchCompletionEvent (error %d)", error);
}
