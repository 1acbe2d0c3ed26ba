/* Devices and contexts. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "gpu/simulator/simulator.h"

#define CONTEXT_STACK 8
#define DEFAULT_SMS 8
#define COMPUTE_MAJOR 9
#define DRIVER_VERSION 12040 /* 12.4 */

pthread_mutex_t sim_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t sim_changed = PTHREAD_COND_INITIALIZER;

static sim_context contexts[SIM_GPUS] = {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}};
static _Thread_local sim_context *stack[CONTEXT_STACK];
static _Thread_local int depth;

void *sim_allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        abort();
    return memory;
}

/* Any call may block on a real driver, and that thread's heartbeat must not. */
static void refuse_library_threads(void)
{
    static _Thread_local char name[16];
    if (!name[0] && prctl(PR_GET_NAME, name) == 0 &&
        (strcmp(name, "tutti-control") == 0 || strcmp(name, "tutti-proxy") == 0)) {
        fprintf(stderr, "the thread %s has called the driver\n", name);
        abort();
    }
}

sim_context *sim_current(void)
{
    refuse_library_threads();
    return stack[depth];
}

int sim_sms(void)
{
    const char *text = getenv("TESTS_GPU_SMS");
    return text ? (int)strtol(text, NULL, 10) : DEFAULT_SMS;
}

void sim_await_other_gpus(void)
{
    for (int gpu = 0; gpu < SIM_GPUS && getenv("TESTS_GPU_ALLOCATION_WAITS"); gpu++)
        if (&contexts[gpu] != sim_current())
            sim_drain(&contexts[gpu]);
}

int cuInit(unsigned flags)
{
    return flags ? SIM_INVALID_VALUE : 0;
}

int cuGetErrorString(int result, const char **text)
{
    *text = result == SIM_LAUNCH_FAILED ? "unspecified launch failure" : "simulated error";
    return 0;
}

int cuDriverGetVersion(int *version)
{
    *version = DRIVER_VERSION;
    return 0;
}

int cuDeviceGet(int *device, int index)
{
    *device = index;
    return sim_has_gpu(index) ? 0 : SIM_INVALID_DEVICE;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    (void)device;
    *value = attribute == TT_CUDA_DEVICE_SMS ? sim_sms() : 0;
    if (attribute == TT_CUDA_DEVICE_MAJOR)
        *value = COMPUTE_MAJOR;
    if (attribute == TT_CUDA_DEVICE_RESERVES || attribute == TT_CUDA_DEVICE_FILES)
        *value = sim_has_virtual_memory();
    if (attribute == TT_CUDA_DEVICE_GPUDIRECT || attribute == TT_CUDA_DEVICE_DMABUF)
        *value = 1;
    return 0;
}

int cuDeviceGetUuid_v2(unsigned char *uuid, int device)
{
    memset(uuid, 'a' + device, 16);
    return 0;
}

int cuDeviceGetName(char *name, int capacity, int device)
{
    snprintf(name, (size_t)capacity, "Simulated GPU");
    return sim_has_gpu(device) ? 0 : SIM_INVALID_DEVICE;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
    *bytes = SIM_MEMORY_BYTES;
    return sim_has_gpu(device) ? 0 : SIM_INVALID_DEVICE;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    if (!sim_has_gpu(device))
        return SIM_INVALID_DEVICE;
    *context = &contexts[device];
    return 0;
}

int cuCtxGetCurrent(void **context)
{
    *context = sim_current();
    return 0;
}

int cuCtxSetCurrent(void *context)
{
    stack[depth] = context;
    return 0;
}

int cuCtxPushCurrent_v2(void *context)
{
    if (depth + 1 == CONTEXT_STACK)
        return SIM_INVALID_VALUE;
    stack[++depth] = context;
    return 0;
}

int cuCtxPopCurrent_v2(void **context)
{
    if (depth == 0)
        return SIM_INVALID_CONTEXT;
    *context = stack[depth--];
    return 0;
}

int cuCtxGetDevice(int *device)
{
    if (!sim_current())
        return SIM_INVALID_CONTEXT;
    *device = sim_current()->index;
    return 0;
}

int cuCtxGetId(void *context, uint64_t *id)
{
    refuse_library_threads();
    *id = 1ULL + (unsigned)((sim_context *)context)->index;
    return 0;
}
