#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/error.h"

/* Relaxed: a line that races with a change of level may follow either. */
static _Atomic tt_log_level threshold = TT_LOG_WARN;

void tt_log_set_level(tt_log_level level)
{
    atomic_store_explicit(&threshold, level, memory_order_relaxed);
}

void tt_log(tt_log_level level, int rank, const char *format, ...)
{
    static const char *const labels[] = {"", "error", "warning", "info", "debug"};
    if (level > atomic_load_explicit(&threshold, memory_order_relaxed))
        return;
    char text[2 * TT_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* The logging rank is in brackets, so that "rank 3" always means the rank that a line is
     * about. */
    if (rank >= 0)
        fprintf(stderr, "tutti[%d] %s: %s\n", rank, labels[level], text);
    else
        fprintf(stderr, "tutti %s: %s\n", labels[level], text);
}
