#ifndef CLI_BENCH_SWEEP_H
#define CLI_BENCH_SWEEP_H

#include "bench/options.h"

/* One rank's part in timing every size. For GPU memory, its device must be current. */
void sweep_sizes(const bench_options *options, tutti_comm *comm);

#endif
