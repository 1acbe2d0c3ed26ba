#include "bootstrap/launch/procfs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/system.h"

#define MAX_GENERATIONS 64
#define PARENT_FIELD 4
#define STARTED_FIELD 22

static FILE *open_proc_file(pid_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, name);
    return fopen(path, "re");
}

bool tt_procfs_read_stat(pid_t pid, tt_procfs_stat *process)
{
    char text[1024];
    if (!tt_file_read(text, sizeof text, "/proc/%d/stat", (int)pid))
        return false;
    const char *started = tt_proc_stat_field(text, STARTED_FIELD);
    if (!started)
        return false;
    process->parent = (pid_t)strtol(tt_proc_stat_field(text, PARENT_FIELD), NULL, 10);
    process->started = strtoull(started, NULL, 10);
    return true;
}

static bool is_current(const char *assignment, const char *name)
{
    size_t length = strlen(name);
    if (strncmp(assignment, name, length) != 0 || assignment[length] != '=')
        return false;
    const char *value = getenv(name);
    return value && strcmp(assignment + length + 1, value) == 0;
}

static bool was_started_with(pid_t pid, const char *const *variables)
{
    FILE *file = open_proc_file(pid, "environ");
    if (!file)
        return false;
    unsigned missing = 0;
    for (int i = 0; variables[i]; i++)
        missing |= 1U << i;
    char *assignment = NULL;
    size_t capacity = 0;
    while (missing && getdelim(&assignment, &capacity, '\0', file) > 0)
        for (int i = 0; variables[i]; i++)
            if (is_current(assignment, variables[i]))
                missing &= ~(1U << i);
    free(assignment);
    fclose(file);
    return !missing;
}

static pid_t parent_of(pid_t pid)
{
    tt_procfs_stat process;
    return tt_procfs_read_stat(pid, &process) ? process.parent : 0;
}

int tt_procfs_env_depth(const char *const *variables, pid_t *setter)
{
    int generations = 0;
    pid_t pid = getpid();
    for (; pid > 0 && generations < MAX_GENERATIONS && was_started_with(pid, variables);
         generations++)
        pid = parent_of(pid);
    *setter = generations > 0 && generations < MAX_GENERATIONS ? pid : 0;
    return generations;
}

bool tt_procfs_is_ancestor(pid_t pid)
{
    pid_t ancestor = getppid();
    for (int generation = 0; ancestor > 0 && ancestor != pid && generation < MAX_GENERATIONS;
         generation++)
        ancestor = parent_of(ancestor);
    return ancestor == pid;
}

char *tt_procfs_find_library(pid_t pid, const char *name)
{
    FILE *file = open_proc_file(pid, "maps");
    if (!file)
        return NULL;
    char *line = NULL;
    size_t capacity = 0;
    char *found = NULL;
    while (!found && getline(&line, &capacity, file) > 0) {
        const char *path = strchr(line, '/');
        if (path && strncmp(strrchr(path, '/') + 1, name, strlen(name)) == 0)
            found = strndup(path, strcspn(path, "\n"));
    }
    free(line);
    fclose(file);
    return found;
}
