/* What a process holds, to compare before and after. */
#ifndef TESTS_SUPPORT_RESOURCES_H
#define TESTS_SUPPORT_RESOURCES_H

#include <stdbool.h>

typedef struct {
    int descriptors;
    int threads;  /* the library's */
    int mappings; /* of the library's shared memory */
} resources;

resources resources_count(void);

/* Allows a moment for joined threads to leave the kernel's list. */
bool resources_return_to(resources before);

int count_entries(const char *folder);
int count_lines_with(const char *path, const char *word);

#endif
