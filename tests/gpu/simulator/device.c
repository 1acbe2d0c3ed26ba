/* Devices and contexts. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "gpu/simulator/simulator.h"

#define CONTEXT_STACK 8
#define COMPUTE_MAJOR 9

pthread_mutex_t sim_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t sim_changed = PTHREAD_COND_INITIALIZER;

static sim_context contexts[SIM_GPUS] = {{0}, {1}, {2}};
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
static void refuse_control_thread(void)
{
    static _Thread_local char name[16];
    if (!name[0] && prctl(PR_GET_NAME, name) == 0 && strcmp(name, "tutti-control") == 0) {
        fputs("the control thread has called the driver\n", stderr);
        abort();
    }
}

sim_context *sim_current(void)
{
    refuse_control_thread();
    return stack[depth];
}

bool sim_can_map(int gpu, int other)
{
    return gpu == other || (gpu != SIM_ISOLATED_GPU && other != SIM_ISOLATED_GPU);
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

int cuDeviceGetCount(int *count)
{
    *count = SIM_GPUS;
    return 0;
}

int cuDeviceGet(int *device, int index)
{
    *device = index;
    return index >= 0 && index < SIM_GPUS ? 0 : SIM_INVALID_VALUE;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    (void)device;
    *value = attribute == TT_CUDA_DEVICE_SMS ? SIM_SMS : 0;
    if (attribute == TT_CUDA_DEVICE_MAJOR)
        *value = COMPUTE_MAJOR;
    return 0;
}

int cuDeviceGetUuid_v2(unsigned char *uuid, int device)
{
    memset(uuid, 'a' + device, 16);
    return 0;
}

int cuDeviceGetPCIBusId(char *text, int capacity, int device)
{
    snprintf(text, (size_t)capacity, "0000:%X0:00.0", 0xA + device);
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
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
    refuse_control_thread();
    *id = 1ULL + (unsigned)((sim_context *)context)->index;
    return 0;
}

int cuCtxEnablePeerAccess(void *peer, unsigned flags)
{
    (void)flags;
    return sim_can_map(sim_current()->index, ((sim_context *)peer)->index) ? 0 : SIM_NO_PEER_ACCESS;
}
