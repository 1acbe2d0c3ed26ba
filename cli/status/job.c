/* Narrows the status to jobs. A job is a set of processes that communicators connect, since a
 * framework's groups need not be split from one another. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/fail.h"
#include "status/status.h"

/* 0 if it has none, or has ended. */
static int parent_of(int pid)
{
    char line[256];
    snprintf(line, sizeof line, "/proc/%d/status", pid);
    FILE *file = fopen(line, "re");
    if (!file)
        return 0;
    int parent = 0;
    while (parent == 0 && fgets(line, sizeof line, file))
        if (strncmp(line, "PPid:", strlen("PPid:")) == 0)
            parent = (int)strtol(line + strlen("PPid:"), NULL, 10);
    fclose(file);
    return parent;
}

static bool descends_from(int pid, int ancestor)
{
    while (pid > 0 && pid != ancestor)
        pid = parent_of(pid);
    return pid == ancestor;
}

/* A forest over the sightings, with a tree for each job. */
static size_t job_of(size_t *parents, size_t sighting)
{
    while (parents[sighting] != sighting)
        sighting = parents[sighting] = parents[parents[sighting]];
    return sighting;
}

static void unite(size_t *parents, size_t a, size_t b)
{
    size_t job = job_of(parents, b);
    parents[job_of(parents, a)] = job;
}

static int by_pid(const void *left, const void *right, void *context)
{
    const tutti_sighting *ranks = context;
    return ranks[*(const size_t *)left].pid - ranks[*(const size_t *)right].pid;
}

enum { HAS_PID = 1, HAS_NAME = 2 };

void select_jobs(const tutti_sighting *ranks, size_t count, job_filter filter, bool *selected)
{
    size_t *parents = allocate(count, sizeof *parents);
    size_t *order = allocate(count, sizeof *order);
    unsigned *matches = allocate(count, sizeof *matches);
    for (size_t i = 0; i < count; i++)
        parents[i] = order[i] = i;
    qsort_r(order, count, sizeof *order, by_pid, (void *)ranks);
    for (size_t i = 1; i < count; i++) {
        /* Early in init, unrelated ranks all have the id 0. */
        if (ranks[i].communicator != 0 && same_communicator(&ranks[i - 1], &ranks[i]))
            unite(parents, i - 1, i);
        if (ranks[order[i - 1]].pid == ranks[order[i]].pid)
            unite(parents, order[i - 1], order[i]);
    }
    for (size_t i = 0; i < count; i++) {
        unsigned *found = &matches[job_of(parents, i)];
        if (!(*found & HAS_PID) && (!filter.pid || descends_from(ranks[i].pid, filter.pid)))
            *found |= HAS_PID;
        if (!filter.name || strcmp(ranks[i].name, filter.name) == 0)
            *found |= HAS_NAME;
    }
    for (size_t i = 0; i < count; i++)
        selected[i] = matches[job_of(parents, i)] == (HAS_PID | HAS_NAME);
    free(matches);
    free(order);
    free(parents);
}
