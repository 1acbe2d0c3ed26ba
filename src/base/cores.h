/* Where this thread may run, and for how long. */
#ifndef TT_BASE_CORES_H
#define TT_BASE_CORES_H

#include <sched.h>
#include <stddef.h>
#include <stdint.h>

/* Shares of a core are counted in thousandths. */
#define TT_WHOLE_CORE 1000

/* All of them if the system does not say. */
cpu_set_t tt_cores_allowed(void);

/* The tightest limit on CPU time among this process's cgroups, of version 1 or 2. */
typedef struct {
    uint64_t cgroup; /* the same in all processes that share the limit; 0 if there is none */
    int64_t millicores;
} tt_cpu_quota;

/* `root` is put before the paths in /proc and /sys. */
tt_cpu_quota tt_cpu_quota_read(const char *root);

/* -1 unless this thread may run on one NUMA node only. Where it happens to run now says nothing. */
int tt_numa_bound_node(void);

/* Asks that these pages of a shared mapping come from `node`, whoever touches them first. Only a
 * hint, so it cannot fail. */
void tt_numa_prefer(void *shared, size_t bytes, int node);

#endif
