/* What /proc tells about the processes that started this one. */
#ifndef TT_BOOTSTRAP_LAUNCH_PROCFS_H
#define TT_BOOTSTRAP_LAUNCH_PROCFS_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    pid_t parent;
    unsigned long long started; /* tells it from other processes that have its pid */
} tt_process;

bool tt_process_read(pid_t pid, tt_process *process);

/* How many generations, from this one up, were started with today's values of all `variables`, a
 * list that NULL ends. *setter is the next one up, or 0 if that cannot be told. */
int tt_ancestry_generations(const char *const *variables, pid_t *setter);

bool tt_ancestry_includes(pid_t pid);

/* The path, to be freed, of a file that the process has mapped and whose name starts with `name`.
 * NULL if there is none, or if this process may not look. */
char *tt_process_find_library(pid_t pid, const char *name);

#endif
