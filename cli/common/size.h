#ifndef COMMON_SIZE_H
#define COMMON_SIZE_H

#include <stddef.h>

typedef struct {
    size_t number;
    const char *unit;
} exact_size;

/* In the largest unit that loses nothing: 4 KiB, but 4100 B. */
static inline exact_size size_in_units(size_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    int unit = 0;
    for (; unit < 3 && bytes > 0 && bytes % 1024 == 0; unit++)
        bytes /= 1024;
    return (exact_size){bytes, units[unit]};
}

#endif
