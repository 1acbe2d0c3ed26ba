/* Finds buffers of one call that overlap. */
#ifndef TT_API_OVERLAP_H
#define TT_API_OVERLAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Addresses from `start` up to `end`; never empty. */
typedef struct {
    uintptr_t start;
    uintptr_t end;
    uint32_t index; /* the caller's label */
    bool written;
} tt_range;

/* By start, and then by index. */
void tt_ranges_sort(tt_range *ranges, size_t count);

/* Ranges that are only read may overlap each other, but nothing may overlap one that is written. Of
 * sorted ranges, gives the indices of two that break that rule, or false. */
bool tt_ranges_collide(const tt_range *ranges, size_t count, uint32_t indices[2]);

#endif
