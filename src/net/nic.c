#include "net/nic.h"

#include <glob.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cores.h"
#include "base/pci.h"
#include "base/system.h"

#define MAX_STACKING 3 /* a bridge on a VLAN on a bond */

/* What nearness is measured from. */
typedef struct {
    const char *gpu; /* its folder, or NULL */
    long node;       /* or -1 */
} origin;

bool tt_nic_locate(tt_nic *nic, const char *pattern)
{
    char device[PATH_MAX];
    glob_t paths = {0};
    bool found = glob(pattern, 0, NULL, &paths) == 0 && realpath(paths.gl_pathv[0], device);
    globfree(&paths);
    if (found)
        snprintf(nic->device, sizeof nic->device, "%.*s", (int)sizeof nic->device - 1, device);
    return found;
}

bool tt_nic_of_interface(const char *interface, tt_nic *nic)
{
    static const char lower[] = "/lower_*/lower_*/lower_*";
    char folder[64];
    snprintf(folder, sizeof folder, "/sys/class/net/%.*s", (int)strcspn(interface, ":"), interface);
    for (int depth = 0; depth <= MAX_STACKING; depth++) {
        char pattern[128];
        snprintf(pattern, sizeof pattern, "%s%.*s/device", folder, depth * (int)strlen("/lower_*"),
                 lower);
        if (!tt_nic_locate(nic, pattern))
            continue;
        long port = tt_file_read_number(folder, "dev_port");
        long megabits = tt_file_read_number(folder, "speed");
        nic->port = 1 + (int)TT_MAX(port, 0);
        nic->megabits = TT_MAX(megabits, 1);
        return true;
    }
    return false;
}

static int compare(const tt_nic *a, const tt_nic *b)
{
    int order = strcmp(a->device, b->device);
    return order ? order : a->port - b->port;
}

bool tt_nic_equal(const tt_nic *a, const tt_nic *b)
{
    return compare(a, b) == 0;
}

void tt_nic_set_offer(tt_nic_set *set, const tt_nic *nic, int64_t grade)
{
    if (set->count == 0 || grade > set->grade) {
        set->grade = grade;
        set->count = 0;
    }
    int at = 0;
    while (at < set->count && compare(&set->items[at], nic) < 0)
        at++;
    if (grade < set->grade || set->count == TT_MAX_NICS ||
        (at < set->count && tt_nic_equal(&set->items[at], nic)))
        return;
    memmove(&set->items[at + 1], &set->items[at], (size_t)(set->count++ - at) * sizeof *nic);
    set->items[at] = *nic;
}

static origin origin_of(const tt_locality *near, char folder[PATH_MAX])
{
    if (near->gpu && tt_pci_find(near->gpu, folder))
        return (origin){folder, tt_pci_numa_node(folder)};
    return (origin){NULL, tt_numa_bound_node()};
}

static int shared_folders(const char *a, const char *b)
{
    int count = 0;
    for (; *a && *a == *b; a++, b++)
        count += *a == '/';
    return count;
}

static int nearness(const tt_nic *nic, origin from)
{
    bool same_node = from.node >= 0 && tt_pci_numa_node(nic->device) == from.node;
    int shared = from.gpu ? shared_folders(nic->device, from.gpu) : 0;
    return TT_MIN(2 * shared + same_node, TT_NIC_NEARNESS_LIMIT - 1);
}

int tt_nic_nearness(const tt_nic *nic, const tt_locality *near)
{
    char folder[PATH_MAX];
    return nearness(nic, origin_of(near, folder));
}

/* A bit for each of the nearest. */
static uint64_t nearest(const tt_nic_set *set, origin from)
{
    uint64_t bits = 0;
    for (int i = 0, best = 0; i < set->count; i++) {
        int found = nearness(&set->items[i], from);
        if (found >= best)
            bits = (found > best ? 0 : bits) | UINT64_C(1) << i;
        best = TT_MAX(best, found);
    }
    return bits;
}

typedef struct {
    const tt_nic_set *set;
    uint64_t nearest;
    int count;
} competitors;

static void count_competitor(void *context, const char *gpu)
{
    competitors *self = context;
    self->count += nearest(self->set, (origin){gpu, tt_pci_numa_node(gpu)}) == self->nearest;
}

const tt_nic *tt_nic_set_choose(const tt_nic_set *set, const tt_locality *near)
{
    char folder[PATH_MAX];
    origin from = origin_of(near, folder);
    competitors before = {set, nearest(set, from), from.gpu ? 0 : near->index};
    uint64_t bits = before.nearest;
    int choices = __builtin_popcountll(bits);
    if (from.gpu && choices > 1)
        tt_pci_visit_gpus_before(from.gpu, count_competitor, &before);
    for (int turn = before.count % TT_MAX(choices, 1); turn > 0; turn--)
        bits &= bits - 1;
    return &set->items[__builtin_ctzll(bits)];
}
