/* A communicator's statistics, trace and profiler ranges. */
#ifndef TT_COMM_TELEMETRY_H
#define TT_COMM_TELEMETRY_H

#include "base/loop.h"
#include "shm/ipc.h"
#include "stats/counters.h"
#include "stats/trace_file.h"

typedef struct {
    tt_stats *stats; /* NULL only if init has failed */
    bool annotates;  /* a profiler wants NVTX ranges */
    tt_trace_file *trace_file;
    int trace_pid;

    /* For the control thread, which passes on what only it sees of the GPU. */
    tt_handler handler;
    int64_t gpu_interval;
    uint64_t *gpu_waited; /* per rank, as that key began */
} tt_telemetry;

/* Before the meeting, so that a rank that is stuck there can be seen, and so that no rank is done
 * with the trace's file before all have it. It may be repeated after a failure. */
tutti_status tt_telemetry_open(tutti_comm *comm);

/* The end of init. A trace of several machines has their ranks compare clocks here. */
tutti_status tt_telemetry_start(tutti_comm *comm);

/* Once the work has ended, and before the executors do; then after them. */
void tt_telemetry_stop(tutti_comm *comm);
void tt_telemetry_close(tutti_comm *comm);

tutti_status tt_telemetry_visit(tutti_comm *comm, tutti_stat_fn *visit, void *context);

/* As tt_nvtx_push, for one communicator's calls in a group. */
void tt_telemetry_push_group(const tutti_comm *comm, const tt_call *calls, size_t count);

/* clocks.c: collective. Gives every rank's trace the time of rank 0's. */
tutti_status tt_clocks_align(tutti_comm *comm);

#endif
