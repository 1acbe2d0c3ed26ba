/* What a process holds, to compare before and after. */
#ifndef TESTS_SUPPORT_RESOURCES_H
#define TESTS_SUPPORT_RESOURCES_H

#include <stdbool.h>

typedef struct {
    int descriptors;
    int threads;  /* the library's */
    int mappings; /* of the library's shared memory */
} census;

census census_take(void);

/* Allows a moment for joined threads to leave the kernel's list. */
bool census_returns_to(census before);

int count_entries(const char *folder);
int count_lines_with(const char *path, const char *word);

#endif
