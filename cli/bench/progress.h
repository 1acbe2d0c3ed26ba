/* A line on stderr that tells how far the sweep is. Only a terminal gets it. */
#ifndef CLI_BENCH_PROGRESS_H
#define CLI_BENCH_PROGRESS_H

#include <stddef.h>

void progress_show(int done, int total, size_t next_bytes);
void progress_clear(void);

#endif
