/* Diagnostics on stderr, filtered by TUTTI_LOG. */
#ifndef TT_BASE_LOG_H
#define TT_BASE_LOG_H

#include "base/compiler.h"

typedef enum { TT_LOG_OFF, TT_LOG_ERROR, TT_LOG_WARN, TT_LOG_INFO, TT_LOG_DEBUG } tt_log_level;

void tt_log_set_level(tt_log_level level);

/* Writes one whole line. `rank` is the rank that logs, or -1 for the process. */
TT_COLD TT_PRINTF(3) void tt_log(tt_log_level level, int rank, const char *format, ...);

#endif
