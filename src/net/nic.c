#include "net/nic.h"

#include <ctype.h>
#include <glob.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

#define MAX_STACKING 3 /* a bridge on a VLAN on a bond */
#define NEARNESS_LIMIT 256

static long read_number(const char *folder, const char *file)
{
    char text[32];
    return tt_file_read(text, sizeof text, "%s/%s", folder, file) ? strtol(text, NULL, 10) : -1;
}

static bool find_device(const char *folder, char device[PATH_MAX])
{
    static const char lower[] = "/lower_*/lower_*/lower_*";
    bool found = false;
    for (int depth = 0; depth <= MAX_STACKING && !found; depth++) {
        char pattern[128];
        snprintf(pattern, sizeof pattern, "%s%.*s/device", folder, depth * (int)strlen("/lower_*"),
                 lower);
        glob_t paths = {0};
        found = glob(pattern, 0, NULL, &paths) == 0 && realpath(paths.gl_pathv[0], device);
        globfree(&paths);
    }
    return found;
}

static bool find_pci_device(const char *id, char device[PATH_MAX])
{
    /* Some tools spell the domain with eight digits, or in capitals. */
    size_t full = strlen("0000:00:00.0");
    char path[64];
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s",
             id + (strlen(id) > full ? strlen(id) - full : 0));
    for (char *at = path; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return realpath(path, device) != NULL;
}

/* A virtio NIC is the child of its PCI device. */
static long node_of(const char *device)
{
    long node = read_number(device, "numa_node");
    return node >= 0 ? node : read_number(device, "../numa_node");
}

static int shared_folders(const char *a, const char *b)
{
    int count = 0;
    for (; *a && *a == *b; a++, b++)
        count += *a == '/';
    return count;
}

static int nearness(const char *nic, const char *near)
{
    char other[PATH_MAX];
    if (near && find_pci_device(near, other))
        return TT_MIN(2 * shared_folders(nic, other) + (node_of(nic) == node_of(other)),
                      NEARNESS_LIMIT - 1);
    unsigned node;
    return getcpu(NULL, &node) == 0 && node_of(nic) == (long)node;
}

int64_t tt_nic_score(const char *interface, const char *near)
{
    char folder[64];
    snprintf(folder, sizeof folder, "/sys/class/net/%.*s", (int)strcspn(interface, ":"), interface);
    char nic[PATH_MAX];
    if (!find_device(folder, nic))
        return 0;
    long megabits = read_number(folder, "speed");
    return TT_MAX(megabits, 1) * NEARNESS_LIMIT + nearness(nic, near);
}

int tt_nic_nearness(const char *nic, const char *near)
{
    char device[PATH_MAX];
    return find_pci_device(nic, device) ? nearness(device, near) : 0;
}
