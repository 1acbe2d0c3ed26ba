/* The JSON file that all of a job's processes write, and that is valid whenever they are killed.
 *
 * Between its head and its closing "]}" the file is blank space, which processes take in chunks.
 * Each piece of text goes straight into the file, starts with a comma and stays within one page,
 * since the kernel does not break off such a write. */
#ifndef TT_STATS_TRACE_FILE_H
#define TT_STATS_TRACE_FILE_H

#include "base/error.h"

#define TT_TRACE_PIECE_BYTES 512 /* the most for a call */

typedef struct tt_trace_file tt_trace_file;

/* A process keeps each file until it ends. One that no living process has is renamed to NAME.old if
 * possible, and started afresh. */
tutti_status tt_trace_file_open(const char *path, tt_trace_file **result);

/* The rest is for any thread. A failure is logged, and ends this process's writing. */

/* Added to tt_now(), this gives the trace's time. At first it follows from the time of day. */
int64_t tt_trace_file_clock(const tt_trace_file *file);

/* Sets it, unless a communicator of at least as many ranks has. */
void tt_trace_file_align(tt_trace_file *file, int64_t clock, int ranks);

/* Once the process has used up its share of the file, this replaces its oldest pieces. */
void tt_trace_file_append(tt_trace_file *file, const char *text, size_t bytes);

/* Room that is never reused, or -1. */
int64_t tt_trace_file_reserve(tt_trace_file *file, size_t bytes);
void tt_trace_file_put(tt_trace_file *file, int64_t place, const char *text, size_t bytes);

#endif
