/* What sysfs says of the NIC behind an interface. */
#ifndef TT_NET_NIC_H
#define TT_NET_NIC_H

#include <stdint.h>

/* 0 without a NIC. Otherwise greater for a faster one and, among equals, for one nearer to the PCI
 * device `near`, or with NULL to this thread's NUMA node. */
int64_t tt_nic_score(const char *interface, const char *near);

/* The nearness alone, for a NIC that is known by its PCI name; 0 if there is no such device. */
int tt_nic_nearness(const char *nic, const char *near);

#endif
