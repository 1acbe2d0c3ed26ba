/* Asks the driver, not the library: GPUs that Tutti cannot use are the ones worth reporting. So
 * unlike in common/cuda.c, no failure ends the program. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "doctor/machine.h"
#include "doctor/sheet.h"
#include "tutti.h"

#define ATTRIBUTE_MAJOR 75
#define ATTRIBUTE_MINOR 76

#define QUERIES(X)                                                                                 \
    X(cuInit, unsigned)                                                                            \
    X(cuDriverGetVersion, int *)                                                                   \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDeviceGetName, char *, int, int)                                                           \
    X(cuDeviceGetPCIBusId, char *, int, int)                                                       \
    X(cuDeviceTotalMem_v2, size_t *, int)                                                          \
    X(cuDeviceGetAttribute, int *, int, int)                                                       \
    X(cuDeviceCanAccessPeer, int *, int, int)

#define DECLARE(name, ...) static int (*(name))(__VA_ARGS__);
QUERIES(DECLARE)

static bool bind_query(void *driver, const char *name, void *query)
{
    void *address = dlsym(driver, name);
    memcpy(query, &address, sizeof address);
    return address != NULL;
}

static int count_gpus(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
#define AND_BIND(name, ...) &&bind_query(driver, #name, &(name))
    bool loaded = driver QUERIES(AND_BIND);
    int count;
    return loaded && cuInit(0) == 0 && cuDeviceGetCount(&count) == 0 ? count : 0;
}

static int device_at(int index)
{
    int device = -1;
    cuDeviceGet(&device, index);
    return device;
}

/* Returns whether it can map the memory of all the others. */
static bool add_peers(int index, int count)
{
    char list[512] = "";
    int peers = 0;
    for (int other = 0; other < count; other++) {
        int can = 0;
        if (other != index)
            cuDeviceCanAccessPeer(&can, device_at(index), device_at(other));
        if (can)
            snprintf(list + strlen(list), sizeof list - strlen(list), "%s%d", peers++ ? "," : "",
                     other);
    }
    sheet_text("%s", list);
    return peers == count - 1;
}

static void add_gpu(int index)
{
    int device = device_at(index);
    char name[128] = "", place[32] = "";
    int major = 0, minor = 0, driver = 0;
    size_t bytes = 0;
    cuDeviceGetName(name, sizeof name, device);
    cuDeviceGetPCIBusId(place, sizeof place, device);
    cuDeviceTotalMem_v2(&bytes, device);
    cuDeviceGetAttribute(&major, ATTRIBUTE_MAJOR, device);
    cuDeviceGetAttribute(&minor, ATTRIBUTE_MINOR, device);
    cuDriverGetVersion(&driver);
    sheet_number(index, 0);
    sheet_text("%s", name);
    sheet_text("%s", place);
    sheet_number((double)(bytes >> 20), 0);
    sheet_text("%d.%d", major, minor);
    sheet_text("%d.%d", driver / 1000, driver % 1000 / 10);
}

void machine_survey_gpus(machine *self)
{
    self->gpus = count_gpus();
    bool all_peers = true;
    sheet_begin("gpus", "index name pci memory_mib capability cuda peer_access");
    for (int index = 0; index < self->gpus; index++) {
        add_gpu(index);
        all_peers &= add_peers(index, self->gpus);
    }
    sheet_end();
    if (!all_peers)
        findings_add(FINDING_WARNING, "not all GPUs can map each other's memory, so communicators "
                                      "that span those go through host memory");
    if (tutti_gpu_support() == TUTTI_OK)
        self->usable_gpus = self->gpus;
    else
        findings_add(self->gpus ? FINDING_WARNING : FINDING_NOTE, "%s", tutti_last_error());
}
