#include "common/binding.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/fail.h"

static int read_topology(int number, const char *name, int if_unknown)
{
    char path[128];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/%s", number, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return if_unknown;
    char line[32];
    int value = fgets(line, sizeof line, file) ? (int)strtol(line, NULL, 10) : if_unknown;
    fclose(file);
    return value;
}

static int compare_cpus(const void *left, const void *right)
{
    const cpu *a = left;
    const cpu *b = right;
    if (a->package != b->package)
        return a->package - b->package;
    return a->core != b->core ? a->core - b->core : a->number - b->number;
}

void binding_read_cpus(cpu_list *cpus)
{
    cpu_set_t allowed;
    cpus->count = 0;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    for (int number = 0; number < CPU_SETSIZE; number++)
        if (CPU_ISSET(number, &allowed))
            cpus->at[cpus->count++] =
                (cpu){read_topology(number, "physical_package_id", 0),
                      read_topology(number, "thread_siblings_list", number), number};
    qsort(cpus->at, (size_t)cpus->count, sizeof(cpu), compare_cpus);
}

static bool starts_core(const cpu_list *cpus, int index)
{
    return index == 0 || cpus->at[index].core != cpus->at[index - 1].core;
}

int binding_count_cores(const cpu_list *cpus)
{
    int cores = 0;
    for (int i = 0; i < cpus->count; i++)
        cores += starts_core(cpus, i);
    return cores;
}

bool binding_share(const cpu_list *cpus, int rank, int ranks, cpu_set_t *share)
{
    if (ranks < 1 || ranks > cpus->count)
        return false;
    int cores = binding_count_cores(cpus);
    /* Split the list into cores, then split the last cores until there is a piece for each rank. */
    int pieces = cores > ranks ? cores : ranks;
    int spare_cuts = pieces - cores;
    int piece = pieces - 1;
    CPU_ZERO(share);
    for (int i = cpus->count - 1; i >= 0; i--) {
        if (piece * ranks / pieces == rank)
            CPU_SET(cpus->at[i].number, share);
        if (starts_core(cpus, i) || spare_cuts-- > 0)
            piece--;
    }
    return true;
}

void binding_apply(const cpu_list *cpus, int rank, int ranks)
{
    cpu_set_t share;
    if (binding_share(cpus, rank, ranks, &share) && sched_setaffinity(0, sizeof share, &share) != 0)
        report("rank %d runs unbound: %s", rank, strerror(errno));
}
