#include "api/overlap.h"

#include <stdlib.h>

#include "base/compiler.h"

static int compare(const void *left, const void *right)
{
    const tt_range *a = left;
    const tt_range *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

void tt_ranges_sort(tt_range *ranges, size_t count)
{
    /* Buffers often come in the order of their addresses. */
    size_t sorted = 1;
    while (sorted < count && compare(&ranges[sorted - 1], &ranges[sorted]) <= 0)
        sorted++;
    if (sorted < count)
        qsort(ranges, count, sizeof *ranges, compare);
}

bool tt_ranges_collide(const tt_range *ranges, size_t count, uint32_t indices[2])
{
    tt_range furthest = {0};
    tt_range furthest_written = {0};
    for (const tt_range *range = ranges; range < ranges + count; range++) {
        const tt_range *other = range->written ? &furthest : &furthest_written;
        if (range->start < other->end) {
            indices[0] = TT_MIN(other->index, range->index);
            indices[1] = TT_MAX(other->index, range->index);
            return true;
        }
        if (range->end > furthest.end)
            furthest = *range;
        if (range->written)
            furthest_written = *range;
    }
    return false;
}
