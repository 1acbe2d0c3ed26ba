/* Lets the library see another machine than this one. A program that links pretend.c has its own
 * sched_getaffinity and open. Jobs that start later inherit what is set here. */
#ifndef TESTS_SUPPORT_PRETEND_H
#define TESTS_SUPPORT_PRETEND_H

/* Every thread may run on this many cores, and has no CPU quota; 0 shows the real machine. */
void pretend_cores(int count);

/* After that: the quota of a cgroup of version 2 with this folder, or with NULL none. */
void pretend_cgroup(const char *folder);

#endif
