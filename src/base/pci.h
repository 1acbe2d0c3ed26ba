/* Where sysfs places PCI devices. */
#ifndef TT_BASE_PCI_H
#define TT_BASE_PCI_H

#include <limits.h>
#include <stdbool.h>

/* What lies between two devices, from near to far. */
typedef enum {
    TT_PCI_ONE_SWITCH,
    TT_PCI_SWITCHES,
    TT_PCI_HOST_BRIDGE, /* within a NUMA node */
    TT_PCI_OTHER_NODE,
    TT_PCI_UNLISTED /* sysfs lacks one of them */
} tt_pci_distance;

/* The folder of a device such as "0000:3b:00.0". Its parents are the bridges above it. */
bool tt_pci_find(const char *id, char folder[PATH_MAX]);

/* -1 if it has none. */
long tt_pci_numa_node(const char *folder);

/* Visits the folder of each GPU of the same maker that has a lower address than this one. sysfs
 * lists them all, whatever CUDA_VISIBLE_DEVICES says. */
void tt_pci_visit_gpus_before(const char *folder, void (*visit)(void *context, const char *folder),
                              void *context);

tt_pci_distance tt_pci_distance_between(const char *id, const char *other_id);

#endif
