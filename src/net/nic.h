/* What sysfs says of NICs, and which of several equal ones a rank takes. */
#ifndef TT_NET_NIC_H
#define TT_NET_NIC_H

#include <stdbool.h>
#include <stdint.h>

#define TT_MAX_NICS 64

/* Where a rank is in its machine. It is the same in all of the rank's communicators. */
typedef struct {
    const char *gpu; /* a PCI device such as "0000:3b:00.0", or NULL */
    int index;       /* among the machine's ranks; it counts only without a GPU */
} tt_locality;

/* One port of a network device. */
typedef struct {
    char device[256]; /* its folder in /sys/devices */
    int port;         /* from 1 */
    long megabits;    /* at least 1 */
} tt_nic;

/* The best of the NICs that were offered, each once, in the order of the PCI tree. Starts as zeros.
 */
typedef struct {
    int64_t grade;
    int count;
    tt_nic items[TT_MAX_NICS];
} tt_nic_set;

/* False for a virtual interface with no NIC below it. */
bool tt_nic_of_interface(const char *interface, tt_nic *nic);

/* Sets `device` to where the first match of a glob pattern leads. False if there is none. */
bool tt_nic_locate(tt_nic *nic, const char *pattern);

bool tt_nic_equal(const tt_nic *a, const tt_nic *b);

#define TT_NIC_NEARNESS_LIMIT 256

/* Greater for a NIC that is nearer to the GPU or, without one, on the only NUMA node on which this
 * thread may run. */
int tt_nic_nearness(const tt_nic *nic, const tt_locality *near);

void tt_nic_set_offer(tt_nic_set *set, const tt_nic *nic, int64_t grade);

/* The nearest of a set that is not empty. Ranks that have the same nearest ones take them in turn.
 */
const tt_nic *tt_nic_set_choose(const tt_nic_set *set, const tt_locality *near);

#endif
