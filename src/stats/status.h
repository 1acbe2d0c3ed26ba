/* tutti_survey: reads the stats files of this user's processes. Nothing in them is trusted. */
#ifndef TT_STATS_STATUS_H
#define TT_STATS_STATUS_H

#include "stats/counters.h"

tutti_status tt_status_collect(tutti_sighting_fn *visit, void *context);

/* status_search.c */

typedef struct {
    int pid;
    bool stopped;
    char program[64];
} tt_status_process;

/* `stats` is mapped only during the call, and its pointers are another process's. */
typedef tutti_status tt_stats_fn(void *context, const tt_status_process *process,
                                 const tt_stats *stats);

tutti_status tt_status_search(tt_stats_fn *found, void *context);

/* lateness.c */

/* A copy of one rank's recent delays. */
typedef struct {
    int rank;
    int count;
    bool overflowed;
    tt_delay delays[TT_RECENT_DELAYS];
} tt_delay_list;

void tt_delays_copy(const tt_delays *delays, int rank, tt_delay_list *list);

/* Adds one to times_last[r] for each call in which rank r delayed these ranks. */
tutti_status tt_count_lateness(const tt_delay_list *const *lists, size_t count, int ranks,
                               int *times_last);

#endif
