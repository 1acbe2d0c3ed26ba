/* What /proc tells about the processes that started this one. */
#ifndef TT_BOOTSTRAP_LAUNCH_PROCFS_H
#define TT_BOOTSTRAP_LAUNCH_PROCFS_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    pid_t parent;
    unsigned long long started; /* distinguishes processes that reuse a pid */
} tt_procfs_stat;

bool tt_procfs_read_stat(pid_t pid, tt_procfs_stat *process);

/* Counts the processes, from this one up through its ancestors, that were started with the current
 * values of all `variables`, a NULL-terminated list. *setter is the next ancestor, or 0 if
 * unknown. */
int tt_procfs_env_depth(const char *const *variables, pid_t *setter);

bool tt_procfs_is_ancestor(pid_t pid);

/* The path, to be freed, of a file that the process has mapped and whose name starts with `name`.
 * NULL if there is none, or if this process may not look. */
char *tt_procfs_find_library(pid_t pid, const char *name);

#endif
