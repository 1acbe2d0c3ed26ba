/* A CUDA driver that can only describe its three GPUs, of which the last has no peer. */
#include <stdio.h>

#define QUERY(name, ...)                                                                           \
    __attribute__((visibility("default"))) int name(__VA_ARGS__);                                  \
    int name(__VA_ARGS__)

QUERY(cuInit, unsigned flags)
{
    return (int)flags;
}

QUERY(cuDriverGetVersion, int *version)
{
    *version = 12080;
    return 0;
}

QUERY(cuDeviceGetCount, int *count)
{
    *count = 3;
    return 0;
}

QUERY(cuDeviceGet, int *device, int index)
{
    *device = 10 + index;
    return 0;
}

QUERY(cuDeviceGetName, char *name, int capacity, int device)
{
    return snprintf(name, (size_t)capacity, "Model %d", device) < 0;
}

QUERY(cuDeviceGetPCIBusId, char *bus_id, int capacity, int device)
{
    return snprintf(bus_id, (size_t)capacity, "0000:%d:00.0", device) < 0;
}

QUERY(cuDeviceTotalMem_v2, size_t *bytes, int device)
{
    *bytes = (size_t)device << 30;
    return 0;
}

QUERY(cuDeviceGetAttribute, int *value, int attribute, int device)
{
    *value = attribute == 75 ? 8 : device - 10;
    return 0;
}

QUERY(cuDeviceCanAccessPeer, int *can, int device, int peer)
{
    *can = device != 12 && peer != 12;
    return 0;
}
