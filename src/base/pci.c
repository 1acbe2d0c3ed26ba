#include "base/pci.h"

#include <ctype.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

bool tt_pci_find(const char *id, char folder[PATH_MAX])
{
    /* Some tools spell the domain with eight digits, or in capitals. */
    size_t full = strlen("0000:00:00.0");
    char path[64];
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s",
             id + (strlen(id) > full ? strlen(id) - full : 0));
    for (char *at = path; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return *id && realpath(path, folder);
}

/* A virtio device is the child of its PCI device. */
long tt_pci_numa_node(const char *folder)
{
    long node = tt_file_read_number(folder, "numa_node");
    return node >= 0 ? node : tt_file_read_number(folder, "../numa_node");
}

static bool begins_with(const char *folder, const char *file, const char *start)
{
    char text[16];
    return tt_file_read(text, sizeof text, "%s/%s", folder, file) &&
           strncmp(text, start, strlen(start)) == 0;
}

/* The class leaves out NVSwitches and audio functions, and the maker a server's own display. */
void tt_pci_visit_gpus_before(const char *folder, void (*visit)(void *context, const char *folder),
                              void *context)
{
    char vendor[16];
    if (!tt_file_read(vendor, sizeof vendor, "%s/vendor", folder))
        return;
    glob_t devices = {0};
    glob("/sys/bus/pci/devices/*", 0, NULL, &devices);
    for (size_t i = 0; i < devices.gl_pathc; i++) {
        const char *link = devices.gl_pathv[i];
        char other[PATH_MAX];
        if (strcmp(strrchr(link, '/'), strrchr(folder, '/')) < 0 &&
            begins_with(link, "class", "0x03") && begins_with(link, "vendor", vendor) &&
            realpath(link, other))
            visit(context, other);
    }
    globfree(&devices);
}

static int count_slashes(const char *path)
{
    int count = 0;
    for (; *path; path++)
        count += *path == '/';
    return count;
}

tt_pci_distance tt_pci_distance_between(const char *id, const char *other_id)
{
    char a[PATH_MAX];
    char b[PATH_MAX];
    if (!tt_pci_find(id, a) || !tt_pci_find(other_id, b))
        return TT_PCI_UNLISTED;
    bool same_node = tt_pci_numa_node(a) == tt_pci_numa_node(b);
    size_t shared = 0;
    for (size_t i = 0; a[i] && a[i] == b[i]; i++)
        shared = a[i] == '/' ? i : shared;
    int levels_below = TT_MAX(count_slashes(a + shared), count_slashes(b + shared));
    a[shared] = '\0';
    /* A switch's port is named like a device, and a host bridge like "pci0000:00". */
    const char *ancestor = strrchr(a, '/');
    if (!ancestor || fnmatch("/*:??:??.?", ancestor, 0) != 0)
        return same_node ? TT_PCI_HOST_BRIDGE : TT_PCI_OTHER_NODE;
    /* Below one switch's upstream port are only a downstream port and the device. */
    return levels_below <= 2 ? TT_PCI_ONE_SWITCH : TT_PCI_SWITCHES;
}
