/* One rank's calls in one communicator, as events in Chrome's trace format. */
#ifndef TT_STATS_TRACE_H
#define TT_STATS_TRACE_H

#include "stats/counters.h"
#include "stats/trace_file.h"

typedef struct tt_trace tt_trace;

typedef struct {
    tt_work work;
    int64_t began; /* tt_now() */
    int64_t ended;
    uint64_t waited;
    int peer;      /* whom it waited for longest, or -1 */
    bool enqueued; /* the time is when the call was put on its stream */
} tt_event;

/* `pid` is the rank that it is shown under. */
tutti_status tt_trace_create(tt_trace_file *file, const tt_stats *stats, int pid,
                             tt_trace **result);
void tt_trace_destroy(tt_trace *trace);

/* Any thread. Relabels the communicator's rows. */
void tt_trace_set_name(tt_trace *trace, const tt_name *name);

/* Any thread. Several calls share the time equally. */
void tt_trace_add(tt_trace *trace, const tt_event *event);

/* Shows a call as unfinished, until it is added or another takes its place. */
void tt_trace_set_unfinished(tt_trace *trace, const tt_event *event);

#endif
