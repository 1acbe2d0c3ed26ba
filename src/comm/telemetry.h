/* A communicator's statistics, trace and profiler ranges. */
#ifndef TT_COMM_TELEMETRY_H
#define TT_COMM_TELEMETRY_H

#include "stats/counters.h"
#include "stats/trace.h"
#include "stats/trace_file.h"

typedef struct {
    tt_stats *stats; /* NULL only if init has failed */
    bool annotates;  /* a profiler wants NVTX ranges */
    /* `stats` points to these two, but lies in a file, which a leak checker does not search. */
    tt_counter *waited;
    tt_trace *trace;
    tt_trace_file *trace_file;
    int trace_pid;
} tt_telemetry;

/* Before the bootstrap, so that `tutti status` shows a rank that is stuck there, and so that no
 * rank closes the trace file before all have opened it. It may be repeated after a failure. */
tutti_status tt_telemetry_open(tutti_comm *comm);

/* The end of init. A trace of several machines has their ranks compare clocks here. */
tutti_status tt_telemetry_start(tutti_comm *comm);

/* Passes the communicator's name to `tutti status` and the trace. It needs `join_lock`. */
void tt_telemetry_show_name(tutti_comm *comm);

/* After the executors have been destroyed. */
void tt_telemetry_close(tutti_comm *comm);

tutti_status tt_telemetry_visit(tutti_comm *comm, tutti_stat_fn *visit, void *context);

/* As tt_nvtx_push, for one communicator's calls in a group. */
void tt_telemetry_push_group(const tutti_comm *comm, const tt_call *calls, size_t count);

/* clock_sync.c: collective. Sets every rank's trace clock to rank 0's. */
tutti_status tt_clock_sync(tutti_comm *comm);

#endif
