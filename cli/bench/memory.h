/* One rank's buffers. Data is written and checked on the host, so GPU buffers have a mirror. */
#ifndef CLI_BENCH_MEMORY_H
#define CLI_BENCH_MEMORY_H

#include "bench/options.h"
#include "common/workload.h"

typedef struct {
    const bench_options *options;
    buffers used;   /* by the calls */
    buffers mirror; /* a host copy of `used` */
    void *stream;
} bench_memory;

/* Ends the program if the buffers of that many ranks exceed this machine's memory. */
void memory_check_fits(const bench_options *options, int ranks);

bench_memory memory_open(const bench_options *options, size_t bytes);
void memory_close(bench_memory *memory);

/* Writes a new round's input. */
void memory_write(const bench_memory *memory, workload *work);

/* Waits until the issued calls have ended. */
void memory_wait(const bench_memory *memory, tutti_comm *comm);

void memory_check(const bench_memory *memory, const workload *work);

#endif
