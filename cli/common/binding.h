/* Divides the allowed processors among ranks. */
#ifndef COMMON_BINDING_H
#define COMMON_BINDING_H

#include <sched.h>
#include <stdbool.h>

typedef struct {
    int package;
    int core; /* the number of the core's first hardware thread */
    int number;
} cpu;

/* Sorted, so that a core's threads are adjacent. */
typedef struct {
    cpu at[CPU_SETSIZE];
    int count;
} cpu_list;

/* The processors that the calling thread may use. */
void binding_read_cpus(cpu_list *cpus);

int binding_count_cores(const cpu_list *cpus);

/* Ranks get whole cores if there are enough, and otherwise as few cores as possible are split.
 * False if there are more ranks than processors. */
bool binding_share(const cpu_list *cpus, int rank, int ranks, cpu_set_t *share);

/* Binds the calling thread to its share, if there is one. */
void binding_apply(const cpu_list *cpus, int rank, int ranks);

#endif
