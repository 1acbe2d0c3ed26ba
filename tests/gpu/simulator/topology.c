/* How the GPUs reach each other. TESTS_GPU_TOPOLOGY chooses the machine:
 *   unset        3 GPUs. The first two can map each other, and the third neither.
 *   nvlink       8 GPUs that all map each other, with native atomics.
 *   pcie         The same without those atomics. Pairs share a switch, and halves a host bridge.
 *   broken-pcie  The same, but writes to a GPU below the other host bridge are silently lost, as
 *                with a misconfigured IOMMU.
 *   no-vmm       As nvlink, but without virtual memory management, like some virtual GPUs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "gpu/simulator/simulator.h"

#define GPUS_OF_A_SWITCH 2
#define GPUS_OF_A_BRIDGE 4
#define NO_GPU (-1)

typedef struct {
    const char *name;
    int gpus;
    int isolated_gpu;
    bool has_nvlink;
    bool loses_writes;
    bool lacks_virtual_memory;
} topology;

static const topology *machine(void)
{
    static const topology all[] = {
        {"", 3, 2},
        {"nvlink", SIM_GPUS, NO_GPU, .has_nvlink = true},
        {"pcie", SIM_GPUS, NO_GPU},
        {"broken-pcie", SIM_GPUS, NO_GPU, .loses_writes = true},
        {"no-vmm", SIM_GPUS, NO_GPU, true, .lacks_virtual_memory = true}};
    const char *name = getenv("TESTS_GPU_TOPOLOGY");
    for (size_t i = 0; i < TT_COUNT_OF(all); i++)
        if (strcmp(all[i].name, name ? name : "") == 0)
            return &all[i];
    fputs("TESTS_GPU_TOPOLOGY is not nvlink, pcie, broken-pcie or no-vmm\n", stderr);
    abort();
}

bool sim_has_gpu(int gpu)
{
    return gpu >= 0 && gpu < machine()->gpus;
}

bool sim_has_virtual_memory(void)
{
    return !machine()->lacks_virtual_memory;
}

bool sim_can_map(int gpu, int other)
{
    int isolated = machine()->isolated_gpu;
    return gpu == other || (gpu != isolated && other != isolated);
}

bool sim_loses_any_writes(void)
{
    return machine()->loses_writes;
}

bool sim_loses_writes(int gpu, int owner)
{
    return owner != SIM_HOST && gpu / GPUS_OF_A_BRIDGE != owner / GPUS_OF_A_BRIDGE &&
           sim_loses_any_writes();
}

int cuDeviceGetCount(int *count)
{
    *count = machine()->gpus;
    return 0;
}

/* A domain for each host bridge, and 16 buses for each switch. */
int cuDeviceGetPCIBusId(char *text, int capacity, int device)
{
    snprintf(text, (size_t)capacity, "%04X:%X%X:00.0", device / GPUS_OF_A_BRIDGE,
             0xA + device % GPUS_OF_A_BRIDGE / GPUS_OF_A_SWITCH, device % GPUS_OF_A_SWITCH);
    return sim_has_gpu(device) ? 0 : SIM_INVALID_DEVICE;
}

int cuDeviceCanAccessPeer(int *can_access, int device, int peer)
{
    *can_access = device != peer && sim_can_map(device, peer);
    return sim_has_gpu(device) && sim_has_gpu(peer) ? 0 : SIM_INVALID_DEVICE;
}

int cuDeviceGetP2PAttribute(int *value, int attribute, int device, int peer)
{
    if (device == peer || !sim_has_gpu(device) || !sim_has_gpu(peer))
        return SIM_INVALID_DEVICE;
    if (attribute == CUDA_P2P_PERFORMANCE_RANK)
        *value = 0;
    else if (attribute == CUDA_P2P_ACCESS)
        *value = sim_can_map(device, peer);
    else if (attribute == CUDA_P2P_NATIVE_ATOMICS)
        *value = machine()->has_nvlink;
    else
        return SIM_INVALID_VALUE;
    return 0;
}

int cuCtxEnablePeerAccess(void *peer, unsigned flags)
{
    (void)flags;
    return sim_can_map(sim_current()->index, ((sim_context *)peer)->index) ? 0 : SIM_NO_PEER_ACCESS;
}
