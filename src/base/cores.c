#include "base/cores.h"

#include <limits.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/system.h"

#define MAX_NODES 1024

cpu_set_t tt_cores_allowed(void)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        memset(&cores, 0xff, sizeof cores);
    return cores;
}

/* 0 without a limit, which version 2 writes as "max" and version 1 as -1. */
static int64_t millicores_of(const char *folder, bool is_version_2)
{
    long quota = 0;
    long period = 0;
    char text[64];
    if (!is_version_2) {
        quota = tt_file_read_number(folder, "cpu.cfs_quota_us");
        period = quota > 0 ? tt_file_read_number(folder, "cpu.cfs_period_us") : 0;
    } else if (tt_file_read(text, sizeof text, "%s/cpu.max", folder)) {
        char *rest;
        quota = strtol(text, &rest, 10);
        period = strtol(rest, NULL, 10);
    }
    return quota > 0 && period > 0 ? TT_DIVIDE_UP(quota * TT_WHOLE_CORE, period) : 0;
}

/* Every ancestor's limit applies too. A container may see only its own cgroup, mounted as the root,
 * which the walk reaches last. */
static void find_tightest(const char *root, const char *cgroup, bool is_version_2,
                          tt_cpu_quota *tightest)
{
    char folder[PATH_MAX];
    const char *mount = is_version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    snprintf(folder, sizeof folder, "%s%s%s", root, mount, cgroup);
    char *top = folder + strlen(root) + strlen(mount);
    for (char *end = strchr(folder, '\0'); end && end >= top; end = strrchr(folder, '/')) {
        *end = '\0';
        int64_t millicores = millicores_of(folder, is_version_2);
        struct stat info;
        if (millicores > 0 && (!tightest->cgroup || millicores <= tightest->millicores) &&
            stat(folder, &info) == 0)
            *tightest = (tt_cpu_quota){info.st_ino, millicores};
    }
}

static bool lists_cpu(char *controllers)
{
    for (char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

tt_cpu_quota tt_cpu_quota_read(const char *root)
{
    tt_cpu_quota tightest = {0};
    char text[2 * PATH_MAX]; /* lines such as "0::/job" and "4:cpu,cpuacct:/job" */
    if (!tt_file_read(text, sizeof text, "%s/proc/self/cgroup", root))
        return tightest;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        bool is_version_2 = line && *controllers == '\0';
        if (is_version_2 || (line && lists_cpu(controllers)))
            find_tightest(root, line, is_version_2, &tightest);
    }
    return tightest;
}

int tt_numa_bound_node(void)
{
    unsigned node;
    cpu_set_t elsewhere = tt_cores_allowed();
    char list[4096]; /* such as "0-15,32-47" */
    if (syscall(SYS_getcpu, NULL, &node, NULL) != 0 ||
        !tt_file_read(list, sizeof list, "/sys/devices/system/node/node%u/cpulist", node))
        return -1;
    char *at = list;
    do {
        unsigned long core = strtoul(at, &at, 10);
        unsigned long last = *at == '-' ? strtoul(at + 1, &at, 10) : core;
        for (; core <= last && core < CPU_SETSIZE; core++)
            CPU_CLR(core, &elsewhere);
    } while (*at++ == ',');
    return CPU_COUNT(&elsewhere) == 0 ? (int)node : -1;
}

void tt_numa_prefer(void *shared, size_t bytes, int node)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t head = -(uintptr_t)shared % page;
    if (node < 0 || node >= MAX_NODES || bytes < head + page)
        return;
    bytes = (bytes - head) / page * page;
    /* The policy stays with the file. Set through a second mapping, it does not split the first, of
     * whose pieces a process may have only so many. */
    void *alias = mremap((char *)shared + head, 0, bytes, MREMAP_MAYMOVE);
    if (alias == MAP_FAILED)
        return;
    unsigned long nodes[MAX_NODES / LONG_WIDTH] = {0};
    nodes[node / LONG_WIDTH] = 1UL << node % LONG_WIDTH;
    syscall(SYS_mbind, alias, bytes, MPOL_PREFERRED, nodes, MAX_NODES + 1, 0);
    munmap(alias, bytes);
}
