/* A made-up /sys of GPUs and NICs, for a process that has called hosts_create. All hosts share it.
 *
 * A `place` is a path below /sys/devices that ends in the device's PCI name. */
#ifndef TESTS_SUPPORT_SYSFS_H
#define TESTS_SUPPORT_SYSFS_H

#include "base/compiler.h"

#define SYSFS_NVIDIA "0x10de"
#define SYSFS_GPU_CLASS "0x030200"

/* Starts afresh with an empty tree. */
void sysfs_create(void);
void sysfs_remove(void);

/* The path is below /sys. Its folders are made. */
TT_PRINTF(2) void sysfs_write(const char *text, const char *path_format, ...);

void sysfs_add_device(const char *place, const char *vendor, const char *class, int node);

/* These two give a device a name. An HCA's ports are active. */
void sysfs_add_interface(const char *place, const char *name, int port, int gigabits);
void sysfs_add_hca(const char *place, const char *name, int port, int gigabits, const char *link);

/* Both are valid until the next call. Slots 0 to 7 are in pairs under 4 switches, of which the
 * first two are on node 0. */
const char *sysfs_gpu_name(int slot);
const char *sysfs_nic_place(int slot);

/* A GPU in each slot, and a NIC in those whose bits are set: interface railN, and HCA mlx5_N. */
void sysfs_create_server(unsigned nics);

/* Gives each host interfaces rail0, rail1, ... on the switch. RailN has 10.(N+1).0.(host+1), so a
 * prefix of 16 makes a subnet of each, and one of 12 a single one of all. */
void sysfs_plug_rails(int hosts, int rails, int prefix);

#endif
