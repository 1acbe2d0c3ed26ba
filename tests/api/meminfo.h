/* Reads the kernel's memory statistics. */
#ifndef TESTS_API_MEMINFO_H
#define TESTS_API_MEMINFO_H

#include "support/common.h"

/* The bytes in a line such as "Pss: 12 kB". */
static inline size_t meminfo_bytes(const char *path, const char *label)
{
    FILE *file = fopen(path, "r");
    CHECK(file);
    char line[256];
    do
        CHECK(fgets(line, sizeof line, file));
    while (strncmp(line, label, strlen(label)) != 0);
    CHECK(fclose(file) == 0);
    return strtoull(line + strlen(label), NULL, 10) * KIB;
}

#endif
