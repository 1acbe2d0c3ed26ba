/* Finds the rank that came last. A rank mostly waits for a neighbour that is waiting itself, so for
 * each call, start from the longest wait and follow the waits to a rank that waited little. */
#include <stdlib.h>

#include "stats/status.h"

typedef struct {
    tt_delay delay;
    int rank;
} entry;

void tt_delays_copy(const tt_delays *delays, int rank, tt_delay_list *list)
{
    uint64_t end = tt_counter_read(&delays->count);
    *list = (tt_delay_list){rank, .overflowed = end > TT_RECENT_DELAYS};
    for (uint64_t i = end - TT_MIN(end, TT_RECENT_DELAYS); i < end; i++)
        list->count += tt_seqlock_read(delays->entries[i % TT_RECENT_DELAYS].words,
                                       &list->delays[list->count], sizeof(tt_delay));
}

static int by_key_then_rank(const void *left, const void *right)
{
    const entry *a = left;
    const entry *b = right;
    if (a->delay.key != b->delay.key)
        return a->delay.key < b->delay.key ? -1 : 1;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

static int64_t last_of(const entry *entries, size_t count)
{
    const entry *longest = entries;
    for (const entry *at = entries; at < entries + count; at++)
        longest = at->delay.nanoseconds > longest->delay.nanoseconds ? at : longest;
    const entry *shortest = longest;
    const entry *at = longest;
    for (size_t steps = 0; steps < count; steps++) {
        entry key = {at->delay, (int)at->delay.peer};
        at = bsearch(&key, entries, count, sizeof key, by_key_then_rank);
        if (!at || at->delay.nanoseconds < longest->delay.nanoseconds / 2)
            return key.delay.peer;
        shortest = at->delay.nanoseconds < shortest->delay.nanoseconds ? at : shortest;
    }
    return shortest->rank; /* they waited for each other, in turn */
}

/* Before this key, some rank's delays may have been overwritten. */
static uint64_t oldest_complete_key(const tt_delay_list *const *lists, size_t count)
{
    uint64_t oldest_complete = 0;
    for (size_t i = 0; i < count; i++) {
        /* Its oldest entries may have been overwritten while they were copied. */
        uint64_t oldest = UINT64_MAX;
        for (int j = 0; lists[i]->overflowed && j < lists[i]->count; j++)
            oldest = TT_MIN(oldest, lists[i]->delays[j].key);
        oldest_complete = oldest == UINT64_MAX ? oldest_complete : TT_MAX(oldest_complete, oldest);
    }
    return oldest_complete;
}

tutti_status tt_count_lateness(const tt_delay_list *const *lists, size_t count, int ranks,
                               int *times_last)
{
    entry *entries = calloc(count, TT_RECENT_DELAYS * sizeof *entries);
    if (!entries)
        return TT_FAIL_SYSTEM("cannot allocate the status");
    uint64_t oldest_complete = oldest_complete_key(lists, count);
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        for (int j = 0; j < lists[i]->count; j++)
            if (lists[i]->delays[j].key >= oldest_complete)
                entries[total++] = (entry){lists[i]->delays[j], lists[i]->rank};
    qsort(entries, total, sizeof *entries, by_key_then_rank);
    for (size_t first = 0, end = 0; first < total; first = end) {
        while (end < total && entries[end].delay.key == entries[first].delay.key)
            end++;
        int64_t last = last_of(entries + first, end - first);
        if (last >= 0 && last < ranks)
            times_last[last]++;
    }
    free(entries);
    return TUTTI_OK;
}
